//! `--shards`, and the commands under `mpirun`.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use warpstore::{Device, Stream};

use crate::command::{
    Shell, after, assert_refused, device_flag, json, json_on_ranks, mpirun, outcome, warpstore,
};
use crate::support::Rng;

on_cpu_and_gpu!(shards_change_no_result);

/// A folder with a click log whose last batch of 100 has one row, and an edge list.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let (files, rng) = (Self(tempfile::tempdir().unwrap()), &mut Rng::new(8));
        let row = |_| {
            let (user, item) = (rng.below(300), rng.below(20));
            format!("{},{user},{item}\n", u8::from(rng.below(20) < item))
        };
        let rows: String = (0..2501).map(row).collect();
        fs::write(files.path("clicks.csv"), "label,user,item\n".to_owned() + &rows).unwrap();
        let edges: String =
            (0..900).map(|_| format!("{} {}\n", rng.below(90), rng.below(90))).collect();
        fs::write(files.path("edges.txt"), edges).unwrap();
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, name: &str, device: &str) -> Command {
        let mut command = warpstore(name);
        match name {
            "sample" => command.arg("--edges").arg(self.path("edges.txt")),
            _ => command.arg("--data").arg(self.path("clicks.csv")).args(["--batch-size", "100"]),
        };
        match name {
            "sample" => command.args(["--nodes", "1,2,3", "--fanouts", "4,3"]),
            "train" => {
                command.args(["--holdout", "0.2", "--overwrite", "--save"]).arg(self.path("model"))
            }
            _ => command.arg("--model").arg(self.path("model")).args(["--holdout", "0.2"]),
        };
        command.args(["--device", device]);
        command
    }
}

fn shards_change_no_result(stream: &Stream) {
    let files = Files::new();
    let run =
        |name, shards| json(files.command(name, device_flag(stream)).args(["--shards", shards]));
    let expected = outcome(&run("train", "1"));
    assert!(expected[2].as_f64().unwrap() > 0.7);
    assert_eq!(outcome(&run("train", "8")), expected);
    assert_eq!(outcome(&run("eval", "3")), expected);
    assert_eq!(run("sample", "3"), run("sample", "1"));
}

#[test]
fn settings_that_cannot_be_sharded_are_refused() {
    let files = Files::new();
    let train = || files.command("train", "cpu");
    assert_refused(train().args(["--shards", "0"]), "--shards");
    assert_refused(train().args(["--shards", "2", "--device-memory", "10"]), "--device-memory");
    assert_refused(train().args(["--shards", "3"]).env("OMPI_COMM_WORLD_SIZE", "2"), "2 ranks");
}

fn on_two_ranks(mut command: Command) -> Value {
    json_on_ranks(2, &mut command)
}

fn ranks_train_reproducibly_into_one_checkpoint(device: &str) {
    let files = Files::new();
    let alone = json(&mut files.command("train", device));
    let [first, second] = [(); 2].map(|()| outcome(&on_two_ranks(files.command("train", device))));
    assert_eq!(first, second);
    assert_eq!((&first[0], &first[1]), (&alone["rows"], &alone["keys"]));
    assert!((first[2].as_f64().unwrap() - alone["auc"].as_f64().unwrap()).abs() < 0.001);
    assert_eq!(outcome(&json(&mut files.command("eval", device))), first);
    let sample = || files.command("sample", device);
    assert_eq!(on_two_ranks(sample()), json(&mut sample()));
    if device == "cpu" {
        assert_eq!(outcome(&on_two_ranks(files.command("eval", device))), first);
    }
}

fn real_data_amazon_reaches_one_ranks_auc(device: &str) {
    let data = Path::new(&std::env::var_os("WARPSTORE_DATA").unwrap()).join(AMAZON);
    let train = || {
        let mut command = warpstore("train");
        command
            .arg("--data")
            .arg(&data)
            .args(["--label", "ACTION", "--epochs", "5", "--device", device]);
        // Ranks that share one GPU take turns on it, so each step is slow.
        command.args(["--batch-size", "512"]);
        command
    };
    let [one, two] =
        [json(&mut train()), on_two_ranks(train())].map(|it| it["auc"].as_f64().unwrap());
    assert!(two >= 0.85 && (one - two).abs() < 0.01, "{one} on one rank, {two} on two");
}

const AMAZON: &str = "amazon_access.csv.gz";

under_mpirun! {
    ranks_train_reproducibly_into_one_checkpoint if mpirun, "needs Open MPI";
    real_data_amazon_reaches_one_ranks_auc if all(mpirun, real_data), "needs Open MPI and WARPSTORE_DATA";
    a_killed_rank_ends_the_run_and_leaves_the_checkpoint if mpirun, "needs Open MPI";
}

