//! Adds keys.
//!
//! The lane that adds a key also writes its value, which is all that a batch of new, distinct keys
//! needs. A lane that finds its key present opens the [`Gate`] instead, and an
//! [update](super::update) then gives every key of the batch its last value.

use super::update::{Election, Gate};
use super::values::Values;
use super::{Keys, Table};
use crate::{Kernel, Ptr, Warp, entry};

/// What a lane's claims have come to.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    added: u32,
    met: bool,
}

impl Tally {
    /// Claims the key, and returns where its value goes if that added it.
    #[inline(always)]
    pub unsafe fn claim(&mut self, table: Table, key: u64) -> Ptr<u64> {
        // SAFETY: the caller's contract.
        let value = unsafe { table.claim(key) };
        self.added += u32::from(!value.is_null());
        self.met |= value.is_null();
        value
    }

    /// Adds to the length, and opens the gate if a key was present. A collective.
    #[inline(always)]
    pub unsafe fn publish(self, warp: impl Warp, table: Table, gate: Gate) {
        let ((_, added), met) = (warp.prefix_sum(self.added), warp.any(self.met));
        // SAFETY: the caller's contract.
        unsafe {
            if warp.lane() == 0 && added > 0 {
                table.len.fetch_add(added.into());
            }
            if warp.lane() == 0 && met {
                gate.word.store(gate.ticket);
            }
        }
    }
}

/// Adds the keys that the map lacks. It must have room for them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Claim {
    /// The map.
    pub table: Table,
    /// The batch.
    pub keys: Keys,
    /// Its values.
    pub values: Values,
    /// Has a word.
    pub gate: Gate,
    /// Null, or the prefix sums of the flags of [`FlagNew`], with their total.
    pub ranks: Ptr<u32>,
    /// With `ranks`, how many of the flagged positions add their key. No other does.
    pub room: u32,
}

impl Kernel for Claim {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let mut tally = Tally::default();
        // SAFETY: only positions in the batch are read, and a claimed slot belongs to its lane.
        unsafe {
            for tile in warp.tiles(self.keys.len) {
                let (position, mut to) = (tile + warp.lane(), Ptr::NULL);
                if position < self.keys.len && self.admits(position) {
                    self.table.look_ahead::<W>(self.keys, position);
                    to = tally.claim(self.table, self.keys.read(position));
                }
                self.values.deliver(warp, position, to.cast());
            }
            tally.publish(warp, self.table, self.gate);
        }
    }
}

impl Claim {
    #[inline(always)]
    unsafe fn admits(&self, position: u32) -> bool {
        // SAFETY: there is a rank for each position, and one more.
        self.ranks.is_null()
            || unsafe { self.ranks.read(position) < self.ranks.read(position + 1).min(self.room) }
    }
}

/// Flags the first position of each key that the map lacks.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FlagNew {
    /// The map.
    pub table: Table,
    /// An election that first positions have won.
    pub election: Election,
    /// Gets 0 or 1 for each key.
    pub flags: Ptr<u32>,
}

impl Kernel for FlagNew {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let keys = self.election.keys;
        for position in warp.items(keys.len) {
            // SAFETY: the position is in the batch.
            unsafe {
                self.table.look_ahead::<W>(keys, position);
                let absent = self.table.find(keys.read(position)).0.is_null();
                self.flags.write(position, u32::from(absent && self.election.has_won(position)));
            }
        }
    }
}

entry!(map_claim => Claim, map_flag_new => FlagNew);
