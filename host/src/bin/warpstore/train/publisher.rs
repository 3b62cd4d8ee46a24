//! Base and delta saves to a folder for serving.
//!
//! A delta has the rows that were trained since the model's last save for serving, so it fits only
//! on top of that very save. The model and the folder both keep a [`Publication`], and where they
//! differ, as after a crash between the two saves, the folder gets a base.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use warpstore::checkpoint::{Checkpoint, Save};
use warpstore::cluster::Cluster;
use warpstore::embedding::{Accessor, Keys, Serving};
use warpstore::models::{BIAS_KEY, FactorizationMachine};

use crate::console::say_once;
use crate::flags::number_from_zero;
use crate::notes::{Notes, Publication};
use crate::output::is_same;
use crate::save_folder::SaveFolder;

/// Deltas that are this many times the size of their base are replaced by a new one.
const MAX_DELTA_FACTOR: u64 = 2;

#[derive(clap::Args, Debug, Default)]
#[group(requires = "save", conflicts_with = "early_stop")]
pub struct Publishing {
    /// Also save the model for serving to this folder, in place of what that holds.
    #[arg(long, value_name = "DIR", group = "for_serving")]
    save_base: Option<PathBuf>,
    /// Likewise, but add only what has changed. It saves a base when the folder needs one.
    #[arg(long, value_name = "DIR", group = "for_serving")]
    save_delta: Option<PathBuf>,
    /// Serve only the keys whose clicks plus a tenth of their other shows reach this [default: 0]
    #[arg(long, value_name = "X", requires = "for_serving", allow_negative_numbers = true, value_parser = number_from_zero)]
    serve_min_score: Option<f32>,
}

/// A locked folder for serving.
pub struct Publisher {
    folder: SaveFolder,
    serving: Serving,
    /// Whether it holds the model's latest publication.
    is_in_step: bool,
    adds_delta: bool,
    from: String,
    repeats: Option<String>,
}

/// What a folder for serving holds, as the first rank sees it.
#[derive(Default)]
struct Held {
    is_in_step: bool,
    takes_delta: bool,
    /// The digest that a new model must reach, to show that it repeats a first run that crashed.
    repeats: Option<String>,
}

impl Held {
    /// Fails unless it may be replaced by the model with these notes, which is saved to `from`.
    fn of(path: &Path, (from, notes): (&str, &Notes), overwrite: bool) -> Result<Self> {
        let (held, name) = match Checkpoint::open(path) {
            Err(_) if overwrite => return Ok(Self::default()),
            held => {
                (held.context("the folder is damaged; --overwrite replaces it")?, path.display())
            }
        };
        ensure!(
            held.is_for_serving(),
            "{name} holds a full checkpoint, which a save for serving never replaces"
        );
        let served = Notes::of(&held).unwrap_or_default().published;
        let is_in_step = served.is_some() && served == notes.published;
        // A run that crashed has left the folder one save ahead of the model, and no more.
        let most = notes.published.as_ref().map_or(0, |own| own.count).saturating_add(1);
        let own = served.filter(|served| served.from == from && served.count <= most);
        ensure!(is_in_step || own.is_some() || overwrite, refusal(path));
        let is_new = notes.epochs == 0 && !is_in_step && !overwrite;
        let bytes = Vec::from_iter(held.layers().iter().map(|layer| layer.bytes));
        let has_room = bytes
            .split_first()
            .is_some_and(|(base, deltas)| deltas.iter().sum::<u64>() < MAX_DELTA_FACTOR * base);
        // A base mends a damaged folder.
        let is_in_step = is_in_step && held.verify().is_ok();
        Ok(Self {
            is_in_step,
            takes_delta: has_room,
            repeats: own.filter(|_| is_new).map(|own| own.digest),
        })
    }
}

fn refusal(path: &Path) -> String {
    format!(
        "{} serves another model, or a later state of this one; check --save, or add --overwrite \
         to replace it",
        path.display()
    )
}

impl Publishing {
    /// Opens the folder, if one is given, for the model that is saved to `own` with these notes.
    pub fn open(
        &self,
        cluster: &Cluster,
        own: (&SaveFolder, &Notes),
        overwrite: bool,
    ) -> Result<Option<Publisher>> {
        let (flag, path) = match (&self.save_base, &self.save_delta) {
            (Some(path), _) => ("--save-base", path),
            (_, Some(path)) => ("--save-delta", path),
            (None, None) => return Ok(None),
        };
        let opened = self.open_at(cluster, path, own, overwrite);
        opened.map(Some).with_context(|| format!("cannot use {flag}"))
    }

