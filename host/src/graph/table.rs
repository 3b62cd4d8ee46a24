//! The graph table: a graph, or the edges of some of its nodes, in a device's memory.

use std::fmt;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::dictionary::Dictionary;
use warpstore_kernels::graph::rows::Adjacency;

use super::HostGraph;
use super::dictionary::{DeviceDictionary, HostDictionary};
use super::draw::{Adjacent, Elsewhere};
use super::expand::MarkTable;
use super::host::{EdgeType, HostEdges};
use super::shard::Shards;
use super::work::concatenate;
use crate::device::lock;
use crate::{Buffer, Device, Result, Stream};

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
    device: Device,
    types: Vec<EdgeType>,
    /// Absent once cleared.
    stored: Option<Stored>,
    /// One for each thread that has sampled at the same time.
    pub(super) marks: Mutex<Vec<MarkTable>>,
}

struct Stored {
    dictionary: DeviceDictionary,
    /// The vertices below this are nodes of the whole graph.
    nodes: usize,
    edges: Vec<DeviceEdges>,
    part: Option<Part>,
}

/// What a table has besides, if it holds the edges of chosen nodes only.
struct Part {
    graph: Arc<HostGraph>,
    chosen: Buffer<u64>,
    /// For each vertex, 1 if it is chosen.
    resident: Buffer<u8>,
    /// If given, all edges are there, and both buffers are empty.
    shards: Option<Arc<dyn Shards>>,
}

pub(super) struct DeviceEdges {
    offsets: Buffer<u64>,
    neighbors: Buffer<u32>,
    weights: Option<Buffer<f32>>,
    edge_ids: Option<Buffer<u64>>,
}

impl GraphTable {
    /// Copies a whole graph to the stream's device. `graph` may be dropped afterwards.
    pub fn new(stream: &Stream, graph: &HostGraph) -> Result<Self> {
        Self::load(stream, graph, None, |edges| DeviceEdges::new(stream, edges))
    }

    /// Copies the edges of the distinct `nodes` only, for a graph that does not fit the device.
    ///
    /// Other nodes are sampled from `graph` on the CPU, with the same results, unless a call is
    /// [`device_only`](super::Sampling::device_only). The device still numbers all the nodes.
    pub fn partial(stream: &Stream, graph: Arc<HostGraph>, nodes: &[u64]) -> Result<Self> {
        HostDictionary::of_distinct("node list", nodes)?;
        let mut resident = vec![0; graph.dictionary.ids().len()];
        for &id in nodes {
            if let Some(flag) = resident.get_mut(graph.dictionary.find(id) as usize) {
                *flag = 1;
            }
        }
        let part = Part {
            graph: graph.clone(),
            chosen: Buffer::from_slice(stream, nodes)?,
            resident: Buffer::from_slice(stream, &resident)?,
            shards: None,
        };
        Self::load(stream, &graph, Some(part), |edges| {
            DeviceEdges::new(stream, &edges.cut(&resident))
        })
    }

    /// A caller's end of a sharded graph, which has the nodes and asks `shards` for every edge.
    pub(crate) fn front(
        stream: &Stream,
        graph: Arc<HostGraph>,
        shards: Arc<dyn Shards>,
    ) -> Result<Self> {
        let (chosen, resident) = (Buffer::zeroed(stream, 0)?, Buffer::zeroed(stream, 0)?);
        let part = Part { graph: graph.clone(), chosen, resident, shards: Some(shards) };
        let none = vec![0; graph.dictionary.ids().len()];
        Self::load(stream, &graph, Some(part), |edges| DeviceEdges::new(stream, &edges.cut(&none)))
    }

    fn load(
        stream: &Stream,
        graph: &HostGraph,
        part: Option<Part>,
        upload: impl Fn(&HostEdges) -> Result<DeviceEdges>,
    ) -> Result<Self> {
        let _span = tracing::info_span!("load_graph", edges = graph.edge_count()).entered();
        stream.refuse_capture("loading a graph")?;
        let stored = Stored {
            dictionary: DeviceDictionary::new(stream, &graph.dictionary)?,
            nodes: graph.nodes,
            edges: graph.edges.iter().map(upload).collect::<Result<_>>()?,
            part,
        };
        let (device, types) = (stream.device().clone(), graph.types.clone());
        Ok(Self { device, types, stored: Some(stored), marks: Mutex::default() })
    }

    /// The table's device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The number of edge types.
    pub fn edge_type_count(&self) -> usize {
        self.types.len()
    }

    /// The number of nodes on the device.
    pub fn node_count(&self) -> usize {
        self.listed().map_or(0, |(_, len)| len)
    }

    /// The device memory held, including what mini-batches keep between calls.
    pub fn bytes(&self) -> usize {
        let stored = self.stored.iter().map(|Stored { dictionary, edges, part, .. }| {
            let part = part.as_ref().map_or(0, |part| bytes(&part.chosen) + bytes(&part.resident));
            dictionary.bytes() + edges.iter().map(DeviceEdges::bytes).sum::<usize>() + part
        });
        stored.chain(lock(&self.marks).iter().map(MarkTable::bytes)).sum()
    }

    /// Up to `size` of the device's nodes from number `start` on, in the order of
    /// [`HostGraph::nodes`], or in the order chosen for a [partial](GraphTable::partial) table.
    pub fn node_list(&self, stream: &Stream, start: usize, size: usize) -> Result<Buffer<u64>> {
        self.enter(stream)?;
        let Some((ids, len)) = self.listed() else { return Buffer::zeroed(stream, 0) };
        concatenate(stream, &[ids.slice(start.min(len)..start.saturating_add(size).min(len))?])
    }

