//! The flags of `warpstore train`, and their defaults.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use warpstore::checkpoint::Save;
use warpstore::cluster::Cluster;
use warpstore::data::{Schema, Summary};
use warpstore::embedding::{Precision, TableConfig};
use warpstore::models::FmConfig;

use super::daily::Daily;
use crate::flags::{ColumnArguments, Placement, one_of};
use crate::notes::Notes;
use crate::output::is_same;
use crate::save_folder::SaveFolder;

const DEFAULT_HOLDOUT: f64 = 0.2;
const EARLY_STOP_EPOCHS: u32 = 100;
const PRECISIONS: [(&str, Precision); 3] =
    [("f32", Precision::F32), ("bf16", Precision::Bf16), ("f16", Precision::F16)];

#[derive(clap::Args)]
pub struct Arguments {
    /// Click logs, read in this order: files, folders, or - for standard input. Parquet, or
    /// delimited text, Criteo's layout, MultiSlot, libsvm, libFM or libffm, plain or in gzip or zstd.
    #[arg(long, value_name = "PATH", required = true, num_args = 1..)]
    pub data: Vec<PathBuf>,
    #[command(flatten)]
    pub columns: ColumnArguments,
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    pub schedule: Schedule,
    #[command(flatten)]
    pub saving: Saving,
    #[command(flatten)]
    pub daily: Daily,
    #[command(flatten)]
    pub placement: Placement,
    /// Print each epoch, and then the result, as a line of JSON.
    #[arg(long, help_heading = None)]
    pub json: bool,
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Model")]
pub struct ModelArguments {
    /// The length of each key's vector. 0 is logistic regression [default: 8]
    #[arg(long, value_name = "N")]
    pub dim: Option<usize>,
    /// The learning rate of every column [default: by the keys in a row and in the column]
    #[arg(long, alias = "lr", alias = "learning-rate", allow_negative_numbers = true)]
    pub rate: Option<f32>,
    /// An L2 penalty on the keys of each step [default: by the number of rows, at most 0.01]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub weight_decay: Option<f32>,
    /// Learn a key only from its Nth occurrence on. Every epoch counts it again [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub min_count: Option<u32>,
    /// Decides the initial vectors and the shuffle [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How the vectors are stored. Arithmetic is always f32 [default: f32]
    #[arg(long, value_parser = one_of(PRECISIONS))]
    pub precision: Option<Precision>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Schedule")]
pub struct Schedule {
    /// The share of rows that is scored and not trained on: the last ones, or with --shuffle rows
    /// from all over the data [default: 0.2, or 0 with --save or --valid]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    pub holdout: Option<f64>,
    /// Files to score after each epoch, in place of held-out rows.
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub valid: Vec<PathBuf>,
    /// Times to go through the data; with --resume, further times [default: 1, or 100 with
    /// --early-stop]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub epochs: Option<u32>,
    /// Stop after N epochs without a lower log loss on the scored rows, and keep the best epoch.
    #[arg(long, value_name = "N", conflicts_with = "save_every", value_parser = value_parser!(u32).range(1..))]
    pub early_stop: Option<u32>,
    /// Take the training rows in a new random order each epoch. They are kept in a temporary file.
    #[arg(long)]
    pub shuffle: bool,
    /// Keep the order of the rows, though the resumed model was trained with --shuffle.
    #[arg(long, conflicts_with = "shuffle")]
    pub no_shuffle: bool,
    /// Rows in one training step [default: by the number of rows]
    #[arg(long, alias = "batch", value_name = "N")]
    pub batch_size: Option<usize>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Checkpoints")]
pub struct Saving {
    /// Save the model to this folder at the end. A model that is there is replaced only if this
    /// run resumed from it, or with --overwrite.
    #[arg(long, value_name = "DIR")]
    pub save: Option<PathBuf>,
    /// Replace the model that the --save folder holds, and another model in a folder for serving.
    #[arg(long, requires = "save")]
    pub overwrite: bool,
    /// Also save after every N epochs.
    #[arg(long, value_name = "N", requires = "save", value_parser = value_parser!(u32).range(1..))]
    pub save_every: Option<u32>,
    /// Go on from a saved model, whose columns and settings become the defaults.
    #[arg(long, value_name = "DIR")]
    pub resume: Option<PathBuf>,
    /// Go on from the model in the --save folder, or start one if it has none.
    #[arg(long = "continue", requires = "save", conflicts_with = "resume")]
    pub continues: bool,
    /// Write only the rows that have changed, on top of what the --save folder holds.
    #[arg(long, requires = "save")]
    pub increment: bool,
}

impl Arguments {
    /// How the model is saved to the folder of `--save`.
    pub fn kind_of_save(&self) -> Save {
        // Ageing changes every row, so an increment would be a second copy of the table.
        let is_increment = self.saving.increment && !self.daily.ageing.changes_all_rows();
        if is_increment { Save::Increment } else { Save::Full }
    }
}

impl Schedule {
    pub fn epochs(&self) -> u32 {
        self.epochs.unwrap_or(if self.early_stop.is_some() { EARLY_STOP_EPOCHS } else { 1 })
    }

