//! `train --save`, `--resume` and `--device-memory`, and the commands that read a saved model.

use std::fs;
use std::path::Path;

use serde_json::json;
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::embedding::Serving;
use warpstore::graph::{EdgeList, HostGraph};
use warpstore::{Device, Stream};

use crate::command::{Shell, after, assert_refused, device_flag, outcome};

on_cpu_and_gpu!(
    a_resumed_run_equals_a_straight_one,
    passes_give_the_unlimited_digest,
    eval_and_predict_read_the_models_columns,
    paddle_text_keeps_the_model,
    a_run_that_saves_learns_every_row,
    a_fault_fails_the_run_and_loses_neither_model,
);

fn a_resumed_run_equals_a_straight_one(stream: &Stream) {
    let shell = Shell::new(device_flag(stream));
    let train = "train --data log.tsv --batch-size 256 --holdout 0.1 --precision bf16 --ignore C3";
    let straight = shell.json(&format!("{train} --epochs 3"));
    shell.json(&format!("{train} --epochs 2 --save m --save-every 1"));
    let resumed = shell.json("train --data log.tsv --resume m --save m --holdout 0.1");
    assert_eq!(outcome(&resumed), outcome(&straight));
    assert_eq!(
        outcome(&shell.json("eval --model m --data log.tsv --holdout 0.1")),
        outcome(&straight)
    );
    let facts = shell.json("inspect m");
    assert_eq!([&facts["epochs"], &facts["keys"]], [&json!(3), &straight["keys"]]);
}

fn passes_give_the_unlimited_digest(stream: &Stream) {
    let shell = Shell::new(device_flag(stream));
    // A pass takes several batches of 16 rows, and a batch of 1,000 takes several passes.
    for batch in [16, 1000] {
        let train = format!("train --data log.tsv --batch-size {batch} --holdout 0.2");
        let unlimited = shell.json(&format!("{train} --epochs 2"));
        let tenth = format!("--device-memory {}", unlimited["keys"].as_u64().unwrap() * 112 / 10);
        shell.json(&format!("{train} {tenth} --save m --overwrite"));
        let in_passes = shell.json(&format!("{train} {tenth} --resume m"));
        assert_eq!(outcome(&in_passes), outcome(&unlimited));
    }
    let predict = "predict --model m --data log.tsv";
    assert_eq!(shell.text(&format!("{predict} --device-memory 0.1MB")), shell.text(predict));
}

fn eval_and_predict_read_the_models_columns(stream: &Stream) {
    let shell = Shell::new(device_flag(stream));
    shell.scratch.write("a.csv", "user,won,age\n".to_owned() + &"ann,1,30\nbob,0,70\n".repeat(50));
    let trained = shell.json("train --data a.csv --label won --numeric age --epochs 5 --save m");
    shell.scratch.write("b.csv", "note,age,won,user\nx,70.5,0,bob\ny,30,1,ann\n");
    let scored = shell.json("eval --model m --data b.csv");
    assert!(scored.as_object().unwrap().keys().eq(trained.as_object().unwrap().keys()));
    assert_eq!([&scored["auc"], &scored["digest"]], [&json!(1.0), &trained["digest"]]);

    shell.scratch.write("c.csv", "age,user\n70,bob\n30,ann\n1,eve\n");
    shell.text("predict --model m --data c.csv --out p.txt");
    let text = fs::read_to_string(shell.scratch.path("p.txt")).unwrap();
    let p: Vec<f64> = text.lines().map(|line| line.parse().unwrap()).collect();
    let loss = -((1.0 - p[0]).ln() + p[1].ln()) / 2.0;
    assert!((loss - scored["log_loss"].as_f64().unwrap()).abs() < 1e-4, "{p:?}");
    // Eve is unknown, and her age is in Ann's bucket.
    assert!(p.len() == 3 && 0.5 < p[2] && p[2] < p[1], "{p:?}");

    shell.scratch.write("d.csv", "age,user\n70,bob\nold,ann\n");
    shell.refuses("predict --model m --data d.csv --out p.txt", "d.csv, line 3");
    shell.refuses("predict --model m --data c.csv --out ./c.csv", "one of the --data");
    assert_eq!(fs::read_to_string(shell.scratch.path("p.txt")).unwrap(), text);
}

