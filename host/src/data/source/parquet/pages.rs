//! The pages of a column chunk, checked before the crate sizes its buffers by their counts.

use std::sync::Arc;

use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::SerializedPageReader;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::damage::ensure;
use super::file::{SharedFile, take_varint};
use super::places::Places;

pub struct Pages {
    pages: SerializedPageReader<SharedFile>,
    column: ColumnDescPtr,
    /// The chunk's number of values, nulls included.
    values: i64,
    /// If there are any, they stand in for the pages' texts.
    places: Option<Places>,
}

impl Pages {
    pub fn open(
        file: &SharedFile,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        places: Option<Places>,
    ) -> Result<Self> {
        ensure!(chunk.file_path().is_none(), "its values are in another file");
        let codec = chunk.compression();
        ensure!(
            !matches!(codec, Compression::BROTLI(_) | Compression::LZO),
            "it is compressed with {}; write it with snappy, zstd, gzip or lz4",
            if codec == Compression::LZO { "LZO" } else { "brotli" }
        );
        let file = file.for_chunk(chunk.uncompressed_size().try_into().unwrap_or(0));
        let pages = SerializedPageReader::new(Arc::new(file), chunk, rows, None)?;
        Ok(Self { pages, column: chunk.column_descr_ptr(), values: chunk.num_values(), places })
    }

    fn prepare(&self, mut page: Page) -> Result<Page> {
        let start = values_start(&page, &self.column)
            .filter(|&start| self.is_plausible(&page, start))
            .ok_or_else(|| ParquetError::General("a page is damaged".into()))?;
        if let Some(places) = &self.places {
            places.replace_texts(&mut page, start)?;
        }
        Ok(page)
    }

    fn is_plausible(&self, page: &Page, start: usize) -> bool {
        let count = u64::from(page.num_values());
        let Some(mut values) = page.buffer().get(start..) else { return false };
        if page.is_dictionary_page() {
            return count <= 8 * values.len() as u64 + 1;
        }
        let runs = match page.encoding() {
            _ if values.is_empty() => 0,
            Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
            Encoding::DELTA_BYTE_ARRAY => 2,
            _ => 0,
        };
        count as i64 <= self.values && (0..runs).all(|_| pass_deltas(&mut values, count).is_some())
    }
}

/// Where the values follow the levels.
fn values_start(page: &Page, column: &ColumnDescriptor) -> Option<usize> {
    match *page {
        Page::DictionaryPage { .. } => Some(0),
        Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
            Some(def_levels_byte_len.checked_add(rep_levels_byte_len)? as usize)
        }
        Page::DataPage { ref buf, num_values, def_level_encoding, rep_level_encoding, .. } => {
            let pass = |start: usize, most: i16, encoding| match encoding {
                _ if most == 0 => Some(start),
                Encoding::RLE => {
                    let length = u32::from_le_bytes(*buf.get(start..)?.first_chunk()?);
                    Some(start + 4 + length as usize)
                }
                _ => Some(start + (num_values as usize * (most.ilog2() as usize + 1)).div_ceil(8)),
            };
            let start = pass(0, column.max_rep_level(), rep_level_encoding)?;
            pass(start, column.max_def_level(), def_level_encoding)
        }
    }
}

/// Passes a run of delta-encoded integers, if it has no more than `most`.
fn pass_deltas(bytes: &mut &[u8], most: u64) -> Option<()> {
    let (block, parts) = (take_varint(bytes)?, take_varint(bytes)?);
    let per_part = block.checked_div(parts).filter(|&count| count > 0)?;
    let mut left = take_varint(bytes).filter(|&count| count <= most)?.saturating_sub(1);
    let _first = take_varint(bytes)?;
    while left > 0 {
        let _least = take_varint(bytes)?;
        for &width in bytes.split_off(..parts as usize)? {
            if left > 0 {
                let length = per_part.checked_mul(width.into())? / 8;
                // Some writers do not pad the last part.
                *bytes = bytes.get(length as usize..).unwrap_or_default();
                left = left.saturating_sub(per_part);
            }
        }
    }
    Some(())
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        while let Some(page) = self.pages.get_next_page()? {
            // The crate would take an empty page for the end.
            if page.num_values() > 0 || page.is_dictionary_page() {
                return self.prepare(page).map(Some);
            }
        }
        Ok(None)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn supports_deferred_dictionary(&self) -> bool {
        self.pages.supports_deferred_dictionary()
    }

    fn take_deferred_dictionary(&mut self) -> Result<Option<Page>> {
        self.pages.take_deferred_dictionary()?.map(|page| self.prepare(page)).transpose()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
