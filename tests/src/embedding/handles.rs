//! A gradient reaches the very row that was pulled, or none.

use warpstore::cluster::ShardedTable;
use warpstore::embedding::{
    Bags, Eviction, Keys, Optimizer, Push, TableConfig, TableOf, Trainable,
};
use warpstore::{Buffer, FaultKind, Stream};

use super::{constant, counter, lookup, pull};
use crate::cluster::placed;
use crate::support::assert_fault;
use crate::tables::on_each_store;

fn counting() -> TableConfig {
    let mut config = constant(&[1], Optimizer::Sgd, 1.0, 0.0);
    config.track_usage = true;
    config
}

fn a_key_that_is_erased_and_comes_back_loses_its_gradient(stream: &Stream) {
    type Change<'a> = &'a dyn Fn(&mut TableOf<dyn Trainable>);
    let removals: [Change; 2] =
        [&|table| table.erase(stream, Keys::even(&[1])).unwrap(), &|table| {
            assert_eq!(table.evict(stream, Eviction::LeastRecent, 2).unwrap(), 1)
        }];
    let returns: [Change; 3] = [
        &|table| table.assign(stream, Keys::even(&[1]), &[0.0]).unwrap(),
        &|table| drop(pull(table, stream, &[1])),
        &|table| table.apply(stream, Push::new().keys(Keys::even(&[1]), &[0.0])).unwrap(),
    ];
    for (remove, bring_back) in
        removals.iter().flat_map(|remove| returns.map(|back| (remove, back)))
    {
        on_each_store(stream, &counting(), |table| {
            let (first, second) =
                (pull(table, stream, &[1, 2, 1]).0, pull(table, stream, &[3, 1]).0);
            remove(table);
            bring_back(table);
            let third = pull(table, stream, &[1]).0;
            table.push(stream, first, &[-1.0, -2.0, -4.0]).unwrap();
            table
                .apply(stream, Push::new().pulled(second, &[-8.0, -16.0]).pulled(third, &[-32.0]))
                .unwrap();
            assert_eq!(lookup(table, stream, &[1, 2, 3]), [32.0, 2.0, 8.0]);
        });
    }
}

fn an_erase_on_each_shard_or_before_a_replay_counts_too(stream: &Stream) {
    let mut table = ShardedTable::new(&placed(stream, &[0, 1]), counting()).unwrap();
    let (pulled, _) = pull(&mut table, stream, &[1, 2]);
    table.for_each_shard(|stream, shard| shard.erase(stream, Keys::even(&[1]))).unwrap();
    drop(pull(&mut table, stream, &[1]));
    table.push(stream, pulled, &[-1.0, -2.0]).unwrap();
    assert_eq!(lookup(&table, stream, &[1, 2]), [0.0, 2.0]);

    let mut table = counter(stream, &[1]);
    let (keys, zero) =
        (Buffer::from_slice(stream, &[1]).unwrap(), Buffer::zeroed(stream, 1).unwrap());
    let step = table
        .capture(stream, |table, stream| table.assign(stream, Keys::even(&keys), &zero))
        .unwrap();
    let (pulled, _) = pull(&mut table, stream, &[1, 2]);
    table.erase(stream, Keys::even(&[1])).unwrap();
    table.replay(stream, &step).unwrap();
    table.push(stream, pulled, &[-1.0, -2.0]).unwrap();
    assert_eq!(lookup(&table, stream, &[1, 2]), [0.0, 2.0]);
}

fn a_key_that_waited_in_its_pull_never_takes_that_gradient(stream: &Stream) {
    let mut config = counting();
    config.min_count = 2;
    on_each_store(stream, &config, |table| {
        let (early, bags) = (pull(table, stream, &[1, 2, 2, 3]).0, Bags::mean(&[0, 2]));
        let late = table.pull_pooled(stream, Keys::even(&[1, 4]), bags, &mut [0.0_f32]).unwrap();
        table.assign(stream, Keys::even(&[3, 4]), &[0.0; 2]).unwrap();
        // An erase makes the table find the handles' rows again.
        table.erase(stream, Keys::even(&[9])).unwrap();
        table.push(stream, early, &[-1.0, -2.0, -4.0, -8.0]).unwrap();
        table.push(stream, late, &[-32.0]).unwrap();
        assert_eq!(lookup(table, stream, &[1, 2, 3, 4]), [16.0, 6.0, 0.0, 0.0]);
    });
}

