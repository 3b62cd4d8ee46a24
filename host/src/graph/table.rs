//! The graph table: a graph that one device samples from.

use std::fmt;
use std::sync::Arc;

use super::edges::{EdgeSource, ResidentEdges, StoredEdges};
use super::host::HostGraph;
use super::neighbors::Neighbors;
use super::nodes::ensure_one_type;
use super::options::{Fanout, Hop, Negatives, Sampling};
use super::sample::{self, KHop, LinkBatch, MiniBatch, TypedBatch, Walks};
use super::schema::Schema;
use super::seeds::{Excluded, Exclusion, LinkSeeds, Seeds};
use crate::ops::dictionary::HostDictionary;
use crate::ops::sample::OnDevice;
use crate::{Buffer, Device, Input, Result, Stream};

/// A graph on a device, ready for sampling.
///
/// An id that the graph does not know is a node without neighbours. Threads may share a table and
/// sample from it on streams of their own.
///
/// ```
/// use warpstore::Device;
/// use warpstore::graph::{EdgeList, GraphTable, HostGraph, Sampling};
///
/// let graph = HostGraph::new(&EdgeList::from_pairs([(1, 2), (1, 3), (2, u64::MAX)]))?;
/// let stream = Device::auto()?.stream()?;
/// let table = GraphTable::new(&stream, &graph)?;
/// let sample = table.sample_neighbors(&stream, 0, &[2, 99, 1], 5, Sampling::new(0))?;
/// assert_eq!(sample.counts.to_vec(&stream)?, [1, 0, 2]);
/// assert_eq!(sample.neighbors.to_vec(&stream)?, [u64::MAX, 2, 3]);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct GraphTable {
    edges: ResidentEdges,
}

impl GraphTable {
    /// Copies a whole graph to the stream's device. `graph` may be dropped afterwards.
    pub fn new(stream: &Stream, graph: &HostGraph) -> Result<Self> {
        Self::limited(stream, graph, usize::MAX)
    }

    /// Copies up to `edge_bytes` of edges to the device, for a graph that does not fit it. The others
    /// go to page-locked host memory, where the kernels read what they need. The results are the same.
    ///
    /// The device still numbers all the nodes. `graph` may be dropped afterwards.
    pub fn limited(stream: &Stream, graph: &HostGraph, edge_bytes: usize) -> Result<Self> {
        let share = OnDevice::within(graph.edges(), edge_bytes);
        Ok(Self { edges: ResidentEdges::new(stream, graph, share)? })
    }

    /// As [`limited`](GraphTable::limited), with the edges of the distinct `nodes` on the device. The
    /// graph must have one node type.
    pub fn partial(stream: &Stream, graph: Arc<HostGraph>, nodes: &[u64]) -> Result<Self> {
        ensure_one_type(graph.schema(), "use `GraphTable::limited`")?;
        let listed = HostDictionary::of_distinct("node list", nodes)?;
        let ids = graph.node_sets()[0].dictionary.ids();
        let chosen = Vec::from_iter(ids.iter().map(|&id| listed.find(id).is_some()));
        let edges = ResidentEdges::new(stream, &graph, OnDevice::Chosen(&chosen))?;
        Ok(Self { edges: edges.listing(Buffer::from_slice(stream, nodes)?) })
    }

    /// The table's device.
    pub fn device(&self) -> &Device {
        self.edges.nodes().device()
    }

    /// The node types and edge types.
    pub fn schema(&self) -> &Schema {
        self.edges.nodes().schema()
    }

    /// The number of edge types.
    pub fn edge_type_count(&self) -> usize {
        self.schema().edge_types().len()
    }

    /// The first edge type that holds exactly the edges of `edge_type`, turned round. An undirected
    /// type does so itself.
    pub fn reverse_of(&self, edge_type: usize) -> Result<Option<usize>> {
        sample::reverse_of(&self.edges, edge_type)
    }

    /// The number of nodes of all types, or of those chosen for a [partial](GraphTable::partial) table.
    pub fn node_count(&self) -> usize {
        self.edges.nodes().len()
    }

    /// The device memory held, including what mini-batches and negative samples keep between calls.
    pub fn bytes(&self) -> usize {
        self.edges.bytes()
    }

    /// Frees the graph. The table then has its types, but no nodes or edges.
    pub fn clear(&mut self) {
        self.edges = self.edges.emptied();
    }

    /// Reads the whole graph back.
    pub fn to_host(&self, stream: &Stream) -> Result<Arc<HostGraph>> {
        self.edges.nodes().begin(stream)?;
        self.edges.to_host(stream).map(Arc::new)
    }

