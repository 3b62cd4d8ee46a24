//! Kernels that visit every entry.

use super::values::Transfer;
use super::{MapView, SIDE_SLOTS, Slots};
use crate::slots::{EMPTY, ERASED};
use crate::{Kernel, Ptr, Warp, entry};

/// Copies every entry into a vacant table with the same stride and enough room.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rehash {
    /// The old slots, with their side slots.
    pub from: Slots,
    /// The new ones, likewise.
    pub to: Slots,
}

impl Kernel for Rehash {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { from, to } = *self;
        // SAFETY: both tables end in side slots, which the rehash does not touch.
        unsafe {
            from.rehash::<MapView>(warp, to);
            warp.for_each_long(SIDE_SLOTS * from.stride, |word| {
                to.slot(to.len).write(word, from.slot(from.len).read(word));
            });
        }
    }
}

/// Copies the entries into dense arrays.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Export {
    /// The map's slots, with their side slots.
    pub slots: Slots,
    /// Zero at first.
    pub cursor: Ptr<u64>,
    /// The most entries to copy.
    pub room: u64,
    /// Room for that many keys.
    pub keys: Ptr<u8>,
    /// Room for that many values.
    pub values: Ptr<u8>,
    /// The copy of a value.
    pub transfer: Transfer,
    /// The size of a key, 4 or 8.
    pub key_bytes: u32,
}

impl Kernel for Export {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (slots, all) = (self.slots, self.slots.len + SIDE_SLOTS);
        // Whole warps, since the loops hold collectives.
        let padded = all.next_multiple_of(W::LANES.into());
        // SAFETY: only slots are read, and the cursor gives each entry a place of its own.
        unsafe {
            let first_word = |index| if index < all { slots.slot(index).get() } else { EMPTY };
            // Counting first takes one atomic for the warp's whole share.
            let mut count = 0;
            warp.for_each_long(padded, |index| {
                count += u64::from(warp.ballot(first_word(index) != EMPTY).count_ones());
            });
            let start = if warp.lane() == 0 { self.cursor.fetch_add(count) } else { 0 };
            let mut next = warp.shuffle64(start, 0);
            warp.for_each_long(padded, |index| {
                let first = first_word(index);
                let used = warp.ballot(first != EMPTY);
                let (place, mut value) = (next + u64::from(warp.rank(used)), Ptr::NULL);
                if first != EMPTY && place < self.room {
                    let key = if index < slots.len { first } else { ERASED + (index - slots.len) };
                    match self.key_bytes {
                        8 => self.keys.cast().write(place, key),
                        _ => self.keys.cast().write(place, key as u32),
                    }
                    value = slots.slot(index).at(1_u32).cast();
                }
                self.transfer.copy(warp, value, self.transfer.nth(self.values, place));
                next += u64::from(used.count_ones());
            });
        }
    }
}

/// Measures how far entries lie from where their probes start.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Displacement {
    /// The map's slots.
    pub slots: Slots,
    /// Two words of zero, which get the sum of the distances and the longest.
    pub result: Ptr<u64>,
}

impl Kernel for Displacement {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (slots, mut sum, mut longest) = (self.slots, 0, 0);
        // SAFETY: only slots are read, and the result has two words.
        unsafe {
            warp.for_each_long(slots.len, |index| {
                let key = slots.slot(index).get();
                if key != EMPTY {
                    let home = slots.home(key);
                    let distance = index + if index < home { slots.len } else { 0 } - home;
                    sum += distance;
                    longest = longest.max(distance);
                }
            });
            if sum > 0 {
                self.result.fetch_add(sum);
                self.result.at(1_u32).fetch_max(longest);
            }
        }
    }
}

entry!(map: map_rehash => Rehash, map_export => Export, map_displacement => Displacement);
