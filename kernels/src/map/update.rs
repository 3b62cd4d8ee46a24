//! Overwrites entries that exist, or the rows of a pool.

use super::choose::Choice;
use super::values::{Transfer, Values};
use super::{Keys, MapView};
use crate::fault::{FaultKind, Faults};
use crate::slots::NO_SLOT;
use crate::{Kernel, Ptr, Warp, entry};

/// The row of a key that a pooled map lacks.
pub const NO_ROW: u64 = u64::MAX;

/// What a key that the map lacks means.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Miss {
    /// Nothing: it is skipped.
    Skipped,
    /// The insert before had no room for it.
    NoRoom,
    /// The caller expected it to be there.
    MissingKey,
}

/// Where the values of a batch go.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Targets {
    /// The map.
    pub map: MapView,
    /// Null for the map's own values. Otherwise the batch's keys are numbers of these rows, or
    /// [`NO_ROW`].
    pub pool: Ptr<u8>,
    /// Where misses are reported.
    pub faults: Faults,
    /// How they are reported.
    pub miss: Miss,
}

impl Targets {
    /// The value or row of a key, or null.
    #[inline(always)]
    pub(super) unsafe fn find(self, key: u64, transfer: Transfer) -> Ptr<u8> {
        if !self.pool.is_null() {
            return if key == NO_ROW { Ptr::NULL } else { transfer.nth(self.pool, key) };
        }
        // SAFETY: the map is live, and no lane is adding or moving keys.
        match unsafe { self.map.locate(key) } {
            NO_SLOT => Ptr::NULL,
            index => self.map.slots.slot(index).at(1_u32).cast(),
        }
    }

    /// As [`find`](Targets::find) for the key at a position, and reports a miss.
    #[inline(always)]
    pub(super) unsafe fn require(self, keys: Keys, position: u32, transfer: Transfer) -> Ptr<u8> {
        // SAFETY: the caller's position is in the batch, and there is a record for every fault.
        unsafe {
            let to = self.find(keys.read(position), transfer);
            match self.miss {
                Miss::NoRoom if to.is_null() => self.faults.record(FaultKind::NoRoom, position),
                Miss::MissingKey if to.is_null() => {
                    self.faults.record(FaultKind::MissingKey, position)
                }
                _ => {}
            }
            to
        }
    }
}

/// Copies the value of each chosen position to its target. It reports the map's length whether or
/// not the choice's condition holds.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Overwrite {
    /// Where the values go.
    pub targets: Targets,
    /// A choice that has been made, if its condition holds.
    pub choice: Choice,
    /// The values.
    pub values: Values,
}

impl Kernel for Overwrite {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { targets, choice, values } = *self;
        // SAFETY: only positions in the batch get a destination, and no two the same one.
        unsafe {
            targets.map.report_len(warp);
            if !choice.condition.holds() {
                return;
            }
            for tile in warp.tiles(choice.keys.len) {
                let (position, mut to) = (tile + warp.lane(), Ptr::NULL);
                if position < choice.keys.len {
                    to = targets.require(choice.keys, position, values.transfer);
                    if !to.is_null() && !choice.is_chosen(position) {
                        to = Ptr::NULL;
                    }
                }
                values.deliver(warp, position, to);
            }
        }
    }
}

entry!(map: map_overwrite => Overwrite);
