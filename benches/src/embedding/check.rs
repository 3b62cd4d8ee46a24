//! Checks a training step against sums that are taken here, in `f64`.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use warpstore::Stream;
use warpstore::embedding::{Accessor, Element, Keys, Optimizer, Precision, Rows, Table};

use super::batch::Batch;
use super::training::Training;
use super::workload::{Pooling, RATE, Workload};
use crate::workload::{generate, sample};

/// Has `step` take a step on batch 0, and checks some of the bags that it pulled and the rows that
/// it updated. That must be the table's first step, unless the workload [can restart](can_restart).
pub fn first_step<T: Element + Into<f32>>(
    training: &mut Training<T>,
    table: &mut Table,
    stream: &Stream,
    step: impl FnOnce(&mut Training<T>, &mut Table) -> warpstore::Result<()>,
) -> Result<()> {
    let expected = Expected::new(training, table, stream)?;
    if table.stats(stream)?.steps > 0 {
        ensure!(can_restart(&training.workload), "the table has been trained");
        expected.restart(table, stream)?;
    }
    step(training, table)?;
    for (start, sums) in &expected.bags {
        let found = training.output.slice(*start..start + sums.len())?.to_vec(stream)?;
        for (at, (found, sum)) in (*start..).zip(found.into_iter().map(T::into).zip(sums)) {
            ensure!(sum.is_near(found, T::PRECISION), "output {at}: {found} is not {}", sum.value);
        }
    }
    let precision = training.workload.config.precision;
    for (key, row) in &expected.rows {
        let found = look_up(table, stream, row.slot, &[*key])?;
        for (column, (found, sum)) in found.into_iter().zip(&row.after).enumerate() {
            let is_right = sum.is_near(found, precision);
            ensure!(is_right, "key {key}, column {column}: {found} is not {}", sum.value);
        }
    }
    Ok(())
}

/// Whether emptying the optimizer state of some rows makes their next step like a first one.
pub fn can_restart(workload: &Workload) -> bool {
    let accessor = workload.config.accessor;
    matches!(accessor, Accessor::Plain { optimizer: Optimizer::RowwiseAdagrad { .. }, .. })
        && !workload.starts_empty
}

/// A part of what a step should give.
#[derive(Default)]
struct Expected {
    /// Rows of the output, by where they start.
    bags: BTreeMap<usize, Vec<Sum>>,
    /// Rows of the table, by key.
    rows: BTreeMap<u64, Update>,
}

struct Update {
    slot: usize,
    before: Vec<f32>,
    after: Vec<Sum>,
}

/// A sum, and the sum of its terms' magnitudes, on which its rounding error depends.
struct Sum {
    value: f64,
    magnitude: f64,
}

impl Sum {
    fn of(terms: impl IntoIterator<Item = f64>) -> Self {
        terms.into_iter().fold(Self { value: 0.0, magnitude: 0.0 }, |sum, term| Self {
            value: sum.value + term,
            magnitude: sum.magnitude + term.abs(),
        })
    }

    fn is_near(&self, found: f32, precision: Precision) -> bool {
        let rounding = match precision {
            Precision::F32 => 2e-5,
            Precision::F16 => 1e-3,
            Precision::Bf16 => 4e-3,
        };
        (f64::from(found) - self.value).abs() <= rounding * (1.0 + self.magnitude)
    }
}

impl Expected {
    /// Takes bags from all over the slots and from all over the positions, and the last key of each.
    fn new<T: Element>(training: &Training<T>, table: &Table, stream: &Stream) -> Result<Self> {
        let (workload, batch) = (&training.workload, training.batch(0));
        let model = Model { workload, batch, gradients: &training.gradient_pattern };
        let by_position = sample(batch.keys.len()).map(|at| batch.bag_at(at));
        let mut expected = Self::default();
        for bag in sample(batch.offsets.len() - 1).chain(by_position) {
            let (slot, positions) = (bag / workload.samples, batch.positions(bag));
            let (keys, width) = (&batch.keys[positions.clone()], workload.config.width(slot));
            let rows = if workload.starts_empty {
                model.new_rows(stream, slot, keys)?
            } else {
                look_up(table, stream, slot, keys)?
            };
            let sums = (0..width).map(|column| {
                let terms = positions.clone().zip(rows.chunks(width));
                Sum::of(terms.map(|(at, row)| model.scale(bag, at) * f64::from(row[column])))
            });
            let (first, stride) = workload.output_rows(slot);
            expected.bags.insert(first + bag % workload.samples * stride, sums.collect());

            if let Some(&key) = keys.last().filter(|key| !expected.rows.contains_key(key)) {
                let before = rows[rows.len() - width..].to_vec();
                let changes = before.iter().zip(model.change(key, width)?);
                let after = changes.map(|(&old, change)| Sum::of([old.into(), change])).collect();
                expected.rows.insert(key, Update { slot, before, after });
            }
        }
        Ok(expected)
    }

