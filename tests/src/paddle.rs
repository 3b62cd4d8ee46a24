//! Paddle's text tables.

use std::fs;
use std::io::Read;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use warpstore::checkpoint::Writer;
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::data::{ImportError, PaddleTable};
use warpstore::embedding::{Accessor, Ctr, Keys, Table, TableConfig};
use warpstore::{Device, Error, FaultKind, Stream};

use crate::checkpoint::summary;
use crate::command::Shell;
use crate::files::{Scratch, gzip};
use crate::out_of_memory::at_each_allocation;
use crate::support::assert_fault;
use crate::tables::{assert_error, configs, trained};

on_cpu_and_gpu!(
    every_optimizer_reads_back_exactly,
    lines_mean_what_paddle_means,
    an_export_leaves_faults_for_check,
    shards_export_and_import_as_one_table_does,
    an_import_that_fails_changes_nothing,
    an_imported_key_stops_waiting,
);

const LINE: &str = "42 0 1.5 120 3 -0.25 0.5 7 2 0.125 0.01 -0.02";

fn every_optimizer_reads_back_exactly(stream: &Stream) {
    for config in configs() {
        let (scratch, table) = (Scratch::new(), trained(stream, &config, 3));
        let written = PaddleTable::write(stream, &table, &scratch.path("out"), 7);
        let Accessor::Ctr(ctr) = config.accessor else {
            assert_error(written, "only `ctr`");
            continue;
        };
        written.unwrap();
        let mut loaded = Table::new(stream, config).unwrap();
        let tables = PaddleTable::open_all(&scratch.path("out"), ctr).unwrap();
        for (space, saved) in tables.iter().enumerate() {
            saved.load_into(stream, &mut loaded, space).unwrap();
        }
        let (mut expected, mut found) =
            (table.export(stream).unwrap(), loaded.export(stream).unwrap());
        // A vector with neither weights nor state leaves no sign on its line.
        if ctr.vector.optimizer == warpstore::embedding::CtrOptimizer::CoordinateAdagrad {
            for rows in [&mut expected[1], &mut found[1]] {
                rows.tags.chunks_mut(3).for_each(|tags| tags[2] = 0);
            }
        }
        assert_eq!(found, expected);
    }
}

