//! The locks by which readers keep their files from being removed.
//!
//! A reader locks one file: the first by name of the newest layer that has any. The layers under
//! a layer never change, so that lock stands for them too, and the journal says which they are.
//!
//! Version 0.1.0 knows only [`READERS`], whose lock stands for every file in the folder.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::path::Path;

use super::manifest::Manifest;
use super::part::open;

pub const READERS: &str = "warpstore-readers.lock";

/// A reader's shared lock, until it is dropped.
#[derive(Debug)]
pub struct ReadLock(File);

impl ReadLock {
    /// Locks the files of `manifest`. They are safe if it is still the folder's afterwards.
    ///
    /// A file that is missing or cannot be locked is passed over, since a copy on a file system
    /// without locks can still be read.
    pub fn take(folder: &Path, manifest: &Manifest) -> Vec<Self> {
        let _span = tracing::debug_span!("lock_files").entered();
        let first = manifest.layers.iter().rev().find_map(|layer| {
            let names = layer.files().map(|part| part.name.as_str());
            names.min()
        });
        // A manifest without an id is from version 0.1.0, which may also make the next save.
        let all = manifest.save.is_none().then_some(READERS);
        let files = first.into_iter().chain(all).filter_map(|name| open(&folder.join(name)).ok());
        files.filter(lock_shared).map(Self).collect()
    }
}

// A child process that is being started shares the file, so closing alone may not unlock it.
impl Drop for ReadLock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// Waits only for a writer that is in [`is_locked`].
fn lock_shared(file: &File) -> bool {
    loop {
        match file.lock_shared() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            other => return other.is_ok(),
        }
    }
}

/// Whether a reader has locked this file.
pub fn is_locked(path: &Path) -> io::Result<bool> {
    if !path.is_file() {
        return Ok(false);
    }
    // NFS gives an exclusive lock only on a file that is open for writing.
    let file = OpenOptions::new().write(true).open(path).or_else(|_| File::open(path))?;
    match file.try_lock() {
        Ok(()) => file.unlock().map(|()| false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
