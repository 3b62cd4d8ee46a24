//! Lists the distinct keys of a batch by shard, then by slot, then by first appearance.
//!
//! A key's first position *leads* the others. [`Claim`] elects the leaders, [`Count`] counts those
//! of each shard in each tile, a prefix sum turns the counts into places, and [`Place`] lists them.

use super::owner;
use crate::embedding::bags::Bags;
use crate::embedding::batch::{Batch, TILE, Tile};
use crate::embedding::index::fold;
use crate::embedding::row::Row;
use crate::embedding::table::Space;
use crate::first::FirstSet;
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Warp, entry, field};

/// The positions of a batch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Positions {
    /// The table's key spaces.
    pub spaces: Ptr<Space>,
    /// The table's slots, once for each pull that the batch joins.
    pub batch: Batch,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// Null, or receives a copy of the keys.
    pub kept_keys: Ptr<u64>,
    /// They have been checked. A position outside every valid bag takes no part.
    pub bags: Bags,
    /// Null, or a row for each position. A position without a real one takes no part.
    pub mask: Ptr<Row>,
    /// Null, or for each slot of the batch the tiles that are to be listed before its own.
    pub tiles_before: Ptr<u32>,
}

/// The arguments that the three kernels share.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Partition {
    /// What is to be partitioned.
    pub positions: Positions,
    /// Vacant, with room for every position.
    pub set: FirstSet,
    /// Receives each position's leader, or the [`Row`] that says why it has none.
    pub leaders: Ptr<u32>,
    /// Receives, for each leader, its index in `distinct`.
    pub places: Ptr<u32>,
    /// A word for each tile of each shard, and one more.
    pub counters: Ptr<u32>,
    /// Receives the distinct keys: room for one for each position.
    pub distinct: Ptr<u64>,
    /// Receives where each slot of each shard starts in `distinct`, and the total.
    pub starts: Ptr<u32>,
    /// At least one.
    pub shards: u32,
    /// The table's slots, at least one.
    pub slots: u32,
}

impl Partition {
    #[inline(always)]
    unsafe fn tiles_before(&self, slot: u32) -> u32 {
        let Positions { batch, tiles_before, .. } = self.positions;
        // SAFETY: the caller's slot exists.
        unsafe {
            match tiles_before.is_null() {
                true => field!(batch.slots.at(slot), first_tile).get(),
                false => tiles_before.read(slot),
            }
        }
    }

    #[inline(always)]
    unsafe fn counter(&self, tile: &Tile, shard: u32) -> Ptr<u32> {
        // SAFETY: a tile's slot exists.
        let before = unsafe { self.tiles_before(tile.slot_index) };
        let number = before + (tile.start - tile.slot.start) / TILE;
        self.counters.at(shard * self.positions.batch.tiles + number)
    }
}

/// Leaves each position's cell of the set in `leaders`, and clears the counters.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Claim(pub Partition);

impl Kernel for Claim {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Partition { set, leaders, counters, shards, .. } = self.0;
        let Positions { spaces, batch, keys, kept_keys, bags, mask, .. } = self.0.positions;
        // SAFETY: the host's wrapper sizes each array as its field says; the set holds only positions
        // of the batch.
        unsafe {
            for at in warp.items(shards * batch.tiles) {
                counters.write(at, 0);
            }
            batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let (slot, space) = (&tile.slot, spaces.read(tile.slot.space));
                    let bags = bags.of_slot(tile.slot_index, slot);
                    for position in tile.positions(warp) {
                        if !tile.has_key(position)
                            || !mask.is_null() && !mask.read(position).exists()
                        {
                            leaders.write(position, Row::MISSING.0);
                            continue;
                        }
                        let key = keys.read(position);
                        if !kept_keys.is_null() {
                            kept_keys.write(position, key);
                        }
                        let same =
                            |other| keys.read(other) == key && batch.in_space_of(slot, other);
                        let cell = if space.is_padding(key) {
                            Row::PADDING.0
                        } else if bags.leaves_out(position) {
                            Row::MISSING.0
                        } else {
                            set.claim(splitmix64(fold(slot.space, key)), position, same).0
                        };
                        leaders.write(position, cell);
                    }
                },
            );
        }
    }
}

