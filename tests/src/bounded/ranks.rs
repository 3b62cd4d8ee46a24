//! A table that evicts by itself, among ranks.

use std::path::Path;
use std::time::Duration;

use warpstore::Device;
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Eviction, Push};

use super::model::{Batch, Model, bounded, key};
use crate::cluster::ranks::{on_ranks, run_on_ranks};

on_ranks!(a_handle_at_one_rank_keeps_its_rows_at_all: 3 or 2);

fn a_handle_at_one_rank_keeps_its_rows_at_all(device: &Device, _: &Path) {
    let cluster = Cluster::mpi(device, Duration::from_secs(60)).unwrap();
    let (stream, rank, ranks) = (&cluster.callers()[0], cluster.rank(), cluster.ranks());
    let config = bounded(&[1], Eviction::LeastRecent, 40);
    let (mut model, mut table) =
        (Model::new(&config, ranks), ShardedTable::new(&cluster, config).unwrap());
    let batch = |numbers: std::ops::Range<usize>| Batch::new([numbers.map(key).collect()]);
    let own = |step: usize| batch(10 * (step * ranks + rank)..10 * (step * ranks + rank + 1));
    let all = |step: usize| batch(10 * step * ranks..10 * (step + 1) * ranks);

    let pulled = table.pull(stream, own(0).keys(), &mut [0.0_f32; 10]).unwrap();
    let mut held = Some((Some(pulled).filter(|_| rank == 0), model.pull(&all(0), []).unwrap()));
    for step in 1..20 {
        let pulled = table.pull(stream, own(step).keys(), &mut [0.0_f32; 10]).unwrap();
        let pull = model.pull(&all(step), held.iter().map(|it| &it.1)).unwrap();
        table.push(stream, pulled, &[1.0; 10]).unwrap();
        model.push([(&pull, &vec![1.0; 10 * ranks])]);
        if let Some((pulled, pull)) = held.take_if(|_| step == 10) {
            let push = pulled.map_or(Push::new(), |it| Push::new().pulled(it, &[2.0; 10]));
            table.apply(stream, push).unwrap();
            model.push([(&pull.with(batch(0..10)), &vec![2.0; 10])]);
        }
        model.assert_shards_match(stream, &table, |shard| shard == rank);
    }
    assert!(!model.rows.contains_key(&(0, key(0))), "the rows have stayed after their push");
}
