//! Writes to entries that exist. Where a key repeats, an election picks the position that writes.

use super::values::Values;
use super::{Keys, Receipt, Table};
use crate::fault::{FaultKind, Faults};
use crate::first::{FirstSet, VACANT};
use crate::hash::splitmix64;
use crate::slots::NO_SLOT;
use crate::{Kernel, Ptr, Warp, entry};

/// The row of a key that a pooled map lacks.
pub const NO_ROW: u64 = u64::MAX;

/// Lets the launches after an insert end at once if all its keys were new and distinct.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Gate {
    /// The gate is open if this is null or holds `ticket`.
    pub word: Ptr<u64>,
    /// A number that no earlier insert had, which saves closing the gate.
    pub ticket: u64,
}

impl Gate {
    /// A gate that is always open.
    pub const OPEN: Self = Self { word: Ptr::NULL, ticket: 0 };

    #[inline(always)]
    unsafe fn is_open(self) -> bool {
        // SAFETY: the caller's contract.
        self.word.is_null() || unsafe { self.word.get() } == self.ticket
    }
}

/// The position of a repeated key that wins an election.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Winner {
    /// The lowest.
    First,
    /// The highest.
    Last,
}

/// The choice of one position for each distinct key: [`Vacate`], then [`Vote`].
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Election {
    /// The batch.
    pub keys: Keys,
    /// More cells than there are keys.
    pub set: FirstSet,
    /// Whether the election is held.
    pub gate: Gate,
    /// Who wins.
    pub winner: Winner,
}

impl Election {
    /// Maps positions to places, of which the lowest wins, and back.
    #[inline(always)]
    fn mirror(self, at: u32) -> u32 {
        if self.winner == Winner::First { at } else { self.keys.len - 1 - at }
    }

    /// Enters a position, and returns its key's cell. Entering it again changes nothing.
    #[inline(always)]
    unsafe fn enter(self, position: u32) -> Ptr<u32> {
        // SAFETY: the caller's position, and every place in the set, is in the batch.
        unsafe {
            let key = self.keys.read(position);
            let same = |place| self.keys.read(self.mirror(place)) == key;
            self.set.cells.at(self.set.claim(splitmix64(key), self.mirror(position), same).0)
        }
    }

    /// Whether a position has won, in a launch after the vote.
    #[inline(always)]
    pub(super) unsafe fn has_won(self, position: u32) -> bool {
        // SAFETY: the caller's position is in the batch.
        unsafe { self.enter(position).load() == self.mirror(position) }
    }
}

/// Empties an election's set.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Vacate(pub Election);

impl Kernel for Vacate {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Election { set, gate, .. } = self.0;
        // SAFETY: the set has `len` cells.
        unsafe {
            if gate.is_open() {
                warp.items(set.len).for_each(|cell| set.cells.write(cell, VACANT));
            }
        }
    }
}

/// Enters every position in an election.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Vote(pub Election);

impl Kernel for Vote {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: every place is in the batch.
        unsafe {
            if self.0.gate.is_open() {
                // Likely winners go first, so that the others need no atomic.
                for place in warp.items(self.0.keys.len) {
                    self.0.enter(self.0.mirror(place));
                }
            }
        }
    }
}

/// What a key that the map lacks means.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Miss {
    /// Nothing: it is skipped.
    Skipped,
    /// The insert before had no room for it.
    Refused,
}

/// Delivers the value of each winner of an election. Where the first position wins, the others
/// are reported as duplicates; where the last does, they are overwritten by design.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Update {
    /// The map.
    pub table: Table,
    /// An election that has been held.
    pub election: Election,
    /// Null, or the rows to update. Then the election's keys are row numbers or [`NO_ROW`].
    pub pool: Ptr<u8>,
    /// The values.
    pub values: Values,
    /// Where faults go.
    pub faults: Faults,
    /// Sent whether or not the gate is open.
    pub receipt: Receipt,
    /// What a miss means, without a pool.
    pub miss: Miss,
}

impl Kernel for Update {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Election { keys, gate, .. } = self.election;
        // SAFETY: only positions in the batch get a destination, and no two the same one.
        unsafe {
            self.receipt.send(warp, self.table);
            if !gate.is_open() {
                return;
            }
            for tile in warp.tiles(keys.len) {
                let position = tile + warp.lane();
                let to = if position < keys.len { self.destination(position) } else { Ptr::NULL };
                self.values.deliver(warp, position, to);
            }
        }
    }
}

impl Update {
    /// Where the position's value goes, or null.
    #[inline(always)]
    unsafe fn destination(&self, position: u32) -> Ptr<u8> {
        // SAFETY: the position is in the batch.
        unsafe {
            let key = self.election.keys.read(position);
            let to = if self.pool.is_null() {
                let index = self.table.locate(key);
                if index == NO_SLOT {
                    if self.miss == Miss::Refused {
                        self.faults.record(FaultKind::NoRoom, position);
                    }
                    return Ptr::NULL;
                }
                self.table.slots.slot(index).at(1_u32).cast()
            } else if key == NO_ROW {
                self.faults.record(FaultKind::MissingKey, position);
                return Ptr::NULL;
            } else {
                self.values.transfer.nth(self.pool, key)
            };
            if self.election.has_won(position) {
                return to;
            }
            if self.election.winner == Winner::First {
                self.faults.record(FaultKind::DuplicateKey, position);
            }
        }
        Ptr::NULL
    }
}

entry!(map: map_vacate => Vacate, map_vote => Vote, map_update => Update);
