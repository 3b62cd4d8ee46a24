//! Sorts segments that each fit a block, in one launch.

use super::rank::{FILLER, KEEPERS, Ranker, digit};
use super::segments::{Pairs, Segments};
use crate::{Block, BlockKernel, Entry, Ptr, Steps, entry, unroll};

const ITEMS: usize = 8;

/// Sorts segments of at most [`CAPACITY`](Self::CAPACITY) keys, one block of `WARPS` warps for each.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SortShort<const WARPS: u32> {
    /// The segments.
    pub segments: Segments,
    /// The keys to sort.
    pub keys: Ptr<u32>,
    /// The result.
    pub to: Pairs,
    /// Digits to sort by, 1 to 4.
    pub passes: u32,
}

impl<const WARPS: u32> SortShort<WARPS> {
    /// The longest segment.
    pub const CAPACITY: u32 = 32 * WARPS * ITEMS as u32;
}

impl<const WARPS: u32> BlockKernel for SortShort<WARPS>
where
    Self: Entry,
{
    const THREADS: u32 = 32 * WARPS;
    const SHARED_WORDS: u32 = Self::CAPACITY * 3 / 2;

    #[inline(always)]
    unsafe fn run<B: Block>(&self, block: B) {
        const { assert!(WARPS * KEEPERS <= Self::CAPACITY && KEEPERS <= Self::THREADS) };
        // While the pairs are in registers, their memory serves for counting.
        let (keys, origins) = (block.shared(), block.shared().at(Self::CAPACITY).cast::<u16>());
        let ranker = Ranker::<WARPS> { counters: keys, sums: origins.cast() };
        // SAFETY: the block stays inside its segment, and barriers part the uses of shared memory.
        unsafe {
            let segment = self.segments.get(block.block());
            if segment.len == 0 {
                return;
            }
            let rounds = segment.len.div_ceil(Self::THREADS);
            let at = |i: usize| Ranker::<WARPS>::first(block, rounds) + 32 * i as u32;
            let mut held = [(FILLER, 0); ITEMS];
            unroll!(i < 8 => {
                held[i].1 = at(i) as u16;
                if (i as u32) < rounds && at(i) < segment.len {
                    held[i].0 = self.keys.read(segment.start + at(i));
                }
            });
            for pass in 0..self.passes {
                let mut places = [0; ITEMS];
                unroll!(i < 8 => {
                    if pass > 0 && (i as u32) < rounds {
                        held[i] = (keys.read(at(i)), origins.read(at(i)));
                    }
                    places[i] = digit(held[i].0, pass);
                });
                block.barrier();
                ranker.place(block, (&mut places, rounds), |_| {});
                block.barrier();
                unroll!(i < 8 => {
                    if (i as u32) < rounds {
                        keys.write(places[i], held[i].0);
                        origins.write(places[i], held[i].1);
                    }
                });
                block.barrier();
            }
            for at in Steps::new(block.thread(), segment.len, Self::THREADS) {
                let to = segment.start + at;
                self.to.keys.write(to, keys.read(at));
                self.to.origins.write(to, segment.start + u32::from(origins.read(at)));
            }
        }
    }
}

entry!(sort_small: sort_small => SortShort<8>);
entry!(sort_medium: sort_medium [registers: 64] => SortShort<32>);
