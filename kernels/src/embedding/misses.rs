//! Lists the positions of a batch whose key waits for a row, and adds up each such key's occurrences.
//!
//! Only [`ListMisses`] goes through the batch. Nothing is filled beforehand: each miss brings its
//! own share of the set that groups them.

use bytemuck::{Pod, Zeroable};

use super::bags::Bags;
use super::batch::Batch;
use super::index::fold;
use super::row::Row;
use super::table::TableView;
use crate::first::{FirstSet, VACANT};
use crate::hash::splitmix64;
use crate::memory::Stale;
use crate::{Kernel, Ptr, Warp, entry, field};

/// The cells that a miss adds to the set.
pub const CELLS_PER_MISS: u32 = 2;

/// The bits of their keys' hashes by which the lanes of a warp look for copies.
const PEER_BITS: u32 = 8;

/// A position whose key has no row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Miss {
    /// The position.
    pub position: u32,
    /// Its key space.
    pub space: u32,
    /// Its key's cell in the set, after the [`Tally`].
    pub cell: u32,
    /// [`Row::MISSING`], unless this miss is to add its key's tally to that row of waiting keys.
    pub counter: Row,
}

/// The misses of a batch. The arrays have room for a miss at every position.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Misses {
    /// The batch's key for each position.
    pub keys: Ptr<u64>,
    /// The number of misses.
    pub len: Ptr<u32>,
    /// The misses, in any order, aligned to 16 bytes.
    pub list: Ptr<Miss>,
    /// The cells of a [`FirstSet`] of places in the list.
    pub cells: Ptr<u32>,
    /// For each cell, its key's occurrences.
    pub tallies: Ptr<u64>,
}

impl Misses {
    /// The miss at a place in the list, and its key.
    #[inline(always)]
    pub(super) unsafe fn get(&self, place: u32) -> (Miss, u64) {
        // SAFETY: the caller's place is in the list, and a miss has a key.
        unsafe {
            let miss: Miss = self.list.at(place).load16();
            (miss, self.keys.read(miss.position))
        }
    }

    /// Lists the position of each lane that has a miss. The whole warp calls it.
    #[inline(always)]
    unsafe fn append(&self, warp: impl Warp, is_miss: bool, space: u32, position: u32) {
        // SAFETY: a position is listed once at most, and its place and cells are its lane's.
        unsafe {
            let place = warp.take(self.len, is_miss);
            if is_miss {
                let miss = Miss { position, space, cell: VACANT, counter: Row::MISSING };
                self.list.at(place).store16(miss);
                for cell in 0..CELLS_PER_MISS {
                    self.cells.write(place * CELLS_PER_MISS + cell, VACANT);
                    self.tallies.write(place * CELLS_PER_MISS + cell, 0);
                }
            }
        }
    }
}

/// Probes the table for every key of a batch whose space has a minimum count and is not frozen.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListMisses {
    /// The table.
    pub table: TableView,
    /// The slots.
    pub batch: Batch,
    /// Empty, and receives the misses with a vacant set and tallies of zero.
    pub misses: Misses,
    /// Receives 1 for each miss, and 0 for the other positions of the tiles.
    pub flags: Ptr<u8>,
    /// The batch's bags. A position that they leave out is no miss.
    pub bags: Bags,
    /// The counts of an earlier batch.
    pub stale: Stale,
}

impl Kernel for ListMisses {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper sizes each array as its field says; a tile's positions lie in the
        // batch.
        unsafe {
            self.stale.clear(warp);
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let (space, settings) =
                        (tile.slot.space, self.table.spaces.read(tile.slot.space));
                    let keys_wait = settings.min_count > 1 && settings.is_frozen == 0;
                    for first in tile.rounds::<W>() {
                        let position = first + warp.lane();
                        let is_miss = keys_wait && tile.has_key(position) && {
                            let key = self.misses.keys.read(position);
                            !settings.is_padding(key)
                                && !self.table.row_of((space, settings.pool), key).exists()
                                && !self
                                    .bags
                                    .of_slot(tile.slot_index, &tile.slot)
                                    .leaves_out(position)
                        };
                        if position < tile.end {
                            self.flags.write(position, is_miss.into());
                        }
                        self.misses.append(warp, is_miss, space, position);
                    }
                },
            );
        }
    }
}

/// Gives each miss its key's cell, and adds up the occurrences there.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tally {
    /// The misses, as they were listed.
    pub misses: Misses,
    /// Null, or for each position how many more occurrences it stands for than its own.
    pub repeats: Ptr<u32>,
    /// A tally below this is exact. Any other may fall short, but not below this.
    pub enough: u32,
}

impl Kernel for Tally {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Misses { keys, list, .. } = self.misses;
        // SAFETY: places stay below the list's length. A lane writes only the `cell` of its own miss,
        // which is a field that no other lane reads.
        unsafe {
            let len = self.misses.len.get();
            let set = FirstSet { cells: self.misses.cells, len: len * CELLS_PER_MISS };
            let position_at = |place: u32| field!(list.at(place), position).get();
            let item_at =
                |place: u32| (field!(list.at(place), space).get(), keys.read(position_at(place)));
            for first in warp.tiles(len) {
                let place = first + warp.lane();
                let (has_miss, mut item, mut repeats) = (place < len, (0, 0), 0);
                if has_miss {
                    item = item_at(place);
                    if !self.repeats.is_null() {
                        repeats = self.repeats.read(position_at(place));
                    }
                }
                let hash = splitmix64(fold(item.0, item.1));
                let (speaker, copies) = choose_speaker(warp, has_miss && repeats == 0, item, hash);
                let mut cell = VACANT;
                if has_miss && speaker == warp.lane() {
                    cell = set.claim(hash, place, |other| item_at(other) == item).0;
                    let tally = self.misses.tallies.at(cell);
                    // Reading first spares a hot key its atomics.
                    if tally.load() < self.enough.into() {
                        tally.fetch_add(1 + u64::from(copies) + u64::from(repeats));
                    }
                }
                let cell = warp.shuffle(cell, speaker);
                if has_miss {
                    field!(list.at(place), cell).set(cell);
                }
            }
        }
    }
}

/// The lane that speaks for this one, and how many others this one speaks for. Of the lanes that
/// take part with one key, the first usually speaks for all. The whole warp calls it.
#[inline(always)]
fn choose_speaker(
    warp: impl Warp,
    takes_part: bool,
    (space, key): (u32, u64),
    hash: u64,
) -> (u32, u32) {
    let mut peers = warp.ballot(takes_part);
    for bit in 0..PEER_BITS {
        peers = warp.agree(peers, hash as u32, bit);
    }
    let first = if takes_part { peers.trailing_zeros() } else { warp.lane() };
    let is_same = (warp.shuffle(space, first) == space) & (warp.shuffle64(key, first) == key);
    let copies = peers & warp.ballot(is_same && first != warp.lane());
    let speaks_for = if takes_part && first == warp.lane() { copies.count_ones() } else { 0 };
    (if is_same { first } else { warp.lane() }, speaks_for)
}

entry!(usage: embedding_list_misses [registers: 32] => ListMisses, embedding_tally => Tally);
