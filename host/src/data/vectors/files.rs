//! Opens files of vectors, and says what they hold.

use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::fields::{Field, METADATA};
use crate::data::error::{Cause, DataError};
use crate::data::source::block::{Block, BlockColumn};
use crate::data::source::blocks::{BlockReader, Decoders};
use crate::data::source::format::Container;
use crate::data::source::input::Input;
use crate::data::source::parquet::ParquetFile;
use crate::data::source::paths::inputs;
use crate::embedding::MAX_SLOTS;

/// The most rows that are decoded at a time.
const BLOCK_ROWS: usize = 1 << 16;

/// Parquet files of keys and vectors, from a [`VectorWriter`](super::VectorWriter) or from any
/// other program. `docs/vectors.md` describes their columns.
///
/// ```
/// use warpstore::Device;
/// use warpstore::data::{VectorColumns, VectorFiles, VectorWriter};
/// use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("vectors.parquet");
/// let stream = Device::auto()?.stream()?;
/// let mut old = Table::new(&stream, TableConfig::plain([2], Optimizer::Sgd, 0.1))?;
/// old.assign(&stream, Keys::even(&[7]), &[0.5, -1.0])?;
/// let file = std::fs::File::create(&path)?;
/// let mut writer = VectorWriter::new(file, old.config(), &VectorColumns::default())?;
/// for (space, rows) in old.export(&stream)?.into_iter().enumerate() {
///     writer.write(space, rows)?;
/// }
/// writer.finish(&serde_json::Value::Null)?;
///
/// let mut new = Table::new(&stream, TableConfig::plain([2], Optimizer::adam(), 0.01))?;
/// VectorFiles::open(&[path])?.load_into(&stream, &mut new, None)?;
/// assert_eq!(new.export(&stream)?[0].values, [0.5, -1.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct VectorFiles {
    pub(super) files: Vec<VectorFile>,
    /// The column of the rows that name neither a column nor a key space.
    pub(super) column: Option<String>,
    decoders: Decoders,
}

pub(super) struct VectorFile {
    pub input: Input,
    pub rows: u64,
    fields: Vec<(Field, usize)>,
    unused: Vec<String>,
    metadata: Value,
}

/// Some rows of a file.
pub(super) struct Cells<'a> {
    pub file: &'a VectorFile,
    /// The rows before these.
    first: u64,
    fields: &'a [(Field, usize)],
    block: &'a Block,
}

impl VectorFiles {
    /// Whether `path` is a Parquet file, or a folder whose first file is one. It reads no pipe.
    pub fn are_at(path: &Path) -> bool {
        let is_parquet = |input: &Input| matches!(Container::of(input), Ok(Container::Parquet));
        (path.is_file() || path.is_dir()) && inputs(&[path]).is_ok_and(|all| is_parquet(&all[0]))
    }

