//! The small logs of `tests/cases/logs`, each of a kind that other tools misread or refuse.

use serde_json::{Value, json};
use warpstore::Stream;

use crate::command::{Shell, device_flag, number};

on_cpu_and_gpu!(each_log_is_learned, a_value_scales_the_terms_of_its_key);

macro_rules! built_in {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_bytes!(concat!("../../cases/logs/", $name)))),+]
    };
}

const LOGS: &[(&str, &[u8])] = built_in![
    "day.csv",
    "decimal_comma.csv",
    "float_negative_id.csv",
    "header_newline.csv",
    "headerless.csv",
    "libffm.txt",
    "libsvm.txt",
    "lists.parquet",
    "missing_numbers.csv",
    "multi_valued.csv",
    "negative_numbers.csv",
    "packed.csv.bz2",
    "packed.csv.xz",
    "packed.zip",
    "pandas_unnamed.csv",
    "predict_all_empty_row.csv",
    "price.csv",
    "ratings.csv",
    "signed_labels.csv",
    "small_numbers.csv",
    "soft_labels.csv",
    "sorted_by_label.csv",
    "stray_quotes.tsv",
    "wabbit.vw",
    "workbook.xlsx",
];

const TRAIN: &str = "train --epochs 5 --data";

/// A shell whose folder has every log.
pub fn with_logs(device: &'static str) -> Shell {
    let shell = Shell::empty(device);
    LOGS.iter().for_each(|(name, contents)| drop(shell.scratch.write(name, contents)));
    shell
}

/// A shell whose `m` is a model of this log.
fn trained_on(data: &str) -> Shell {
    let shell = with_logs("cpu");
    shell.json(&format!("{TRAIN} {data} --save m"));
    shell
}

fn each_log_is_learned(stream: &Stream) {
    let shell = with_logs(device_flag(stream));
    shell.scratch.write("warm.csv", "label,heat\n".to_owned() + &"0,37.6\n1,37.8\n".repeat(10));
    shell.scratch.write("letters.csv", "label,colour\n".to_owned() + &"f,red\nt,blue\n".repeat(10));
    let perfect = || json!({ "rows": 20, "auc": 1.0 });
    let cases = [
        ("multi_valued.csv", perfect()),
        ("small_numbers.csv --numeric rate", perfect()),
        ("warm.csv --numeric heat", perfect()),
        ("negative_numbers.csv --numeric balance", perfect()),
        ("missing_numbers.csv --numeric age", json!({ "rows": 20, "keys": 2, "auc": 1.0 })),
        ("decimal_comma.csv --numeric a --holdout 0", json!({ "rows": 2, "keys": 2 })),
        ("float_negative_id.csv --holdout 0", json!({ "keys": 2 })),
        ("pandas_unnamed.csv --holdout 0", json!({ "rows": 3, "keys": 2 })),
        ("signed_labels.csv", perfect()),
        ("letters.csv", perfect()),
        ("soft_labels.csv", json!({ "rows": 20, "auc": null })),
        ("ratings.csv --label rating --threshold 4", perfect()),
        ("headerless.csv --label 1 --holdout 0 --no-header", json!({ "rows": 6 })),
        ("header_newline.csv --holdout 0", json!({ "rows": 2 })),
        ("stray_quotes.tsv --holdout 0 --quotes none", json!({ "rows": 6 })),
        ("sorted_by_label.csv --shuffle", perfect()),
        ("libsvm.txt", perfect()),
        ("libffm.txt", perfect()),
        ("lists.parquet", perfect()),
    ];
    for (data, expected) in cases {
        let report = shell.json(&format!("{TRAIN} {data}"));
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(report.get(field), Some(value), "{field} of {data}: {report}");
        }
    }
    let report = shell.json(&format!("{TRAIN} price.csv"));
    assert!(number(&report, "auc") >= 0.88, "{report}");
}

#[test]
fn what_is_in_doubt_is_refused_with_its_place_and_its_remedy() {
    let shell = with_logs("cpu");
    for (data, place, remedy) in [
        ("ratings.csv --label rating", "ratings.csv, line 2: ", "--threshold"),
        ("headerless.csv --label 1 --holdout 0", "headerless.csv, line ", "--no-header"),
        ("stray_quotes.tsv --holdout 0", "stray_quotes.tsv, line 2: ", "--quotes none"),
        ("wabbit.vw", "wabbit.vw, line 1: ", "the format is Vowpal Wabbit"),
        ("packed.zip", "packed.zip: ", "the format is zip"),
        ("packed.csv.xz", "packed.csv.xz: ", "the format is xz"),
        ("packed.csv.bz2", "packed.csv.bz2: ", "the format is bz2"),
        ("workbook.xlsx", "workbook.xlsx: ", "the format is xlsx"),
    ] {
        let message = shell.refuses(&format!("{TRAIN} {data}"), place);
        assert!(message.contains(remedy), "{message}");
    }
}

