//! Training steps: a pull of every position, and a push of a gradient for each.

use anyhow::Result;
use warpstore::embedding::{Accessor, Clip, Ctr, Merge, Optimizer, Precision, SpaceConfig, Table};
use warpstore::{Stream, bf16, f16};

use super::check;
use super::runner::Runner;
use super::training::Training;
use super::workload::Workload;
use crate::harness::{BATCHES, Row, Suite};

const DIMS: [usize; 3] = [16, 64, 128];
const MEMORY: &str = "memory/16";

pub fn run(suite: &mut Suite) -> Result<()> {
    let mut runner = Runner::new(suite);
    for dim in DIMS {
        runner.step(&format!("step/{dim}"), Workload::criteo(dim));
    }
    Ok(())
}

pub fn run_ctr(suite: &mut Suite) -> Result<()> {
    let (mut runner, ctr) = (Runner::new(suite), Accessor::Ctr(Ctr::default()));
    for dim in DIMS {
        let workload = Workload::criteo(dim).configured(|config| config.accessor = ctr);
        runner.step(&format!("ctr-step/{dim}"), workload);
    }
    Ok(())
}

pub fn run_wide(suite: &mut Suite) -> Result<()> {
    let (mut runner, workload) =
        (Runner::new(suite), Workload::new([(128, 1_677_721); 10], 104_857));
    runner.step("wide-step/sgd", workload.clone().trained_by(Optimizer::Sgd));
    runner.step("wide-step/adam", workload.trained_by(Optimizer::adam()));
    Ok(())
}

/// A batch so small that launches, and not bytes, set the time.
pub fn run_small(suite: &mut Suite) -> Result<()> {
    let (mut runner, replay) = (Runner::new(suite), "small-step/replay");
    let workload = Workload { samples: 1024, ..Workload::criteo(16) };
    runner.step("small-step/16", workload.clone());
    runner.run::<f32>(replay, workload, |suite, training, table| {
        let stream = &suite.stream();
        let steps = (0..BATCHES).map(|batch| {
            table.capture(stream, |table, stream| training.step(table, stream, batch))
        });
        let steps = steps.collect::<Result<Vec<_>, _>>()?;
        check::first_step(training, table, stream, |_, table| table.replay(stream, &steps[0]))?;
        let row = Row::new(replay).bytes(training.bytes());
        suite.time(row, |batch| Ok(table.replay(stream, &steps[batch])?)).map(drop)
    });
    Ok(())
}

/// Settings and arguments other than the usual ones.
pub fn run_options(suite: &mut Suite) -> Result<()> {
    let mut runner = Runner::new(suite);
    let stored_as =
        |dim, precision| Workload::criteo(dim).configured(|config| config.precision = precision);
    runner.step("step-host-keys/16", Workload { has_host_keys: true, ..Workload::criteo(16) });
    for dim in [16, 128] {
        let atomic = Workload { merge: Merge::Atomic, ..Workload::criteo(dim) };
        runner.step(&format!("step-atomic/{dim}"), atomic);
        runner.step_as::<bf16>(&format!("step-bf16/{dim}"), stored_as(dim, Precision::Bf16));
        runner.step_as::<f16>(&format!("step-f16/{dim}"), stored_as(dim, Precision::F16));
    }
    let half = Workload { has_half_gradients: true, ..stored_as(128, Precision::F16) };
    runner.step_as::<f16>("step-half/128", half);
    runner
        .step("step-min-count/64", Workload::criteo(64).configured(|config| config.min_count = 3));
    // A clip costs the same whether or not it changes a gradient.
    let clip = |space: &mut SpaceConfig| space.clip = Some(Clip::Norm(1e9));
    runner.step(
        "step-clip/16",
        Workload::criteo(16).configured(|config| config.spaces.iter_mut().for_each(clip)),
    );
    Ok(())
}

/// Inputs on which an implementation might be much slower than their bytes explain.
pub fn run_cliffs(suite: &mut Suite) -> Result<()> {
    let (mut runner, usual) = (Runner::new(suite), Workload::criteo(16));
    runner.step("cliff/same-key", Workload::new([(16, 1)], usual.slots() * usual.samples));
    runner.step("cliff/strided-keys", Workload { key: |number| number << 20, ..usual });
    for dim in [1, 11, 129] {
        runner.step(&format!("cliff/dim-{dim}"), Workload::criteo(dim));
    }
    Ok(())
}

/// The two calls of `step/16` by themselves, and the memory of its table.
pub fn run_halves(suite: &mut Suite) -> Result<()> {
    if !suite.wants_any(["step-pull/16", "step-push/16", MEMORY]) {
        return Ok(());
    }
    let (stream, workload) = (suite.stream(), Workload::criteo(16).sized_for(suite));
    let (mut table, mut training) =
        (workload.table(&stream)?, Training::<f32>::new(&stream, workload)?);
    let when_sized = overhead(&table, &stream)?;
    check::first_step(&mut training, &mut table, &stream, |training, table| {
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
