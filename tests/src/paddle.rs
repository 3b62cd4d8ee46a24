//! Paddle's text tables.

use std::fs;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use warpstore::checkpoint::Writer;
use warpstore::data::PaddleTable;
use warpstore::embedding::{Accessor, Ctr, Keys, Table, TableConfig};
use warpstore::{Device, FaultKind, Stream};

use crate::command::Shell;
use crate::files::{Scratch, gzip};
use crate::support::assert_fault;
use crate::tables::{assert_error, configs, trained};

on_cpu_and_gpu!(
    every_optimizer_reads_back_exactly,
    lines_mean_what_paddle_means,
    an_export_leaves_faults_for_check,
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
    shell.refuses("import --from . --like small --out m", "refused at the memory limit");
    assert!(!shell.scratch.path("m/manifest.json").exists());
}
