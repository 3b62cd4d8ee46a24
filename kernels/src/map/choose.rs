//! Chooses one position of each distinct key of a batch: [`ClearChoice`], then [`Choose`].

use super::Keys;
use crate::first::{FirstSet, VACANT};
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Warp, entry};

/// Lets the launches after an insert end at once if all its keys were new and distinct.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Condition {
    /// The condition holds if this is null or points at `value`.
    pub word: Ptr<u64>,
    /// A number that no earlier insert had, so that the word needs no resetting.
    pub value: u64,
}

impl Condition {
    /// The condition that always holds.
    pub const ALWAYS: Self = Self { word: Ptr::NULL, value: 0 };

    #[inline(always)]
    pub(super) unsafe fn holds(self) -> bool {
        // SAFETY: a word that is given is live, and was written by an earlier launch.
        self.word.is_null() || unsafe { self.word.get() } == self.value
    }
}

/// The position of a repeated key that is chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Keep {
    /// The lowest.
    First,
    /// The highest.
    Last,
}

/// One position for each distinct key of a batch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Choice {
    /// The batch.
    pub keys: Keys,
    /// More cells than there are keys.
    pub set: FirstSet,
    /// Whether the choice is made at all.
    pub condition: Condition,
    /// Which position.
    pub keep: Keep,
}

impl Choice {
    /// Turns a position into its rank, of which the set keeps the lowest, and a rank back.
    #[inline(always)]
    fn rank(self, at: u32) -> u32 {
        if self.keep == Keep::First { at } else { self.keys.len - 1 - at }
    }

    /// Whether a position is the chosen one of its key, in a launch after [`Choose`].
    #[inline(always)]
    pub(super) unsafe fn is_chosen(self, position: u32) -> bool {
        // Looking for the rank itself, and not for its key, reads no other key of the batch.
        let is_own = |rank| rank == self.rank(position);
        // SAFETY: the caller's position is in the batch, and the set is no longer changing.
        unsafe { self.set.find(splitmix64(self.keys.read(position)), is_own) != VACANT }
    }

    /// The chosen position of the key at `position`, in a launch after [`Choose`].
    #[inline(always)]
    pub(super) unsafe fn chosen_for(self, position: u32) -> u32 {
        // SAFETY: the caller's position, and every rank in the set, is in the batch.
        unsafe {
            let key = self.keys.read(position);
            self.rank(self.set.find(splitmix64(key), |rank| self.keys.read(self.rank(rank)) == key))
        }
    }
}

/// Empties a choice's set.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ClearChoice(pub Choice);

impl Kernel for ClearChoice {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Choice { set, condition, .. } = self.0;
        // SAFETY: the set has `len` cells.
        unsafe {
            if condition.holds() {
                warp.items(set.len).for_each(|cell| set.cells.write(cell, VACANT));
            }
        }
    }
}

/// Enters every position in a choice's set.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Choose(pub Choice);

impl Kernel for Choose {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let choice = self.0;
        // SAFETY: every rank, here and in the set, is in the batch.
        unsafe {
            if !choice.condition.holds() {
                return;
            }
            // Low ranks go first, so that the others need no atomic.
            for rank in warp.items(choice.keys.len) {
                let key = choice.keys.read(choice.rank(rank));
                let same = |other| choice.keys.read(choice.rank(other)) == key;
                choice.set.claim(splitmix64(key), rank, same);
            }
        }
    }
}

entry!(map: map_clear_choice => ClearChoice, map_choose => Choose);
