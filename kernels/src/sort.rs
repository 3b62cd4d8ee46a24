//! A stable, segmented radix sort of 32-bit keys that also yields where each key came from.
//!
//! Long segments take one [`Histogram`] launch and one [`Scatter`] launch for each digit, whose
//! tiles learn their offsets by decoupled look-back. When every segment fits one tile,
//! [`SortTiles`] does all digits in one launch.

use bytemuck::{Pod, Zeroable};

use crate::scan::{block_prefix_sum, take_tile};
use crate::{Block, BlockKernel, Local, Ptr, Steps, entry, field, unroll};

/// Bits in a digit. Nine make three passes enough for 134 million rows.
pub const DIGIT_BITS: u32 = 9;
/// Values of a digit.
pub const BINS: u32 = 1 << DIGIT_BITS;
/// Keys for each block.
pub const TILE: u32 = THREADS * ITEMS as u32;

/// One thread for each bin.
const THREADS: u32 = BINS;
const WARPS: u32 = THREADS / 32;
const ITEMS: usize = 8;

/// A range that is sorted by itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    /// Its first index.
    pub start: u32,
    /// Its length, below 2^30.
    pub len: u32,
    /// The tiles of all earlier segments.
    pub first_tile: u32,
}

/// The segments of a sort, in order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Segments {
    /// `len` segments.
    pub list: Ptr<Segment>,
    /// At least one.
    pub len: u32,
}

/// One block's part of a segment.
#[derive(Clone, Copy)]
pub struct Tile {
    /// The number of its segment.
    pub segment_index: u32,
    /// Its segment.
    pub segment: Segment,
    /// Its first index.
    pub start: u32,
    /// Its length, 1 to [`TILE`].
    pub len: u32,
}

impl Segments {
    /// Locates tile number `tile`, which must exist.
    #[inline(always)]
    pub unsafe fn tile(self, tile: u32) -> Tile {
        // SAFETY: the first segment starts at tile 0, so the search ends after it.
        unsafe {
            let segment_index =
                self.list.partition_point(self.len, |s| field!(s, first_tile).get() <= tile) - 1;
            let segment = self.list.read(segment_index);
            let skipped = (tile - segment.first_tile) * TILE;
            Tile {
                segment_index,
                segment,
                start: segment.start + skipped,
                len: (segment.len - skipped).min(TILE),
            }
        }
    }
}

/// Keys, and the index that each had before the sort.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pairs {
    /// The keys.
    pub keys: Ptr<u32>,
    /// Their origins. In an input, null means that nothing has moved yet.
    pub origins: Ptr<u32>,
}

#[inline(always)]
fn digit(key: u32, pass: u32) -> u32 {
    (key >> (pass * DIGIT_BITS)) % BINS
}

/// The pairs that one thread holds. A warp holds consecutive pairs, 32 in each round.
struct Held {
    keys: [u32; ITEMS],
    origins: [u32; ITEMS],
    /// The index in the tile of `keys[0]`.
    first: u32,
    /// Rounds in use, so that a short tile is spread over all warps.
    rounds: u32,
    /// Pairs in the tile.
    len: u32,
}

/// The layout of shared memory. The warps' counters and the staged pairs take turns in one place.
#[derive(Clone, Copy)]
struct Shared(Local<u32>);

impl Shared {
    const WORDS: u32 = 2 * TILE + BINS + WARPS + 1;

    #[inline(always)]
    fn counter(self, warp: u32, bin: u32) -> Local<u32> {
        self.0.at(warp * BINS + bin)
    }
    #[inline(always)]
    fn keys(self) -> Local<u32> {
        self.0
    }
    #[inline(always)]
    fn origins(self) -> Local<u32> {
        self.0.at(TILE)
    }
    #[inline(always)]
    fn bins(self) -> Local<u32> {
        self.0.at(2 * TILE)
    }
    #[inline(always)]
    fn sums(self) -> Local<u32> {
        self.bins().at(BINS)
    }
    #[inline(always)]
    fn ticket(self) -> Local<u32> {
        self.sums().at(WARPS)
    }
}

const _: () = assert!(WARPS * BINS <= 2 * TILE);

impl Held {
    /// Reads `len` pairs from `start` on.
    #[inline(always)]
    unsafe fn load(block: impl Block, from: Pairs, start: u32, len: u32) -> Self {
        let rounds = len.div_ceil(THREADS);
        let first = block.thread() / 32 * 32 * rounds + block.lane();
        let mut held = Self { keys: [0; ITEMS], origins: [0; ITEMS], first, rounds, len };
        unroll!(i < 8 => {
            if held.has(i) {
                let at = start + first + 32 * i as u32;
                // SAFETY: `has` keeps `at` inside the tile.
                unsafe {
                    held.keys[i] = from.keys.read(at);
                    held.origins[i] = if from.origins.is_null() { at } else { from.origins.read(at) };
                }
            }
        });
        held
    }

