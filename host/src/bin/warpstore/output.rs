//! Writes the file that `--out` names, so that a run that fails leaves it as it was.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write, stdout};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::{NamedTempFile, TempPath};

use crate::console::write_to;
use crate::temporary::{Temporary, uninterrupted};

/// As in Linux.
const MAX_LINKS: usize = 40;

/// What a path leads to, after its symbolic links.
pub enum Output {
    Stdout,
    /// A pipe, a device or an inherited descriptor, which is written to as the results come.
    Stream(PathBuf),
    /// A regular file, which need not exist.
    File(PathBuf),
}

impl Output {
    pub fn at(path: &Path) -> Result<Self> {
        Self::follow(path).with_context(|| cannot_write(path))
    }

    fn follow(path: &Path) -> Result<Self> {
        let mut path = path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            let folder = folder_of(&path).canonicalize()?;
            // `/dev/stdout` may lead on to a file that the shell has opened for appending.
            if Path::new("/dev/fd").canonicalize().is_ok_and(|descriptors| descriptors == folder) {
                return Ok(if path.ends_with("1") { Self::Stdout } else { Self::Stream(path) });
            }
            match fs::read_link(&path) {
                Ok(target) => path = folder.join(target),
                Err(_) if path.exists() && !path.is_file() => return Ok(Self::Stream(path)),
                Err(_) => return Ok(Self::File(path)),
            }
        }
        bail!("it is a loop of symbolic links")
    }

    /// Replaces the contents of a file once `write` has succeeded.
    pub fn replace(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let (path, written) = match self {
            Self::Stdout => return write_to(stdout().lock(), write),
            Self::Stream(path) => (path, append(path, write)),
            Self::File(path) if path.exists() => (path, rewrite(path, write)),
            Self::File(path) => (path, create_by_draft(path, write)),
        };
        written.map_err(|error| name_file(error, path))
    }

    /// As [`replace`](Self::replace), but a new file takes the old one's name and permissions. So
    /// neither a reader nor a crash ever finds a part of it.
    pub fn swap(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let Self::File(path) = self else { return self.replace(write) };
        create_by_draft(path, write).map_err(|error| name_file(error, path))
    }

    /// As [`replace`](Self::replace), but fails if a regular file exists.
    pub fn create(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let Self::File(path) = self else { return self.replace(write) };
        let create = || {
            let file = File::create_new(path)?;
            Ok(NamedTempFile::from_parts(file, TempPath::try_from_path(path)?))
        };
        let written = Temporary::new(create, NamedTempFile::path).and_then(|file| {
            write_to(file.as_file(), write)?;
            file.keep(|file| Ok(file.keep().map(drop).map_err(io::Error::from)?))
        });
        written.map_err(|error| name_file(error, path))
    }
}

fn append(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    write_to(OpenOptions::new().append(true).open(path)?, write)
}

fn create_by_draft(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    // Created like any other file, the draft gets the permissions that the umask allows.
    let create =
        || Ok(tempfile::Builder::new().make_in(folder_of(path), |it| File::create_new(it))?);
    let draft = Temporary::new(create, NamedTempFile::path)?;
    if let Ok(old) = path.metadata() {
        // A file that may not be written is not replaced either.
        OpenOptions::new().write(true).open(path)?;
        draft.as_file().set_permissions(old.permissions())?;
    }
    write_to(draft.as_file(), write)?;
    draft.as_file().sync_all()?;
    draft.keep(|draft| Ok(draft.persist(path).map(drop).map_err(io::Error::from)?))
}

/// Copies a draft into the file. Renaming it would lose the file's owner, permissions and hard
/// links, and would fail in a read-only folder.
fn rewrite(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let file = OpenOptions::new().write(true).open(path)?;
    let draft = tempfile::tempfile_in(folder_of(path)).or_else(|_| tempfile::tempfile())?;
    write_to(&draft, write)?;
    let copy = |start: u64, end: u64| {
        (&draft).seek(SeekFrom::Start(start))?;
        (&file).seek(SeekFrom::Start(start))?;
        io::copy(&mut (&draft).take(end - start), &mut &file)
    };
    uninterrupted(|| {
        let (old, new) = (file.metadata()?.len(), draft.metadata()?.len());
        // The part that needs more room goes first, so that a full disk spares the old contents.
        copy(old.min(new), new).inspect_err(|_| _ = file.set_len(old))?;
        copy(0, old.min(new))?;
        Ok(file.set_len(new)?)
    })
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Errors in reading the data or the model are of other types, and name their own files.
fn name_file(error: anyhow::Error, path: &Path) -> anyhow::Error {
    if error.is::<io::Error>() { error.context(cannot_write(path)) } else { error }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Whether two paths are one file or one folder, by any spelling or link.
pub fn is_same(first: &Path, second: &Path) -> bool {
    // Comparing opens both, and opening a pipe would wait for its writer.
    let can_open = |path: &Path| path.is_file() || path.is_dir();
    can_open(first) && can_open(second) && same_file::is_same_file(first, second).unwrap_or(false)
}
