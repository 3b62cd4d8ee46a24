//! Rows of a click log, arranged slot by slot as an embedding table takes them.

use std::ops::Range;

use crate::data::source::cell::CellTexts;

/// Some rows of a click log.
///
/// Each row has a *bag* of one or more keys in each slot. A bag with nothing in it holds the
/// padding key, 0.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(super) keys: Vec<u64>,
    /// Empty if all are 1.
    pub(super) values: Vec<f32>,
    /// Empty if they are the values themselves.
    pub(super) scaled: Vec<f32>,
    pub(super) slot_lengths: Vec<usize>,
    pub(super) offsets: Vec<u32>,
    pub(super) labels: Vec<f32>,
    pub(super) numbers: Vec<f32>,
    pub(super) ids: CellTexts,
    pub(super) first_row: u64,
    pub(super) held_out: bool,
}

impl Batch {
    /// The number of rows, which is 0 only in a [`share`](Self::share).
    pub fn rows(&self) -> usize {
        self.labels.len()
    }

    /// How many rows of its pass come before this batch.
    pub fn first_row(&self) -> u64 {
        self.first_row
    }

    /// Whether the rows are held out. A batch never mixes training and held-out rows.
    pub fn is_held_out(&self) -> bool {
        self.held_out
    }

    /// Each row's label, from 0 to 1.
    pub fn labels(&self) -> &[f32] {
        &self.labels
    }

    /// All keys of slot 0 in row order, then those of slot 1, and so on.
    pub fn keys(&self) -> &[u64] {
        &self.keys
    }

    /// The value of each of the [`keys`](Self::keys), as in the file. `None` if all are 1, as in
    /// every format but libsvm's.
    pub fn values(&self) -> Option<&[f32]> {
        (!self.values.is_empty()).then_some(&self.values)
    }

    /// Each value divided by its key's [scale](super::scales::Scales). A model multiplies the key's
    /// terms by this, so past 4 it grows only with the logarithm. `None` stands for all 1.
    pub fn scaled_values(&self) -> Option<&[f32]> {
        if self.scaled.is_empty() { self.values() } else { Some(&self.scaled) }
    }

    /// The numeric columns as they are in the file, for a dense network: row after row, with
    /// [`Schema::numbers`](super::schema::Schema::numbers) in each, in slot order. A missing number
    /// is NaN.
    pub fn numbers(&self) -> &[f32] {
        &self.numbers
    }

    /// A row's cell in the [id column](super::schema::Columns::id), if there is one.
    pub fn id(&self, row: usize) -> Option<&[u8]> {
        self.ids.get(row)
    }

    /// The number of keys in each slot.
    pub fn slot_lengths(&self) -> &[usize] {
        &self.slot_lengths
    }

    /// Where each bag starts in [`keys`](Self::keys), and where the last one ends. The bag of row
    /// `r` in slot `s` is number `s * rows + r`.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// Whether every bag has exactly one key, so that the offsets count from 0 in steps of 1.
    pub fn has_single_keys(&self) -> bool {
        self.keys.len() + 1 == self.offsets.len()
    }

    /// The keys of one slot. Panics if there is no such slot.
    pub fn slot(&self, slot: usize) -> &[u64] {
        &self.keys[self.offsets[slot * self.rows()] as usize..][..self.slot_lengths[slot]]
    }

    /// The keys of one row in one slot. Panics if there is no such slot or row.
    pub fn bag(&self, slot: usize, row: usize) -> &[u64] {
        &self.keys[self.positions(slot, row..row + 1)]
    }

    /// Part number `rank` of `ranks` consecutive, nearly equal parts of the rows. Panics if there
    /// is no such part.
    pub fn share(&self, rank: usize, ranks: usize) -> Self {
        let rows = share_of(self.rows(), rank, ranks);
        let mut share = Self {
            offsets: vec![0],
            labels: self.labels[rows.clone()].to_vec(),
            numbers: self.numbers_of(rows.clone()).to_vec(),
            first_row: self.first_row + rows.start as u64,
            held_out: self.held_out,
            ..Self::default()
        };
        rows.clone().filter_map(|row| self.id(row)).for_each(|id| share.ids.push(id));
        for slot in 0..self.slot_lengths.len() {
            let ends = &self.offsets[slot * self.rows() + 1..][rows.clone()];
            let (positions, before) = (self.positions(slot, rows.clone()), share.keys.len() as u32);
            share.offsets.extend(ends.iter().map(|end| end - positions.start as u32 + before));
            share.values.extend(self.values.get(positions.clone()).unwrap_or_default());
            share.scaled.extend(self.scaled.get(positions.clone()).unwrap_or_default());
            share.slot_lengths.push(positions.len());
            share.keys.extend_from_slice(&self.keys[positions]);
        }
        share
    }

    /// Where the keys of some rows in one slot are.
    pub(super) fn positions(&self, slot: usize, rows: Range<usize>) -> Range<usize> {
        let bounds = &self.offsets[slot * self.rows()..][..=self.rows()];
        bounds[rows.start] as usize..bounds[rows.end] as usize
    }

    pub(super) fn numbers_of(&self, rows: Range<usize>) -> &[f32] {
        let width = self.numbers.len().checked_div(self.rows()).unwrap_or(0);
        &self.numbers[rows.start * width..rows.end * width]
    }
}

/// A missing number equals another.
impl PartialEq for Batch {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|batch| {
            let Self { keys, values, scaled, slot_lengths, offsets, labels, numbers, ids, .. } =
                batch;
            let (numbers, place) = (bytemuck::cast_slice::<_, u32>(numbers), batch.first_row);
            (
                keys,
                values,
                scaled,
                slot_lengths,
                offsets,
                labels,
                numbers,
                ids,
                place,
                batch.held_out,
            )
        });
        ours == theirs
    }
}

/// The rows of part `rank` of `ranks`.
pub(super) fn share_of(rows: usize, rank: usize, ranks: usize) -> Range<usize> {
    rows * rank / ranks..rows * (rank + 1) / ranks
}
