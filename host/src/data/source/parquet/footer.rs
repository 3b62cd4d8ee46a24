//! What a file says of itself: its columns and its row groups.

use std::fs::File;
use std::io;
use std::sync::Arc;

use parquet::errors::Result;
use parquet::file::metadata::{
    FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy,
};
use parquet::file::reader::{ChunkReader, Length};
use serde_json::Value;

use super::damage::{contain, ensure};
use super::file::SharedFile;
use super::names;

/// A Parquet file, whose columns are the leaves of its schema.
pub struct ParquetFile {
    pub(super) file: SharedFile,
    pub(super) metadata: ParquetMetaData,
    pub(super) names: Vec<String>,
    rows: u64,
}

impl ParquetFile {
    /// Reads the footer. Neither this nor any later read depends on the file's position.
    pub fn open(file: Arc<File>) -> io::Result<Self> {
        let file = SharedFile::new(file)?;
        contain(format_args!("the Parquet file"), || {
            let metadata = read_footer(&file)?;
            let names = names::of_leaves(metadata.file_metadata().schema());
            let rows = count_rows(&metadata, &names)?;
            Ok(Self { file, metadata, names, rows })
        })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn is_list(&self, field: usize) -> bool {
        self.metadata.file_metadata().schema_descr().column(field).max_rep_level() > 0
    }

    /// The JSON that the footer has under `key`, or null.
    pub fn note(&self, key: &str) -> Value {
        let mut pairs = self.metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let text = pairs.find(|pair| pair.key == key).and_then(|pair| pair.value.as_deref());
        text.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default()
    }

    /// Whether pandas moved columns into the index, which it stores last or not at all.
    pub fn has_data_in_index(&self) -> bool {
        let frame = self.note("pandas");
        match frame["index_columns"].as_array().map_or(&[][..], Vec::as_slice) {
            [] => false,
            [Value::String(name)] => !names::is_index(name),
            [range] => range["name"].is_string(),
            _ => true,
        }
    }

    /// The columns that pandas wrote for an index without a name.
    pub fn index_columns(&self) -> Vec<usize> {
        (0..self.names.len()).filter(|&field| names::is_index(&self.names[field])).collect()
    }
}

fn read_footer(file: &SharedFile) -> Result<ParquetMetaData> {
    const TAIL: usize = 8;
    let end = file.len().saturating_sub(TAIL as u64);
    let tail = file.get_bytes(end, TAIL).and_then(|tail| FooterTail::try_from(&tail[..]));
    ensure!(tail.is_ok(), "it has no footer, so it may have been cut short");
    let tail = tail?;
    ensure!(!tail.is_encrypted_footer(), "it is encrypted");
    let length = tail.metadata_length();
    ensure!(length as u64 <= end, "its footer is longer than the file");
    let options = ParquetMetaDataOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let footer = file.get_bytes(end - length as u64, length)?;
    ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))
}

/// Adds up the row groups, since some writers leave the file's own count at 0.
fn count_rows(metadata: &ParquetMetaData, names: &[String]) -> Result<u64> {
    let mut total = 0u64;
    for group in metadata.row_groups() {
        let rows = group.num_rows();
        for (chunk, name) in group.columns().iter().zip(names) {
            let (values, is_list) = (chunk.num_values(), chunk.column_descr().max_rep_level() > 0);
            ensure!(
                values == rows || is_list && values > rows,
                "column `{name}` has {values} values in a group of {rows} rows"
            );
        }
        let sum = total.checked_add(u64::try_from(rows)?);
        ensure!(sum.is_some(), "it claims too many rows");
        total += rows as u64;
    }
    let stated = metadata.file_metadata().num_rows();
    ensure!(stated == 0 || stated as u64 == total, "it has {total} of its {stated} rows");
    Ok(total)
}
