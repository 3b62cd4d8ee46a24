//! What `--data` takes, and what a run says about how it reads it.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use serde_json::Value;
use warpstore::Stream;

use super::cases::with_logs;
use super::clicks;
use crate::command::{Shell, assert_refused, device_flag, outcome, streams};
use crate::files::gzip;

on_cpu_and_gpu!(generated_parquet_trains_as_its_text_does);

/// The lines about the data, with which a run starts.
fn description(shell: &Shell, line: &str) -> Vec<String> {
    let said = shell.said(line);
    let lines = said.lines().enumerate().take_while(|(at, line)| *at == 0 || line.starts_with(' '));
    lines.map(|(_, line)| line.trim().to_owned()).collect()
}

#[test]
fn a_run_starts_by_saying_how_it_reads_each_column() {
    let shell = with_logs("cpu");
    let rows = "0,1,ann,a|b,2.5,30,x\n1,0,bob,c,0.25,70,y\n".repeat(5);
    shell.scratch.write("a.csv", "Unnamed: 0,label,user,tags,price,age,note\n".to_owned() + &rows);
    shell.scratch.write("b.tsv", "label\t\x1b[2Ja\n1\tx\n0\ty\n");
    let table = "Reading a.csv: text with commas, 10 rows.; label: label";
    let cases = [
        (
            "a.csv",
            format!(
                "{table}; categorical: user, age, note; bags: tags; numeric: price; \
                 left out: Unnamed: 0"
            ),
        ),
        (
            "a.csv --categorical tags,price --numeric age --ignore note",
            format!(
                "{table}; categorical: user, tags, price; numeric: age; left out: Unnamed: 0, note"
            ),
        ),
    ];
    let others = [
        (
            "b.tsv b.tsv",
            "Reading b.tsv and 1 more: text with tabs, 4 rows.; label: label; categorical:  [2Ja",
        ),
        (
            "ratings.csv --label rating --threshold 4",
            "Reading ratings.csv: text with commas, 20 rows.; \
             label: rating, as 1 if it is 4 or more; categorical: user, item",
        ),
        (
            "headerless.csv --no-header",
            "Reading headerless.csv: text with commas, 6 rows.; label: 1; categorical: 2, 3",
        ),
        (
            "lists.parquet",
            "Reading lists.parquet: Parquet, 20 rows.; label: label; categorical: city; bags: tags",
        ),
        (
            "libsvm.txt",
            "Reading libsvm.txt: libsvm, libFM or libffm, 20 rows.; label: label; bags: features",
        ),
    ];
    for (data, expected) in cases.into_iter().chain(others.map(|(data, it)| (data, it.to_owned())))
    {
        assert_eq!(description(&shell, &format!("train --data {data}")).join("; "), expected);
    }
}

#[test]
fn ids_and_amounts_get_advice_until_a_flag_settles_them() {
    let shell = Shell::empty("cpu");
    let rows = (0..200).map(|row| format!("{},r{row},{}\n", row % 2, row % 60));
    shell.scratch.write("a.csv", "label,request,age\n".to_owned() + &String::from_iter(rows));
    let advice = ["categories in age; name any amounts in --numeric", "in request; name ids in"];
    for (flags, expected) in [
        ("", [true, true]),
        ("--numeric age", [false, true]),
        ("--ignore request", [true, false]),
        ("--categorical age,request", [false, false]),
    ] {
        let said = shell.said(&format!("train --data a.csv {flags}"));
        assert_eq!(advice.map(|it| said.contains(it)), expected, "{said}");
    }
}

