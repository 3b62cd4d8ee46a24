//! The writer of a folder, and the atomic switch to a new manifest.
//!
//! A save writes parts under fresh names and then renames a new manifest into place. A failure
//! before the rename is an error and leaves the folder as it was. After it, the save has succeeded.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::file_system::FileSystem;
use super::id::SaveId;
use super::journal::Journal;
use super::manifest::{Layer, MANIFEST, Manifest};
use super::{Contents, LayerInfo, Problem};
use crate::{Error, Result};

#[cfg(all(test, unix))]
mod tests;

/// The right to save to a folder, which one writer has at a time.
///
/// A save either replaces the folder's checkpoint or, whatever stops it, leaves it whole.
#[derive(Debug)]
pub struct Writer {
    pub(super) folder: PathBuf,
    pub(super) current: Option<Manifest>,
    metadata: serde_json::Value,
    journal: Journal,
    system: FileSystem,
    next_id: SaveId,
    /// The ids of the files that the save in progress writes.
    begun: Vec<SaveId>,
}

impl Writer {
    /// Creates the folder if need be, locks it, and removes what interrupted saves left in it.
    ///
    /// Fails if it has a `manifest.json` that this version cannot read, if it has another writer
    /// ([`Problem::Locked`]), or if its file system has no locks ([`Problem::NoLocks`]).
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(folder.as_ref(), FileSystem::REAL)
    }

    fn open_on(folder: &Path, system: FileSystem) -> Result<Self> {
        fs::create_dir_all(folder).map_err(|io| Problem::Io(io).at(folder))?;
        // Someone else's folder gets no lock files.
        read_current(folder)?;
        let journal = Journal::lock(folder, system).map_err(|problem| problem.at(folder))?;
        let current = read_current(folder)?;
        let mut writer = Self {
            folder: folder.to_owned(),
            metadata: current.as_ref().map(|old| old.metadata.clone()).unwrap_or_default(),
            current,
            journal,
            system,
            next_id: SaveId::random(),
            begun: Vec::new(),
        };
        writer.tidy();
        Ok(writer)
    }

    /// What the folder's checkpoint holds, if it has one. A table never replaces a graph, nor a
    /// graph a table.
    pub fn contents(&self) -> Option<&Contents> {
        self.current.as_ref().map(|manifest| &manifest.contents)
    }

    /// Sets what later saves keep besides the table or graph, such as a model's settings. Until
    /// then they keep the metadata that the folder has. Null clears it.
    pub fn set_metadata(&mut self, metadata: serde_json::Value) {
        self.metadata = metadata;
    }

    /// Starts a save, and returns the id for its files' names.
    pub(super) fn begin(&mut self) -> Result<SaveId> {
        let id = self.next_id;
        self.next_id = id.next();
        self.journal.record(&[id])?;
        self.begun = vec![id];
        Ok(id)
    }

    /// Another id for the save in progress, for the files of a folded layer.
    pub(super) fn extra_id(&mut self) -> Result<SaveId> {
        let id = SaveId::random();
        self.journal.record(&[id])?;
        self.begun.push(id);
        Ok(id)
    }

    /// Ends a save. What it has `written` becomes the folder's checkpoint, or is removed if there
    /// is an error.
    pub(super) fn end(
        &mut self,
        id: SaveId,
        written: Result<(Contents, Vec<Layer>)>,
    ) -> Result<LayerInfo> {
        let committed = written.and_then(|(contents, layers)| {
            let info = layers.last().expect("a save adds a layer").info();
            let metadata = self.metadata.clone();
            self.commit(id, Manifest { save: Some(id), contents, metadata, layers }).map(|()| info)
        });
        committed.inspect(|_| self.tidy()).inspect_err(|error| self.give_up(error))
    }

    pub(super) fn refuse(&self, reason: &str) -> Error {
        self.unsuitable(format!("{reason}; use another folder"))
    }

    pub(super) fn unsuitable(&self, message: String) -> Error {
        Problem::Unsuitable(message).at(&self.folder.join(MANIFEST))
    }

    fn commit(&mut self, id: SaveId, manifest: Manifest) -> Result<()> {
        let (old, new) = (self.current_ids(), HashSet::<_>::from_iter(manifest.ids()));
        if !old.iter().all(|id| new.contains(id)) {
            self.journal.record(&old)?;
        }
        self.switch_to(id, &manifest).map_err(|problem| problem.at(&self.folder.join(MANIFEST)))?;
        self.current = Some(manifest);
        // Readers may have the new manifest already, so it is too late for an error. The old
        // files stay until a sync succeeds, in case a power cut brings the old manifest back.
        if let Err(error) = self.system.sync_folder(&self.folder) {
            let folder = self.folder.display();
            tracing::warn!(%error, %folder, "the save may not outlast a power cut");
        }
        Ok(())
    }

    fn switch_to(&self, id: SaveId, manifest: &Manifest) -> Result<(), Problem> {
        let draft = self.folder.join(id.draft_name());
        let mut file = File::create_new(&draft)?;
        file.write_all(&manifest.to_bytes()?)?;
        file.sync_all()?;
        self.system.sync_folder(&self.folder)?;
        match (self.system.rename)(&draft, &self.folder.join(MANIFEST)) {
            // NFS can report an error for a rename that it has done.
            Err(error) if !Manifest::is_from(&self.folder, id) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Removes the files of a save that has failed, if the folder's manifest is known to lack them.
    pub(super) fn give_up(&mut self, cause: &Error) {
        // The manifest may not be the one that this writer last saw, and a range of ids must
        // stand for saves that were made on top of each other.
        self.next_id = SaveId::random();
        let Ok(current) = read_current(&self.folder) else { return };
        self.current = current;
        let current = self.current_ids();
        self.begun.retain(|id| !current.contains(id));
        self.warn_of_leftovers(self.journal.discard(&self.begun));
        // A rank that is out of touch may still be writing, so the save's id stays in the journal.
        if !matches!(cause, Error::Timeout { .. } | Error::Transport { .. }) {
            self.tidy();
        }
    }

    fn tidy(&mut self) {
        let _span = tracing::debug_span!("tidy").entered();
        let removed = self.journal.tidy(&self.current_ids());
        self.warn_of_leftovers(removed);
    }

    /// Leftovers harm no checkpoint, so a failure to remove them is left for the next try.
    fn warn_of_leftovers(&self, removed: io::Result<()>) {
        if let Err(error) = removed {
            tracing::warn!(%error, folder = %self.folder.display(), "old files were not removed");
        }
    }

    fn current_ids(&self) -> Vec<SaveId> {
        self.current.as_ref().map(Manifest::ids).unwrap_or_default()
    }
}

fn read_current(folder: &Path) -> Result<Option<Manifest>> {
    match Manifest::read(folder) {
        Err(Error::Checkpoint { problem: Problem::Missing, .. }) => Ok(None),
        other => other.map(Some),
    }
}
