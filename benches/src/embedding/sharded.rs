//! The usual step on a table whose shards are all on one device.

use anyhow::{Result, ensure};
use warpstore::cluster::{Cluster, Links, ShardedTable};
use warpstore::embedding::{Keys, Table};
use warpstore::{Buffer, Stream};

use super::batch::Batch;
use super::workload::Workload;
use crate::harness::{BATCHES, Row, Suite};
use crate::workload::{generate, tiled};

const DIM: usize = 64;
/// The keys of one pull while a table is filled.
const CHUNK: usize = 1 << 20;

pub fn run(suite: &mut Suite) -> Result<()> {
    let two_groups = Links::new(8, |a, b| a / 4 == b / 4 || a % 4 == b % 4);
    let variants = [
        (Row::new("sharded-step/64"), 8, None),
        (Row::new("sharded-step-one/64"), 1, None),
        (Row::new("sharded-step-relayed/64"), 8, Some(two_groups)),
    ];
    if !suite.wants_any(variants.iter().map(|(row, ..)| row.name())) {
        return Ok(());
    }
    let (stream, workload) = (suite.stream(), Workload::criteo(DIM).sized_for(suite));
    let keys =
        (0..BATCHES).map(|batch| Buffer::from_slice(&stream, &Batch::new(&workload, batch).keys));
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    let gradients = tiled(&stream, keys[0].len() * DIM, &workload.gradient_pattern())?;
    let mut output = Buffer::<f32>::zeroed(&stream, gradients.len())?;
    let last_rows = output.len() - workload.samples * DIM..output.len();

    let mut whole = Table::new(&stream, workload.config.clone())?;
    whole.reserve(&stream, &workload.counts)?;
    fill(&stream, &workload, |keys, rows| whole.pull(&stream, keys, rows).map(drop))?;
    let pulled = whole.pull(&stream, Keys::even(&keys[0]), &mut output)?;
    whole.push(&stream, pulled, &gradients)?;
    let expected = (whole.digest(&stream)?, output.slice(last_rows.clone())?.to_vec(&stream)?);
    drop(whole);

    for (row, shards, links) in variants {
        if !suite.wants(row.name()) {
            continue;
        }
        let devices = vec![stream.device().clone(); shards];
        let cluster = match links {
            Some(links) => Cluster::with_links(&devices, &links, &Vec::from_iter(0..shards))?,
            None => Cluster::new(&devices)?,
        };
        let mut table = ShardedTable::new(&cluster, workload.config.clone())?;
        let shares = Vec::from_iter(workload.counts.iter().map(|count| count.div_ceil(shards)));
        table.for_each_shard(|stream, shard| shard.reserve(stream, &shares))?;
        fill(&stream, &workload, |keys, rows| table.pull(&stream, keys, rows).map(drop))?;
        let step = |table: &mut ShardedTable, output: &mut Buffer<f32>, batch: usize| {
            let pulled = table.pull(&stream, Keys::even(&keys[batch]), output)?;
            table.push(&stream, pulled, &gradients)
        };

        let before = cluster.traffic();
        output = Buffer::zeroed(&stream, gradients.len())?;
        step(&mut table, &mut output, 0)?;
        let after = cluster.traffic();
        let found = (table.digest(&stream)?, output.slice(last_rows.clone())?.to_vec(&stream)?);
        ensure!(found == expected, "{} differs from the unsharded step", row.name());
        if row.name() == "sharded-step/64" {
            let megabytes = |bytes: u64| bytes as f64 / 1e6;
            let (sent, received) = (after.sent - before.sent, after.received - before.received);
            suite.figure("sharded-sent/64", megabytes(sent), "MB a step to other shards");
            suite.figure("sharded-received/64", megabytes(received), "MB a step from other shards");
            let kept = megabytes(after.kept - before.kept);
            suite.figure("sharded-kept/64", kept, "MB a step with the caller's own shard");
        }
        suite.time(row, |batch| Ok(step(&mut table, &mut output, batch)?))?;
        table.check(&stream)?;
    }
    Ok(())
}

/// Has `pull` create the row of every key of the workload.
fn fill(
    stream: &Stream,
    workload: &Workload,
    mut pull: impl FnMut(Keys<'_>, &mut Buffer<f32>) -> warpstore::Result<()>,
) -> Result<()> {
    let mut first = 0;
    for (slot, &count) in workload.counts.iter().enumerate() {
        for start in (0..count).step_by(CHUNK) {
            let len = CHUNK.min(count - start);
            let keys = generate(len, |at| (workload.key)((first + start) as u64 + at));
            pull(Keys::even(&keys).only(&[slot]), &mut Buffer::zeroed(stream, len * DIM)?)?;
        }
        first += count;
    }
    Ok(())
}