#[test]
fn criteo_without_labels_is_predicted() {
    let shell = Shell::new("cpu");
    shell.json("train --data log.tsv --save m");
    let log = fs::read_to_string(shell.scratch.path("log.tsv")).unwrap();
    shell
        .scratch
        .write("test.txt", String::from_iter(log.split_inclusive('\n').map(|row| &row[2..])));
    let predicted = shell.text("predict --model m --data test.txt");
    assert_eq!(predicted.lines().count(), 2000);
    assert_eq!(predicted, shell.text("predict --model m --data log.tsv"));
}

fn paddle_text_keeps_the_model(stream: &Stream) {
    let shell = Shell::new(device_flag(stream));
    shell.scratch.write("slots.txt", "1 1 2 77 901 1 5\n1 0 1 78 1 6\n".repeat(100));
    for (data, like) in [("log.tsv", " --like m"), ("slots.txt", "")] {
        let flags = "--batch-size 50 --holdout 0.2 --save m --overwrite";
        let trained = shell.json(&format!("train --data {data} {flags}"));
        shell.text(&format!("export --model m --out {data}.out --files 3"));
        shell.text(&format!("import --from {data}.out --out back --overwrite{like}"));
        let scored = shell.json(&format!("eval --model back --data {data} --holdout 0.2"));
        assert_eq!(outcome(&scored), outcome(&trained));
    }
    assert_eq!(shell.json("train --data slots.txt --resume back")["keys"], 5);
    shell.refuses("eval --model back --data log.tsv", "--like");
    shell.refuses("export --model m --out back --files 3", "not empty");
    shell.refuses("import --from slots.txt.out --out new --optimizer adam", "optimizer");
    assert!(!shell.scratch.path("new").exists());
    shell.refuses("export --model m --out new", "--files");
}

fn a_run_that_saves_learns_every_row(stream: &Stream) {
    let shell = Shell::new(device_flag(stream));
    let day = "label,hour\n".to_owned() + &"1,h1\n0,h2\n".repeat(40) + &"1,h21\n".repeat(20);
    shell.scratch.write("day.csv", day);
    shell.scratch.write("late.csv", "hour\nh21\n");
    let late = |model: &str| -> f64 {
        shell.text(&format!("predict --model {model} --data late.csv")).trim().parse().unwrap()
    };
    let split = |flags: &str| {
        let report = shell.json(&format!("train --data day.csv --epochs 5 {flags}"));
        json!([report["training_rows"], report["held_out_rows"], report["scored"]])
    };
    let (all, most) = (json!([100, 0, "training"]), json!([80, 20, "held-out"]));
    assert_eq!(split("--save all"), all);
    assert!(late("all") > 0.6);
    assert!(shell.text("train --data day.csv --save text").contains("(training rows)"));

    // The model remembers this share, as every model of version 0.1.0 remembers one.
    assert_eq!(split("--save m --holdout 0.2"), most);
    assert_eq!(late("m"), 0.5);
    assert_eq!(split("--resume m"), most);
    assert_eq!(split("--resume m --save m"), all);
    assert!(late("m") > 0.6);
}

fn a_fault_fails_the_run_and_loses_neither_model(stream: &Stream) {
    let shell = Shell::new(device_flag(stream));
    // The gradients of the first three keys overflow. The other keys can learn.
    let huge = |key| format!("{key} 0 0 100 50 0 0 1 2 0 3e38 3e38\n");
    shell.scratch.write("part-000-00000", [1, 2, 3].map(huge).concat());
    shell.scratch.write("slots.txt", "1 0 3 1 2 3\n1 1 2 8 9\n".repeat(10));
    shell.text("import --from part-000-00000 --out m");
    let keys = |model: &str| shell.json(&format!("inspect {model}"))["keys"].clone();
    let train = "train --data slots.txt --resume m";
    for (name, flags) in [("a", ""), ("b", " --shards 2"), ("c", " --device-memory 1MB")] {
        shell.refuses(&format!("{train}{flags}"), "updates were skipped in epoch 1: ");
        shell
            .refuses(&format!("{train}{flags} --save {name}"), &format!("without them to {name}:"));
        assert_eq!(keys(name), 5);
    }
    shell.refuses(&format!("{train} --save m"), "with-faults");
    assert_eq!([keys("m"), keys("m/with-faults")], [3, 5]);
}