    /// Samples neighbours for each of `nodes`, without padding. A repeated node draws anew. Waits
    /// once, for the size of the result.
    pub fn sample_neighbors<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        fanout: impl Into<Fanout>,
        sampling: Sampling,
    ) -> Result<Neighbors> {
        sample::sample_neighbors(
            &self.edges,
            stream,
            edge_type,
            nodes.into(),
            fanout.into(),
            sampling,
        )
    }

    /// As [`sample_neighbors`](GraphTable::sample_neighbors), into a row of `fanout` ids for each
    /// node that is filled up with zeros. It does not wait.
    pub fn sample_neighbors_padded<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        fanout: u32,
        sampling: Sampling,
    ) -> Result<Neighbors> {
        sample::sample_neighbors_padded(
            &self.edges,
            stream,
            edge_type,
            nodes.into(),
            fanout,
            sampling,
        )
    }

    /// Samples and relabels a mini-batch. As in DGL, each hop samples for every node so far.
    ///
    /// It waits for the device once, at its end. It also waits at a hop whose fan-out would allow
    /// more than 2^27 edges of one type. The graph must have one node type.
    pub fn mini_batch<'a>(
        &self,
        stream: &Stream,
        nodes: impl Into<Input<'a, u64>>,
        hops: &[Hop],
        sampling: Sampling,
    ) -> Result<MiniBatch> {
        sample::mini_batch(&self.edges, stream, nodes.into(), hops, sampling)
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
        sample::mini_batch_excluding(&self.edges, stream, nodes.into(), hops, excluded, sampling)
    }

    /// As [`mini_batch`](GraphTable::mini_batch), for a graph with any node types, and for seeds that
    /// may have cut-offs. A hop samples each edge type for every node so far of that type's node type.
    pub fn typed_batch(
        &self,
        stream: &Stream,
        seeds: &[Seeds<'_>],
        hops: &[Hop],
        sampling: Sampling,
    ) -> Result<TypedBatch> {
        sample::typed_batch(&self.edges, stream, seeds, hops, sampling)
    }

    /// As [`typed_batch`](GraphTable::typed_batch), without the `excluded` edges.
    pub fn typed_batch_excluding(
        &self,
        stream: &Stream,
        seeds: &[Seeds<'_>],
        hops: &[Hop],
        excluded: &[Exclusion<'_>],
        sampling: Sampling,
    ) -> Result<TypedBatch> {
        sample::typed_batch_excluding(&self.edges, stream, seeds, hops, excluded, sampling)
    }

    /// Draws negatives for some links, and samples a [`typed_batch`](GraphTable::typed_batch) for the
    /// nodes of both, in which the links and their reverses are left out. It waits once more, for the
    /// number of negatives.
    pub fn link_batch(
        &self,
        stream: &Stream,
        links: LinkSeeds<'_>,
        hops: &[Hop],
        sampling: Sampling,
    ) -> Result<LinkBatch> {
        sample::link_batch(&self.edges, stream, links, hops, sampling)
    }

    /// Checks links once, for all their [`link_batch`](GraphTable::link_batch)es, as a
    /// [`LinkLoader`](super::LinkLoader) does.
    ///
    /// Links with [times](LinkSeeds::at) fail if they are to be left out, and their edge type has one
    /// of them only at earlier times. Finding that out reads all the edges of their nodes.
    pub fn check_links(&self, stream: &Stream, links: LinkSeeds<'_>) -> Result<()> {
        sample::check_links(&self.edges, stream, links)
    }

    /// Samples `fanouts.len()` hops, each only for the nodes that the hop before it found first.
    /// The edge type must stay within one node type.
    pub fn k_hop<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        fanouts: &[Fanout],
        sampling: Sampling,
    ) -> Result<KHop> {
        sample::k_hop(&self.edges, stream, edge_type, nodes.into(), fanouts, sampling)
    }

    /// Walks from each of `starts`. Step `i` follows an edge of type `steps[i]`, so `&[0; 10]` is
    /// ten steps in a graph of one type. It does not wait.
    pub fn random_walks<'a>(
        &self,
        stream: &Stream,
        starts: impl Into<Input<'a, u64>>,
        steps: &[usize],
        sampling: Sampling,
    ) -> Result<Walks> {
        sample::random_walks(&self.edges, stream, starts.into(), steps, sampling)
    }

    /// For each of `nodes`, a row of [`Negatives`]. A node that is joined to every candidate has none,
    /// and its row is zeros. It does not wait.
    ///
    /// The first such call for an edge type sorts a copy of its neighbours, which the table then keeps.
    pub fn sample_negatives<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        negatives: impl Into<Negatives>,
        seed: u64,
    ) -> Result<Neighbors> {
        sample::sample_negatives(
            &self.edges,
            stream,
            edge_type,
            nodes.into(),
            negatives.into(),
            seed,
        )
    }

    /// `count` distinct nodes of the [`node_list`](GraphTable::node_list), or all if there are no more.
    /// Every subset is equally likely; their order is not random.
    pub fn sample_nodes(&self, stream: &Stream, count: usize, seed: u64) -> Result<Buffer<u64>> {
        sample::sample_nodes(&self.edges, stream, count, seed)
    }

    /// Up to `size` nodes of a graph with one node type, from number `start` on, in the order of
    /// [`HostGraph::nodes`], or in the order chosen for a [partial](GraphTable::partial) table.
    pub fn node_list(&self, stream: &Stream, start: usize, size: usize) -> Result<Buffer<u64>> {
        sample::node_list(&self.edges, stream, start, size)
    }

    /// The number of neighbours that each of `nodes` has.
    pub fn degrees<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
    ) -> Result<Buffer<u32>> {
        sample::degrees(&self.edges, stream, edge_type, nodes.into())
    }
}

impl fmt::Debug for GraphTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphTable({} nodes on {})", self.node_count(), self.device())
    }
}
