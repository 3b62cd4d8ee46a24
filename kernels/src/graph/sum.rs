//! A prefix sum that computes its terms and uses its results in the same launch, and whose length
//! may lie on the device.

use crate::scan::{block_prefix_sum, look_back, take_tile};
use crate::{Block, BlockKernel, Entry, Ptr, unroll};

/// The terms of a prefix sum, and what is done with it.
///
/// A term is found in two steps, so that a thread can have the loads of all its terms in flight.
/// Those steps may run more than once for an index, and must not write.
pub trait Terms: Copy + Send + Sync + 'static {
    /// Whether every term is 0 or 1, which is cheaper to sum.
    const FLAGS: bool;
    /// Terms for each thread, at most 8.
    const EACH: u32 = 8;
    /// Terms for each block.
    const TILE: u32 = 256 * Self::EACH;
    /// What [`term`](Terms::term) hands to [`emit`](Terms::emit).
    type State: Copy + Default + Send;

    /// The number of terms.
    unsafe fn count(&self) -> u32;
    /// The value that the sum starts from.
    unsafe fn start(&self) -> u32 {
        0
    }
    /// The first step towards a term.
    unsafe fn key(&self, at: u32) -> u64;
    /// The second step.
    unsafe fn term(&self, at: u32, key: u64) -> (u32, Self::State);
    /// Receives the wrapping sum before term `at`.
    unsafe fn emit(&self, at: u32, before: u32, state: Self::State);
    /// Receives the whole sum.
    unsafe fn finish(&self, total: u32);
}

/// The kernel for some [`Terms`]. The launch has at least `count / TILE + 1` blocks.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sum<T> {
    /// The terms.
    pub terms: T,
    /// One word for each block and then one more, all zero.
    pub status: Ptr<u64>,
}

impl<T: Terms> BlockKernel for Sum<T>
where
    Self: Entry,
{
    const THREADS: u32 = 256;
    const SHARED_WORDS: u32 = 10;

    #[inline(always)]
    unsafe fn run<B: Block>(&self, block: B) {
        macro_rules! each {
            ($i:ident => $body:block) => {
                unroll!($i < 8 => { if $i < T::EACH as usize $body })
            };
        }
        let (terms, shared) = (&self.terms, block.shared());
        // SAFETY: every index given to `terms` is below its count, and barriers part the writes
        // of shared memory from its reads.
        unsafe {
            let len = terms.count();
            if block.block() > len / T::TILE {
                return;
            }
            let tile = take_tile(block, self.status.cast(), shared.at(8u32));
            // A warp owns consecutive terms, and its lanes adjacent ones.
            let first = tile * T::TILE + block.thread() / 32 * 32 * T::EACH + block.lane();
            let (mut keys, mut own, mut states) = ([0; 8], [0; 8], [T::State::default(); 8]);
            let mut sum = 0_u32;
            if first - block.lane() < len {
                // A lane past the end repeats its warp's first term, which keeps the loads free
                // of branches.
                let index = |i: usize| {
                    let at = first + 32 * i as u32;
                    if at < len { at } else { first - block.lane() }
                };
                each!(i => { keys[i] = terms.key(index(i)); });
                each!(i => { (own[i], states[i]) = terms.term(index(i), keys[i]); });
                each!(i => {
                    let term = if first + 32 * (i as u32) < len { own[i] } else { 0 };
                    let (before, all) = if T::FLAGS {
                        let ballot = block.ballot(term != 0);
                        (block.rank(ballot), ballot.count_ones())
                    } else {
                        block.prefix_sum(term)
                    };
                    own[i] = sum.wrapping_add(before);
                    sum = sum.wrapping_add(all);
                });
            }
            let last_lane = if block.lane() == 31 { sum } else { 0 };
            let (before, total) = block_prefix_sum::<8>(block, last_lane, shared);
            if block.thread() < 32 {
                let earlier = look_back(block, self.status.at(1u32), tile, total);
                if block.lane() == 0 {
                    let earlier = earlier.wrapping_add(terms.start());
                    shared.write(9u32, earlier);
                    if tile == len / T::TILE {
                        terms.finish(earlier.wrapping_add(total));
                    }
                }
            }
            block.barrier();
            let before = before.wrapping_add(shared.read(9u32));
            each!(i => {
                let at = first + 32 * i as u32;
                if at < len {
                    terms.emit(at, before.wrapping_add(own[i]), states[i]);
                }
            });
        }
    }
}
