//! Shuffling, early stopping, Parquet and bad rows under `mpirun`.

use std::fs;

use serde_json::Value;

use super::clicks;
use crate::command::{Shell, after, json_on_ranks, mpirun, number, outcome};

under_mpirun! {
    ranks_shuffle_reproducibly if mpirun, "needs Open MPI";
    ranks_stop_at_the_same_epoch if mpirun, "needs Open MPI";
    ranks_read_parquet_as_text if mpirun, "needs Open MPI";
    ranks_may_outnumber_the_rows if mpirun, "needs Open MPI";
}

fn on(ranks: usize, shell: &Shell, line: &str) -> Value {
    json_on_ranks(ranks, &mut shell.command(line))
}

/// Ranks add their gradients in another order than one process does, and each shuffles its own rows.
#[track_caller]
fn assert_as_alone(report: &Value, shell: &Shell, line: &str) {
    let alone = shell.json(line);
    for field in ["rows", "training_rows", "scored_rows", "keys", "epochs", "unseen_key_share"] {
        assert_eq!(report[field], alone[field], "{field} of {line}");
    }
    let difference = number(report, "log_loss") - number(&alone, "log_loss");
    let tolerance = if line.contains("--shuffle") { 0.01 } else { 1e-4 };
    assert!(difference.abs() < tolerance, "{line}: {report} and {alone}");
}

fn ranks_shuffle_reproducibly(device: &'static str) {
    let shell = Shell::empty(device);
    shell.scratch.write("a.csv", clicks(1, 1001));
    let train = "train --data a.csv --shuffle --batch-size 50 --holdout 0.2 --min-count 2";
    for ranks in [2, 3] {
        let straight = on(ranks, &shell, &format!("{train} --epochs 2"));
        assert_as_alone(&straight, &shell, &format!("{train} --epochs 2"));
        let cached = on(ranks, &shell, &format!("{train} --epochs 2 --device-memory 8kB"));
        assert_eq!(outcome(&cached), outcome(&straight));
        on(ranks, &shell, &format!("{train} --save m --overwrite"));
        assert_eq!(outcome(&on(ranks, &shell, &format!("{train} --resume m"))), outcome(&straight));
    }
}

fn ranks_stop_at_the_same_epoch(device: &'static str) {
    let shell = Shell::empty(device);
    shell.scratch.write("a.csv", clicks(1, 600));
    shell.scratch.write("b.csv", clicks(2, 401));
    let train = "train --data a.csv --valid b.csv --early-stop 2 --rate 0.15 --batch-size 20";
    for ranks in [2, 3] {
        let report = on(ranks, &shell, &format!("{train} --save m --overwrite"));
        assert_as_alone(&report, &shell, train);
        let scored = shell.json("eval --model m --data b.csv");
        for field in ["digest", "epochs", "auc"] {
            assert_eq!(scored[field], report[field], "{field} on {ranks} ranks");
        }
    }
}

fn ranks_read_parquet_as_text(device: &'static str) {
    let shell = Shell::new(device);
    shell.text("generate --out log.parquet --rows 2000");
    for ranks in [2, 3] {
        let run = |data| on(ranks, &shell, &format!("train --data {data} --batch-size 199"));
        assert_eq!(outcome(&run("log.parquet")), outcome(&run("log.tsv")));
    }
}

fn ranks_may_outnumber_the_rows(device: &'static str) {
    let shell = Shell::empty(device);
    shell.scratch.write("one.csv", "label,a\n1,x\n");
    shell.scratch.write("two.svm", "1 3:0.5\n0 4:2\n");
    for (ranks, flags) in [
        (2, "one.csv --holdout 0"),
        (3, "one.csv --valid one.csv --shuffle"),
        (3, "two.svm --holdout 0.5"),
        (3, "two.svm --holdout 0.5 --shuffle"),
    ] {
        let train = format!("train --epochs 2 --data {flags}");
        assert_as_alone(&on(ranks, &shell, &train), &shell, &train);
    }
}

#[test]
#[cfg_attr(not(mpirun), ignore = "needs Open MPI")]
fn a_bad_line_in_one_ranks_share_fails_every_rank_with_its_place() {
    let shell = Shell::empty("cpu");
    let good = clicks(1, 120);
    shell.scratch.write("good.csv", &good);
    shell.json("train --data good.csv --save m");
    // Lines 32 to 61 are the second batch.
    for (ranks, line, command) in [
        (2, 33, "train --data bad.csv"),
        (2, 60, "train --data bad.csv --shuffle"),
        (3, 46, "train --data bad.csv --resume m"),
        (3, 60, "train --data bad.csv --shuffle"),
        (3, 120, "train --data good.csv --valid bad.csv"),
        (2, 60, "eval --model m --data bad.csv"),
    ] {
        let mut lines = Vec::from_iter(good.lines());
        lines[line - 1] = "maybe,u1,i1";
        shell.scratch.write("bad.csv", lines.join("\n"));
        // The launcher would stop the other ranks as soon as it saw one fail.
        let script = r#"r=$OMPI_COMM_WORLD_RANK; "$0" "$@" 2> said$r; echo $? > status$r; exit 0"#;
        let flags = format!("{command} --batch-size 30 --rank-timeout 60");
        let mut launcher = mpirun(ranks, &after(script, &shell.command(&flags)));
        assert!(launcher.output().unwrap().status.success());
        let cause = format!("bad.csv, line {line}: the label is `maybe`");
        for rank in 0..ranks {
            let read = |name| fs::read_to_string(shell.scratch.path(&format!("{name}{rank}")));
            let [status, said] = ["status", "said"].map(|name| read(name).unwrap());
            assert!(status == "1\n" && said.contains(&cause), "{command}, rank {rank}: {said}");
        }
    }
}
