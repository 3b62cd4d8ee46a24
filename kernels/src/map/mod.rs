//! The hash map's kernels.
//!
//! A slot holds the key, widened to 64 bits, and then the value. The keys [`EMPTY`] and [`ERASED`]
//! have a side slot each, after the others, so that no key is reserved.

pub mod add;
pub mod choose;
pub mod erase;
pub mod get;
pub mod insert;
pub mod regional;
pub mod update;
pub mod values;
pub mod walk;

use crate::slots::{EMPTY, ERASED, Identity, NO_SLOT};
use crate::{Ptr, Warp};

/// Probing starts at a multiple of this many slots. Four of 16 bytes are what an H100 fetches from
/// memory at once, and few probes go past them.
pub const BUCKET: u64 = 4;
/// The slots that follow those that are probed.
pub const SIDE_SLOTS: u64 = 2;
/// The first word of a side slot that is in use.
const PRESENT: u64 = 0;
/// How many keys ahead a CPU core fetches slots. A GPU hides the latency with other warps.
const LOOK_AHEAD: u32 = 16;

/// A map's slots.
pub type Slots = crate::slots::Slots<BUCKET>;

/// A map's memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MapView {
    /// Followed by [`SIDE_SLOTS`] more.
    pub slots: Slots,
    /// The number of entries.
    pub len: Ptr<u64>,
    /// The keys of all inserts so far, by which the host bounds the length.
    pub offered: u64,
    /// Host memory for how far `offered` overstates the length. That difference never falls.
    pub surplus: Ptr<u64>,
}

impl Identity for MapView {
    #[inline(always)]
    fn fold(words: [u64; 2]) -> u64 {
        words[0]
    }
}

impl MapView {
    /// Tells the host the length, without a wait. No lane may be changing it.
    #[inline(always)]
    unsafe fn report_len(self, warp: impl Warp) {
        if warp.is_first() {
            // SAFETY: each of the two pointers addresses a word.
            unsafe { self.surplus.store(self.offered - self.len.get()) }
        }
    }

    /// The side slot of a key that is [`ERASED`] or [`EMPTY`].
    #[inline(always)]
    fn side_slot(self, key: u64) -> Ptr<u64> {
        self.slots.slot(self.slots.len + (key - ERASED))
    }

    /// The address of the key's value, or null, and the value's first word. No lane may be
    /// writing the table.
    #[inline(always)]
    unsafe fn find(self, key: u64) -> (Ptr<u64>, u64) {
        // SAFETY: only slots are read, which the caller keeps free of writers.
        unsafe {
            if key >= ERASED {
                let [first, word]: [u64; 2] = self.side_slot(key).load16();
                return (
                    if first == EMPTY { Ptr::NULL } else { self.side_slot(key).at(1_u32) },
                    word,
                );
            }
            let (index, [_, word]) = self.slots.find(key, |words| words[0] == key);
            (if index == NO_SLOT { Ptr::NULL } else { self.slots.slot(index).at(1_u32) }, word)
        }
    }

    /// The index of the key's slot, or [`NO_SLOT`]. It reads only first words, and atomically, so
    /// other lanes may be writing values or marking keys as erased.
    #[inline(always)]
    unsafe fn locate(self, key: u64) -> u64 {
        // SAFETY: every index is that of a slot.
        unsafe {
            if key >= ERASED {
                let present = self.side_slot(key).load() == PRESENT;
                return if present { self.slots.len + (key - ERASED) } else { NO_SLOT };
            }
            let mut index = self.slots.home(key);
            for _ in 0..self.slots.len {
                match self.slots.slot(index).load() {
                    EMPTY => break,
                    first if first == key => return index,
                    _ => index = self.slots.after(index, 1),
                }
            }
        }
        NO_SLOT
    }

    /// Enters the key. Returns the address of its value if this call added it, and otherwise null.
    #[inline(always)]
    unsafe fn claim(self, key: u64, approach: Approach) -> Ptr<u64> {
        // SAFETY: only slots of the table are passed.
        let take = |slot: Ptr<u64>, first| unsafe {
            let holder = if approach == Approach::ReadFirst { slot.load() } else { EMPTY };
            if holder == EMPTY { slot.compare_swap(EMPTY, first) } else { holder }
        };
        if key >= ERASED {
            let slot = self.side_slot(key);
            return if take(slot, PRESENT) == EMPTY { slot.at(1_u32) } else { Ptr::NULL };
        }
        let mut index = self.slots.home(key);
        for _ in 0..self.slots.len {
            match take(self.slots.slot(index), key) {
                EMPTY => return self.slots.slot(index).at(1_u32),
                holder if holder == key => break,
                _ => index = self.slots.after(index, 1),
            }
        }
        Ptr::NULL
    }

    /// On the CPU, starts fetching the slot of a key some way after `position`.
    #[inline(always)]
    unsafe fn look_ahead<W: Warp>(self, keys: Keys, position: u32) {
        if W::LANES == 1 && position + LOOK_AHEAD < keys.len {
            // SAFETY: the position is in the batch, and a home is a slot.
            unsafe { self.slots.slot(self.slots.home(keys.read(position + LOOK_AHEAD))).prefetch() }
        }
    }
}

/// How a claim tries a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Approach {
    /// Faster when the slot is not in cache, and spares a hot key's slot a queue of atomics.
    ReadFirst,
    /// Faster when it is.
    SwapAtOnce,
}

/// A batch of 32- or 64-bit keys.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Keys {
    /// `len` keys.
    pub data: Ptr<u8>,
    /// Below 2^30.
    pub len: u32,
    /// The size of a key, 4 or 8.
    pub bytes: u32,
}

impl Keys {
    #[inline(always)]
    unsafe fn read(self, position: u32) -> u64 {
        // SAFETY: the caller's position is in the batch.
        unsafe {
            match self.bytes {
                8 => self.data.cast::<u64>().read(position),
                _ => self.data.cast::<u32>().read(position).into(),
            }
        }
    }
}
