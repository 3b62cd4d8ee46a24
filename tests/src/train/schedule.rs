//! `--valid`, `--early-stop`, `--weight-decay`, `--min-count`, and the lines of `--json`.

use serde_json::{Value, json};
use warpstore::Stream;

use super::clicks;
use crate::command::{Shell, device_flag, number, outcome};

on_cpu_and_gpu!(
    validation_files_are_scored_and_never_learned,
    early_stopping_keeps_the_best_epoch,
    early_stopping_goes_on_from_a_resumed_model,
    weight_decay_draws_predictions_to_the_middle,
    a_key_is_learned_from_its_minimum_count_on,
);

/// A shell with `a.csv` to train on, and `b.csv` from the same source.
fn two_logs(device: &'static str) -> Shell {
    let shell = Shell::empty(device);
    shell.scratch.write("a.csv", clicks(1, 600));
    shell.scratch.write("b.csv", clicks(2, 400));
    shell
}

/// The line of each epoch, and the result.
fn epochs_and_report(shell: &Shell, line: &str) -> (Vec<Value>, Value) {
    let printed = shell.text(&format!("{line} --json"));
    let mut lines = Vec::from_iter(printed.lines().map(|it| serde_json::from_str(it).unwrap()));
    let report = lines.pop().unwrap();
    (lines, report)
}

fn column(lines: &[Value], field: &str) -> Vec<f64> {
    lines.iter().map(|line| number(line, field)).collect()
}

#[test]
fn each_epoch_is_a_line_of_json_with_the_scores_of_a_run_that_ends_there() {
    let shell = two_logs("cpu");
    for (flags, scored, rows) in [
        ("", "held-out", 120),
        ("--holdout 0", "training", 600),
        ("--valid b.csv", "validation", 400),
    ] {
        let train = |epochs| format!("train --data a.csv {flags} --epochs {epochs}");
        let (lines, _) = epochs_and_report(&shell, &train(3));
        assert_eq!(column(&lines, "epoch"), [1.0, 2.0, 3.0]);
        assert!(column(&lines, "seconds").is_sorted());
        assert!(column(&lines, "training_log_loss").is_sorted_by(|a, b| a > b), "{lines:?}");
        for (line, epochs) in lines.iter().zip(1..) {
            assert_eq!(json!([line["scored"], line["scored_rows"]]), json!([scored, rows]));
            let report = shell.json(&train(epochs));
            for field in ["scored", "auc", "log_loss", "constant_log_loss", "unseen_key_share"] {
                assert_eq!(line.get(field), Some(&report[field]), "{field} with `{flags}`");
            }
        }
    }
    shell.json("train --data a.csv --epochs 2 --save m");
    let (lines, report) = epochs_and_report(&shell, "train --data a.csv --epochs 2 --resume m");
    assert_eq!((column(&lines, "epoch"), number(&report, "epochs")), (vec![3.0, 4.0], 4.0));
}

fn validation_files_are_scored_and_never_learned(stream: &Stream) {
    let shell = two_logs(device_flag(stream));
    let report = shell.json("train --data a.csv --epochs 2 --valid b.csv b.csv --save m");
    let counts = ["training_rows", "held_out_rows", "scored_rows"].map(|it| number(&report, it));
    assert_eq!(counts, [600.0, 0.0, 800.0]);
    assert_eq!(report["digest"], shell.json("train --data a.csv --epochs 2 --holdout 0")["digest"]);
    let scored = shell.json("eval --model m --data b.csv b.csv");
    for field in ["auc", "log_loss", "unseen_key_share"] {
        assert_eq!(number(&report, field), number(&scored, field), "{field}");
    }
}

#[test]
fn the_constant_is_the_click_rate_of_the_training_rows() {
    let shell = Shell::empty("cpu");
    shell.scratch.write("a.csv", "label,a\n".to_owned() + &"1,x\n0,y\n0,y\n0,y\n".repeat(10));
    shell.scratch.write("b.csv", "label,a\n0,x\n1,y\n");
    let train = "train --data a.csv --valid b.csv";
    let expected = -(0.25f64.ln() + 0.75f64.ln()) / 2.0;
    assert!((number(&shell.json(train), "constant_log_loss") - expected).abs() < 1e-6);
    assert!(shell.said(train).contains("the model does worse than a constant"));
}

