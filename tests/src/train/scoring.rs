//! `predict --id`, the share of unseen keys, and the rows that `eval --holdout` takes.

use warpstore::Stream;

use super::cases::with_logs;
use super::clicks;
use crate::command::{Shell, device_flag, outcome};

on_cpu_and_gpu!(unseen_keys_are_counted, eval_holds_out_the_rows_that_a_shuffled_run_did);

/// A shell whose `m` knows two users and two items.
fn trained(device: &'static str) -> Shell {
    let shell = Shell::empty(device);
    shell.scratch.write("a.csv", "label,user,item\n".to_owned() + &"1,ann,x\n0,bob,y\n".repeat(20));
    shell.json("train --data a.csv --save m");
    shell
}

#[test]
fn an_id_is_copied_as_a_cell_that_no_spreadsheet_runs() {
    let shell = trained("cpu");
    let cases = [
        ("plain", "plain"),
        ("007", "007"),
        ("1.50", "1.50"),
        ("18446744073709551616", "18446744073709551616"),
        ("a|b", "a|b"),
        ("é", "é"),
        ("", ""),
        ("-7", "-7"),
        ("+Ab3=", "+Ab3="),
        (r#""a,b""#, r#""a,b""#),
        (r#""say ""hi""""#, r#""say ""hi""""#),
        ("\"two\nlines\"", "\"two\nlines\""),
        ("a;b", r#""a;b""#),
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("-2+A1!B2", "'-2+A1!B2"),
        (r#""=SUM(1,2)""#, r#""'=SUM(1,2)""#),
    ];
    let rows = cases.map(|(id, _)| format!("ann,{id},x\n")).concat();
    shell.scratch.write("b.csv", format!("user,request,item\n{rows}"));
    let predict = "predict --model m --data b.csv";
    let probability = shell.text(predict).lines().next().unwrap().to_owned();
    let expected = cases.map(|(_, id)| format!("{id},{probability}\n")).concat();
    for flags in ["", "--batch-size 3"] {
        assert_eq!(shell.text(&format!("{predict} --id request {flags}")), expected);
    }
    shell.refuses(&format!("{predict} --id typo"), "no column `typo`");
}

#[test]
fn an_id_may_be_a_column_of_the_model_or_of_parquet() {
    let shell = with_logs("cpu");
    for (data, id, expected) in [
        ("price.csv", "user", ["u4", "u14", "u3"]),
        ("price.csv", "price", ["25.51", "65.16", "2.83"]),
        ("lists.parquet", "city", ["", "c1", "c2"]),
        ("lists.parquet", "label", ["0", "1", "0"]),
    ] {
        shell.json(&format!("train --data {data} --save m --overwrite"));
        let predict = format!("predict --model m --data {data}");
        let printed = shell.text(&format!("{predict} --id {id}"));
        let (ids, rest): (Vec<_>, Vec<_>) =
            printed.lines().map(|line| line.split_once(',').unwrap()).unzip();
        assert_eq!(ids[..3], expected);
        assert!(shell.text(&predict).lines().eq(rest), "{data} --id {id}");
    }
    shell.json("train --data libsvm.txt --save terms");
    shell.refuses("predict --model terms --data libsvm.txt --id 3", "--id needs a table");
}

fn unseen_keys_are_counted(stream: &Stream) {
    let shell = trained(device_flag(stream));
    for (rows, share, shown) in [
        ("1,ann,x\n0,bob,y\n", 0.0, "0.0%"),
        ("1,ann,x\n0,eve,y\n", 0.25, "25.0%"),
        ("1,eve,x\n0,eve,z\n", 0.75, "75.0%"),
        ("1,x,ann\n0,y,bob\n", 1.0, "100.0%"),
    ] {
        shell.scratch.write("b.csv", format!("label,user,item\n{rows}"));
        let sentence = format!(" {shown} of the rows' keys are new to the model");
        for flags in ["", "--batch-size 1", "--shards 3", "--device-memory 1MB"] {
            let inputs = format!("--model m --data b.csv {flags}");
            let report = shell.json(&format!("eval {inputs}"));
            assert_eq!(report["unseen_key_share"], share, "{rows} {flags}");
            let said = shell.said(&format!("predict {inputs}"));
            assert!(said.contains(&sentence), "{rows} {flags}: {said}");
        }
        assert!(shell.text("eval --model m --data b.csv").contains(&sentence), "{rows}");
    }
}

fn eval_holds_out_the_rows_that_a_shuffled_run_did(stream: &Stream) {
    let shell = Shell::empty(device_flag(stream));
    shell.scratch.write("a.csv", clicks(1, 500));
    let eval = "eval --model m --data a.csv --holdout 0.3";
    for (flags, is_scattered) in
        [("--shuffle --seed 7", true), ("--resume m", true), ("--resume m --no-shuffle", false)]
    {
        let trained = shell.json(&format!("train --data a.csv --holdout 0.3 --save m {flags}"));
        let scored = shell.json(eval);
        assert_eq!(outcome(&scored), outcome(&trained), "{flags}");
        assert_eq!(scored["scored_rows"], 150);
        assert_eq!(shell.said(eval).contains("scattered"), is_scattered, "{flags}");
    }
}