    #[inline(always)]
    fn has(&self, round: usize) -> bool {
        (round as u32) < self.rounds && self.first + 32 * (round as u32) < self.len
    }

    /// Leaves the tile in shared memory, ordered by one digit. Thread `b` gives `publish` the
    /// count of bin `b` as soon as it is known, and gets back the bin's start and count.
    #[inline(always)]
    unsafe fn stage(
        &self,
        block: impl Block,
        shared: Shared,
        pass: u32,
        publish: impl FnOnce(u32),
    ) -> (u32, u32) {
        let (warp, bin) = (block.thread() / 32, block.thread());
        let mut ranks = [0; ITEMS];
        // SAFETY: digits are below `BINS` and ranks below `len`. A warp's counters are its own
        // until the first barrier, a bin's are its thread's until the next.
        unsafe {
            unroll!(i < 16 => { shared.counter(warp, 32 * i as u32 + block.lane()).set(0) });
            block.sync();
            unroll!(i < 8 => {
                if (i as u32) < self.rounds {
                    let digit = digit(self.keys[i], pass);
                    let mut peers = block.ballot(self.has(i));
                    for bit in 0..DIGIT_BITS {
                        let set = digit >> bit & 1 != 0;
                        let ballot = block.ballot(set);
                        peers &= if set { ballot } else { !ballot };
                    }
                    let earlier = shared.counter(warp, digit).get();
                    ranks[i] = earlier + block.rank(peers);
                    block.sync();
                    if self.has(i) && block.rank(peers) == 0 {
                        shared.counter(warp, digit).set(earlier + peers.count_ones());
                    }
                    block.sync();
                }
            });
            block.barrier();

            let mut count = 0;
            unroll!(w < 16 => {
                let counter = shared.counter(w as u32, bin);
                let own = counter.get();
                counter.set(count);
                count += own;
            });
            publish(count);
            let (start, _) = block_prefix_sum::<WARPS>(block, count, shared.sums());
            shared.bins().write(bin, start);
            block.barrier();

            unroll!(i < 8 => {
                let digit = digit(self.keys[i], pass);
                ranks[i] += shared.bins().read(digit) + shared.counter(warp, digit).get();
            });
            block.barrier();
            unroll!(i < 8 => {
                if self.has(i) {
                    shared.keys().write(ranks[i], self.keys[i]);
                    shared.origins().write(ranks[i], self.origins[i]);
                }
            });
            (start, count)
        }
    }
}

/// Sorts segments of at most [`TILE`] keys, one block for each that is not empty.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SortTiles {
    /// The segments.
    pub segments: Segments,
    /// The keys to sort.
    pub keys: Ptr<u32>,
    /// The result.
    pub to: Pairs,
    /// Digits to sort by, 1 to 4.
    pub passes: u32,
}

impl BlockKernel for SortTiles {
    const THREADS: u32 = THREADS;
    const SHARED_WORDS: u32 = Shared::WORDS;

    #[inline(always)]
    unsafe fn run<B: Block>(&self, block: B) {
        let shared = Shared(block.shared());
        // SAFETY: the block stays inside its tile, and barriers part the uses of shared memory.
        unsafe {
            let tile = self.segments.tile(block.block());
            let mut held = Held::load(
                block,
                Pairs { keys: self.keys, origins: Ptr::NULL },
                tile.start,
                tile.len,
            );
            for pass in 0..self.passes {
                held.stage(block, shared, pass, |_| {});
                block.barrier();
                unroll!(i < 8 => {
                    if held.has(i) {
                        held.keys[i] = shared.keys().read(held.first + 32 * i as u32);
                        held.origins[i] = shared.origins().read(held.first + 32 * i as u32);
                    }
                });
                block.barrier();
            }
            unroll!(i < 8 => {
                if held.has(i) {
                    let at = tile.start + held.first + 32 * i as u32;
                    self.to.keys.write(at, held.keys[i]);
                    self.to.origins.write(at, held.origins[i]);
                }
            });
        }
    }
}

/// Counts every digit of every segment, one block for each tile.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Histogram {
    /// The segments.
    pub segments: Segments,
    /// The keys to sort.
    pub keys: Ptr<u32>,
    /// `[pass][segment][bin]`, zero before the launch.
    pub counts: Ptr<u32>,
    /// Digits to count, 1 to 4.
    pub passes: u32,
}

