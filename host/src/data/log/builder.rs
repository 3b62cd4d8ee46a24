//! Collects keys in any order, and lays them out as a batch.

use super::batch::Batch;
use super::sink::Place;
use crate::data::source::cell::CellTexts;

/// Most bags have one key. It goes straight to its place, and only the others are sorted there later.
#[derive(Default)]
pub struct Builder {
    rows: usize,
    slots: usize,
    /// The distance between two slots in `first`.
    stride: usize,
    /// Each bag's first key, or 0.
    first: Vec<u64>,
    further: Vec<Further>,
    /// For each bag, its keys in `further`, and then the place for the next of them.
    counts: Vec<u32>,
    pub labels: Vec<f32>,
    pub numbers: Vec<f32>,
    pub ids: CellTexts,
}

/// How the keys will mostly come.
pub enum Order {
    Columns,
    Rows,
}

struct Further {
    bag: u32,
    value: f32,
    key: u64,
}

impl Builder {
    /// Starts a batch whose labels are 0, whose bags are empty and whose numbers are missing.
    pub fn start(&mut self, rows: usize, slots: usize, numbers: usize, order: Order) {
        (self.rows, self.slots) = (rows, slots);
        self.stride = match order {
            Order::Columns => rows.max(1),
            // Slots that lay a power of two apart would evict one another from the cache.
            Order::Rows => rows.next_multiple_of(16) + 8,
        };
        refill(&mut self.first, slots * self.stride, 0);
        refill(&mut self.labels, rows, 0.0);
        refill(&mut self.numbers, rows * numbers, f32::NAN);
        self.further.clear();
        self.ids.clear();
    }

    /// The first keys of a slot's bags from `start` down, and the numbers of all rows.
    #[inline]
    pub fn column(&mut self, start: Place) -> (&mut [u64], &mut [f32]) {
        (&mut self.first[start.slot * self.stride..][start.row..self.rows], &mut self.numbers)
    }

    #[inline]
    pub fn push(&mut self, at: Place, key: u64) {
        match &mut self.first[at.slot * self.stride + at.row] {
            first @ 0 => *first = key,
            _ => self.push_valued(at, key, 1.0),
        }
    }

    /// For a bag all of whose keys have values.
    #[inline]
    pub fn push_valued(&mut self, at: Place, key: u64, value: f32) {
        self.further.push(Further { bag: (at.slot * self.rows + at.row) as u32, value, key });
    }

    /// Replaces the rows of `batch`, reusing its buffers.
    pub fn finish(&mut self, batch: &mut Batch) {
        std::mem::swap(&mut batch.labels, &mut self.labels);
        std::mem::swap(&mut batch.numbers, &mut self.numbers);
        std::mem::swap(&mut batch.ids, &mut self.ids);
        batch.values.clear();
        if self.further.is_empty() {
            self.lay_out_singles(batch)
        } else {
            self.lay_out_bags(batch)
        }
        let (offsets, rows) = (&batch.offsets, self.rows);
        let length = |slot: usize| (offsets[(slot + 1) * rows] - offsets[slot * rows]) as usize;
        batch.slot_lengths.clear();
        batch.slot_lengths.extend((0..self.slots).map(length));
    }

    fn lay_out_singles(&mut self, batch: &mut Batch) {
        let bags = self.slots * self.rows;
        if !batch.has_single_keys() || batch.keys.len() != bags {
            batch.offsets.clear();
            batch.offsets.extend(0..=bags as u32);
        }
        if self.stride == self.rows {
            return std::mem::swap(&mut batch.keys, &mut self.first);
        }
        batch.keys.clear();
        self.first
            .chunks(self.stride)
            .for_each(|it| batch.keys.extend_from_slice(&it[..self.rows]));
    }

    fn lay_out_bags(&mut self, Batch { keys, values, offsets, .. }: &mut Batch) {
        refill(&mut self.counts, self.slots * self.rows, 0);
        self.further.iter().for_each(|further| self.counts[further.bag as usize] += 1);
        keys.clear();
        offsets.clear();
        let firsts = self.first.chunks(self.stride).flat_map(|slot| &slot[..self.rows]);
        for (&first, count) in firsts.zip(&mut self.counts) {
            offsets.push(keys.len() as u32);
            if first != 0 || *count == 0 {
                keys.push(first);
            }
            let further = std::mem::replace(count, keys.len() as u32);
            keys.resize(keys.len() + further as usize, 0);
        }
        offsets.push(keys.len() as u32);
        if self.further.iter().any(|further| further.value != 1.0) {
            values.resize(keys.len(), 1.0);
        }
        for &Further { bag, value, key } in &self.further {
            let place = self.counts[bag as usize] as usize;
            self.counts[bag as usize] += 1;
            keys[place] = key;
            values.get_mut(place).into_iter().for_each(|own| *own = value);
        }
    }
}

fn refill<T: Clone>(values: &mut Vec<T>, len: usize, value: T) {
    values.clear();
    values.resize(len, value);
}
