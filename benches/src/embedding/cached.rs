//! Steps on a table in host memory, of whose rows the device keeps a tenth. No batch comes twice.

use anyhow::Result;
use warpstore::embedding::Table;
use warpstore::{Buffer, Stream};
use warpstore_bench_kernels::Arithmetic;

use super::runner::Runner;
use super::training::Training;
use super::workload::Workload;
use crate::harness::{Row, Suite};

/// Steps that fill the cache, and steps that are timed.
const WARM_UP: usize = 100;
const RUNS: usize = 24;
/// The launches of the stand-in for a model, and the multiplications in each.
const LAYERS: usize = 8;
const LAYER_ROUNDS: usize = 4 << 30;
/// What a row on the device takes beside its values: its state, and what finds it.
const OVERHEAD: usize = 4 + 21;

pub fn run(suite: &mut Suite) -> Result<()> {
    let share = if suite.on_gpu() { 1 } else { 32 };
    for dim in [128, 16] {
        let mut workload = Workload { batches: WARM_UP + 4 * RUNS + 1, ..Workload::multi_hot(dim) };
        let rows = workload.counts.iter().sum::<usize>() / 10 / share;
        workload.config.device_memory = Some(rows * (4 * dim + OVERHEAD));
        let time =
            |suite: &mut Suite, training: &mut _, table: &mut _| time(suite, training, table, dim);
        Runner::new(suite).run::<f32>(&format!("cached/{dim}"), workload, time);
    }
    Ok(())
}

fn time(
    suite: &mut Suite,
    training: &mut Training<f32>,
    table: &mut Table,
    dim: usize,
) -> Result<()> {
    let stream = &suite.stream();
    (1..WARM_UP).try_for_each(|batch| training.step(table, stream, batch))?;
    let (before, row) = (table.stats(stream)?, Row::new(format!("cached-unannounced/{dim}")));
    suite.time_each(row, WARM_UP..WARM_UP + RUNS, |batch| {
        Ok(training.step(table, stream, batch)?)
    })?;
    let misses = (table.stats(stream)?.rows_fetched - before.rows_fetched) as f64 / RUNS as f64;
    suite.figure(&format!("cached/{dim}/misses"), misses, "rows a step");

    // A timed step ends with a pull, which waits for what was prefetched.
    let mut activations = Buffer::zeroed(stream, training.output.len())?;
    let mut first = WARM_UP + RUNS;
    let mut pulled = Some(training.pull(table, stream, first)?);
    for (name, has_model, prefetches) in [
        ("cached", false, true),
        ("cached-model", true, true),
        ("cached-model-unannounced", true, false),
    ] {
        if has_model && !suite.on_gpu() {
            suite.skip(&format!("{name}/{dim}"), "nothing runs beside a CPU's kernels");
            continue;
        }
        suite.time_each(
            Row::new(format!("{name}/{dim}")),
            first + 1..first + 1 + RUNS,
            |batch| {
                if prefetches {
                    training.prefetch(table, stream, batch)?;
                }
                if has_model {
                    run_model(stream, &training.output, &mut activations)?;
                }
                pulled.take().map_or(Ok(()), |pulled| training.push(table, stream, pulled))?;
                pulled = Some(training.pull(table, stream, batch)?);
                Ok(())
            },
        )?;
        first += RUNS;
    }
    Ok(())
}

/// Stands in for a model, with as much arithmetic at any dim.
fn run_model(stream: &Stream, from: &Buffer<f32>, to: &mut Buffer<f32>) -> Result<()> {
    let (len, rounds) = (from.len().min(to.len()), (LAYER_ROUNDS / from.len()) as u32);
    let layer = Arithmetic {
        from: from.as_ptr(stream)?,
        to: to.as_mut_ptr(stream)?,
        len: len as u32,
        rounds,
    };
    // SAFETY: both buffers have `len` numbers.
    Ok((0..LAYERS).try_for_each(|_| unsafe { stream.launch(layer, len) })?)
}
