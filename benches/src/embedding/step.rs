//! Training steps: a pull of every position, and a push of a gradient for each.

use anyhow::{Context, Result};
use warpstore::embedding::{Ctr, Element, Merge, Optimizer, Precision, Table, TableConfig};
use warpstore::{Stream, bf16, f16};

use super::training::{RATE, Training, Workload};
use crate::harness::{BATCHES, Row, Suite};

const DIMS: [usize; 3] = [16, 64, 128];
const MEMORY: &str = "memory/16";

pub fn run(suite: &mut Suite) -> Result<()> {
    for dim in DIMS {
        step::<f32>(suite, Row::new(format!("step/{dim}")), Workload::criteo(dim))?;
    }
    halves(suite)
}

pub fn run_ctr(suite: &mut Suite) -> Result<()> {
    for dim in DIMS {
        let mut workload = Workload::criteo(dim);
        workload.config = TableConfig::ctr(vec![dim; workload.counts.len()], Ctr::default());
        step::<f32>(suite, Row::new(format!("ctr-step/{dim}")), workload)?;
    }
    Ok(())
}

pub fn run_wide(suite: &mut Suite) -> Result<()> {
    for (name, optimizer) in
        [("wide-step/sgd", Optimizer::Sgd), ("wide-step/adam", Optimizer::adam())]
    {
        let mut workload = Workload::new(vec![1_677_721; 10], 104_857, 128);
        workload.config = TableConfig::plain([128; 10], optimizer, RATE);
        step::<f32>(suite, Row::new(name), workload)?;
    }
    Ok(())
}

/// A batch so small that launches, and not bytes, set the time.
pub fn run_small(suite: &mut Suite) -> Result<()> {
    let workload = Workload { positions: 1024, ..Workload::criteo(16) };
    step::<f32>(suite, Row::new("small-step/16"), workload.clone())?;

    let row = Row::new("small-step/replay");
    if !suite.wants(row.name()) {
        return Ok(());
    }
    let (stream, (mut training, mut table)) = (suite.stream(), set_up::<f32>(suite, workload)?);
    let steps = (0..BATCHES)
        .map(|batch| table.capture(&stream, |table, stream| training.step(table, stream, batch)));
    let steps = steps.collect::<Result<Vec<_>, _>>()?;
    training.check_first_step(&mut table, &stream, |_, table| table.replay(&stream, &steps[0]))?;
    suite.time(row.bytes(training.bytes()), |batch| Ok(table.replay(&stream, &steps[batch])?))?;
    Ok(table.check(&stream)?)
}

/// Settings other than the defaults.
pub fn run_options(suite: &mut Suite) -> Result<()> {
    for dim in [16, 128] {
        let stored_as = |precision| {
            let mut workload = Workload::criteo(dim);
            workload.config.precision = precision;
            workload
        };
        step::<bf16>(suite, Row::new(format!("step-bf16/{dim}")), stored_as(Precision::Bf16))?;
        step::<f16>(suite, Row::new(format!("step-f16/{dim}")), stored_as(Precision::F16))?;
        let workload = Workload { merge: Merge::Atomic, ..Workload::criteo(dim) };
        step::<f32>(suite, Row::new(format!("step-atomic/{dim}")), workload)?;
    }
    Ok(())
}

/// Inputs on which an implementation might be much slower than their bytes explain.
pub fn run_cliffs(suite: &mut Suite) -> Result<()> {
    let usual = Workload::criteo(16);
    let one_key = Workload::new(vec![1], usual.counts.len() * usual.positions, 16);
    step::<f32>(suite, Row::new("cliff/same-key"), one_key)?;
    let strided = Workload { key: |number| number << 20, ..usual.clone() };
    step::<f32>(suite, Row::new("cliff/strided-keys"), strided)?;
    for bag in [1, 10, 100] {
        let positions = usual.positions / bag * bag;
        let workload = Workload { bag: Some(bag), positions, ..usual.clone() };
        step::<f32>(suite, Row::new(format!("cliff/bags-of-{bag}")), workload)?;
    }
    for dim in [1, 11, 129] {
        step::<f32>(suite, Row::new(format!("cliff/dim-{dim}")), Workload::criteo(dim))?;
    }
    Ok(())
}

fn set_up<T: Element + Into<f32>>(
    suite: &Suite,
    workload: Workload,
) -> Result<(Training<T>, Table)> {
    Training::new(&suite.stream(), if suite.on_gpu() { workload } else { workload.shrunk() })
}

fn step<T: Element + Into<f32>>(suite: &mut Suite, row: Row, workload: Workload) -> Result<()> {
    if !suite.wants(row.name()) {
        return Ok(());
    }
    let (stream, (mut training, mut table)) = (suite.stream(), set_up::<T>(suite, workload)?);
    training
        .check_first_step(&mut table, &stream, |training, table| training.step(table, &stream, 0))
        .with_context(|| row.name().to_owned())?;
    suite.time(row.bytes(training.bytes()), |batch| {
        Ok(training.step(&mut table, &stream, batch)?)
    })?;
    Ok(table.check(&stream)?)
}

/// The two calls of `step/16` by themselves, and the memory of its table.
fn halves(suite: &mut Suite) -> Result<()> {
    if !suite.wants_any(["step-pull/16", "step-push/16", MEMORY]) {
        return Ok(());
    }
    let (stream, (mut training, mut table)) =
        (suite.stream(), set_up::<f32>(suite, Workload::criteo(16))?);
    let when_sized = overhead(&table, &stream)?;
    training.check_first_step(&mut table, &stream, |training, table| {
        training.step(table, &stream, 0)
    })?;
    suite.time_part(Row::new("step-pull/16"), |batch, timer| {
        let pulled = timer.time(|| Ok(training.pull(&mut table, &stream, batch)?))?;
        Ok(training.push(&mut table, &stream, pulled)?)
    })?;
    suite.time_part(Row::new("step-push/16"), |batch, timer| {
        let pulled = training.pull(&mut table, &stream, batch)?;
        timer.time(|| Ok(training.push(&mut table, &stream, pulled)?))
    })?;
    if suite.wants(MEMORY) {
        let unit = "bytes a key beyond weights and state";
        suite.figure(MEMORY, when_sized, unit);
        suite.figure("memory/16-after-steps", overhead(&table, &stream)?, unit);
    }
    Ok(table.check(&stream)?)
}

/// Bytes a key beyond the weights, the one word of row-wise Adagrad, and the scratch of batches.
fn overhead(table: &Table, stream: &Stream) -> Result<f64> {
    let (stats, words) = (table.stats(stream)?, table.config().width(0) + 1);
    Ok((stats.row_bytes + stats.index_bytes) as f64 / stats.len as f64 - 4.0 * words as f64)
}