    /// Whether to shuffle a model that has these notes.
    pub fn shuffles(&self, notes: &Notes) -> bool {
        self.shuffle || notes.shuffle && !self.no_shuffle
    }

    /// The share of rows to hold out.
    pub fn holdout(&self, saving: &Saving, notes: &Notes) -> Result<f64> {
        let (has_files, stops_early) = (!self.valid.is_empty(), self.early_stop.is_some());
        let share = self.holdout.unwrap_or_else(|| match () {
            () if has_files => 0.0,
            () if stops_early => notes.holdout.filter(|&it| it > 0.0).unwrap_or(DEFAULT_HOLDOUT),
            // Rows that a saved model was kept from would never be learned.
            () if saving.save.is_some() => 0.0,
            () => notes.holdout.unwrap_or(DEFAULT_HOLDOUT),
        });
        ensure!(!has_files || share == 0.0, "--valid takes the place of --holdout; give only one");
        ensure!(
            !stops_early || has_files || share != 0.0,
            "--early-stop needs rows to score: add --valid, or a --holdout above 0"
        );
        Ok(share)
    }
}

impl Saving {
    /// Whether any rank sees the folder of `--save`. Fails unless they all have the same flags.
    pub fn exists(&self, cluster: &Cluster) -> Result<bool> {
        let Self { save, overwrite, save_every, resume, continues, increment } = self;
        let flags = ("--save", save, save_every, overwrite, resume.is_some(), continues, increment);
        cluster.ensure_same("its flags", &flags)?;
        Ok(cluster.any(save.as_deref().is_some_and(Path::exists))?)
    }

    /// The folder of `--save`, if that is given. If it has not `existed` from the start, a model
    /// in it is another run's.
    pub fn open(&self, cluster: &Cluster, existed: bool) -> Result<Option<SaveFolder>> {
        let Some(path) = &self.save else { return Ok(None) };
        let may_replace = self.overwrite || existed && self.is_in_place();
        SaveFolder::open(cluster, path, may_replace).map(Some).context("cannot use --save")
    }

    /// Whether the run goes on from the folder that it saves to.
    pub fn is_in_place(&self) -> bool {
        let folders = self.resume.as_ref().zip(self.save.as_ref());
        self.continues || folders.is_some_and(|(from, to)| is_same(from, to))
    }
}

impl ModelArguments {
    pub fn table(&self, schema: &Schema, summary: &Summary) -> TableConfig {
        let default = FmConfig::for_data(summary);
        let config = FmConfig {
            dim: self.dim.unwrap_or(default.dim),
            rate: self.rate.unwrap_or(default.rate),
            seed: self.seed.unwrap_or(default.seed),
            precision: self.precision.unwrap_or(default.precision),
            weight_decay: self.weight_decay.unwrap_or(default.weight_decay),
            min_count: self.min_count.unwrap_or(default.min_count),
            ..default
        };
        match self.rate {
            Some(_) => config.table(schema),
            None => config.table_with_column_rates(schema, summary),
        }
    }

    /// Of a saved model's settings, only the rate and the weight decay can change.
    pub fn amend(&self, saved: &mut TableConfig) -> Result<()> {
        fn keep<T: PartialEq + fmt::Debug>(flag: &str, given: Option<T>, own: T) -> Result<()> {
            let (shown, differs) =
                (format!("{own:?}").to_lowercase(), given.is_some_and(|it| it != own));
            ensure!(
                !differs,
                "the model was made with {flag} {shown}, which --resume cannot change"
            );
            Ok(())
        }
        keep("--dim", self.dim, saved.spaces[0].dim)?;
        keep("--seed", self.seed, saved.seed)?;
        keep("--precision", self.precision, saved.precision)?;
        keep("--min-count", self.min_count, saved.min_count)?;
        if let Some(decay) = self.weight_decay {
            saved.spaces.iter_mut().for_each(|space| space.weight_decay = decay);
        }
        if let Some(rate) = self.rate {
            saved.accessor.set_learning_rate(rate);
            saved.spaces.iter_mut().for_each(|space| space.learning_rate = None);
        }
        Ok(())
    }
}
