//! The results of sampling several hops.

use crate::Buffer;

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