    /// Frees the graph. The table then has its edge types, but no nodes or edges.
    pub fn clear(&mut self) {
        (self.stored, self.marks) = (None, Mutex::default());
        for edge_type in &mut self.types {
            (edge_type.edges, edge_type.max_degree) = (0, 0);
        }
    }

    /// The whole graph on the host, read back from the device unless the table is partial.
    pub fn to_host(&self, stream: &Stream) -> Result<Arc<HostGraph>> {
        self.enter(stream)?;
        let types = self.types.clone();
        Ok(match &self.stored {
            Some(Stored { part: Some(part), .. }) => part.graph.clone(),
            Some(stored) => Arc::new(HostGraph {
                dictionary: stored.dictionary.to_host(stream)?,
                nodes: stored.nodes,
                edges: stored
                    .edges
                    .iter()
                    .map(|edges| edges.to_host(stream))
                    .collect::<Result<_>>()?,
                types,
            }),
            None => {
                let empty = |edge_type: &EdgeType| HostEdges {
                    offsets: vec![0],
                    neighbors: Vec::new(),
                    weights: edge_type.has_weights.then(Vec::new),
                    edge_ids: edge_type.has_edge_ids.then(Vec::new),
                };
                let edges = types.iter().map(empty).collect();
                Arc::new(HostGraph {
                    dictionary: HostDictionary::default(),
                    nodes: 0,
                    types,
                    edges,
                })
            }
        })
    }

    /// Fails unless the table can be used on `stream` now.
    pub(super) fn enter(&self, stream: &Stream) -> Result<()> {
        stream.refuse_capture("a graph operation")?;
        self.device.ensure_same(stream.device())
    }

    /// A buffer that starts with the device's nodes, and their number.
    pub(super) fn listed(&self) -> Option<(&Buffer<u64>, usize)> {
        self.stored.as_ref().map(|stored| match &stored.part {
            Some(Part { chosen, shards: None, .. }) => (chosen, chosen.len()),
            _ => (&stored.dictionary.ids, stored.nodes),
        })
    }

    /// The dictionary, for kernels on `stream` while `self` is borrowed.
    pub(super) fn dictionary(&self, stream: &Stream) -> Result<Dictionary> {
        self.enter(stream)?;
        self.stored
            .as_ref()
            .map_or(Ok(Dictionary::dense(0)), |stored| stored.dictionary.view(stream))
    }

    /// One edge type, for kernels on `stream`.
    pub(super) fn adjacent(&self, stream: &Stream, index: usize) -> Result<Adjacent<'_>> {
        let edge_type = EdgeType::get(&self.types, index)?;
        let Some(Stored { edges, part, .. }) = &self.stored else {
            return Ok(edge_type.adjacent(index, Adjacency::zeroed()));
        };
        let mut adjacent = edge_type.adjacent(index, edges[index].view(stream)?);
        if let Some(Part { graph, resident, shards, .. }) = part {
            let names = self.dictionary(stream)?.ids;
            let shards = shards.as_deref().map(|shards| (shards, names));
            adjacent.elsewhere =
                Some(Elsewhere { resident: resident.read(stream)?, graph, shards });
        }
        Ok(adjacent)
    }
}

impl fmt::Debug for GraphTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphTable({} nodes on {})", self.node_count(), self.device)
    }
}

impl DeviceEdges {
    pub fn new(stream: &Stream, edges: &HostEdges) -> Result<Self> {
        let HostEdges { offsets, neighbors, weights, edge_ids } = edges;
        Ok(Self {
            offsets: Buffer::from_slice(stream, offsets)?,
            neighbors: Buffer::from_slice(stream, neighbors)?,
            weights: weights
                .as_ref()
                .map(|values| Buffer::from_slice(stream, values))
                .transpose()?,
            edge_ids: edge_ids
                .as_ref()
                .map(|values| Buffer::from_slice(stream, values))
                .transpose()?,
        })
    }

    fn to_host(&self, stream: &Stream) -> Result<HostEdges> {
        Ok(HostEdges {
            offsets: self.offsets.to_vec(stream)?,
            neighbors: self.neighbors.to_vec(stream)?,
            weights: self.weights.as_ref().map(|buffer| buffer.to_vec(stream)).transpose()?,
            edge_ids: self.edge_ids.as_ref().map(|buffer| buffer.to_vec(stream)).transpose()?,
        })
    }

    pub fn view(&self, stream: &Stream) -> Result<Adjacency> {
        let edge_ids =
            self.edge_ids.as_ref().map_or(Ok(Ptr::NULL), |buffer| buffer.read(stream))?;
        Ok(Adjacency {
            offsets: Column::of(self.offsets.read(stream)?),
            neighbors: Column::of(self.neighbors.read(stream)?),
            edge_ids: Column::of(edge_ids),
            weights: self.weights.as_ref().map_or(Ok(Ptr::NULL), |buffer| buffer.read(stream))?,
            edges: self.neighbors.len() as u64,
            vertices: self.offsets.len() as u64 - 1,
        })
    }

    pub fn bytes(&self) -> usize {
        let optional =
            self.weights.as_ref().map_or(0, bytes) + self.edge_ids.as_ref().map_or(0, bytes);
        bytes(&self.offsets) + bytes(&self.neighbors) + optional
    }
}

fn bytes<T: Pod>(buffer: &Buffer<T>) -> usize {
    buffer.len() * size_of::<T>()
}
