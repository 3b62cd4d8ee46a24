//! Paddle's saved sparse tables: a line of text for each `ctr` row.
//!
//! A line is the key, unseen days, delta score, show, click, weight, the weight's state, slot and
//! dim, and then, if the vector exists, its state and the vector.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use rayon::prelude::*;

use super::error::excerpt;
use super::{Cause, DataError, Lines, cell};
use crate::embedding::{Accessor, Ctr, MAX_DIM, Rows, Selection, Table};
use crate::error::{Problem, ensure_at_most};
use crate::{Error, Stream};

/// The rows that are moved at a time.
const CHUNK_BYTES: usize = 16 << 20;
/// The text that an export holds before it compresses it.
const BUFFERED_BYTES: usize = 256 << 20;
/// File names have five digits.
const MAX_FILES: usize = 100_000;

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
}

/// Why [`PaddleTable::load_into`] failed.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// A file could no longer be read.
    #[error(transparent)]
    Data(#[from] DataError),
    /// The table does not fit the files, or its device failed.
    #[error(transparent)]
    Table(#[from] Error),
}

impl PaddleTable {
    /// Checks one file, or the `part-*` files of a folder, plain or gzipped. The files do not say
    /// which optimizers wrote them, so `ctr` must.
    pub fn open(path: &Path, ctr: Ctr) -> Result<Self, DataError> {
        let files = match path.is_dir() {
            true => entries(path, |name| name.starts_with("part-"))?,
            false => vec![path.to_owned()],
        };
        if files.is_empty() {
            return Err(Cause::NoTableFiles.in_file(path));
        }
        let dims_of = |file: &PathBuf| -> Result<_, DataError> {
            let mut dims = BTreeSet::new();
            for_each_row(file, &ctr, |dim, _| Ok::<_, DataError>(_ = dims.insert(dim)))?;
            Ok(dims)
        };
        let mut dims = BTreeSet::new();
        for found in files.par_iter().map(dims_of).collect::<Vec<_>>() {
            dims.extend(found?);
        }
        Ok(Self { files, ctr, dims: Vec::from_iter(dims) })
    }

    /// The tables of a saved model: its numbered folders in order, or else `path` itself.
    pub fn open_all(path: &Path, ctr: Ctr) -> Result<Vec<Self>, DataError> {
        let is_id = |name: &str| name.len() >= 3 && name.bytes().all(|byte| byte.is_ascii_digit());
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

    /// Sets the rows in `table`, which keeps its other keys. Rows of the first of the
    /// [dims](PaddleTable::dims) go to key space `space`, those of the next to the next, and so on.
    /// Key 0 is padding, and is left out.
    pub fn load_into(
        &self,
        stream: &Stream,
        table: &mut Table,
        space: usize,
    ) -> Result<(), ImportError> {
        let (config, optimizers) =
            (table.config(), |ctr: &Ctr| [ctr.weight, ctr.vector].map(|rule| rule.optimizer));
        if !matches!(&config.accessor, Accessor::Ctr(ctr) if optimizers(ctr) == optimizers(&self.ctr))
        {
            let reason = "the table must have `ctr` rows with the optimizers of the files";
            return Err(Error::invalid("accessor", reason).into());
        }
        let own = config.spaces.iter().skip(space).take(self.dims.len()).map(|space| space.dim);
        if !own.eq(self.dims.iter().copied()) {
            let reason = format!("from {space} on they lack the files' dims, {:?}", self.dims);
            return Err(Error::invalid("key spaces", reason).into());
        }
        let (mut pending, mut bytes) = (vec![Rows::default(); self.dims.len()], 0);
        let mut flush = |pending: &mut Vec<Rows>| {
            let mut spaces = (space..).zip(pending);
            spaces.try_for_each(|(space, rows)| table.import(stream, space, &std::mem::take(rows)))
        };
        for file in &self.files {
            for_each_row(file, &self.ctr, |dim, row| -> Result<(), ImportError> {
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
        }
        flush(&mut pending)?;
        Ok(table.check(stream)?)
    }

    /// Writes each key space of a `ctr` table as one table of `files` gzipped files, which is
    /// Paddle's `shard_num`. `folder` appears only once it is complete, and must be new or empty.
    pub fn write(stream: &Stream, table: &Table, folder: &Path, files: usize) -> Result<(), Error> {
        let Accessor::Ctr(ctr) = table.config().accessor else {
            return Err(Error::invalid("accessor", "Paddle's tables hold only `ctr` rows"));
        };
        ensure_at_most("the number of files", files, MAX_FILES)?;
        if files == 0 {
            return Err(Error::invalid("number of files", "it must be 1 or more"));
        }
        table.check(stream)?;
        let failed = |io| Problem::Io(io).at(folder);
        if folder.exists() && folder.read_dir().map_err(failed)?.next().is_some() {
            return Err(failed(io::ErrorKind::DirectoryNotEmpty.into()));
        }
        let whole = std::path::absolute(folder).map_err(failed)?;
        let parent = whole.parent().unwrap_or(&whole);
        fs::create_dir_all(parent).map_err(failed)?;
        let draft = tempfile::tempdir_in(parent).map_err(failed)?;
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
        table.for_each_rows(stream, &Selection::ALL, CHUNK_BYTES, |space, rows, _| {
            let line = |row| line(&ctr, spaces[space].dim, &rows, row);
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
        absent.try_for_each(|path| fs::write(path, &empty)).map_err(failed)?;
        fs::rename(draft.path(), folder).map_err(failed)?;
        _ = draft.keep();
        Ok(())
    }
}

/// Adds a gzip member. Readers of gzip join a file's members.
fn append(path: &Path, text: &[u8]) -> io::Result<()> {
    let file = OpenOptions::new().append(true).create(true).open(path)?;
    let mut encoder = GzEncoder::new(file, Compression::fast());
    encoder.write_all(text)?;
    encoder.finish().map(drop)
}

/// Floats are written with the fewest digits that read back exactly.
fn line(ctr: &Ctr, dim: usize, rows: &Rows, row: usize) -> String {
    use std::fmt::Write;
    let (own, of_vector) = (ctr.weight.state_words(1), ctr.vector.state_words(dim));
    let (head, vector) = rows.values[row * (3 + dim)..][..3 + dim].split_at(3);
    let state = &rows.state[row * (1 + own + of_vector)..][..1 + own + of_vector];
    let [slot, days, has_vector] = rows.tags.as_chunks().0[row];
    let slot = if slot == u32::MAX { -1 } else { i64::from(slot) };
    let mut line = format!("{} {days}", rows.keys[row]);
    let put = |line: &mut String, groups: &[&[f32]]| {
        groups.iter().copied().flatten().for_each(|float| _ = write!(line, " {float}"))
    };
    put(&mut line, &[&state[..1], head, &state[1..=own]]);
    _ = write!(line, " {slot} {dim}");
    if has_vector != 0 {
        put(&mut line, &[&state[1 + own..], vector]);
    }
    line + "\n"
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

/// Gives `each` the dim and the one row of every line.
fn for_each_row<E: From<DataError>>(
    file: &Path,
    ctr: &Ctr,
    mut each: impl FnMut(usize, &Rows) -> Result<(), E>,
) -> Result<(), E> {
    if file.exists() && !file.is_file() {
        return Err(Cause::NotAFile.in_file(file).into());
    }
    let (mut lines, mut row) = (Lines::open(file)?, Rows::default());
    while let Some(line) = lines.next_line()? {
        let dim = parse(line.text, ctr, &mut row).map_err(|cause| cause.at(file, line.number))?;
        each(dim, &row)?;
    }
    Ok(())
}

/// Sets `row` to that of a line, and returns its dim.
fn parse(text: &[u8], ctr: &Ctr, row: &mut Rows) -> Result<usize, Cause> {
    let words: Vec<_> = text.split(u8::is_ascii_whitespace).filter(|w| !w.is_empty()).collect();
    let (found, short) = (words.len(), 8 + ctr.weight.state_words(1));
    let bad = |at: usize, expected| Cause::BadTableField {
        field: at + 1,
        value: excerpt(words[at]),
        expected,
    };
    let whole = |at: usize, lowest: f64, highest: f64, expected| {
        let number = str::from_utf8(words[at]).ok().and_then(|text| text.parse::<f64>().ok());
        let fits = |number: &f64| number.fract() == 0.0 && (lowest..=highest).contains(number);
        number.filter(fits).map(|number| number as i64).ok_or_else(|| bad(at, expected))
    };
    let floats = |to: &mut Vec<f32>, mut fields: std::ops::Range<usize>| {
        fields.try_for_each(|at| {
            let float = str::from_utf8(words[at]).ok().and_then(|text| text.parse::<f32>().ok());
            let float = float.filter(|float| float.is_finite());
            float.map(|float| to.push(float)).ok_or_else(|| bad(at, "a finite number"))
        })
    };
    if found < short {
        return Err(Cause::TableFieldCount { found, expected: format!("at least {short}") });
    }
    let key = cell::unsigned(words[0]).ok_or_else(|| bad(0, "a key from 0 to 2^64 - 1"))?;
    let days = whole(1, 0.0, u32::MAX.into(), "a whole number of days")?;
    let slot = whole(short - 2, -1.0, f64::from(u32::MAX - 1), "a slot; is the optimizer right?")?;
    let dim = whole(short - 1, 0.0, MAX_DIM as f64, "a dim; is the optimizer right?")? as usize;
    let vector = short + ctr.vector.state_words(dim);
    if found != short && found != vector + dim {
        let expected = format!("{short} or, with a vector of {dim}, {}", vector + dim);
        return Err(Cause::TableFieldCount { found, expected });
    }

    let Rows { keys, values, state, tags } = row;
    (*keys, *tags) = (vec![key], vec![slot as u32, days as u32, (found > short).into()]);
    values.clear();
    state.clear();
    floats(state, 2..3)?;
    floats(values, 3..6)?;
    floats(state, 6..short - 2)?;
    if found > short {
        floats(state, short..vector)?;
        floats(values, vector..found)?;
    } else {
        state.extend(ctr.vector.initial_state(dim));
        values.resize(3 + dim, 0.0);
    }
    Ok(dim)
}
