//! A file that can be read many times, from any offset.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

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
