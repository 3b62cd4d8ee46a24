//! The workload of a training step: its table, its batches, and the check of its result.

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use warpstore::embedding::{
    Accessor, Bags, Element, Keys, Merge, Optimizer, Precision, Pulled, Push, Table, TableConfig,
};
use warpstore::{Buffer, Stream};

use super::resident::{self, PERIOD, only};
use crate::harness::BATCHES;
use crate::workload::{bits, generate, sample, splitmix64, tiled, unit, zipf};

/// The cardinalities of the Criteo Kaggle columns.
const CRITEO: [usize; 26] = [
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194, 27, 14992,
    5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
];
/// The learning rate of the `plain` tables.
pub const RATE: f32 = 0.05;

/// A kind of step.
#[derive(Clone)]
pub struct Workload {
    pub config: TableConfig,
    /// The resident keys of each slot, from which it draws by a power law.
    pub counts: Vec<usize>,
    /// The keys of each slot in a batch.
    pub positions: usize,
    /// The key with a given number.
    pub key: fn(u64) -> u64,
    /// The keys of a bag, if the pull is pooled. It divides `positions`.
    pub bag: Option<usize>,
    pub merge: Merge,
}

impl Workload {
    /// Row-wise Adagrad on slots of these sizes.
    pub fn new(counts: Vec<usize>, positions: usize, dim: usize) -> Self {
        let config =
            TableConfig::plain(vec![dim; counts.len()], Optimizer::rowwise_adagrad(), RATE);
        Self { config, counts, positions, key: splitmix64, bag: None, merge: Merge::default() }
    }

    /// The usual step: 65,536 samples of the 26 Criteo columns.
    pub fn criteo(dim: usize) -> Self {
        Self::new(CRITEO.to_vec(), 1 << 16, dim)
    }

    /// With a table and batches that a CPU gets through quickly.
    pub fn shrunk(mut self) -> Self {
        self.counts.iter_mut().for_each(|count| *count = (*count / 32).max((*count).min(32)));
        let bag = self.bag.unwrap_or(1);
        self.positions = (self.positions / 16).max(self.positions.min(1024)) / bag * bag;
        self
    }

    /// The keys of a batch.
    pub fn keys(&self, batch: usize) -> Vec<u64> {
        let firsts: Vec<usize> =
            (0..self.counts.len()).map(|slot| self.counts[..slot].iter().sum()).collect();
        generate(self.counts.len() * self.positions, |at| {
            let slot = at as usize / self.positions;
            (self.key)(firsts[slot] as u64 + zipf(bits(batch as u64, at), self.counts[slot]))
        })
    }

    /// The gradient in a column of an output row.
    pub fn gradient(&self, row: usize, column: usize) -> f32 {
        let random = unit(bits(!(column as u64), (row % PERIOD) as u64)) as f32;
        match (self.config.accessor, column) {
            (Accessor::Ctr(_), 0) => 1.0,
            (Accessor::Ctr(_), 1) => f32::from(random < 0.25),
            (Accessor::Ctr(_), _) => (random - 0.5) / self.positions as f32,
            _ => (random - 0.5) / 50.0,
        }
    }

    fn width(&self) -> usize {
        self.config.width(0)
    }

    fn output_rows(&self) -> usize {
        self.counts.len() * self.positions / self.bag.unwrap_or(1)
    }

    /// What the first step adds to a row whose gradients sum to `sums`.
    fn first_change(&self, sums: &[f64]) -> Result<Vec<f64>> {
        let rate = f64::from(RATE);
        let mean_square = sums.iter().map(|sum| sum * sum).sum::<f64>() / sums.len() as f64;
        let change = |(column, &sum): (usize, &f64)| {
            Ok(match self.config.accessor {
                Accessor::Ctr(_) if column < 2 => sum,
                Accessor::Ctr(ctr) => {
                    -f64::from(ctr.vector.learning_rate) * self.positions as f64 * sum / sums[0]
                }
                Accessor::Plain { optimizer: Optimizer::Sgd, .. } => -rate * sum,
                Accessor::Plain {
                    optimizer: Optimizer::RowwiseAdagrad { epsilon, .. }, ..
                } => -rate * sum / (mean_square.sqrt() + f64::from(epsilon)),
                Accessor::Plain { optimizer: Optimizer::Adam { betas, epsilon }, .. } => {
                    -rate * sum / (sum.abs() + f64::from(epsilon) / (1.0 - betas[1]).sqrt())
                }
                accessor => bail!("there is no check for {accessor:?}"),
            })
        };
        sums.iter().enumerate().map(change).collect()
    }
}

/// The arguments of a workload's steps on a device, with rows pulled as `T`.
pub struct Training<T> {
    workload: Workload,
    keys: Vec<Buffer<u64>>,
    offsets: Option<Buffer<u32>>,
    pub output: Buffer<T>,
    gradients: Buffer<f32>,
}

