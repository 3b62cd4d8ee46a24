//! Reading rows of a large table, and adding rows to it.

use anyhow::{Result, ensure};
use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
use warpstore::{Buffer, Stream};

use super::resident::{self, initial_rows, initial_value};
use crate::harness::{Row, Suite};
use crate::workload::{batches, bits, sample, splitmix64, tiled, uniform};

const HUGE: &str = "huge-lookup/16";

pub fn run(suite: &mut Suite) -> Result<()> {
    let resident = suite.size(1 << 25, 1 << 18);
    for dim in [16, 64, 128] {
        let [lookup_name, admit_name, pull_name] =
            ["lookup", "admit", "admit-pull"].map(|what| format!("{what}/{dim}"));
        if !suite.wants_any([&lookup_name, &admit_name, &pull_name]) {
            continue;
        }
        let mut table = full_table(&suite.stream(), dim, resident)?;
        lookup(suite, Row::new(lookup_name), &table, resident)?;
        admit(suite, Row::new(admit_name), &mut table, Creator::Assign)?;
        admit(suite, Row::new(pull_name), &mut table, Creator::Pull)?;
    }
    Ok(())
}

/// The lookup at dim 16 in a table of 400 million keys, which takes about 40 GB.
pub fn run_huge(suite: &mut Suite) -> Result<()> {
    if !suite.on_gpu() || !suite.wants(HUGE) {
        suite.skip(HUGE, "needs a GPU");
        return Ok(());
    }
    let resident = 400_000_000;
    let table = match full_table(&suite.stream(), 16, resident) {
        Err(error)
            if matches!(error.downcast_ref(), Some(warpstore::Error::OutOfMemory { .. })) =>
        {
            suite.skip(HUGE, "the GPU has too little memory");
            return Ok(());
        }
        table => table?,
    };
    lookup(suite, Row::new(HUGE), &table, resident)
}

fn full_table(stream: &Stream, dim: usize, keys: usize) -> Result<Table> {
    resident::table(stream, TableConfig::plain([dim], Optimizer::Sgd, 0.01), &[keys], splitmix64)
}

fn batch_len(suite: &Suite) -> usize {
    suite.size(1 << 20, 1 << 14)
}

fn lookup(suite: &mut Suite, row: Row, table: &Table, resident: usize) -> Result<()> {
    if !suite.wants(row.name()) {
        return Ok(());
    }
    let (stream, len, dim) = (suite.stream(), batch_len(suite), table.config().width(0));
    let number = |batch, at| uniform(bits(batch, at), resident);
    let keys = batches(&stream, len, |batch, at| splitmix64(number(batch, at)))?;
    let (mut rows, mut last) = (Buffer::<f32>::zeroed(&stream, len * dim)?, 0);
    suite.time(row, |batch| {
        last = batch as u64;
        Ok(table.lookup(&stream, Keys::even(&keys[batch]), &mut rows)?)
    })?;
    for (at, row) in sample_rows(&stream, &rows, dim)? {
        let expected = (0..dim).map(|column| initial_value(number(last, at), column));
        ensure!(row.into_iter().eq(expected), "the row at position {at} is wrong");
    }
    Ok(())
}

/// The call that meets new keys.
#[derive(Clone, Copy, PartialEq)]
enum Creator {
    /// It brings their rows.
    Assign,
    /// It initialises their rows, and returns them.
    Pull,
}

/// Each run adds new keys, which are erased again after it.
fn admit(suite: &mut Suite, row: Row, table: &mut Table, creator: Creator) -> Result<()> {
    if !suite.wants(row.name()) {
        return Ok(());
    }
    let (stream, len, dim) = (suite.stream(), batch_len(suite), table.config().width(0));
    let resident = table.len(&stream)?;
    let keys =
        batches(&stream, len, |batch, at| splitmix64(resident as u64 + batch * len as u64 + at))?;
    let (mut rows, mut checked) = (tiled(&stream, len * dim, &initial_rows(dim))?, false);
    suite.time_part(row, |batch, timer| {
        let keys = Keys::even(&keys[batch]);
        table.reserve(&stream, &[len])?;
        timer.time(|| match creator {
            Creator::Assign => Ok(table.assign(&stream, keys, &rows)?),
            Creator::Pull => Ok(table.pull(&stream, keys, &mut rows).map(drop)?),
        })?;
        if !std::mem::replace(&mut checked, true) {
            ensure!(table.len(&stream)? == resident + len, "not every new key was admitted");
            let mut stored = Buffer::zeroed(&stream, len * dim)?;
            table.lookup(&stream, keys, &mut stored)?;
            let (stored, given) =
                (sample_rows(&stream, &stored, dim)?, sample_rows(&stream, &rows, dim)?);
            ensure!(stored == given && stored[0].1 != stored[1].1, "a new row is wrong");
        }
        Ok(table.erase(&stream, keys)?)
    })?;
    Ok(())
}

/// Some rows from all over a batch, with their positions.
fn sample_rows(stream: &Stream, rows: &Buffer<f32>, dim: usize) -> Result<Vec<(u64, Vec<f32>)>> {
    sample(rows.len() / dim)
        .map(|at| Ok((at as u64, rows.slice(at * dim..(at + 1) * dim)?.to_vec(stream)?)))
        .collect()
}