#[test]
fn a_column_that_is_new_to_a_model_is_named_and_left_out() {
    let shell = Shell::empty("cpu");
    shell.scratch.write("old.csv", "label,user\n".to_owned() + &"1,ann\n0,bob\n".repeat(10));
    shell
        .scratch
        .write("new.csv", "city,label,user\n".to_owned() + &"x,1,ann\ny,0,bob\n".repeat(10));
    shell.json("train --data old.csv --save m");
    for command in ["train --resume m", "eval --model m", "predict --model m"] {
        let lines = description(&shell, &format!("{command} --data new.csv"));
        assert_eq!(lines.last().unwrap(), "left out, new to the model: city", "{command}");
    }
    let resumed = |data| outcome(&shell.json(&format!("train --resume m --data {data}")));
    assert_eq!(resumed("new.csv"), resumed("old.csv"));
}

/// Runs a command whose standard input is a pipe with these contents.
fn piped(shell: &Shell, line: &str, contents: &[u8]) -> String {
    let mut command = shell.command(line);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(contents).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn standard_input_is_read_as_a_file_is() {
    let shell = with_logs("cpu");
    shell.scratch.write("a.csv.gz", gzip(clicks(1, 300)));
    for data in ["price.csv", "a.csv.gz", "lists.parquet", "libsvm.txt"] {
        let contents = fs::read(shell.scratch.path(data)).unwrap();
        let train = "train --epochs 2 --holdout 0.2 --json --data";
        let printed = piped(&shell, &format!("{train} - --save m --overwrite"), &contents);
        let report: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
        let from_file = shell.json(&format!("train --epochs 2 --data {data}"));
        assert_eq!(outcome(&report), outcome(&from_file), "{data}");
        let predicted = shell.text(&format!("predict --model m --data {data}"));
        assert_eq!(piped(&shell, "predict --model m --data -", &contents), predicted, "{data}");
    }
}

#[test]
fn errors_name_standard_input() {
    let shell = Shell::empty("cpu");
    let given = |text| File::open(shell.scratch.write("given", text)).unwrap();
    let train = || shell.command("train --data -");
    let [_, said] = streams(train().stdin(given("label,a\n1,x\n0,y\n")));
    assert!(said.starts_with("Reading standard input: "), "{said}");
    assert_refused(train().stdin(given("label,a\n1,x\n0\n")), "standard input, line 3");
    assert_refused(train().stdin(given("")), "standard input: the file is empty");
}

#[test]
fn a_folder_stands_for_its_data_files_in_the_order_of_their_numbers() {
    let shell = Shell::empty("cpu");
    for folder in ["logs/day=1", "logs/day=2", "logs/_temporary", "bare"] {
        fs::create_dir_all(shell.scratch.path(folder)).unwrap();
    }
    let parts = ["logs/day=1/part-2.csv", "logs/day=1/part-10.csv.gz", "logs/day=2/part-1.csv"];
    for (seed, name) in (0..).zip(parts) {
        let text = clicks(seed, 50).into_bytes();
        shell.scratch.write(name, if name.ends_with(".gz") { gzip(text) } else { text });
    }
    for name in
        ["logs/_SUCCESS", "logs/day=1/.part-2.csv.crc", "logs/_temporary/0", "bare/_SUCCESS"]
    {
        shell.scratch.write(name, "no data");
    }
    shell.scratch.write("logs/day=2/part-0.csv", "");
    let run = |data: &str| outcome(&shell.json(&format!("train --data {data}")));
    assert_eq!(run("logs"), run(&parts.join(" ")));
    assert_eq!(run("logs")[0], 150);
    shell.refuses("train --data bare", "bare: the folder has no data");
    shell.scratch.write("logs/day=2/part-3.csv", "label,user,item\n1,u1\n");
    shell.refuses("train --data logs", "part-3.csv, line 2");
}

fn generated_parquet_trains_as_its_text_does(stream: &Stream) {
    let shell = Shell::new(device_flag(stream));
    shell.text("generate --out log.parquet --rows 2000");
    assert!(fs::read(shell.scratch.path("log.parquet")).unwrap().starts_with(b"PAR1"));
    for flags in ["", "--shuffle"] {
        let run = |data| shell.json(&format!("train --data {data} --batch-size 100 {flags}"));
        assert_eq!(outcome(&run("log.parquet")), outcome(&run("log.tsv")), "{flags}");
    }
}
