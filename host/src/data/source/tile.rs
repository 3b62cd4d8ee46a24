//! A few rows of delimited text, split so that they can be read column by column.
//!
//! The cells of a column are alike, so a loop over them runs far faster than one along a row.

use std::ops::Range;

use memchr::memchr_iter;

use super::cell::Cell;
use super::number::last_digits;
use super::options::Delimiter;
use super::split::{Splitter, push_ends};

/// Text that fits the first cache with room to spare.
const TILE_BYTES: usize = 16 << 10;
/// Bytes before the first cell, so that a word can be read that ends with any cell.
const LEAD: usize = 8;

pub struct Tile {
    splitter: Splitter,
    width: usize,
    /// The cells, each followed by one byte.
    text: Vec<u8>,
    /// Where each cell starts, and where another would.
    starts: Vec<u32>,
    /// The delimiter, while every row stands in `text` as it did in the file.
    verbatim: Option<u8>,
}

impl Tile {
    pub fn new(splitter: Splitter, width: usize) -> Self {
        let mut tile = Self {
            splitter,
            width,
            text: vec![b'0'; LEAD],
            starts: vec![LEAD as u32],
            verbatim: None,
        };
        tile.clear();
        tile
    }

    pub fn clear(&mut self) {
        self.text.truncate(LEAD);
        self.starts.truncate(1);
        self.verbatim = match self.splitter.delimiter() {
            Delimiter::Byte(byte) => Some(byte),
            _ => None,
        };
    }

    pub fn rows(&self) -> usize {
        (self.starts.len() - 1) / self.width
    }

    pub fn is_full(&self) -> bool {
        self.text.len() >= TILE_BYTES
    }

    /// Adds a row, unless it has another number of cells than the width. Then it returns that.
    #[inline]
    pub fn push(&mut self, row: &[u8]) -> Result<(), usize> {
        let (before, start) = (self.starts.len(), self.text.len());
        if let Some(delimiter) = self.splitter.bare_delimiter(row) {
            self.text.extend_from_slice(row);
            self.text.push(delimiter);
            push_ends(&self.text[start..], delimiter, start as u32 + 1, &mut self.starts);
        } else {
            self.verbatim = None;
            for cell in self.splitter.split(row) {
                self.text.extend_from_slice(cell);
                self.text.push(b' ');
                self.starts.push(self.text.len() as u32);
            }
        }
        let found = self.starts.len() - before;
        if found != self.width {
            self.starts.truncate(before);
            self.text.truncate(start);
            return Err(found);
        }
        Ok(())
    }

    /// Replaces the rows by `lines`, which have no quotes and each end in LF or CRLF. It fails, and
    /// leaves rows of no meaning, unless every line is `width` cells with one byte between them.
    pub fn fill(&mut self, lines: &[u8]) -> bool {
        self.clear();
        let (mark, other) = match self.splitter.delimiter() {
            Delimiter::Byte(byte) => (byte, byte),
            Delimiter::Spaces => (b' ', b'\t'),
            Delimiter::Colons => return false,
        };
        let marked = |&byte: &u8| if byte == b'\n' || byte == other { mark } else { byte };
        self.text.extend(lines.iter().map(marked));
        push_ends(&self.text[LEAD..], mark, LEAD as u32 + 1, &mut self.starts);
        let mut row_starts = self.starts.iter().step_by(self.width).skip(1);
        let has_runs = || {
            let pairs = self.text.iter().zip(&self.text[1..]);
            let is_run = |(&byte, &next)| (byte == mark) & ((next == mark) | (next == b'\r'));
            pairs.fold(self.text.get(LEAD) == Some(&mark), |found, pair| found | is_run(pair))
        };
        self.starts.len() - 1 == memchr_iter(b'\n', lines).count() * self.width
            && row_starts.all(|&start| lines[start as usize - LEAD - 1] == b'\n')
            && (mark == other || !has_runs())
    }

    /// One cell. It may have white space around it.
    #[inline(always)]
    pub fn text(&self, row: usize, field: usize) -> &[u8] {
        &self.text[self.place(row, field)]
    }

    /// One cell, as a number if it is up to 16 digits.
    #[inline(always)]
    pub fn integer(&self, row: usize, field: usize) -> Cell<'_> {
        let Range { start, end } = self.place(row, field);
        let end = end - usize::from(self.text[end - 1] == b'\r');
        let digits =
            |end: usize, length| last_digits(word_before(&self.text, end), length).map(u64::from);
        let value = match end - start {
            length @ 1..=8 => digits(end, length),
            length @ 9..=16 => {
                digits(end - 8, length - 8).zip(digits(end, 8)).map(|it| it.0 * 100_000_000 + it.1)
            }
            _ => None,
        };
        value.map_or_else(|| Cell::Text(&self.text[start..end]), Cell::Unsigned)
    }

    /// All cells with a delimiter that none of them has, if there is such a thing.
    pub fn joined(&self) -> Option<(&[u8], u8)> {
        Some((&self.text, self.verbatim?))
    }

    /// A column's cells in the first `rows` rows. They may have white space around them.
    #[inline]
    pub fn column(&self, field: usize, rows: usize) -> impl Iterator<Item = Cell<'_>> {
        let text = &self.text[..];
        self.places(field, rows).map(move |place| Cell::Text(&text[place]))
    }

    /// As [`column`](Self::column), with empty cells and short runs of digits as numbers.
    #[inline]
    pub fn numbers(&self, field: usize, rows: usize) -> impl Iterator<Item = Cell<'_>> {
        let text = &self.text[..];
        self.places(field, rows).map(
            #[inline(always)]
            move |Range { start, end }| match last_digits(word_before(text, end), end - start) {
                Some(value) => Cell::double_if(start < end, value.into()),
                None => Cell::Text(&text[start..end]),
            },
        )
    }

    #[inline]
    fn places(&self, field: usize, rows: usize) -> impl Iterator<Item = Range<usize>> {
        let (starts, width) = (&self.starts[..], self.width);
        (0..rows).map(move |row| place(starts, row * width + field))
    }

    #[inline(always)]
    fn place(&self, row: usize, field: usize) -> Range<usize> {
        place(&self.starts, row * self.width + field)
    }
}

#[inline(always)]
fn place(starts: &[u32], cell: usize) -> Range<usize> {
    let pair = &starts[cell..][..2];
    pair[0] as usize..pair[1] as usize - 1
}

#[inline(always)]
fn word_before(text: &[u8], end: usize) -> [u8; 8] {
    *text[..end].last_chunk().expect("the text has a lead")
}
