//! Sorts segments of any length, a digit at a time. Tiles learn their offsets by decoupled look-back.

use super::rank::{BINS, FILLER, KEEPERS, Ranker, digit};
use super::segments::{Pairs, Segments, Tile};
use crate::memory::Stale;
use crate::scan::block_prefix_sum;
use crate::{Block, BlockKernel, Local, Ptr, entry, unroll};

/// Keys for each block.
pub const TILE: u32 = THREADS * ITEMS as u32;

const THREADS: u32 = KEEPERS;
const WARPS: u32 = THREADS / 32;
const ITEMS: usize = 16;

/// What `read` gives for the index of each of this thread's keys, and `beyond` past the tile's end.
#[inline(always)]
fn load<T: Copy>(
    block: impl Block,
    tile: &Tile,
    beyond: T,
    read: impl Fn(usize) -> T,
) -> [T; ITEMS] {
    let first = Ranker::<WARPS>::first(block, ITEMS as u32);
    let (mut items, left) = ([beyond; ITEMS], tile.len.saturating_sub(first));
    unroll!(i < 16 => {
        if 32 * (i as u32) < left {
            items[i] = read((tile.start + first) as usize + 32 * i);
        }
    });
    items
}

/// Counts every digit of every segment, one block for each tile, and readies the [`Scatter`]s.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Histogram {
    /// The segments.
    pub segments: Segments,
    /// The keys to sort.
    pub keys: Ptr<u32>,
    /// `[pass][segment][bin]`, zero before the launch and aligned to 8 bytes.
    pub counts: Ptr<u32>,
    /// `[pass][tile][bin]`, which it sets to zero. Aligned likewise.
    pub status: Ptr<u32>,
    /// The counts of an earlier sort.
    pub stale: Stale,
    /// The tiles of all segments.
    pub tiles: u32,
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
            let tile = self.segments.tile::<TILE>(block, block.block());
            let keys = load(block, &tile, None, |at| Some(self.keys.read(at)));
            self.stale.clear(block);
            for pass in 0..self.passes {
                local.at(pass * BINS + bin).cast().set(0_u64);
                self.status
                    .at((pass * self.tiles + block.block()) as usize * BINS as usize)
                    .cast()
                    .write(block.thread(), 0_u64);
            }
            block.barrier();
            for pass in 0..self.passes {
                unroll!(i < 16 => {
                    if let Some(key) = keys[i] {
                        local.at(pass * BINS + digit(key, pass)).increment();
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
///
/// Between passes, a key and its origin are the low and the high half of one word.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Scatter {
    /// The segments.
    pub segments: Segments,
    /// The keys in the first pass, and later the words that the pass before wrote.
    pub from: Ptr<u32>,
    /// The result. Without origins, its keys are room for words.
    pub to: Pairs,
    /// This pass's part of [`Histogram::counts`].
    pub counts: Ptr<u32>,
    /// This pass's part of [`Histogram::status`].
    pub status: Ptr<u32>,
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

impl Scatter {
    /// Gives `write` each of the `len` placed pairs, with its index in the output.
    #[inline(always)]
    unsafe fn write_all(
        &self,
        block: impl Block,
        (pairs, shifts, len): (Local<u64>, Local<u32>, u32),
        write: impl Fn(u32, u64),
    ) {
        let left = len.saturating_sub(block.thread());
        unroll!(i < 16 => {
            let at = block.thread() + i as u32 * THREADS;
            // SAFETY: every place of the tile has been written, and there is a shift for each digit.
            let (pair, shift) = unsafe { (pairs.read(at), shifts.read(digit(pairs.read(at) as u32, self.pass))) };
            if i as u32 * THREADS < left {
                write(shift.wrapping_add(at), pair);
            }
        });
    }
}

impl BlockKernel for Scatter {
    const THREADS: u32 = THREADS;
    const SHARED_WORDS: u32 = 2 * TILE + WARPS * KEEPERS + BINS + 2 * WARPS;

    #[inline(always)]
    unsafe fn run<B: Block>(&self, block: B) {
        let (pairs, counters) = (block.shared().cast::<u64>(), block.shared().at(2 * TILE));
        let shifts = counters.at(WARPS * KEEPERS);
        let (sums, bin) = (shifts.at(BINS), 2 * block.thread());
        // SAFETY: the histogram counted these keys, so every destination lies in the segment. Only a
        // segment's last tile has fillers, and no tile reads its counts. Barriers part the uses of
        // shared memory.
        unsafe {
            // GPUs start blocks in the order of their numbers, so one waits only for others that are
            // running. CUDA's manual does not promise that, but NVIDIA's own scans rely on it too.
            let number = block.block();
            let tile = self.segments.tile::<TILE>(block, number);
            if tile.len == 0 {
                return;
            }
            let in_segment: u64 = self.counts.at(tile.segment_index * BINS + bin).cast().get();
            let mut places = match self.pass {
                0 => load(block, &tile, FILLER, |at| self.from.read(at)),
                _ => load(block, &tile, FILLER, |at| self.from.read(2 * at)),
            };
            unroll!(i < 16 => { places[i] = digit(places[i], self.pass) });

            let (status, mut counts) = (self.status(block, number), 0);
            let ranker = Ranker::<WARPS> { counters, sums };
            let start = ranker.place(block, (&mut places, ITEMS as u32), |[low, high]| {
                counts = u64::from(high) << 32 | u64::from(low);
                status.store(OWN | counts);
            });
            // Reading the pairs only now keeps them out of the registers while they are placed.
            let held = match self.pass {
                0 => load(block, &tile, 0, |at| (at as u64) << 32 | u64::from(self.from.read(at))),
                _ => load(block, &tile, 0, |at| self.from.cast().read(at)),
            };
            unroll!(i < 16 => { pairs.write(places[i], held[i]) });

            let total = in_segment as u32 + (in_segment >> 32) as u32;
            let (lower_bins, _) = block_prefix_sum::<WARPS>(block, total, sums.at(WARPS));
            let earlier = self.count_before(block, tile.first_tile, number);
            status.store(INCLUSIVE | (earlier + counts));
            // For each bin, its place in the output less its place in the tile.
            let shift = (tile.segment.start + lower_bins).wrapping_sub(start);
            let second = (in_segment as u32 + (earlier >> 32) as u32).wrapping_sub(counts as u32);
            shifts.write(bin, shift.wrapping_add(earlier as u32));
            shifts.write(bin + 1, shift.wrapping_add(second));
            block.barrier();

            let placed = (pairs, shifts, tile.len);
            if self.to.origins.is_null() {
                self.write_all(block, placed, |to, pair| self.to.keys.cast().write(to, pair));
            } else {
                self.write_all(block, placed, |to, pair| {
                    self.to.keys.write(to, pair as u32);
                    self.to.origins.write(to, (pair >> 32) as u32);
                });
            }
        }
    }
}

entry!(sort: sort_histogram => Histogram, sort_scatter [registers: 64] => Scatter);
