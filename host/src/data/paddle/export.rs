//! Writes the files of a table.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use rayon::prelude::*;
use tempfile::TempDir;

use super::import::PaddleTable;
use super::line;
use crate::checkpoint::Problem;
use crate::embedding::{Accessor, AsTable, Parts};
use crate::{Error, Stream};

/// The text that an export holds before it compresses it.
const BUFFERED_BYTES: usize = 256 << 20;
/// File names have five digits.
const MAX_FILES: usize = 100_000;

impl PaddleTable {
    /// Writes each key space of a `ctr` table as one table of `files` gzipped files, which is
    /// Paddle's `shard_num`. `folder` must be new or empty, and gets the tables only once all are
    /// written.
    ///
    /// The table must be in one process. Its faults are left for
    /// [`check`](crate::embedding::TableOf::check).
    pub fn write(
        stream: &Stream,
        table: &(impl AsTable + ?Sized),
        folder: &Path,
        files: usize,
    ) -> Result<(), Error> {
        let export = PaddleExport::new(folder, files)?;
        export.write(stream, table)?;
        export.finish()
    }
}

/// The steps of [`PaddleTable::write`], for a program that wants to check the folder before it
/// loads a table, or to remove the [draft](Self::draft) when a signal ends it.
///
/// Dropping an export that is not finished removes the draft.
#[derive(Debug)]
pub struct PaddleExport {
    folder: PathBuf,
    files: usize,
    draft: TempDir,
    /// Whether the folder existed, and so holds the draft. It then keeps its owner and permissions,
    /// and may be a symbolic link or a mount point.
    is_inside: bool,
}

impl PaddleExport {
    /// Checks that `folder` is new or empty, and creates the draft.
    pub fn new(folder: &Path, files: usize) -> Result<Self, Error> {
        if files > MAX_FILES {
            return Err(Error::TooLarge {
                what: "the number of files",
                limit: MAX_FILES,
                found: files,
            });
        } else if files == 0 {
            let reason = "it must be 1 or more".into();
            return Err(Error::Invalid { what: "number of files", reason });
        }
        let failed = |io| failure(folder, io);
        let is_inside = folder.symlink_metadata().is_ok();
        if is_inside && folder.read_dir().map_err(failed)?.next().is_some() {
            return Err(failed(io::ErrorKind::DirectoryNotEmpty.into()));
        }
        let whole = std::path::absolute(folder).map_err(failed)?;
        let parent = whole.parent().filter(|_| !is_inside).unwrap_or(&whole);
        fs::create_dir_all(parent).map_err(failed)?;
        let draft = tempfile::tempdir_in(parent).map_err(failed)?;
        Ok(Self { folder: folder.to_owned(), files, draft, is_inside })
    }

    /// The hidden folder that holds the tables until the export is finished.
    pub fn draft(&self) -> &Path {
        self.draft.path()
    }

    /// Writes each key space of a `ctr` table to the draft. An export takes one table.
    pub fn write(&self, stream: &Stream, table: &(impl AsTable + ?Sized)) -> Result<(), Error> {
        let table = table.as_table();
        let Accessor::Ctr(ctr) = table.config().accessor else {
            let reason = "Paddle's tables hold only `ctr` rows".into();
            return Err(Error::Invalid { what: "accessor", reason });
        };
        if !table.store.is_one_process() {
            let reason = "its rows are on several ranks; save it, and export it from one process";
            return Err(Error::invalid("table", reason));
        }
        let (draft, files, failed) = (&self.draft, self.files, |io| failure(&self.folder, io));
        let spaces = &table.config().spaces;
        let path = |(space, file): (usize, usize)| {
            draft.path().join(format!("{space:03}/part-000-{file:05}.gz"))
        };
        let mut ids = (0..spaces.len()).map(|space| draft.path().join(format!("{space:03}")));
        ids.try_for_each(fs::create_dir).map_err(failed)?;

        let (mut texts, mut bytes) = (BTreeMap::<_, Vec<u8>>::new(), 0);
        let flush = |texts: BTreeMap<_, Vec<u8>>| {
            texts.into_par_iter().try_for_each(|(file, text)| append(&path(file), &text))
        };
        table.for_each_rows(stream, |space, rows| {
            let line = |row| line::format(&ctr, spaces[space].dim, &rows, row);
            let lines: Vec<_> = (0..rows.keys.len()).into_par_iter().map(line).collect();
            for (key, line) in rows.keys.iter().zip(lines) {
                texts
                    .entry((space, (key % files as u64) as usize))
                    .or_default()
                    .extend(line.bytes());
                bytes += line.len();
            }
            if bytes > BUFFERED_BYTES {
                bytes = 0;
                flush(std::mem::take(&mut texts)).map_err(failed)?;
            }
            Ok(())
        })?;
        flush(texts).map_err(failed)?;
        // Paddle wants every file, even one without rows.
        let empty = GzEncoder::new(Vec::new(), Compression::fast()).finish().map_err(failed)?;
        let all = (0..spaces.len() * files).map(|number| path((number / files, number % files)));
        let mut absent = all.filter(|path| !path.exists());
        absent.try_for_each(|path| fs::write(path, &empty)).map_err(failed)
    }

    /// Moves the tables from the draft to the folder.
    pub fn finish(self) -> Result<(), Error> {
        let failed = |io| failure(&self.folder, io);
        if !self.is_inside {
            fs::rename(&self.draft, &self.folder).map_err(failed)?;
            _ = self.draft.keep();
            return Ok(());
        }
        let tables: io::Result<Vec<_>> = fs::read_dir(&self.draft).and_then(Iterator::collect);
        for table in tables.map_err(failed)? {
            fs::rename(table.path(), self.folder.join(table.file_name())).map_err(failed)?;
        }
        Ok(())
    }
}

fn failure(folder: &Path, error: io::Error) -> Error {
    Error::Checkpoint { path: folder.to_owned(), problem: Problem::Io(error) }
}

/// Adds a gzip member. Readers of gzip join a file's members.
fn append(path: &Path, text: &[u8]) -> io::Result<()> {
    let file = OpenOptions::new().append(true).create(true).open(path)?;
    let mut encoder = GzEncoder::new(file, Compression::fast());
    encoder.write_all(text)?;
    encoder.finish().map(drop)
}
