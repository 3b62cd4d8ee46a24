//! `warpstore train`, `demo` and `generate`.

mod cases;
mod digests;
mod inputs;
mod ranks;
mod real_data;
mod schedule;
mod scoring;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use warpstore::Stream;

use crate::command::{assert_refused, device_flag, json, number, warpstore};
use crate::files::Scratch;
use crate::support::Rng;

on_cpu_and_gpu!(
    the_report_describes_the_run,
    the_digest_follows_the_settings_and_not_the_threads,
    held_out_rows_leave_no_trace,
    multislot_bags_are_learned,
    half_precision_learns_as_well,
    the_demo_needs_its_vectors,
);
on_gpu!(cpu_and_gpu_agree_to_rounding);

fn train(device: &str, data: &[impl AsRef<Path>], flags: &str) -> Command {
    let mut command = warpstore("train");
    command.arg("--data").args(data.iter().map(AsRef::as_ref));
    command.args(["--device", device]).args(flags.split_whitespace());
    command
}

fn generate(scratch: &Scratch, rows: u32) -> PathBuf {
    let path = scratch.path(&format!("{rows}.tsv"));
    let mut command = warpstore("generate");
    command.arg("--out").arg(&path).arg(format!("--rows={rows}"));
    assert!(command.status().unwrap().success());
    path
}

/// A table in which the item sways the label, and the user is noise that later epochs learn.
fn clicks(seed: u64, rows: usize) -> String {
    let rng = &mut Rng::new(seed);
    let row = |_| {
        let (user, item) = (rng.below(300), rng.below(20));
        format!("{},u{user},i{item}\n", u8::from(rng.below(20) < item))
    };
    "label,user,item\n".to_owned() + &String::from_iter((0..rows).map(row))
}

#[track_caller]
fn assert_close(first: &Value, second: &Value, tolerance: f64) {
    assert_eq!(first["keys"], second["keys"]);
    for field in ["auc", "log_loss"] {
        let difference = number(first, field) - number(second, field);
        assert!(difference.abs() < tolerance, "{first} and {second}");
    }
}

fn the_report_describes_the_run(stream: &Stream) {
    let (scratch, device) = (Scratch::new(), device_flag(stream));
    // User 5 and item 5 are different keys.
    let data =
        [scratch.write("log", "Label,user,item\n".to_owned() + &"1,5,5\n0,6,5\n".repeat(50))];
    let report = json(&mut train(device, &data, "--epochs 3"));
    let counts = ["rows", "training_rows", "held_out_rows", "keys", "auc"];
    assert_eq!(counts.map(|field| number(&report, field)), [100.0, 80.0, 20.0, 3.0, 1.0]);
    assert!((0.0..2f64.ln()).contains(&number(&report, "log_loss")));
    assert!(number(&report, "samples_per_second") > 0.0);
    assert_eq!(report["device"], device);
    assert_eq!(report["digest"].as_str().unwrap().len(), 16);

    let one_label = json(&mut train(device, &data, "--holdout 0.01"));
    assert_eq!((&one_label["auc"], number(&one_label, "held_out_rows")), (&Value::Null, 1.0));
    let text = String::from_utf8(train(device, &data, "").output().unwrap().stdout).unwrap();
    assert!(text.contains("1.0000 (held-out rows)"), "{text}");
}

fn the_digest_follows_the_settings_and_not_the_threads(stream: &Stream) {
    let scratch = Scratch::new();
    let data = [generate(&scratch, 12_000)];
    let run = |flags, threads| {
        let mut command = train(device_flag(stream), &data, flags);
        let report = json(command.env("RAYON_NUM_THREADS", threads));
        ["digest", "auc", "log_loss"].map(|field| report[field].clone())
    };
    let first = run("", "1");
    for threads in ["2", "2", "7"] {
        assert_eq!(run("", threads), first);
    }
    for flags in ["--seed 1", "--dim 0", "--dim 33", "--epochs 2", "--rate 0.01", "--precision f16"]
    {
        assert_ne!(run(flags, "2")[0], first[0], "{flags}");
    }
}

