//! The flags of `train` for daily runs.

use std::fs;

use serde_json::{Value, json};
use warpstore::checkpoint::Checkpoint;
use warpstore::embedding::{Rows, Shrink};
use warpstore::models::BIAS_KEY;
use warpstore::{Device, Stream};

use super::{by_key, clicks, loaded, with_days};
use crate::checkpoint::{blank, parts};
use crate::command::{Shell, device_flag, json_on_ranks, mpirun, streams};
use crate::files::parquet;

on_cpu_and_gpu!(the_server_predicts_as_the_model_wherever_that_trains);
under_mpirun! {
    ranks_run_the_loop if mpirun, "needs Open MPI";
}

const LOOP: &str = "--continue --save m --end-day --shrink --max-unseen-days 2 --save-delta s";

fn day(number: usize) -> String {
    format!("train --data day{number}.csv --day d{number} {LOOP}")
}

fn saves(shell: &Shell, folder: &str) -> Value {
    shell.json(&format!("inspect {folder}"))["saves"].clone()
}

#[track_caller]
fn assert_served(shell: &Shell) {
    let data = "--data day1.csv day2.csv day3.csv day4.csv";
    let [model, served] =
        ["m", "s"].map(|name| shell.text(&format!("predict --model {name} {data}")));
    assert!(model == served);
}

