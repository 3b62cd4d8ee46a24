//! Reads one version of the table. Its pooling is with the [other launches that pool](crate::embedding::pooling).

use super::segments::Place;
use super::sight::Sight;
use crate::embedding::gather::gather_served;
use crate::embedding::index::{Entry, Index, RowHash};
use crate::embedding::lookup::Lookup;
use crate::embedding::quantized::Codes;
use crate::embedding::row::{Row, Shape};
use crate::embedding::table::{Arrays, TableView};
use crate::{Kernel, Ptr, Steps, Warp, entry};

/// How to read a [`TableView`] that is one version of a read-only table. The values of its pools are
/// lists of where their segments start.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Served {
    /// The version.
    pub sight: Sight,
    /// How vectors are kept.
    pub codes: Codes,
}

impl Served {
    /// A row's values, or null if it is not a real row.
    #[inline(always)]
    pub unsafe fn values(self, arrays: Arrays, shape: Shape, row: Row) -> Ptr<u8> {
        if !row.exists() {
            return Ptr::NULL;
        }
        // SAFETY: the version lists the segments of all its rows.
        unsafe { Place::of(row).values(arrays.values.cast(), self.codes.value_bytes(shape)) }
    }
}

/// A [`Lookup`] in such a version.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ServedLookup {
    /// The batch.
    pub lookup: Lookup,
    /// The version.
    pub served: Served,
}

impl Kernel for ServedLookup {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (Self { lookup, served }, table) = (self, &self.lookup.table);
        // SAFETY: the host's wrapper has sized the arrays for the batch.
        unsafe {
            lookup.sweep_with(
                warp,
                #[inline(always)]
                |tile, _, _, key| served.sight.probe(warp, table.index(), tile.slot.space, key).1,
                #[inline(always)]
                |space, row| served.values(table.arrays(space.pool), space.shape, row),
                #[inline(always)]
                |tile, space, first, row| {
                    if let Some(to) = lookup.round_output::<W>(tile, first) {
                        let values = served.values(table.arrays(space.pool), space.shape, row);
                        gather_served(warp, (space.shape, served.codes), values, to);
                    }
                },
            );
        }
    }
}

/// Lists a version's entries in a range of index slots, in no fixed order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct List {
    /// The index.
    pub index: Index,
    /// Receives the entries: room for `len`.
    pub entries: Ptr<Entry>,
    /// Receives their number; zero before the launch.
    pub count: Ptr<u32>,
    /// The first slot.
    pub start: u64,
    /// The number of slots.
    pub len: u32,
    /// The version.
    pub sight: Sight,
}

impl Kernel for List {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for first in warp.tiles(self.len) {
            let at = first + warp.lane();
            // SAFETY: the range lies in the index, and the list has room for all of it.
            unsafe {
                let slot = self.start + u64::from(at.min(self.len - 1));
                let entry = self.sight.entry_at(self.index, slot).filter(|_| at < self.len);
                let to = warp.take(self.count, entry.is_some());
                if let Some(entry) = entry {
                    self.entries.at(to).store16(entry);
                }
            }
        }
    }
}

/// Adds up a hash of each key with its values, in a range of index slots.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Digest {
    /// The table.
    pub table: TableView,
    /// The version.
    pub served: Served,
    /// Is added to.
    pub sum: Ptr<u64>,
    /// The first slot.
    pub start: u64,
    /// The number of slots.
    pub len: u32,
}

impl Kernel for Digest {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (Self { table, served, .. }, mut sum) = (self, 0_u64);
        // SAFETY: the range lies in the index, and the version's entries name real spaces and rows.
        unsafe {
            for at in warp.items(self.len) {
                let slot = self.start + u64::from(at);
                let Some(entry) = served.sight.entry_at(table.index(), slot) else { continue };
                let (space, mut hash) = (table.spaces.read(entry.space), RowHash::of_key(entry));
                let values = served.values(table.arrays(space.pool), space.shape, entry.row);
                for column in Steps::new(0, space.shape.width(), 1) {
                    hash.add(served.codes.column(space.shape, values, column).to_bits());
                }
                sum = sum.wrapping_add(hash.0);
            }
            if sum != 0 {
                self.sum.fetch_add(sum);
            }
        }
    }
}

entry!(serve: serving_lookup [registers: 64] => ServedLookup, serving_list => List, serving_digest => Digest);
