//! Gives the `parquet` crate a file that threads share, by positional reads.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::Result;
use parquet::file::reader::{ChunkReader, Length};

use super::super::input::Section;
use super::damage::ensure;

/// Holds most page headers.
const HEADER_BYTES: usize = 256;
/// A page may claim this size whatever its chunk claims, since some writers get that wrong.
const HARMLESS_PAGE_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct SharedFile {
    file: Arc<File>,
    len: u64,
    most_page_bytes: u64,
}

impl SharedFile {
    pub fn new(file: Arc<File>) -> io::Result<Self> {
        Ok(Self { len: file.metadata()?.len(), file, most_page_bytes: HARMLESS_PAGE_BYTES })
    }

    /// The file, for reading a column chunk that inflates to `bytes`.
    pub fn for_chunk(&self, bytes: u64) -> Self {
        Self { most_page_bytes: bytes.max(HARMLESS_PAGE_BYTES), ..self.clone() }
    }

    fn at(&self, position: u64) -> Section {
        Section::from(&self.file, position)
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for SharedFile {
    type T = HeaderReader;

    /// The crate reads only page headers through this.
    fn get_read(&self, start: u64) -> Result<HeaderReader> {
        let bytes = BufReader::with_capacity(HEADER_BYTES, self.at(start));
        Ok(HeaderReader { bytes, most_page_bytes: Some(self.most_page_bytes) })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        ensure!(length as u64 <= self.len.saturating_sub(start), "it goes past the file's end");
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// Checks a page's header before the crate allocates what it asks for.
pub struct HeaderReader {
    bytes: BufReader<Section>,
    /// Taken by the first read. The crate also makes readers that are not at a header, but does
    /// not read them.
    most_page_bytes: Option<u64>,
}

impl Read for HeaderReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(most) = self.most_page_bytes.take() {
            check_header(self.bytes.fill_buf()?, most).map_err(io::Error::other)?;
        }
        self.bytes.read(buffer)
    }
}

fn check_header(header: &[u8], most_page_bytes: u64) -> Result<(), &'static str> {
    /// Thrift's tag for a next field of 32 bits. The first two are the type and the inflated size.
    const NEXT: u8 = 0x15;
    match *header {
        [NEXT, _, NEXT, ref size @ ..] => match take_varint(&mut &*size) {
            Some(zigzag) if zigzag / 2 <= most_page_bytes => Ok(()),
            _ => Err("a page is larger than its column"),
        },
        // An encrypted header starts with its length, which includes a nonce and a tag.
        [low, high, 0, 0, ..] if u16::from_le_bytes([low, high]) > 28 => Err("it is encrypted"),
        _ => Ok(()),
    }
}

pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    let digits = bytes.split_off(..=last)?;
    Some(digits.iter().rfold(0, |value, &digit| value << 7 | u64::from(digit & 0x7f)))
}