impl BlockKernel for Histogram {
    const THREADS: u32 = THREADS;
    const SHARED_WORDS: u32 = 4 * BINS;

    #[inline(always)]
    unsafe fn run<B: Block>(&self, block: B) {
        let (local, bin) = (block.shared(), block.thread());
        // SAFETY: the block stays inside its tile, and barriers part the uses of shared memory.
        unsafe {
            let tile = self.segments.tile(block.block());
            let held = Held::load(
                block,
                Pairs { keys: self.keys, origins: Ptr::NULL },
                tile.start,
                tile.len,
            );
            unroll!(pass < 4 => { local.write(pass as u32 * BINS + bin, 0) });
            block.barrier();
            for pass in 0..self.passes {
                unroll!(i < 8 => {
                    if held.has(i) {
                        local.at(pass * BINS + digit(held.keys[i], pass)).increment();
                    }
                });
            }
            block.barrier();
            for pass in 0..self.passes {
                let count = local.read(pass * BINS + bin);
                if count != 0 {
                    self.counts
                        .at((pass * self.segments.len + tile.segment_index) * BINS + bin)
                        .fetch_add(count);
                }
            }
        }
    }
}

/// Orders every segment by one digit, one block for each tile.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Scatter {
    /// The segments.
    pub segments: Segments,
    /// The pairs, ordered by the earlier digits.
    pub from: Pairs,
    /// The result.
    pub to: Pairs,
    /// This pass's part of [`Histogram::counts`].
    pub counts: Ptr<u32>,
    /// `[tile][bin]`, zero before the launch.
    pub status: Ptr<u32>,
    /// One word, zero before the launch.
    pub next_tile: Ptr<u32>,
    /// The digit.
    pub pass: u32,
}

/// A status word holds the count of its own tile.
const OWN: u32 = 1 << 30;
/// A status word holds the count of its segment up to and including its tile.
const INCLUSIVE: u32 = 2 << 30;

impl Scatter {
    /// The keys with digit `bin` in tiles `first..end`. Reads eight status words at a time.
    #[inline(always)]
    unsafe fn count_before(&self, bin: u32, first: u32, mut end: u32) -> u32 {
        let mut sum = 0;
        loop {
            let mut words = [INCLUSIVE; 8];
            unroll!(i < 8 => {
                if first + (i as u32) < end {
                    // SAFETY: the tile lies in `first..end`.
                    words[i] = unsafe { self.status.at((end - 1 - i as u32) * BINS + bin).load() };
                }
            });
            let mut ready = true;
            unroll!(i < 8 => {
                ready &= words[i] >= OWN;
                if ready {
                    sum += words[i] % OWN;
                    if words[i] >= INCLUSIVE {
                        return sum;
                    }
                    end -= 1;
                }
            });
        }
    }
}

impl BlockKernel for Scatter {
    const THREADS: u32 = THREADS;
    const SHARED_WORDS: u32 = Shared::WORDS;

    #[inline(always)]
    unsafe fn run<B: Block>(&self, block: B) {
        let (shared, bin) = (Shared(block.shared()), block.thread());
        // SAFETY: the histogram counted these keys, so every destination lies in the segment.
        // Barriers part the uses of shared memory.
        unsafe {
            let number = take_tile(block, self.next_tile, shared.ticket());
            let tile = self.segments.tile(number);
            let in_segment = self.counts.read(tile.segment_index * BINS + bin);
            let held = Held::load(block, self.from, tile.start, tile.len);
            let (lower_bins, _) = block_prefix_sum::<WARPS>(block, in_segment, shared.sums());

            let status = self.status.at(number * BINS + bin);
            let (start, count) =
                held.stage(block, shared, self.pass, |count| status.store(OWN | count));
            let earlier = self.count_before(bin, tile.segment.first_tile, number);
            status.store(INCLUSIVE | (earlier + count));
            shared
                .bins()
                .write(bin, (tile.segment.start + lower_bins + earlier).wrapping_sub(start));
            block.barrier();

            for at in Steps::new(block.thread(), tile.len, THREADS) {
                let key = shared.keys().read(at);
                let to = shared.bins().read(digit(key, self.pass)).wrapping_add(at);
                self.to.keys.write(to, key);
                self.to.origins.write(to, shared.origins().read(at));
            }
        }
    }
}

entry!(sort_tiles [registers: 64] => SortTiles, sort_histogram => Histogram, sort_scatter [registers: 64] => Scatter);
