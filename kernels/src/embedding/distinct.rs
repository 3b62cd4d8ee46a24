//! Finds the positions of a batch that hold the same key or row.

use super::batch::Batch;
use super::index::fold;
use super::row::Row;
use crate::first::FirstSet;
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Warp, entry};

/// For each position, the position that leads those equal to it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Leaders {
    /// Vacant before the election.
    pub set: FirstSet,
    /// For each position, its cell in the set.
    pub cells: Ptr<u32>,
    /// Zero if the first position leads, [`Leaders::LAST`] if the last does.
    pub flip: u32,
}

impl Leaders {
    /// Reverses the order of positions.
    pub const LAST: u32 = (1 << 30) - 1;

    /// The leader of a position that took part in the election.
    #[inline(always)]
    pub unsafe fn of(&self, position: u32) -> u32 {
        // SAFETY: the election wrote the position's cell.
        unsafe { self.set.cells.read(self.cells.read(position)) ^ self.flip }
    }

    #[inline(always)]
    unsafe fn enter(&self, group: u32, item: u64, position: u32, same: impl Fn(u32) -> bool) {
        // SAFETY: the set has room for every position.
        unsafe {
            let (cell, _) =
                self.set.claim(splitmix64(fold(group, item)), position ^ self.flip, |other| {
                    same(other ^ self.flip)
                });
            self.cells.write(position, cell);
        }
    }
}

/// Elects leaders among the positions that have the same row of the same key space, or else
/// among those that have the same key in the same slot.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Elect {
    /// The slots.
    pub batch: Batch,
    /// Null, or a row for each position. Positions without a real row take no part.
    pub rows: Ptr<Row>,
    /// A key for each position, if `rows` is null.
    pub keys: Ptr<u64>,
    /// The result.
    pub leaders: Leaders,
}

impl Kernel for Elect {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the set holds only positions of the batch.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let slot = &tile.slot;
                    for position in tile.positions(warp) {
                        if self.rows.is_null() {
                            let key = self.keys.read(position);
                            let same = |other: u32| {
                                other.wrapping_sub(slot.start) < slot.len
                                    && self.keys.read(other) == key
                            };
                            self.leaders.enter(tile.slot_index, key, position, same);
                            continue;
                        }
                        let row = self.rows.read(position);
                        if row.exists() {
                            let same = |other| {
                                self.rows.read(other) == row && self.batch.in_space_of(slot, other)
                            };
                            self.leaders.enter(slot.space, row.0.into(), position, same);
                        }
                    }
                },
            );
        }
    }
}

/// Writes 1 for each position that leads, else 0.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Flag {
    /// An election in which every position took part.
    pub leaders: Leaders,
    /// `len` words.
    pub flags: Ptr<u32>,
    /// The number of positions.
    pub len: u32,
}

impl Kernel for Flag {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for position in warp.items(self.len) {
            // SAFETY: `position < len`.
            unsafe { self.flags.write(position, (self.leaders.of(position) == position).into()) }
        }
    }
}

/// Moves each slot's distinct keys to its first positions, in first-appearance order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Compact {
    /// The slots.
    pub batch: Batch,
    /// The election by key.
    pub leaders: Leaders,
    /// The prefix sums of the flags, and their total.
    pub ranks: Ptr<u32>,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// Receives the distinct keys.
    pub distinct: Ptr<u64>,
    /// Receives, for each position, the index of its key among its slot's distinct ones.
    pub restore: Ptr<u32>,
    /// Receives each slot's number of distinct keys.
    pub counts: Ptr<u32>,
    /// Null, or a zero for each position. Receives each distinct key's further occurrences.
    pub repeats: Ptr<u32>,
}

impl Kernel for Compact {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: a leader lies in the slot of those that it leads.
        unsafe {
            for index in warp.items(self.batch.slot_count) {
                let slot = self.batch.slots.read(index);
                self.counts.write(
                    index,
                    self.ranks.read(slot.start + slot.len) - self.ranks.read(slot.start),
                );
            }
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for position in tile.positions(warp) {
                        let leader = self.leaders.of(position);
                        let rank = self.ranks.read(leader) - self.ranks.read(tile.slot.start);
                        self.restore.write(position, rank);
                        if leader == position {
                            self.distinct.write(tile.slot.start + rank, self.keys.read(position));
                        } else if !self.repeats.is_null() {
                            self.repeats.at(tile.slot.start + rank).fetch_add(1);
                        }
                    }
                },
            );
        }
    }
}

entry!(unique: embedding_elect => Elect, embedding_flag => Flag, embedding_compact => Compact);
