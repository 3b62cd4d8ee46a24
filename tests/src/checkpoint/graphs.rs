//! Graphs.

use std::fs;

use serde_json::json;
use warpstore::Stream;
use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::graph::{Csr, EdgeList, EdgeSet, GraphTable, HostGraph, Sampling, TextIds};

use super::{manifest, parts, write_manifest};
use crate::command::Shell;
use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::{assert_error, configs, trained};

on_cpu_and_gpu!(a_loaded_graph_gives_the_same_samples);

fn round_trip(scratch: &Scratch, graph: &HostGraph) -> HostGraph {
    Writer::open(scratch.path("graph")).unwrap().save_graph(graph).unwrap();
    let loaded = Checkpoint::open(scratch.path("graph")).unwrap().load_graph().unwrap();
    assert_eq!(loaded.schema(), graph.schema());
    for node_type in 0..graph.schema().node_types().len() {
        assert_eq!(loaded.nodes_of(node_type).unwrap(), graph.nodes_of(node_type).unwrap());
    }
    for edge_type in 0..graph.edge_types().len() {
        assert!(loaded.to_csr(edge_type).unwrap() == graph.to_csr(edge_type).unwrap());
        assert!(loaded.times(edge_type).unwrap() == graph.times(edge_type).unwrap());
    }
    loaded
}

fn a_loaded_graph_gives_the_same_samples(stream: &Stream) {
    let (scratch, mut rng, max) = (Scratch::new(), Rng::new(5), u64::MAX);
    let ids = [0, 1, 1 << 63, max - 3, max - 2, max - 1, max];
    let mut buys = EdgeList::from_pairs((0..200).map(|_| (ids[rng.below(7)], ids[rng.below(7)])));
    buys.weights = Some((0..200).map(|_| rng.below(4) as f32).collect());
    buys.edge_ids = Some((0..200).map(|_| rng.next()).collect());
    // Node 42 is only a neighbour.
    let cites = Csr { offsets: vec![0, 2], neighbors: vec![42, 0], ..Csr::default() };
    let none = EdgeList { weights: Some(vec![]), ..EdgeList::default() };
    let types = [("buys", (&buys).into()), ("cites", (&cites).into()), ("none", (&none).into())];
    let table = GraphTable::new(stream, &HostGraph::with_edge_types(&types).unwrap()).unwrap();
    let loaded = round_trip(&scratch, &table.to_host(stream).unwrap());
    let samples = [table, GraphTable::new(stream, &loaded).unwrap()].map(|table| {
        let sample = table.sample_neighbors(stream, 0, &ids, 5, Sampling::new(3)).unwrap();
        sample.neighbors.to_vec(stream).unwrap()
    });
    assert_eq!((samples[0].len(), &samples[0]), (35, &samples[1]));

    let (saved, table) =
        (Checkpoint::open(scratch.path("graph")), trained(stream, &configs()[0], 1));
    assert_error(saved.unwrap().load_table(stream), "holds a graph");
    assert_error(
        Writer::open(scratch.path("graph")).unwrap().save(stream, &table),
        "holds a graph",
    );
}

#[test]
fn empty_and_large_graphs_survive() {
    let (scratch, len) = (Scratch::new(), 4_500_000);
    round_trip(&scratch, &HostGraph::new(&EdgeList::default()).unwrap());
    let neighbors = (0..len).map(|edge| edge % 2).collect();
    let edge_ids = Some((0..len).collect());
    let csr = Csr { offsets: vec![0, 3, len], neighbors, edge_ids, ..Csr::default() };
    round_trip(&scratch, &HostGraph::new(&csr).unwrap());
    assert!(Checkpoint::open(scratch.path("graph")).unwrap().layers()[0].files > 1);
}