    fn open_at(
        &self,
        cluster: &Cluster,
        path: &Path,
        (own, notes): (&SaveFolder, &Notes),
        overwrite: bool,
    ) -> Result<Publisher> {
        ensure!(!is_same(path, own.path()), "it needs another folder than that of --save");
        let from = own.path().canonicalize()?.to_string_lossy().into_owned();
        let folder = SaveFolder::open(cluster, path, true)?;
        let held = match cluster.rank() == 0 && folder.holds_model() {
            true => Held::of(path, (&from, notes), overwrite)?,
            false => Held::default(),
        };
        // Every row that has been trained goes out, so that the server predicts as the model does.
        let serving = Serving {
            min_score: self.serve_min_score.unwrap_or(0.0),
            min_delta_score: f32::MIN_POSITIVE,
            max_unseen_days: u32::MAX,
        };
        let is_alike = notes.published.as_ref().is_some_and(|it| it.min_score == serving.min_score);
        let is_in_step = cluster.any(held.is_in_step)? && is_alike;
        let adds_delta = cluster.any(held.takes_delta)? && is_in_step && self.save_delta.is_some();
        Ok(Publisher { folder, serving, is_in_step, adds_delta, from, repeats: held.repeats })
    }
}

impl Publisher {
    /// Whether the folder has all that the model has learned.
    pub fn is_up_to_date(&self, notes: &Notes) -> bool {
        self.is_in_step && notes.published.as_ref().is_some_and(|it| it.epochs == notes.epochs)
    }

    /// Saves the model for serving. It must then be saved with the changed `notes`.
    pub fn publish(&mut self, model: &mut FactorizationMachine, notes: &mut Notes) -> Result<()> {
        let has_new_bias = keep_bias_served(model, self.serving.min_score)?;
        let digest = format!("{:016x}", model.summary()?.1);
        let is_other = self.repeats.as_ref().is_some_and(|first| *first != digest);
        ensure!(!model.table().cluster().any(is_other)?, refusal(self.folder.path()));
        notes.published = Some(Publication {
            count: notes.published.as_ref().map_or(0, |last| last.count).saturating_add(1),
            epochs: notes.epochs,
            digest,
            min_score: self.serving.min_score,
            from: self.from.clone(),
        });
        // A delta would not take out the keys whose scores have decayed below the lowest.
        let has_decayed = notes.has_shrunk && self.serving.min_score > 0.0;
        let (kind, save) = match self.adds_delta && !has_decayed && !has_new_bias {
            true => ("delta", Save::Delta(self.serving)),
            false => ("base", Save::Base(self.serving)),
        };
        self.folder.save(model, notes, save)?;
        let saved = format!("Saved a {kind} for serving to {}.", self.folder.path().display());
        say_once(model.table().cluster(), saved);
        Ok(())
    }
}

/// Gives the bias the shows and clicks that a save for serving asks for. It lacks them after an import,
/// or a shrink that took nearly all keys. Returns whether it may have changed without being trained.
fn keep_bias_served(model: &mut FactorizationMachine, min_score: f32) -> Result<bool> {
    let (stream, table) = model.whole_mut()?;
    let (slot, accessor) = (table.config().slots.len() - 1, table.config().accessor);
    let (mut row, mut found) = (vec![0.0_f32; table.config().width(slot)], [0]);
    table.lookup_found(stream, Keys::slot(slot, &[BIAS_KEY]), &mut row, &mut found)?;
    let (Accessor::Ctr(ctr), [1], &[shows, clicks, ..]) = (accessor, found, &row[..]) else {
        return Ok(false);
    };
    if (shows - clicks) * ctr.show_score + clicks * ctr.click_score >= min_score {
        return Ok(shows == 0.0);
    }
    let clicks = 2.0 * min_score / (ctr.show_score + ctr.click_score).max(f32::EPSILON);
    row[..2].copy_from_slice(&[2.0 * clicks, clicks]);
    table.assign(stream, Keys::slot(slot, &[BIAS_KEY]), &row)?;
    Ok(true)
}
