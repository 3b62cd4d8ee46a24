//! The index from (key space, key) to row.
//!
//! A slot is a [`Tag`] and a key. Vacancy is marked in the tag, so no key is reserved.

use bytemuck::{Pod, Zeroable};

use super::row::Row;
use crate::hash::splitmix64;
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

    /// The row of a published slot.
    #[inline(always)]
    pub fn row(self) -> Row {
        Row(self.0 as u32)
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

    /// Whether the slot is published and was so before any `launch` that adds keys began. An old slot
    /// whose number happens to have the same low bits only takes the slower way.
    #[inline(always)]
    fn is_settled(self, launch: Option<u32>) -> bool {
        self.is_published() & launch.is_none_or(|launch| self.high() >> 16 != launch & 0x7fff)
    }
}

/// Two adjacent slots, which other lanes may have been writing.
#[derive(Clone, Copy)]
pub struct Pair(pub [[u64; 2]; 2]);

impl Pair {
    #[inline(always)]
    fn tags(self) -> [Tag; 2] {
        [Tag(self.0[0][0]), Tag(self.0[1][0])]
    }

    /// The row of a key that one of them has held since before `launch`, if that adds keys.
    #[inline(always)]
    fn row_of(self, space: u32, key: u64, launch: Option<u32>) -> Row {
        let row = |[tag, own]: [u64; 2], otherwise: Row| {
            let tag = Tag(tag);
            if tag.is_settled(launch) & (own == key) & (tag.space() == space) {
                Row(tag.0 as u32)
            } else {
                otherwise
            }
        };
        row(self.0[0], row(self.0[1], Row::MISSING))
    }

    /// What the first slots of a key's probe tell of its row, which is [pending](Row::PENDING) if it takes
    /// the whole probe to know. `launch` is the number of this launch, if it adds keys.
    #[inline(always)]
    pub fn glance(self, space: u32, key: u64, launch: Option<u32>) -> Row {
        let (row, [first, second]) = (self.row_of(space, key, launch), self.tags());
        let is_absent = launch.is_none() && !(first.is_published() & second.is_published());
        if row.exists() | is_absent { row } else { Row::PENDING }
    }
}

/// What a probe found.
#[derive(Clone, Copy)]
pub struct Probe {
    /// The key's row, which is complete. In a launch that adds keys, it is [pending](Row::PENDING) if the
    /// key is absent or was added by this launch.
    pub row: Row,
    /// A pending key is not before this slot.
    slot: u64,
    /// Whether that looked vacant.
    is_vacant: bool,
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

/// What a key with its row adds to a table's digest.
pub(super) struct RowHash(pub u64);

impl RowHash {
    /// Of the key alone.
    #[inline(always)]
    pub fn of_key(Entry { space, key, .. }: Entry) -> Self {
        Self(splitmix64(splitmix64(fold(space, key)) ^ u64::from(space)))
    }

    /// Takes in the row's next word.
    #[inline(always)]
    pub fn add(&mut self, word: u32) {
        self.0 = splitmix64(self.0 ^ u64::from(word));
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
        // SAFETY: our caller has the same obligation.
        let (slot, tag) = unsafe { self.locate(space, key) };
        (slot, tag.row())
    }

