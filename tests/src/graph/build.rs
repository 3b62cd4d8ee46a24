//! Building host graphs.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use warpstore::graph::{Csr, EdgeList, EdgeSet, HostGraph, Shard, ShardNode, Source, TextIds};
use warpstore_kernels::hash::splitmix64;

use super::model::{assert_error, first_appearance};
use crate::support::Rng;

/// Ways to give node number `n` an id: dense, with gaps, scattered, and dense but for a few.
const IDS: [fn(u64) -> u64; 4] =
    [|n| n, |n| 5 * n + 3, splitmix64, |n| if n % 1000 == 7 { u64::MAX - n } else { n }];

/// The edges of one type and their reverse.
struct Case {
    declared: Vec<u64>,
    /// An edge's id is its position.
    list: EdgeList,
    times: Option<Vec<i64>>,
    neighbor_type: usize,
}

/// The nodes of each type, and the arrays and times of each edge type.
type Contents = ([Vec<u64>; 2], [(Csr, Option<Vec<i64>>); 2]);

impl Case {
    /// A third of the edges are those of one node. Later edges choose among more nodes.
    fn random(seed: u64, nodes: usize, edges: usize, id: fn(u64) -> u64) -> Self {
        let mut rng = Rng::new(seed);
        let mut pair = |edge: usize| {
            let [node, neighbor] = [(); 2].map(|()| rng.below(1 + nodes * edge / edges) as u64);
            (id(if rng.below(3) == 0 { 1 } else { node }), id(neighbor))
        };
        let mut list = EdgeList::from_pairs((0..edges).map(&mut pair));
        list.weights = Some((0..edges).map(|_| rng.below(5) as f32).collect());
        list.edge_ids = Some((0..edges as u64).collect());
        let times = Some((0..edges).map(|_| rng.below(9) as i64 - 4).collect());
        let declared = (0..rng.below(4)).map(|n| id((n * nodes) as u64)).collect();
        Self { declared, list, times, neighbor_type: 1 }
    }

    fn build(&self, source: Source) -> Contents {
        let set = EdgeSet::new("out", "a", ["a", "b"][self.neighbor_type], source);
        let set = self.times.iter().fold(set, |set, times| set.times(times)).with_reverse("in");
        let graph = HostGraph::builder().nodes("a", &self.declared).nodes("b", &[]).edges(set);
        let graph = graph.build().unwrap();
        let nodes = [0, 1].map(|own| graph.nodes_of(own).unwrap().to_vec());
        assert!((0..2).all(|own| nodes[own].iter().all(|&id| graph.contains_in(own, id))));
        let times = |own| graph.times(own).unwrap().map(<[_]>::to_vec);
        (nodes, [0, 1].map(|own| (graph.to_csr(own).unwrap(), times(own))))
    }

    /// `listed` are the nodes of compressed rows, which come before all neighbours.
    fn expected(&self, listed: &[u64]) -> Contents {
        let EdgeList { nodes, neighbors, .. } = &self.list;
        let mut named = [[&self.declared, listed].concat(), Vec::new()];
        for (&node, &neighbor) in nodes.iter().zip(neighbors) {
            named[0].push(node);
            named[self.neighbor_type].push(neighbor);
        }
        let named = named.map(|ids| first_appearance(&ids).0);
        let reverse = self.rows(&named[self.neighbor_type], neighbors, nodes);
        (named.clone(), [self.rows(&named[0], nodes, neighbors), reverse])
    }

    fn rows(&self, ids: &[u64], nodes: &[u64], neighbors: &[u64]) -> (Csr, Option<Vec<i64>>) {
        let mut rows = HashMap::<u64, Vec<usize>>::new();
        nodes.iter().enumerate().for_each(|(edge, &id)| rows.entry(id).or_default().push(edge));
        let (mut order, mut offsets) = (Vec::new(), vec![0]);
        for id in ids {
            let mut row = rows.remove(id).unwrap_or_default();
            row.sort_by_key(|&edge| self.times.as_ref().map(|times| times[edge]));
            order.extend(row);
            offsets.push(order.len() as u64);
        }
        let csr = Csr {
            nodes: Some(ids.to_vec()),
            offsets,
            neighbors: pick(neighbors, &order),
            weights: self.list.weights.as_ref().map(|all| pick(all, &order)),
            edge_ids: self.list.edge_ids.as_ref().map(|all| pick(all, &order)),
        };
        (csr, self.times.as_ref().map(|all| pick(all, &order)))
    }