fn held_out_rows_leave_no_trace(stream: &Stream) {
    let scratch = Scratch::new();
    let run =
        |rows, flags| json(&mut train(device_flag(stream), &[generate(&scratch, rows)], flags));
    let split = run(6000, "--epochs 2 --holdout 0.25");
    let start_only = run(4500, "--epochs 2 --holdout 0");
    assert_eq!((&split["digest"], &split["keys"]), (&start_only["digest"], &start_only["keys"]));
}

fn multislot_bags_are_learned(stream: &Stream) {
    // Key 1 means a click in either slot. Key 0 is padding.
    let rows = ["1 1 2 2 1 1 0\n", "1 0 1 2 2 3 0\n", "1 1 1 0 3 3 2 1\n", "1 0 1 0 1 3\n"];
    let scratch = Scratch::new();
    let data = [scratch.write("log", rows.concat().repeat(100))];
    let report = json(&mut train(device_flag(stream), &data, "--batch-size 10"));
    assert_eq!((number(&report, "keys"), number(&report, "auc")), (3.0, 1.0));
}

fn half_precision_learns_as_well(stream: &Stream) {
    let scratch = Scratch::new();
    let data = [generate(&scratch, 12_000)];
    let run = |precision| {
        let flags = format!("--batch-size 512 --precision {precision}");
        json(&mut train(device_flag(stream), &data, &flags))
    };
    let exact = run("f32");
    for precision in ["bf16", "f16"] {
        let rounded = run(precision);
        assert_close(&rounded, &exact, 0.005);
        assert_eq!(rounded["digest"], run(precision)["digest"]);
    }
}

fn the_demo_needs_its_vectors(stream: &Stream) {
    let both = json(warpstore("demo").args(["--device", device_flag(stream)]));
    let auc = |model| number(&both[model], "auc");
    assert!(auc("factorization_machine") >= auc("logistic_regression") + 0.02, "{both}");
}

fn cpu_and_gpu_agree_to_rounding(_: &Stream) {
    let scratch = Scratch::new();
    let data = [generate(&scratch, 50_000)];
    let [cpu, gpu] = ["cpu", "cuda"].map(|device| json(&mut train(device, &data, "--epochs 2")));
    assert_close(&cpu, &gpu, 1e-4);
}

#[test]
fn asking_for_a_gpu_that_is_not_there_is_an_error() {
    let scratch = Scratch::new();
    let data = [scratch.write("log", "label,a\n1,x\n0,y\n")];
    let hidden = [("CUDA_VISIBLE_DEVICES", "")];
    let cause = if cfg!(feature = "cuda") { "--device cuda" } else { "--features cuda" };
    assert_refused(train("cuda", &data, "").envs(hidden), cause);
    assert_eq!(json(train("auto", &data, "").envs(hidden))["device"], "cpu");
}

#[test]
fn bad_data_and_settings_are_refused_with_their_cause() {
    let scratch = Scratch::new();
    let good = "label,a\n1,x\n0,y\n";
    let cases = [
        ("label,a\n1,x\n0,y\n1\n", "", "log, line 4: expected 2 fields"),
        ("label,a\n", "", "no rows"),
        (good, "--label click", "no column is named `click`"),
        (good, "--numeric a", "`x` in numeric column `a`"),
        (good, "--ignore b", "no column `b`"),
        (good, "--holdout 1", "below 1"),
        (good, "--holdout 0.9", "no row to train on"),
        (good, "--epochs 0", "--epochs"),
        (good, "--batch-size 0", "batch size"),
        (good, "--dim 1000000", "limit"),
        (good, "--rate -1", "rate"),
        (good, "--rate nan", "rate"),
    ];
    for (text, flags, cause) in cases {
        assert_refused(&mut train("cpu", &[scratch.write("log", text)], flags), cause);
    }
}

#[test]
fn generate_never_overwrites() {
    let scratch = Scratch::new();
    let path = scratch.write("log", "precious");
    assert_refused(warpstore("generate").arg("--out").arg(&path), "exists");
    assert_eq!(fs::read_to_string(path).unwrap(), "precious");
}
