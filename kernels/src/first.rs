//! Finds the first position of each distinct item of a batch.

use crate::{Ptr, hash::reduce};

/// A cell that holds no position.
pub const VACANT: u32 = u32::MAX;

/// A hash set of positions, in which two positions are equal when their items are.
///
/// Items are compared through the batch, so no value is reserved, and four-byte cells mostly stay
/// in L2. Each cell ends up with the lowest position of its item, however the lanes race.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FirstSet {
    /// `len` cells, [`VACANT`] before the first claim.
    pub cells: Ptr<u32>,
    /// More than the number of distinct items.
    pub len: u32,
}

impl FirstSet {
    /// Enters `position`, whose item has `hash` and equals the item at any position for which
    /// `same` is true. Returns the item's cell, and whether this call was the one to occupy it.
    #[inline(always)]
    pub unsafe fn claim(self, hash: u64, position: u32, same: impl Fn(u32) -> bool) -> (u32, bool) {
        let mut index = reduce(hash, self.len.into()) as u32;
        for _ in 0..self.len {
            let cell = self.cells.at(index);
            // SAFETY: `index < len`.
            unsafe {
                // Reading first spares a hot item's cell a queue of atomics.
                let mut holder = cell.load();
                if holder == VACANT {
                    holder = cell.compare_swap(VACANT, position);
                    if holder == VACANT {
                        return (index, true);
                    }
                }
                if same(holder) {
                    if position < holder {
                        cell.fetch_min(position);
                    }
                    break;
                }
            }
            index = if index + 1 == self.len { 0 } else { index + 1 };
        }
        (index, false)
    }

    /// The position of the item with `hash` for which `same` is true, or [`VACANT`]. No lane may be
    /// claiming.
    #[inline(always)]
    pub unsafe fn find(self, hash: u64, same: impl Fn(u32) -> bool) -> u32 {
        let mut index = reduce(hash, self.len.into()) as u32;
        for _ in 0..self.len {
            // SAFETY: `index < len`.
            let holder = unsafe { self.cells.read(index) };
            if holder == VACANT || same(holder) {
                return holder;
            }
            index = if index + 1 == self.len { 0 } else { index + 1 };
        }
        VACANT
    }
}
