//! Moving rows off the device: checkpoints, and the passes of a host tier.
//!
//! Rows have dim 64 and row-wise Adagrad, so each is 260 bytes. Times are by the wall clock.

use std::fs::File;
use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::embedding::{HostTier, Keys, Optimizer, Push, Table, TableConfig};
use warpstore::{Buffer, Device, Stream};

use crate::harness::Suite;
use crate::workload::{bits, generate, splitmix64, uniform};

const DIM: usize = 64;
const ROW_BYTES: usize = 4 * (DIM + 1);
const CHUNK: usize = 1 << 20;

/// A table of the keys `splitmix64(0..len)`.
fn table(stream: &Stream, len: usize) -> Result<Table> {
    let mut table =
        Table::new(stream, TableConfig::plain([DIM], Optimizer::rowwise_adagrad(), 0.1))?;
    table.reserve(stream, &[len])?;
    let mut rows = Buffer::<f32>::zeroed(stream, CHUNK * DIM)?;
    for start in (0..len).step_by(CHUNK) {
        let keys = generate(CHUNK.min(len - start), |at| splitmix64(start as u64 + at));
        drop(table.pull(stream, Keys::even(&keys), rows.slice_mut(0..keys.len() * DIM)?)?);
    }
    Ok(table)
}

/// Pushes a gradient of ones to each key.
fn push(stream: &Stream, table: &mut Table, keys: &[u64]) -> Result<()> {
    table.apply(stream, Push::new().keys(Keys::even(keys), &vec![1.0; keys.len() * DIM]))?;
    Ok(table.check(stream)?)
}

fn seconds<T>(call: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((call()?, started.elapsed().as_secs_f64()))
}

/// One round trip of 10 GB through the temporary folder.
pub fn run_checkpoint(suite: &mut Suite) -> Result<()> {
    if !suite.wants("checkpoint/round-trip") {
        return Ok(());
    }
    let (stream, len) = (&suite.stream(), suite.size(38_500_000, 1 << 21));
    let (mut table, folder) = (table(stream, len)?, tempfile::tempdir()?);
    let mut writer = Writer::open(&folder)?;
    let (info, save) = seconds(|| Ok(writer.save(stream, &table)?))?;
    let (loaded, load) = seconds(|| Ok(Checkpoint::open(&folder)?.load_table(stream)?))?;
    ensure!(loaded.digest(stream)? == table.digest(stream)?, "the loaded table differs");
    drop(loaded);
    push(stream, &mut table, &generate(len / 100, splitmix64))?;
    let (changed, increment) =
        seconds(|| Ok(writer.save_as(stream, &mut table, Save::Increment)?))?;
    ensure!(changed.rows == len as u64 / 100, "the increment has {} rows", changed.rows);

    let piece: Vec<u8> = bytemuck::cast_slice(&generate(CHUNK, splitmix64)).to_vec();
    let pieces = info.bytes as usize / 10 / piece.len() + 1;
    let ((), disk) = seconds(|| {
        let mut file = File::create(folder.path().join("plain"))?;
        (0..pieces).try_for_each(|_| file.write_all(&piece))?;
        Ok(file.sync_all()?)
    })?;
    let gigabytes = info.bytes as f64 / 1e9;
    suite.figure("checkpoint/size", gigabytes, "GB");
    suite.figure("checkpoint/save", save, "s");
    suite.figure("checkpoint/save-rate", gigabytes / save, "GB/s");
    suite.figure("checkpoint/plain-write-rate", (pieces * piece.len()) as f64 / 1e9 / disk, "GB/s");
    suite.figure("checkpoint/load", load, "s");
    suite.figure("checkpoint/load-rate", gigabytes / load, "GB/s");
    suite.figure("checkpoint/increment-of-1%", increment, "s");
    Ok(())
}

/// Passes over random rows of a table that is four or five times their size.
pub fn run_pass(suite: &mut Suite) -> Result<()> {
    const PASSES: u64 = 5;
    if !suite.wants("pass/move") {
        return Ok(());
    }
    let (stream, len) = (&suite.stream(), suite.size(1 << 24, 1 << 21));
    let whole = table(&Device::cpu().stream()?, len)?;
    let (mut tier, mut table) = HostTier::new(stream, whole, len / 4 * (ROW_BYTES + 44))?;
    let mut rates = [(); 3].map(|()| Vec::new());
    for pass in 0..PASSES {
        let keys = generate(len / 4, |at| splitmix64(uniform(bits(pass, at), len)));
        let mut set = tier.pass_keys();
        let (fits, collect) = seconds(|| Ok(set.add(&keys, &[keys.len()])?))?;
        ensure!(fits, "the keys do not fit a pass");
        let ((), begin) = seconds(|| {
            tier.begin_pass(stream, &mut table, &set)?;
            Ok(stream.synchronize()?)
        })?;
        push(stream, &mut table, &keys[..1024])?;
        let trained = table.digest(stream)?;
        let ((), end) = seconds(|| Ok(tier.end_pass(stream, &mut table)?))?;
        for (rates, time) in rates.iter_mut().zip([collect, begin, end]) {
            rates.push(set.len() as f64 / time);
        }
        if pass + 1 == PASSES {
            tier.begin_pass(stream, &mut table, &set)?;
            ensure!(
                table.digest(stream)? == trained,
                "rows changed on their way to the host and back"
            );
        }
    }
    let [collect, begin, end] = rates.map(median);
    suite.figure("pass/collect", collect / 1e6, "M keys/s");
    for (name, rate) in [("pass/begin", begin), ("pass/end", end)] {
        suite.figure(name, rate / 1e6, "M rows/s");
        suite.figure(&format!("{name}-rate"), rate * ROW_BYTES as f64 / 1e9, "GB/s");
    }
    #[cfg(feature = "cuda")]
    if suite.on_gpu() {
        let [to_device, to_host] = pinned_copy_rates(stream)?;
        suite.figure("pass/pinned-to-device", to_device, "GB/s");
        suite.figure("pass/pinned-to-host", to_host, "GB/s");
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values[values.len() / 2]
}

/// One large copy each way between page-locked memory and the GPU, in GB/s.
#[cfg(feature = "cuda")]
fn pinned_copy_rates(stream: &Stream) -> Result<[f64; 2]> {
    const BYTES: usize = 256 << 20;
    let mut copy = crate::cuda::PinnedCopy::new(stream, BYTES)?;
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..9 {
        let ((), up) = seconds(|| copy.upload())?;
        let ((), down) = seconds(|| copy.download())?;
        rates
            .iter_mut()
            .zip([up, down])
            .for_each(|(all, time)| all.push(BYTES as f64 / 1e9 / time));
    }
    Ok(rates.map(median))
}
