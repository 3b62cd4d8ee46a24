//! Sets that find the first position of each distinct item of a batch.

use warpstore_kernels::first::FirstSet;

use crate::Result;
use crate::device::{Call, SpanMut};

/// The cells of a set for `items` items, at most [`MAX_BATCH`](crate::MAX_BATCH).
///
/// Distinct items fill it to two thirds at most. A small batch takes as long as its longest probe,
/// so it gets more room.
pub fn set_cells(items: usize) -> usize {
    (items + items / 2).max((4 * items).min(1 << 21)) + 1
}

/// The set in `cells`, which a kernel is yet to vacate.
pub(super) fn set_in(mut cells: SpanMut<u32>) -> FirstSet {
    FirstSet { cells: cells.ptr(), len: cells.len() as u32 }
}

/// A vacant set in `cells`.
pub(super) fn vacant_set(call: &Call, mut cells: SpanMut<u32>) -> Result<FirstSet> {
    call.fill(cells.reborrow(), 0xff).map(|()| set_in(cells))
}
