//! The cells in which a mini-batch labels vertices at cut-off times.

use std::ops::Range;

use bytemuck::Zeroable;
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::NO_SET;
use warpstore_kernels::graph::column::{Column, Len};
use warpstore_kernels::graph::label::Marks;
use warpstore_kernels::graph::regions::{FindRegions, Regions};
use warpstore_kernels::graph::timed::{ClaimTimed, TimedCells, TimedList};

use crate::device::{Call, Span, SpanMut};
use crate::ops::limits::batch_len;
use crate::ops::unique::{set_cells, set_in, vacant_set};
use crate::{MAX_BATCH, Result};

/// More than any label, since a batch has fewer nodes.
const FLOOR: u32 = MAX_BATCH as u32 + 1;
/// A set for this many nodes gets regions. A smaller one stays in an H100's L2 cache, and for a larger
/// one the cells would be too many.
const WITH_REGIONS: Range<usize> = 3 << 20..1 << 28;
const NO_REGIONS: Regions =
    Regions { cutoffs: Ptr::NULL, set: NO_SET, regions: Ptr::NULL, len: 0, places: 0 };

/// The node of each label, and a hash set of the labels. Both lie in a call's temporaries, and grow.
pub(super) struct TimedSet<'a> {
    vertices: Span<'a, u32>,
    cutoffs: Span<'a, i64>,
    set: TimedCells,
    /// The cut-offs of the batch's seeds of all types.
    seeds: Span<'a, i64>,
}

impl<'a> TimedSet<'a> {
    pub fn new(seeds: Span<'a, i64>) -> Self {
        let set = TimedCells { set: NO_SET, regions: NO_REGIONS };
        Self { vertices: Span::default(), cutoffs: Span::default(), set, seeds }
    }

    pub fn nodes(&self) -> TimedList {
        TimedList {
            vertices: self.vertices.ptr(),
            rows: Column::IDENTITY,
            cutoffs: self.cutoffs.ptr(),
        }
    }

    /// Makes room for `room` labels. The arrays of the old nodes stay as they are.
    ///
    /// # Safety
    /// `count` must be the number of labels so far.
    pub unsafe fn reserve(&mut self, call: &'a Call, count: Len, room: usize) -> Result<()> {
        let old = self.vertices.len();
        if batch_len("the number of nodes", room)? as usize <= old {
            return Ok(());
        }
        let room = room.max(2 * old).min(MAX_BATCH);
        let (mut vertices, mut cutoffs): (SpanMut<u32>, SpanMut<i64>) =
            (call.temporary(room)?, call.temporary(room)?);
        call.copy(self.vertices, vertices.reborrow().slice(0..old))?;
        call.copy(self.cutoffs, cutoffs.reborrow().slice(0..old))?;
        let set = self.vacant_cells(call, room)?;
        *self = Self { vertices: vertices.into_span(), cutoffs: cutoffs.into_span(), set, ..*self };
        let (nodes, cells) = (self.nodes(), Column::IDENTITY);
        // SAFETY: the labels' nodes are distinct, so each takes a vacant cell and leaves its label there.
        unsafe {
            call.stream()
                .launch(ClaimTimed { set, nodes, found: nodes, cells, len: count, floor: 0 }, old)
        }
    }

    /// Writes the cell of each of `len` positions, and offers it that position in the returned marks.
    ///
    /// # Safety
    /// `found` must have those positions. `cells` must have room for them, and so must the set beside
    /// its labels. Earlier offers must have become labels.
    pub unsafe fn offer(
        &self,
        call: &Call,
        found: TimedList,
        len: Len,
        mut cells: SpanMut<u32>,
    ) -> Result<Marks> {
        let (set, nodes, room) = (self.set, self.nodes(), cells.len());
        let kernel =
            ClaimTimed { set, nodes, found, cells: Column::of(cells.ptr()), len, floor: FLOOR };
        // SAFETY: our caller vouches for the positions and the room.
        unsafe { call.stream().launch(kernel, room)? };
        Ok(Marks { cells: set.set.cells, floor: FLOOR, repeats: Ptr::NULL, ..Marks::zeroed() })
    }

    fn vacant_cells(&self, call: &'a Call, room: usize) -> Result<TimedCells> {
        let (seeds, bucket) = (self.seeds.len(), TimedCells::BUCKET as usize);
        // The buckets are half full at most, if all seeds are alike.
        let places =
            if WITH_REGIONS.contains(&room) && seeds > 0 { 2 * room / bucket / seeds } else { 0 };
        let spare = set_cells(room).next_multiple_of(bucket);
        let mut cells = call.temporary(spare + bucket * places * seeds)?;
        call.fill(cells.reborrow(), 0xff)?;
        let set = set_in(cells.take(spare));
        if places == 0 {
            return Ok(TimedCells { set, regions: NO_REGIONS });
        }
        let regions = Regions {
            cutoffs: self.seeds.ptr(),
            set: vacant_set(call, call.temporary(set_cells(seeds))?)?,
            regions: call.temporary(seeds)?.ptr(),
            len: seeds as u32,
            places: places as u32,
        };
        let counts = call.zeros(set_cells(seeds) / 2 + 1)?.ptr().cast();
        for to_place in [false, true] {
            // SAFETY: each seed has a cut-off and room for a region, and each cell and the total a zero.
            unsafe { call.stream().launch(FindRegions { regions, counts, to_place }, seeds)? };
        }
        Ok(TimedCells { set, regions })
    }
}
