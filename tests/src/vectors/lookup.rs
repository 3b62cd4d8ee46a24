//! `warpstore lookup`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Output;

use serde_json::Value;
use warpstore::checkpoint::Checkpoint;
use warpstore::data::{Dataset, Holdout, Schema};

use super::{by_key, loaded, released_model, trained};
use crate::command::{Shell, streams};

/// Looks up `cells`, which are for each row of `data` those of its slots, and compares the keys with
/// a batch's and the numbers with a loaded table's.
fn assert_as_trained(shell: &Shell, model: &str, data: &str, cells: &[Vec<impl AsRef<OsStr>>]) {
    let saved = Checkpoint::open(shell.scratch.path(model)).unwrap();
    let schema: Schema =
        serde_json::from_value(saved.metadata()["model"]["schema"].clone()).unwrap();
    let dataset = Dataset::unlabelled(&[shell.scratch.path(data)], &schema).unwrap();
    let mut batches = dataset.batches(cells.len(), Holdout::NONE).unwrap();
    let (batch, rows) = (batches.next_batch().unwrap().unwrap(), by_key(&loaded(shell, model)));
    for (slot, column) in schema.slots.iter().enumerate() {
        let mut command = shell.command("lookup --json --model");
        command
            .args([model, "--column", &column.name, "--"])
            .args(cells.iter().map(|row| &row[slot]));
        let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let lines =
            Vec::from_iter(printed.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()));
        let keys = lines.iter().map(|line| line["key"].as_str().unwrap().parse::<u64>().unwrap());
        assert_eq!(Vec::from_iter(keys), batch.slot(slot), "{}", column.name);
        assert!(lines.iter().any(|line| line["found"] == true));
        for (line, &key) in lines.iter().zip(batch.slot(slot)) {
            let row = rows.get(&(saved.table().unwrap().config.slots[slot], key));
            let vector: Option<Vec<f32>> = serde_json::from_value(line["vector"].clone()).unwrap();
            assert_eq!(vector.as_deref(), row.map(|row| &row[3..]));
            assert_eq!(line["weight"].as_f64().map(|it| it as f32), row.map(|row| row[2]));
        }
    }
}

#[test]
fn a_cell_gets_the_key_that_training_gave_it() {
    let shell = Shell::empty("cpu");
    let rows = [
        "ann;260;1.5;a|b;0.5|2.5;1.10",
        " ann ;260.0;-3;|a|;|2.5;1.1",
        ";;;;;",
        "NA;-7;NaN;NULL|b;1.5;a|b",
        "e\u{301};1e+03;$12.50;TRUE;9.5|1.5|3.5;x",
        "2024-01-31T00:00:00Z;0;50%;b;?;=1",
    ];
    let labelled = rows
        .iter()
        .cycle()
        .take(1800)
        .enumerate()
        .map(|(at, row)| format!("{};{row}\n", at % 5 % 2));
    shell.scratch.write(
        "a.csv",
        "label;text;id;number;bag;numbers;stated\n".to_owned() + &String::from_iter(labelled),
    );
    shell.text("train --data a.csv --categorical stated --save m");
    assert_as_trained(&shell, "m", "a.csv", &rows.map(|row| row.split(';').collect()));
    shell.refuses("lookup --model m --column id 1,000", "add --decimal");
    let [grouped, plain] = ["--decimal point 1,000", "1000"]
        .map(|cell| shell.json(&format!("lookup --model m --column id {cell}"))["vector"].clone());
    assert_eq!(grouped, plain);

    shell.scratch.write("slots.txt", "1 1 2 5 6 2 0.5 1.5\n1 0 1 6 1 2.5\n".repeat(9));
    shell.text("train --data slots.txt --save slots");
    assert_as_trained(&shell, "slots", "slots.txt", &[vec!["5 6", "0.5 1.5"], vec!["6", "2.5"]]);
    shell.scratch.write("terms.svm", "1 3:1 10:0.5\n0 4:2\n");
    shell.text("train --data terms.svm --save terms");
    assert_as_trained(&shell, "terms", "terms.svm", &[vec!["3 10"], vec!["4"]]);
}

#[test]
fn a_released_model_keeps_its_own_keys() {
    let shell = released_model();
    let text = fs::read(shell.scratch.path("rows.csv")).unwrap();
    let lines = text.trim_ascii().split(|&byte| byte == b'\n').skip(1);
    let cells = lines.map(|line| line.split(|&byte| byte == b',').map(OsStr::from_bytes));
    // Its row numbers are a column, and its labels are not.
    let cells = cells.map(|row| row.enumerate().filter(|it| it.0 != 1).map(|it| it.1).collect());
    assert_as_trained(&shell, ".", "rows.csv", &Vec::from_iter(cells));
}

#[test]
fn an_unseen_value_is_named_and_stays_text() {
    let shell = trained();
    let mut command = shell.command("lookup --model m --column item i5");
    let [known, said] = streams(&mut command);
    let (header, line) = known.split_once('\n').unwrap();
    assert_eq!(
        (header, line.split([',', ' ']).count(), &*said),
        ("value,key,weight,vector", 11, "")
    );
    let Output { status, stdout, stderr } = command.args(["=A1,\"x", "\x1b[2J"]).output().unwrap();
    let [printed, said] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let rest = printed.strip_prefix(&known).unwrap();
    assert!(rest.starts_with("\"'=A1,\"\"x\",") && rest.ends_with(",,\n"), "{printed}");
    assert_eq!(said, "error: the model has never seen `=A1,\"x`, ` [2J`\n");
    assert_eq!(status.code(), Some(1));

    assert!(shell.said("lookup --model m --column user u100").contains("too rarely"));
    let key = line.split(',').nth(1).unwrap();
    assert_eq!(shell.json(&format!("lookup --model m --space 1 --keys {key}"))["found"], true);
    shell.refuses("lookup --model m i5", "--column (found: user, item, price, tags)");
    shell.refuses("lookup --model m --column price cheap", "is not a number");
}
