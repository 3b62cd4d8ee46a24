//! Base and delta saves of `plain` tables.

use warpstore::Stream;
use warpstore::checkpoint::{Checkpoint, LayerKind, Writer};
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{Accessor, Encoding, Keys, Optimizer, Table, TableConfig};

use super::{BASE, DELTA, contents, erase, fill, serve, vectors};
use crate::checkpoint::{manifest, parts};
use crate::files::Scratch;
use crate::tables::{assert_error, configs, train};

on_each_device!(
    a_delta_has_only_changed_values_and_erased_keys,
    loads_and_merges_start_the_state_afresh
);
on_cpu_and_gpu!(shards_and_folds_keep_the_values);

fn a_delta_has_only_changed_values_and_erased_keys(stream: &Stream) {
    let (scratch, mut table) = (Scratch::new(), vectors(stream, 8));
    fill(stream, &mut table, 0..100, 1.0);
    let save = |table: &mut Table| {
        Writer::open(scratch.path("")).unwrap().save_as(stream, table, DELTA).unwrap()
    };
    let first = save(&mut table);
    assert_eq!((first.kind, first.rows), (LayerKind::Base, 100));
    assert!(first.bytes < 100 * (16 + 4 * 8) + 400, "{first:?} has state");
    assert_eq!(manifest(scratch.path(""))["version"], 2);

    // At a rate of zero a push changes only the state.
    table.set_learning_rate(stream, 0.0).unwrap();
    let pulled = table.pull(stream, Keys::even(&[1, 2]), &mut [0.0_f32; 16]).unwrap();
    table.push(stream, pulled, &[1.0; 16]).unwrap();
    fill(stream, &mut table, 3..6, 1.0);
    assert_eq!(save(&mut table).files, 0);

    fill(stream, &mut table, [7, 8, 500], 2.0);
    erase(stream, &mut table, [9, 10]);
    let delta = save(&mut table);
    assert_eq!((delta.kind, delta.rows, delta.files), (LayerKind::Delta, 3, 2));
    // A row goes back to what the base has, and an erased one returns as it was.
    fill(stream, &mut table, [7, 9], 1.0);
    assert_eq!(save(&mut table).rows, 2);
    assert_eq!(
        contents(stream, &serve(stream, scratch.path(""), Encoding::F32)),
        contents(stream, &table)
    );

    let mut writer = Writer::open(scratch.path("")).unwrap();
    assert_error(
        writer.save_as(stream, &mut vectors(stream, 4), DELTA),
        "dim of key space `0` was 8",
    );
    writer.save_as(stream, &mut table, BASE).unwrap();
    assert_eq!(parts(scratch.path("")).len(), 1);
}

fn loads_and_merges_start_the_state_afresh(stream: &Stream) {
    let optimizer = Optimizer::Adagrad { initial_accumulator: 0.25, epsilon: 1e-8 };
    let mut config = configs().swap_remove(2);
    (config.accessor, config.min_count) = (Accessor::Plain { optimizer, learning_rate: 0.1 }, 2);
    let (scratch, mut table) = (Scratch::new(), Table::new(stream, config.clone()).unwrap());
    let (mut writer, mut merged) =
        (Writer::open(scratch.path("")).unwrap(), Table::new(stream, config).unwrap());
    for round in 0..3 {
        train(stream, &mut table, 2 * round..2 * round + 2);
        erase(stream, &mut table, 10 * round..10 * round + 10);
        writer.save_as(stream, &mut table, DELTA).unwrap();
        let checkpoint = Checkpoint::open(scratch.path("")).unwrap();
        checkpoint.merge_into(stream, &mut merged).unwrap();
        for copy in [&merged, &checkpoint.load_table(stream).unwrap()] {
            assert_eq!(contents(stream, copy), contents(stream, &table));
            let rows = copy.export(stream).unwrap().remove(2);
            assert_eq!(
                (rows.state, copy.waiting_keys(stream).unwrap()),
                (vec![0.25; rows.values.len()], 0)
            );
        }
    }
}

fn shards_and_folds_keep_the_values(stream: &Stream) {
    let (scratch, config): (_, TableConfig) = (Scratch::new(), configs().swap_remove(0));
    let mut table = ShardedTable::new(&crate::cluster::placed(stream, &[0, 0, 0]), config).unwrap();
    let mut writer = Writer::open(scratch.path("")).unwrap();
    for round in 0..40 {
        train(stream, &mut table, round..round + 1);
        table.erase(stream, Keys::even(&[round; 5])).unwrap();
        let saved = writer.save_as(stream, &mut table, DELTA).unwrap();
        assert!(saved.rows <= 60, "{saved:?} has rows that were not pushed");
    }
    assert!(Checkpoint::open(scratch.path("")).unwrap().layers().len() <= 32);
    assert_eq!(
        contents(stream, &serve(stream, scratch.path(""), Encoding::F32)),
        contents(stream, &table)
    );
}
