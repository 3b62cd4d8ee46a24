//! The cells in which a mini-batch labels vertices at cut-off times.

use bytemuck::Zeroable;
use warpstore_kernels::Ptr;
use warpstore_kernels::first::FirstSet;
use warpstore_kernels::graph::NO_SET;
use warpstore_kernels::graph::column::{Column, Len};
use warpstore_kernels::graph::label::Marks;
use warpstore_kernels::graph::timed::{ClaimTimed, TimedList};

use crate::device::{Call, Span, SpanMut};
use crate::ops::limits::batch_len;
use crate::ops::unique::vacant_set;
use crate::{MAX_BATCH, Result};

/// More than any label, since a batch has fewer nodes.
const FLOOR: u32 = MAX_BATCH as u32 + 1;

/// The node of each label, and a hash set of the labels. Both lie in a call's temporaries, and grow.
pub(super) struct TimedSet<'a> {
    vertices: Span<'a, u32>,
    cutoffs: Span<'a, i64>,
    set: FirstSet,
}

impl<'a> TimedSet<'a> {
    pub fn new() -> Self {
        Self { vertices: Span::default(), cutoffs: Span::default(), set: NO_SET }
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
        // A warp waits for its longest probe, and each step of one is a miss in the cache.
        let set = vacant_set(call, call.temporary(3 * room + 1)?)?;
        *self = Self { vertices: vertices.into_span(), cutoffs: cutoffs.into_span(), set };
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
        Ok(Marks { cells: set.cells, floor: FLOOR, repeats: Ptr::NULL, ..Marks::zeroed() })
    }
}