/// The number of the first line with the lowest log loss.
fn best_epoch(lines: &[Value]) -> u64 {
    let best = lines.iter().min_by(|a, b| number(a, "log_loss").total_cmp(&number(b, "log_loss")));
    best.unwrap()["epoch"].as_u64().unwrap()
}

/// At this rate the best epoch is neither the first nor a late one.
const SLOWLY: &str = "train --data a.csv --rate 0.15 --batch-size 20";

fn early_stopping_keeps_the_best_epoch(stream: &Stream) {
    let shell = two_logs(device_flag(stream));
    for (flags, patience) in [
        ("--valid b.csv", 1),
        ("--holdout 0.2", 3),
        ("--holdout 0.2 --shuffle --shards 2", 2),
        ("--valid b.csv --device-memory 1MB", 2),
    ] {
        let stopping = format!("{SLOWLY} {flags} --early-stop {patience} --save m --overwrite");
        let (lines, report) = epochs_and_report(&shell, &stopping);
        let best = best_epoch(&lines);
        assert!(best > 1 && lines.len() as u64 == best + patience, "{flags}: {lines:?}");
        let straight = shell.json(&format!("{SLOWLY} {flags} --epochs {best}"));
        assert_eq!(outcome(&report), outcome(&straight), "{flags}");
        assert_eq!([&report["epochs"], &shell.json("inspect m")["epochs"]], [best; 2], "{flags}");
        assert_eq!(shell.json("eval --model m --data b.csv")["digest"], straight["digest"]);
    }
    let (lines, report) = epochs_and_report(&shell, &format!("{SLOWLY} --early-stop 5 --epochs 2"));
    assert_eq!(
        (lines.len(), &report["epochs"], &report["held_out_rows"]),
        (2, &json!(2), &json!(120))
    );
}

fn early_stopping_goes_on_from_a_resumed_model(stream: &Stream) {
    let shell = two_logs(device_flag(stream));
    for flags in ["--valid b.csv", "--holdout 0.2", "--holdout 0.2 --shuffle"] {
        let best = shell.json(&format!("{SLOWLY} {flags} --early-stop 2"))["epochs"].clone();
        let best = best.as_u64().unwrap();
        // A model that is at its best, or well past it, is itself the result.
        for (saved, kept) in [(1, best), (best, best), (best + 10, best + 10)] {
            shell.json(&format!("{SLOWLY} {flags} --epochs {saved} --save m --overwrite"));
            let straight = shell.json(&format!("{SLOWLY} {flags} --epochs {kept}"));
            let resume = format!("train --data a.csv {flags} --resume m --early-stop 2");
            let report = shell.json(&format!("{resume} --save next --overwrite"));
            assert_eq!(outcome(&report), outcome(&straight), "{flags} from {saved}");
            let scored = shell.json("eval --model next --data b.csv");
            assert_eq!([&scored["digest"], &scored["epochs"]], [&straight["digest"], &json!(kept)]);
        }
    }
}

fn weight_decay_draws_predictions_to_the_middle(stream: &Stream) {
    let shell = Shell::empty(device_flag(stream));
    shell.scratch.write("a.csv", "label,a\n".to_owned() + &"1,x\n0,y\n".repeat(100));
    let gap = |flags: &str| {
        shell.json(&format!("train --data a.csv --epochs 3 --save m --overwrite {flags}"));
        let predicted = shell.predictions("a\nx\ny\n");
        predicted[0] - predicted[1]
    };
    let gaps = ["--weight-decay 0", "", "--weight-decay 0.1", "--weight-decay 1"].map(gap);
    assert!(gaps.is_sorted_by(|a, b| a > b) && gaps[3] > 0.0, "{gaps:?}");
    assert!(gap("--resume m --weight-decay 0") > gaps[3] + 0.1);
}

