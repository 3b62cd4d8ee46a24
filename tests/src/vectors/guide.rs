//! Runs the shell commands of `docs/daily-loop.md`.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::command::{Shell, streams, warpstore};

const PAGE: &str = include_str!("../../../docs/daily-loop.md");

#[test]
fn the_guides_commands_do_what_it_says() {
    let blocks = PAGE.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let (shell, program) = (Shell::empty("cpu"), warpstore("train"));
    let program = Path::new(program.get_program()).canonicalize().unwrap();
    let script = format!("warpstore() {{ \"$PROGRAM\" \"$@\"; }}\n{}", String::from_iter(blocks));
    let mut sh = Command::new("sh");
    sh.args(["-euc", &script]).env("PROGRAM", program).current_dir(shell.scratch.path(""));
    let [printed, said] = streams(&mut sh);
    assert!(said.contains("already learned day 02") && printed.contains("value,key,"), "{said}");
    assert_eq!(shell.json("inspect model")["epochs"], 3);
    assert_eq!(shell.json("inspect served")["saves"], json!(["base", "delta", "delta"]));
    let [model, served] = ["model", "served --serve-as f32"]
        .map(|name| shell.text(&format!("predict --data day03 --model {name}")));
    assert!(model == served && shell.scratch.path("vectors.parquet").exists());
}
