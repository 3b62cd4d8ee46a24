//! `warpstore sample`.

use std::process::Output;

use serde_json::{Value, json};
use warpstore::Stream;

use crate::command::{Shell, device_flag, mpirun, streams, warpstore};
use crate::files::Scratch;
use crate::support::Rng;

const EDGES: &str = "a,b,w\n1,2,1\n1,3,0\n2,2,1\n4,1,1\n";

fn run(stream: &Stream, edges: &str, options: &str) -> Output {
    let scratch = Scratch::new();
    let mut command = warpstore("sample");
    command.arg("--edges").arg(scratch.write("edges.csv", edges));
    command.args(["--device", device_flag(stream)]).args(options.split(' ')).output().unwrap()
}

fn sample(stream: &Stream, edges: &str, options: &str) -> Value {
    let Output { stdout, stderr, .. } = run(stream, edges, &format!("--json {options}"));
    serde_json::from_slice(&stdout).unwrap_or_else(|_| panic!("{}", stderr.escape_ascii()))
}

fn the_command_prints_a_mini_batch(stream: &Stream) {
    let sample = |options| sample(stream, EDGES, options);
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

macro_rules! built_in {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_bytes!(concat!("../../cases/edges/", $name)))),+]
    };
}

const FILES: &[(&str, &[u8])] = built_in![
    "adjacency.txt",
    "bipartite.konect",
    "both_directions.txt",
    "counted_edges.txt",
    "dst_src.csv",
    "edge_id_first.csv",
    "first_row_multiline.csv",
    "float_ids.csv",
    "from_to_apart.csv",
    "mixed_names.csv",
    "named_columns.csv",
    "negative_ids.txt",
    "one_percent.mtx",
    "pandas_index_default.csv",
    "r_write_table.txt",
    "ratings_colons.dat",
    "stray_quotes.tsv",
    "string_ids.tsv",
    "symmetric.konect",
    "symmetric.mtx",
    "timed_edges.txt",
    "triples.csv",
    "user_item.csv",
];

/// A folder with the files of `tests/cases/edges`.
fn cases() -> Shell {
    let shell = Shell::empty("cpu");
    FILES.iter().for_each(|(name, contents)| _ = shell.scratch.write(name, contents));
    shell
}

fn each_case_gives_its_neighbours(stream: &Stream) {
    let shell = cases();
    for (file, flags, expected) in [
        ("edge_id_first.csv", "1", "1: 5 6"),
        ("triples.csv", "1", "1: 5 6"),
        ("dst_src.csv", "10", "10: 20 30"),
        ("from_to_apart.csv", "10", "10: 20 30"),
        ("r_write_table.txt", "10", "10: 20 30"),
        ("named_columns.csv", "1 --columns user_id,item_id", "1: 5 6"),
        ("pandas_index_default.csv", "10", "10: 20 30"),
        ("first_row_multiline.csv", "10", "10: 20 30"),
        ("float_ids.csv", "1", "1: 2 3"),
        ("ratings_colons.dat", "1", "1: 20 21"),
        ("counted_edges.txt", "1", "1: 5 6"),
        ("mixed_names.csv", "alice,10 --ids text", "alice: bob\n  10: 20"),
        ("string_ids.tsv", "ant --ids text", "ant: bee cat"),
        ("negative_ids.txt", "-1,2 --ids text", "-1: 2\n  2: -7"),
        ("stray_quotes.tsv", "10 --quotes none", "10: 20 30 40 50 60"),
        ("symmetric.mtx", "2", "2: 1 4"),
        ("one_percent.mtx", "2", "2: 1 4"),
        ("symmetric.konect", "2", "2: 1"),
        ("both_directions.txt", "1 --undirected", "1: 2 3"),
        ("bipartite.konect", "1", "source 1: target 2"),
        ("bipartite.konect", "1 --reverse", "target 1: source 2"),
        ("user_item.csv", "0 --columns user_id,item_id --bipartite", "source 0: target 0 1"),
        ("user_item.csv", "0 --bipartite --time timestamp --before 2", "source 0: target 0"),
        ("timed_edges.txt", "1 --time 3 --before 250", "1: 2 3"),
    ] {
        let device = device_flag(stream);
        let line = format!("sample --device {device} --edges {file} --fanouts all --nodes {flags}");
        let printed = shell.text(&line);
        assert!(printed.ends_with(&format!(" edges\n  {expected}\n")), "{line}: {printed}");
    }
}