#[test]
#[cfg(unix)]
fn a_model_is_replaced_only_by_its_own_run_or_on_request() {
    let shell = Shell::new("cpu");
    shell.scratch.write("part-000-00000", "42 0 1.5 120 3 -0.25 0.5 7 2");
    std::os::unix::fs::symlink("m", shell.scratch.path("link")).unwrap();
    let (train, import) = ("train --data log.tsv", "import --from part-000-00000");
    shell.json(&format!("{train} --save m --epochs 2 --save-every 1"));
    shell.json(&format!("{train} --save other"));
    let manifest = || fs::read(shell.scratch.path("m/manifest.json")).unwrap();
    let before = manifest();
    for line in [
        format!("{train} --save m"),
        format!("{train} --save link/ --save-every 1"),
        format!("{train} --resume other --save m"),
        format!("{import} --out m"),
        format!("{import} --like m --out link"),
    ] {
        let message = shell.refuses(&line, "add --overwrite");
        assert!(!message.contains("Training on") && manifest() == before, "{line}: {message}");
    }

    let epochs = || shell.json("inspect m")["epochs"].clone();
    shell.json(&format!("{train} --resume link --save ./other/../m/"));
    assert_eq!(epochs(), 3);
    shell.json(&format!("{train} --save m --overwrite"));
    assert_eq!(epochs(), 1);
    shell.text(&format!("{import} --out m --overwrite"));
    assert_eq!(shell.json("inspect m")["keys"], 1);
}

#[test]
fn the_commands_keep_another_programs_metadata() {
    let (shell, stream) = (Shell::new("cpu"), &Device::cpu().stream().unwrap());
    let open = |folder| Checkpoint::open(shell.scratch.path(folder)).unwrap();
    let set = |folder, metadata| {
        let table = open(folder).load_table(stream).unwrap();
        let mut writer = Writer::open(shell.scratch.path(folder)).unwrap();
        writer.set_metadata(metadata);
        writer.save(stream, &table).unwrap();
    };
    // The model's epochs, and the rest of the metadata.
    let after = |line: &str, folder| {
        shell.text(line);
        let mut metadata = open(folder).metadata().clone();
        let notes = metadata.as_object_mut().unwrap().remove("model").unwrap();
        (notes["epochs"].as_u64().unwrap(), metadata)
    };
    shell.scratch.write("slots.txt", "1 1 1 7\n");
    shell.scratch.write("part-000-00000", "42 0 1.5 120 3 -0.25 0.5 7 8");
    let (train, import) = ("train --data slots.txt", "import --from part-000-00000");
    assert_eq!(after(&format!("{train} --save m"), "m"), (1, json!({})));

    let own = json!({ "owner": "ads", "dense": [0.1, -2.5e-7] });
    let mut both = own.clone();
    both["model"] = open("m").metadata()["model"].clone();
    set("m", both);
    let twice = format!("{train} --resume m --save m --epochs 2 --save-every 1");
    assert_eq!(after(&twice, "m"), (3, own.clone()));
    assert_eq!(after(&format!("{import} --like m --out new"), "new"), (0, json!({})));

    // The keys of a resumed model go with it, and join those of the folder.
    set("new", json!({ "owner": "search", "day": 4 }));
    let mut joined = own.clone();
    joined["day"] = json!(4);
    assert_eq!(after(&format!("{train} --resume m --save new --overwrite"), "new"), (4, joined));
    assert_eq!(after(&format!("{train} --save m --overwrite"), "m"), (1, own.clone()));
    assert_eq!(after(&format!("{import} --out m --overwrite"), "m"), (0, own));

    set("m", json!("a remark"));
    let resumed = after(&format!("{train} --resume m --save m"), "m");
    assert_eq!(resumed, (1, json!({ "other": "a remark" })));

    set("m", json!({ "model": "ranker" }));
    assert_eq!(shell.json("inspect m")["metadata"]["model"], "ranker");
}