/// Writes the leaders, and leaves in `places` their rank among their shard's in their tile.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Count(pub Partition);

impl Kernel for Count {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Partition { positions, set, leaders, places, shards, .. } = self.0;
        // SAFETY: the host's wrapper sizes each array as its field says; a tile's counters belong to
        // its warp.
        unsafe {
            positions.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for first in tile.rounds::<W>() {
                        let (position, mut shard) = (first + warp.lane(), u32::MAX);
                        let cell = if position < tile.end { leaders.read(position) } else { !0 };
                        if Row(cell).exists() {
                            let leader = set.cells.read(cell);
                            leaders.write(position, leader);
                            if leader == position {
                                let key = positions.keys.read(position);
                                shard = owner(tile.slot.space, key, shards);
                            }
                        }
                        let (mut rest, mut peers) = (warp.ballot(shard != u32::MAX), 0);
                        while rest != 0 {
                            let is_next = shard == warp.shuffle(shard, rest.trailing_zeros());
                            let ballot = warp.ballot(is_next);
                            peers = if is_next { ballot } else { peers };
                            rest &= !ballot;
                        }
                        if peers != 0 {
                            let (counter, rank) = (self.0.counter(tile, shard), warp.rank(peers));
                            let before = if W::LANES == TILE { 0 } else { counter.get() };
                            places.write(position, before + rank);
                            if rank == 0 {
                                counter.set(before + peers.count_ones());
                            }
                        }
                    }
                },
            );
        }
    }
}

/// Once the counters are summed, writes `places`, `distinct` and `starts`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Place(pub Partition);

impl Kernel for Place {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Partition { leaders, places, counters, distinct, starts, shards, slots, .. } = self.0;
        let Positions { batch, keys, .. } = self.0.positions;
        // SAFETY: the host's wrapper sizes each array as its field says; the places of the leaders are
        // distinct.
        unsafe {
            for at in warp.items(shards * slots + 1) {
                let (shard, slot) = (at / slots.max(1), at % slots.max(1));
                starts.write(at, counters.read(shard * batch.tiles + self.0.tiles_before(slot)));
            }
            batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for position in tile.positions(warp) {
                        if leaders.read(position) == position {
                            let key = keys.read(position);
                            let counter = self.0.counter(tile, owner(tile.slot.space, key, shards));
                            let place = counter.get() + places.read(position);
                            places.write(position, place);
                            distinct.write(place, key);
                        }
                    }
                },
            );
        }
    }
}

/// After [`Place`], counts how often each distinct key occurs beyond once.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CountRepeats {
    /// The partition's leaders.
    pub leaders: Ptr<u32>,
    /// The partition's places.
    pub places: Ptr<u32>,
    /// Null, or for each position how many more occurrences it stands for than its own.
    pub given: Ptr<u32>,
    /// A zero for each distinct key, which receives its count.
    pub repeats: Ptr<u32>,
    /// The number of positions.
    pub len: u32,
}

impl Kernel for CountRepeats {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for position in warp.items(self.len) {
            // SAFETY: the host's wrapper sizes each array as its field says; a leader has a place.
            unsafe {
                let leader = self.leaders.read(position);
                let given = if self.given.is_null() { 0 } else { self.given.read(position) };
                let repeats = given + u32::from(leader != position);
                if Row(leader).exists() && repeats > 0 {
                    self.repeats.at(self.places.read(leader)).fetch_add(repeats);
                }
            }
        }
    }
}

entry!(route:
    cluster_claim => Claim,
    cluster_count => Count,
    cluster_place => Place,
    cluster_count_repeats => CountRepeats,
);