    /// Likewise, with the whole tag.
    #[inline(always)]
    pub unsafe fn locate(self, space: u32, key: u64) -> (u64, Tag) {
        let matches = |words: [u64; 2]| {
            (words[1] == key) & (Tag(words[0]).high() & (Tag::CLAIMED | 0xffff) == space)
        };
        // SAFETY: the caller's index is live, and has a vacant slot at which a probe ends.
        let (slot, words) = unsafe { self.slots().find(fold(space, key), matches) };
        (slot, Tag(words[0]))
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

    /// Points an occupied slot, which has `tag`, at another row. No other lane may write the slot.
    #[inline(always)]
    pub unsafe fn set_row(self, (slot, tag): (u64, Tag), row: Row) {
        // SAFETY: the caller's slot exists.
        unsafe { self.slots().slot(slot).store(Tag::new(tag.high(), row.0).0) }
    }

    /// As [`find`](Index::find), for the lanes that have a key. `launch` is the number of this launch if
    /// it adds keys. The whole warp calls it.
    ///
    /// Here and in [`claim`](Index::claim) the lanes go round together. After a loop that they leave
    /// one by one, the compiler no longer takes them to be in step, and all code gets slower.
    #[inline(always)]
    pub unsafe fn probe(
        self,
        warp: impl Warp,
        space: u32,
        key: Option<u64>,
        launch: Option<u32>,
    ) -> Probe {
        let (slots, mut is_active, key) = (self.slots(), key.is_some(), key.unwrap_or(0));
        let mut probe =
            Probe { row: Row::MISSING, slot: slots.home(fold(space, key)), is_vacant: false };
        // The host keeps the index below its highest load, so each lane meets a vacant slot.
        while warp.any(is_active) {
            if is_active {
                // SAFETY: the slot is even.
                let pair = unsafe { self.pair(probe.slot) };
                let [first, second] = pair.tags();
                probe.row = pair.row_of(space, key, launch);
                if probe.row.exists() {
                    is_active = false;
                } else if first.is_settled(launch) & second.is_settled(launch) {
                    probe.slot = slots.after(probe.slot, 2);
                } else {
                    let open = if first.is_settled(launch) { second } else { first };
                    probe.slot += u64::from(first.is_settled(launch));
                    probe.row = if launch.is_none() { Row::MISSING } else { Row::PENDING };
                    (is_active, probe.is_vacant) = (false, open.0 == EMPTY);
                }
            }
        }
        probe
    }

    /// Starts bringing the slots where a probe for a key starts into a CPU's cache.
    #[inline(always)]
    pub unsafe fn prefetch(self, space: u32, key: u64) {
        // SAFETY: a home is a slot.
        unsafe { self.slots().slot(self.slots().home(fold(space, key))).prefetch() }
    }

    /// Starts reading the two slots where a probe for a key starts.
    #[inline(always)]
    pub unsafe fn first_slots(self, space: u32, key: u64) -> Pair {
        // SAFETY: a home is an even slot.
        unsafe { self.pair(self.slots().home(fold(space, key))) }
    }

    /// Starts reading an even slot and the next.
    #[inline(always)]
    pub(super) unsafe fn pair(self, slot: u64) -> Pair {
        let words = self.slots().slot(slot);
        // SAFETY: the caller's slot is even and `len` is even, so both slots exist.
        unsafe { Pair([words.load_changing(), words.at(2_u32).load_changing()]) }
    }

    /// Goes on from a pending probe for `keys[position]`, and claims a slot for it unless it has one.
    /// Returns that slot, or null. The whole warp calls it.
    #[inline(always)]
    pub unsafe fn claim(
        self,
        warp: impl Warp,
        probe: Probe,
        space: u32,
        (keys, position, key): (Ptr<u64>, u32, u64),
    ) -> Ptr<u64> {
        let (slots, claim) = (self.slots(), Tag::new(Tag::CLAIMED | space, position));
        let Probe { row, mut slot, mut is_vacant } = probe;
        let (mut is_active, mut claimed) = (row == Row::PENDING, Ptr::NULL);
        // SAFETY: slots stay below `len`, some of which are vacant, and a claim holds a position of this batch.
        unsafe {
            while warp.any(is_active) {
                if !is_active {
                    continue;
                }
                let words = slots.slot(slot);
                let mut tag = Tag(if is_vacant { EMPTY } else { words.load() });
                if tag.0 == EMPTY {
                    tag = Tag(words.compare_swap(EMPTY, claim.0));
                }
                if tag.0 == EMPTY {
                    words.at(1_u32).store(key);
                    (is_active, claimed) = (false, words);
                } else if tag.space() == space && tag.is_published() {
                    // Reading the tag again, now to acquire, makes its key visible.
                    words.load_acquire();
                    is_active = words.at(1_u32).load() != key;
                } else if tag.space() == space {
                    is_active = keys.read(tag.0 as u32) != key;
                }
                (slot, is_vacant) = (slots.after(slot, 1), false);
            }
        }
        claimed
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