#[test]
#[cfg_attr(not(mpirun), ignore = "needs Open MPI")]
fn ranks_with_different_flags_are_refused() {
    let files = Files::new();
    for (flag, cause) in [("--dim", "its table's settings"), ("--epochs", "its flags")] {
        let script = format!(r#"set -- "$@" {flag} $((OMPI_COMM_WORLD_RANK + 1))"#);
        let output = mpirun(2, &after(&script, &files.command("train", "cpu"))).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{message}");
    }
}

/// Asserts that both ranks fail, and that one says `cause`. Each runs in its own folder, `0` or `1`.
#[track_caller]
fn assert_ranks_refuse(shell: &Shell, line: &str, cause: &str) -> String {
    // The launcher would stop one rank as soon as it saw the other fail.
    let script = r#"cd $OMPI_COMM_WORLD_RANK; "$0" "$@"; echo $? > status; exit 0"#;
    let mut launcher = mpirun(2, &after(script, &shell.command(line)));
    launcher.args(["--rank-timeout", "60"]);
    let message = String::from_utf8(launcher.output().unwrap().stderr).unwrap();
    let status = |file| fs::read_to_string(shell.scratch.path(file)).unwrap();
    assert_eq!(["0/status", "1/status"].map(status), ["1\n"; 2], "{message}");
    assert!(message.contains(cause), "expected `{cause}` in: {message}");
    message
}

/// A folder for each of two ranks, with its own `a.csv`.
fn rank_folders(texts: [&str; 2]) -> Shell {
    let shell = Shell::new("cpu");
    for (rank, text) in texts.iter().enumerate() {
        fs::create_dir(shell.scratch.path(&rank.to_string())).unwrap();
        shell.scratch.write(&format!("{rank}/a.csv"), text);
    }
    shell
}

#[test]
#[cfg_attr(not(mpirun), ignore = "needs Open MPI")]
fn ranks_with_different_files_of_one_size_are_refused() {
    let start = "label,item\n".to_owned() + &"1,a\n0,b\n".repeat(50);
    // Another key, another label, and one more row.
    for (end, cause) in [("1,c\n", "line 102"), ("0,a\n", "line 102"), ("\n\n\n\n", "a.csv")] {
        let shell = rank_folders([&(start.clone() + "1,a\n"), &(start.clone() + end)]);
        let train = "train --data a.csv --batch-size 10 --save ../new";
        let message = assert_ranks_refuse(&shell, train, "the contents of its data files");
        assert!(message.contains(cause), "{message}");
        assert!(!shell.scratch.path("new/manifest.json").exists());
        shell.json("train --data 0/a.csv --save m");
        assert_ranks_refuse(&shell, "eval --data a.csv --model ../m", "the contents of its data");
    }
}

#[test]
#[cfg_attr(not(mpirun), ignore = "needs Open MPI")]
fn ranks_with_different_edge_files_are_refused() {
    let shell = rank_folders(["1,2\n3,4\n", "1,2\n3,5\n"]);
    let sample = "sample --edges a.csv --nodes 1 --fanouts 1 --device cpu";
    assert_ranks_refuse(&shell, sample, "the contents of its edge files");
}

#[test]
#[cfg_attr(not(mpirun), ignore = "needs Open MPI")]
fn ranks_check_their_folders_before_training() {
    let shell = rank_folders(["label,item\n1,a\n0,b\n", "label,item\n0,a\n1,b\n"]);
    // The two models have the same settings, keys and number of steps.
    shell.json("train --data 0/a.csv --save 0/m");
    shell.json("train --data 1/a.csv --save 1/m");
    for (flags, cause) in [
        ("--save ../0/m", "add --overwrite"),
        ("--save own", "all ranks must share it"),
        ("--resume m", "its saved model"),
    ] {
        let message =
            assert_ranks_refuse(&shell, &format!("train --data ../0/a.csv {flags}"), cause);
        assert!(!message.contains("Training on"), "{message}");
    }
}

/// `mpirun` stands in for `srun --mpi=pmix`: it serves PMIx, and its own variables become Slurm's.
#[test]
#[cfg_attr(not(mpirun), ignore = "needs Open MPI")]
fn the_tasks_of_srun_join_as_ranks() {
    let files = Files::new();
    let script = "export SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=$OMPI_COMM_WORLD_LOCAL_RANK; \
                  unset OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK";
    let train = || files.command("train", "cpu");
    assert_eq!(outcome(&on_two_ranks(after(script, &train()))), outcome(&on_two_ranks(train())));
}

#[test]
#[cfg_attr(not(all(mpirun, feature = "cuda")), ignore = "needs Open MPI and a GPU")]
fn ranks_wait_for_an_nccl_that_does_not_block() {
    let files = Files::new();
    let train = || files.command("train", "cuda");
    let unblocked = after("export NCCL_COMM_BLOCKING=0", &train());
    assert_eq!(outcome(&on_two_ranks(unblocked)), outcome(&on_two_ranks(train())));
}

fn a_killed_rank_ends_the_run_and_leaves_the_checkpoint(device: &str) {
    let files = Files::new();
    let mut train = files.command("train", device);
    train.args(["--epochs", "1000000", "--save-every", "1", "--rank-timeout", "30"]);
    let script = format!("echo $$ > '{}'$OMPI_COMM_WORLD_RANK", files.path("pid").display());
    let mut launcher = mpirun(2, &after(&script, &train));
    let mut run = launcher.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut log, mut text) = (BufReader::new(run.stderr.take().unwrap()), String::new());
    while !text.contains("epoch 3/") {
        assert!(log.read_line(&mut text).unwrap() > 0, "{text}");
    }
    let second = fs::read_to_string(files.path("pid1")).unwrap();
    let kill = format!("kill -KILL {second}");
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    log.read_to_string(&mut text).unwrap();
    assert!(!run.wait().unwrap().success() && text.contains("rank"), "{text}");

    let (stream, folder) = (Device::cpu().stream().unwrap(), files.path("model"));
    let saved = warpstore::checkpoint::Checkpoint::open(folder).unwrap().load_table(&stream);
    assert!(saved.unwrap().stats(&stream).unwrap().steps >= 2 * 20);
}