    /// Opens files and folders as a [`Dataset`](crate::data::Dataset) does, and finds their
    /// columns. It reads no row.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self, DataError> {
        let files = inputs(paths)?.into_iter().map(VectorFile::open).collect::<Result<_, _>>()?;
        Ok(Self { files, column: None, decoders: Decoders::new() })
    }

    /// Says which column or named key space the rows belong to, in files that do not. Fails if
    /// they all do.
    pub fn set_column(&mut self, name: &str) -> Result<(), DataError> {
        if self.files.iter().all(|file| file.has(Field::Column) || file.has(Field::Space)) {
            return Err(self.files[0].input.failed(Cause::PlacedVectors));
        }
        self.column = Some(name.to_owned());
        Ok(())
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).fold(0, u64::saturating_add)
    }

    /// What the writer of each file gave to [`finish`](super::VectorWriter::finish), or null.
    pub fn metadata(&self) -> impl Iterator<Item = &Value> {
        self.files.iter().map(|file| &file.metadata)
    }

    /// The names of the columns that are not read.
    pub fn unused_columns(&self) -> Vec<&str> {
        let all = self.files.iter().flat_map(|file| &file.unused);
        Vec::from_iter(IndexSet::<_>::from_iter(all.map(String::as_str)))
    }

    /// Whether some rows have a cell's value in place of a key.
    pub fn has_values(&self) -> bool {
        self.files.iter().any(|file| file.has(Field::Value))
    }

    /// The length of the first row's vector, or 0 without rows.
    pub fn first_dim(&self) -> Result<usize, DataError> {
        let Some(file) = self.files.iter().find(|file| file.rows > 0) else { return Ok(0) };
        let field = file.fields.iter().filter(|it| it.0 == Field::Vector).map(|it| it.1).collect();
        let block = BlockReader::open(&file.input, Some(field), &self.decoders)?.next_block(1)?;
        Ok(block.map_or(0, |block| block.columns[0].items(0..1).len()))
    }

    /// The key spaces that a new table needs for the rows: one for each column that they name, or
    /// else as many as their numbers call for, without names.
    pub fn spaces(&self) -> Result<Vec<Option<String>>, DataError> {
        let (mut names, mut count) = (IndexMap::<String, String>::new(), 1);
        let mut unnamed = None;
        self.for_each(&[Field::Column, Field::Space], |cells| {
            for row in 0..cells.rows() {
                let name = |name: &str| {
                    if names.last().is_none_or(|(_, last)| last != name) {
                        names.entry(name.to_lowercase()).or_insert_with(|| name.to_owned());
                    }
                };
                if cells.with_name(row, self.column.as_deref(), name).is_none() {
                    count = count.max(cells.space(row, MAX_SLOTS)?.unwrap_or(0) + 1);
                    unnamed.get_or_insert_with(|| cells.failed(row, Cause::SomeColumnsNamed));
                }
                if names.len() > MAX_SLOTS {
                    let cause = Cause::TooManyColumns { found: names.len(), limit: MAX_SLOTS };
                    return Err(cells.failed(row, cause));
                }
            }
            Ok(())
        })?;
        match unnamed {
            _ if names.is_empty() => Ok(vec![None; count]),
            Some(error) => Err(error),
            None => Ok(names.into_values().map(Some).collect()),
        }
    }

    /// Gives `each` the rows of all files in order, with those of `wanted` that the file has.
    pub(super) fn for_each<E: From<DataError>>(
        &self,
        wanted: &[Field],
        mut each: impl FnMut(Cells) -> Result<(), E>,
    ) -> Result<(), E> {
        for file in &self.files {
            let own = file.fields.iter().copied().filter(|(field, _)| wanted.contains(field));
            let fields = &Vec::from_iter(own);
            let columns = Some(fields.iter().map(|&(_, column)| column).collect());
            let mut reader = BlockReader::open(&file.input, columns, &self.decoders)?;
            if reader.rows() != file.rows || !file.input.has_its_size() {
                return Err(file.input.failed(Cause::TableChanged).into());
            }
            let mut first = 0;
            while let Some(block) = reader.next_block(BLOCK_ROWS)? {
                each(Cells { file, first, fields, block: &block })?;
                first += block.rows as u64;
                reader.recycle(block);
            }
        }
        Ok(())
    }
}

impl VectorFile {
    fn open(input: Input) -> Result<Self, DataError> {
        if Container::of(&input)? != Container::Parquet {
            return Err(input.failed(Cause::NotParquet));
        }
        let file = ParquetFile::open(input.open()?).map_err(|error| input.failed(error))?;
        let fields = Field::find_all(file.names()).map_err(|cause| input.failed(cause))?;
        for &(field, column) in &fields {
            if file.is_list(column) != (field == Field::Vector) {
                let expected = if field == Field::Vector { "a list of numbers" } else { "no list" };
                let name = file.names()[column].clone();
                return Err(input.failed(Cause::VectorColumnType { name, expected }));
            }
        }
        let is_unused = |column: &usize| {
            fields.iter().all(|field| field.1 != *column) && !file.index_columns().contains(column)
        };
        let unused = (0..file.names().len()).filter(is_unused);
        let unused = unused.map(|column| file.names()[column].clone()).collect();
        Ok(Self { rows: file.rows(), metadata: file.note(METADATA), input, fields, unused })
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.iter().any(|it| it.0 == field)
    }
}

impl<'a> Cells<'a> {
    pub fn rows(&self) -> usize {
        self.block.rows
    }

    pub fn column(&self, field: Field) -> Option<&'a BlockColumn> {
        self.fields.iter().position(|it| it.0 == field).map(|at| &self.block.columns[at])
    }

    /// Calls `take` with the name of a row's column, if it has one. A row that has no key space
    /// either is in the column `default`.
    pub fn with_name<R>(
        &self,
        row: usize,
        default: Option<&str>,
        take: impl FnOnce(&str) -> R,
    ) -> Option<R> {
        let given = |field| self.column(field).map(|it| it.get(row)).filter(|it| !it.is_empty());
        match given(Field::Column) {
            Some(cell) => Some(cell.with_text(|name| take(&String::from_utf8_lossy(name)))),
            None => default.filter(|_| given(Field::Space).is_none()).map(take),
        }
    }

    /// The number of a row's key space among `count`, if it has one.
    pub fn space(&self, row: usize, count: usize) -> Result<Option<usize>, DataError> {
        let cell = self.column(Field::Space).map(|it| it.get(row)).filter(|it| !it.is_empty());
        let Some(cell) = cell else { return Ok(None) };
        match cell.integer::<usize>() {
            Some(space) if space < count => Ok(Some(space)),
            _ => Err(self.failed(row, Cause::NoSuchSpace { value: cell.excerpt(), count })),
        }
    }

    /// The number of a row in its file, from 1.
    pub fn number(&self, row: usize) -> u64 {
        self.first + row as u64 + 1
    }

    pub fn failed(&self, row: usize, cause: Cause) -> DataError {
        cause.at(&self.file.input.name, self.number(row))
    }
}
