//! Open addressing with linear probing, shared by the hash map and the embedding index.
//!
//! A slot begins with two 64-bit words. It is vacant while the first is [`EMPTY`], and is claimed
//! by a compare-and-swap on that word. There are no tombstones: after an erase the affected
//! clusters are repaired, so that churn never slows a table down.

use bytemuck::{Pod, Zeroable};

use crate::hash::{reduce, splitmix64};
use crate::{Ptr, Warp};

/// The first word of a vacant slot. A fresh table is filled with `0xff` bytes.
pub const EMPTY: u64 = u64::MAX;
/// The first word of a slot between an erase and its repair.
pub const ERASED: u64 = u64::MAX - 1;
/// Not a slot.
pub const NO_SLOT: u64 = u64::MAX;
/// Probing starts at a multiple of this many slots by default: two 16-byte slots fill a memory sector.
pub const BUCKET: u64 = 2;

/// How a table's entries are identified.
pub trait Identity: Copy + Send + Sync + 'static {
    /// Folds the key in a slot's first two words into 64 bits, for [`Slots::home`].
    fn fold(words: [u64; 2]) -> u64;
}

/// An array of slots, of which at least one is vacant. Probing starts at a multiple of `B`, an
/// even number.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Slots<const B: u64 = BUCKET> {
    /// `len * stride` words, aligned to 32 bytes.
    pub words: Ptr<u64>,
    /// Slots, a positive multiple of `B`.
    pub len: u64,
    /// Words in a slot, a positive even number.
    pub stride: u64,
}

// SAFETY: three 64-bit words, without padding, of which any value is valid.
unsafe impl<const B: u64> Zeroable for Slots<B> {}
// SAFETY: as for `Zeroable`.
unsafe impl<const B: u64> Pod for Slots<B> {}

impl<const B: u64> Slots<B> {
    /// The words of slot `index`.
    #[inline(always)]
    pub fn slot(self, index: u64) -> Ptr<u64> {
        self.words.at(index * self.stride)
    }

    /// Where probing for a key starts. The hash depends on the table's size: otherwise one table's
    /// entries, inserted in their order into a smaller one, would all land in one cluster.
    #[inline(always)]
    pub fn home(self, folded: u64) -> u64 {
        reduce(self.hash(folded), self.len / B) * B
    }

    /// Which of `regions` equal parts of the table a key's home is in, give or take a bucket.
    #[inline(always)]
    pub fn region(self, folded: u64, regions: u32) -> u32 {
        (((self.hash(folded) >> 32) * u64::from(regions)) >> 32) as u32
    }

    #[inline(always)]
    fn hash(self, folded: u64) -> u64 {
        splitmix64(folded ^ self.len.wrapping_mul(0xd6e8_feb8_6659_fd93))
    }

    /// The slot `step` after `index`.
    #[inline(always)]
    pub fn after(self, index: u64, step: u64) -> u64 {
        if index + step >= self.len { 0 } else { index + step }
    }

    /// The index and first two words of the slot that `matches`, or [`NO_SLOT`]. No lane may be
    /// adding or erasing keys. `matches` must be false for a vacant slot.
    #[inline(always)]
    pub unsafe fn find(self, folded: u64, matches: impl Fn([u64; 2]) -> bool) -> (u64, [u64; 2]) {
        let home = self.home(folded);
        let mut index = home;
        loop {
            // SAFETY: `index` is even and `len` is even, so both slots exist.
            let (a, b) =
                unsafe { (self.slot(index).load_changing(), self.slot(index + 1).load_changing()) };
            let (in_a, in_b) = (matches(a), matches(b));
            if in_a | in_b {
                return if in_a { (index, a) } else { (index + 1, b) };
            }
            index = self.after(index, 2);
            if (a[0] == EMPTY) | (b[0] == EMPTY) | (index == home) {
                return (NO_SLOT, [EMPTY; 2]);
            }
        }
    }

    /// Claims a vacant slot for a key known to be absent, by setting its first word to `first`.
    #[inline(always)]
    pub unsafe fn claim_new(self, folded: u64, first: u64) -> Ptr<u64> {
        let mut index = self.home(folded);
        for _ in 0..self.len {
            let slot = self.slot(index);
            // SAFETY: `index < len`.
            if unsafe { slot.load() == EMPTY && slot.compare_swap(EMPTY, first) == EMPTY } {
                break;
            }
            index = self.after(index, 1);
        }
        self.slot(index)
    }

    /// Copies every entry into `to`, which is vacant, has the same stride and has room.
    #[inline(always)]
    pub unsafe fn rehash<I: Identity>(self, warp: impl Warp, to: Self) {
        warp.for_each_long(self.len, |index| {
            // SAFETY: `index < len`, and a claimed slot belongs to this lane.
            unsafe {
                let words: [u64; 2] = self.slot(index).load16();
                if words[0] != EMPTY {
                    self.copy_tail(self.slot(index), to.claim_new(I::fold(words), words[0]));
                }
            }
        });
    }

    /// Whether the [`ERASED`] slot at `index` is the first of its cluster, and so the one to
    /// [`repair`](Slots::repair) it. Ask in a launch after the erase and before the repair.
    #[inline(always)]
    pub unsafe fn leads_repair(self, mut index: u64) -> bool {
        loop {
            index = if index == 0 { self.len } else { index } - 1;
            // SAFETY: `index < len`. The loop ends at the latest at the erased slot itself.
            match unsafe { self.slot(index).get() } {
                EMPTY => return true,
                ERASED => return false,
                _ => {}
            }
        }
    }

    /// Vacates the erased slots from `index` to the end of its cluster, and moves the entries
    /// between them up. Clusters are parted by slots that nobody writes, so repairs cannot meet.
    #[inline(always)]
    pub unsafe fn repair<I: Identity>(self, mut index: u64) {
        for _ in 0..self.len {
            let slot = self.slot(index);
            // SAFETY: `index < len`, and this lane owns the cluster.
            unsafe {
                let words: [u64; 2] = slot.load16();
                if words[0] == EMPTY {
                    return;
                }
                slot.set(EMPTY);
                if words[0] != ERASED {
                    let mut to = self.home(I::fold(words));
                    while self.slot(to).get() != EMPTY {
                        to = self.after(to, 1);
                    }
                    self.slot(to).set(words[0]);
                    self.copy_tail(slot, self.slot(to));
                }
            }
            index = self.after(index, 1);
        }
    }

    /// Copies all of a slot but its first word.
    #[inline(always)]
    unsafe fn copy_tail(self, from: Ptr<u64>, to: Ptr<u64>) {
        for word in 1..self.stride {
            // SAFETY: both slots have `stride` words.
            unsafe { to.write(word, from.read(word)) };
        }
    }
}
