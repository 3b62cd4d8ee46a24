//! Files for tests to read: made on the spot, or real data.

use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::str::FromStr;

use flate2::Compression;
use flate2::write::GzEncoder;
use parquet::column::writer::ColumnWriter;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use tempfile::TempDir;

/// A folder that is removed at the end of the test.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}

pub fn gzip(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(contents.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(contents: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(contents.as_ref(), 1).unwrap()
}

/// `rows` of cells between commas as a Parquet file, with `group_rows` in each row group. Each of
/// `fields` is as `optional int64 a;`, or is `repeated` and has bars between its values.
pub fn parquet(fields: &str, rows: &[impl AsRef<str>], group_rows: usize) -> Vec<u8> {
    parquet_with(fields, rows, group_rows, WriterProperties::default())
}

/// As [`parquet`], with the metadata that pandas writes for a frame with these `index_columns`.
pub fn pandas_parquet(fields: &str, rows: &[&str], index_columns: &str) -> Vec<u8> {
    let pair = KeyValue::new("pandas".into(), format!(r#"{{"index_columns": [{index_columns}]}}"#));
    let properties = WriterProperties::builder().set_key_value_metadata(Some(vec![pair]));
    parquet_with(fields, rows, rows.len(), properties.build())
}

fn parquet_with(
    fields: &str,
    rows: &[impl AsRef<str>],
    group_rows: usize,
    properties: WriterProperties,
) -> Vec<u8> {
    fn parsed<T: FromStr<Err: Debug>>(values: &[&str]) -> Vec<T> {
        values.iter().map(|value| value.parse().unwrap()).collect()
    }
    let schema = parse_message_type(&format!("message rows {{ {fields} }}")).unwrap();
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), properties.into()).unwrap();
    for rows in rows.chunks(group_rows) {
        let mut rows = Vec::from_iter(rows.iter().map(|row| row.as_ref().split(',')));
        let mut group = file.next_row_group().unwrap();
        while let Some(mut column) = group.next_column().unwrap() {
            let items = rows.iter_mut().flat_map(|row| row.next().unwrap().split('|').enumerate());
            let (repeats, mut values): (Vec<_>, Vec<_>) =
                items.map(|(at, item)| (i16::from(at > 0), item)).unzip();
            let defined = Vec::from_iter(values.iter().map(|value| i16::from(!value.is_empty())));
            values.retain(|value| !value.is_empty());
            let (defined, repeats) = (Some(&defined[..]), Some(&repeats[..]));
            let written = match column.untyped() {
                ColumnWriter::BoolColumnWriter(it) => {
                    it.write_batch(&parsed(&values), defined, repeats)
                }
                ColumnWriter::Int64ColumnWriter(it) => {
                    it.write_batch(&parsed(&values), defined, repeats)
                }
                ColumnWriter::DoubleColumnWriter(it) => {
                    it.write_batch(&parsed(&values), defined, repeats)
                }
                ColumnWriter::ByteArrayColumnWriter(it) => it.write_batch(
                    &Vec::from_iter(values.into_iter().map(Into::into)),
                    defined,
                    repeats,
                ),
                _ => panic!("no writer for a type in `{fields}`"),
            };
            written.and_then(|_| column.close()).unwrap();
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

macro_rules! embedded {
    ($($name:literal),+) => {
        [$(($name, include_bytes!(concat!("../cases/parquet/", $name, ".parquet")))),+]
    };
}

/// The files that `tests/golden/parquet.py` writes with pyarrow, by name.
pub const PYARROW_FILES: [(&str, &[u8]); 12] = embedded!(
    "brotli",
    "delta",
    "empty",
    "groups",
    "gzip",
    "legacy",
    "lz4",
    "nested",
    "pandas_index",
    "snappy",
    "types",
    "zstd"
);

/// A file in the folder `WARPSTORE_DATA`.
///
/// A test that calls this is marked `#[cfg_attr(not(real_data), ignore = "needs WARPSTORE_DATA")]`
/// and has `real_data` in its path, by which the bundle's run script knows it.
pub fn real_data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("WARPSTORE_DATA").expect("WARPSTORE_DATA is set")).join(name)
}
