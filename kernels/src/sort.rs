//! A stable, segmented radix sort of 32-bit keys that also yields where each key came from.
//!
//! Long segments take one [`Histogram`] launch and one [`Scatter`] launch for each digit, whose
//! tiles learn their offsets by decoupled look-back. When every segment fits one tile,
//! [`SortTiles`] does all digits in one launch.

use bytemuck::{Pod, Zeroable};

use crate::scan::{block_prefix_sum, take_tile};
use crate::{Block, BlockKernel, Local, Ptr, Steps, Warp, entry, field, unroll};

/// Bits in a digit. Nine make three passes enough for 134 million rows.
pub const DIGIT_BITS: u32 = 9;
/// Values of a digit.
pub const BINS: u32 = 1 << DIGIT_BITS;
/// Keys for each block.
pub const TILE: u32 = THREADS * ITEMS as u32;

/// One thread for two bins.
const THREADS: u32 = BINS / 2;
const WARPS: u32 = THREADS / 32;
const ITEMS: usize = 16;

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
    /// Locates tile number `tile`, which must exist. The whole warp calls it.
    #[inline(always)]
    pub unsafe fn tile(self, warp: impl Warp, tile: u32) -> Tile {
        // SAFETY: the first segment starts at tile 0, so the search ends after it.
        unsafe {
            let starts = |segment: u32| field!(self.list.at(segment), first_tile).get() <= tile;
            let segment_index = warp.partition_point(self.len, starts) - 1;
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

/// The keys that one thread holds. A warp holds consecutive keys, 32 in each round.
struct Held {
    keys: [u32; ITEMS],
    /// The index in the tile of `keys[0]`.
    first: u32,
    /// Rounds in use, so that a short tile is spread over all warps.
    rounds: u32,
    /// Rounds in which this thread has a key.
    own_rounds: u32,
}

/// The layout of shared memory.
#[derive(Clone, Copy)]
struct Shared(Local<u32>);

impl Shared {
    const WORDS: u32 = 2 * TILE + WARPS * THREADS + BINS + 2 * WARPS + 1;

    #[inline(always)]
    fn keys(self) -> Local<u32> {
        self.0
    }
    #[inline(always)]
    fn origins(self) -> Local<u32> {
        self.0.at(TILE)
    }
    /// A warp's 16-bit counters, two bins in a word.
    #[inline(always)]
    fn counters(self, warp: u32) -> Local<u32> {
        self.0.at(2 * TILE + warp * THREADS)
    }
    #[inline(always)]
    fn bins(self) -> Local<u32> {
        self.counters(WARPS)
    }
    /// The scratch of prefix sum 0 or 1.
    #[inline(always)]
    fn sums(self, which: u32) -> Local<u32> {
        self.bins().at(BINS + which * WARPS)
    }
    #[inline(always)]
    fn ticket(self) -> Local<u32> {
        self.sums(2)
    }
}

impl Held {
    /// Reads a tile of `len` keys in `rounds` rounds.
    #[inline(always)]
    fn load(block: impl Block, len: u32, rounds: u32, read: impl Fn(usize) -> u32) -> Self {
        let first = block.thread() / 32 * 32 * rounds + block.lane();
        let own_rounds = len.saturating_sub(first).div_ceil(32).min(rounds);
        let mut held = Self { keys: [0; ITEMS], first, rounds, own_rounds };
        held.keys = held.read(read);
        held
    }

    #[inline(always)]
    fn has(&self, round: usize) -> bool {
        (round as u32) < self.own_rounds
    }

    /// What `read` gives for the index of each of this thread's keys.
    #[inline(always)]
    fn read(&self, read: impl Fn(usize) -> u32) -> [u32; ITEMS] {
        let mut words = [0; ITEMS];
        unroll!(i < 16 => {
            if self.has(i) {
                words[i] = read(self.first as usize + 32 * i);
            }
        });
        words
    }

    /// Writes each of this thread's `words` at its place.
    #[inline(always)]
    unsafe fn write(&self, to: Local<u32>, places: &[u32; ITEMS], words: &[u32; ITEMS]) {
        unroll!(i < 16 => {
            if self.has(i) {
                // SAFETY: places lie in the tile.
                unsafe { to.write(places[i], words[i]) };
            }
        });
    }

    /// Orders the tile by one digit. Returns the place of each of this thread's keys, and the
    /// start of the thread's first bin. `publish` gets the counts of its two bins early.
    #[inline(always)]
    unsafe fn place(
        &self,
        block: impl Block,
        shared: Shared,
        pass: u32,
        publish: impl FnOnce([u32; 2]),
    ) -> ([u32; ITEMS], u32) {
        let own = shared.counters(block.thread() / 32);
        let counter = |digit: u32| own.cast::<u16>().at(digit);
        // Until the end, each word has its digit in the upper half, so that the keys can be dropped.
        let mut places = [0; ITEMS];
        // SAFETY: digits are below `BINS`. A warp's counters are its own but between the two
        // barriers, when each word belongs to the thread of its bins.
        unsafe {
            unroll!(i < 2 => { own.at(128 * i as u32 + 4 * block.lane()).store16([0_u32; 4]) });
            block.sync();
            unroll!(i < 16 => {
                if (i as u32) < self.rounds {
                    let (digit, mut peers) = (digit(self.keys[i], pass), block.ballot(self.has(i)));
                    for bit in 0..DIGIT_BITS {
                        peers = block.agree(peers, digit, bit);
                    }
                    places[i] = digit << 16 | (u32::from(counter(digit).get()) + block.rank(peers));
                    block.sync();
                    if peers >> block.lane() == 1 {
                        counter(digit).set(places[i] as u16 + 1);
                    }
                    block.sync();
                }
            });
            block.barrier();

            let (mut before, mut both) = ([0; WARPS as usize], 0);
            unroll!(warp < 8 => {
                before[warp] = both;
                both += shared.counters(warp as u32).read(block.thread());
            });
            let counts = [both & 0xffff, both >> 16];
            publish(counts);
            let (start, _) =
                block_prefix_sum::<WARPS>(block, counts[0] + counts[1], shared.sums(0));
            let starts = start | (start + counts[0]) << 16;
            unroll!(warp < 8 => { shared.counters(warp as u32).write(block.thread(), starts + before[warp]) });
            block.barrier();

            unroll!(i < 16 => { places[i] = (places[i] & 0xffff) + u32::from(counter(places[i] >> 16).get()) });
            (places, start)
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
            let tile = self.segments.tile(block, block.block());
            let rounds = tile.len.div_ceil(THREADS);
            let mut held =
                Held::load(block, tile.len, rounds, |at| self.keys.at(tile.start).read(at));
            let mut origins = held.read(|at| tile.start + at as u32);
            for pass in 0..self.passes {
                let (places, _) = held.place(block, shared, pass, |_| {});
                held.write(shared.keys(), &places, &held.keys);
                held.write(shared.origins(), &places, &origins);
                block.barrier();
                held.keys = held.read(|at| shared.keys().read(at));
                origins = held.read(|at| shared.origins().read(at));
            }
            for at in Steps::new(block.thread(), tile.len, THREADS) {
                self.to.keys.write(tile.start + at, shared.keys().read(at));
                self.to.origins.write(tile.start + at, shared.origins().read(at));
            }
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
        let (local, bin) = (block.shared(), 2 * block.thread());
        // SAFETY: the block stays inside its tile, and barriers part the uses of shared memory.
        unsafe {
            let tile = self.segments.tile(block, block.block());
            let held =
                Held::load(block, tile.len, ITEMS as u32, |at| self.keys.at(tile.start).read(at));
            unroll!(pass < 4 => { local.at(pass as u32 * BINS + bin).cast().set(0_u64) });
            block.barrier();
            for pass in 0..self.passes {
                unroll!(i < 16 => {
                    if held.has(i) {
                        local.at(pass * BINS + digit(held.keys[i], pass)).increment();
                    }
                });
            }
            block.barrier();
            for pass in 0..self.passes {
                let both: u64 = local.at(pass * BINS + bin).cast().get();
                if both != 0 {
                    let at = (pass * self.segments.len + tile.segment_index) * BINS + bin;
                    self.counts.at(at).cast::<u64>().fetch_add(both);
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
    /// `[tile][bin]`, zero before the launch and aligned to 8 bytes.
    pub status: Ptr<u32>,
    /// One word, zero before the launch.
    pub next_tile: Ptr<u32>,
    /// The digit.
    pub pass: u32,
}

/// A status word holds two counts of 30 bits, of its own tile.
const OWN: u64 = 1 << 62;
/// Its counts are those of its segment up to and including its tile.
const INCLUSIVE: u64 = 2 << 62;

impl Scatter {
    /// The status word of this thread's two bins.
    #[inline(always)]
    fn status(&self, block: impl Block, tile: u32) -> Ptr<u64> {
        self.status.cast().at(tile * THREADS + block.thread())
    }

    /// The keys in this thread's two bins in tiles `first..end`. Reads eight words at a time.
    #[inline(always)]
    unsafe fn count_before(&self, block: impl Block, first: u32, mut end: u32) -> u64 {
        let mut sum = 0;
        loop {
            let mut words = [INCLUSIVE; 8];
            unroll!(i < 8 => {
                if first + (i as u32) < end {
                    // SAFETY: the tile lies in `first..end`.
                    words[i] = unsafe { self.status(block, end - 1 - i as u32).load() };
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
        let (shared, bin) = (Shared(block.shared()), 2 * block.thread());
        // SAFETY: the histogram counted these keys, so every destination lies in the segment.
        // Barriers part the uses of shared memory.
        unsafe {
            let number = take_tile(block, self.next_tile, shared.ticket());
            let tile = self.segments.tile(block, number);
            let in_segment: u64 = self.counts.at(tile.segment_index * BINS + bin).cast().get();
            let held = Held::load(block, tile.len, ITEMS as u32, |at| {
                self.from.keys.at(tile.start).read(at)
            });

            let (status, mut counts) = (self.status(block, number), 0);
            let (places, start) = held.place(block, shared, self.pass, |[low, high]| {
                counts = u64::from(high) << 32 | u64::from(low);
                status.store(OWN | counts);
            });
            // Reading the pairs only now keeps them out of the registers while they are placed.
            held.write(
                shared.keys(),
                &places,
                &held.read(|at| self.from.keys.at(tile.start).read(at)),
            );
            let origins = match self.from.origins.is_null() {
                true => held.read(|at| tile.start + at as u32),
                false => held.read(|at| self.from.origins.at(tile.start).read(at)),
            };
            let total = in_segment as u32 + (in_segment >> 32) as u32;
            let (lower_bins, _) = block_prefix_sum::<WARPS>(block, total, shared.sums(1));
            held.write(shared.origins(), &places, &origins);

            let earlier = self.count_before(block, tile.segment.first_tile, number);
            status.store(INCLUSIVE | (earlier + counts));
            // For each bin, its place in the output less its place in the tile.
            let shift = (tile.segment.start + lower_bins).wrapping_sub(start);
            let second = (in_segment as u32 + (earlier >> 32) as u32).wrapping_sub(counts as u32);
            shared.bins().write(bin, shift.wrapping_add(earlier as u32));
            shared.bins().write(bin + 1, shift.wrapping_add(second));
            block.barrier();

            unroll!(i < 16 => {
                let at = block.thread() + i as u32 * THREADS;
                if at < tile.len {
                    let key = shared.keys().read(at);
                    let to = shared.bins().read(digit(key, self.pass)).wrapping_add(at);
                    self.to.keys.write(to, key);
                    self.to.origins.write(to, shared.origins().read(at));
                }
            });
        }
    }
}

entry!(sort_small: sort_tiles => SortTiles);
entry!(sort: sort_histogram => Histogram, sort_scatter => Scatter);
