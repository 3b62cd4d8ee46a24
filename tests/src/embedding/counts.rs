//! Admission and eviction count occurrences, however a step is cut up and wherever its rows are.

use warpstore::Stream;
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{
    Bags, Distinct, Eviction, Keys, Merge, Optimizer, Pulled, Push, Shrink, Table, TableConfig,
    TableOf, Trainable,
};

use super::{constant, pull, step};
use crate::cluster::placed;
use crate::tables::{Step, configs, keys_of, on_each_store, train};

fn config(min_count: u32) -> TableConfig {
    let mut config = constant(&[1], Optimizer::Sgd, 1.0, 0.0);
    (config.track_usage, config.min_count) = (true, min_count);
    config
}

/// Pulls in one of three ways.
fn pull_as(
    way: usize,
    table: &mut TableOf<dyn Trainable>,
    stream: &Stream,
    keys: &[u64],
) -> Pulled {
    let (mut rows, mut restore) = (vec![0.0_f32; keys.len()], vec![0; keys.len()]);
    let (given, offsets) = (Keys::even(keys), [0, keys.len() as u32]);
    match way {
        0 => table.pull(stream, given, &mut rows),
        1 => table.pull_pooled(stream, given, Bags::sum(&offsets), &mut rows[..1]),
        _ => table.pull_distinct(stream, given, Distinct::new(&mut rows, &mut restore, &mut [0])),
    }
    .unwrap()
}

fn every_occurrence_counts(stream: &Stream) {
    // Key 1 occurs 100 times in one step, key 2 in each of three, and key 3 in two.
    let steps = [[vec![1; 100], vec![2, 3]].concat(), vec![3, 2], vec![2]];
    for way in 0..3 {
        on_each_store(stream, &config(3), |table| {
            steps.iter().for_each(|keys| drop(pull_as(way, table, stream, keys)));
            assert_eq!(
                (keys_of(stream, table), table.waiting_keys(stream).unwrap()),
                (vec![1, 2], 1)
            );
        });
        on_each_store(stream, &config(1), |table| {
            for keys in &steps {
                let pulled = pull_as(way, table, stream, keys);
                let gradients = vec![1.0; pulled.gradient_len()];
                table.push(stream, pulled, &gradients).unwrap();
            }
            let tags = table.export(stream).unwrap().remove(0).tags;
            assert_eq!(tags, [100, 0, 1, 0, 3, 0, 3, 0, 2, 0, 2, 0]);
            table.evict(stream, Eviction::LeastFrequent, 1).unwrap();
            assert_eq!(keys_of(stream, table), [1]);
        });
    }
}

fn every_kind_of_merge_counts_alike(stream: &Stream) {
    let mut config = constant(&[1, 5], Optimizer::Sgd, 1.0, 0.0);
    config.track_usage = true;
    // In each slot, key 0 has a long run and the others short ones.
    let keys =
        Vec::from_iter((0..1400_u64).map(|at| if at % 7 < 5 { 0 } else { at % 7 + at % 10 }));
    for merge in [Merge::Deterministic, Merge::Atomic] {
        on_each_store(stream, &config, |table| {
            let gradients = [1.0; 700 * 6];
            table
                .apply(stream, Push::new().keys(Keys::even(&keys), &gradients).merge(merge))
                .unwrap();
            for (rows, slot) in table.export(stream).unwrap().iter().zip(keys.chunks(700)) {
                let count = |key| slot.iter().filter(|&other| other == key).count() as u32;
                let tags = rows.keys.iter().flat_map(|key| [count(key), 0, 1, 0]);
                assert_eq!(rows.tags, Vec::from_iter(tags));
            }
        });
    }
}

fn the_cut_of_a_step_does_not_matter(stream: &Stream) {
    let keys = Vec::from_iter((0..90_u64).map(|at| at * at % 41));
    let (config, gradients) = (config(4), vec![1.0; keys.len()]);
    let mut whole = Table::new(stream, config.clone()).unwrap();
    step(&mut whole, stream, &keys, &gradients);
    let (digest, waiting) = (whole.digest(stream).unwrap(), whole.waiting_keys(stream).unwrap());
    assert!(waiting > 0 && !whole.is_empty(stream).unwrap());
    let pushes = || keys.chunks(30).map(|keys| (Keys::even(keys), &gradients[..30]));

    on_each_store(stream, &config, |table| {
        table
            .apply(stream, pushes().fold(Push::new(), |push, (keys, own)| push.keys(keys, own)))
            .unwrap();
        assert_eq!(
            (table.digest(stream).unwrap(), table.waiting_keys(stream).unwrap()),
            (digest, waiting)
        );
    });
    on_each_store(stream, &config, |table| {
        keys.chunks(7).for_each(|keys| drop(pull(table, stream, keys)));
        assert_eq!(keys_of(stream, table), keys_of(stream, &whole));
    });
    let cluster = placed(stream, &[0, 1, 5]);
    let mut table = ShardedTable::new(&cluster, config).unwrap();
    table
        .apply_all(
            cluster.callers().iter().zip(pushes().map(|(keys, own)| Push::new().keys(keys, own))),
        )
        .unwrap();
    assert_eq!(table.digest(stream).unwrap(), digest);
}

