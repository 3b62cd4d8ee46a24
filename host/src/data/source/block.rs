//! Rows of a columnar file, decoded into a few flat buffers for each column.

#![cfg_attr(not(feature = "parquet"), allow(dead_code))]

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytemuck::cast_slice;

use super::cell::Cell;

pub struct Block {
    pub rows: usize,
    pub columns: Vec<BlockColumn>,
}

/// Rows consist of items, and an item has one value or, if it is null, none.
pub struct BlockColumn {
    /// The items of each row, if the column is a list.
    pub(super) lists: Option<Bounds>,
    /// The values of each item.
    pub(super) items: Bounds,
    pub(super) values: Values,
}

pub(super) enum Values {
    Text(Texts),
    /// The index of each text in a dictionary.
    Coded(Arc<Dictionary>, Vec<u32>),
    Signed(Vec<i64>),
    Unsigned(Vec<u64>),
    Single(Vec<f32>),
    Double(Vec<f64>),
}

#[derive(Default)]
pub(super) struct Texts {
    pub bounds: Bounds,
    pub bytes: Vec<u8>,
}

/// The texts that a column repeats.
#[derive(Default)]
pub struct Dictionary {
    pub(super) texts: Texts,
    keys: OnceLock<Vec<u64>>,
}

impl Dictionary {
    /// The `key` of each text. The first call works them out for all later ones.
    pub fn keys(&self, key: impl Fn(&[u8]) -> u64) -> &[u64] {
        let texts = &self.texts;
        self.keys.get_or_init(|| (0..texts.bounds.len()).map(|at| key(texts.get(at))).collect())
    }

    #[inline]
    pub fn cell(&self, code: Option<u32>) -> Cell<'_> {
        code.map_or(Cell::Missing, |code| Cell::Text(self.texts.get(code as usize)))
    }
}

impl Texts {
    #[inline(always)]
    pub fn get(&self, at: usize) -> &[u8] {
        &self.bytes[self.bounds.span(at..at + 1)]
    }

    pub fn push(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.bounds.0.push(self.bytes.len() as u32);
    }
}

/// Where adjacent ranges meet, starting with 0.
pub(super) struct Bounds(pub Vec<u32>);

impl BlockColumn {
    pub fn is_list(&self) -> bool {
        self.lists.is_some()
    }

    /// The items of `rows`: one each if the column is no list, and none for a null or empty list.
    #[inline]
    pub fn items(&self, rows: Range<usize>) -> Range<usize> {
        match &self.lists {
            Some(lists) => lists.span(rows),
            None => rows,
        }
    }

