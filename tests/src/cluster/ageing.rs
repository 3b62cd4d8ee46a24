//! The calls that go through every row, among ranks.

use std::path::Path;
use std::time::Duration;

use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Eviction, Keys, Optimizer, Push, Table, TableConfig};
use warpstore::{Device, Error};

use super::ranks::{on_ranks, run_on_ranks};
use crate::tables::Step;

on_ranks!(ranks_count_evict_and_import_as_one_table: 3 or 2, a_rank_out_of_memory_changes_no_rank: 2 or 2);

fn config() -> TableConfig {
    let mut config = TableConfig::plain([1, 4], Optimizer::adagrad(), 0.5);
    (config.track_usage, config.min_count) = (true, 3);
    config
}

/// Each rank's step. Whole gradients give one sum in any order.
fn steps(ranks: usize, round: u64, each: usize) -> Vec<Step> {
    let step = |rank| Step::random(&config(), 10 * round + rank as u64, each, each * 2);
    let whole = |step: Step| Step {
        gradients: step.gradients.iter().map(|g| (4.0 * g).ceil()).collect(),
        ..step
    };
    (0..ranks).map(step).map(whole).collect()
}

fn push_of(steps: &[Step]) -> Push<'_> {
    steps.iter().fold(Push::new(), |push, step| push.keys(Keys::even(&step.keys), &step.gradients))
}

fn ranks_count_evict_and_import_as_one_table(device: &Device, _: &Path) {
    let cluster = Cluster::mpi(device, Duration::from_secs(60)).unwrap();
    let (stream, rank) = (&cluster.callers()[0], cluster.rank());
    let mut table = ShardedTable::new(&cluster, config()).unwrap();
    let mut whole = Table::new(stream, config()).unwrap();
    for round in 0..4 {
        let steps = steps(cluster.ranks(), round, 40);
        table.apply(stream, push_of(&steps[rank..=rank])).unwrap();
        whole.apply(stream, push_of(&steps)).unwrap();
        let eviction = [Eviction::LeastFrequent, Eviction::LeastRecent][round as usize % 2];
        assert_eq!(
            table.evict(stream, eviction, 9).unwrap(),
            whole.evict(stream, eviction, 9).unwrap()
        );
        assert_eq!(table.digest(stream).unwrap(), whole.digest(stream).unwrap());
    }
    assert_eq!(table.waiting_keys(stream).unwrap(), whole.waiting_keys(stream).unwrap());
    assert_eq!(table.stats(stream).unwrap().len, 9);

    // Only rank 0 keeps its handle, whose keys all go and come back.
    let rows = whole.export(stream).unwrap();
    let (keys, lengths) =
        ([&rows[0].keys[..], &rows[1].keys].concat(), [0, 1].map(|own| rows[own].keys.len()));
    let mut gradients = vec![0.0; lengths[0] + 4 * lengths[1]];
    let pulled = table.pull(stream, Keys::new(&keys, &lengths), &mut gradients).unwrap();
    let push = if rank == 0 {
        Push::new().pulled(pulled, &gradients)
    } else {
        (drop(pulled), Push::new()).1
    };
    table.evict(stream, Eviction::LeastRecent, 0).unwrap();
    for (space, rows) in rows.into_iter().enumerate() {
        table.import(stream, space, &if rank == 1 { rows } else { Default::default() }).unwrap();
    }
    table.apply(stream, push).unwrap();
    assert_eq!(table.digest(stream).unwrap(), whole.digest(stream).unwrap());
}

fn a_rank_out_of_memory_changes_no_rank(device: &Device, _: &Path) {
    let cluster = Cluster::mpi(device, Duration::from_secs(60)).unwrap();
    let (stream, rank) = (&cluster.callers()[0], cluster.rank());
    let steps = steps(2, 0, 300);
    let mut whole = Table::new(stream, config()).unwrap();
    whole.apply(stream, push_of(&steps)).unwrap();
    for refused in 0.. {
        let mut table = ShardedTable::new(&cluster, config()).unwrap();
        let first = device.allocations() + refused;
        device.refuse_allocations(if rank == 1 { first..u64::MAX } else { 0..0 });
        let result = table.apply(stream, push_of(&steps[rank..=rank]));
        device.refuse_allocations(0..0);
        if let Err(error) = &result {
            assert!(
                matches!((rank, error), (1, Error::OutOfMemory { .. }) | (0, Error::Rank { .. })),
                "{error}"
            );
            assert_eq!(
                (table.stats(stream).unwrap().steps, table.waiting_keys(stream).unwrap()),
                (0, 0)
            );
            table.apply(stream, push_of(&steps[rank..=rank])).unwrap();
        }
        assert_eq!(table.digest(stream).unwrap(), whole.digest(stream).unwrap());
        if result.is_ok() {
            return assert!(refused > 20);
        }
    }
}