fn shop() -> HostGraph {
    let mut buys = EdgeList::from_pairs([(7, 2), (u64::MAX, 0), (7, 0)]);
    (buys.weights, buys.edge_ids) = (Some(vec![0.5, 0.0, 2.0]), Some(vec![70, 71, 72]));
    let (times, none) = ([i64::MAX, -1, i64::MIN], EdgeList::default());
    let graph = HostGraph::builder()
        .nodes("user", &[9])
        .text_nodes("item", TextIds::from_iter(["tea", "", "größe\n\0", "unsold"]))
        .text_nodes("tag", TextIds::default())
        .edges(EdgeSet::new("buys", "user", "item", &buys).times(&times).with_reverse("sold"))
        .edges(EdgeSet::new("has", "item", "tag", &none).times(&[]));
    graph.build().unwrap()
}

#[test]
fn types_texts_and_times_survive_as_version_2() {
    let (scratch, list) = (Scratch::new(), EdgeList::from_pairs([(0, 1)]));
    let one = |name| EdgeSet::new("edge", name, name, &list);
    let long = TextIds::from_iter(["é".repeat(16 << 20), "b".to_owned()]);
    let graphs = [
        (HostGraph::builder().nodes("node", &[5]).edges(one("node")), 1),
        (HostGraph::builder().nodes("node", &[]).edges(one("node").times(&[3])), 2),
        (HostGraph::builder().nodes("user", &[]).edges(one("user")), 2),
        (HostGraph::builder().nodes("node", &[]).nodes("other", &[]), 2),
        (HostGraph::builder().text_nodes("node", long).edges(one("node")), 2),
    ];
    let graphs = graphs.map(|(graph, version)| (graph.build().unwrap(), version));
    for (graph, version) in graphs.into_iter().chain([(shop(), 2)]) {
        round_trip(&scratch, &graph);
        assert_eq!(manifest(scratch.path("graph"))["version"], version);
    }
}

#[test]
fn an_untyped_graph_is_written_as_the_release_wrote_it() {
    let kept = kept!("v1-graph": "manifest.json", "part-4da33e1e7c730b62-000-00000.safetensors");
    let scratch = Scratch::new();
    round_trip(&scratch, &Checkpoint::open(kept.path("")).unwrap().load_graph().unwrap());
    let [old, new] = [kept.path(""), scratch.path("graph")].map(|folder| {
        let (saved, part) = (manifest(&folder), fs::read(&parts(&folder)[0]).unwrap());
        (saved["version"].clone(), saved["checkpoint"]["contents"].clone(), part)
    });
    assert_eq!(new, old);
}

#[test]
fn a_manifest_that_does_not_fit_its_graph_is_refused() {
    let scratch = Scratch::new();
    round_trip(&scratch, &shop());
    let (folder, original) = (scratch.path("graph"), manifest(scratch.path("graph")));
    let graph = |field| format!("/checkpoint/contents/graph/{field}");
    let cases = [
        ("/version".to_owned(), json!(1), "version 1 has no node types"),
        ("/version".to_owned(), json!(3), "format version 3"),
        (graph("node_types/0/nodes"), json!(u64::MAX), "list of ids has length 3"),
        (graph("node_types/0/has_texts"), json!(true), "list of offsets has length 0"),
        (graph("node_types/0/name"), json!("item"), "`item` is given twice"),
        (graph("node_types"), json!([]), "ends has length 3"),
        (graph("edge_ends"), json!([]), "ends has length 0"),
        (graph("edge_ends/0/1"), json!(3), "it is 3, but the graph has 3"),
        (graph("edge_ends/0/1"), json!(2), "not in the list of ids"),
    ];
    for (pointer, value, cause) in cases {
        let mut edited = original.clone();
        *edited.pointer_mut(&pointer).unwrap() = value;
        write_manifest(&folder, edited);
        assert_error(Checkpoint::open(&folder).and_then(|saved| saved.load_graph()), cause);
    }
}

#[test]
fn inspect_shows_the_node_types() {
    let shell = Shell::empty("cpu");
    round_trip(&shell.scratch, &shop());
    let expected = "kind        graph
nodes       7
node types  user, item, tag
node counts 3, 4, 0
text ids    item, tag
edges       6
edge types  buys, sold, has
edge ends   user to item, item to user, item to tag
";
    assert_eq!(shell.text("inspect graph")[..expected.len()], *expected);
    assert_eq!(shell.json("inspect graph")["node_counts"], json!([3, 4, 0]));
}
