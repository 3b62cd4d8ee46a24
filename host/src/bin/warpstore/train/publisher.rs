//! Base and delta saves to a folder for serving.
//!
//! A delta has the rows that were trained since the model's last save for serving, so it fits only
//! on top of that very save. The model and the folder both keep a [`Publication`], and where they
//! differ, as after a crash between the two saves, the folder gets a base.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use warpstore::checkpoint::{Checkpoint, Save};
use warpstore::cluster::Cluster;
use warpstore::embedding::Serving;
use warpstore::models::FactorizationMachine;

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
        let (mut is_in_step, mut has_room) = (false, false);
        if cluster.rank() == 0 && folder.holds_model() {
            let (held, name) = (Checkpoint::open(path)?, path.display());
            ensure!(
                held.is_for_serving(),
                "{name} holds a full checkpoint, which a save for serving never replaces"
            );
            let served = Notes::of(&held).unwrap_or_default().published;
            is_in_step = served.is_some() && served == notes.published;
            // A run that crashed has left the folder one save ahead of the model, and no more.
            let most = notes.published.as_ref().map_or(0, |own| own.count).saturating_add(1);
            let is_own = served.is_some_and(|served| served.from == from && served.count <= most);
            ensure!(
                is_in_step || is_own || overwrite,
                "{name} serves another model, or a later state of this one; check --save, or add \
                 --overwrite to replace it"
            );
            let bytes = Vec::from_iter(held.layers().iter().map(|layer| layer.bytes));
            has_room = bytes
                .split_first()
                .is_some_and(|(base, deltas)| deltas.iter().sum::<u64>() < MAX_DELTA_FACTOR * base);
        }
        // Every row that has been trained goes out, so that the server predicts as the model does.
        let serving = Serving {
            min_score: self.serve_min_score.unwrap_or(0.0),
            min_delta_score: f32::MIN_POSITIVE,
            max_unseen_days: u32::MAX,
        };
        let is_alike = notes.published.as_ref().is_some_and(|it| it.min_score == serving.min_score);
        let is_in_step = cluster.any(is_in_step)? && is_alike;
        let adds_delta = cluster.any(has_room)? && is_in_step && self.save_delta.is_some();
        Ok(Publisher { folder, serving, is_in_step, adds_delta, from })
    }
}

impl Publisher {
    /// Whether the folder has all that the model has learned.
    pub fn is_up_to_date(&self, notes: &Notes) -> bool {
        self.is_in_step && notes.published.as_ref().is_some_and(|it| it.epochs == notes.epochs)
    }

    /// Saves the model for serving. It must then be saved with the changed `notes`.
    pub fn publish(&mut self, model: &mut FactorizationMachine, notes: &mut Notes) -> Result<()> {
        notes.published = Some(Publication {
            count: notes.published.as_ref().map_or(0, |last| last.count).saturating_add(1),
            epochs: notes.epochs,
            digest: format!("{:016x}", model.summary()?.1),
            min_score: self.serving.min_score,
            from: self.from.clone(),
        });
        let (kind, save) = match self.adds_delta {
            true => ("delta", Save::Delta(self.serving)),
            false => ("base", Save::Base(self.serving)),
        };
        self.folder.save(model, notes, save)?;
        let saved = format!("Saved a {kind} for serving to {}.", self.folder.path().display());
        say_once(model.table().cluster(), saved);
        Ok(())
    }
}
