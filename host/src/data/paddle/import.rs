//! Reads the files of a table.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::line;
use crate::checkpoint::KeyBlock;
use crate::data::error::{Cause, DataError, ImportError};
use crate::data::import::{RowFiles, import};
use crate::data::source::input::Input;
use crate::data::source::lines::Lines;
use crate::embedding::{Accessor, AsTableMut, Ctr, Rows, TableConfig};
use crate::{Error, Stream};

/// The rows that are moved at a time.
const CHUNK_BYTES: usize = 16 << 20;

/// A table that Paddle saved, whose every line has been checked.
///
/// ```
/// use warpstore::Device;
/// use warpstore::data::PaddleTable;
/// use warpstore::embedding::{Ctr, Table, TableConfig};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let line = "42 0 1.5 120 3 -0.25 0.5 7 2 0.125 0.01 -0.02";
/// std::fs::write(folder.path().join("part-000-00042"), line)?;
/// let saved = PaddleTable::open(folder.path(), Ctr::default())?;
/// let stream = Device::auto()?.stream()?;
/// let mut table = Table::new(&stream, TableConfig::ctr(saved.dims(), Ctr::default()))?;
/// saved.load_into(&stream, &mut table, 0)?;
/// assert_eq!(table.export(&stream)?[0].values, [120.0, 3.0, -0.25, 0.01, -0.02]);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct PaddleTable {
    files: Vec<PathBuf>,
    ctr: Ctr,
    dims: Vec<usize>,
    /// A hash of the keys and values, by which ranks know that they have the same files.
    digest: u64,
    skipped_rows: u64,
    skipped_files: Vec<PathBuf>,
}

impl PaddleTable {
    /// Checks one file, or those of a folder that are named as Paddle names them:
    /// `part-000-00000`, with `.gz` if gzipped. The files do not say which optimizers wrote them,
    /// so `ctr` must.
    pub fn open(path: &Path, ctr: Ctr) -> Result<Self, DataError> {
        let (files, skipped_files) =
            if path.is_dir() { table_files(path)? } else { (vec![path.to_owned()], Vec::new()) };
        let survey = |file: &PathBuf| -> Result<_, DataError> {
            let (mut dims, mut digest) = (BTreeSet::new(), 0_u64);
            let skipped = for_each_row(file, &ctr, |dim, row| {
                let hash = xxh3_64_with_seed(bytemuck::cast_slice(&row.values), row.keys[0]);
                digest = digest.wrapping_add(hash);
                Ok::<_, DataError>(_ = dims.insert(dim))
            })?;
            Ok((dims, digest, skipped))
        };
        let (mut dims, mut digest, mut skipped_rows) = (BTreeSet::new(), 0_u64, 0);
        for surveyed in files.par_iter().map(survey).collect::<Vec<_>>() {
            let (found, hash, skipped) = surveyed?;
            dims.extend(found);
            digest = digest.wrapping_add(hash);
            skipped_rows += skipped;
        }
        Ok(Self { files, ctr, dims: Vec::from_iter(dims), digest, skipped_rows, skipped_files })
    }

    /// The tables of a saved model: its numbered folders in order, or else `path` itself.
    pub fn open_all(path: &Path, ctr: Ctr) -> Result<Vec<Self>, DataError> {
        let is_id = |name: &str| name.len() >= 3 && is_number(name);
        let mut folders = if path.is_dir() { entries(path, is_id)? } else { Vec::new() };
        folders.sort_by_key(|folder| folder.as_os_str().len());
        if folders.is_empty() {
            folders.push(path.to_owned());
        }
        folders.iter().map(|folder| Self::open(folder, ctr)).collect()
    }

    /// The dims that its rows have, ascending. Each needs a key space.
    pub fn dims(&self) -> Vec<usize> {
        self.dims.clone()
    }

    /// The number of lines with dim -1, which are left out. Paddle writes one for a key that it
    /// has created but never trained.
    pub fn skipped_rows(&self) -> u64 {
        self.skipped_rows
    }

    /// The folder's other `part-*` files, such as `part-000-00000.bak`, which are not read.
    pub fn skipped_files(&self) -> &[PathBuf] {
        &self.skipped_files
    }

    /// Sets the rows in `table`, which keeps its other keys. Rows of the first of the
    /// [dims](PaddleTable::dims) go to key space `space`, those of the next to the next, and so on.
    /// Key 0 is padding, and is left out.
    ///
    /// Nothing changes if a file is damaged, if memory runs out, or if the result would not fit the
    /// table's [memory limit](Error::MemoryLimit). For that the files are read twice, and must not
    /// change in between. Among ranks, each must have opened the same table.
    pub fn load_into(
        &self,
        stream: &Stream,
        table: &mut (impl AsTableMut + ?Sized),
        space: usize,
    ) -> Result<(), ImportError> {
        import(&Reading { saved: self, space }, stream, table.as_table_mut())
    }

    fn ensure_suits(&self, config: &TableConfig, space: usize) -> Result<(), Error> {
        let optimizers = |ctr: &Ctr| [ctr.weight, ctr.vector].map(|rule| rule.optimizer);
        if !matches!(&config.accessor, Accessor::Ctr(ctr) if optimizers(ctr) == optimizers(&self.ctr))
        {
            let reason = "the table must have `ctr` rows with the optimizers of the files";
            return Err(Error::invalid("accessor", reason));
        }
        let own = config.spaces.iter().skip(space).take(self.dims.len()).map(|space| space.dim);
        if !own.eq(self.dims.iter().copied()) {
            let reason = format!("from {space} on they lack the files' dims, {:?}", self.dims);
            return Err(Error::invalid("key spaces", reason));
        }
        Ok(())
    }

