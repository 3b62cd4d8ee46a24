//! A whole graph that one device's kernels read, from its memory or from the host's.

use super::source::{EdgeSource, StoredEdges};
use crate::device::Call;
use crate::graph::host::{HostGraph, of_type};
use crate::graph::nodes::Nodes;
use crate::ops::sample::{
    DeviceEdges, EdgeBounds, EdgeColumns, EdgeView, HopRequest, HostEdges, OnDevice,
};
use crate::{Buffer, Result, Stream};

pub struct ResidentEdges {
    nodes: Nodes,
    bounds: Vec<EdgeBounds>,
    /// The edges of each type, or nothing if there are no vertices.
    edges: Vec<DeviceEdges>,
}

impl ResidentEdges {
    /// Copies a whole graph.
    pub fn new(stream: &Stream, graph: &HostGraph, on_device: OnDevice) -> Result<Self> {
        let _span = tracing::info_span!("load_graph", edges = graph.edge_count()).entered();
        let nodes = Nodes::new(stream, graph.schema(), graph.node_sets())?;
        let copy = |(edge_type, edges)| {
            DeviceEdges::new(stream, edges, graph.negative_nodes(edge_type), on_device)
        };
        let edges: Vec<_> = graph.edges().iter().enumerate().map(copy).collect::<Result<_>>()?;
        Ok(Self { nodes, bounds: edges.iter().map(DeviceEdges::bounds).collect(), edges })
    }

    /// Lists these ids in place of the nodes.
    pub fn listing(self, chosen: Buffer<u64>) -> Self {
        Self { nodes: self.nodes.listing(chosen), ..self }
    }

    /// No nodes or edges, with the same types and the same kinds of array.
    pub fn emptied(&self) -> Self {
        let bounds =
            self.bounds.iter().map(|&like| EdgeBounds { max_degree: 0, max_edges: 0, ..like });
        let nodes = Nodes::dense(self.nodes.device(), self.nodes.schema().without_texts(), 0);
        Self { nodes, bounds: bounds.collect(), edges: Vec::new() }
    }

    /// Reads the graph back.
    pub fn to_host(&self, stream: &Stream) -> Result<HostGraph> {
        let edges = self.bounds.iter().enumerate().map(|(edge_type, bounds)| {
            if let Some(edges) = self.edges.get(edge_type) {
                return edges.to_host(stream);
            }
            let columns = EdgeColumns {
                offsets: vec![0],
                neighbors: Vec::new(),
                weights: bounds.has_weights.then(Vec::new),
                edge_ids: bounds.has_edge_ids.then(Vec::new),
                times: bounds.has_times.then(Vec::new),
            };
            HostEdges::new(0, 0, columns)
        });
        let (schema, nodes) = (self.nodes.schema().clone(), self.nodes.to_host(stream)?);
        Ok(HostGraph::from_parts(schema, nodes, edges.collect::<Result<_>>()?))
    }
}

impl EdgeSource for ResidentEdges {
    fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    fn bounds(&self) -> &[EdgeBounds] {
        &self.bounds
    }

    fn view<'a>(&'a self, call: &'a Call, request: HopRequest) -> Result<Option<EdgeView<'a>>> {
        let none = EdgeView::empty(*of_type(&self.bounds, request.edge_type)?);
        self.edges
            .get(request.edge_type)
            .map_or(Ok(none), |edges| edges.view(call, request))
            .map(Some)
    }
}

impl StoredEdges for ResidentEdges {
    fn bytes(&self) -> usize {
        self.nodes.bytes() + self.edges.iter().map(DeviceEdges::bytes).sum::<usize>()
    }
}
