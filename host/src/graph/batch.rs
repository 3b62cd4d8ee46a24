//! A table's multi-hop operations, and their results.

use super::expand::{Expansion, Frontier};
use super::work::concatenate;
use super::{Excluded, Fanout, GraphTable, Hop, Id, Sampling};
use crate::device::lock;
use crate::{Buffer, Input, Result, Stream};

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

impl GraphTable {
    /// Samples and relabels a mini-batch. As in DGL, each hop samples for every node so far.
    ///
    /// It waits for the device once, at its end. It also waits at each hop of a partial table, and
    /// at a hop whose fan-out would allow more than 2^27 edges of one type.
    pub fn mini_batch<'a>(
        &self,
        stream: &Stream,
        nodes: impl Into<Input<'a, u64>>,
        hops: &[Hop],
        sampling: Sampling,
    ) -> Result<MiniBatch> {
        self.mini_batch_excluding(stream, nodes, hops, &[], sampling)
    }

    /// As [`mini_batch`](GraphTable::mini_batch), without the `excluded` edges.
    pub fn mini_batch_excluding<'a>(
        &self,
        stream: &Stream,
        nodes: impl Into<Input<'a, u64>>,
        hops: &[Hop],
        excluded: &[Excluded<'_>],
        sampling: Sampling,
    ) -> Result<MiniBatch> {
        let types = self.edge_type_count();
        let expansion = Expansion {
            dictionary: self.dictionary(stream)?,
            adjacent: (0..types)
                .map(|index| self.adjacent(stream, index))
                .collect::<Result<_>>()?,
            hops: hops.iter().map(|hop| hop.fanouts(types)).collect::<Result<_>>()?,
            frontier: Frontier::Everything,
            excluded,
            sampling,
        };
        // SAFETY: the views are for this stream.
        unsafe { self.expand(stream, &expansion, nodes.into()) }
    }

    /// Samples `fanouts.len()` hops, each only for the nodes that the hop before it found first.
    pub fn k_hop<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        fanouts: &[Fanout],
        sampling: Sampling,
    ) -> Result<KHop> {
        let (dictionary, adjacent) = (self.dictionary(stream)?, self.adjacent(stream, edge_type)?);
        let expansion = Expansion::k_hop(dictionary, adjacent, fanouts, sampling);
        // SAFETY: the views are for this stream.
        unsafe { self.expand(stream, &expansion, nodes.into())? }.into_k_hop(stream, sampling)
    }

    unsafe fn expand(
        &self,
        stream: &Stream,
        expansion: &Expansion,
        nodes: Input<u64>,
    ) -> Result<MiniBatch> {
        let mut marks = lock(&self.marks).pop().unwrap_or_default();
        // SAFETY: the caller's views are for this stream.
        let batch = unsafe { expansion.run(stream, &mut marks, nodes) };
        lock(&self.marks).push(marks);
        batch
    }
}

impl<T: Id> MiniBatch<T> {
    pub(super) fn into_k_hop(self, stream: &Stream, sampling: Sampling) -> Result<KHop<T>> {
        let all = || self.blocks.iter().flat_map(|block| &block.edges);
        let ids: Vec<Input<T>> = all().flat_map(|edges| &edges.edge_ids).map(Input::from).collect();
        let edges = Edges {
            src: concatenate(stream, &all().map(|edges| (&edges.src).into()).collect::<Vec<_>>())?,
            dst: concatenate(stream, &all().map(|edges| (&edges.dst).into()).collect::<Vec<_>>())?,
            edge_ids: sampling.edge_ids.then(|| concatenate(stream, &ids)).transpose()?,
        };
        Ok(KHop { nodes: self.nodes, index: self.index, edges })
    }
}
