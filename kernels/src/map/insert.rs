//! Adds keys.
//!
//! The lane that adds a key also writes its value, which is all that a batch of new, distinct keys
//! needs. A lane that finds its key present opens the [`Gate`] instead, and an
//! [update](super::update) then gives every key of the batch its last value.

use super::update::{Election, Gate};
use super::values::Values;
use super::{Approach, Keys, Table};
use crate::{Kernel, Ptr, Warp, entry};

/// How many of a lane's claims met their key. Counting these, and not the others, spares a batch
/// of new keys any atomic on the length.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally(pub u32);

impl Tally {
    /// Claims the key, and returns where its value goes if that added it.
    #[inline(always)]
    pub unsafe fn claim(&mut self, table: Table, key: u64, approach: Approach) -> Ptr<u64> {
        // SAFETY: the caller's contract.
        let value = unsafe { table.claim(key, approach) };
        self.0 += u32::from(value.is_null());
        value
    }

    /// The sum over the warp. A collective.
    #[inline(always)]
    pub fn sum(self, warp: impl Warp) -> u32 {
        if warp.any(self.0 > 0) { warp.prefix_sum(self.0).1 } else { 0 }
    }

    /// Adds `claims` to the length once for the launch, takes off those that met their key, and
    /// opens the gate if any did. A collective.
    #[inline(always)]
    pub unsafe fn publish(self, warp: impl Warp, table: Table, gate: Gate, claims: u32) {
        let met = self.sum(warp);
        // SAFETY: the caller's contract.
        unsafe {
            if warp.is_first() {
                table.len.fetch_add(claims.into());
            }
            if warp.lane() == 0 && met > 0 {
                table.len.fetch_add(u64::from(met).wrapping_neg());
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
    /// How many positions claim their key: all, or with `ranks` this many of the flagged ones.
    pub claims: u32,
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
                    to = tally.claim(self.table, self.keys.read(position), Approach::ReadFirst);
                }
                self.values.deliver(warp, position, to.cast());
            }
            tally.publish(warp, self.table, self.gate, self.claims);
        }
    }
}

impl Claim {
    #[inline(always)]
    unsafe fn admits(&self, position: u32) -> bool {
        // SAFETY: there is a rank for each position, and one more.
        self.ranks.is_null()
            || unsafe { self.ranks.read(position) < self.ranks.read(position + 1).min(self.claims) }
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

entry!(map: map_claim => Claim, map_flag_new => FlagNew);
