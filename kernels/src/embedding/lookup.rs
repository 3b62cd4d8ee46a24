//! Finds the row of each key and copies it out, in one launch.

use super::batch::{Batch, TILE, Tile};
use super::gather::gather;
use super::index::fold;
use super::row::{Numbers, Row};
use super::table::{Space, Table};
use crate::first::FirstSet;
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Warp, entry, field};

/// The keys of a batch that the table lacks.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Misses {
    /// Their first positions. Vacant between batches; null cells mean that no rows are created.
    pub set: FirstSet,
    /// For each position that missed, its cell in the set.
    pub cells: Ptr<u32>,
    /// For each position that missed, the first position of its key.
    pub leaders: Ptr<u32>,
    /// For each first position, the row that it got.
    pub created: Ptr<Row>,
}

/// Looks up every position. Each output may be null.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Lookup {
    /// The table.
    pub table: Table,
    /// The slots.
    pub batch: Batch,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// Receives a copy of the keys.
    pub kept_keys: Ptr<u64>,
    /// Receives each position's row.
    pub rows: Ptr<Row>,
    /// Receives 1 for each position whose key is stored, else 0.
    pub found: Ptr<u8>,
    /// Receives the rows' values, laid out as the slots say.
    pub output: Numbers,
    /// Collects new keys. Their rounds are left for [`Resolve`](super::admit::Resolve) to copy.
    pub misses: Misses,
    /// Whether to count the distinct new keys in their pools.
    pub count_new: u32,
}

impl Kernel for Lookup {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the fields' contracts; a tile's positions lie in the batch.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let space = self.table.spaces.read(tile.slot.space);
                    // A CPU core hides its cache misses by taking the tile in three sweeps.
                    if W::LANES == 1 {
                        let slots = self.table.index().slots();
                        for position in tile.start..tile.end.min(tile.filled_end) {
                            slots
                                .slot(slots.home(fold(tile.slot.space, self.keys.read(position))))
                                .prefetch();
                        }
                    }
                    let mut rows = [Row::MISSING; TILE as usize];
                    let held = |first: u32| if W::LANES == 1 { (first % TILE) as usize } else { 0 };
                    for first in tile.rounds::<W>() {
                        rows[held(first)] = self.locate(warp, tile, &space, first + warp.lane());
                    }
                    for first in tile.rounds::<W>() {
                        let row = rows[held(first)];
                        if !warp.any(row == Row::PENDING) {
                            self.copy_out(warp, tile, &space, first, row);
                        }
                    }
                },
            );
        }
    }
}

impl Lookup {
    #[inline(always)]
    unsafe fn locate<W: Warp>(&self, warp: W, tile: &Tile, space: &Space, position: u32) -> Row {
        let (mut row, mut is_new) = (Row::MISSING, false);
        // SAFETY: only positions of the tile are touched.
        unsafe {
            if tile.has_key(position) {
                let key = self.keys.read(position);
                row = if space.is_padding(key) {
                    Row::PADDING
                } else {
                    self.table.index().find(tile.slot.space, key).1
                };
                if !self.kept_keys.is_null() {
                    self.kept_keys.write(position, key);
                }
                if row == Row::MISSING && !self.misses.set.cells.is_null() {
                    let same = |other| {
                        self.keys.read(other) == key && self.batch.in_space_of(&tile.slot, other)
                    };
                    let cell;
                    (cell, is_new) = self.misses.set.claim(
                        splitmix64(fold(tile.slot.space, key)),
                        position,
                        same,
                    );
                    self.misses.cells.write(position, cell);
                    row = Row::PENDING;
                }
            }
            if position < tile.end {
                if !self.rows.is_null() {
                    self.rows.write(position, row);
                }
                if !self.found.is_null() {
                    self.found.write(position, row.exists().into());
                }
            }
            let missed = field!(self.table.header, missed);
            if warp.any(is_new) && warp.lane() == 0 && missed.load() == 0 {
                missed.store(1);
            }
            if self.count_new != 0 {
                warp.take(field!(self.table.pools.at(space.pool), new_keys), is_new);
            }
            if W::LANES == 1 && row.exists() && !self.output.start.is_null() {
                self.table.arrays(space.pool).values(space.shape, row).prefetch();
            }
        }
        row
    }

    /// Writes the output of the round that starts at position `first`.
    #[inline(always)]
    pub(super) unsafe fn copy_out<W: Warp>(
        &self,
        warp: W,
        tile: &Tile,
        space: &Space,
        first: u32,
        row: Row,
    ) {
        if !self.output.start.is_null() {
            let to = self.output.skip(tile.slot.offset_of(first - tile.slot.start));
            // SAFETY: the output has a row for each position of the slot.
            unsafe {
                gather(
                    warp,
                    self.table.arrays(space.pool),
                    space.shape,
                    row,
                    (tile.end - first).min(W::LANES),
                    to,
                )
            }
        }
    }
}

entry!(embedding_lookup [registers: 64] => Lookup);