fn an_erased_key_counts_from_zero(stream: &Stream) {
    on_each_store(stream, &config(3), |table| {
        drop(pull(table, stream, &[1, 1]));
        table.assign(stream, Keys::even(&[1]), &[5.0]).unwrap();
        table.erase(stream, Keys::even(&[1])).unwrap();
        drop(pull(table, stream, &[1, 1]));
        assert!(table.is_empty(stream).unwrap());
    });
}

fn a_key_that_is_assigned_or_imported_stops_waiting(stream: &Stream) {
    on_each_store(stream, &config(3), |table| {
        drop(pull(table, stream, &[1, 2, 3, 3]));
        table.assign(stream, Keys::even(&[1]), &[5.0]).unwrap();
        assert_eq!(table.waiting_keys(stream).unwrap(), 2);
        let mut rows = table.export(stream).unwrap().remove(0);
        rows.keys = vec![2];
        table.import(stream, 0, &rows).unwrap();
        assert_eq!(table.waiting_keys(stream).unwrap(), 1);
        drop(pull(table, stream, &[3]));
        assert_eq!(keys_of(stream, table), [1, 2, 3]);
    });
}

fn creating_or_assigning_a_row_is_a_use(stream: &Stream) {
    on_each_store(stream, &config(1), |table| {
        // The later a key's use, the lower the key, which a tie would evict first.
        step(table, stream, &[6, 2], &[1.0; 2]);
        step(table, stream, &[5], &[1.0]);
        drop(pull(table, stream, &[4, 6]));
        step(table, stream, &[3], &[1.0]);
        table.assign(stream, Keys::even(&[2]), &[1.0]).unwrap();
        step(table, stream, &[], &[]);
        table.assign(stream, Keys::even(&[1]), &[1.0]).unwrap();
        for keep in (0..6).rev() {
            table.evict(stream, Eviction::LeastRecent, keep).unwrap();
            assert_eq!(keys_of(stream, table), Vec::from_iter(1..=keep as u64));
        }
    });
}

/// Uses every method that a table has with any store, and returns all that it saw.
fn use_everything(stream: &Stream, table: &mut TableOf<dyn Trainable>) -> Vec<u64> {
    let mut seen = Vec::new();
    table.reserve(stream, &[100; 4]).unwrap();
    assert!(table.stats(stream).unwrap().capacity >= 400);
    for round in 0..2 {
        train(stream, table, 3 * round..3 * round + 3);
        let erased = match table.config().track_usage {
            true => table.evict(
                stream,
                [Eviction::LeastRecent, Eviction::LeastFrequent][round as usize],
                33,
            ),
            false => table.end_day(stream).and_then(|()| table.shrink(stream, Shrink::default())),
        };
        let stats = table.stats(stream).unwrap();
        seen.extend(
            [erased.unwrap(), stats.len, table.waiting_keys(stream).unwrap()].map(|n| n as u64),
        );
        seen.extend([stats.steps, table.digest(stream).unwrap()]);
    }
    let mut rows = table.export(stream).unwrap().remove(2);
    rows.keys.iter_mut().for_each(|key| *key += 1000);
    table.import(stream, 2, &rows).unwrap();
    table.forget_waiting_keys(stream).unwrap();
    Step::random(table.config(), 9, 20, 40).run(stream, table);
    let mut streamed = 0;
    let count = |_, rows: warpstore::embedding::Rows| {
        streamed += rows.keys.len();
        Ok(())
    };
    table.for_each_rows(stream, count).unwrap();
    assert_eq!(streamed, table.len(stream).unwrap());
    seen.push(table.digest(stream).unwrap());
    seen
}

fn every_store_has_the_same_methods_and_results(stream: &Stream) {
    for mut config in [2, 4].map(|index| configs().swap_remove(index)) {
        config.min_count = 2;
        let expected = use_everything(stream, &mut Table::new(stream, config.clone()).unwrap());
        assert!(expected[..5].iter().all(|&number| number > 0), "{expected:?}");
        on_each_store(stream, &config, |table| assert_eq!(use_everything(stream, table), expected));
    }
}

on_each_device!(
    every_occurrence_counts,
    every_kind_of_merge_counts_alike,
    the_cut_of_a_step_does_not_matter,
    an_erased_key_counts_from_zero,
    a_key_that_is_assigned_or_imported_stops_waiting,
    creating_or_assigning_a_row_is_a_use,
    every_store_has_the_same_methods_and_results,
);