fn a_key_is_learned_from_its_minimum_count_on(stream: &Stream) {
    let shell = Shell::empty(device_flag(stream));
    let rows = "1,once\n".to_owned() + &"1,thrice\n".repeat(3) + &"0,often\n".repeat(20);
    shell.scratch.write("a.csv", format!("label,a\n{rows}"));
    for (flags, learned) in [
        ("--min-count 1", [true, true, true]),
        ("--min-count 3", [false, true, true]),
        ("--min-count 4", [false, false, true]),
        ("--min-count 4 --epochs 2", [false, true, true]),
        ("--min-count 30", [false, false, false]),
    ] {
        let train = format!("train --data a.csv --batch-size 1 --save m --overwrite {flags}");
        let keys = learned.iter().filter(|&&it| it).count();
        assert_eq!(
            [&shell.json(&train)["keys"], &shell.json("inspect m")["keys"]],
            [keys; 2],
            "{flags}"
        );
        let predicted = shell.predictions("a\nonce\nthrice\noften\nnever\n");
        assert_eq!([0, 1, 2].map(|row| predicted[row] != predicted[3]), learned, "{flags}");
    }
}

#[test]
fn flags_that_conflict_or_cannot_work_are_refused_before_training() {
    let shell = two_logs("cpu");
    shell.json("train --data a.csv --min-count 2 --save m");
    shell.scratch.write("other.csv", "label,user\n1,u1\n");
    for (flags, cause) in [
        ("--valid b.csv --holdout 0.1", "--valid takes the place of --holdout"),
        ("--valid typo.csv", "cannot use --valid"),
        ("--valid other.csv", "`item`"),
        ("--early-stop 2 --holdout 0", "--early-stop needs rows to score"),
        ("--early-stop 2 --save-every 1", "--save-every"),
        ("--early-stop 0", "--early-stop"),
        ("--shuffle --no-shuffle", "--no-shuffle"),
        ("--min-count 0", "--min-count"),
        ("--weight-decay -1", "decay"),
        ("--weight-decay nan", "decay"),
        ("--threshold nan", "threshold"),
        ("--numeric user --categorical user", "both --numeric and --categorical"),
        ("--resume m --min-count 3", "--min-count 2"),
        ("--resume m --categorical user", "--categorical"),
        ("--resume m --no-header", "--no-header"),
    ] {
        let message = shell.refuses(&format!("train --data a.csv --save new {flags}"), cause);
        assert!(!message.contains("Training on") && !shell.scratch.path("new").exists(), "{flags}");
    }
}

#[test]
fn a_fault_in_the_validation_rows_is_named() {
    let shell = two_logs("cpu");
    for (rows, cause) in [("", "--valid has a header but no rows"), ("1,u1\n", "bad.csv, line 2")] {
        shell.scratch.write("bad.csv", format!("label,user,item\n{rows}"));
        shell.refuses("train --data a.csv --valid bad.csv", cause);
    }
}

#[test]
fn a_resumed_run_takes_its_own_batch_size_and_warns_of_rows_that_were_learned() {
    let shell = Shell::empty("cpu");
    shell.scratch.write("few.csv", clicks(1, 100));
    shell.scratch.write("many.csv", clicks(2, 40_000));
    assert!(shell.said("train --data few.csv --holdout 0.2 --save m").contains("batches of 8."));
    assert!(shell.said("train --data many.csv --resume m").contains("batches of 16."));
    for (flags, is_warned) in [("", false), (" --shuffle", true), (" --holdout 0.5", true)] {
        let said = shell.said(&format!("train --data few.csv --resume m{flags}"));
        assert_eq!(said.contains("has learned rows that are now held out"), is_warned, "{said}");
    }
}

#[test]
fn a_long_bag_does_not_keep_the_other_columns_from_learning() {
    let (shell, rng) = (Shell::empty("cpu"), &mut crate::support::Rng::new(1));
    let row = |_| {
        let (item, noise) =
            (rng.below(100), Vec::from_iter((0..100).map(|_| rng.below(999).to_string())));
        format!("{},{item},{}\n", item % 2, noise.join("|"))
    };
    shell
        .scratch
        .write("a.csv", "label,item,seen\n".to_owned() + &String::from_iter((0..3000).map(row)));
    assert!(number(&shell.json("train --data a.csv"), "log_loss") < 0.4);
}
