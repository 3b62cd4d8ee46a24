//! The folder that `train` or `import` saves a model to.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempPath;
use warpstore::checkpoint::{Contents, Save, Writer};
use warpstore::cluster::Cluster;
use warpstore::models::FactorizationMachine;

use crate::notes::Notes;
use crate::temporary::Temporary;

/// The subfolder for a model with skipped updates, where it would replace a sound one.
const WITH_FAULTS: &str = "with-faults";

/// A folder to which every rank can save.
pub struct SaveFolder {
    path: PathBuf,
    /// Only the first rank has one.
    writer: Option<Writer>,
    holds_model: bool,
}

/// Locks the folder, and refuses all that is known to make a save fail or destroy a model.
pub fn open_writer(folder: &Path, may_replace: bool) -> Result<Writer> {
    let (writer, name) = (Writer::open(folder)?, folder.display());
    match writer.contents() {
        None => {}
        Some(Contents::Table(_)) => ensure!(
            may_replace,
            "{name} already holds a model; name another folder, or add --overwrite to replace it"
        ),
        Some(_) => bail!("{name} holds a graph, which a model never replaces"),
    }
    ensure_writable(folder)?;
    Ok(writer)
}

impl SaveFolder {
    /// As [`open_writer`], on all ranks together.
    pub fn open(cluster: &Cluster, path: &Path, may_replace: bool) -> Result<Self> {
        let writer = (cluster.rank() == 0).then(|| open_writer(path, may_replace)).transpose()?;
        let holds_model = cluster.any(writer.as_ref().is_some_and(|it| it.contents().is_some()))?;
        if cluster.ranks() > 1 {
            ensure_shared(cluster, path)?;
        }
        Ok(Self { path: path.to_owned(), writer, holds_model })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn holds_model(&self) -> bool {
        self.holds_model
    }

    pub fn save(
        &mut self,
        model: &mut FactorizationMachine,
        notes: &Notes,
        save: Save,
    ) -> Result<()> {
        let notes = Notes { has_bias: model.bias()?.is_some(), ..notes.clone() };
        if let Some(writer) = &mut self.writer {
            notes.give_to(writer, &self.path);
        }
        let failed = || format!("cannot save the model to {}", self.path.display());
        model.save_as(self.writer.as_mut(), save).with_context(failed)?;
        self.holds_model = true;
        Ok(())
    }

    /// Saves a model some of whose updates were skipped, and returns where. It may have diverged,
    /// so it replaces no model that was trained without a fault. Nor is it left where a job
    /// that `continues` by itself would go on from it.
    pub fn save_with_faults(
        &mut self,
        model: &mut FactorizationMachine,
        notes: &Notes,
        continues: bool,
    ) -> Result<PathBuf> {
        if !self.holds_model && !continues {
            return self.save(model, notes, Save::Full).map(|()| self.path.clone());
        }
        let mut beside = Self::open(model.table().cluster(), &self.path.join(WITH_FAULTS), true)?;
        beside.save(model, notes, Save::Full).map(|()| beside.path)
    }
}

fn ensure_writable(folder: &Path) -> Result<()> {
    let created = tempfile::tempfile_in(folder).map(drop);
    created.with_context(|| format!("cannot create files in {}", folder.display()))
}

/// The first rank creates a file, and the others look for it.
fn ensure_shared(cluster: &Cluster, folder: &Path) -> Result<()> {
    let is_first = cluster.rank() == 0;
    let mut id = [if is_first { RandomState::new().hash_one(()) } else { 0 }];
    let path = |[id]: [u64; 1]| folder.join(format!("probe-{id:016x}.tmp"));
    let create = || Ok(File::create_new(path(id)).and_then(|_| TempPath::try_from_path(path(id)))?);
    let _probe = is_first.then(|| Temporary::new(create, |path| path)).transpose()?;
    cluster.sum(&mut id)?;
    ensure!(
        path(id).exists(),
        "on rank {}, {} is not the folder that rank 0 sees; all ranks must share it",
        cluster.rank(),
        folder.display()
    );
    ensure_writable(folder)?;
    // The file must stay until every rank has looked.
    Ok(cluster.any(false).map(drop)?)
}
