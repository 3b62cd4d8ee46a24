//! A checkpoint's folder: its locks, the atomic switch to a new manifest, and tidying up.
//!
//! A save writes parts under fresh names and then renames a new manifest into place. Before it
//! creates a file it records its id in the journal, so that the next writer knows which leftovers
//! are ours to delete.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::manifest::{MANIFEST, Manifest};
use super::part::{Extent, hex, open, read_parts, save_id};
use super::{Contents, LayerInfo, Problem};
use crate::{Error, Result};

/// Locked by the one writer. It lists the ids of saves that may have left files behind.
const JOURNAL: &str = "warpstore-writer.lock";
/// Locked by every reader, so that the writer leaves replaced files for later.
const READERS: &str = "warpstore-readers.lock";

/// A checkpoint that is open for reading.
///
/// While it lives its files stay, even if a writer saves a newer one to the folder.
#[derive(Debug)]
pub struct Checkpoint {
    pub(super) folder: PathBuf,
    pub(super) manifest: Manifest,
    lock: Option<File>,
}

impl Checkpoint {
    /// Reads the manifest, and checks that every file is there and has its size.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        // A copy may lack the file, and its file system may have no locks. It can still be read.
        let lock = open(&folder.join(READERS)).ok().filter(|file| file.lock_shared().is_ok());
        let manifest = Manifest::read(folder)?;
        for part in manifest.files() {
            part.open(folder).map_err(|problem| problem.at(&folder.join(&part.name)))?;
        }
        Ok(Self { folder: folder.to_owned(), manifest, lock })
    }

    /// What it holds.
    pub fn contents(&self) -> &Contents {
        &self.manifest.contents
    }

    /// What was given to [`Writer::set_metadata`], or null.
    pub fn metadata(&self) -> &serde_json::Value {
        &self.manifest.metadata
    }

    /// The saves that it is made of, oldest first.
    pub fn layers(&self) -> Vec<LayerInfo> {
        self.manifest.layers.iter().map(|layer| layer.info()).collect()
    }

    /// Whether it is made of base and delta saves, which leave rows out.
    pub fn is_for_serving(&self) -> bool {
        self.manifest.is_for_serving()
    }

    /// Reads every file and compares it with its checksum. Loading does so too.
    pub fn verify(&self) -> Result<()> {
        read_parts(&self.folder, self.manifest.files(), Extent::All, |_, _| Ok(()))
    }

    /// An error about the manifest.
    pub(crate) fn error(&self, problem: Problem) -> Error {
        problem.at(&self.folder.join(MANIFEST))
    }
}

/// The right to save to a folder, which one writer has at a time.
///
/// A save either replaces the folder's checkpoint or, whatever stops it, leaves it whole.
#[derive(Debug)]
pub struct Writer {
    pub(super) folder: PathBuf,
    pub(super) current: Option<Manifest>,
    pub(super) metadata: serde_json::Value,
    journal: File,
}

