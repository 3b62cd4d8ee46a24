//! The kernels of an eviction that go to the table.

use super::{Rank, is_up_to};
use crate::embedding::batch::Batch;
use crate::embedding::index::Entry;
use crate::embedding::row::Row;
use crate::embedding::table::TableView;
use crate::embedding::usage::Usage;
use crate::slots::NO_SLOT;
use crate::{Kernel, Ptr, Warp, entry, field};

/// Marks the stored keys of a batch as skipped.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Spare {
    /// The table.
    pub table: TableView,
    /// The slots of the batch.
    pub batch: Batch,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// Null, or the row that each position once had. Then those that had none do not count.
    pub rows: Ptr<Row>,
    /// A byte for each index slot.
    pub skip_mask: Ptr<u8>,
}

impl Kernel for Spare {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper sizes each array as its field says. The mask is written by whole
        // words, atomically, since a key may be at several positions.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for position in tile.positions(warp).filter(|&at| tile.has_key(at)) {
                        if !self.rows.is_null() && !self.rows.read(position).exists() {
                            continue;
                        }
                        let key = self.keys.read(position);
                        let slot = self.table.index().find(tile.slot.space, key).0;
                        if slot == NO_SLOT {
                            continue;
                        }
                        let (word, bit) = (self.skip_mask.cast::<u32>().at(slot / 4), slot % 4 * 8);
                        let mut seen = word.load();
                        while seen >> bit & 1 == 0 {
                            seen = word.compare_swap(seen, seen | 1 << bit);
                        }
                    }
                },
            );
        }
    }
}

/// The quantity of a [`Rank`].
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Order {
    /// Zero, so that no row is read.
    Key,
    /// The occurrences of the key in pushes. Rows must have a [`Usage`].
    Count,
    /// How late the row's latest use was. Likewise.
    Recency,
}

/// Appends the ranks up to `last` of the rows in a range of index slots, in no fixed order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Nominate {
    /// The table.
    pub table: TableView,
    /// Null, or for each slot of the index whether to pass over it.
    pub skip_mask: Ptr<u8>,
    /// The list, with room for every row of the range.
    pub ranks: Ptr<Rank>,
    /// Its length.
    pub listed: Ptr<u32>,
    /// Null, or a weight for each key space.
    pub weights: Ptr<u32>,
    /// Adds up the weights of the frozen rows.
    pub frozen: Ptr<u64>,
    /// The highest rank to list.
    pub last: Rank,
    /// The first slot.
    pub start: u64,
    /// The number of slots.
    pub len: u32,
    /// What rows are ranked by.
    pub order: Order,
}

impl Kernel for Nominate {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let mut frozen = 0;
        for first in warp.tiles(self.len) {
            let at = first + warp.lane();
            // SAFETY: the range lies in the index, and the counter gives each place to one lane.
            unsafe {
                let slot = self.start + u64::from(at);
                let rank = if at < self.len { self.rank(slot, &mut frozen) } else { None };
                let rank = rank.filter(|&rank| is_up_to(rank, self.last));
                let to = warp.take(self.listed, rank.is_some());
                if let Some(rank) = rank {
                    self.ranks.write(to, rank);
                }
            }
        }
        if frozen > 0 {
            // SAFETY: the sum is one word, which this launch uses only atomically.
            unsafe { self.frozen.fetch_add(frozen) };
        }
    }
}

impl Nominate {
    /// The rank of a slot's row, if it has one that may go. A frozen row adds its weight to `frozen`.
    #[inline(always)]
    unsafe fn rank(&self, slot: u64, frozen: &mut u64) -> Option<Rank> {
        // SAFETY: the caller's slot exists. An occupied one names a real row, which has the quantity.
        unsafe {
            let entry = self.table.index().entry(slot);
            let is_skipped = || !self.skip_mask.is_null() && self.skip_mask.read(slot) != 0;
            if !may_go(&self.table, entry) {
                if entry.is_occupied() && !self.weights.is_null() {
                    *frozen += u64::from(self.weights.read(entry.space));
                }
                return None;
            }
            if is_skipped() {
                return None;
            }
            let quantity = match self.order {
                Order::Key => 0,
                Order::Count => usage(&self.table, entry).count(),
                Order::Recency => usage(&self.table, entry).recency(),
            };
            Some([quantity, entry.space.into(), entry.key])
        }
    }
}

/// Finds the index slots of the listed keys whose ranks are up to `last`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LocateRanked {
    /// The table.
    pub table: TableView,
    /// `len` ranks.
    pub ranks: Ptr<Rank>,
    /// Receives an index slot for each, or `NO_SLOT`.
    pub found: Ptr<u64>,
    /// The highest rank to find.
    pub last: Rank,
    /// The number of ranks.
    pub len: u32,
}

impl Kernel for LocateRanked {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: the host's wrapper gives a rank and a result for each item.
            unsafe {
                let rank = self.ranks.read(at);
                let slot = match is_up_to(rank, self.last) {
                    true => self.table.index().find(rank[1] as u32, rank[2]).0,
                    false => NO_SLOT,
                };
                self.found.write(at, slot);
            }
        }
    }
}

/// Lowers the occurrences of every row that could be evicted, down to zero. Rows must have a [`Usage`].
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Discount {
    /// The table.
    pub table: TableView,
    /// What each row loses.
    pub occurrences: u64,
}

impl Kernel for Discount {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: an occupied slot names a real row, which no other slot does.
        unsafe {
            let index = self.table.index();
            warp.for_each_long(
                index.len,
                #[inline(always)]
                |slot| {
                    let entry = index.entry(slot);
                    if may_go(&self.table, entry) {
                        let usage = usage(&self.table, entry);
                        usage.set_count(usage.count().saturating_sub(self.occurrences));
                    }
                },
            );
        }
    }
}

/// Whether a slot has a row that an eviction could take. Training would not bring back a frozen one.
#[inline(always)]
unsafe fn may_go(table: &TableView, entry: Entry) -> bool {
    // SAFETY: an occupied slot names a real key space.
    entry.is_occupied() && unsafe { field!(table.spaces.at(entry.space), is_frozen).get() == 0 }
}

#[inline(always)]
unsafe fn usage(table: &TableView, entry: Entry) -> Usage {
    // SAFETY: the caller's entry names a real key space.
    unsafe {
        let space = table.spaces.at(entry.space);
        Usage::of(table.arrays(field!(space, pool).get()), field!(space, shape).get(), entry.row)
    }
}

entry!(sweep:
    embedding_spare => Spare,
    embedding_nominate => Nominate,
    embedding_locate_ranked => LocateRanked,
    embedding_discount => Discount,
);
