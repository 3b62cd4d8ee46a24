//! Adds a batch that is a large part of the table, one region of the table after another.
//!
//! A claim at a random place reads a sector from memory and later writes it back. With the batch
//! [grouped](Group) by region first, the [claims](ClaimGroups) hit the L2 cache, and the table
//! streams through it once. This is for 8-byte values, and replaces [`Claim`](super::insert::Claim).

use super::choose::Condition;
use super::insert::PresentCount;
use super::{Approach, Keys, MapView};
use crate::{Block, BlockKernel, Kernel, Ptr, Warp, entry, unroll};

/// A key and its value.
pub type Pair = [u64; 2];

/// The pairs of each region of a table.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Groups {
    /// The map, with room for the batch.
    pub map: MapView,
    /// `room` pairs for each region.
    pub pairs: Ptr<Pair>,
    /// For each region, how many of the batch's pairs belong to it. Zero before grouping.
    pub sizes: Ptr<u32>,
    /// [`Groups::COUNT_WORDS`] words, zero before grouping, whose sum is the claims whose key
    /// was present. These kernels have too many warps for all to count in one word.
    pub counts: Ptr<u32>,
    /// At most [`Group::THREADS`].
    pub regions: u32,
    /// A positive multiple of 32.
    pub room: u32,
}

impl Groups {
    /// The length of `counts`.
    pub const COUNT_WORDS: u32 = Self::COUNTERS * Self::SPACING;
    const COUNTERS: u32 = 128;
    /// Each counter has a cache line to itself.
    const SPACING: u32 = 32;

    /// Adds a warp's count to `counts`. A collective.
    #[inline(always)]
    unsafe fn count(self, warp: impl Warp, present: PresentCount) {
        let sum = present.sum(warp);
        if warp.lane() == 0 && sum > 0 {
            // SAFETY: the index is below `COUNT_WORDS`.
            unsafe { self.counts.at(warp.index() % Self::COUNTERS * Self::SPACING).fetch_add(sum) };
        }
    }

    #[inline(always)]
    fn region(self, key: u64) -> u32 {
        self.map.slots.region(key, self.regions)
    }

    #[inline(always)]
    unsafe fn insert(self, [key, value]: Pair, approach: Approach, present: &mut PresentCount) {
        // SAFETY: the map has room for the batch, and a claimed slot belongs to its lane.
        unsafe {
            let to = present.claim(self.map, key, approach);
            if !to.is_null() {
                to.set(value);
            }
        }
    }
}

/// Sorts pairs into their groups, a tile to each block. A pair whose group is full, as happens
/// when keys repeat, is inserted at once.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Group {
    /// The result.
    pub groups: Groups,
    /// The batch.
    pub keys: Keys,
    /// A value for each key, or null for the numbers from `start` on.
    pub values: Ptr<u64>,
    /// See `values`.
    pub start: u64,
}

impl Group {
    /// The pairs of one block.
    pub const TILE: u32 = 8 * Self::THREADS;
}

impl BlockKernel for Group {
    const THREADS: u32 = 256;
    const SHARED_WORDS: u32 = 4 * Self::TILE + 2 * Self::THREADS + Self::THREADS / 32;

