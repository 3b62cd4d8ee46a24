//! The calls that some file systems lack, and what their errors mean.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;

use super::Problem;

/// The system calls by which a writer locks and commits. Tests replace them with ones that fail.
#[derive(Clone, Copy, Debug)]
pub struct FileSystem {
    pub open_folder: fn(&Path) -> io::Result<File>,
    pub sync: fn(&File) -> io::Result<()>,
    pub try_lock: fn(&File) -> Result<(), TryLockError>,
    pub rename: fn(&Path, &Path) -> io::Result<()>,
}

impl FileSystem {
    pub const REAL: Self = Self {
        open_folder: |path| File::open(path),
        sync: File::sync_all,
        try_lock: File::try_lock,
        rename: |from, to| fs::rename(from, to),
    };

    /// Makes the folder's list of files durable, where the system has a way to.
    ///
    /// It ignores the errors that PostgreSQL's `fsync_fname_ext` does, which mean that folders
    /// cannot be opened or cannot be synced, and also an outright "not supported".
    pub fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        use ErrorKind::{InvalidInput, IsADirectory, PermissionDenied, Unsupported};

        let file = match (self.open_folder)(folder) {
            Err(error) if matches!(error.kind(), IsADirectory | PermissionDenied) => return Ok(()),
            other => other?,
        };
        match (self.sync)(&file) {
            Err(error) if matches!(error.kind(), InvalidInput | Unsupported) => Ok(()),
            #[cfg(unix)]
            Err(error) if error.raw_os_error() == Some(libc::EBADF) => Ok(()),
            other => other,
        }
    }

    /// Takes the writer's lock, without waiting.
    pub fn lock(&self, file: &File) -> Result<(), Problem> {
        (self.try_lock)(file).map_err(|error| match error {
            TryLockError::WouldBlock => Problem::Locked,
            TryLockError::Error(error) if means_no_locks(&error) => Problem::NoLocks(error),
            TryLockError::Error(error) => Problem::Io(error),
        })
    }
}

fn means_no_locks(error: &io::Error) -> bool {
    /// Linux's own "not supported", which some network file systems pass on.
    #[cfg(unix)]
    const ENOTSUPP: i32 = 524;
    #[cfg(unix)]
    if matches!(error.raw_os_error(), Some(libc::ENOLCK | ENOTSUPP)) {
        return true;
    }
    matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput)
}
