//! The flags of a run that is repeated every day, and the ageing that they ask for.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use warpstore::embedding::Shrink;
use warpstore::models::FactorizationMachine;

use super::publisher::Publishing;
use crate::console::{counted, say_once};
use crate::flags::{number_from_zero, share};
use crate::notes::Notes;

/// More than a year of hourly runs.
const REMEMBERED_DAYS: usize = 10_000;

#[derive(clap::Args, Debug, Default)]
#[command(next_help_heading = "Daily runs")]
pub struct Daily {
    /// A name for this run's data, such as its date. A model that has learned it is not trained
    /// again, so the run can safely be repeated.
    #[arg(long, value_name = "NAME", requires = "save", conflicts_with_all = ["save_every", "early_stop"], value_parser = NonEmptyStringValueParser::new())]
    pub day: Option<String>,
    #[command(flatten)]
    pub ageing: Ageing,
    #[command(flatten)]
    pub publishing: Publishing,
}

#[derive(clap::Args, Debug, Default)]
#[group(requires = "save", conflicts_with = "early_stop")]
pub struct Ageing {
    /// After training, add an unseen day to every key. Training on a key sets its days to 0.
    #[arg(long)]
    end_day: bool,
    /// Then decay shows and clicks, and erase the keys that are too weak or too old.
    #[arg(long)]
    shrink: bool,
    /// The factor for shows and clicks [default: 0.98]
    #[arg(long, value_name = "X", requires = "shrink", allow_negative_numbers = true, value_parser = share)]
    decay: Option<f32>,
    /// Erase a key whose clicks plus a tenth of its other shows are fewer [default: 0.8]
    #[arg(long, value_name = "X", requires = "shrink", allow_negative_numbers = true, value_parser = number_from_zero)]
    min_score: Option<f32>,
    /// Erase a key with more unseen days [default: 30]
    #[arg(long, value_name = "N", requires = "shrink")]
    max_unseen_days: Option<u32>,
    /// Forget the counts of the keys that have not reached --min-count.
    #[arg(long)]
    forget_waiting: bool,
}

impl Daily {
    pub fn note_day(&self, notes: &mut Notes) {
        notes.has_shrunk |= self.ageing.shrink;
        notes.days.extend(self.day.clone());
        notes.days.drain(..notes.days.len().saturating_sub(REMEMBERED_DAYS));
    }
}

impl Ageing {
    pub fn changes_all_rows(&self) -> bool {
        self.end_day || self.shrink
    }

    pub fn apply(&self, model: &mut FactorizationMachine) -> Result<()> {
        let (stream, table) = model.whole_mut()?;
        if self.forget_waiting {
            table.forget_waiting_keys(stream)?;
        }
        if self.end_day {
            table.end_day(stream)?;
        }
        if self.shrink {
            let default = Shrink::default();
            let erased = model.shrink(Shrink {
                decay: self.decay.unwrap_or(default.decay),
                min_score: self.min_score.unwrap_or(default.min_score),
                max_unseen_days: self.max_unseen_days.unwrap_or(default.max_unseen_days),
            })?;
            let erased = counted(erased as u64, "key");
            say_once(model.table().cluster(), format!("The shrink erased {erased}."));
        }
        Ok(())
    }
}