#[test]
fn other_spellings_of_a_row_are_predicted_alike() {
    // The first two rows of each case differ, so the model is not a constant.
    for (data, rows, respelled) in [
        ("multi_valued.csv", "tags\ngood|t0\ndull|t1\n", "tags\nt0|good\nt1|dull\n"),
        ("decimal_comma.csv --numeric a", "label;a\n1;2,5\n0;3,5\n", "label,a\n1,2.5\n0,3.5\n"),
        ("float_negative_id.csv", "site\n-1\n7\n", "site\n-1.0\n7.0\n"),
        (
            "missing_numbers.csv --numeric age",
            "label,age\n0,20\n1,\n1,\n1,\n1,\n1,\n",
            "label,age\n0,20\n1,NA\n1,NaN\n1,nan\n1,null\n1,\\N\n",
        ),
    ] {
        let shell = trained_on(data);
        let predicted = shell.predictions(respelled);
        assert_eq!(predicted, shell.predictions(rows), "{data}");
        assert_ne!(predicted[0], predicted[1], "{data}");
    }
}

#[test]
fn a_parquet_list_is_a_bag_and_a_null_is_missing() {
    let shell = with_logs("cpu");
    let row = |row: usize| {
        let city = if row.is_multiple_of(5) { String::new() } else { format!("c{}", row % 3) };
        format!("{},{}|{},{city}\n", row % 2, 1 + row % 2, 10 + row / 2)
    };
    let text = "label,tags,city\n".to_owned() + &String::from_iter((0..20).map(row));
    shell.json(&format!("{TRAIN} lists.parquet --save m"));
    shell.scratch.write("lists.csv", text);
    let predict = |data| shell.text(&format!("predict --model m --data {data}"));
    assert_eq!(predict("lists.csv"), predict("lists.parquet"));
    assert_eq!(shell.json("eval --model m --data lists.csv")["unseen_key_share"], 0.0);
}

#[test]
fn soft_labels_are_approached() {
    let predicted = trained_on("soft_labels.csv").predictions("shop\ns0\ns1\n");
    assert!(matches!(predicted[..], [0.1..0.35, 0.6..0.8]), "{predicted:?}");
}

#[test]
fn rows_that_are_sorted_by_label_get_advice() {
    let (shell, train) = (with_logs("cpu"), format!("{TRAIN} sorted_by_label.csv"));
    let report = shell.json(&train);
    assert_eq!(report["auc"], Value::Null);
    // The constant is half a click in the 16 training rows.
    assert!((number(&report, "constant_log_loss") - 32f64.ln()).abs() < 1e-6, "{report}");
    for flags in ["", "--holdout 0"] {
        let said = shell.said(&format!("{train} {flags}"));
        assert!(said.contains("--shuffle"), "{said}");
    }
    let said = shell.said(&format!("{train} --shuffle"));
    assert!(!said.contains("warning"), "{said}");
}

fn a_value_scales_the_terms_of_its_key(stream: &Stream) {
    for (data, [first, second]) in [("libsvm.txt", ["4", "11"]), ("libffm.txt", ["0:4", "1:11"])] {
        let shell = with_logs(device_flag(stream));
        shell.json(&format!("{TRAIN} {data} --save m"));
        let rows = [-1, 1, 3].map(|value| format!("0 {first}:{value} {second}:1\n"));
        let predicted = shell.predictions(&format!("0 {second}:1\n{}", rows.concat()));
        let logits = Vec::from_iter(predicted.iter().map(|p| (p / (1.0 - p)).ln()));
        let term = logits[2] - logits[0];
        let errors = [logits[1] - logits[0] + term, logits[3] - logits[0] - 3.0 * term];
        assert!(term > 0.1 && errors.iter().all(|it| it.abs() < 1e-4), "{data}: {logits:?}");
    }
}

#[test]
fn a_row_of_empty_cells_is_predicted() {
    let printed =
        trained_on("price.csv").text("predict --model m --data predict_all_empty_row.csv");
    let predicted: Vec<f64> = printed.lines().map(|line| line.parse().unwrap()).collect();
    assert!(matches!(predicted[..], [0.7..1.0, 0.3..0.7, 0.0..0.3]), "{predicted:?}");
}

#[test]
fn a_saved_model_has_learned_the_end_of_the_day() {
    let predicted = trained_on("day.csv").predictions("hour\nh21\n");
    assert!(matches!(predicted[..], [0.7..1.0]), "{predicted:?}");
}
