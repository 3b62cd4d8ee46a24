//! An index that holds two versions of a table.
//!
//! A slot's first word has its row and key space as a [`Tag`](crate::embedding::index::Tag) has, and
//! above them a bit for each version, which hides the entry from it. An entry that is hidden from
//! both is *dead*: probes go past it, and a new entry may take its slot.

use crate::embedding::index::{Entry, Index, Pair, fold};
use crate::embedding::row::Row;
use crate::slots::{EMPTY, NO_SLOT};
use crate::{Ptr, Warp};

/// Which of the two versions is meant, as the bit that hides an entry from it.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Sight(u32);

/// The bits of a dead entry. A vacant slot has them too.
pub(super) const DEAD: u64 = 3 << 48;

impl Sight {
    /// One of the two.
    pub const FIRST: Self = Self(1 << 16);

    /// The other.
    #[inline(always)]
    pub fn other(self) -> Self {
        Self(self.0 ^ (DEAD >> 32) as u32)
    }

    /// Its bit in a slot's first word.
    #[inline(always)]
    pub(super) fn bit(self) -> u64 {
        u64::from(self.0) << 32
    }

    /// The entry in a slot, if this version has it.
    #[inline(always)]
    pub unsafe fn entry_at(self, index: Index, slot: u64) -> Option<Entry> {
        // SAFETY: the caller's slot exists.
        let [tag, key] = unsafe { index.slots().slot(slot).load_changing() };
        let (row, space) = (Row(tag as u32), (tag >> 32) as u32 & 0xffff);
        (tag & self.bit() == 0).then_some(Entry { row, space, key })
    }

    #[inline(always)]
    fn matches(self, [tag, own]: [u64; 2], space: u32, key: u64) -> bool {
        (own == key) & ((tag >> 32) as u32 & (self.0 | 0xffff) == space)
    }

    /// What two slots of a key's probe tell of its row, which is [pending](Row::PENDING) if the probe
    /// must go on.
    #[inline(always)]
    pub fn glance(self, Pair([first, second]): Pair, space: u32, key: u64) -> Row {
        let is_absent = ((first[0] | second[0]) as i64) < 0;
        let row = |words: [u64; 2], otherwise| {
            if self.matches(words, space, key) { Row(words[0] as u32) } else { otherwise }
        };
        row(first, row(second, if is_absent { Row::MISSING } else { Row::PENDING }))
    }

    /// The slot and the row of each lane's key, or `NO_SLOT` and [`Row::MISSING`]. The whole warp calls it.
    #[inline(always)]
    pub unsafe fn probe(
        self,
        warp: impl Warp,
        index: Index,
        space: u32,
        key: Option<u64>,
    ) -> (u64, Row) {
        let (mut row, key) = (key.map_or(Row::MISSING, |_| Row::PENDING), key.unwrap_or(0));
        let (mut slot, mut found) = (index.slots().home(fold(space, key)), NO_SLOT);
        // The host keeps some slots vacant, so each lane comes to an end.
        while warp.any(row == Row::PENDING) {
            if row == Row::PENDING {
                // SAFETY: the slot is even.
                let pair = unsafe { index.pair(slot) };
                row = self.glance(pair, space, key);
                if row.exists() {
                    found = slot + u64::from(!self.matches(pair.0[0], space, key));
                }
                slot = index.slots().after(slot, 2);
            }
        }
        (found, row)
    }
}

/// Puts an entry with these `hidden` bits into the first slot of its probe that is dead or vacant.
/// Returns the slot, and whether it was vacant. No launch that sees the entry may be running.
#[inline(always)]
pub(super) unsafe fn insert(
    index: Index,
    Entry { row, space, key }: Entry,
    hidden: u64,
) -> (u64, bool) {
    let (slots, tag) = (index.slots(), hidden | u64::from(space) << 32 | u64::from(row.0));
    let mut slot = slots.home(fold(space, key));
    loop {
        let words: Ptr<u64> = slots.slot(slot);
        // SAFETY: the slot exists, and the host keeps some vacant. The swap gives it to one lane.
        unsafe {
            let old = words.load();
            if old & DEAD == DEAD && words.compare_swap(old, tag) == old {
                words.at(1_u32).store(key);
                return (slot, old == EMPTY);
            }
        }
        slot = slots.after(slot, 1);
    }
}
