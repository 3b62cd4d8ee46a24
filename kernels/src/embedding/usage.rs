//! Counts how often and how recently keys are used, for eviction and for admission.
//!
//! These are launches of their own, so that a table that counts nothing pays nothing.

use super::batch::Batch;
use super::row::{Row, Shape};
use super::table::{Arrays, Table};
use crate::slots::NO_SLOT;
use crate::{Kernel, Ptr, Warp, entry, field};

/// The last four words of a row's state: two 64-bit numbers, each with its low word first.
#[derive(Clone, Copy)]
pub struct Usage(Ptr<u32>);

impl Usage {
    /// The words that it adds to a row.
    pub const WORDS: u32 = 4;
    /// The first word of the number of pushes that had the key.
    pub const COUNT: u32 = 0;
    /// The first word of the step of the latest such push.
    pub const STEP: u32 = 2;

    /// The usage of a row that has one.
    #[inline(always)]
    pub fn of(arrays: Arrays, shape: Shape, row: Row) -> Self {
        Self(arrays.state(shape, row).at(shape.state_words - Self::WORDS).cast())
    }

    /// The number that starts at `word`.
    #[inline(always)]
    pub unsafe fn get(self, word: u32) -> u64 {
        // SAFETY: the caller's word is `COUNT` or `STEP`.
        unsafe { u64::from(self.0.read(word + 1)) << 32 | u64::from(self.0.read(word)) }
    }
}

/// Counts the coming step once for each distinct row of a batch. Rows must have a [`Usage`].
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Touch {
    /// The table.
    pub table: Table,
    /// The slots.
    pub batch: Batch,
    /// A row for each position.
    pub rows: Ptr<Row>,
}

impl Kernel for Touch {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the fields' contracts; the swap gives each row to one lane.
        unsafe {
            let step = field!(self.table.header, clock).get().steps + 1;
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let space = self.table.spaces.read(tile.slot.space);
                    let arrays = self.table.arrays(space.pool);
                    for position in tile.positions(warp) {
                        let row = self.rows.read(position);
                        if !row.exists() {
                            continue;
                        }
                        let usage = Usage::of(arrays, space.shape, row);
                        let stamp = usage.0.at(Usage::STEP);
                        let old = stamp.load();
                        if old != step as u32 && stamp.compare_swap(old, step as u32) == old {
                            let count = usage.get(Usage::COUNT).saturating_add(1);
                            usage.0.write(Usage::COUNT, count as u32);
                            usage.0.write(Usage::COUNT + 1, (count >> 32) as u32);
                            usage.0.write(Usage::STEP + 1, (step >> 32) as u32);
                        }
                    }
                },
            );
        }
    }
}

/// After a [`Touch`] of the table of waiting keys, picks those that have waited long enough.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Release {
    /// The touch that went before.
    pub touch: Touch,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// Receives 0 for each position whose key is released, else 1.
    pub barred: Ptr<u8>,
    /// Receives the index slot of each position whose key is released, else `NO_SLOT`.
    pub slots: Ptr<u64>,
    /// The count that releases a key.
    pub min_count: u32,
}

impl Kernel for Release {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Touch { table, batch, rows } = self.touch;
        // SAFETY: the fields' contracts; lanes that share a row store the same word atomically.
        unsafe {
            batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let space = table.spaces.read(tile.slot.space);
                    for position in tile.positions(warp) {
                        let (row, mut slot) = (rows.read(position), NO_SLOT);
                        if row.exists() {
                            let usage = Usage::of(table.arrays(space.pool), space.shape, row);
                            // This table's clock stands still, so the next touch needs a blank.
                            usage.0.at(Usage::STEP).store(0);
                            if usage.get(Usage::COUNT) >= self.min_count.into() {
                                let key = self.keys.read(position);
                                slot = table.index().find(tile.slot.space, key).0;
                            }
                        }
                        self.slots.write(position, slot);
                        self.barred.write(position, (slot == NO_SLOT).into());
                    }
                },
            );
        }
    }
}

entry!(usage: embedding_touch => Touch, embedding_release => Release);
