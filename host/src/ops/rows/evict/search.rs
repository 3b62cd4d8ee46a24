//! Finding the rank at which weights add up to an amount, from histograms alone.

use warpstore_kernels::embedding::evict::{BEYOND, BINS, Rank, Window};

use crate::Result;

/// A window of ranks, cut into [`BINS`] bins along the first word in which they may differ.
#[derive(Clone, Copy)]
pub struct Cut {
    pub(super) window: Window,
    pub(super) word: usize,
    pub(super) shift: u32,
}

/// The weight in each bin of a [`Cut`], followed by the extremes of its ranks as the kernel gives them.
pub struct Histogram(pub Vec<u64>);

impl Histogram {
    pub(super) const WORDS: usize = BINS as usize + 6;

    /// That of the ranks of all of them.
    pub fn join(all: impl IntoIterator<Item = Self>) -> Self {
        let mut joined = vec![0; Self::WORDS];
        for other in all {
            for (at, (own, other)) in joined.iter_mut().zip(other.0).enumerate() {
                *own = if at < BINS as usize { *own + other } else { other.max(*own) };
            }
        }
        Self(joined)
    }

    fn bins(&self) -> &[u64] {
        &self.0[..BINS as usize]
    }

    /// The smallest window that has its ranks.
    fn extent(&self) -> Window {
        let words = |first: usize| std::array::from_fn(|at| self.0[BINS as usize + first + at]);
        Window { low: words(0).map(|word: u64| !word), high: words(3) }
    }
}

/// The lowest rank up to which the weights reach `amount`, or the highest if they never do. It is
/// none if there is no rank or no amount.
pub fn search(
    mut amount: u64,
    mut tally: impl FnMut(Cut) -> Result<Histogram>,
) -> Result<Option<Rank>> {
    let mut window = Window { low: [0; 3], high: BEYOND };
    while let Some(word) = (0..3).find(|&word| window.low[word] < window.high[word]) {
        let (start, span) = (window.low[word], window.high[word] - window.low[word]);
        let shift = (span.ilog2() + 1).saturating_sub(BINS.ilog2());
        let histogram = tally(Cut { window, word, shift })?;
        amount = amount.min(histogram.bins().iter().sum());
        if amount == 0 {
            return Ok(None);
        }
        let mut bin = 0;
        while histogram.bins()[bin] < amount {
            amount -= histogram.bins()[bin];
            bin += 1;
        }
        let first = start + ((bin as u64) << shift);
        window = histogram.extent();
        window.low[word] = window.low[word].max(first);
        window.high[word] = window.high[word].min(first.saturating_add((1 << shift) - 1));
    }
    Ok(Some(window.low))
}
