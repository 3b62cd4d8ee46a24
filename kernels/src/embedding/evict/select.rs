//! The kernels that find and take the lowest of a list of ranks.

use super::{Rank, is_up_to};
use crate::embedding::table::Space;
use crate::{Kernel, Ptr, Warp, entry, field, unroll};

/// The bins of a [`Tally`].
pub const BINS: u32 = 1 << 11;

/// The ranks each of whose words lies between those of `low` and `high`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Window {
    /// The lowest of each word.
    pub low: Rank,
    /// The highest.
    pub high: Rank,
}

/// Adds up the weights of the ranks in a window, by one of their words.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tally {
    /// `len` ranks.
    pub ranks: Ptr<Rank>,
    /// The weight of a row of each key space, or null for 1.
    pub weights: Ptr<u32>,
    /// [`BINS`] zeros, which receive the sums.
    pub bins: Ptr<u64>,
    /// Six zeros, which receive the complement of each word's lowest value, and then its highest.
    pub extremes: Ptr<u64>,
    /// The ranks that count.
    pub window: Window,
    /// The number of ranks.
    pub len: u32,
    /// The word whose distance from its lower bound gives the bin.
    pub word: u32,
    /// The low bits of that distance that are dropped, so that it is below [`BINS`].
    pub shift: u32,
}

impl Kernel for Tally {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (Window { low, high }, mut sums) = (self.window, Sums::new(self.bins));
        let (mut lowest, mut highest) = ([u64::MAX; 3], [0; 3]);
        // SAFETY: the host's wrapper sizes each array as its field says; results are written atomically.
        unsafe {
            for first in warp.tiles(self.len) {
                let at = first + warp.lane();
                let rank = self.ranks.read(at.min(self.len - 1));
                let (mut counts, mut distance) = (at < self.len, 0);
                unroll!(word < 3 => {
                    counts &= (low[word] <= rank[word]) & (rank[word] <= high[word]);
                    if word as u32 == self.word {
                        distance = rank[word].wrapping_sub(low[word]);
                    }
                });
                let mut weight = 0;
                if counts {
                    weight = if self.weights.is_null() { 1 } else { self.weights.read(rank[1]) };
                    unroll!(word < 3 => {
                        lowest[word] = lowest[word].min(rank[word]);
                        highest[word] = highest[word].max(rank[word]);
                    });
                }
                sums.add(warp, (distance >> self.shift) as u32, weight);
            }
            sums.flush();
            unroll!(word < 3 => {
                raise(warp, self.extremes.at(word), !lowest[word]);
                raise(warp, self.extremes.at(3 + word), highest[word]);
            });
        }
    }
}

/// Counts the ranks up to `last`, and may copy them to another list, in no fixed order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Keep {
    /// The table's key spaces.
    pub spaces: Ptr<Space>,
    /// `len` ranks.
    pub ranks: Ptr<Rank>,
    /// A list that receives them as far as there is `room`.
    pub kept: Ptr<Rank>,
    /// A zero, which counts the places that are taken in it.
    pub taken: Ptr<u32>,
    /// A zero for each pool, which receives its number of them.
    pub by_pool: Ptr<u64>,
    /// The highest rank to keep.
    pub last: Rank,
    /// The number of ranks.
    pub len: u32,
    /// The length of the other list.
    pub room: u32,
}

impl Kernel for Keep {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let mut sums = Sums::new(self.by_pool);
        // SAFETY: the host's wrapper sizes each array as its field says; the ranks are of real key
        // spaces, and the counter gives each place to one lane.
        unsafe {
            for first in warp.tiles(self.len) {
                let at = first + warp.lane();
                let rank = self.ranks.read(at.min(self.len - 1));
                let is_kept = at < self.len && is_up_to(rank, self.last);
                sums.add(warp, field!(self.spaces.at(rank[1]), pool).get(), is_kept.into());
                let to = warp.take(self.taken, is_kept && self.room > 0);
                if is_kept && to < self.room {
                    self.kept.write(to, rank);
                }
            }
            sums.flush();
        }
    }
}

/// A lane's additions to bins that all lanes share. Most go to the same few, and would queue there.
struct Sums {
    bins: Ptr<u64>,
    bin: u32,
    /// What has not been added to it yet.
    held: u64,
}

impl Sums {
    #[inline(always)]
    fn new(bins: Ptr<u64>) -> Self {
        Self { bins, bin: 0, held: 0 }
    }

    /// The whole warp calls it. The bin must exist unless the amount is zero.
    #[inline(always)]
    unsafe fn add(&mut self, warp: impl Warp, bin: u32, amount: u32) {
        let (mut rest, mut own) = (warp.ballot(amount != 0), 0);
        while rest != 0 {
            let first = rest.trailing_zeros();
            let theirs = (warp.shuffle(bin, first), warp.shuffle(amount, first));
            let peers = warp.ballot(theirs == (bin, amount));
            own = if warp.lane() == first { peers.count_ones() } else { own };
            rest &= !peers;
        }
        if own != 0 {
            if bin != self.bin {
                // SAFETY: whatever is held is for a bin that exists.
                unsafe { self.flush() };
            }
            (self.bin, self.held) = (bin, self.held + u64::from(own) * u64::from(amount));
        }
    }

    #[inline(always)]
    unsafe fn flush(&mut self) {
        if self.held != 0 {
            // SAFETY: the bin exists, and is used only atomically.
            unsafe { self.bins.at(self.bin).fetch_add(core::mem::take(&mut self.held)) };
        }
    }
}

/// Raises a word to the highest `value` of the lanes. The whole warp calls it.
#[inline(always)]
unsafe fn raise<W: Warp>(warp: W, word: Ptr<u64>, mut value: u64) {
    for step in 0..W::LANES.ilog2() {
        value = value.max(warp.shuffle64(value, warp.lane() ^ 1 << step));
    }
    // SAFETY: the caller's word is live, and is used only atomically.
    unsafe {
        if warp.lane() == 0 && word.load() < value {
            word.fetch_max(value);
        }
    }
}

entry!(sweep: embedding_tally_ranks => Tally, embedding_keep_ranks => Keep);