impl<T: Element + Into<f32>> Training<T> {
    /// The arguments, and a table in which every key is resident.
    pub fn new(stream: &Stream, workload: Workload) -> Result<(Self, Table)> {
        let table =
            resident::table(stream, workload.config.clone(), &workload.counts, workload.key)?;
        let (width, rows) = (workload.width(), workload.output_rows());
        let keys = (0..BATCHES).map(|batch| Buffer::from_slice(stream, &workload.keys(batch)));
        let offsets =
            |bag| Buffer::from_slice(stream, &generate(rows + 1, |row| row as u32 * bag as u32));
        let gradients = generate(PERIOD * width, |at| {
            workload.gradient(at as usize / width, at as usize % width)
        });
        let training = Self {
            keys: keys.collect::<Result<_, _>>()?,
            offsets: workload.bag.map(offsets).transpose()?,
            output: Buffer::zeroed(stream, rows * width)?,
            gradients: tiled(stream, rows * width, &gradients)?,
            workload,
        };
        Ok((training, table))
    }

    pub fn pull(
        &mut self,
        table: &mut Table,
        stream: &Stream,
        batch: usize,
    ) -> warpstore::Result<Pulled> {
        let keys = Keys::even(&self.keys[batch]);
        match &self.offsets {
            Some(offsets) => table.pull_pooled(stream, keys, Bags::sum(offsets), &mut self.output),
            None => table.pull(stream, keys, &mut self.output),
        }
    }

    pub fn push(
        &self,
        table: &mut Table,
        stream: &Stream,
        pulled: Pulled,
    ) -> warpstore::Result<()> {
        let push = Push::new().pulled(pulled, &self.gradients);
        table.apply(stream, push.merge(self.workload.merge).batch_size(self.workload.positions))
    }

    pub fn step(
        &mut self,
        table: &mut Table,
        stream: &Stream,
        batch: usize,
    ) -> warpstore::Result<()> {
        let pulled = self.pull(table, stream, batch)?;
        self.push(table, stream, pulled)
    }

    /// The bytes that a step must move: its keys, output and gradients, and for each distinct key
    /// a sector of the index and the row, which is read twice and written once.
    pub fn bytes(&self) -> usize {
        let mut keys = self.workload.keys(0);
        keys.par_sort_unstable();
        let (distinct, row) =
            (keys.chunk_by(u64::eq).count(), self.workload.width() * size_of::<T>());
        let batch =
            size_of_val(&keys[..]) + self.output.len() * (size_of::<T>() + size_of::<f32>());
        batch + distinct * (32 + 3 * row.next_multiple_of(32))
    }

    /// Has `step` take the table's first step, on batch 0. Then compares some of the rows that it
    /// pulled and updated with sums that are taken here.
    pub fn check_first_step(
        &mut self,
        table: &mut Table,
        stream: &Stream,
        step: impl FnOnce(&mut Self, &mut Table) -> warpstore::Result<()>,
    ) -> Result<()> {
        let workload = self.workload.clone();
        let (keys, width, bag) = (workload.keys(0), workload.width(), workload.bag.unwrap_or(1));
        // The rows of the keys of the bag that starts at a position.
        let look_up = |table: &Table, at: usize| -> Result<Vec<f32>> {
            let (mut rows, lengths) =
                (vec![0.0; bag * width], only(at / workload.positions, bag, workload.counts.len()));
            table.lookup(stream, Keys::new(&keys[at..at + bag], &lengths), &mut rows)?;
            Ok(rows)
        };
        let before = sample(workload.output_rows()).map(|row| look_up(table, row * bag));
        let before = before.collect::<Result<Vec<_>>>()?;
        step(self, table)?;

        let rounding = if workload.config.precision == Precision::F32 { 2e-5 } else { 4e-3 };
        let is_near = |found: f32, expected: f64| {
            (f64::from(found) - expected).abs() <= rounding * (1.0 + expected.abs())
        };
        for (row, before) in sample(workload.output_rows()).zip(before) {
            let pulled = self.output.slice(row * width..(row + 1) * width)?.to_vec(stream)?;
            let sum =
                |column| before.iter().skip(column).step_by(width).map(|&x| f64::from(x)).sum();
            let right = (0..width).all(|column| is_near(pulled[column].into(), sum(column)));
            ensure!(right, "output row {row} of the pull is wrong");

            let (at, after) = (row * bag, look_up(table, row * bag)?);
            let slot = at / workload.positions * workload.positions;
            // Gradients repeat, so a key's sum needs only how often it has each of them.
            let mut times = vec![0_u32; PERIOD];
            for other in (slot..slot + workload.positions).filter(|&other| keys[other] == keys[at])
            {
                times[other / bag % PERIOD] += 1;
            }
            let sums = generate(width, |column| {
                let terms = times.iter().enumerate().filter(|&(_, &times)| times > 0);
                terms
                    .map(|(row, &times)| {
                        f64::from(times) * f64::from(workload.gradient(row, column as usize))
                    })
                    .sum()
            });
            for (column, change) in workload.first_change(&sums)?.into_iter().enumerate() {
                let (found, expected) = (after[column], f64::from(before[column]) + change);
                ensure!(
                    is_near(found, expected),
                    "position {at}, column {column}: {found} is not {expected}"
                );
            }
        }
        Ok(())
    }
}
