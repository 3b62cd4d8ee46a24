//! Runs one trainer on a single table and on four shards, and gets the same bits.

use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Keys, Optimizer, Table, TableConfig, TableOf, Trainable};
use warpstore::{Buffer, Device, Result, Stream};

const DIM: usize = 16;
const BATCH: u64 = 1000;

/// Trains any table, and returns a hash of all its rows.
fn train(stream: &Stream, table: &mut TableOf<impl Trainable>) -> Result<u64> {
    let mut rows = Buffer::<f32>::zeroed(stream, BATCH as usize * DIM)?;
    for step in 1..=20 {
        let keys = Vec::from_iter((0..BATCH).map(|at| at * step % 5000));
        let pulled = table.pull(stream, Keys::even(&keys), &mut rows)?;
        table.push(stream, pulled, &rows)?; // the gradient of half the squared norm
    }
    table.digest(stream)
}

fn main() -> Result<()> {
    let (device, config) = (Device::auto()?, TableConfig::plain([DIM], Optimizer::adam(), 0.01));
    let stream = device.stream()?;
    let single = train(&stream, &mut Table::new(&stream, config.clone())?)?;

    // A device may hold several shards. With more GPUs, list `Device::cuda(0)?`, `Device::cuda(1)?`
    // and so on.
    let cluster = Cluster::new(&vec![device; 4])?;
    let mut table = ShardedTable::new(&cluster, config)?;
    let sharded = train(&cluster.callers()[0], &mut table)?;

    // A fixed hash decides each key's shard.
    for (number, (stream, shard)) in table.shards().enumerate() {
        println!("Shard {number} has {} keys.", shard.len(stream)?);
    }
    let traffic = cluster.traffic();
    println!(
        "The caller sent {} bytes to other shards, and got {}.",
        traffic.sent, traffic.received
    );
    println!("The digest is {sharded:016x} on shards, and {single:016x} on one table.");
    assert_eq!(sharded, single);
    Ok(())
}
