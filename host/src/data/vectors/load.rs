//! Sets a table's rows from files of vectors.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::fields::Field;
use super::files::{VectorFile, VectorFiles};
use super::rows::{Target, ValueColumns};
use crate::checkpoint::KeyBlock;
use crate::data::error::{Cause, DataError, ImportError};
use crate::data::import::{RowFiles, import};
use crate::data::log::schema::Schema;
use crate::data::source::input::Section;
use crate::embedding::{Accessor, AsTableMut, Parts, Rows, Table, TableConfig};
use crate::{Error, Stream};

const KEY_FIELDS: [Field; 4] = [Field::Space, Field::Column, Field::Key, Field::Value];
const VALUE_FIELDS: [Field; 5] =
    [Field::Vector, Field::Show, Field::Click, Field::Weight, Field::HasVector];

impl VectorFiles {
    /// Sets the rows in `table`, which keeps its other keys. Their optimizer state starts fresh.
    ///
    /// With the `schema` of the table's click logs, rows may name their column, and may have a
    /// cell's value in place of a key. Without one they may name their key space.
    ///
    /// Nothing changes if a row is refused, if memory runs out, or if the result would not fit the
    /// table's [memory limit](Error::MemoryLimit). For that the files are read twice, and their keys
    /// are held in memory. Among ranks, each must have opened the same files.
    pub fn load_into(
        &self,
        stream: &Stream,
        table: &mut (impl AsTableMut + ?Sized),
        schema: Option<&Schema>,
    ) -> Result<(), ImportError> {
        let table = table.as_table_mut();
        let config = &table.config().clone();
        let steps = table.store.row_streams(stream).first().map(|part| part.steps()).transpose()?;
        import(&Reading::new(self, config, schema, steps.unwrap_or(0)), stream, table)
    }

    /// A new table with the rows. It is as [`load_into`](Self::load_into), but needs only one
    /// reading of the files.
    pub fn load_table(
        &self,
        stream: &Stream,
        config: &TableConfig,
        schema: Option<&Schema>,
    ) -> Result<Table, ImportError> {
        let mut table = Table::new(stream, config.clone())?;
        if config.memory_limit.is_none() {
            let (reading, mut count) = (Reading::new(self, config, schema, 0), 0);
            reading.ensure_suits(config)?;
            table.reserve(stream, &self.room_for(config))?;
            reading.read_checking_keys(|space, rows| {
                count += rows.keys.len();
                table.import(stream, space, &rows)
            })?;
            if table.len(stream)? == count {
                return Ok(table);
            }
        }
        // This way names a repeated key, and neither skips nor evicts a row at the memory limit.
        self.load_into(stream, &mut table, schema).map(|()| table)
    }

    /// The keys to reserve in each key space. Spaces of one dim share their room, so how the rows
    /// fall among them does not matter. The files' size bounds what a damaged footer can ask for.
    fn room_for(&self, config: &TableConfig) -> Vec<usize> {
        let (dim, spaces) = (config.spaces[0].dim, config.spaces.len());
        let bytes: u64 = self.files.iter().map(|file| file.input.bytes).sum();
        let rows = self.rows().min(bytes / (dim as u64 + 1)) as usize;
        let has_one_dim = config.spaces.iter().all(|space| space.dim == dim);
        vec![if has_one_dim { rows.div_ceil(spaces) } else { 0 }; spaces]
    }
}

/// Files on their way to a table.
struct Reading<'a> {
    files: &'a VectorFiles,
    target: Target<'a>,
    /// Those of a new row.
    tags: Vec<u32>,
}

