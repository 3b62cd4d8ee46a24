//! Admission after a minimum count. Keys wait in a second table, whose one pool's rows are only a
//! [`Usage`].
//!
//! [`Judge`] decides which of a batch's [`Misses`] get a row, and changes neither table, since the
//! call may still fail. [`Settle`] then makes the changes to the waiting keys, and [`CloseLeft`]
//! mends their index.

use bytemuck::{Pod, Zeroable};

use super::index::BUCKET;
use super::misses::Misses;
use super::row::{Row, Shape};
use super::table::{Space, TableView};
use super::usage::Usage;
use crate::holes::{self, CloseHoles};
use crate::slots::ERASED;
use crate::{Kernel, Ptr, Warp, entry, field};

/// The waiting keys, and the changes that a batch brings them. The lists have room for every miss.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Turnover {
    /// The waiting keys, in the key spaces of the batch.
    pub waiting: TableView,
    /// The shape of their rows.
    pub shape: Shape,
    /// The batch's misses, which have been tallied.
    pub misses: Misses,
    /// The lengths of the lists, and of the pool.
    pub totals: Ptr<Totals>,
    /// For each key that starts to wait, the place of one of its misses.
    pub joining: Ptr<u32>,
    /// For each key that stops waiting, its index slot.
    pub left_slots: Ptr<u64>,
    /// And its row.
    pub left_rows: Ptr<Row>,
}

/// The numbers of a [`Turnover`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    /// Keys that start to wait.
    pub joining: u32,
    /// Keys that stop.
    pub leaving: u32,
    /// The pool's rows in use before that.
    pub live: u32,
    /// The most that it has ever had in use.
    pub high_water: u32,
}

/// Compares each missing key's occurrences, with those of earlier batches, to the minimum.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Judge {
    /// Its totals are zero. It receives the changes.
    pub turnover: Turnover,
    /// A flag for each position, which is cleared for each miss whose key has waited enough.
    pub barred: Ptr<u8>,
    /// The key spaces of the table. The tallies are exact below their minimum counts.
    pub spaces: Ptr<Space>,
}

impl Kernel for Judge {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Turnover { waiting, shape, misses, totals, .. } = self.turnover;
        // SAFETY: the host's wrapper sizes each array as its field says; a miss is one lane's, and so
        // is each place that a counter hands out.
        unsafe {
            if warp.is_first() {
                let (live, high_water) =
                    (field!(waiting.pools, live).get(), field!(waiting.pools, high_water).get());
                field!(totals, live).set(live);
                field!(totals, high_water).set(high_water.max(live));
            }
            let (len, index, arrays) = (misses.len.get(), waiting.index(), waiting.arrays(0));
            for first in warp.tiles(len) {
                let place = first + warp.lane();
                let (mut joins, mut leaves) = (false, None);
                if place < len {
                    let (miss, key) = misses.get(place);
                    let (slot, row) = index.find(miss.space, key);
                    let waited =
                        if row.exists() { Usage::of(arrays, shape, row).count() } else { 0 };
                    let is_admitted = waited.saturating_add(misses.tallies.read(miss.cell))
                        >= field!(self.spaces.at(miss.space), min_count).get().into();
                    if is_admitted {
                        self.barred.write(miss.position, 0);
                    }
                    // The first miss of a key makes its change.
                    if misses.cells.read(miss.cell) == place {
                        match (row.exists(), is_admitted) {
                            (false, false) => joins = true,
                            (true, false) => field!(misses.list.at(place), counter).set(row),
                            (true, true) => leaves = Some((slot, row)),
                            (false, true) => {}
                        }
                    }
                }
                let at = warp.take(field!(totals, joining), joins);
                if joins {
                    self.turnover.joining.write(at, place);
                }
                let at = warp.take(field!(totals, leaving), leaves.is_some());
                if let Some((slot, row)) = leaves {
                    self.turnover.left_slots.write(at, slot);
                    self.turnover.left_rows.write(at, row);
                }
            }
        }
    }
}

/// Makes the changes that a [`Judge`] has listed, and leaves the slots of keys that left marked.
///
/// The keys that join take over the rows of those that leave. So the free stack only grows or only
/// shrinks, and one launch can do both.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Settle {
    /// The changes. The waiting keys are as they were judged, with room for those that join, and
    /// with a free stack.
    pub turnover: Turnover,
    /// The keys that the host has counted as offered.
    pub offered: u32,
}

impl Kernel for Settle {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Turnover { waiting, shape, misses, joining, left_slots, left_rows, .. } = self.turnover;
        // SAFETY: each key is listed once, so its row is one lane's. Only the first lane uses the pool's
        // counts, and the tags of the index are used atomically.
        unsafe {
            let (totals, index, arrays) =
                (self.turnover.totals.get(), waiting.index(), waiting.arrays(0));
            if warp.is_first() {
                let pool = waiting.pools;
                field!(pool, offered).set(field!(pool, offered).get() + u64::from(self.offered));
                field!(pool, live).set(totals.live + totals.joining - totals.leaving);
                field!(pool, high_water).set(totals.high_water);
            }
            // The tally of a key that goes on waiting is below the minimum, and so fits.
            let count = |row, cell: u32| {
                Usage::of(arrays, shape, row).add(misses.tallies.read(cell) as u32)
            };
            for place in warp.items(misses.len.get()) {
                let miss = misses.list.read(place);
                if miss.counter.exists() {
                    count(miss.counter, miss.cell);
                }
            }
            for at in warp.items(totals.joining) {
                let (miss, key) = misses.get(joining.read(at));
                let row = match at.checked_sub(totals.leaving) {
                    None => left_rows.read(at),
                    Some(beyond) => arrays.spare_row(totals.live + beyond, totals.high_water, 0),
                };
                index.insert(miss.space, key, row);
                arrays.state(shape, row).store16([0_u32; Usage::WORDS as usize]);
                count(row, miss.cell);
            }
            for at in warp.items(totals.leaving) {
                index.slots().slot(left_slots.read(at)).store(ERASED);
                if let Some(beyond) = at.checked_sub(totals.joining) {
                    let top = totals.high_water - totals.live;
                    arrays.free.write(top + beyond, left_rows.read(at).0);
                }
            }
        }
    }
}

/// One phase of closing the holes that a [`Settle`] has marked.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CloseLeft {
    /// The changes, whose slots are used up.
    pub turnover: Turnover,
    /// The phase.
    pub phase: holes::Phase,
}

impl Kernel for CloseLeft {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Turnover { waiting: index, totals, left_slots: holes, .. } = self.turnover;
        // SAFETY: the list has each marked slot once.
        unsafe {
            let len = field!(totals, leaving).get();
            CloseHoles::<_, BUCKET> { index, holes, len, phase: self.phase }.run(warp);
        }
    }
}

entry!(usage:
    embedding_judge => Judge,
    embedding_settle => Settle,
    embedding_close_left => CloseLeft,
);
