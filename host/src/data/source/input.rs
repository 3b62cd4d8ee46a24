//! Turns the paths that a caller gives into files that can be read many times, from any offset.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use walkdir::{DirEntry, WalkDir};

use super::format::Text;
use crate::data::error::{Cause, DataError};

/// A regular file, or a copy of what came through a pipe.
#[derive(Clone, Debug)]
pub struct Input {
    /// What messages call it.
    pub name: PathBuf,
    /// Its size when it was found.
    pub bytes: u64,
    copy: Option<Arc<File>>,
}

impl Input {
    /// The files that `paths` stand for, in order. `-` is standard input.
    pub fn list(paths: &[impl AsRef<Path>]) -> Result<Vec<Self>, DataError> {
        let mut inputs = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            match path.is_dir() && path != "-" {
                true => inputs.extend(Self::in_folder(path)?),
                false => inputs.push(Self::single(path)?),
            }
        }
        if inputs.is_empty() { Err(Cause::NoFiles.into()) } else { Ok(inputs) }
    }

    /// A file or a pipe, which is read to its end.
    pub fn single(path: &Path) -> Result<Self, DataError> {
        if path == "-" {
            return Self::copy_of(io::stdin().lock(), Path::new("standard input"));
        }
        let failed = |error| Cause::Io(error).in_file(path);
        match fs::metadata(path).map_err(failed)? {
            file if file.is_file() => Ok(Self { name: path.into(), bytes: file.len(), copy: None }),
            _ => Self::copy_of(File::open(path).map_err(failed)?, path),
        }
    }

    pub fn open(&self) -> Result<Arc<File>, DataError> {
        match &self.copy {
            Some(copy) => Ok(Arc::clone(copy)),
            None => File::open(&self.name).map(Arc::new).map_err(|error| self.failed(error)),
        }
    }

    /// Whether it is still as large as when it was found.
    pub fn has_its_size(&self) -> bool {
        self.open().is_ok_and(|file| file.metadata().is_ok_and(|it| it.len() == self.bytes))
    }

    pub fn failed(&self, cause: impl Into<Cause>) -> DataError {
        cause.into().in_file(&self.name)
    }

    fn copy_of(mut pipe: impl Read, name: &Path) -> Result<Self, DataError> {
        let copied = tempfile::tempfile().and_then(|mut copy| {
            let bytes = io::copy(&mut pipe, &mut copy)?;
            Ok(Self { name: name.into(), bytes, copy: Some(Arc::new(copy)) })
        });
        copied.map_err(|error| Cause::TemporaryFile(error).in_file(name))
    }

    /// Nothing still takes a few bytes once it is compressed.
    fn is_empty(&self) -> bool {
        let ends = |mut text: Text| matches!(text.bytes.read(&mut [0]), Ok(0));
        self.bytes == 0 || self.bytes < 1024 && Text::open(self, None).is_ok_and(ends)
    }

    /// Spark and Hadoop leave empty parts, and files such as `_SUCCESS` and `.part-0.crc`.
    fn in_folder(folder: &Path) -> Result<Vec<Self>, DataError> {
        let is_data = |entry: &DirEntry| {
            entry.depth() == 0 || !matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..])
        };
        let by_name = |a: &DirEntry, b: &DirEntry| {
            alphanumeric_sort::compare_os_str(a.file_name(), b.file_name())
        };
        let mut inputs = Vec::new();
        let walk = WalkDir::new(folder).follow_links(true).sort_by(by_name);
        for entry in walk.into_iter().filter_entry(is_data) {
            let entry = entry.map_err(|error| Cause::Io(error.into()).in_file(folder))?;
            if entry.file_type().is_file() {
                inputs.push(Self::single(entry.path())?);
            }
        }
        inputs.retain(|input| !input.is_empty());
        if inputs.is_empty() { Err(Cause::EmptyFolder.in_file(folder)) } else { Ok(inputs) }
    }
}

/// Reads part of a file without moving the file's own position, so that threads can share it.
pub struct Section {
    file: Arc<File>,
    rest: Range<u64>,
}

impl Section {
    pub fn new(file: &Arc<File>, bytes: Range<u64>) -> Self {
        Self { file: Arc::clone(file), rest: bytes }
    }

    pub fn from(file: &Arc<File>, start: u64) -> Self {
        Self::new(file, start..u64::MAX)
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.rest;
        let wanted = end.saturating_sub(start).min(buffer.len() as u64) as usize;
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(&*self.file, &mut buffer[..wanted], start)?;
        #[cfg(windows)]
        let count =
            std::os::windows::fs::FileExt::seek_read(&*self.file, &mut buffer[..wanted], start)?;
        self.rest.start += count as u64;
        Ok(count)
    }
}
