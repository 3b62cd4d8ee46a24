//! Graphs.

use warpstore::Stream;
use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::graph::{Csr, EdgeList, GraphTable, HostGraph, Sampling};

use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::{assert_error, configs, trained};

on_cpu_and_gpu!(a_loaded_graph_gives_the_same_samples);

fn round_trip(scratch: &Scratch, graph: &HostGraph) -> HostGraph {
    Writer::open(scratch.path("graph")).unwrap().save_graph(graph).unwrap();
    let loaded = Checkpoint::open(scratch.path("graph")).unwrap().load_graph().unwrap();
    assert_eq!(loaded.nodes(), graph.nodes());
    assert!(loaded.edge_types().eq(graph.edge_types()));
    for edge_type in 0..graph.edge_types().len() {
        assert!(loaded.to_csr(edge_type).unwrap() == graph.to_csr(edge_type).unwrap());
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