    /// The same edges node after node, and as compressed rows in that order.
    fn grouped(mut self) -> (Self, Csr) {
        let ids = first_appearance(&[&self.declared[..], &self.list.nodes].concat()).0;
        let times = self.times.take();
        let (csr, _) = self.rows(&ids, &self.list.nodes, &self.list.neighbors);
        let order = Vec::from_iter(csr.edge_ids.iter().flatten().map(|&edge| edge as usize));
        let Csr { neighbors, weights, edge_ids, .. } = csr.clone();
        let list = EdgeList { nodes: pick(&self.list.nodes, &order), neighbors, weights, edge_ids };
        (Self { list, times: times.map(|all| pick(&all, &order)), ..self }, csr)
    }

    /// Compares the list, its rows and their shards with the model, in pools of these sizes.
    fn check(self, pools: &[usize]) {
        let check = |case: &Self, sources: &[Source], listed: &[u64]| {
            let expected = case.expected(listed);
            for &threads in pools {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
                for &source in sources {
                    assert!(pool.install(|| case.build(source)) == expected, "{threads} threads");
                }
            }
        };
        check(&self, &[(&self.list).into()], &[]);
        let (case, csr) = self.grouped();
        check(&case, &[(&csr).into(), shards(&csr)[..].into()], csr.nodes.as_ref().unwrap());
    }
}

fn pick<T: Copy>(values: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&at| values[at]).collect()
}

/// The rows in two shards, with an empty one between them.
fn shards(csr: &Csr) -> [Shard; 3] {
    let (ids, offsets) = (csr.nodes.as_ref().unwrap(), &csr.offsets);
    let shard = |first: usize, end: usize| {
        let edges = offsets[first] as usize..offsets[end] as usize;
        let node = |at: usize| {
            let (offset, degree) = (offsets[at] - offsets[first], offsets[at + 1] - offsets[at]);
            ShardNode { id: ids[at], offset, degree }
        };
        Shard {
            nodes: (first..end).map(node).collect(),
            neighbors: csr.neighbors[edges.clone()].to_vec(),
            weights: csr.weights.as_ref().map(|all| all[edges.clone()].to_vec()),
            edge_ids: csr.edge_ids.as_ref().map(|all| all[edges.clone()].to_vec()),
        }
    };
    [shard(0, ids.len() / 2), Shard::default(), shard(ids.len() / 2, ids.len())]
}

#[test]
fn small_graphs_are_those_of_a_plain_model() {
    let rng = TestRng::deterministic_rng(RngAlgorithm::default());
    let config = Config { cases: 200, failure_persistence: None, ..Config::default() };
    let cases = (any::<u64>(), 1..400_usize, 0..1500_usize, 0..4_usize, 0..2_usize, any::<bool>());
    let check = |(seed, nodes, edges, id, neighbor_type, has_times)| {
        let case = Case::random(seed, nodes, edges, IDS[id]);
        Case { times: case.times.filter(|_| has_times), neighbor_type, ..case }.check(&[2]);
        Ok(())
    };
    TestRunner::new_with_rng(config, rng).run(&cases, check).unwrap();
}

#[test]
fn large_graphs_do_not_depend_on_the_threads() {
    for (seed, id) in (0..).zip(IDS) {
        let case = Case::random(seed, [200_000, 6, 300_000, 20_000][seed as usize], 700_000, id);
        Case { neighbor_type: seed as usize / 3, ..case }.check(&[1, 3, 16][seed as usize % 3..]);
    }
}

