//! A save either succeeds, or changes neither the table nor the folder.

use std::fs::{self, File};

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Ctr, Keys, Push, Serving, Table, TableConfig};
use warpstore::{FaultKind, Stream};

use super::{every_kind_of_save, load, numbers, parts, snapshot, too_deep};
use crate::files::Scratch;
use crate::out_of_memory::at_each_allocation;
use crate::support::assert_fault;
use crate::tables::{assert_error, keys_of, show};

on_each_device!(faults_are_left_for_check, a_refused_save_changes_nothing);
on_cpu_and_gpu!(a_save_that_runs_out_of_memory_changes_nothing);

fn config() -> TableConfig {
    TableConfig::ctr([0], Ctr::default())
}

/// A push that makes key 1 worth serving, and is a fault for key 2.
fn faulty_push() -> Push<'static> {
    Push::new().keys(Keys::even(&[1, 2]), &[3.0, 3.0, 0.5, 3.0, 3.0, f32::NAN]).batch_size(1)
}

fn faults_are_left_for_check(stream: &Stream) {
    let cluster = Cluster::new(&vec![stream.device().clone(); 2]).unwrap();
    for save in every_kind_of_save() {
        let scratch = Scratch::new();
        let mut writer = Writer::open(scratch.path("")).unwrap();
        let [mut table, mut undisturbed] = [(); 2].map(|()| Table::new(stream, config()).unwrap());
        undisturbed.apply(stream, faulty_push()).unwrap();
        undisturbed.check(stream).unwrap_err();
        let mut other = Writer::open(scratch.path("other")).unwrap();
        other.save_as(stream, &mut undisturbed, save).unwrap();
        let expected = undisturbed.digest(stream).unwrap();

        table.apply(stream, faulty_push()).unwrap();
        writer.save_as(stream, &mut table, save).unwrap();
        assert_eq!(keys_of(stream, &load(stream, scratch.path("")))[0], 1);
        other.save(stream, &table).unwrap();
        assert_fault(table.check(stream), FaultKind::NonFinite, 1, 1);
        assert_eq!(table.digest(stream).unwrap(), expected, "{save:?}");

        let mut sharded = ShardedTable::new(&cluster, config()).unwrap();
        sharded.apply(stream, faulty_push()).unwrap();
        sharded.save(stream, Some(&mut writer), save).unwrap();
        assert_fault(sharded.check(stream), FaultKind::NonFinite, 1, 1);
        assert_eq!(sharded.digest(stream).unwrap(), expected, "{save:?}");
    }
}

fn a_refused_save_changes_nothing(stream: &Stream) {
    let (scratch, rules) = (Scratch::new(), Serving::default());
    let (folder, mut table) = (scratch.path(""), Table::new(stream, config()).unwrap());
    let mut writer = Writer::open(&folder).unwrap();
    show(stream, &mut table, &[(1, 3.0, 3.0)]);
    writer.save_as(stream, &mut table, Save::Base(rules)).unwrap();
    show(stream, &mut table, &[(2, 3.0, 3.0)]);
    // The erasure is on disk before a delta's settings are refused.
    table.erase(stream, Keys::even(&[1])).unwrap();
    let refused = |writer: &mut Writer, table: &mut Table, save, cause| {
        let before = (snapshot(&folder), table.digest(stream).unwrap());
        assert_error(writer.save_as(stream, table, save), cause);
        assert_eq!((snapshot(&folder), table.digest(stream).unwrap()), before, "{save:?}");
    };
    let no_score = Serving { min_score: f32::NAN, ..rules };
    let no_delta = Save::Delta(Serving { min_delta_score: -1.0, ..rules });
    refused(&mut writer, &mut table, Save::Base(no_score), "min_score");
    refused(&mut writer, &mut table, no_delta, "min_delta_score");
    refused(&mut writer, &mut numbers(stream, 2), Save::EndOfDay, "only `ctr`");

    writer.set_metadata(too_deep());
    for save in every_kind_of_save() {
        refused(&mut writer, &mut table, save, "recursion limit");
    }
    // A lock on the whole folder keeps no files of a save that failed.
    let lock = File::open(scratch.path("warpstore-readers.lock")).unwrap();
    lock.lock_shared().unwrap();
    assert_error(writer.save_as(stream, &mut table, Save::Delta(rules)), "recursion limit");
    assert_eq!(parts(&folder).len(), 1);
}

fn a_save_that_runs_out_of_memory_changes_nothing(stream: &Stream) {
    for save in every_kind_of_save() {
        let scratch = Scratch::new();
        let folder = &scratch.path("model");
        let save = |[a, b]: &mut [Table; 2]| {
            Writer::open(folder)?.save_shards(&mut [(stream, a), (stream, b)], save).map(drop)
        };
        let subject = || {
            _ = fs::remove_dir_all(folder);
            let mut shards = [(); 2].map(|()| Table::new(stream, config()).unwrap());
            for key in [1, 3] {
                show(stream, &mut shards[0], &[(key, 3.0, 3.0)]);
                show(stream, &mut shards[1], &[(key + 1, 3.0, 3.0)]);
                if key == 1 {
                    save(&mut shards).unwrap();
                }
            }
            shards[0].erase(stream, Keys::even(&[1])).unwrap();
            shards
        };
        let state = |shards: [Table; 2]| {
            let saved = (Checkpoint::open(folder).unwrap().layers(), parts(folder).len());
            let digest = |table: Table| table.digest(stream).unwrap();
            (saved, digest(load(stream, folder)), shards.map(digest))
        };
        at_each_allocation("a save of two shards", stream, subject, state, save);
    }
}