#[test]
fn a_case_that_is_in_doubt_is_refused_with_advice() {
    let shell = cases();
    for (flags, place, advice) in [
        ("named_columns.csv", "named_columns.csv, line 1", "--columns user_id,item_id"),
        ("mixed_names.csv", "mixed_names.csv, line 1", "--ids text"),
        ("negative_ids.txt", "negative_ids.txt, line 1", "--ids text"),
        ("stray_quotes.tsv", "stray_quotes.tsv, line 2", "--quotes none"),
        ("adjacency.txt", "adjacency.txt, line 2", "the lines differ in length"),
        ("string_ids.tsv --nodes ant", "--nodes has ant", "--ids text"),
        ("timed_edges.txt --before 250", "required", "--time"),
        ("timed_edges.txt --time 3 --before 2024-01-31", "--before", "must be a number"),
    ] {
        let message =
            shell.refuses(&format!("sample --nodes 1 --fanouts 1 --edges {flags}"), place);
        assert!(message.contains(advice), "{message}");
    }
}

fn the_sides_of_a_bipartite_graph_stay_apart(stream: &Stream) {
    let hop = json!({ "src": [1], "dst": [0] });
    assert_eq!(
        sample(stream, "% bip unweighted\n% 3 2 3\n1 2\n2 1\n2 3\n", "--nodes 1 --fanouts all,all"),
        json!({ "nodes": [1, 2], "types": ["source", "target"], "hops": [hop, hop] })
    );
    let flags = "--ids text --bipartite --undirected --nodes ann --fanouts 5,5";
    assert_eq!(
        sample(stream, "user,item\nann,hat\nbob,hat\n", flags),
        json!({
            "nodes": ["ann", "bob", "hat"],
            "types": ["source", "source", "target"],
            "hops": [{ "src": [2], "dst": [0] }, { "src": [2, 0, 1], "dst": [0, 2, 2] }],
        })
    );
}

fn no_hop_takes_a_later_edge(stream: &Stream) {
    let edges =
        "a,b,day\n1,2,2024-01-03\n1,3,2024-01-01\n2,4,2024-01-05\n2,5,2024-01-02\n1,6,2024-01-09\n";
    let nodes =
        |flags| sample(stream, edges, &format!("--nodes 1 --time day {flags}"))["nodes"].take();
    assert_eq!(nodes("--fanouts all,all --before 2024-01-05"), json!([1, 3, 2, 5]));
    assert_eq!(nodes("--fanouts 1,1 --before 2024-01-05T00:00:01 --latest"), json!([1, 2, 4]));
    assert_eq!(nodes("--fanouts 1 --latest"), json!([1, 6]));
}

fn text_ids_are_printed_safely(stream: &Stream) {
    let edges = "src\tdst\na,b\tc d\na,b\t\u{1b}[2Jé\na,b\té\n";
    let Output { stdout, stderr, .. } =
        run(stream, edges, "--ids text --nodes a,b --nodes x --fanouts 9");
    let printed = String::from_utf8(stdout).unwrap();
    assert!(printed.ends_with("  a,b: \"c d\" \"\\u{1b}[2Jé\" é\n"), "{printed}");
    assert_eq!(stderr, b"warning: node x is not in the graph\n");
    let nodes = &sample(stream, edges, "--ids text --nodes x,a,y,x --fanouts 9")["nodes"];
    assert_eq!(nodes, &json!(["x", "a", "y"]));
}

#[test]
#[cfg_attr(not(mpirun), ignore = "needs Open MPI")]
fn ranks_that_each_read_a_part_print_what_one_process_does() {
    let (shell, mut rng) = (Shell::empty("cpu"), Rng::new(3));
    let edges = (0..400).map(|time| format!("{} {} {time}\n", rng.below(60), rng.below(90)));
    shell.scratch.write("edges", edges.collect::<String>());
    for flags in ["--undirected", "--ids text --bipartite --undirected --time 3 --before 300"] {
        let line =
            format!("sample --device cpu --edges edges --nodes 1,2,3,777 --fanouts 3,2 {flags}");
        let [printed, said] = streams(&mut mpirun(2, &shell.command(&line)));
        assert_eq!(printed, shell.text(&line));
        assert_eq!(said.matches("777 is not in the graph\n").count(), 1, "{said}");
    }
}

on_cpu_and_gpu!(
    the_command_prints_a_mini_batch,
    the_command_explains_itself,
    each_case_gives_its_neighbours,
    the_sides_of_a_bipartite_graph_stay_apart,
    no_hop_takes_a_later_edge,
    text_ids_are_printed_safely
);