fn copy(shell: &Shell, from: &str, to: &str) {
    let to = shell.scratch.path(to);
    _ = fs::remove_dir_all(&to);
    fs::create_dir(&to).unwrap();
    for file in fs::read_dir(shell.scratch.path(from)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

fn the_server_predicts_as_the_model_wherever_that_trains(stream: &Stream) {
    let digests = ["", "--shards 3", "--device-memory 50KB"].map(|placement| {
        let shell = with_days(device_flag(stream));
        let run = |number| shell.json(&format!("{} {placement}", day(number)))["digest"].clone();
        let digests = [1, 2, 3].map(run);
        assert_served(&shell);
        assert_eq!(saves(&shell, "s"), json!(["base", "delta", "delta"]));
        assert_eq!(shell.json("eval --model m --data day4.csv")["digest"], digests[2]);
        digests
    });
    assert!(digests.iter().all(|own| *own == digests[0]), "{digests:?}");
}

fn ranks_run_the_loop(device: &'static str) {
    let shell = with_days(device);
    for (number, ranks) in [(1, 2), (2, 3), (2, 2), (3, 2)] {
        json_on_ranks(ranks, &mut shell.command(&day(number)));
    }
    assert_served(&shell);
    assert_eq!(saves(&shell, "s"), json!(["base", "delta", "delta"]));
    let fields = "optional binary value; repeated double vector;";
    shell.scratch.write("v", parquet(fields, &["absent,1|2"], 1));
    shell.text("import --from v --column item --out w");
    streams(&mut mpirun(2, &shell.command("train --data day1.csv --continue --save w")));
    assert_eq!(shell.json("lookup --model w --column item absent")["vector"], json!([1.0, 2.0]));
}

#[test]
fn ageing_is_that_of_the_library() {
    let (shell, stream) = (with_days("cpu"), &Device::cpu().stream().unwrap());
    shell.text("train --data day1.csv --min-count 2 --save m --end-day");
    let train = "train --data day2.csv --resume m";
    shell.text(&format!("{train} --save plain"));
    let flags =
        "--end-day --shrink --decay 0.5 --min-score 0.3 --max-unseen-days 1 --forget-waiting";
    let said = shell.said(&format!("{train} --save aged {flags}"));
    let load =
        |name| Checkpoint::open(shell.scratch.path(name)).unwrap().load_table(stream).unwrap();
    let mut table = load("plain");
    table.end_day(stream).unwrap();
    let erased =
        table.shrink(stream, Shrink { decay: 0.5, min_score: 0.3, max_unseen_days: 1 }).unwrap();
    assert!(erased > 1 && said.contains(&format!("erased {erased} keys")), "{said}");
    assert_eq!(loaded(&shell, "aged"), table.export(stream).unwrap());
    assert!(
        table.waiting_keys(stream).unwrap() > 0 && load("aged").waiting_keys(stream).unwrap() == 0
    );

    shell.text(&format!("{train} --save bare --shrink --min-score 1e9"));
    let bias = |spaces: Vec<Rows>| by_key(&spaces)[&(3, BIAS_KEY)][2];
    assert_eq!(bias(loaded(&shell, "bare")), bias(loaded(&shell, "plain")));
}

#[test]
fn increments_load_as_full_saves_do() {
    let shell = with_days("cpu");
    for (number, ageing) in [(1, ""), (2, ""), (3, "--end-day"), (4, "")] {
        let train = format!("train --data day{number}.csv --continue {ageing} --save");
        shell.text(&format!("{train} full"));
        shell.text(&format!("{train} m --increment"));
        assert_eq!(loaded(&shell, "m"), loaded(&shell, "full"));
        assert_eq!(saves(&shell, "m").as_array().unwrap().len(), 2 - number % 2);
    }
}

#[test]
fn a_day_is_learned_once_whatever_stops_its_run() {
    let shell = with_days("cpu");
    let first = shell.json(&day(1))["digest"].clone();
    // A crash between the two saves leaves the folder for serving ahead of the model.
    fs::remove_dir_all(shell.scratch.path("m")).unwrap();
    assert_eq!(shell.json(&day(1))["digest"], first);
    copy(&shell, "m", "first");
    let second = shell.json(&day(2))["digest"].clone();
    copy(&shell, "first", "m");
    assert_eq!(shell.json(&day(2))["digest"], second);
    assert_served(&shell);

    let manifests = || {
        ["m", "s"].map(|it| fs::read(shell.scratch.path(&format!("{it}/manifest.json"))).unwrap())
    };
    let before = manifests();
    fs::remove_file(shell.scratch.path("day1.csv")).unwrap();
    assert_eq!(shell.json(&day(1)), json!({"already_learned": "d1", "epochs": 2}));
    assert!(manifests() == before);
    shell.scratch.write("day1.csv", clicks(1, 600));

    // The server loses the rows of a day that crashed and was never repeated.
    copy(&shell, "m", "second");
    shell.text(&day(3));
    copy(&shell, "second", "m");
    shell.text(&day(4));
    assert_served(&shell);
    // A day that was learned without the folder for serving reaches it in a rerun.
    shell.text("train --data day3.csv --day d3 --continue --save m");
    shell.text(&day(3));
    assert_served(&shell);
    assert_eq!(saves(&shell, "s"), json!(["base", "delta"]));
    assert_eq!(shell.json("inspect m")["last_day"], "d3");
}

#[test]
fn deltas_give_way_to_a_base_when_they_outgrow_it() {
    let shell = with_days("cpu");
    let run = |flags| {
        shell.text(&format!("train --data day1.csv --continue --save m {flags}"));
        saves(&shell, "s").as_array().unwrap().len()
    };
    let layers = [(); 5].map(|()| run("--save-delta s"));
    assert!(layers[..3] == [1, 2, 3] && layers[3..].contains(&1), "{layers:?}");
    assert_eq!([run("--save-base s"), run("--save-delta s --serve-min-score 5")], [1, 1]);
    let [all, served] = ["m", "s"].map(|name| by_key(&loaded(&shell, name)));
    let is_strong = |row: &&Vec<f32>| (row[0] - row[1]) * 0.1 + row[1] >= 5.0;
    assert!(served.len() == all.values().filter(is_strong).count() && served.len() < all.len());
}

#[test]
fn no_other_model_is_replaced_by_accident() {
    let shell = with_days("cpu");
    (1..=2).for_each(|number| _ = shell.text(&day(number)));
    copy(&shell, "m", "kept");
    let (served, train) = (loaded(&shell, "s"), "train --data day3.csv");
    for (flags, cause) in [
        ("--save other --save-delta s", "s serves another model"),
        ("--save other --save-base kept --overwrite", "kept holds a full checkpoint"),
        ("--continue --save m --save-base ./m", "another folder than that of --save"),
        ("--resume m --save other --day d2", "has already learned day d2"),
        ("--continue --save s", "base or delta save"),
        ("--shrink", "--save"),
        ("--save-delta s", "--save"),
        ("--continue --save m --save-base s --save-delta s", "cannot be used with"),
        ("--continue --save m --shrink --decay 2", "from 0 to 1"),
        ("--continue --save m --end-day --early-stop 1", "cannot be used with"),
        ("--continue --save m --day=", "--day"),
    ] {
        shell.refuses(&format!("{train} {flags}"), cause);
    }
    // A model whose folder has gone missing starts anew, and must not reach the server.
    fs::remove_dir_all(shell.scratch.path("m")).unwrap();
    shell.refuses(&day(3), "a later state of this one");
    assert_eq!(loaded(&shell, "s"), served);
    // One that has only moved goes on.
    shell.text(&format!("{train} --continue --save kept --save-delta s"));
    assert_eq!(saves(&shell, "s"), json!(["base", "delta", "delta"]));
    shell.text(&format!("{} --overwrite", day(3)));
    assert_served(&shell);
}

#[test]
fn a_lost_model_does_not_replace_its_only_save_for_serving() {
    let shell = with_days("cpu");
    shell.text(&day(1));
    let served = loaded(&shell, "s");
    fs::remove_dir_all(shell.scratch.path("m")).unwrap();
    shell.refuses(&day(2), "a later state of this one");
    assert_eq!(loaded(&shell, "s"), served);
}

#[test]
fn a_damaged_folder_for_serving_gets_a_base() {
    let shell = with_days("cpu");
    shell.text(&day(1));
    blank(&parts(shell.scratch.path("s")));
    shell.text(&day(2));
    assert_served(&shell);
    parts(shell.scratch.path("s")).iter().for_each(|part| fs::remove_file(part).unwrap());
    shell.refuses(&day(3), "--overwrite replaces it");
    shell.text(&format!("{} --overwrite", day(3)));
    assert_served(&shell);
}

#[test]
fn a_lowest_score_serves_the_bias_and_no_decayed_key() {
    let shell = with_days("cpu");
    for number in 1..=3 {
        shell.text(&format!("{} --decay 0.5 --serve-min-score 1.5", day(number)));
    }
    let [mut all, served] = ["m", "s"].map(|name| by_key(&loaded(&shell, name)));
    all.retain(|_, row| (row[0] - row[1]) * 0.1 + row[1] >= 1.5);
    assert_eq!(all, served);
    shell.text(&format!("{} --serve-min-score 100000", day(4)));
    let served = by_key(&loaded(&shell, "s"));
    assert_eq!(Vec::from_iter(served.keys().map(|id| id.1)), [BIAS_KEY]);
}
