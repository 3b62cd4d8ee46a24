//! The graph table: a graph, or the edges of some of its nodes, in a device's memory.

use std::fmt;
use std::sync::Arc;

use super::edges::{PartialEdges, ResidentEdges, StoredEdges};
use super::host::HostGraph;
use super::neighbors::Neighbors;
use super::options::{Excluded, Fanout, Hop, Sampling};
use super::sample::{self, KHop, MiniBatch, Walks};
use super::schema::Schema;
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
    schema: Schema,
    held: Held,
}

enum Held {
    Whole(ResidentEdges),
    Part(PartialEdges),
}

impl GraphTable {
    /// Copies a whole graph to the stream's device. `graph` may be dropped afterwards.
    pub fn new(stream: &Stream, graph: &HostGraph) -> Result<Self> {
        Ok(Self::holding(graph, Held::Whole(ResidentEdges::new(stream, graph)?)))
    }

    /// Copies the edges of the distinct `nodes` only, for a graph that does not fit the device.
    ///
    /// Other nodes are sampled from `graph` on the CPU, with the same results, unless a call is
    /// [`device_only`](super::Sampling::device_only). The device still numbers all the nodes.
    pub fn partial(stream: &Stream, graph: Arc<HostGraph>, nodes: &[u64]) -> Result<Self> {
        Ok(Self::holding(&graph, Held::Part(PartialEdges::new(stream, graph.clone(), nodes)?)))
    }

    /// The table's device.
    pub fn device(&self) -> &Device {
        self.edges().nodes().device()
    }

    /// The number of edge types.
    pub fn edge_type_count(&self) -> usize {
        self.schema.edge_types().len()
    }

    /// The number of nodes on the device.
    pub fn node_count(&self) -> usize {
        self.edges().nodes().len()
    }

    /// The device memory held, including what mini-batches keep between calls.
    pub fn bytes(&self) -> usize {
        self.edges().bytes()
    }

    /// Frees the graph. The table then has its edge types, but no nodes or edges.
    pub fn clear(&mut self) {
        self.held = Held::Whole(ResidentEdges::empty(self.device(), self.edges().bounds()));
    }

    /// The whole graph on the host, read back from the device unless the table is partial.
    pub fn to_host(&self, stream: &Stream) -> Result<Arc<HostGraph>> {
        self.edges().nodes().begin(stream)?;
        match &self.held {
            Held::Whole(edges) => edges.to_host(stream, self.schema.clone()).map(Arc::new),
            Held::Part(edges) => Ok(edges.graph().clone()),
        }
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
            self.edges(),
            stream,
            edge_type,
            nodes.into(),
            fanout.into(),
            sampling,
        )
    }

    /// As [`sample_neighbors`](GraphTable::sample_neighbors), into a row of `fanout` ids for each
    /// node that is filled up with zeros. It does not wait, unless the table is partial.
    pub fn sample_neighbors_padded<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        fanout: u32,
        sampling: Sampling,
    ) -> Result<Neighbors> {
        sample::sample_neighbors_padded(
            self.edges(),
            stream,
            edge_type,
            nodes.into(),
            fanout,
            sampling,
        )
    }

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
        sample::mini_batch(self.edges(), stream, nodes.into(), hops, sampling)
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
        sample::mini_batch_excluding(self.edges(), stream, nodes.into(), hops, excluded, sampling)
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
        sample::k_hop(self.edges(), stream, edge_type, nodes.into(), fanouts, sampling)
    }

    /// Walks from each of `starts`. Step `i` follows an edge of type `steps[i]`, so `&[0; 10]` is
    /// ten steps in a graph of one type. It does not wait, unless the table is partial.
    pub fn random_walks<'a>(
        &self,
        stream: &Stream,
        starts: impl Into<Input<'a, u64>>,
        steps: &[usize],
        sampling: Sampling,
    ) -> Result<Walks> {
        sample::random_walks(self.edges(), stream, starts.into(), steps, sampling)
    }

    /// For each of `nodes`, a row of `count` independent uniform draws from the nodes of the whole
    /// graph that are neither itself nor its neighbours.
    ///
    /// A node stops early after 256 rejected draws in a row, which takes one that is joined to
    /// nearly all others. Its row is then filled up with zeros.
    pub fn sample_negatives<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        count: u32,
        seed: u64,
    ) -> Result<Neighbors> {
        sample::sample_negatives(self.edges(), stream, edge_type, nodes.into(), count, seed)
    }

    /// `count` distinct nodes of those on the device, or all if there are no more. Every subset is
    /// equally likely; their order is not random.
    pub fn sample_nodes(&self, stream: &Stream, count: usize, seed: u64) -> Result<Buffer<u64>> {
        sample::sample_nodes(self.edges(), stream, count, seed)
    }

    /// Up to `size` of the device's nodes from number `start` on, in the order of
    /// [`HostGraph::nodes`], or in the order chosen for a [partial](GraphTable::partial) table.
    pub fn node_list(&self, stream: &Stream, start: usize, size: usize) -> Result<Buffer<u64>> {
        sample::node_list(self.edges(), stream, start, size)
    }

    /// The number of neighbours that each of `nodes` has in the whole graph.
    pub fn degrees<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
    ) -> Result<Buffer<u32>> {
        sample::degrees(self.edges(), stream, edge_type, nodes.into())
    }

    fn holding(graph: &HostGraph, held: Held) -> Self {
        Self { schema: graph.schema().clone(), held }
    }

    fn edges(&self) -> &dyn StoredEdges {
        match &self.held {
            Held::Whole(edges) => edges,
            Held::Part(edges) => edges,
        }
    }
}

impl fmt::Debug for GraphTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphTable({} nodes on {})", self.node_count(), self.device())
    }
}
