//! `warpstore sample`.

use std::process::Output;

use serde_json::{Value, json};
use warpstore::Stream;

use crate::command::{device_flag, warpstore};
use crate::files::Scratch;

const EDGES: &str = "a,b,w\n1,2,1\n1,3,0\n2,2,1\n4,1,1\n";

fn run(stream: &Stream, edges: &str, options: &str) -> Output {
    let scratch = Scratch::new();
    let mut command = warpstore("sample");
    command.arg("--edges").arg(scratch.write("edges.csv", edges));
    command.args(["--device", device_flag(stream)]).args(options.split(' ')).output().unwrap()
}

fn the_command_prints_a_mini_batch(stream: &Stream) {
    let sample = |options: &str| -> Value {
        serde_json::from_slice(&run(stream, EDGES, &format!("--json {options}")).stdout).unwrap()
    };
    let hops = json!([{ "src": [1, 2], "dst": [0, 0] }, { "src": [1, 2, 1], "dst": [0, 0, 1] }]);
    assert_eq!(sample("--nodes 1,1 --fanouts -1,all"), json!({ "nodes": [1, 2, 3], "hops": hops }));
    assert_eq!(sample("--nodes 1 --fanouts 5 --reverse")["nodes"], json!([1, 4]));
    assert_eq!(sample("--nodes 1 --fanouts 5 --weights w")["nodes"], json!([1, 2]));
    assert_eq!(sample("--nodes 2 --fanouts 5 --undirected")["hops"][0]["src"], json!([1, 0]));
}

fn the_command_explains_itself(stream: &Stream) {
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let unknown = run(stream, EDGES, "--nodes 1,9 --fanouts 5");
    assert_eq!(
        text(unknown.stdout),
        "graph: 4 nodes, 4 edges\nsample: 4 nodes\nhop 1: 2 edges\n  1: 2 3\n"
    );
    assert_eq!(text(unknown.stderr), "warning: node 9 is not in the graph\n");
    let bad = run(stream, "1 2\n3 x\n", "--nodes 1 --fanouts 5 --json");
    assert!(!bad.status.success() && bad.stdout.is_empty());
    assert!(text(bad.stderr).contains("edges.csv, line 2: `x` is not a node id"));
}

on_cpu_and_gpu!(the_command_prints_a_mini_batch, the_command_explains_itself);
