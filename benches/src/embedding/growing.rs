//! The first steps of a table that starts empty, with no room reserved. Every batch has new keys.

use std::time::Instant;

use anyhow::Result;
use warpstore::embedding::Table;

use super::runner::Runner;
use super::training::Training;
use super::workload::Workload;
use crate::harness::{Row, Suite};

/// After this many steps, the table is replaced by an empty one.
const STEPS: usize = 32;

pub fn run(suite: &mut Suite) -> Result<()> {
    let mut runner = Runner::new(suite);
    for (name, min_count) in [("multi-hot-empty/128", 1), ("multi-hot-empty-min-count/128", 3)] {
        let workload = Workload { starts_empty: true, batches: STEPS, ..Workload::multi_hot(128) };
        let workload = workload.configured(|config| config.min_count = min_count);
        runner.run(name, workload, |suite, training, table| time(suite, name, training, table));
    }
    Ok(())
}

fn time(
    suite: &mut Suite,
    name: &str,
    training: &mut Training<f32>,
    table: &mut Table,
) -> Result<()> {
    let (stream, mut batches) = (&suite.stream(), (0..STEPS).cycle());
    let median = suite.time_part(Row::new(name), |_, timer| {
        let batch = batches.next().unwrap_or(0);
        if batch == 0 {
            table.check(stream)?;
            *table = training.workload.table(stream)?;
        }
        timer.time(|| Ok(training.step(table, stream, batch)?))
    })?;
    if median.is_none() {
        return Ok(());
    }
    // The median hides the few steps in which the table grows.
    *table = training.workload.table(stream)?;
    stream.synchronize()?;
    let start = Instant::now();
    (0..STEPS).try_for_each(|batch| training.step(table, stream, batch))?;
    stream.synchronize()?;
    let mean = start.elapsed().as_secs_f64() * 1e6 / STEPS as f64;
    suite.figure(
        name,
        mean,
        &format!("microseconds a step over the first {STEPS}, by the wall clock"),
    );
    Ok(())
}
