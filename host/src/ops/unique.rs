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

/// Distinct keys on the host, in first-appearance order.
#[derive(Clone, Default)]
pub struct DistinctKeys {
    keys: Vec<u64>,
    seen: foldhash::HashSet<u64>,
}

/// A part of [`DistinctKeys`].
#[derive(Clone, Copy, Default)]
pub struct DistinctSlice<'a>(&'a [u64]);

impl DistinctKeys {
    /// Makes room for this many keys in all.
    pub fn reserve(&mut self, total: usize) {
        self.seen.reserve(total.saturating_sub(self.seen.len()));
    }

    pub fn extend(&mut self, keys: impl Iterator<Item = u64>) {
        self.keys.extend(keys.filter(|&key| self.seen.insert(key)));
    }

    pub fn truncate(&mut self, len: usize) {
        self.keys.drain(len..).for_each(|key| _ = self.seen.remove(&key));
    }

    pub fn as_slice(&self) -> DistinctSlice<'_> {
        DistinctSlice(&self.keys)
    }
}

impl DistinctSlice<'_> {
    /// Splits off up to `len` keys.
    pub fn take(&mut self, len: usize) -> Self {
        Self(self.0.split_off(..len.min(self.0.len())).expect("there are that many"))
    }
}

impl std::ops::Deref for DistinctSlice<'_> {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        self.0
    }
}
