//! The quality of the defaults on real logs.

use std::process::Command;

use super::train;
use crate::command::{assert_refused, json, number, warpstore};
use crate::files::{Scratch, real_data};

macro_rules! on_real_data {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[cfg_attr(not(real_data), ignore = "needs WARPSTORE_DATA")]
            fn cpu() {
                super::$name("cpu");
            }

            #[test]
            #[cfg_attr(not(all(real_data, feature = "cuda")), ignore = "needs WARPSTORE_DATA and a GPU")]
            fn cuda() {
                super::$name("cuda");
            }
        }
    )+};
}

on_real_data!(
    five_epochs_match_logistic_regression,
    the_defaults_beat_a_constant,
    half_precision_learns_amazon,
    quantized_vectors_keep_the_auc_on_amazon,
    criteo_layouts_give_one_digest,
    paddle_sample,
);

/// The files of a log, and the flags that name its columns.
type Log = (&'static [&'static str], &'static str);

const AMAZON: Log = (&["amazon_access.csv.gz"], "--label ACTION");
const AVAZU: Log = (&["avazu/train_head.csv.gz"], "--label click --ignore id");
const AVAZU_RANDOM: Log = (&["avazu/train_random.csv.gz"], AVAZU.1);
const CRITEO: Log = (
    &[
        "criteo/kaggle_head.tsv.gz",
        "criteo/kaggle_sample_a.csv.gz",
        "criteo/kaggle_sample_b.csv.gz",
    ],
    "",
);
const MOVIELENS: Log = (&["movielens/u.data.gz"], "--no-header --label 3 --threshold 4 --ignore 4");

fn run(device: &str, (names, columns): Log, flags: &str) -> Command {
    let data: Vec<_> = names.iter().map(|name| real_data(name)).collect();
    train(device, &data, &format!("{columns} {flags}"))
}

fn five_epochs_match_logistic_regression(device: &str) {
    for (log, rows, auc) in [
        (AMAZON, [26_215, 6_554], 0.862),
        (CRITEO, [22_453, 5_614], 0.753),
        (AVAZU, [7_999, 2_000], 0.717),
        (MOVIELENS, [80_000, 20_000], 0.769),
    ] {
        let report = json(&mut run(device, log, "--epochs 5"));
        assert_eq!([&report["training_rows"], &report["held_out_rows"]], rows, "{log:?}");
        assert!(number(&report, "auc") >= auc, "{log:?}: {report}");
    }
}

fn the_defaults_beat_a_constant(device: &str) {
    let logs: [(Log, _); 11] = [
        (AMAZON, ""),
        (AVAZU, ""),
        (AVAZU_RANDOM, "--row-numbers"),
        (CRITEO, ""),
        ((&CRITEO.0[..1], ""), ""),
        ((&CRITEO.0[1..2], ""), ""),
        ((&CRITEO.0[2..], ""), ""),
        ((&["criteo/week.csv.gz"], ""), ""),
        (MOVIELENS, ""),
        ((&["imdb/movie_metadata.csv.gz"], "--label imdb_score --threshold 7"), ""),
        ((&["libsvm/agaricus_train.svm.gz"], ""), ""),
    ];
    for (log, flags) in logs {
        let report = json(&mut run(device, log, flags));
        let [loss, constant] = ["log_loss", "constant_log_loss"].map(|it| number(&report, it));
        assert!(report["scored"] == "held-out" && loss < constant, "{log:?}: {report}");
    }
}

fn half_precision_learns_amazon(device: &str) {
    for precision in ["bf16", "f16"] {
        let report = json(&mut run(device, AMAZON, &format!("--epochs 5 --precision {precision}")));
        assert!(number(&report, "auc") >= 0.85, "{precision}: {report}");
    }
}

fn quantized_vectors_keep_the_auc_on_amazon(device: &str) {
    let scratch = Scratch::new();
    let mut train = run(device, AMAZON, "--epochs 5 --holdout 0.2");
    train.arg("--save").arg(scratch.path("model")).arg("--save-base").arg(scratch.path("served"));
    let trained = json(&mut train);
    let [exact, int8, int4] = ["f32", "int8", "int4"].map(|form| {
        let mut eval = warpstore("eval");
        eval.arg("--model").arg(scratch.path("served")).arg("--data").arg(real_data(AMAZON.0[0]));
        json(eval.args(["--holdout", "0.2", "--device", device, "--serve-as", form]))
    });
    assert!(exact["auc"] == trained["auc"] && number(&exact, "auc") >= 0.862, "{exact}");
    for (report, most) in [(int8, 0.0005), (int4, 0.002)] {
        let is_close = (number(&report, "auc") - number(&exact, "auc")).abs() < most;
        assert!(is_close && report["log_loss"] != exact["log_loss"], "{report} and {exact}");
    }
}

fn criteo_layouts_give_one_digest(device: &str) {
    let [csv, tsv] =
        [&["criteo.csv"], &["criteo.tsv"]].map(|names| json(&mut run(device, (names, ""), "")));
    assert_eq!(csv["rows"], 1999);
    assert_eq!(csv["digest"], tsv["digest"]);
}

fn paddle_sample(device: &str) {
    let report = json(&mut run(device, (&["criteo/paddle_slot_sample.txt"], ""), "--epochs 5"));
    let [loss, constant] = ["log_loss", "constant_log_loss"].map(|it| number(&report, it));
    assert!(report["rows"] == 80 && loss < constant, "{report}");
}

#[test]
#[cfg_attr(not(real_data), ignore = "needs WARPSTORE_DATA")]
fn unnamed_row_numbers_are_refused_with_their_flag() {
    let cause = "train_random.csv.gz, line 2: expected 24 fields";
    let message = assert_refused(&mut run("cpu", AVAZU_RANDOM, ""), cause);
    assert!(message.contains("--row-numbers"), "{message}");
}
