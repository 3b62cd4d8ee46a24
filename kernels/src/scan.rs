//! Prefix sums: within a block, across the blocks of a launch, and as a kernel.

use crate::memory::Stale;
use crate::{Block, BlockKernel, Local, Ptr, entry, unroll};

/// The sum of `value` over the threads before this one, and over all `32 * WARPS` threads.
///
/// `sums` is `WARPS` words of shared memory, which may be reused after the next barrier.
#[inline(always)]
pub unsafe fn block_prefix_sum<const WARPS: u32>(
    block: impl Block,
    value: u32,
    sums: Local<u32>,
) -> (u32, u32) {
    let warp = block.thread() / 32;
    let (mut before, warp_total) = block.prefix_sum(value);
    let mut total = 0u32;
    // SAFETY: `sums` has a word for each warp, and the barrier parts the writes from the reads.
    unsafe {
        if block.lane() == 0 {
            sums.write(warp, warp_total);
        }
        block.barrier();
        for other in 0..WARPS {
            let sum = sums.read(other);
            before = before.wrapping_add(if other < warp { sum } else { 0 });
            total = total.wrapping_add(sum);
        }
    }
    (before, total)
}

/// The tile that this block works on. Tiles are taken in the order in which blocks start, so a
/// block that waits for an earlier tile waits for one that is running.
///
/// `counter` is zero before the launch. `shared` is one word that nothing else uses.
#[inline(always)]
pub unsafe fn take_tile(block: impl Block, counter: Ptr<u32>, shared: Local<u32>) -> u32 {
    // SAFETY: the barrier parts the write from the reads.
    unsafe {
        if block.thread() == 0 {
            shared.set(counter.fetch_add(1));
        }
        block.barrier();
        shared.get()
    }
}

/// The sum of `total` over the tiles before `tile`, by decoupled look-back. One whole warp of
/// the block calls it. `status` has a word for each tile, zero before the launch.
#[inline(always)]
pub unsafe fn look_back(warp: impl Block, status: Ptr<u64>, tile: u32, total: u32) -> u32 {
    const OWN: u64 = 1 << 32;
    const INCLUSIVE: u64 = 2 << 32;
    let (mut before, mut end) = (0u32, tile);
    // SAFETY: only the words up to `tile` are touched, atomically.
    unsafe {
        if warp.lane() == 0 {
            status.at(tile).store(OWN | u64::from(total));
        }
        loop {
            let word =
                if warp.lane() < end { status.at(end - 1 - warp.lane()).load() } else { INCLUSIVE };
            let last = warp.ballot(word >= INCLUSIVE).trailing_zeros();
            let needed = warp.lane() <= last;
            if warp.any(needed && word < OWN) {
                continue;
            }
            before = before.wrapping_add(warp.prefix_sum(if needed { word as u32 } else { 0 }).1);
            if last < 32 {
                break;
            }
            end -= 32;
        }
        if warp.lane() == 0 {
            status.at(tile).store(INCLUSIVE | u64::from(before.wrapping_add(total)));
        }
    }
    before
}

/// Gives each value the wrapping sum of those before it, and appends the total.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Scan {
    /// `len` values.
    pub values: Ptr<u32>,
    /// `len + 1` words, which either start where the values do or lie apart from them.
    pub sums: Ptr<u32>,
    /// One word for each block and then one more, all zero.
    pub status: Ptr<u64>,
    /// The status of an earlier launch.
    pub stale: Stale,
    /// The number of values. The launch has `len / TILE + 1` blocks.
    pub len: u32,
}

impl Scan {
    /// Values for each block.
    pub const TILE: u32 = 256 * 8;
}

impl BlockKernel for Scan {
    const THREADS: u32 = 256;
    const SHARED_WORDS: u32 = 10;

    #[inline(always)]
    unsafe fn run<B: Block>(&self, block: B) {
        let shared = block.shared();
        // SAFETY: reads stay below `len` and writes at or below it; each thread writes only where
        // it read.
        unsafe {
            self.stale.clear(block);
            let tile = take_tile(block, self.status.cast(), shared.at(8u32));
            let first = tile * Self::TILE + block.thread() * 8;
            let (mut own, mut sum) = ([0; 8], 0u32);
            unroll!(i < 8 => {
                own[i] = sum;
                let at = first + i as u32;
                sum = sum.wrapping_add(if at < self.len { self.values.read(at) } else { 0 });
            });
            let (before, total) = block_prefix_sum::<8>(block, sum, shared);
            if block.thread() < 32 {
                let earlier = look_back(block, self.status.at(1u32), tile, total);
                if block.lane() == 0 {
                    shared.write(9u32, earlier);
                }
            }
            block.barrier();
            let before = before.wrapping_add(shared.read(9u32));
            unroll!(i < 8 => {
                if first + i as u32 <= self.len {
                    self.sums.write(first + i as u32, before.wrapping_add(own[i]));
                }
            });
        }
    }
}

entry!(scan: scan => Scan);
