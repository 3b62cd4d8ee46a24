//! A few rows of delimited text, split so that they can be read column by column.
//!
//! The cells of a column are alike, so a loop over them runs far faster than one along a row.

use std::ops::Range;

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
            move |Range { start, end }| {
                let word = *text[..end].last_chunk().expect("the text has a lead");
                match last_digits(word, end - start) {
                    Some(value) => Cell::double_if(start < end, value.into()),
                    None => Cell::Text(&text[start..end]),
                }
            },
        )
    }

    #[inline]
    fn places(&self, field: usize, rows: usize) -> impl Iterator<Item = Range<usize>> {
        let (starts, width) = (&self.starts[..], self.width);
        (0..rows).map(move |row| {
            let pair = &starts[row * width + field..][..2];
            pair[0] as usize..pair[1] as usize - 1
        })
    }
}