#[test]
fn a_folder_that_cannot_take_the_save_is_refused_before_training() {
    let shell = Shell::new("cpu");
    let graph = HostGraph::new(&EdgeList::from_pairs([(1, 2)])).unwrap();
    Writer::open(shell.scratch.path("graph")).unwrap().save_graph(&graph).unwrap();
    let _busy = Writer::open(shell.scratch.path("busy")).unwrap();
    for (folder, cause) in
        [("graph", "holds a graph"), ("busy", "another writer"), ("log.tsv", "log.tsv")]
    {
        let line = format!("train --data log.tsv --save {folder} --overwrite");
        assert!(!shell.refuses(&line, cause).contains("Training on"));
    }
}

#[test]
fn a_mistyped_run_creates_no_folder() {
    let shell = Shell::new("cpu");
    shell.refuses("train --data typo.tsv --save new", "typo.tsv");
    shell.refuses("train --data log.tsv --resume new --save new", "missing");
    shell.refuses("train --data log.tsv --holdout 1.5 --save new", "1.5");
    shell.refuses("train --data log.tsv --batch-size 0 --save new", "batch size");
    assert!(!shell.scratch.path("new").exists());
}

#[test]
fn the_librarys_warnings_are_shown() {
    let (shell, train) = (Shell::new("cpu"), "train --data log.tsv --save m --overwrite");
    shell.json(train);
    // A folder in place of a part is something that the next save cannot remove.
    let files = fs::read_dir(shell.scratch.path("m")).unwrap().map(|file| file.unwrap().path());
    let part = files.max_by_key(|path| path.extension().is_some_and(|it| it == "safetensors"));
    let part = part.unwrap();
    fs::remove_file(&part).and_then(|()| fs::create_dir(&part)).unwrap();
    let output = shell.command(train).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("old files were not removed"), "{said}");
}

#[test]
fn what_cannot_be_resumed_is_refused() {
    let (shell, stream) = (Shell::new("cpu"), &Device::cpu().stream().unwrap());
    shell.json("train --data log.tsv --save m");
    shell.refuses("train --data log.tsv --resume m --dim 4", "--dim 8");
    shell.refuses("train --data log.tsv --resume m --ignore C1", "--ignore");
    shell.refuses("train --data log.tsv --resume nowhere", "manifest.json: the file is missing");
    shell.refuses("train --data log.tsv --device-memory much", "a size such as");
    shell.refuses("train --data log.tsv --device-memory 10", "--device-memory");

    let saved = Checkpoint::open(shell.scratch.path("m")).unwrap();
    let mut writer = Writer::open(shell.scratch.path("base")).unwrap();
    writer.set_metadata(saved.metadata().clone());
    let base = Save::Base(Serving::default());
    let rows = writer.save_as(stream, &mut saved.load_table(stream).unwrap(), base).unwrap().rows;
    shell.refuses("train --data log.tsv --resume base", "base or delta");
    shell.refuses("train --data log.tsv --save base", "another writer");
    // One row is the bias.
    assert_eq!(shell.json("eval --model base --data log.tsv")["keys"], rows - 1);
}

/// A limit on the size of files fails a write as a full disk does.
#[test]
#[cfg_attr(not(unix), ignore = "needs ulimit")]
fn a_failed_write_leaves_the_previous_checkpoint() {
    let shell = Shell::new("cpu");
    let before = shell.json("train --data log.tsv --save m");
    let list = |folder: &Path| fs::read_dir(folder).unwrap().count();
    let files = list(&shell.scratch.path("m"));
    let train = shell.command("train --data log.tsv --resume m --save m");
    let mut limited = after(r#"trap "" XFSZ; ulimit -f 64"#, &train);
    assert_refused(&mut limited, "cannot save the model");
    assert_eq!(list(&shell.scratch.path("m")), files);
    assert_eq!(shell.json("eval --model m --data log.tsv")["digest"], before["digest"]);
}