    #[inline(always)]
    pub fn get(&self, item: usize) -> Cell<'_> {
        let Some(at) = self.items.span(item..item + 1).next() else { return Cell::Missing };
        match &self.values {
            Values::Text(texts) => Cell::Text(texts.get(at)),
            Values::Coded(dictionary, codes) => dictionary.cell(Some(codes[at])),
            Values::Signed(values) => Cell::Signed(values[at]),
            Values::Unsigned(values) => Cell::Unsigned(values[at]),
            Values::Single(values) => Cell::Single(values[at]),
            Values::Double(values) => Cell::Double(values[at]),
        }
    }

    /// The cell of a row. A list of several values has none that stands for it.
    #[inline(always)]
    pub fn cell(&self, row: usize) -> Cell<'_> {
        let items = self.items(row..row + 1);
        if items.len() == 1 { self.get(items.start) } else { Cell::Missing }
    }

    /// The cells of `rows`, joined, if they are text without a dictionary.
    pub fn text(&self, rows: Range<usize>) -> Option<&[u8]> {
        let Values::Text(texts) = &self.values else { return None };
        Some(&texts.bytes[texts.bounds.span(self.items.span(self.items(rows)))])
    }

    /// These items as numbers, with NaN for a null, if the column has signed integers.
    #[inline]
    pub fn integers(&self, items: Range<usize>) -> Option<impl Iterator<Item = Cell<'_>>> {
        let Values::Signed(values) = &self.values else { return None };
        let values = &values[..];
        let (last, ends) = (values.len().checked_sub(1)?, &self.items.0[items.start..=items.end]);
        Some(ends.windows(2).map(move |ends| {
            Cell::double_if(ends[0] < ends[1], values[last.min(ends[0] as usize)] as f64)
        }))
    }

    /// Appends the values of these items, and returns whether they were all floats.
    #[inline]
    pub fn append_floats(&self, items: Range<usize>, out: &mut Vec<f32>) -> bool {
        let span = self.items.span(items.clone());
        match &self.values {
            Values::Single(values) => out.extend_from_slice(&values[span.clone()]),
            Values::Double(values) => out.extend(values[span.clone()].iter().map(|&it| it as f32)),
            _ => return false,
        }
        span.len() == items.len()
    }

    /// The column's dictionary, if it has one, and the index in it of each of these items.
    #[inline]
    pub fn coded(
        &self,
        items: Range<usize>,
    ) -> Option<(&Dictionary, impl Iterator<Item = Option<u32>>)> {
        let Values::Coded(dictionary, codes) = &self.values else { return None };
        let ends = self.items.0[items.start..=items.end].windows(2);
        let codes = &codes[..];
        Some((
            &**dictionary,
            ends.map(move |ends| (ends[0] < ends[1]).then(|| codes[ends[0] as usize])),
        ))
    }

    pub(super) fn rows(&self) -> usize {
        self.lists.as_ref().unwrap_or(&self.items).len()
    }

    /// Roughly the bytes in use.
    pub(super) fn size(&self) -> usize {
        let text = match &self.values {
            Values::Text(texts) => texts.bytes.len(),
            Values::Coded(dictionary, codes) => {
                codes.len() * (dictionary.texts.bytes.len() / dictionary.texts.bounds.len().max(1))
            }
            _ => 0,
        };
        4 * self.lists.as_ref().map_or(0, Bounds::len) + 12 * self.items.len() + text
    }

    /// Removes all rows, and keeps their memory.
    pub(super) fn clear(&mut self) {
        self.lists.iter_mut().chain([&mut self.items]).for_each(|bounds| bounds.0.truncate(1));
        match &mut self.values {
            Values::Text(texts) => {
                texts.bounds.0.truncate(1);
                texts.bytes.clear();
            }
            Values::Coded(_, codes) => codes.clear(),
            Values::Signed(values) => values.clear(),
            Values::Unsigned(values) => values.clear(),
            Values::Single(values) => values.clear(),
            Values::Double(values) => values.clear(),
        }
    }

    /// Keeps the first `rows` rows, and returns the others.
    pub(super) fn split_off(&mut self, rows: usize) -> Self {
        let items = self.items(0..rows).end;
        let at = self.items.span(0..items).end;
        let values = match &mut self.values {
            Values::Text(Texts { bounds, bytes }) => Values::Text(Texts {
                bytes: bytes.split_off(bounds.span(0..at).end),
                bounds: bounds.split_off(at),
            }),
            Values::Coded(dictionary, codes) => {
                Values::Coded(Arc::clone(dictionary), codes.split_off(at))
            }
            Values::Signed(values) => Values::Signed(values.split_off(at)),
            Values::Unsigned(values) => Values::Unsigned(values.split_off(at)),
            Values::Single(values) => Values::Single(values.split_off(at)),
            Values::Double(values) => Values::Double(values.split_off(at)),
        };
        let lists = self.lists.as_mut().map(|lists| lists.split_off(rows));
        Self { lists, items: self.items.split_off(items), values }
    }
}

/// Uses only `write`, since the hash of a slice has a length as wide as the machine's word.
impl Hash for BlockColumn {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if let Some(lists) = &self.lists {
            state.write(cast_slice(&lists.0));
        }
        state.write(cast_slice(&self.items.0));
        match &self.values {
            // Which form such a column has depends on the block whose memory it took.
            _ if self.items.end() == 0 => {}
            Values::Text(texts) => {
                state.write(cast_slice(&texts.bounds.0));
                state.write(&texts.bytes);
            }
            Values::Coded(dictionary, codes) => {
                state.write(&dictionary.texts.bytes);
                state.write(cast_slice(codes));
            }
            Values::Signed(values) => state.write(cast_slice(values)),
            Values::Unsigned(values) => state.write(cast_slice(values)),
            Values::Single(values) => state.write(cast_slice(values)),
            Values::Double(values) => state.write(cast_slice(values)),
        }
    }
}

impl Hash for Block {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&(self.rows as u64).to_le_bytes());
        self.columns.iter().for_each(|column| column.hash(state));
    }
}

impl Default for Bounds {
    fn default() -> Self {
        Self(vec![0])
    }
}

impl Bounds {
    /// The number of ranges.
    pub fn len(&self) -> usize {
        self.0.len() - 1
    }

    /// Where the last range ends.
    pub fn end(&self) -> u32 {
        self.0[self.len()]
    }

    /// Adds ranges of these lengths.
    pub fn extend(&mut self, lengths: impl Iterator<Item = u32>) {
        let mut end = self.end();
        self.0.extend(lengths.map(move |length| {
            end += length;
            end
        }));
    }

    #[inline]
    fn span(&self, ranges: Range<usize>) -> Range<usize> {
        self.0[ranges.start] as usize..self.0[ranges.end] as usize
    }

    fn split_off(&mut self, at: usize) -> Self {
        let rest = self.0[at..].iter().map(|bound| bound - self.0[at]).collect();
        self.0.truncate(at + 1);
        Self(rest)
    }
}
