//! Divides a line into words or cells.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use memchr::{memchr, memmem};
use multiversion::multiversion;
use wide::u8x16;

use super::options::{Delimiter, Quotes};

/// The parts of `text` between runs of white space.
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Divides rows into cells, reusing its buffers.
pub struct Splitter {
    delimiter: Delimiter,
    quotes: Quotes,
    /// Built for the first row with a quote: most logs have none.
    csv: Option<Box<Reader>>,
    /// The cells, joined, where they are not slices of the row.
    joined: Vec<u8>,
    ends: Vec<usize>,
    found: Vec<u32>,
}

impl Splitter {
    pub fn new(delimiter: Delimiter, quotes: Option<Quotes>) -> Self {
        let quotes = quotes.unwrap_or(Quotes::Csv);
        Self {
            delimiter,
            quotes,
            csv: None,
            joined: Vec::new(),
            ends: Vec::new(),
            found: Vec::new(),
        }
    }

    pub fn delimiter(&self) -> Delimiter {
        self.delimiter
    }

    /// The delimiter, if `row` is simply its cells with that one byte between them.
    #[inline]
    pub fn bare_delimiter(&self, row: &[u8]) -> Option<u8> {
        let Delimiter::Byte(byte) = self.delimiter else { return None };
        (!self.is_quoted(row)).then_some(byte)
    }

    #[inline]
    fn is_quoted(&self, row: &[u8]) -> bool {
        self.quotes != Quotes::None && memchr(b'"', row).is_some()
    }

    /// The cells of `row`, unquoted and without surrounding white space.
    #[inline]
    pub fn split<'a>(&'a mut self, row: &'a [u8]) -> impl ExactSizeIterator<Item = &'a [u8]> {
        if self.ends.len() < row.len() + 2 {
            self.ends.resize(row.len() + 2, 0);
        }
        let (count, gap) = match (self.delimiter, self.is_quoted(row)) {
            (Delimiter::Byte(byte), false) => (self.find_bytes(row, byte), 1),
            (Delimiter::Byte(byte), true) => (self.unquote(row, byte), 0),
            (Delimiter::Colons, _) => (self.find_colons(row), 2),
            (Delimiter::Spaces, quoted) => (self.join_words(row, quoted), 0),
        };
        let (text, mut start) = (if gap == 0 { &self.joined[..] } else { row }, 0);
        self.ends[..count].iter().map(move |&end| {
            let cell = &text[start..end];
            start = end + gap;
            cell.trim_ascii()
        })
    }

    fn find_bytes(&mut self, row: &[u8], delimiter: u8) -> usize {
        self.found.clear();
        push_ends(row, delimiter, 0, &mut self.found);
        self.ends.iter_mut().zip(&self.found).for_each(|(end, &found)| *end = found as usize);
        self.ends[self.found.len()] = row.len();
        self.found.len() + 1
    }

    fn find_colons(&mut self, row: &[u8]) -> usize {
        let found = memmem::find_iter(row, "::").chain([row.len()]);
        found.fold(0, |count, end| {
            self.ends[count] = end;
            count + 1
        })
    }

    /// A quoted cell may have spaces, but no quotes of its own.
    fn join_words(&mut self, row: &[u8], has_quotes: bool) -> usize {
        self.joined.clear();
        let (mut rest, mut count) = (row.trim_ascii(), 0);
        while let Some(word) = words(rest).next() {
            let quoted = rest.strip_prefix(b"\"").filter(|_| has_quotes);
            let (cell, length) = match quoted.and_then(|inner| memchr(b'"', inner)) {
                Some(length) => (&rest[1..=length], length + 2),
                None => (word, word.len()),
            };
            self.joined.extend_from_slice(cell);
            self.ends[count] = self.joined.len();
            (rest, count) = (rest[length..].trim_ascii_start(), count + 1);
        }
        count
    }

    fn unquote(&mut self, row: &[u8], delimiter: u8) -> usize {
        let escape = (self.quotes == Quotes::Backslash).then_some(b'\\');
        let build = || Box::new(ReaderBuilder::new().delimiter(delimiter).escape(escape).build());
        let csv = self.csv.get_or_insert_with(build);
        csv.reset();
        self.joined.resize(row.len() + 1, 0);
        let (result, _, written, count) = csv.read_record(row, &mut self.joined, &mut self.ends);
        if result != ReadRecordResult::InputEmpty {
            return count;
        }
        // Empty input tells the reader that the last cell is complete.
        count + csv.read_record(&[], &mut self.joined[written..], &mut self.ends[count..]).3
    }
}

/// Appends `offset` plus the position of each `delimiter` in `text`.
#[multiversion(targets("x86_64+avx2+bmi1+popcnt"))]
pub(super) fn push_ends(text: &[u8], delimiter: u8, mut offset: u32, ends: &mut Vec<u32>) {
    let ((blocks, rest), mut last) = (text.as_chunks(), [!delimiter; 64]);
    last[..rest.len()].copy_from_slice(rest);
    for block in blocks.iter().chain([&last]) {
        let mut marks = marks(block, delimiter);
        let count = ends.len() + marks.count_ones() as usize;
        // Cells are a few bytes of unpredictable length. Writing too many ends saves a branch.
        while marks != 0 {
            let mut next = [0; 12];
            for end in &mut next {
                *end = offset + marks.trailing_zeros();
                marks &= marks.wrapping_sub(1);
            }
            ends.extend_from_slice(&next);
        }
        ends.truncate(count);
        offset += 64;
    }
}

/// A bit for each byte of `block` that is `byte`.
#[inline(always)]
fn marks(block: &[u8; 64], byte: u8) -> u64 {
    let mut marks = 0;
    for (at, &part) in block.as_chunks().0.iter().enumerate() {
        marks |= u64::from(u8x16::from_array(part).simd_eq(u8x16::splat(byte)).to_bitmask())
            << (16 * at);
    }
    marks
}