    /// Gives `each` the rows of a file, some megabytes at a time, with the index of their dim.
    fn for_each_block(
        &self,
        file: &Path,
        mut each: impl FnMut(usize, Rows) -> Result<(), Error>,
    ) -> Result<(), ImportError> {
        let (mut pending, mut bytes) = (vec![Rows::default(); self.dims.len()], 0);
        let mut flush = |pending: &mut Vec<Rows>| {
            let mut blocks =
                pending.iter_mut().enumerate().filter(|(_, rows)| !rows.keys.is_empty());
            blocks.try_for_each(|(index, rows)| each(index, std::mem::take(rows)))
        };
        for_each_row(file, &self.ctr, |dim, row| -> Result<(), ImportError> {
            if row.keys == [0] {
                return Ok(());
            }
            let changed = |_| Cause::TableChanged.in_file(file);
            let rows = &mut pending[self.dims.binary_search(&dim).map_err(changed)?];
            rows.keys.extend(&row.keys);
            rows.values.extend(&row.values);
            rows.state.extend(&row.state);
            rows.tags.extend(&row.tags);
            bytes += 20 + 4 * (row.values.len() + row.state.len());
            if bytes > CHUNK_BYTES {
                bytes = 0;
                flush(&mut pending)?;
            }
            Ok(())
        })?;
        Ok(flush(&mut pending)?)
    }
}

/// A saved table on its way to the key spaces from `space` on.
struct Reading<'a> {
    saved: &'a PaddleTable,
    space: usize,
}

impl RowFiles for Reading<'_> {
    const NAME: &'static str = "its Paddle table";

    fn identity(&self) -> Result<String, DataError> {
        Ok(format!("{:016x} in {}", self.saved.digest, self.space))
    }

    fn ensure_suits(&self, config: &TableConfig) -> Result<(), Error> {
        self.saved.ensure_suits(config, self.space)
    }

    fn check(
        &self,
        mut each: impl FnMut(KeyBlock) -> Result<(), Error>,
    ) -> Result<(), ImportError> {
        let &Self { saved, space } = self;
        let keys_of = |file: &PathBuf| {
            let mut blocks = Vec::new();
            let read = saved.for_each_block(file, |index, Rows { keys, .. }| {
                blocks.push(KeyBlock { list: space + index, keys, is_in_oldest_layer: false });
                Ok(())
            });
            read.map(|()| blocks)
        };
        for files in saved.files.chunks(rayon::current_num_threads()) {
            for blocks in files.par_iter().map(keys_of).collect::<Vec<_>>() {
                blocks?.into_iter().try_for_each(&mut each)?;
            }
        }
        Ok(())
    }

    fn read(
        &self,
        mut each: impl FnMut(usize, Rows) -> Result<(), Error>,
    ) -> Result<(), ImportError> {
        self.saved.files.iter().try_for_each(|file| {
            self.saved.for_each_block(file, |index, rows| each(self.space + index, rows))
        })
    }
}

/// The files of the table in `folder`, and the other `part-*` files there.
fn table_files(folder: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>), DataError> {
    let is_table_name = |name: &str| {
        let numbers = &name.strip_suffix(".gz").unwrap_or(name)["part-".len()..];
        numbers.splitn(2, '-').all(is_number)
    };
    let files = entries(folder, |name| name.starts_with("part-") && is_table_name(name))?;
    let others = entries(folder, |name| name.starts_with("part-") && !is_table_name(name))?;
    let has_twin = |file: &&PathBuf| files.binary_search(&file.with_added_extension("gz")).is_ok();
    if let Some(file) = files.iter().find(has_twin) {
        return Err(Cause::TableFileTwice.in_file(file));
    }
    if files.is_empty() { Err(Cause::NoTableFiles.in_file(folder)) } else { Ok((files, others)) }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The folder's entries whose names `keep` accepts, sorted.
fn entries(folder: &Path, keep: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>, DataError> {
    let all: io::Result<Vec<_>> = fs::read_dir(folder).and_then(Iterator::collect);
    let all = all.map_err(|io| Cause::Io(io).in_file(folder))?.into_iter();
    let kept = all.filter(|entry| entry.file_name().to_str().is_some_and(&keep));
    let mut paths: Vec<_> = kept.map(|entry| entry.path()).collect();
    paths.sort_unstable();
    Ok(paths)
}

/// Gives `each` the dim and the one row of every line. Returns the number of lines without a dim.
fn for_each_row<E: From<DataError>>(
    file: &Path,
    ctr: &Ctr,
    mut each: impl FnMut(usize, &Rows) -> Result<(), E>,
) -> Result<u64, E> {
    if file.exists() && !file.is_file() {
        return Err(Cause::NotAFile.in_file(file).into());
    }
    let mut lines = Lines::open(&Input::single(file)?, None)?;
    let (mut row, mut skipped) = (Rows::default(), 0);
    while let Some(line) = lines.next_line()? {
        match line::parse(line.text, ctr, &mut row).map_err(|cause| cause.at(file, line.number))? {
            Some(dim) => each(dim, &row)?,
            None => skipped += 1,
        }
    }
    Ok(skipped)
}
