//! Evicting and exporting rows of dim 64, and training a table that evicts by itself.

use std::time::Instant;

use anyhow::{Result, ensure};
use warpstore::embedding::{Eviction, Export, Keys, Optimizer, Table, TableConfig};
use warpstore::{Buffer, Stream};

use crate::harness::{Row, Suite};
use crate::workload::{bits, generate, splitmix64, zipf};

const DIM: usize = 64;
/// What a key with its usage counts against a memory limit.
const KEY_BYTES: usize = 4 * (DIM + 1) + 16 + 44;
const EVICTIONS: [(&str, Eviction); 2] =
    [("least-recent", Eviction::LeastRecent), ("least-frequent", Eviction::LeastFrequent)];

pub fn run(suite: &mut Suite) -> Result<()> {
    for (name, eviction) in EVICTIONS {
        evict(suite, &format!("evict/{name}"), eviction)?;
        steps(suite, &format!("bounded-step/{name}"), Some(eviction))?;
    }
    steps(suite, "bounded-step/unbounded", None)?;
    export(suite)
}

fn config(track_usage: bool) -> TableConfig {
    let mut config = TableConfig::plain([DIM], Optimizer::rowwise_adagrad(), 0.1);
    config.track_usage = track_usage;
    config
}

/// A table that is trained on batches of one length.
struct Trainer {
    table: Table,
    rows: Buffer<f32>,
    /// How many of the keys `splitmix64(0..)` have come.
    seen: u64,
}

impl Trainer {
    /// Starts with `batches` of new keys.
    fn new(stream: &Stream, config: TableConfig, len: usize, batches: usize) -> Result<Self> {
        let (table, rows) = (Table::new(stream, config)?, Buffer::zeroed(stream, len * DIM)?);
        let mut trainer = Self { table, rows, seen: 0 };
        (0..batches).try_for_each(|_| trainer.add_keys(stream)).map(|()| trainer)
    }

    /// A batch in which every `period`th key is new. The others favour the earliest.
    fn batch(&mut self, stream: &Stream, period: u64) -> Result<Buffer<u64>> {
        let (len, seen) = (self.rows.len() / DIM, self.seen);
        let number = |at: u64| match at % period {
            0 => seen + at / period,
            _ => zipf(bits(seen, at), seen as usize),
        };
        self.seen += len as u64 / period;
        Ok(Buffer::from_slice(stream, &generate(len, |at| splitmix64(number(at))))?)
    }

    fn add_keys(&mut self, stream: &Stream) -> Result<()> {
        let keys = self.batch(stream, 1)?;
        self.step(stream, &keys)
    }

    fn step(&mut self, stream: &Stream, keys: &Buffer<u64>) -> Result<()> {
        let pulled = self.table.pull(stream, Keys::even(keys), &mut self.rows)?;
        Ok(self.table.push(stream, pulled, &self.rows)?)
    }
}

/// One row in 15 goes. They all tie on their counts, and the oldest are those of two pushes.
fn evict(suite: &mut Suite, name: &str, eviction: Eviction) -> Result<()> {
    if !suite.wants(name) {
        return Ok(());
    }
    let (stream, count) = (&suite.stream(), suite.size(1 << 20, 1 << 15));
    let mut trainer = Trainer::new(stream, config(true), count / 2, 28)?;
    suite.time_part(Row::new(name), |_, timer| {
        (0..2).try_for_each(|_| trainer.add_keys(stream))?;
        let erased = timer.time(|| Ok(trainer.table.evict(stream, eviction, 14 * count)?))?;
        ensure!(erased == count, "{erased} rows went");
        Ok(())
    })?;
    ensure!(trainer.table.len(stream)? == 14 * count, "the table has another length");
    Ok(())
}

/// The mean step of a full table, over several evictions. One position in 32 has a new key.
fn steps(suite: &mut Suite, name: &str, eviction: Option<Eviction>) -> Result<()> {
    const STEPS: usize = 96;
    if !suite.wants(name) {
        return Ok(());
    }
    let (stream, len, mut config) = (&suite.stream(), suite.size(1 << 20, 1 << 15), config(true));
    (config.eviction, config.memory_limit) = (eviction, eviction.map(|_| 15 * len * KEY_BYTES));
    let mut trainer = Trainer::new(stream, config, len, 15)?;
    if eviction.is_none() {
        trainer.table.reserve(stream, &[15 * len])?;
    }
    let batches = (0..=STEPS).map(|_| trainer.batch(stream, 32)).collect::<Result<Vec<_>>>()?;
    trainer.step(stream, &batches[0])?;
    stream.synchronize()?;
    let start = Instant::now();
    batches[1..].iter().try_for_each(|keys| trainer.step(stream, keys))?;
    stream.synchronize()?;
    let mean = start.elapsed().as_secs_f64() * 1e6 / STEPS as f64;
    let kept = trainer.table.len(stream)?;
    ensure!(eviction.is_none() || (14 * len..=15 * len).contains(&kept), "{kept} rows are left");
    suite.figure(name, mean, &format!("microseconds a step over {STEPS}, by the wall clock"));
    Ok(())
}

/// Each figure is the median of three runs.
fn export(suite: &mut Suite) -> Result<()> {
    let rows = [
        ("export/whole", Export::all(), false),
        ("export/streamed", Export::all(), true),
        ("export/streamed-without-state", Export::all().without_state(), true),
    ];
    if !suite.wants_any(rows.map(|(name, ..)| name)) {
        return Ok(());
    }
    let (stream, len) = (&suite.stream(), suite.size(1 << 20, 1 << 15));
    let table = Trainer::new(stream, config(false), len, 16)?.table;
    for (name, export, is_streamed) in
        rows.into_iter().filter(|row| suite.wants(row.0)).collect::<Vec<_>>()
    {
        let mut times = [0.0; 3];
        for time in &mut times {
            let (start, mut whole, mut values) = (Instant::now(), Vec::new(), 0);
            if is_streamed {
                table.export_each(stream, export, |_, rows| {
                    values += rows.values.len();
                    Ok(())
                })?;
            } else {
                whole = table.export_with(stream, export)?;
                values = whole[0].values.len();
            }
            *time = start.elapsed().as_secs_f64() * 1e6;
            ensure!(values == 16 * len * DIM, "{values} values were exported");
            ensure!(whole.iter().all(|rows| rows.keys.is_sorted()), "the keys are out of order");
        }
        times.sort_by(f64::total_cmp);
        suite.figure(name, times[1], "microseconds, by the wall clock");
    }
    Ok(())
}
