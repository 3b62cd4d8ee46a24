//! A sharded graph against a single one.

use std::sync::Arc;

use warpstore::Stream;
use warpstore::cluster::ShardedGraph;
use warpstore::graph::{EdgeList, Excluded, Fanout, GraphTable, Hop, HostGraph, Method, Sampling};

use super::{clusters, direct};
use crate::support::Rng;

on_each_device!(shards_give_the_unsharded_samples);
on_cpu_and_gpu!(each_shard_holds_its_share_of_the_edges);

fn id(number: usize) -> u64 {
    (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Two edge types over scattered ids, with a hub, weights of which some are zero, and edge ids.
pub fn graph(edges: usize) -> Arc<HostGraph> {
    let rng = &mut Rng::new(4);
    let [a, b] = [edges, edges / 4].map(|len| {
        let node =
            |rng: &mut Rng, at: usize| id(if at.is_multiple_of(5) { 0 } else { rng.below(60) });
        let mut list = EdgeList::from_pairs((0..len).map(|at| (node(rng, at), id(rng.below(80)))));
        list.weights = Some((0..len).map(|_| rng.below(4) as f32).collect());
        list.edge_ids = Some((0..len).map(id).collect());
        list
    });
    Arc::new(HostGraph::with_edge_types(&[("a", (&a).into()), ("b", (&b).into())]).unwrap())
}

/// Makes every kind of call on a graph of either type, and returns every output.
macro_rules! exercise {
    ($table:expr, $stream:expr, $nodes:expr) => {{
        let (table, stream, nodes): (_, &Stream, &[u64]) = (&$table, $stream, $nodes);
        let mut seen: Vec<Vec<u64>> = Vec::new();
        macro_rules! see {
            ($buffer:expr) => {
                seen.push($buffer.to_vec(stream).unwrap().into_iter().map(|x| x as u64).collect())
            };
        }
        for method in [Method::Uniform, Method::WithReplacement, Method::Weighted] {
            let sampling = Sampling::new(5).method(method).with_edge_ids();
            for fanout in [Fanout::Count(3), Fanout::Count(40), Fanout::All] {
                let sample = table.sample_neighbors(stream, 0, nodes, fanout, sampling).unwrap();
                see!(sample.counts);
                see!(sample.neighbors);
                see!(sample.edge_ids.unwrap());
            }
            let (hub, hops) = ([id(0); 9], [Hop::new(4), Hop::per_type([0, 2])]);
            let others = Vec::from_iter((0..9).map(id));
            let excluded =
                Excluded { edge_type: 0, nodes: (&hub).into(), neighbors: (&others).into() };
            let batch = table.mini_batch_excluding(stream, nodes, &hops, &[excluded], sampling);
            let batch = batch.unwrap();
            see!(batch.nodes);
            for edges in batch.blocks.iter().flat_map(|block| &block.edges) {
                see!(edges.src);
                see!(edges.dst);
            }
        }
        let sampling = Sampling::new(6).device_only();
        see!(table.sample_neighbors_padded(stream, 1, nodes, 3, sampling).unwrap().neighbors);
        see!(table.k_hop(stream, 0, nodes, &[2.into(); 3], sampling).unwrap().edges.src);
        see!(table.random_walks(stream, nodes, &[0, 1, 0], sampling).unwrap().paths);
        see!(table.sample_negatives(stream, 1, nodes, 2, 7).unwrap().neighbors);
        see!(table.degrees(stream, 0, nodes).unwrap());
        see!(table.sample_nodes(stream, 9, 8).unwrap());
        see!(table.node_list(stream, 3, 20).unwrap());
        seen
    }};
}

/// Compares the samples for `len` nodes, among which are repeats and unknown ones.
pub fn assert_unsharded_samples(table: &ShardedGraph, graph: &HostGraph, len: usize) {
    let stream = table.cluster().callers().last().unwrap();
    let nodes = Vec::from_iter((0..len).map(|at| id(at * at % 91)));
    let expected = exercise!(GraphTable::new(stream, graph).unwrap(), stream, &nodes);
    assert!(len == 0 || expected.iter().filter(|output| !output.is_empty()).count() > 40);
    assert_eq!(exercise!(table, stream, &nodes), expected, "{table:?}");
}

fn shards_give_the_unsharded_samples(stream: &Stream) {
    let graph = graph(700);
    for cluster in clusters(stream) {
        let table = ShardedGraph::new(&cluster, graph.clone()).unwrap();
        for len in [0, 1, 40] {
            assert_unsharded_samples(&table, &graph, len);
        }
    }
}

fn each_shard_holds_its_share_of_the_edges(stream: &Stream) {
    let edges = EdgeList::from_pairs((0..200_000).map(|at| (at % 1000, at % 997)));
    let graph = Arc::new(HostGraph::new(&edges).unwrap());
    let whole = GraphTable::new(stream, &graph).unwrap().bytes();
    let shares = ShardedGraph::new(&direct(stream, 4), graph).unwrap().bytes();
    assert!(shares.iter().all(|&bytes| whole / 6 < bytes && bytes < whole / 3), "{shares:?}");
}