#[test]
fn a_node_with_most_of_the_edges_keeps_their_order() {
    let mut case = Case::random(1, 3000, 1_200_000, IDS[2]);
    case.list.nodes.iter_mut().step_by(2).for_each(|node| *node = 0);
    Case { times: None, ..case }.check(&[5]);
}

#[test]
fn types_have_their_own_ids_and_are_numbered_as_declared() {
    let (buys, tagged) = (EdgeList::from_pairs([(1, 1), (2, 1)]), EdgeList::from_pairs([(4, 1)]));
    let graph = HostGraph::builder()
        .edges(EdgeSet::new("buys", "user", "item", &buys).with_reverse("sold"))
        .edges(EdgeSet::new("tagged", "item", "tag", &tagged))
        .nodes("user", &[9, 2])
        .nodes("item", &[])
        .text_nodes("tag", TextIds::from_iter(["new", "red"]));
    let graph = graph.build().unwrap();
    let (schema, nodes) = (graph.schema(), [0, 1, 2].map(|own| graph.nodes_of(own).unwrap()));
    assert_eq!(nodes, [&[9, 2, 1][..], &[1, 4], &[0, 1]]);
    let ends = schema.edge_types().iter().map(|own| (&*own.name, own.node_type, own.neighbor_type));
    assert_eq!(Vec::from_iter(ends), [("buys", 0, 1), ("sold", 1, 0), ("tagged", 1, 2)]);
    assert_eq!(schema.node_types()[2].texts.as_ref().unwrap().text(1), Some("red"));
    assert_eq!([0, 1, 2, 3].map(|own| graph.contains_in(own, 4)), [false, true, false, false]);
    assert_eq!((graph.nodes(), graph.contains(4), graph.edge_count()), (nodes[0], false, 5));
    assert_error(schema.node_type("User"), "no `User`; it has `user`, `item`, `tag`");
    assert_error(schema.edge_type("likes"), "no `likes`; it has `buys`, `sold`, `tagged`");
    assert_error(graph.nodes_of(3), "node type: it is 3, but the graph has 3");
    assert_error(graph.times(3), "edge type: it is 3, but the graph has 3");
}

#[test]
fn an_id_that_is_only_a_neighbour_is_a_node_only_in_a_built_graph() {
    let csr = Csr { offsets: vec![0, 1], neighbors: vec![42], ..Csr::default() };
    let built = HostGraph::builder().nodes("node", &[]);
    let built = built.edges(EdgeSet::new("edge", "node", "node", &csr)).build().unwrap();
    let untyped = HostGraph::new(&csr).unwrap();
    assert_eq!((built.nodes(), untyped.nodes()), (&[0, 42][..], &[0][..]));
    assert_eq!(built.schema(), untyped.schema());
}

#[test]
fn mistakes_are_named() {
    let list = EdgeList::from_pairs([(0, 2)]);
    let set = |to| EdgeSet::new("likes", "user", to, &list);
    let users = || HostGraph::builder().nodes("user", &[]);
    let tags = users().text_nodes("tag", TextIds::from_iter(["a", "b"]));
    let many = Vec::from_iter((0..100_000).chain([77, 5]).map(splitmix64));
    let cases = [
        (HostGraph::builder(), "it has no node type"),
        (users().nodes("user", &[]), "node type: `user` is given twice"),
        (users().nodes("item", &[0, 1, 1]), "node 1 is listed twice"),
        (users().nodes("item", &many), &format!("node {} is listed twice", splitmix64(77))),
        (users().edges(set("item")), "no `item`; it has `user`"),
        (users().edges(set("user").with_reverse("likes")), "edge type: `likes` is given twice"),
        (users().edges(set("user").times(&[1, 2])), "times has length 2, but 1 is required"),
        (tags.edges(set("tag")), "node 2 of type `tag`, which has 2 texts"),
    ];
    cases.into_iter().for_each(|(builder, cause)| assert_error(builder.build(), cause));
}