impl RowFiles for Reading<'_> {
    const NAME: &'static str = "its files of vectors";

    fn identity(&self) -> Result<String, DataError> {
        let mut hash = Xxh3::new();
        for VectorFile { input, .. } in &self.files.files {
            let mut bytes = BufReader::new(Section::from(&input.open()?, 0));
            while let read @ [_, ..] = bytes.fill_buf().map_err(|error| input.failed(error))? {
                let len = read.len();
                hash.update(read);
                bytes.consume(len);
            }
        }
        Ok(format!("{:016x} in {:?}", hash.digest(), self.files.column))
    }

    fn ensure_suits(&self, config: &TableConfig) -> Result<(), Error> {
        match self.target.schema() {
            Some(schema) if schema.slots.len() != config.slots.len() => {
                Err(Error::invalid("schema", "its columns are not the table's slots"))
            }
            _ => Ok(()),
        }
    }

    fn check(
        &self,
        mut each: impl FnMut(KeyBlock) -> Result<(), Error>,
    ) -> Result<(), ImportError> {
        let mut keys = vec![Vec::<u64>::new(); self.target.config.spaces.len()];
        self.read_checking_keys(|space, rows| {
            keys[space].extend(&rows.keys);
            each(KeyBlock { list: space, keys: rows.keys, is_in_oldest_layer: true })
        })?;
        for (space, mut keys) in keys.into_iter().enumerate() {
            keys.par_sort_unstable();
            if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(self.repetition(space, pair[0]).into());
            }
        }
        Ok(())
    }

    fn read(
        &self,
        mut each: impl FnMut(usize, Rows) -> Result<(), Error>,
    ) -> Result<(), ImportError> {
        let Self { files, target, tags } = self;
        let fresh = Vec::from_iter(
            (0..target.config.spaces.len()).map(|space| target.config.fresh_state(space)),
        );
        let is_ctr = matches!(target.config.accessor, Accessor::Ctr(_));
        files.for_each(&[&KEY_FIELDS[..], &VALUE_FIELDS].concat(), |cells| {
            let (columns, mut blocks) = (ValueColumns::of(&cells), BTreeMap::<_, Rows>::new());
            let keys = target.keys(&cells)?;
            let mut row = 0;
            for run in keys.chunk_by(|a, b| a.0 == b.0) {
                let space = run[0].0;
                let (rows, fresh) = (blocks.entry(space).or_default(), &fresh[space]);
                let padding = target.config.padding_key(space);
                for &(_, key) in run {
                    let (start, failed) = (rows.values.len(), |cause| cells.failed(row, cause));
                    let read = target.read_values(&columns, (row, space), &mut rows.values);
                    let has_vector = read.map_err(failed)?;
                    if Some(key) == padding {
                        let vector =
                            &rows.values[rows.values.len() - target.config.spaces[space].dim..];
                        if vector.iter().any(|&number| number != 0.0) {
                            return Err(failed(Cause::PaddingVector { key }).into());
                        }
                        rows.values.truncate(start);
                    } else {
                        rows.keys.push(key);
                        rows.state.extend_from_slice(fresh);
                        rows.tags.extend_from_slice(tags);
                        if let Some(tag) = rows.tags.last_mut().filter(|_| is_ctr) {
                            *tag = has_vector.into();
                        }
                    }
                    row += 1;
                }
            }
            let mut blocks = blocks.into_iter().filter(|(_, rows)| !rows.keys.is_empty());
            Ok(blocks.try_for_each(|(space, rows)| each(space, rows))?)
        })
    }
}

impl<'a> Reading<'a> {
    /// For a table that has had `steps` pushes.
    fn new(
        files: &'a VectorFiles,
        config: &'a TableConfig,
        schema: Option<&Schema>,
        steps: u64,
    ) -> Self {
        let target = Target::new(config, schema, files.column.as_deref());
        Self { files, target, tags: config.fresh_tags(steps) }
    }

    /// As [`read`](RowFiles::read), and then fails if no cell would get the keys of some column.
    fn read_checking_keys(
        &self,
        mut each: impl FnMut(usize, Rows) -> Result<(), Error>,
    ) -> Result<(), ImportError> {
        let mut largest = vec![None; self.target.config.spaces.len()];
        self.read(|space, rows| {
            largest[space] = largest[space].max(rows.keys.iter().copied().max());
            each(space, rows)
        })?;
        let Some(schema) = self.target.schema() else { return Ok(()) };
        Ok(largest.into_iter().flatten().try_for_each(|key| schema.ensure_keys_fit(key))?)
    }

    /// Finds the first two rows of a key that has several.
    fn repetition(&self, space: usize, key: u64) -> DataError {
        let mut first = None;
        let found = self.files.for_each(&KEY_FIELDS, |cells| {
            let keys = self.target.keys(&cells)?;
            for row in (0..keys.len()).filter(|&row| keys[row] == (space, key)) {
                let here =
                    format!("{}, line {}", cells.file.input.name.display(), cells.number(row));
                let Some(first) = first.replace(here) else { continue };
                let what = match cells.column(Field::Value) {
                    Some(values) => format!("the key of `{}`", values.get(row).excerpt()),
                    None => format!("key {key}"),
                };
                return Err(cells.failed(row, Cause::RepeatedKey { what, first }));
            }
            Ok(())
        });
        found.err().unwrap_or_else(|| Cause::TableChanged.into())
    }
}
