//! `train --save`, `--resume` and `--device-memory`, and the commands that read a saved model.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::embedding::Serving;
use warpstore::{Device, Stream};

use crate::command::{assert_refused, device_flag, json, warpstore};
use crate::files::Scratch;

on_cpu_and_gpu!(
    a_resumed_run_equals_a_straight_one,
    passes_give_the_unlimited_digest,
    eval_and_predict_read_the_models_columns,
    paddle_text_keeps_the_model,
);

/// Runs commands in a folder that has `log.tsv`, in Criteo's layout.
struct Shell {
    scratch: Scratch,
    device: &'static str,
}

impl Shell {
    fn new(device: &'static str) -> Self {
        let shell = Self { scratch: Scratch::new(), device };
        shell.text("generate --out log.tsv --rows 2000");
        shell
    }

    fn command(&self, line: &str) -> Command {
        let (name, flags) = line.split_once(' ').unwrap();
        let mut command = warpstore(name);
        command.current_dir(self.scratch.path("")).args(flags.split(' '));
        if ["train", "eval", "predict"].contains(&name) {
            command.args(["--device", self.device]);
        }
        command
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        json(&mut self.command(line))
    }

    #[track_caller]
    fn text(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        assert_refused(&mut self.command(line), cause);
    }
}

fn outcome(report: &Value) -> [&Value; 5] {
    ["digest", "keys", "auc", "log_loss", "rows"].map(|field| &report[field])
}

fn a_resumed_run_equals_a_straight_one(stream: &Stream) {
    let shell = Shell::new(device_flag(stream));
    let train = "train --data log.tsv --batch-size 256 --holdout 0.1 --precision bf16 --ignore C3";
    let straight = shell.json(&format!("{train} --epochs 3"));
    shell.json(&format!("{train} --epochs 2 --save m --save-every 1"));
    let resumed = shell.json("train --data log.tsv --resume m --save m");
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
        let train = format!("train --data log.tsv --batch-size {batch}");
        let unlimited = shell.json(&format!("{train} --epochs 2"));
        let tenth = format!("--device-memory {}", unlimited["keys"].as_u64().unwrap() * 112 / 10);
        shell.json(&format!("{train} {tenth} --save m"));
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
    assert!((loss - scored["log_loss"].as_f64().unwrap()).abs() < 1e-4 && p[2..] == [0.5], "{p:?}");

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
        let trained = shell.json(&format!("train --data {data} --batch-size 50 --save m"));
        shell.text(&format!("export --model m --out {data}.out --files 3"));
        shell.text(&format!("import --from {data}.out --out back{like}"));
        let scored = shell.json(&format!("eval --model back --data {data} --holdout 0.2"));
        assert_eq!(outcome(&scored), outcome(&trained));
    }
    assert_eq!(shell.json("train --data slots.txt --resume back")["keys"], 5);
    shell.refuses("eval --model back --data log.tsv", "--like");
    shell.refuses("export --model m --out back", "not empty");
    shell.refuses("import --from slots.txt.out --out back --optimizer adam", "optimizer");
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
    assert_eq!(shell.json("eval --model base --data log.tsv")["keys"], rows);
}

/// A limit on the size of files fails a write as a full disk does.
#[test]
#[cfg_attr(not(unix), ignore = "needs ulimit")]
fn a_failed_write_leaves_the_previous_checkpoint() {
    let shell = Shell::new("cpu");
    let before = shell.json("train --data log.tsv --save m");
    let list = |folder: &Path| fs::read_dir(folder).unwrap().count();
    let (files, train) = (list(&shell.scratch.path("m")), shell.command("train --data log.tsv"));
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap "" XFSZ; ulimit -f 64; exec "$@" --resume m --save m"#, "sh"]);
    limited.arg(train.get_program()).args(train.get_args()).current_dir(shell.scratch.path(""));
    assert_refused(&mut limited, "cannot save the model");
    assert_eq!(list(&shell.scratch.path("m")), files);
    assert_eq!(shell.json("eval --model m --data log.tsv")["digest"], before["digest"]);
}
