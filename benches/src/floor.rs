//! What the machine can do at best, measured in the same run as the product.

use anyhow::{Result, ensure};
use warpstore::Buffer;
use warpstore_bench_kernels::{Gather, RandomRead};

use crate::harness::{Row, Suite};
use crate::workload::{batches, bits, generate, sample, tiled, uniform};

/// The arrays repeat the numbers below this prime, which is quick to set up and to check.
const PERIOD: usize = 1_048_573;

pub fn run(suite: &mut Suite) -> Result<()> {
    copy(suite)?;
    random_read(suite)?;
    [16, 64, 128].into_iter().try_for_each(|dim| gather(suite, dim))
}

fn copy(suite: &mut Suite) -> Result<()> {
    if !suite.wants("floor/copy") {
        return Ok(());
    }
    let (stream, len) = (suite.stream(), suite.size(1 << 27, 1 << 22));
    let from = tiled(&stream, len, &generate(PERIOD, |at| at))?;
    let mut to = Buffer::zeroed(&stream, len)?;
    let row = Row::new("floor/copy").bytes(16 * len);
    let time = suite.time(row, |_| Ok(to.copy_from(&stream, &from)?))?;
    let last = to.slice(len - 1..len)?.to_vec(&stream)?;
    ensure!(last == [((len - 1) % PERIOD) as u64], "the copy differs");
    if let Some(microseconds) = time {
        suite.figure("floor/copy", 16.0 * len as f64 / microseconds / 1e3, "GB/s read and written");
    }
    Ok(())
}

fn random_read(suite: &mut Suite) -> Result<()> {
    if !suite.wants("floor/random-read") {
        return Ok(());
    }
    let (stream, slots, len) =
        (suite.stream(), suite.size(1 << 26, 1 << 21), suite.size(1 << 22, 1 << 17));
    let index = |batch, at| uniform(bits(batch, at), slots);
    let from = tiled(&stream, slots, &generate(PERIOD, |at| [at, 0]))?;
    let indices = batches(&stream, len, |batch, at| index(batch, at) as u32)?;
    let (mut to, mut last) = (Buffer::<u64>::zeroed(&stream, len)?, 0);
    suite.time(Row::new("floor/random-read"), |batch| {
        last = batch as u64;
        let kernel = RandomRead {
            from: from.as_ptr(&stream)?,
            indices: indices[batch].as_ptr(&stream)?,
            to: to.as_mut_ptr(&stream)?,
            len: len as u32,
        };
        // SAFETY: there are `len` indices and outputs, and each index is below `slots`.
        Ok(unsafe { stream.launch(kernel, len) }?)
    })?;
    let expected = generate(len, |at| index(last, at) % PERIOD as u64);
    ensure!(to.to_vec(&stream)? == expected, "a random read is wrong");
    Ok(())
}

fn gather(suite: &mut Suite, dim: usize) -> Result<()> {
    let row = Row::new(format!("floor/gather/{dim}"));
    if !suite.wants(row.name()) {
        return Ok(());
    }
    let (stream, rows, len) =
        (suite.stream(), suite.size(1 << 25, 1 << 18), suite.size(1 << 20, 1 << 14));
    let index = |batch, at| uniform(bits(batch, at), rows);
    let from = tiled(&stream, rows * dim, &generate(PERIOD, |at| at as u32))?;
    let indices = batches(&stream, len, |batch, at| index(batch, at) as u32)?;
    let (mut to, mut last) = (Buffer::<u32>::zeroed(&stream, len * dim)?, 0);
    suite.time(row, |batch| {
        last = batch as u64;
        let kernel = Gather {
            from: from.as_ptr(&stream)?.cast(),
            indices: indices[batch].as_ptr(&stream)?,
            to: to.as_mut_ptr(&stream)?.cast(),
            quarter: (len * dim / 16) as u32,
            shift: (dim / 4).ilog2(),
        };
        // SAFETY: there are `len` indices and output rows, and each index is below `rows`.
        Ok(unsafe { stream.launch(kernel, len * dim / 16) }?)
    })?;
    for at in sample(len) {
        let start = index(last, at as u64) as usize * dim;
        let expected = (start..start + dim).map(|word| (word % PERIOD) as u32);
        let found = to.slice(at * dim..(at + 1) * dim)?.to_vec(&stream)?;
        ensure!(found.into_iter().eq(expected), "gathered row {at} is wrong");
    }
    Ok(())
}
