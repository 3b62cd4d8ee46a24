//! Which seeds each batch of an epoch has, and its random seed.

use warpstore_kernels::hash::{Random, reduce};

use crate::graph::options::Sampling;

/// How a loader's seeds are cut into batches.
#[derive(Clone, Copy, Debug)]
pub(super) struct Batching {
    pub seeds: usize,
    pub batch_size: usize,
    pub shuffles: bool,
    pub drops_last: bool,
}

impl Batching {
    pub fn batch_count(self) -> usize {
        match self.drops_last {
            true => self.seeds / self.batch_size,
            false => self.seeds.div_ceil(self.batch_size),
        }
    }
}

/// The batches of one epoch.
pub(super) struct Order {
    /// The positions of the seeds that the epoch has, batch after batch.
    positions: Vec<usize>,
    batch_size: usize,
    sampling: Sampling,
    draws: Random,
}

impl Order {
    /// Each rank has draws of its own, or all would choose the same negatives.
    pub fn new(batching: Batching, sampling: Sampling, rank: usize, epoch: u64) -> Self {
        let seed = sampling.random_seed();
        // A first branch is symmetric in the seed and its counter, so the epoch comes later.
        let root = Random::new(seed).branch(u64::MAX).branch(epoch).branch(rank as u64);
        let (swaps, draws) = (root.branch(0), root.branch(1));
        let mut positions = Vec::from_iter(0..batching.seeds);
        if batching.shuffles {
            for last in 1..positions.len() {
                let other = reduce(swaps.branch(last as u64).bits(0), last as u64 + 1);
                positions.swap(last, other as usize);
            }
        }
        positions.truncate(batching.batch_count() * batching.batch_size);
        Self { positions, batch_size: batching.batch_size, sampling, draws }
    }

    /// Those of a batch past the last are none.
    pub fn positions(&self, batch: usize) -> &[usize] {
        self.positions.chunks(self.batch_size).nth(batch).unwrap_or_default()
    }

    pub fn sampling(&self, batch: usize) -> Sampling {
        self.sampling.seed(self.draws.branch(batch as u64).bits(0))
    }
}