fn lines_mean_what_paddle_means(stream: &Stream) {
    let scratch = Scratch::new();
    let last = "18446744073709551615 3e+00 0 1e+06 0 0 0 -1 2";
    scratch.write("part-000-00000", format!("\r\n{LINE}\r\n\r\n0 0 0 9 9 9 9 1 2\r\n"));
    scratch.write("part-000-00001.gz", gzip(format!("{last}\n5 0 0 1 0 0 0 1.6777217e+07 3\n")));
    scratch.write("_SUCCESS", "not a table");
    let saved = PaddleTable::open(&scratch.path(""), Ctr::default()).unwrap();
    assert_eq!(saved.dims(), [2, 3]);
    let mut table = Table::new(stream, TableConfig::ctr([2, 3], Ctr::default())).unwrap();
    table.assign(stream, Keys::new(&[1, 42], &[2, 0]), &[7.0; 10]).unwrap();
    assert_error(saved.load_into(stream, &mut table, 1), "dims");
    saved.load_into(stream, &mut table, 0).unwrap();
    let rows = table.export(stream).unwrap();
    assert_eq!(rows[0].keys, [1, 42, u64::MAX]);
    assert_eq!(rows[0].values[5..], [120.0, 3.0, -0.25, 0.01, -0.02, 1e6, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(rows[0].state[3..6], [1.5, 0.5, 0.125]);
    assert_eq!(rows[0].tags[3..], [7, 0, 1, u32::MAX, 3, 0]);
    assert_eq!(rows[1].tags, [(1 << 24) + 1, 0, 0]);

    PaddleTable::write(stream, &table, &scratch.path("out"), 10).unwrap();
    let text = |file: usize| {
        let bytes = fs::read(scratch.path(&format!("out/000/part-000-{file:05}.gz"))).unwrap();
        let mut text = String::new();
        MultiGzDecoder::new(&bytes[..]).read_to_string(&mut text).unwrap();
        text
    };
    assert_eq!(text(2), format!("{LINE}\n"));
    assert_eq!([text(5), text(9)], ["18446744073709551615 3 0 1000000 0 0 0 -1 2\n", ""]);
}

fn an_export_leaves_faults_for_check(stream: &Stream) {
    let scratch = Scratch::new();
    let mut table = Table::new(stream, TableConfig::ctr([0], Ctr::default())).unwrap();
    table.assign(stream, Keys::even(&[1]), &[1.0, 1.0, f32::NAN]).unwrap();
    PaddleTable::write(stream, &table, &scratch.path("out"), 1).unwrap();
    assert!(scratch.path("out/000/part-000-00000.gz").exists());
    assert_fault(table.check(stream), FaultKind::NonFinite, 1, 0);
}

/// Keys 0 to 49 of dim 2 and 50 to 99 of dim 3, with key 7 three times.
fn two_dims(scratch: &Scratch) -> PaddleTable {
    let line = |key: u64| format!("{key} 0 0 {key} 0 0 0 1 {}\n", 2 + key / 50);
    scratch.write("part-000-00000", String::from_iter((0..30).chain([7]).map(line)));
    scratch.write("part-000-00001", String::from_iter((30..100).map(line)));
    scratch.write("part-000-00002", "7 0 0 700 0 0 0 1 2");
    PaddleTable::open(&scratch.path(""), Ctr::default()).unwrap()
}

fn shards_export_and_import_as_one_table_does(stream: &Stream) {
    let (scratch, config) = (Scratch::new(), TableConfig::ctr([2, 3], Ctr::default()));
    let cluster = Cluster::new(&vec![stream.device().clone(); 3]).unwrap();
    let mut sharded = ShardedTable::new(&cluster, config.clone()).unwrap();
    two_dims(&scratch).load_into(stream, &mut sharded, 0).unwrap();
    let rows = sharded.export(stream).unwrap();
    assert_eq!((rows[0].keys.len(), rows[1].keys.len(), rows[0].values[6 * 5]), (49, 50, 700.0));

    PaddleTable::write(stream, &Arc::new(sharded), &scratch.path("out"), 4).unwrap();
    let mut single = Table::new(stream, config).unwrap();
    let tables = PaddleTable::open_all(&scratch.path("out"), Ctr::default()).unwrap();
    for (space, saved) in tables.iter().enumerate() {
        saved.load_into(stream, &mut single, space).unwrap();
    }
    assert_eq!(single.export(stream).unwrap(), rows);
}

fn an_import_that_fails_changes_nothing(stream: &Stream) {
    let scratch = Scratch::new();
    let saved = two_dims(&scratch);
    let subject = |memory_limit| {
        let mut config = TableConfig::ctr([2, 3], Ctr::default());
        config.memory_limit = memory_limit;
        let mut table = Table::new(stream, config).unwrap();
        table.assign(stream, Keys::new(&[1, 500], &[2, 0]), &[7.0; 10]).unwrap();
        table
    };
    let state = |table: Table| summary(stream, &table);
    let load = |table: &mut Table| match saved.load_into(stream, table, 0) {
        Err(ImportError::Table(error)) => Err(error),
        other => other.map_err(|error| panic!("{error}")),
    };
    at_each_allocation("an import", stream, || subject(None), state, load);

    let (before, mut small) = (state(subject(None)), subject(Some(6000)));
    let Err(Error::MemoryLimit { needed, .. }) = load(&mut small) else { panic!("it fits") };
    assert_eq!(state(small), before);
    // Repeated keys, stored ones and the padding need no room.
    let mut exact = subject(Some(needed));
    load(&mut exact).unwrap();
    let stats = exact.stats(stream).unwrap();
    assert_eq!((stats.len, stats.capacity), (100, 100));

    for (last, cause) in [("7 0", "00002, line 1"), ("7 0 0 0 0 0 0 1 9", "00002")] {
        scratch.write("part-000-00002", last);
        let mut table = subject(None);
        let loaded = saved.load_into(stream, &mut table, 0);
        assert!(matches!(loaded, Err(ImportError::Data(_))));
        assert_error(loaded, cause);
        assert_eq!(state(table), before);
    }
}

fn an_imported_key_stops_waiting(stream: &Stream) {
    let (scratch, mut config) = (Scratch::new(), TableConfig::ctr([2, 3], Ctr::default()));
    config.min_count = 2;
    for shards in [1, 3] {
        let cluster = Cluster::new(&vec![stream.device().clone(); shards]).unwrap();
        let mut table = ShardedTable::new(&cluster, config.clone()).unwrap();
        // The files have key 7 only in the first space, and 60 only in the second.
        drop(table.pull(stream, Keys::even(&[7, 60, 7, 60]), &mut [0.0_f32; 22]).unwrap());
        two_dims(&scratch).load_into(stream, &mut table, 0).unwrap();
        assert_eq!((table.len(stream).unwrap(), table.waiting_keys(stream).unwrap()), (99, 2));
    }
}

#[test]
fn a_malformed_line_is_named() {
    let scratch = Scratch::new();
    let cases = [
        ("42 0 1.5", "the line has 3 fields"),
        ("42 0 1.5 120 3 -0.25 0.5 7 2 0.125 0.01", "the line has 11 fields"),
        ("-42 0 1.5 120 3 -0.25 0.5 7 2", "field 1 is `-42`"),
        ("42 0.5 1.5 120 3 -0.25 0.5 7 2", "field 2 is `0.5`"),
        ("42 0 1,5 120 3 -0.25 0.5 7 2", "field 3 is `1,5`"),
        ("42 0 1.5 120 3 nan 0.5 7 2", "field 6 is `nan`"),
        ("42 0 1.5 120 3 -0.25 0.5 7 1e12", "field 9 is `1e12`"),
        ("43 0 0 0 0 0 0 -1 -2", "field 9 is `-2`"),
        ("43 0 0 0 0 0 0 -1 -1 0.5 0.5", "field 9 is `-1`"),
        ("43 0 0 x 0 0 0 -1 -1", "field 4 is `x`"),
    ];
    for (line, cause) in cases {
        let path = scratch.write("part-000-00000", format!("{LINE}\n\n{line}\n"));
        assert_error(PaddleTable::open(&path, Ctr::default()), &format!("00000, line 3: {cause}"));
    }
    let cut = scratch.write("cut.gz", &gzip(LINE)[..30]);
    assert_error(PaddleTable::open(&cut, Ctr::default()), "cut.gz");
    assert_error(PaddleTable::open(&Scratch::new().path(""), Ctr::default()), "part-*");
}

#[test]
fn untrained_rows_and_stray_files_are_skipped_and_counted() {
    let shell = Shell::new("cpu");
    let (scratch, untrained) = (&shell.scratch, "43 0 0 0 0 0 0 -1 -1\n");
    scratch.write("part-000-00000", format!("{untrained}{LINE}\n"));
    scratch.write("part-000-00001.gz", gzip(untrained));
    for stray in ["00000.bak", "00000~", "00000 (copy)", "00001.gz.tmp", "00001-1"] {
        scratch.write(&format!("part-000-{stray}"), "44 0 0 0 0 0 0 1 3\n");
    }
    let saved = PaddleTable::open(&scratch.path(""), Ctr::default()).unwrap();
    assert_eq!((saved.dims(), saved.skipped_rows(), saved.skipped_files().len()), (vec![2], 2, 5));
    let said = shell.command("import --from . --out m").output().unwrap().stderr;
    let said = String::from_utf8(said).unwrap();
    assert!(said.contains("Skipped 5 files") && said.contains("Skipped 2 rows"), "{said}");
    assert_eq!(shell.json("inspect m")["keys"], 1);
    shell.refuses("import --from part-000-00001.gz --out none", "has no rows");

    scratch.write("part-000-00001", untrained);
    shell.refuses("import --from . --out none", "part-000-00001: the folder also has");
}

#[test]
fn an_import_that_would_lose_rows_saves_nothing() {
    let (shell, stream) = (Shell::new("cpu"), &Device::cpu().stream().unwrap());
    let mut config = TableConfig::ctr([2], Ctr::default());
    config.memory_limit = Some(1000);
    let small = Table::new(stream, config).unwrap();
    Writer::open(shell.scratch.path("small")).unwrap().save(stream, &small).unwrap();
    let lines = (1..=100).map(|key| format!("{key} 0 0 1 0 0 0 1 2\n"));
    shell.scratch.write("part-000-00000", String::from_iter(lines));
    shell.refuses("import --from . --like small --out m", "needed, but the memory limit is");
    assert!(!shell.scratch.path("m/manifest.json").exists());
}
