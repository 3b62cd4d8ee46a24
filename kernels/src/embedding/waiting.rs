//! Admission after a minimum count. Keys wait in a second table, whose rows are only a [`Usage`].
//!
//! [`Judge`] decides which keys of a batch get a row, and changes neither table. The batch is then
//! counted in the second table, and [`ListAdmitted`] finds the keys that leave it.

use super::batch::{Batch, Tile};
use super::index::fold;
use super::row::Row;
use super::table::TableView;
use super::usage::Usage;
use crate::first::{FirstSet, VACANT};
use crate::hash::splitmix64;
use crate::slots::NO_SLOT;
use crate::{Kernel, Ptr, Warp, entry};

/// The launches of a [`Judge`], in order.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Phase {
    /// Adds up the occurrences of each key that has no row.
    Tally,
    /// Compares them, with those of earlier batches, to the minimum.
    Decide,
}

/// One phase of deciding which keys have waited long enough.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Judge {
    /// The table.
    pub table: TableView,
    /// Its waiting keys, in the same key spaces.
    pub waiting: TableView,
    /// The slots.
    pub batch: Batch,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// Null, or for each position how many more occurrences it stands for than its own.
    pub repeats: Ptr<u32>,
    /// Vacant, with room for every position.
    pub set: FirstSet,
    /// A zero for each cell of the set.
    pub tallies: Ptr<u64>,
    /// A word for each position.
    pub cells: Ptr<u32>,
    /// Receives 1 for each position whose key needs no count, else 0.
    pub uncounted: Ptr<u8>,
    /// Receives 1 for each position whose key must go on waiting, else 0.
    pub barred: Ptr<u8>,
    /// The count that earns a row.
    pub min_count: u32,
    /// The phase.
    pub phase: Phase,
}

impl Kernel for Judge {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper sizes each array as its field says; a tile's positions lie in the
        // batch.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for position in tile.positions(warp) {
                        match self.phase {
                            Phase::Tally => self.cells.write(position, self.tally(tile, position)),
                            Phase::Decide => self.decide(tile, position),
                        }
                    }
                },
            );
        }
    }
}

impl Judge {
    /// Returns the key's cell, unless it needs no count.
    #[inline(always)]
    unsafe fn tally(&self, tile: &Tile, position: u32) -> u32 {
        if !tile.has_key(position) {
            return VACANT;
        }
        // SAFETY: the position has a key, and the set holds only such positions.
        unsafe {
            let (space, key) = (tile.slot.space, self.keys.read(position));
            if self.table.spaces.read(space).is_padding(key)
                || self.table.index().find(space, key).1.exists()
            {
                return VACANT;
            }
            let same =
                |other| self.keys.read(other) == key && self.batch.in_space_of(&tile.slot, other);
            let (cell, _) = self.set.claim(splitmix64(fold(space, key)), position, same);
            let repeats = if self.repeats.is_null() { 0 } else { self.repeats.read(position) };
            // More than the minimum makes no difference, which spares a hot key its atomics.
            if self.tallies.at(cell).load() < self.min_count.into() {
                self.tallies.at(cell).fetch_add(u64::from(repeats) + 1);
            }
            cell
        }
    }

    #[inline(always)]
    unsafe fn decide(&self, tile: &Tile, position: u32) {
        // SAFETY: a position with a cell has a key, and a waiting key's row has a usage.
        unsafe {
            let (cell, mut count) = (self.cells.read(position), u64::MAX);
            if cell != VACANT {
                let row = self.waiting.index().find(tile.slot.space, self.keys.read(position)).1;
                count = waited(&self.waiting, tile, row).saturating_add(self.tallies.read(cell));
            }
            self.uncounted.write(position, (cell == VACANT).into());
            self.barred.write(position, (count < self.min_count.into()).into());
        }
    }
}

/// The count of a waiting key with this row, which need not be real.
#[inline(always)]
unsafe fn waited(waiting: &TableView, tile: &Tile, row: Row) -> u64 {
    // SAFETY: the tile's space exists, and a real row has a usage.
    unsafe {
        let space = waiting.spaces.read(tile.slot.space);
        if row.exists() {
            Usage::of(waiting.arrays(space.pool), space.shape, row).count()
        } else {
            0
        }
    }
}

/// Finds the index slots of the waiting keys that have reached the minimum.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListAdmitted {
    /// The waiting keys.
    pub waiting: TableView,
    /// The slots.
    pub batch: Batch,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// Each position's row among the waiting keys.
    pub rows: Ptr<Row>,
    /// Receives an index slot for each position, or `NO_SLOT`.
    pub slots: Ptr<u64>,
    /// The count that earns a row, at least one.
    pub min_count: u32,
}

impl Kernel for ListAdmitted {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper sizes each array as its field says; a position with a count has a
        // key.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for position in tile.positions(warp) {
                        let mut slot = NO_SLOT;
                        if waited(&self.waiting, tile, self.rows.read(position))
                            >= self.min_count.into()
                        {
                            slot = self
                                .waiting
                                .index()
                                .find(tile.slot.space, self.keys.read(position))
                                .0;
                        }
                        self.slots.write(position, slot);
                    }
                },
            );
        }
    }
}

entry!(usage: embedding_judge => Judge, embedding_list_admitted => ListAdmitted);
