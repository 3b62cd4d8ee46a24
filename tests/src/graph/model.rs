//! Plain models, and seeded graphs to compare with them.

use std::collections::HashMap;
use std::hash::Hash;

use bytemuck::Pod;
use warpstore::graph::{EdgeList, GraphTable, HostGraph, MiniBatch, Neighbors};
use warpstore::{Buffer, Stream};

use crate::support::Rng;

/// The distinct items in the order of first appearance, and each item's index among them.
pub fn first_appearance<T: Copy + Eq + Hash>(items: &[T]) -> (Vec<T>, Vec<usize>) {
    let (mut distinct, mut labels) = (Vec::new(), HashMap::new());
    let mut label = |&item: &T| {
        *labels.entry(item).or_insert_with(|| {
            distinct.push(item);
            distinct.len() - 1
        })
    };
    let index = items.iter().map(&mut label).collect();
    (distinct, index)
}

/// A graph with scattered ids, hubs, repeated edges and weights of zero. An edge's id is its
/// position in the list.
pub struct Random {
    pub ids: Vec<u64>,
    pub list: EdgeList,
    by_node: HashMap<u64, Vec<u64>>,
}

impl Random {
    pub fn new(seed: u64, nodes: usize, edges: usize) -> Self {
        let mut names = Rng::new(0);
        let (ids, mut rng): (Vec<u64>, _) =
            ((0..nodes).map(|_| names.next()).collect(), Rng::new(seed));
        let mut pair = |_| {
            let skewed = (0..4).fold(nodes - 1, |below, _| rng.below(below + 1));
            (ids[skewed], ids[rng.below(nodes)])
        };
        let mut list = EdgeList::from_pairs((0..edges).map(&mut pair));
        list.weights = Some((0..edges).map(|_| rng.below(5) as f32).collect());
        list.edge_ids = Some((0..edges as u64).collect());
        let mut by_node = HashMap::<u64, Vec<u64>>::new();
        (0..)
            .zip(&list.nodes)
            .for_each(|(edge, &node)| by_node.entry(node).or_default().push(edge));
        Self { ids, list, by_node }
    }

    pub fn table(&self, stream: &Stream) -> GraphTable {
        table(stream, &self.list)
    }

    /// The ids of a node's edges, in order.
    pub fn edges_of(&self, node: u64) -> &[u64] {
        self.by_node.get(&node).map_or(&[], Vec::as_slice)
    }

    /// Some nodes with repeats, the largest hub, and an unknown id twice.
    pub fn batch(&self, seed: u64, len: usize) -> Vec<u64> {
        let mut rng = Rng::new(seed);
        let mut nodes: Vec<u64> =
            (0..len).map(|_| self.ids[rng.below(self.ids.len() / 3)]).collect();
        nodes.extend([5, self.ids[0], 5]);
        nodes
    }
}

pub fn table(stream: &Stream, list: &EdgeList) -> GraphTable {
    GraphTable::new(stream, &HostGraph::new(list).unwrap()).unwrap()
}

pub fn read<T: Pod>(stream: &Stream, buffer: &Buffer<T>) -> Vec<T> {
    buffer.to_vec(stream).unwrap()
}

/// Cuts values that lie node after node into a list for each.
pub fn rows<T: Pod>(stream: &Stream, values: &Buffer<T>, counts: &Buffer<i32>) -> Vec<Vec<T>> {
    let mut values = read(stream, values).into_iter();
    let rows =
        read(stream, counts).iter().map(|&n| values.by_ref().take(n as usize).collect()).collect();
    assert_eq!(values.len(), 0, "there are more values than the counts say");
    rows
}

pub fn neighbor_rows<T: Pod>(
    stream: &Stream,
    sample: warpstore::Result<Neighbors<T>>,
) -> Vec<Vec<T>> {
    let sample = sample.unwrap();
    rows(stream, &sample.neighbors, &sample.counts)
}

/// A mini-batch on the host.
#[derive(Debug, PartialEq)]
pub struct Batch {
    pub nodes: Vec<u64>,
    pub index: Vec<u32>,
    pub blocks: Vec<Block>,
}

#[derive(Debug, PartialEq)]
pub struct Block {
    pub dst_nodes: usize,
    pub src_nodes: usize,
    /// For each edge type: sources, destinations and edge ids.
    pub edges: Vec<(Vec<u32>, Vec<u32>, Vec<u64>)>,
}

impl Batch {
    pub fn new(stream: &Stream, batch: warpstore::Result<MiniBatch>) -> Self {
        let batch = batch.unwrap();
        let blocks = batch.blocks.iter().map(|block| {
            let edges = block.edges.iter().map(|edges| {
                let ids = edges.edge_ids.as_ref().map_or(Vec::new(), |ids| read(stream, ids));
                (read(stream, &edges.src), read(stream, &edges.dst), ids)
            });
            Block { dst_nodes: block.dst_nodes, src_nodes: block.src_nodes, edges: edges.collect() }
        });
        Self {
            nodes: read(stream, &batch.nodes),
            index: read(stream, &batch.index),
            blocks: blocks.collect(),
        }
    }
}

#[track_caller]
pub fn assert_error<T, E: std::fmt::Display>(result: Result<T, E>, text: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(text), "`{message}` lacks `{text}`");
}
