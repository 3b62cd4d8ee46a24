//! Decodes one column of one row group.

use std::iter;

use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::super::block::{BlockColumn, Values};
use super::damage::ensure;
use super::file::SharedFile;
use super::kind::Kind;
use super::pages::Pages;
use super::places::Places;
use super::values::Stored;

pub struct Chunk {
    column: ColumnDescPtr,
    records: Box<dyn Records>,
    levels: Levels,
    rows_left: usize,
}

#[derive(Default)]
struct Levels {
    definition: Vec<i16>,
    repetition: Vec<i16>,
}

impl Chunk {
    pub fn open(file: &SharedFile, chunk: &ColumnChunkMetaData, rows: usize) -> Result<Self> {
        let column = chunk.column_descr_ptr();
        let kind = Kind::of(&column);
        let places = Places::for_chunk(chunk).filter(|_| matches!(kind, Kind::Text));
        let pages = Pages::open(file, chunk, rows, places.clone())?;
        let records = match places {
            Some(places) => {
                let append = move |stored: &[i64], out: &mut Values| {
                    places.append(stored, out).inspect(|()| places.release())
                };
                Typed::<Int64Type, _>::boxed(Places::column(&column)?, pages, append)
            }
            None => match column.physical_type() {
                Type::BOOLEAN => stored::<BoolType>(&column, pages, kind),
                Type::INT32 => stored::<Int32Type>(&column, pages, kind),
                Type::INT64 => stored::<Int64Type>(&column, pages, kind),
                Type::INT96 => stored::<Int96Type>(&column, pages, kind),
                Type::FLOAT => stored::<FloatType>(&column, pages, kind),
                Type::DOUBLE => stored::<DoubleType>(&column, pages, kind),
                Type::BYTE_ARRAY => stored::<ByteArrayType>(&column, pages, kind),
                Type::FIXED_LEN_BYTE_ARRAY => stored::<FixedLenByteArrayType>(&column, pages, kind),
            },
        };
        Ok(Self { column, records, levels: Levels::default(), rows_left: rows })
    }

    /// Appends the next `rows` rows to `out`.
    pub fn read(&mut self, rows: usize, out: &mut BlockColumn) -> Result<()> {
        let before = out.rows();
        let read = self.records.read(rows, &mut self.levels, &mut out.values)?;
        self.add_items(read, out)?;
        ensure!(out.rows() == before + rows, "it has fewer rows than the other columns");
        self.rows_left -= rows;
        if self.rows_left == 0 {
            let more = self.records.read(1, &mut self.levels, &mut out.values)?;
            ensure!(
                more == 0 && self.levels.definition.is_empty(),
                "it has more rows than the other columns"
            );
        }
        Ok(())
    }

    /// Passes `rows` rows of a column that is no list.
    pub fn skip(&mut self, rows: usize) -> Result<()> {
        ensure!(self.records.skip(rows)? == rows, "it has fewer rows than the other columns");
        self.rows_left -= rows;
        Ok(())
    }

    fn add_items(&self, rows: usize, out: &mut BlockColumn) -> Result<()> {
        let Levels { definition, repetition } = &self.levels;
        let present = self.column.max_def_level();
        let Some(lists) = &mut out.lists else {
            match present {
                0 => out.items.extend(iter::repeat_n(1, rows)),
                _ => out.items.extend(definition.iter().map(|&level| u32::from(level == present))),
            }
            return Ok(());
        };
        ensure!(repetition.first().is_none_or(|&level| level == 0), "a list has no start");
        ensure!(out.items.len() + definition.len() <= i32::MAX as usize, "its lists are too long");
        // A lower level stands for a null or empty list, and not for a null in a list.
        let listed = self.column.repeated_ancestor_def_level();
        let mut rest = &definition[..];
        lists.extend(repetition.chunk_by(|_, &next| next != 0).map(|row| {
            let levels = rest.split_off(..row.len()).unwrap_or_default();
            levels.iter().filter(|&&level| level >= listed).count() as u32
        }));
        let items = definition.iter().filter(|&&level| level >= listed);
        out.items.extend(items.map(|&level| u32::from(level == present)));
        Ok(())
    }
}

/// The crate's reader, whatever its physical type.
trait Records: Send {
    /// Replaces `levels`, appends the values that are not null, and returns the number of rows.
    fn read(&mut self, rows: usize, levels: &mut Levels, out: &mut Values) -> Result<usize>;

    fn skip(&mut self, rows: usize) -> Result<usize>;
}

struct Typed<T: DataType, F> {
    reader: ColumnReaderImpl<T>,
    stored: Vec<T::T>,
    append: F,
}

fn stored<T: DataType<T: Stored>>(
    column: &ColumnDescPtr,
    pages: Pages,
    kind: Kind,
) -> Box<dyn Records> {
    let append = move |stored: &[T::T], out: &mut Values| Stored::append(stored, kind, out);
    Typed::<T, _>::boxed(column.clone(), pages, append)
}

impl<T: DataType, F: Fn(&[T::T], &mut Values) -> Result<()> + Send + 'static> Typed<T, F> {
    fn boxed(column: ColumnDescPtr, pages: Pages, append: F) -> Box<dyn Records> {
        let reader = ColumnReaderImpl::new(column, Box::new(pages));
        Box::new(Self { reader, stored: Vec::new(), append })
    }
}

impl<T: DataType, F: Fn(&[T::T], &mut Values) -> Result<()> + Send> Records for Typed<T, F> {
    fn read(&mut self, rows: usize, levels: &mut Levels, out: &mut Values) -> Result<usize> {
        let Levels { definition, repetition } = levels;
        definition.clear();
        repetition.clear();
        self.stored.clear();
        let (rows, values, _) =
            self.reader.read_records(rows, Some(definition), Some(repetition), &mut self.stored)?;
        ensure!(values == self.stored.len(), "a page is damaged");
        (self.append)(&self.stored, out)?;
        Ok(rows)
    }

    fn skip(&mut self, rows: usize) -> Result<usize> {
        self.reader.skip_records(rows)
    }
}
