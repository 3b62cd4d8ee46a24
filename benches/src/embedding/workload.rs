//! The kinds of training step: a table, and what its batches look like.

use anyhow::Result;
use warpstore::Stream;
use warpstore::embedding::{Accessor, Merge, Optimizer, Table, TableConfig};

use super::resident::{self, PERIOD};
use crate::harness::{BATCHES, Suite};
use crate::workload::{bits, generate, splitmix64, uniform, unit, zipf};

/// The cardinalities of the Criteo Kaggle columns.
const CRITEO: [usize; 26] = [
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194, 27, 14992,
    5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
];
/// The length of each of those columns' bags in MLPerf's DLRM-DCNv2.
const MLPERF_BAGS: [usize; 26] =
    [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1];
/// The learning rate of the `plain` tables.
pub const RATE: f32 = 0.05;

/// A kind of step.
#[derive(Clone)]
pub struct Workload {
    pub config: TableConfig,
    /// The number of keys in each key space.
    pub counts: Vec<usize>,
    /// The key with a given number. Numbers run through all key spaces.
    pub key: fn(u64) -> u64,
    /// Turns random bits into one of so many keys.
    pub draw: fn(u64, usize) -> u64,
    /// The bags of each slot in a batch.
    pub samples: usize,
    pub lengths: Lengths,
    /// Without it, each key has a row of the output, and `lengths` must be [`Lengths::One`].
    pub pooling: Option<Pooling>,
    pub merge: Merge,
    /// The number of different batches.
    pub batches: usize,
    pub starts_empty: bool,
    pub has_host_keys: bool,
    pub has_half_gradients: bool,
}

/// How many keys a bag has.
#[derive(Clone, Copy, PartialEq)]
pub enum Lengths {
    One,
    BySlot(&'static [usize]),
    /// Uniform from none to this many.
    UpTo(usize),
    /// `1 / u` for a uniform `u`, but at most this many.
    LongTail(usize),
}

/// How a bag's rows become its part of the output matrix.
#[derive(Clone, Copy, PartialEq)]
pub enum Pooling {
    Sum,
    Mean,
    Weighted,
}

impl Lengths {
    /// Turns random bits into the length of one of a slot's bags.
    pub fn draw(self, bits: u64, slot: usize) -> usize {
        match self {
            Self::One => 1,
            Self::BySlot(lengths) => lengths[slot],
            Self::UpTo(most) => uniform(bits, most + 1) as usize,
            Self::LongTail(most) => (unit(bits).recip() as usize).min(most),
        }
    }
}

impl Workload {
    /// An unpooled step under row-wise Adagrad, on slots with these dims and numbers of keys.
    pub fn new(slots: impl IntoIterator<Item = (usize, usize)>, samples: usize) -> Self {
        let (dims, counts): (Vec<_>, _) = slots.into_iter().unzip();
        Self {
            config: TableConfig::plain(dims, Optimizer::rowwise_adagrad(), RATE),
            counts,
            key: splitmix64,
            draw: zipf,
            samples,
            lengths: Lengths::One,
            pooling: None,
            merge: Merge::default(),
            batches: BATCHES,
            starts_empty: false,
            has_host_keys: false,
            has_half_gradients: false,
        }
    }

    /// The usual step: 65,536 samples of the 26 Criteo columns.
    pub fn criteo(dim: usize) -> Self {
        Self::new(CRITEO.map(|count| (dim, count)), 1 << 16)
    }

    /// The step of MLPerf's DLRM-DCNv2.
    pub fn multi_hot(dim: usize) -> Self {
        Self { samples: 8192, ..Self::criteo(dim) }.summed(Lengths::BySlot(&MLPERF_BAGS))
    }

    /// With bags of these lengths, which are summed.
    pub fn summed(self, lengths: Lengths) -> Self {
        Self { lengths, pooling: Some(Pooling::Sum), ..self }
    }

    /// With a change to the table's settings.
    pub fn configured(mut self, change: impl FnOnce(&mut TableConfig)) -> Self {
        change(&mut self.config);
        self
    }

    /// With another optimizer.
    pub fn trained_by(self, optimizer: Optimizer) -> Self {
        self.configured(|config| {
            config.accessor = Accessor::Plain { optimizer, learning_rate: RATE }
        })
    }

    /// As it is on a GPU, and [shrunk](Workload::shrunk) on the CPU.
    pub fn sized_for(self, suite: &Suite) -> Self {
        if suite.on_gpu() { self } else { self.shrunk() }
    }

    /// With a table and batches that a CPU gets through quickly.
    pub fn shrunk(mut self) -> Self {
        let divisor = (self.counts.iter().sum::<usize>() >> 20).max(32);
        self.counts.iter_mut().for_each(|count| *count = (*count / divisor).max((*count).min(32)));
        self.samples = match self.lengths {
            Lengths::One => (self.samples / 16).max(self.samples.min(1024)),
            _ => self.samples / 32,
        };
        self
    }

    /// The table before its first step.
    pub fn table(&self, stream: &Stream) -> Result<Table> {
        if self.starts_empty {
            return Ok(Table::new(stream, self.config.clone())?);
        }
        resident::table(stream, self.config.clone(), &self.counts, self.key)
    }

    pub fn slots(&self) -> usize {
        self.config.slots.len()
    }

    /// The number of elements in the output, and in its gradient.
    pub fn output_len(&self) -> usize {
        self.samples * self.columns_before(self.slots())
    }

    /// Where a slot's first row starts in the output, and how far apart its rows are.
    pub fn output_rows(&self, slot: usize) -> (usize, usize) {
        match self.pooling {
            Some(_) => (self.columns_before(slot), self.columns_before(self.slots())),
            None => (self.samples * self.columns_before(slot), self.config.width(slot)),
        }
    }

    /// The gradient of the output is these numbers, repeated. For `ctr`, whose first columns are
    /// shows and clicks, the slots must have one width.
    pub fn gradient_pattern(&self) -> Vec<f32> {
        let width = self.config.width(0) as u64;
        generate(PERIOD * width as usize, |at| {
            let random = unit(bits(!(at % width), at / width)) as f32;
            match (self.config.accessor, at % width) {
                (Accessor::Ctr(_), 0) => 1.0,
                (Accessor::Ctr(_), 1) => f32::from(random < 0.25),
                (Accessor::Ctr(_), _) => (random - 0.5) / self.samples as f32,
                _ => (random - 0.5) / 50.0,
            }
        })
    }

    fn columns_before(&self, slot: usize) -> usize {
        (0..slot).map(|earlier| self.config.width(earlier)).sum()
    }
}
