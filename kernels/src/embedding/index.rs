//! The index from (key space, key) to row.
//!
//! A slot is a [`Tag`] and a key. Vacancy is marked in the tag, so no key is reserved.

use bytemuck::{Pod, Zeroable};

use super::row::Row;

use crate::slots::{EMPTY, Identity, Slots};
use crate::{Kernel, Ptr, Warp, entry};

/// Probing starts at a multiple of this many slots, which is what one DRAM access brings.
pub const BUCKET: u64 = 4;

/// The index of a table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Index {
    /// Two words for each slot.
    pub words: Ptr<u64>,
    /// The number of slots.
    pub len: u64,
}

/// The first word of a slot.
///
/// | bits | published | claimed |
/// |---|---|---|
/// | 63 | 0 | 1 |
/// | 48 to 62 | the low bits of the number of the launch that added the key | 0 |
/// | 32 to 47 | the key space | the key space |
/// | 0 to 31 | the row | the position of the key in its batch |
///
/// A slot is claimed only for a moment within one launch. Vacant and erased slots have bit 63 too.
#[derive(Clone, Copy, PartialEq)]
pub struct Tag(pub u64);

impl Tag {
    const CLAIMED: u32 = 1 << 31;

    #[inline(always)]
    fn new(high: u32, low: u32) -> Self {
        Self(u64::from(high) << 32 | u64::from(low))
    }

    #[inline(always)]
    fn high(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The key space.
    #[inline(always)]
    pub fn space(self) -> u32 {
        self.high() & 0xffff
    }

    #[inline(always)]
    fn is_published(self) -> bool {
        self.high() < Self::CLAIMED
    }

    /// Whether the slot is published and was so before launch number `launch` began. An old slot
    /// whose number happens to have the same low bits only takes the slower way.
    #[inline(always)]
    fn is_settled(self, launch: u32) -> bool {
        self.is_published() & (self.high() >> 16 != launch & 0x7fff)
    }
}

/// What a probe found while other lanes were adding keys.
#[derive(Clone, Copy)]
pub enum Probe {
    /// The key's row, which is complete.
    Found(Row),
    /// The key is absent or was added by this launch. It is not before this slot.
    Unsettled {
        /// The slot.
        slot: u64,
        /// Whether it looked vacant.
        vacant: bool,
    },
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
        fold(Tag(first).space(), key)
    }
}

impl Index {
    /// The slots.
    #[inline(always)]
    pub fn slots(self) -> Slots<BUCKET> {
        Slots { words: self.words, len: self.len, stride: 2 }
    }

    /// The slot and row of a key, or `NO_SLOT` and [`Row::MISSING`].
    #[inline(always)]
    pub unsafe fn find(self, space: u32, key: u64) -> (u64, Row) {
        let matches = |words: [u64; 2]| {
            (words[1] == key) & (Tag(words[0]).high() & (Tag::CLAIMED | 0xffff) == space)
        };
        // SAFETY: the caller's index is live, and has a vacant slot at which a probe ends.
        let (slot, words) = unsafe { self.slots().find(fold(space, key), matches) };
        (slot, Row(words[0] as u32))
    }

    /// Adds a key that is absent and that no other lane is adding.
    #[inline(always)]
    pub unsafe fn insert(self, space: u32, key: u64, row: Row) {
        let first = Tag::new(space, row.0).0;
        // SAFETY: the host keeps the index below its highest load.
        unsafe { self.slots().claim_new(fold(space, key), first).write(1u32, key) }
    }

    /// What slot `slot` holds.
    #[inline(always)]
    pub unsafe fn entry(self, slot: u64) -> Entry {
        // SAFETY: the caller's slot exists.
        let entry: Entry = unsafe { self.slots().slot(slot).load16() };
        Entry {
            space: if entry.is_occupied() { entry.space & 0xffff } else { entry.space },
            ..entry
        }
    }

    /// Points an occupied slot at another row. No other lane may use the slot.
    #[inline(always)]
    pub unsafe fn set_row(self, slot: u64, row: Row) {
        let words = self.slots().slot(slot);
        // SAFETY: the caller's slot exists.
        unsafe { words.set(Tag::new(Tag(words.get()).high(), row.0).0) }
    }

    /// As [`find`](Index::find), during launch number `launch`, which adds keys.
    #[inline(always)]
    pub unsafe fn probe(self, space: u32, key: u64, launch: u32) -> Probe {
        let slots = self.slots();
        let mut slot = slots.home(fold(space, key));
        // The host keeps the index below its highest load, so the loop meets a vacant slot.
        loop {
            // SAFETY: `slot` is even and `len` is even, so both slots exist.
            let pair =
                unsafe { [slots.slot(slot).load_changing(), slots.slot(slot + 1).load_changing()] };
            let tags = [Tag(pair[0][0]), Tag(pair[1][0])];
            let settled = [tags[0].is_settled(launch), tags[1].is_settled(launch)];
            let holds = |i: usize| settled[i] & (pair[i][1] == key) & (tags[i].space() == space);
            if holds(0) | holds(1) {
                return Probe::Found(Row(if holds(0) { tags[0].0 } else { tags[1].0 } as u32));
            }
            if !(settled[0] & settled[1]) {
                let vacant = if settled[0] { tags[1].0 } else { tags[0].0 } == EMPTY;
                return Probe::Unsettled { slot: slot + u64::from(settled[0]), vacant };
            }
            slot = slots.after(slot, 2);
        }
    }

    /// Goes on from an unsettled probe for `keys[position]`, and claims a slot for it unless it
    /// has one. Returns that slot, or null.
    #[inline(always)]
    pub unsafe fn claim(
        self,
        mut slot: u64,
        mut vacant: bool,
        space: u32,
        keys: Ptr<u64>,
        position: u32,
        key: u64,
    ) -> Ptr<u64> {
        let (slots, claim) = (self.slots(), Tag::new(Tag::CLAIMED | space, position));
        // SAFETY: slots stay below `len`, and a claim holds a position of this batch.
        unsafe {
            for _ in 0..self.len {
                let words = slots.slot(slot);
                let mut tag = Tag(if vacant { EMPTY } else { words.load() });
                if tag.0 == EMPTY {
                    tag = Tag(words.compare_swap(EMPTY, claim.0));
                }
                if tag.0 == EMPTY {
                    words.at(1_u32).store(key);
                    return words;
                }
                let holds_key = tag.space() == space
                    && if tag.is_published() {
                        // Reading the tag again, now to acquire, makes its key visible.
                        words.load_acquire();
                        words.at(1_u32).load() == key
                    } else {
                        keys.read(tag.0 as u32) == key
                    };
                if holds_key {
                    break;
                }
                (slot, vacant) = (slots.after(slot, 1), false);
            }
        }
        Ptr::NULL
    }

    /// Gives a claimed slot its row. The release makes the key visible before the tag.
    #[inline(always)]
    pub unsafe fn publish(claimed: Ptr<u64>, space: u32, row: Row, launch: u32) {
        // SAFETY: the slot is this lane's.
        unsafe { claimed.store_release(Tag::new((launch & 0x7fff) << 16 | space, row.0).0) }
    }
}

/// Moves every entry to another index that has room for them.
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
        // SAFETY: the host's wrapper gives two separate indexes, the new one vacant and large enough.
        unsafe { self.from.slots().rehash::<Index>(warp, self.to.slots()) }
    }
}

entry!(pull: embedding_rehash => Rehash);