fn a_waiting_key_takes_no_gradient_whatever_creates_it(stream: &Stream) {
    let mut config = counting();
    config.min_count = 2;
    type Change<'a> = &'a dyn Fn(&mut TableOf<dyn Trainable>);
    let admit = || Push::new().keys(Keys::even(&[1]), &[0.0]);
    let changes: [Change; 5] = [
        &|table| drop(lookup(table, stream, &[7, 8, 9, 1])),
        &|table| table.assign(stream, Keys::even(&[1]), &[0.0]).unwrap(),
        &|table| {
            let mut rows = table.export(stream).unwrap().remove(0);
            (rows.keys[0], rows.values[0]) = (1, 0.0);
            table.import(stream, 0, &rows).unwrap()
        },
        &|table| drop(pull(table, stream, &[1])),
        &|table| table.apply(stream, admit()).unwrap(),
    ];
    for change in changes {
        on_each_store(stream, &config, |table| {
            // Leaves numbers that are not zero in the buffers of a sharded table.
            let warm = Keys::even(&[7, 7, 8, 8, 9, 9]);
            table.apply(stream, Push::new().keys(warm, &[-1.0; 6])).unwrap();
            let (pulled, _) = pull(table, stream, &[1, 2, 2]);
            change(table);
            table.push(stream, pulled, &[-1.0, -2.0, -4.0]).unwrap();
            assert_eq!(lookup(table, stream, &[1, 2]), [0.0, 6.0]);
        });
    }

    // Another caller admits the key in the same step.
    let cluster = placed(stream, &[0, 1, 5]);
    let (mut table, callers) = (ShardedTable::new(&cluster, config).unwrap(), cluster.callers());
    let (pulled, _) = pull(&mut table, &callers[0], &[1, 2, 2]);
    let own = Push::new().pulled(pulled, &[-1.0, -2.0, -4.0]);
    table.apply_all(callers.iter().zip([own, admit()])).unwrap();
    assert_eq!(lookup(&table, &callers[0], &[1, 2]), [0.0, 6.0]);
}

fn a_key_that_found_no_room_never_takes_that_gradient(stream: &Stream) {
    let mut config = counting();
    config.memory_limit = Some(4 + 16 + 44);
    // These keys are on one shard of three.
    let keys =
        Vec::from_iter((0..).filter(|&key| warpstore::cluster::owner(0, key, 3) == 1).take(2));
    on_each_store(stream, &config, |table| {
        let (pulled, _) = pull(table, stream, &keys);
        assert_fault(table.check(stream), FaultKind::NoRoom, 1, 1);
        table.erase(stream, Keys::even(&keys[..1])).unwrap();
        drop(pull(table, stream, &keys[1..]));
        table.push(stream, pulled, &[-1.0, -2.0]).unwrap();
        assert_eq!((table.len(stream).unwrap(), lookup(table, stream, &keys)), (1, vec![0.0; 2]));
    });
}

fn a_push_with_a_host_output_leaves_faults_for_check(stream: &Stream) {
    on_each_store(stream, &counting(), |table| {
        table.apply(stream, Push::new().keys(Keys::even(&[1]), &[f32::NAN])).unwrap();
        let (bags, mut of_weights) = (Bags::sum(&[0, 1]).weighted(&[2.0]), [9.0]);
        let pulled = table.pull_pooled(stream, Keys::even(&[1]), bags, &mut [0.0_f32]).unwrap();
        table.apply(stream, Push::new().weighted(pulled, &[-1.0], &mut of_weights)).unwrap();
        assert_fault(table.check(stream), FaultKind::NonFinite, 1, 0);
        assert_eq!((of_weights, lookup(table, stream, &[1])), ([0.0], vec![2.0]));
    });
}

on_each_device!(
    a_key_that_is_erased_and_comes_back_loses_its_gradient,
    an_erase_on_each_shard_or_before_a_replay_counts_too,
    a_key_that_waited_in_its_pull_never_takes_that_gradient,
    a_waiting_key_takes_no_gradient_whatever_creates_it,
    a_key_that_found_no_room_never_takes_that_gradient,
    a_push_with_a_host_output_leaves_faults_for_check,
);
