//! A seeded graph with node types and times, and a plain model of its batches.

use std::collections::{HashMap, HashSet};

use warpstore::Stream;
use warpstore::graph::{EdgeList, EdgeSet, HostGraph, LinkBatch, Method, TypedBatch};

use super::model::read;
use crate::support::Rng;

pub const NODE_TYPES: [&str; 3] = ["user", "item", "tag"];
pub const BUYS: usize = 0;
pub const BOUGHT_BY: usize = 1;
pub const FOLLOWS: usize = 2;

/// A node of a batch: its id and its cut-off.
pub type Node = (u64, Option<i64>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    pub node: u64,
    pub neighbor: u64,
    pub weight: f32,
    pub id: u64,
    pub time: Option<i64>,
}

/// Users buy items at times, follow users without times, and items get tags at times. Every type counts
/// from 0, and has hubs, parallel edges, weights of zero, equal times and isolated nodes.
#[derive(Clone)]
pub struct Shop {
    pub sizes: [usize; 3],
    /// For each edge type, its two node types and its edges.
    pub edges: Vec<([usize; 2], Vec<Edge>)>,
}

impl Shop {
    pub fn new(seed: u64, users: usize) -> Self {
        let (rng, sizes) = (&mut Rng::new(seed), [users, users / 2, 7]);
        let mut draw = |ends: [usize; 2], len: usize, has_times: bool| {
            let edge = |id| Edge {
                node: (0..3).fold(sizes[ends[0]] - 2, |below, _| rng.below(below + 1)) as u64,
                neighbor: rng.below(sizes[ends[1]] - 1) as u64,
                weight: rng.below(4) as f32,
                id: 1000 + id as u64,
                time: has_times.then(|| rng.below(200) as i64 - 100),
            };
            (ends, Vec::from_iter((0..len).map(edge)))
        };
        let (buys, follows, tags) = (
            draw([0, 1], 15 * users, true),
            draw([0, 0], 4 * users, false),
            draw([1, 2], users, true),
        );
        let turned =
            buys.1.iter().map(|edge| Edge { node: edge.neighbor, neighbor: edge.node, ..*edge });
        let bought_by = ([1, 0], turned.collect());
        Self { sizes, edges: vec![buys, bought_by, follows, tags] }
    }

    /// The same nodes with only the edges that `keeps` accepts of each type.
    pub fn only(&self, keeps: impl Fn(usize, &Edge) -> bool) -> Self {
        let mut shop = self.clone();
        (0..)
            .zip(&mut shop.edges)
            .for_each(|(own, (_, edges))| edges.retain(|edge| keeps(own, edge)));
        shop
    }

    pub fn graph(&self) -> HostGraph {
        self.graph_declaring(self.sizes)
    }

    /// The graph, in which only this many nodes of each type are declared ahead of the edges.
    pub fn graph_declaring(&self, sizes: [usize; 3]) -> HostGraph {
        let ids = sizes.map(|len| Vec::from_iter(0..len as u64));
        let arrays = Vec::from_iter(self.edges.iter().map(|(_, edges)| {
            let list = EdgeList {
                weights: Some(edges.iter().map(|edge| edge.weight).collect()),
                edge_ids: Some(edges.iter().map(|edge| edge.id).collect()),
                ..EdgeList::from_pairs(edges.iter().map(|edge| (edge.node, edge.neighbor)))
            };
            (list, Vec::from_iter(edges.iter().flat_map(|edge| edge.time)))
        }));
        let mut builder = (0..3)
            .fold(HostGraph::builder(), |builder, own| builder.nodes(NODE_TYPES[own], &ids[own]));
        for (own, name) in ["buys", "bought_by", "follows", "tagged"].into_iter().enumerate() {
            let ([from, to], (list, times)) = (self.edges[own].0, &arrays[own]);
            let set = EdgeSet::new(name, NODE_TYPES[from], NODE_TYPES[to], list);
            builder = builder.edges(if own == FOLLOWS { set } else { set.times(times) });
        }
        builder.build().unwrap()
    }

    /// Checks everything about a batch but which edges a random method drew. The batch has edge ids and
    /// times. `seeds` are the lists that it started from, each with its node type.
    pub fn assert_valid(
        &self,
        batch: &Typed,
        seeds: &[(usize, Vec<Node>)],
        fanouts: &[[u32; 4]],
        method: Method,
    ) {
        self.assert_hops(batch, seeds, fanouts, method, false);
    }

    /// Likewise, for a batch in which a node may be expanded at one hop only.
    pub fn assert_hops(
        &self,
        batch: &Typed,
        seeds: &[(usize, Vec<Node>)],
        fanouts: &[[u32; 4]],
        method: Method,
        expands_once: bool,
    ) {
        let mut skipped = [0; 3];
        let mut labels = [(); 3].map(|()| Labels::default());
        for ((own, list), index) in seeds.iter().zip(&batch.index) {
            assert_eq!(&Vec::from_iter(list.iter().map(|&node| labels[*own].of(node))), index);
        }
        assert_eq!((batch.index.len(), batch.blocks.len()), (seeds.len(), fanouts.len()));
        let by_node = Vec::from_iter(self.edges.iter().map(|(_, edges)| by_node(edges)));
        for (block, fanouts) in batch.blocks.iter().zip(fanouts) {
            let frontier = labels.each_ref().map(|labels| labels.nodes.clone());
            assert_eq!(block.dst_nodes, frontier.each_ref().map(Vec::len));
            for (own, found) in block.edges.iter().enumerate() {
                let ([from, to], mut found) = (self.edges[own].0, found.as_slice());
                for (row, &(id, cutoff)) in (0..).zip(&frontier[from]).skip(skipped[from]) {
                    let drawn =
                        found.split_off(..found.partition_point(|edge| edge.dst == row)).unwrap();
                    let mut allowed = by_node[own].get(&id).cloned().unwrap_or_default();
                    allowed.retain(|edge| {
                        edge.time.zip(cutoff).is_none_or(|(time, cutoff)| time < cutoff)
                    });
                    let method = if own == FOLLOWS && method == Method::Latest {
                        Method::Uniform
                    } else {
                        method
                    };
                    let edges = assert_drawn(drawn, allowed, fanouts[own], method);
                    for (found, edge) in drawn.iter().zip(edges) {
                        assert_eq!(
                            (found.src, found.time),
                            (labels[to].of((edge.neighbor, cutoff)), edge.time)
                        );
                    }
                }
                assert!(found.is_empty(), "an edge has no row, or the rows do not ascend");
            }
            assert_eq!(block.src_nodes, labels.each_ref().map(|labels| labels.nodes.len()));
            if expands_once {
                skipped = frontier.each_ref().map(Vec::len);
            }
        }
        assert!(batch.nodes == labels.map(|labels| labels.nodes));
    }
}