    #[inline(always)]
    unsafe fn run<B: Block>(&self, block: B) {
        let (groups, thread, first) = (self.groups, block.thread(), block.block() * Self::TILE);
        let len = (self.keys.len - first).min(Self::TILE);
        let sorted = block.shared().cast::<Pair>();
        // For each region: its count in the tile, and later where it starts in `sorted`.
        let starts = block.shared().at(4 * Self::TILE);
        // For each region: what turns an index in `sorted` into one in its group.
        let shifts = starts.at(Self::THREADS);
        let warp_sums = shifts.at(Self::THREADS);
        let (mut pairs, mut places, mut present) = ([[0; 2]; 8], [0; 8], PresentCount::default());
        // SAFETY: only the `len` items of the tile are read. Their places in `sorted` and in the
        // groups are handed out by atomic counters, and barriers part the phases.
        unsafe {
            starts.write(thread, 0);
            unroll!(item < 8 => {
                let position = first + (item as u32 * Self::THREADS + thread).min(len - 1);
                pairs[item] = [self.keys.read(position), self.value(position)];
            });
            block.barrier();
            unroll!(item < 8 => {
                if item as u32 * Self::THREADS + thread < len {
                    let region = groups.region(pairs[item][0]);
                    places[item] = region << 16 | starts.at(region).fetch_increment();
                }
            });
            block.barrier();

            let count = starts.read(thread);
            let in_group = if count > 0 { groups.sizes.at(thread).fetch_add(count) } else { 0 };
            let (mut start, sum) = block.prefix_sum(count);
            if block.lane() == 0 {
                warp_sums.write(thread / 32, sum);
            }
            block.barrier();
            start += (0..thread / 32).map(|warp| warp_sums.read(warp)).sum::<u32>();
            starts.write(thread, start);
            block.barrier();

            unroll!(item < 8 => {
                if item as u32 * Self::THREADS + thread < len {
                    let index = starts.read(places[item] >> 16) + (places[item] & 0xffff);
                    sorted.at(index).store16(pairs[item]);
                }
            });
            shifts.write(thread, in_group.wrapping_sub(start));
            block.barrier();
            for index in crate::Steps::new(thread, len, Self::THREADS) {
                let pair: Pair = sorted.at(index).load16();
                let region = groups.region(pair[0]);
                match index.wrapping_add(shifts.read(region)) {
                    at if at < groups.room => {
                        groups.pairs.at(region * groups.room + at).store16(pair)
                    }
                    _ => groups.insert(pair, Approach::ReadFirst, &mut present),
                }
            }
            groups.count(block, present);
        }
    }
}

impl Group {
    #[inline(always)]
    unsafe fn value(&self, position: u32) -> u64 {
        if self.values.is_null() {
            return self.start + u64::from(position);
        }
        // SAFETY: the caller's position is in the batch.
        unsafe { self.values.read(position) }
    }
}

/// Inserts the pairs of the groups, in the order of their regions.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ClaimGroups {
    /// The pairs.
    pub groups: Groups,
    /// The slots of a region, rounded up.
    pub region_slots: u64,
    /// Each place in a group prefetches from the next region, this many slots after the place
    /// before it. Zero prefetches nothing.
    pub step: u32,
}

impl Kernel for ClaimGroups {
    /// A thread for each pair: blocks start in order, whereas looping warps would drift apart.
    const WAVES: u32 = 1 << 14;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (groups, mut present) = (self.groups, PresentCount::default());
        // SAFETY: every index is in the groups, and only pairs that were written are inserted.
        unsafe {
            for index in warp.items(groups.regions * groups.room) {
                let (region, at) = (index / groups.room.max(1), index % groups.room.max(1));
                let ahead = u64::from(region + 1) * self.region_slots + u64::from(at * self.step);
                if self.step > 0 && ahead < groups.map.slots.len {
                    groups.map.slots.slot(ahead).prefetch();
                }
                if at < groups.sizes.read(region) {
                    groups.insert(
                        groups.pairs.at(index).load16(),
                        Approach::SwapAtOnce,
                        &mut present,
                    );
                }
            }
            groups.count(warp, present);
        }
    }
}

/// Sets the length and the condition once all pairs are inserted.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FinishGroups {
    /// The groups.
    pub groups: Groups,
    /// Has a word, and is made to hold if a key was present.
    pub overwrites: Condition,
    /// The keys of the batch.
    pub claims: u32,
}

impl FinishGroups {
    /// The threads that have work.
    pub const THREADS: usize = Groups::COUNTERS as usize;
}

impl Kernel for FinishGroups {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Groups { map, counts, .. } = self.groups;
        // SAFETY: every index is below `COUNT_WORDS`.
        unsafe {
            let own = warp.items(Groups::COUNTERS).map(|at| counts.read(at * Groups::SPACING));
            PresentCount(own.sum()).publish(warp, map, self.overwrites, self.claims);
        }
    }
}

entry!(map: map_group => Group, map_claim_groups => ClaimGroups, map_finish_groups => FinishGroups);
