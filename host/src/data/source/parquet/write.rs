//! Writes a Parquet file one row group at a time, with its columns encoded in parallel.

use std::io::{self, Write};
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use parquet::column::writer::{ColumnWriter, get_column_writer};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::Type;
use rayon::prelude::*;

pub struct GroupWriter<W> {
    /// The crate wants an output that is `Send`, which standard output's lock is not.
    file: SerializedFileWriter<Vec<u8>>,
    out: W,
}

impl<W: Write> GroupWriter<W> {
    pub fn new(out: W, schema: Type, properties: WriterProperties) -> io::Result<Self> {
        let file = SerializedFileWriter::new(Vec::new(), schema.into(), Arc::new(properties))?;
        Ok(Self { file, out })
    }

    /// Adds a row group. `fill` gets the number of each column, and writes its rows.
    pub fn write(
        &mut self,
        fill: impl Fn(usize, &mut ColumnWriter) -> Result<()> + Sync,
    ) -> io::Result<()> {
        let (columns, properties) = (self.file.schema_descr().columns(), self.file.properties());
        let encode = |field: usize| {
            let mut bytes = TrackedWrite::new(Vec::new());
            let pages = Box::new(SerializedPageWriter::new(&mut bytes));
            let mut writer = get_column_writer(columns[field].clone(), properties.clone(), pages);
            fill(field, &mut writer)?;
            let chunk = writer.close()?;
            Ok((Bytes::from(bytes.into_inner()?), chunk))
        };
        let chunks = (0..columns.len()).into_par_iter().with_max_len(1).map(encode);
        let chunks = chunks.collect::<Result<Vec<_>>>()?;
        let mut group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|(bytes, chunk)| group.append_column(&bytes, chunk))?;
        group.close()?;
        self.out.write_all(&mem::take(self.file.inner_mut()))
    }

    /// Adds a text to the footer.
    pub fn note(&mut self, key: &str, text: String) {
        self.file.append_key_value_metadata(KeyValue::new(key.to_owned(), text));
    }

    /// Writes the footer.
    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(&self.file.into_inner()?)?;
        self.out.flush()
    }
}