/// Each node's edges in stored order.
fn by_node(edges: &[Edge]) -> HashMap<u64, Vec<Edge>> {
    let (mut sorted, mut rows) = (edges.to_vec(), HashMap::<u64, Vec<Edge>>::new());
    sorted.sort_by_key(|edge| edge.time);
    sorted.into_iter().for_each(|edge| rows.entry(edge.node).or_default().push(edge));
    rows
}

/// Checks one node's sample against the edges that it may have, and returns its edges.
fn assert_drawn(
    drawn: &[Sampled],
    mut allowed: Vec<Edge>,
    fanout: u32,
    method: Method,
) -> Vec<Edge> {
    if matches!(method, Method::Weighted | Method::WeightedWithReplacement) {
        allowed.retain(|edge| edge.weight > 0.0);
    }
    let find = |found: &Sampled| {
        *allowed.iter().find(|edge| edge.id == found.id).expect("an allowed edge")
    };
    let (edges, fanout) = (Vec::from_iter(drawn.iter().map(find)), fanout as usize);
    if matches!(method, Method::WithReplacement | Method::WeightedWithReplacement) {
        assert_eq!(edges.len(), if allowed.is_empty() { 0 } else { fanout });
    } else if method == Method::Latest || allowed.len() <= fanout {
        assert_eq!(edges, allowed[allowed.len().saturating_sub(fanout)..]);
    } else {
        let distinct = HashSet::<u64>::from_iter(edges.iter().map(|edge| edge.id));
        assert_eq!((edges.len(), distinct.len()), (fanout, fanout));
    }
    edges
}

#[derive(Default)]
struct Labels {
    nodes: Vec<Node>,
    labels: HashMap<Node, u32>,
}

impl Labels {
    fn of(&mut self, node: Node) -> u32 {
        *self.labels.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() as u32 - 1
        })
    }
}

/// A typed batch on the host.
#[derive(Debug, PartialEq)]
pub struct Typed {
    pub nodes: Vec<Vec<Node>>,
    pub index: Vec<Vec<u32>>,
    pub blocks: Vec<Block>,
}

#[derive(Debug, PartialEq)]
pub struct Block {
    pub dst_nodes: Vec<usize>,
    pub src_nodes: Vec<usize>,
    pub edges: Vec<Vec<Sampled>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampled {
    pub src: u32,
    pub dst: u32,
    pub id: u64,
    pub time: Option<i64>,
}

impl Typed {
    /// The batch must have edge ids.
    pub fn new(stream: &Stream, batch: &TypedBatch) -> Self {
        let cutoffs = batch.cutoffs.as_ref().map(|all| read(stream, all));
        let nodes = (0..batch.node_counts.len()).map(|own| {
            let ids = batch.nodes_of(own).unwrap().to_vec(stream).unwrap().into_iter();
            ids.zip(batch.range_of(own).unwrap().map(|at| cutoffs.as_ref().map(|all| all[at])))
                .collect()
        });
        let blocks = batch.blocks.iter().map(|block| {
            let edges = block.edges.iter().map(|edges| {
                let [src, dst] = [&edges.src, &edges.dst].map(|all| read(stream, all));
                let ids = read(stream, edges.edge_ids.as_ref().unwrap());
                let times = edges.times.as_ref().map(|all| read(stream, all));
                let time = |at: usize| times.as_ref().map(|all| all[at]);
                (0..src.len())
                    .map(|at| Sampled { src: src[at], dst: dst[at], id: ids[at], time: time(at) })
                    .collect()
            });
            Block {
                dst_nodes: block.dst_nodes.clone(),
                src_nodes: block.src_nodes.clone(),
                edges: edges.collect(),
            }
        });
        let index = batch.index.iter().map(|index| read(stream, index)).collect();
        Self { nodes: nodes.collect(), index, blocks: blocks.collect() }
    }

    /// The batch, whose index is that of the positives' two ends and then of the negatives'.
    pub fn of_links(stream: &Stream, links: &LinkBatch) -> Self {
        let LinkBatch { batch, positives, negatives, .. } = links;
        let ends = [&positives.nodes, &positives.neighbors, &negatives.nodes, &negatives.neighbors];
        Self { index: ends.map(|index| read(stream, index)).into(), ..Self::new(stream, batch) }
    }

    /// The ids of the sampled edges of one type, over all hops.
    pub fn edge_ids(&self, edge_type: usize) -> HashSet<u64> {
        self.blocks.iter().flat_map(|block| &block.edges[edge_type]).map(|edge| edge.id).collect()
    }
}
