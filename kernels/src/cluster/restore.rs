//! Gives each position the row that a shard sent for its key.
//!
//! Rows travel in the order of the [partition](super::partition). A table's kernels want the rows
//! of one dim together, so where there are several dims, [`Repack`] moves them between the orders.

use bytemuck::{Pod, Zeroable};

use crate::embedding::batch::Batch;
use crate::embedding::gather::gather;
use crate::embedding::row::{Numbers, Row};
use crate::embedding::table::TableView;
use crate::{Kernel, Ptr, Warp, entry, field};

/// The distinct keys of one slot that one shard owns. There is at least one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    /// Where their rows start in travelling order, in elements.
    pub sent: u64,
    /// Where they start in the order of the pools.
    pub pooled: u64,
    /// The place of the first among the distinct keys.
    pub place: u32,
    /// Its row in its pool.
    pub row: u32,
}

/// All segments, in travelling order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Segments {
    /// `len` segments.
    pub list: Ptr<Segment>,
    /// Zero if there is one dim, when the two orders are the same.
    pub len: u32,
}

/// Finds each position's row, and copies it out.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Restore {
    /// A table whose pools are the rows that the shards sent.
    pub table: TableView,
    /// The slots.
    pub batch: Batch,
    /// The partition's leaders.
    pub leaders: Ptr<u32>,
    /// The partition's places.
    pub places: Ptr<u32>,
    /// The partition's segments.
    pub segments: Segments,
    /// Receives each position's row.
    pub rows: Ptr<Row>,
    /// Null, or for each distinct key whether its shard has it. The others get no row.
    pub stored: Ptr<u8>,
    /// Null, or receives for each position whether it has a row.
    pub found: Ptr<u8>,
    /// Null, or receives the rows' values, laid out as the slots say.
    pub output: Numbers,
}

impl Restore {
    #[inline(always)]
    unsafe fn find(&self, position: u32) -> Row {
        // SAFETY: a leader has a place, and the first segment starts at place 0.
        unsafe {
            let mut row = Row(self.leaders.read(position));
            if row.exists() {
                row = Row(self.places.read(row.0));
            }
            if row.exists() && !self.stored.is_null() && self.stored.read(row.0) == 0 {
                row = Row::MISSING;
            }
            if !self.found.is_null() {
                self.found.write(position, row.exists().into());
            }
            let Segments { list, len } = self.segments;
            if row.exists() && len > 0 {
                let segment =
                    list.read(list.partition_point(len, |s| field!(s, place).get() <= row.0) - 1);
                row = Row(segment.row + (row.0 - segment.place));
            }
            self.rows.write(position, row);
            row
        }
    }
}

/// A [`Restore`] without an output, or whose output is [aligned](crate::embedding::gather::is_aligned).
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AlignedRestore(pub Restore);

impl Kernel for Restore {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper gives the arrays of one route, sized for the batch.
        unsafe { self.sweep::<W, false>(warp) }
    }
}

impl Kernel for AlignedRestore {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper gives the arrays of one route, and has checked the output's
        // alignment.
        unsafe { self.0.sweep::<W, true>(warp) }
    }
}

impl Restore {
    #[inline(always)]
    unsafe fn sweep<W: Warp, const ALIGNED: bool>(&self, warp: W) {
        // SAFETY: the host's wrapper sizes each array as its field says; the output has a row for each
        // position of a slot.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let space = self.table.spaces.read(tile.slot.space);
                    let arrays = self.table.arrays(space.pool);
                    for first in tile.rounds::<W>() {
                        let position = first + warp.lane();
                        let row =
                            if position < tile.end { self.find(position) } else { Row::MISSING };
                        if !self.output.start.is_null() {
                            let to = self.output.skip(tile.slot.offset_of(first - tile.slot.start));
                            let count = (tile.end - first).min(W::LANES);
                            gather::<W, ALIGNED>(warp, arrays, space.shape, row, count, to);
                        }
                    }
                },
            );
        }
    }
}

/// Copies rows from one order to the other.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Repack {
    /// At least one.
    pub segments: Segments,
    /// The rows in travelling order.
    pub sent: Ptr<f32>,
    /// The rows in the order of the pools.
    pub pooled: Ptr<f32>,
    /// The elements of `sent`.
    pub len: u64,
    /// Whether `pooled` is read and `sent` written.
    pub is_leaving: bool,
}

impl Kernel for Repack {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Segments { list, len } = self.segments;
        // SAFETY: the segments tile `sent` from its start, and each has as much room in `pooled`.
        warp.for_each_long(self.len, |at| unsafe {
            let segment = list.read(list.partition_point(len, |s| field!(s, sent).get() <= at) - 1);
            let (sent, pooled) =
                (self.sent.at(at), self.pooled.at(segment.pooled + (at - segment.sent)));
            if self.is_leaving { sent.set(pooled.get()) } else { pooled.set(sent.get()) }
        });
    }
}

entry!(route:
    cluster_restore => Restore,
    cluster_restore_aligned => AlignedRestore,
    cluster_repack => Repack,
);