    /// Empties the optimizer state of the rows.
    fn restart(&self, table: &mut Table, stream: &Stream) -> Result<()> {
        for (&key, row) in &self.rows {
            let (keys, values) = (vec![key], row.before.clone());
            let rows = Rows { keys, values, state: vec![0.0], ..Rows::default() };
            table.import(stream, table.config().slots[row.slot], &rows)?;
        }
        Ok(())
    }
}

/// The arithmetic of a first step. No two key spaces of a workload have a key in common.
struct Model<'a> {
    workload: &'a Workload,
    batch: &'a Batch,
    /// They repeat.
    gradients: &'a [f32],
}

impl Model<'_> {
    /// What the row at a position is multiplied by in its bag.
    fn scale(&self, bag: usize, position: usize) -> f64 {
        match (&self.batch.weights, self.workload.pooling) {
            (Some(weights), _) => weights[position].into(),
            (None, Some(Pooling::Mean)) => 1.0 / self.batch.positions(bag).len() as f64,
            _ => 1.0,
        }
    }

    fn has_row(&self, key: u64) -> bool {
        let (min_count, keys) = (self.workload.config.min_count as usize, &self.batch.keys);
        !self.workload.starts_empty
            || min_count == 1
            || keys.par_iter().filter(|&&other| other == key).count() >= min_count
    }

    /// What keys pull from an empty table. A new row is the same in every table with one seed.
    fn new_rows(&self, stream: &Stream, slot: usize, keys: &[u64]) -> Result<Vec<f32>> {
        let mut config = self.workload.config.clone();
        config.min_count = 1;
        let width = config.width(slot);
        let mut rows = vec![0.0; keys.len() * width];
        drop(Table::new(stream, config)?.pull(
            stream,
            Keys::even(keys).only(&[slot]),
            &mut rows,
        )?);
        let waiting = rows.chunks_mut(width).zip(keys).filter(|&(_, &key)| !self.has_row(key));
        waiting.for_each(|(row, _)| row.fill(0.0));
        Ok(rows)
    }

    /// The sum of a key's gradients.
    fn gradient(&self, key: u64, width: usize) -> Vec<f64> {
        let (workload, batch) = (self.workload, self.batch);
        let slots = generate(workload.slots(), |slot| workload.output_rows(slot as usize));
        let positions = (0..batch.keys.len()).into_par_iter().filter(|&at| batch.keys[at] == key);
        let terms = positions.map(|at| {
            let bag = batch.bag_at(at);
            let (first, stride) = slots[bag / workload.samples];
            (first + bag % workload.samples * stride, self.scale(bag, at))
        });
        let terms: Vec<_> = terms.collect();
        generate(width, |column| {
            let at = |start| self.gradients[(start + column as usize) % self.gradients.len()];
            terms.iter().map(|&(start, scale)| scale * f64::from(at(start))).sum()
        })
    }

    /// What the step adds to a key's row.
    fn change(&self, key: u64, width: usize) -> Result<Vec<f64>> {
        if !self.has_row(key) {
            return Ok(vec![0.0; width]);
        }
        let (rate, sums) = (f64::from(RATE), self.gradient(key, width));
        let mean_square = sums.iter().map(|sum| sum * sum).sum::<f64>() / width as f64;
        let samples = self.workload.samples as f64;
        let change = |(column, &sum): (usize, &f64)| {
            Ok(match self.workload.config.accessor {
                Accessor::Ctr(_) if column < 2 => sum,
                Accessor::Ctr(ctr) => {
                    -f64::from(ctr.vector.learning_rate) * samples * sum / sums[0]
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

fn look_up(table: &Table, stream: &Stream, slot: usize, keys: &[u64]) -> Result<Vec<f32>> {
    let mut rows = vec![0.0; keys.len() * table.config().width(slot)];
    table.lookup(stream, Keys::even(keys).only(&[slot]), &mut rows)?;
    Ok(rows)
}
