//! The index from (key space, key) to row.
//!
//! A slot is `[space << 32 | row, key]`. Vacancy is marked in the first word, so no key is reserved.

use bytemuck::{Pod, Zeroable};

use super::row::Row;
use crate::slots::{Identity, Slots};
use crate::{Kernel, Ptr, Warp, entry};

/// The index of a table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Index {
    /// Two words for each slot.
    pub words: Ptr<u64>,
    /// The number of slots.
    pub len: u64,
}

/// The contents of an occupied slot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// The row.
    pub row: Row,
    /// The key space.
    pub space: u32,
    /// The key.
    pub key: u64,
}

impl Entry {
    /// Whether the slot that this was read from is occupied.
    #[inline(always)]
    pub fn is_occupied(self) -> bool {
        self.space != u32::MAX
    }
}

/// A space and a key in 64 bits, for hashing.
#[inline(always)]
pub fn fold(space: u32, key: u64) -> u64 {
    key.wrapping_add(u64::from(space).wrapping_mul(0xa076_1d64_78bd_642f))
}

impl Identity for Index {
    #[inline(always)]
    fn fold([first, key]: [u64; 2]) -> u64 {
        fold((first >> 32) as u32, key)
    }
}

impl Index {
    /// The slots.
    #[inline(always)]
    pub fn slots(self) -> Slots {
        Slots { words: self.words, len: self.len, stride: 2 }
    }

    /// The slot and row of a key, or `NO_SLOT` and [`Row::MISSING`].
    #[inline(always)]
    pub unsafe fn find(self, space: u32, key: u64) -> (u64, Row) {
        let matches = |words: [u64; 2]| (words[1] == key) & ((words[0] >> 32) as u32 == space);
        // SAFETY: the caller's contract.
        let (slot, words) = unsafe { self.slots().find(fold(space, key), matches) };
        (slot, Row(words[0] as u32))
    }

    /// Adds a key that is absent and that no other lane is adding.
    #[inline(always)]
    pub unsafe fn insert(self, space: u32, key: u64, row: Row) {
        let first = u64::from(space) << 32 | u64::from(row.0);
        // SAFETY: the host keeps the index below its highest load.
        unsafe { self.slots().claim_new(fold(space, key), first).write(1u32, key) }
    }

    /// What slot `slot` holds.
    #[inline(always)]
    pub unsafe fn entry(self, slot: u64) -> Entry {
        // SAFETY: the caller's slot exists.
        unsafe { self.slots().slot(slot).load16() }
    }
}

/// Moves every entry to a larger index.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rehash {
    /// The old index.
    pub from: Index,
    /// The new one, vacant.
    pub to: Index,
}

impl Kernel for Rehash {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the fields' contracts.
        unsafe { self.from.slots().rehash::<Index>(warp, self.to.slots()) }
    }
}

entry!(embedding_rehash => Rehash);
