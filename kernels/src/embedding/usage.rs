//! Counts how often and how recently keys are used, for eviction and for admission.
//!
//! These are launches of their own, so that a table that counts nothing pays nothing.

use super::batch::Batch;
use super::row::{Row, Shape};
use super::table::{Arrays, TableView};
use crate::{Kernel, Ptr, Warp, entry, field};

/// The last four words of a row's state: two 64-bit numbers, each with its low word first. They
/// are the key's occurrences, and the step of its latest use.
#[derive(Clone, Copy)]
pub struct Usage(Ptr<u32>);

impl Usage {
    /// The words that it adds to a row.
    pub const WORDS: u32 = 4;
    const COUNT: u32 = 0;
    const STEP: u32 = 2;

    /// The usage of a row that has one.
    #[inline(always)]
    pub fn of(arrays: Arrays, shape: Shape, row: Row) -> Self {
        Self(arrays.state(shape, row).at(shape.state_words - Self::WORDS).cast())
    }

    /// Records a use that comes after so many pushes. The top bit sets it apart from the last of them.
    #[inline(always)]
    pub unsafe fn note_use_after(self, steps: u64) {
        // SAFETY: the row has these words.
        unsafe { self.set_step(steps | u64::from(steps > 0) << 63) }
    }

    /// The key's occurrences.
    #[inline(always)]
    pub unsafe fn count(self) -> u64 {
        // SAFETY: the row has these words.
        unsafe { self.get(Self::COUNT) }
    }

    /// Sets them. No other lane may use the row.
    #[inline(always)]
    pub(super) unsafe fn set_count(self, count: u64) {
        // SAFETY: the row has these words.
        unsafe {
            self.0.write(Self::COUNT, count as u32);
            self.0.write(Self::COUNT + 1, (count >> 32) as u32);
        }
    }

    /// A number that is larger for a later use.
    #[inline(always)]
    pub unsafe fn recency(self) -> u64 {
        // SAFETY: the row has these words.
        unsafe { self.get(Self::STEP) }.rotate_left(1)
    }

    #[inline(always)]
    unsafe fn get(self, word: u32) -> u64 {
        // SAFETY: the word is `COUNT` or `STEP`.
        unsafe { u64::from(self.0.at(word + 1).load()) << 32 | u64::from(self.0.at(word).load()) }
    }

    /// Other lanes may be setting the same step.
    #[inline(always)]
    unsafe fn set_step(self, step: u64) {
        // SAFETY: the row has these words.
        unsafe {
            // Reads of a hot row do not queue, as writes would.
            if self.get(Self::STEP) != step {
                self.0.at(Self::STEP).store(step as u32);
                self.0.at(Self::STEP + 1).store((step >> 32) as u32);
            }
        }
    }

    /// Other lanes may be adding too. A count in the last 2^32 of its range stays there.
    #[inline(always)]
    pub(super) unsafe fn add(self, occurrences: u32) {
        let (low, high) = (self.0.at(Self::COUNT), self.0.at(Self::COUNT + 1));
        // SAFETY: the row has these words, which need not be aligned as one.
        unsafe {
            if high.load() != u32::MAX && low.fetch_add(occurrences).overflowing_add(occurrences).1
            {
                high.fetch_add(1);
            }
        }
    }
}

/// What has happened to the rows of a batch.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Use {
    /// They are in the coming push, and their keys' occurrences count.
    Pushed,
    /// Likewise, but the clock has counted that push.
    Applied,
    /// They have been assigned.
    Assigned,
}

/// Records a use of the rows of a batch, which must have a [`Usage`].
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Touch {
    /// The table.
    pub table: TableView,
    /// The slots.
    pub batch: Batch,
    /// A row for each position.
    pub rows: Ptr<Row>,
    /// Null, or for each position how many more occurrences it stands for than its own.
    pub repeats: Ptr<u32>,
    /// The use.
    pub kind: Use,
    /// Whether equal rows are mostly adjacent, which makes them quicker to count.
    pub is_sorted: bool,
}

impl Kernel for Touch {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper sizes each array as its field says; a usage is only used
        // atomically.
        unsafe {
            let steps = field!(self.table.header, clock).get().steps;
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let space = self.table.spaces.read(tile.slot.space);
                    if space.is_frozen != 0 && self.kind != Use::Assigned {
                        return;
                    }
                    for first in tile.rounds::<W>() {
                        let position = first + warp.lane();
                        let row = if position < tile.end {
                            self.rows.read(position)
                        } else {
                            Row::MISSING
                        };
                        let occurrences = self.occurrences(warp, position, row);
                        if occurrences == 0 {
                            continue;
                        }
                        let usage = Usage::of(self.table.arrays(space.pool), space.shape, row);
                        match self.kind {
                            Use::Pushed => usage.set_step(steps + 1),
                            Use::Applied => usage.set_step(steps),
                            Use::Assigned => usage.note_use_after(steps),
                        }
                        if self.kind != Use::Assigned {
                            usage.add(occurrences);
                        }
                    }
                },
            );
        }
    }
}

impl Touch {
    /// The occurrences that this lane records. One lane speaks for all that have its row, which
    /// spares a hot row a queue of atomics. The whole warp calls it.
    #[inline(always)]
    unsafe fn occurrences<W: Warp>(&self, warp: W, position: u32, row: Row) -> u32 {
        if !self.repeats.is_null() {
            return if row.exists() {
                // SAFETY: a position with a real row lies in the batch.
                unsafe { self.repeats.read(position) }.saturating_add(1)
            } else {
                0
            };
        }
        if self.is_sorted {
            let before = warp.shuffle(row.0, warp.lane().wrapping_sub(1));
            let is_first = warp.lane() == 0 || row.0 != before;
            let later = warp.ballot(is_first) >> warp.lane() >> 1;
            let len = (later.trailing_zeros() + 1).min(W::LANES - warp.lane());
            return if is_first && row.exists() { len } else { 0 };
        }
        let (mut rest, mut own) = (warp.ballot(row.exists()), 0);
        while rest != 0 {
            let first = rest.trailing_zeros();
            let peers = warp.ballot(row.0 == warp.shuffle(row.0, first));
            own = if warp.lane() == first { peers.count_ones() } else { own };
            rest &= !peers;
        }
        own
    }
}

entry!(usage: embedding_touch => Touch);