impl Writer {
    /// Creates the folder if need be, locks it, and removes what interrupted saves left in it.
    /// Fails if it has a `manifest.json` that this version cannot read.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let read_current = || match Manifest::read(folder) {
            Err(Error::Checkpoint { problem: Problem::Missing, .. }) => Ok(None),
            other => other.map(Some),
        };
        fs::create_dir_all(folder).map_err(|io| Problem::Io(io).at(folder))?;
        // Someone else's folder gets no lock files.
        read_current()?;
        let journal = lock_for_writing(folder).map_err(|problem| problem.at(folder))?;
        let (current, metadata) = (read_current()?, serde_json::Value::Null);
        let mut writer = Self { folder: folder.to_owned(), current, metadata, journal };
        writer.tidy();
        Ok(writer)
    }

    /// What the folder's checkpoint holds, if it has one. A table never replaces a graph, nor a
    /// graph a table.
    pub fn contents(&self) -> Option<&Contents> {
        self.current.as_ref().map(|manifest| &manifest.contents)
    }

    /// Sets what later saves keep besides the table or graph, such as a model's settings.
    pub fn set_metadata(&mut self, metadata: serde_json::Value) {
        self.metadata = metadata;
    }

    /// Starts a save, and returns the id for its files' names.
    pub(super) fn begin(&mut self) -> Result<String> {
        let id = hex(RandomState::new().hash_one(std::time::SystemTime::now()));
        let replaced = self.current.iter().flat_map(Manifest::files);
        let ids: HashSet<_> = replaced.filter_map(|part| save_id(&part.name)).collect();
        let lines: String = ids.into_iter().chain([&*id]).map(|id| format!("\n{id}")).collect();
        let recorded =
            self.journal.write_all(lines.as_bytes()).and_then(|()| self.journal.sync_all());
        recorded.map_err(|io| Problem::Io(io).at(&self.folder.join(JOURNAL)))?;
        Ok(id)
    }

    /// Ends a save: makes `manifest` the folder's if there is one, and tidies up either way.
    pub(super) fn end(&mut self, id: &str, manifest: Result<Manifest>) -> Result<LayerInfo> {
        let committed = manifest.and_then(|manifest| {
            let info = manifest.layers.last().expect("a save adds a layer").info();
            let path = self.folder.join(MANIFEST);
            self.commit(id, manifest).map(|()| info).map_err(|problem| problem.at(&path))
        });
        self.tidy();
        committed
    }

    fn commit(&mut self, id: &str, manifest: Manifest) -> Result<(), Problem> {
        let draft = self.folder.join(format!("manifest-{id}.tmp"));
        let mut file = File::create_new(&draft)?;
        file.write_all(&manifest.to_bytes()?)?;
        file.sync_all()?;
        sync_folder(&self.folder)?;
        fs::rename(draft, self.folder.join(MANIFEST))?;
        self.current = Some(manifest);
        Ok(sync_folder(&self.folder)?)
    }

    /// Leftovers harm no checkpoint, so a failure here is left for the next try.
    fn tidy(&mut self) {
        if let Err(error) = self.remove_leftovers() {
            tracing::warn!(%error, folder = %self.folder.display(), "old files were not removed");
        }
    }

    fn remove_leftovers(&mut self) -> io::Result<()> {
        let readers = OpenOptions::new().append(true).open(self.folder.join(READERS))?;
        if let Err(TryLockError::WouldBlock) = readers.try_lock() {
            return Ok(());
        }
        // Readers that come from now on find the current manifest.
        readers.unlock()?;
        let mut journal = String::new();
        self.journal.rewind()?;
        self.journal.read_to_string(&mut journal)?;
        if journal.is_empty() {
            return Ok(());
        }
        // The files of the old manifest may go only once the new one is on disk.
        sync_folder(&self.folder)?;
        let ids: HashSet<_> = journal.lines().filter(|id| id.len() == 16).collect();
        let kept = self.current.iter().flat_map(Manifest::files);
        let kept: HashSet<_> = kept.map(|part| part.name.as_str()).collect();
        for entry in fs::read_dir(&self.folder)? {
            let Ok(name) = entry?.file_name().into_string() else { continue };
            let draft = name.strip_prefix("manifest-").and_then(|rest| rest.strip_suffix(".tmp"));
            if draft.or(save_id(&name)).is_some_and(|id| ids.contains(id)) && !kept.contains(&*name)
            {
                fs::remove_file(self.folder.join(name))?;
            }
        }
        self.journal.set_len(0)
    }
}

// A child process that is being started shares the files, so closing alone may not unlock them.
impl Drop for Writer {
    fn drop(&mut self) {
        _ = self.journal.unlock();
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        _ = self.lock.as_ref().map(File::unlock);
    }
}

fn lock_for_writing(folder: &Path) -> Result<File, Problem> {
    let create =
        |name| OpenOptions::new().read(true).append(true).create(true).open(folder.join(name));
    create(READERS)?;
    let journal = create(JOURNAL)?;
    match journal.try_lock() {
        Ok(()) => Ok(journal),
        Err(TryLockError::WouldBlock) => Err(Problem::Locked),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Makes the folder's list of files durable, where the system has a way to.
fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
