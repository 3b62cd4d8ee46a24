//! Orders the keys that a block holds by one digit.

use crate::scan::block_prefix_sum;
use crate::{Block, Local, unroll};

/// Bits in a digit. Nine make three passes enough for 134 million rows.
pub const DIGIT_BITS: u32 = 9;
/// Values of a digit.
pub const BINS: u32 = 1 << DIGIT_BITS;
/// The first so many threads of a block each look after two bins.
pub const KEEPERS: u32 = BINS / 2;
/// Stands in for the keys beyond a tile's end. It sorts after all others.
pub const FILLER: u32 = u32::MAX;

/// The digit of a key that a pass sorts by.
#[inline(always)]
pub fn digit(key: u32, pass: u32) -> u32 {
    (key >> (pass * DIGIT_BITS)) % BINS
}

/// The shared memory in which a block of `WARPS` warps counts digits.
#[derive(Clone, Copy)]
pub struct Ranker<const WARPS: u32> {
    /// For each warp [`KEEPERS`] words, each with the 16-bit counts of two bins.
    pub counters: Local<u32>,
    /// A word for each warp.
    pub sums: Local<u32>,
}

impl<const WARPS: u32> Ranker<WARPS> {
    /// The index in its tile of a thread's first key. A warp holds consecutive keys, 32 in each round.
    #[inline(always)]
    pub fn first(block: impl Block, rounds: u32) -> u32 {
        block.thread() / 32 * 32 * rounds + block.lane()
    }

    /// Turns the digits of this thread's first `rounds` keys into their places. Returns the start of
    /// a keeper's first bin. `publish` gives a keeper the counts of its two bins early.
    #[inline(always)]
    pub unsafe fn place<const N: usize>(
        self,
        block: impl Block,
        (digits, rounds): (&mut [u32; N], u32),
        publish: impl FnOnce([u32; 2]),
    ) -> u32 {
        let own = self.counters.at(block.thread() / 32 * KEEPERS);
        let counter = |digit: u32| own.cast::<u16>().at(digit);
        // SAFETY: digits are below `BINS`. A warp's counters are its own but between the two
        // barriers, when each word belongs to the keeper of its bins.
        unsafe {
            unroll!(i < 2 => { own.at(128 * i as u32 + 4 * block.lane()).store16([0_u32; 4]) });
            block.sync();
            unroll!(i < 16 => {
                if let Some(word) = digits.get_mut(i) && (i as u32) < rounds {
                    let (digit, mut peers) = (*word, u32::MAX);
                    // After the first pass, the copies of a frequent key lie together.
                    if block.any(digit != block.shuffle(digit, 0)) {
                        for bit in 0..DIGIT_BITS {
                            peers = block.agree(peers, digit, bit);
                        }
                    }
                    let rank = u32::from(counter(digit).get()) + block.rank(peers);
                    block.sync();
                    if peers >> block.lane() == 1 {
                        counter(digit).set(rank as u16 + 1);
                    }
                    block.sync();
                    *word = digit << 16 | rank;
                }
            });
            block.barrier();

            let (kept, mut both) = (self.counters.at(block.thread()), 0);
            if block.thread() < KEEPERS {
                both = (0..WARPS).fold(0, |sum, warp| sum + kept.read(warp * KEEPERS));
                publish([both & 0xffff, both >> 16]);
            }
            let start =
                block_prefix_sum::<WARPS>(block, (both & 0xffff) + (both >> 16), self.sums).0;
            if block.thread() < KEEPERS {
                let mut starts = start | (start + (both & 0xffff)) << 16;
                for warp in 0..WARPS {
                    let counts = kept.read(warp * KEEPERS);
                    kept.write(warp * KEEPERS, starts);
                    starts += counts;
                }
            }
            block.barrier();

            unroll!(i < 16 => {
                if let Some(word) = digits.get_mut(i) && (i as u32) < rounds {
                    *word = (*word & 0xffff) + u32::from(counter(*word >> 16).get());
                }
            });
            start
        }
    }
}
