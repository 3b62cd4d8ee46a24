//! The results of sampling several hops.

use std::ops::Range;

use bytemuck::Pod;

use crate::graph::schema::entry;
use crate::{Buffer, Input, Result};

/// A sampled and relabelled neighbourhood, on the device.
#[derive(Debug)]
pub struct MiniBatch<T = u64> {
    /// The distinct ids in the order of their first appearance, so the call's own nodes lead. An
    /// embedding table pulls these keys as they are.
    pub nodes: Buffer<T>,
    /// The index in `nodes` of each of the call's nodes.
    pub index: Buffer<u32>,
    /// A block for each hop, from the call's nodes outwards. A model applies them in reverse.
    pub blocks: Vec<Block<T>>,
}

/// One hop of a [`MiniBatch`].
#[derive(Debug)]
pub struct Block<T = u64> {
    /// The hop sampled for the batch's first `dst_nodes` nodes.
    pub dst_nodes: usize,
    /// Those and their sampled neighbours are the batch's first `src_nodes` nodes.
    pub src_nodes: usize,
    /// The sampled edges of each edge type.
    pub edges: Vec<Edges<T>>,
}

/// Sampled edges, as indices into a list of nodes.
#[derive(Debug)]
pub struct Edges<T = u64> {
    /// The sampled neighbour.
    pub src: Buffer<u32>,
    /// The node that it was sampled for. These ascend.
    pub dst: Buffer<u32>,
    /// The id of each edge, if asked for.
    pub edge_ids: Option<Buffer<T>>,
}

/// A neighbourhood in which no node was expanded twice, on the device.
#[derive(Debug)]
pub struct KHop<T = u64> {
    /// The distinct ids in the order of their first appearance, so the call's own nodes lead.
    pub nodes: Buffer<T>,
    /// The index in `nodes` of each of the call's nodes.
    pub index: Buffer<u32>,
    /// The edges, hop after hop.
    pub edges: Edges<T>,
}

/// A sampled and relabelled neighbourhood with nodes of several types, or with cut-offs, on the
/// device. Each node type is numbered by itself, from 0.
#[derive(Debug)]
#[non_exhaustive]
pub struct TypedBatch<T = u64> {
    /// The ids of the nodes, type after type. Each type's are in the order of their first appearance,
    /// so its seeds lead. They are distinct, except that a node is listed once for each cut-off that
    /// it has. `Keys::new(&batch.nodes, &batch.node_counts)` gives each type a slot of an embedding table.
    pub nodes: Buffer<T>,
    /// The number of nodes of each type.
    pub node_counts: Vec<usize>,
    /// The cut-off of each of `nodes`, if the seeds have them. A neighbour gets that of its node.
    pub cutoffs: Option<Buffer<i64>>,
    /// For each of the call's lists of seeds, their indices among the nodes of their type.
    pub index: Vec<Buffer<u32>>,
    /// A block for each hop, from the seeds outwards. A model applies them in reverse.
    pub blocks: Vec<TypedBlock<T>>,
}

/// One hop of a [`TypedBatch`].
#[derive(Debug)]
#[non_exhaustive]
pub struct TypedBlock<T = u64> {
    /// The hop sampled for this many of the first nodes of each type.
    pub dst_nodes: Vec<usize>,
    /// Those and their sampled neighbours are this many of the first nodes of each type.
    pub src_nodes: Vec<usize>,
    /// The sampled edges of each edge type.
    pub edges: Vec<TypedEdges<T>>,
}

/// The sampled edges of one type, as indices among the nodes of their two types.
#[derive(Debug)]
#[non_exhaustive]
pub struct TypedEdges<T = u64> {
    /// The number of the neighbours' node type.
    pub src_type: usize,
    /// That of the nodes that they were sampled for.
    pub dst_type: usize,
    /// The sampled neighbour.
    pub src: Buffer<u32>,
    /// The node that it was sampled for. These ascend.
    pub dst: Buffer<u32>,
    /// The id of each edge, if asked for.
    pub edge_ids: Option<Buffer<T>>,
    /// The time of each edge, if asked for and if its type has times.
    pub times: Option<Buffer<i64>>,
}

impl<T: Pod> TypedBatch<T> {
    /// Where the nodes of one type lie in `nodes`, and in `cutoffs`.
    pub fn range_of(&self, node_type: usize) -> Result<Range<usize>> {
        let len = entry("node type", &self.node_counts, node_type)?;
        let start = self.node_counts[..node_type].iter().sum();
        Ok(start..start + len)
    }

    /// The ids of the nodes of one type.
    pub fn nodes_of(&self, node_type: usize) -> Result<Input<'_, T>> {
        self.nodes.slice(self.range_of(node_type)?)
    }

    /// The batch of a graph with one node type, and of one list of seeds.
    pub(super) fn untyped(mut self) -> MiniBatch<T> {
        let edges = |TypedEdges { src, dst, edge_ids, .. }| Edges { src, dst, edge_ids };
        let block = |block: TypedBlock<T>| Block {
            dst_nodes: block.dst_nodes[0],
            src_nodes: block.src_nodes[0],
            edges: block.edges.into_iter().map(edges).collect(),
        };
        let blocks = self.blocks.into_iter().map(block).collect();
        MiniBatch { nodes: self.nodes, index: self.index.swap_remove(0), blocks }
    }
}
