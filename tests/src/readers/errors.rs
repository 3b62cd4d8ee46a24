//! What is refused, and how the refusal is placed.

use proptest::prelude::*;
use warpstore::data::{Cause, Columns, DataError, Dataset, Holdout, MAX_COLUMNS, MAX_LINE_BYTES};

use super::{Row, batches, criteo_log, names, read, read_files, seeded};
use crate::files::{Scratch, gzip, zstd};

#[test]
fn a_malformed_line_is_reported_with_its_number_and_cause() {
    let criteo = criteo_log(3);
    let late_slot = "click:1 a:1\n".repeat(1000) + "click:1 b:1\n";
    let wide: String = (0..MAX_COLUMNS).map(|column| format!(",c{column}")).collect();
    let cases = [
        (
            "label,a\n1,x\n\n1,x,y\n",
            4,
            "expected 2 fields, as in the header or layout, but found 3",
        ),
        ("label,a\r\n1,\"x\r\ny\"\r\n2,x\r\n", 4, "the label is `2`"),
        ("label,a\n,x\n", 2, "the label is ``"),
        ("label,a\n1,x\n1,\"x\n0,y\n", 3, "never closed"),
        ("label,a,a\n1,x,y\n", 1, "two columns are named `a`"),
        ("Title\nclick,a\n1,x\n", 2, "no column is named `label` (found: click, a)"),
        (&format!("label{wide}\n"), 1, "more than the limit"),
        (&format!("label,a\n1,{}\n", "x".repeat(MAX_LINE_BYTES)), 2, "longer than"),
        (&criteo[40..], 1, "expected 40 fields"),
        (&format!("0;1.382{}\n", ";".repeat(38)), 1, "is ambiguous"),
        (&format!("{criteo}0\tlots{}\n", "\t".repeat(38)), 4, "`lots` in numeric column `I1`"),
        ("1 1 1 5\n1 0 0\n", 2, "count is `0`"),
        ("1 1 1 5\n1 0 3 5 6\n", 2, "after 2 of a slot's 3 values"),
        ("1 1 1 5\n1 0 1 5 1 6\n", 2, "expected 2 slots, but found 3"),
        ("1 1 1 5\n2 0 1 1 5\n", 2, "2 labels"),
        ("1 1 1 5\n1 0 1 18446744073709551616\n", 2, "not an unsigned 64-bit key"),
        ("click:1 a:1\nclick:1 a\n", 2, "`a` is not of the form"),
        ("click:1 a:1\na:1\n", 2, "0 labels"),
        ("1 1:1\n0 2:x\n", 2, "`2:x` is not of the form index:value"),
        ("1 1:1\n# note\n0 2:inf\n", 3, "with a finite value"),
        ("1 1:1\n0 :1\n", 2, "`:1` is not of the form"),
        ("1 1:1\n0 1:1 7\n", 2, "`7` is not of the form"),
        ("1 1:1\n2:1\n", 2, "0 labels"),
        ("1,2 1:1\n", 1, "the label is `1,2`"),
        (&late_slot, 1001, "slot `b`"),
    ];
    for (text, line, cause) in cases {
        let message = read(text).unwrap_err().to_string();
        assert!(message.contains(&format!("log, line {line}: ")), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn unusable_files_and_arguments_are_refused() {
    let (scratch, plain) = (Scratch::new(), Columns::default());
    let cause = |result: Result<Vec<Row>, DataError>| result.unwrap_err().cause;
    let good = scratch.write("good", "label,a\n1,x\n");
    assert!(matches!(cause(read(" \n")), Cause::Empty));
    assert!(matches!(cause(read(b"\x02\0\x03\0")), Cause::NotText));
    assert!(matches!(cause(read("label\n1\n")), Cause::NoFeatures));
    for packed in [gzip, zstd].map(|pack| pack(criteo_log(5000))) {
        assert!(matches!(cause(read(&packed[..packed.len() - 9])), Cause::Io(_)));
    }
    assert!(matches!(cause(read_files(&[scratch.path("absent")], &plain)), Cause::Io(_)));
    assert!(matches!(cause(read_files(&[""; 0], &plain)), Cause::NoFiles));
    let (slots, terms) = (scratch.write("slots", "1 1 1 5\n"), scratch.write("terms", "1 5:1\n"));
    for mixed in [[&good, &slots], [&good, &terms], [&slots, &terms], [&terms, &good]] {
        assert!(matches!(cause(read_files(&mixed, &plain)), Cause::MixedKeys));
    }
    let misspelt = Columns { ignore: names(&["b"]), ..Columns::default() };
    assert!(matches!(cause(read_files(&[&good], &misspelt)), Cause::NoSuchColumn { .. }));

    let dataset = Dataset::open(&[good], &plain).unwrap();
    for size in [0, usize::MAX] {
        assert!(matches!(batches(&dataset, size, 0.0).unwrap_err().cause, Cause::BatchSize { .. }));
    }
    for share in [-0.1, 1.0, f64::NAN] {
        assert!(matches!(Holdout::new(share).unwrap_err().cause, Cause::Holdout { .. }));
    }
}

#[test]
fn a_file_that_changes_between_passes_is_noticed() {
    let scratch = Scratch::new();
    let dataset =
        Dataset::open(&[scratch.write("log", criteo_log(10))], &Columns::default()).unwrap();
    batches(&dataset, 4, 0.2).unwrap();
    scratch.write("log", criteo_log(12));
    let error = batches(&dataset, 4, 0.2).unwrap_err();
    assert!(matches!(error.cause, Cause::Changed { before: 10, after: 12 }), "{error}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_gives_rows_or_an_error_that_names_the_file(
        start in prop::sample::select(&["", "label,a\n", "1 1 1 5\n", "click:1 a:2\n"]),
        rest in "(label|click|a|0|1|2|\\.|:| |,|\t|\"|\r|\n){0,40}",
    ) {
        match read(format!("{start}{rest}")) {
            Ok(rows) => prop_assert!(rows.iter().all(|(_, bags)| bags.iter().all(|bag| !bag.is_empty()))),
            Err(error) => prop_assert!(error.file.is_some()),
        }
    }
}
