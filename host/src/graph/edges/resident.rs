//! Edges in a device's memory.

use super::source::{EdgeSource, StoredEdges};
use super::whole::{self, WholeGraph};
use crate::device::Call;
use crate::graph::host::{HostGraph, HostNodes, of_type};
use crate::graph::neighbors::Neighbors;
use crate::graph::nodes::Nodes;
use crate::graph::schema::Schema;
use crate::ops::sample::{
    DeviceEdges, EdgeBounds, EdgeColumns, EdgeView, Frontier, HopPlan, HopRequest, HostEdges,
};
use crate::{Buffer, Device, Input, Result, Stream};

pub struct ResidentEdges {
    nodes: Nodes,
    bounds: Vec<EdgeBounds>,
    /// The edges of each type, or nothing if there are no vertices.
    edges: Vec<DeviceEdges>,
}

impl ResidentEdges {
    /// Copies a whole graph.
    pub fn new(stream: &Stream, graph: &HostGraph) -> Result<Self> {
        let copy = || graph.edges().iter().map(|edges| DeviceEdges::new(stream, edges)).collect();
        Self::load(stream, graph, None, copy)
    }

    /// Copies a graph's nodes, of which it lists the `chosen` if those are given, and has `copy`
    /// supply all or some of its edges.
    pub fn load(
        stream: &Stream,
        graph: &HostGraph,
        chosen: Option<&[u64]>,
        copy: impl FnOnce() -> Result<Vec<DeviceEdges>>,
    ) -> Result<Self> {
        let _span = tracing::info_span!("load_graph", edges = graph.edge_count()).entered();
        stream.refuse_capture("loading a graph")?;
        let (nodes, edges) = (Nodes::new(stream, graph, chosen)?, copy()?);
        Ok(Self { nodes, bounds: edges.iter().map(DeviceEdges::bounds).collect(), edges })
    }

    /// No nodes or edges, with edge types that have the same arrays as those of `like`.
    pub fn empty(device: &Device, like: &[EdgeBounds]) -> Self {
        let bounds = like.iter().map(|&like| EdgeBounds { max_degree: 0, max_edges: 0, ..like });
        Self { nodes: Nodes::dense(device, 0), bounds: bounds.collect(), edges: Vec::new() }
    }

    /// Reads a whole graph back.
    pub fn to_host(&self, stream: &Stream, schema: Schema) -> Result<HostGraph> {
        let dictionary = self.nodes.dictionary_to_host(stream)?;
        let edges = self.bounds.iter().enumerate().map(|(edge_type, bounds)| {
            if let Some(edges) = self.edges.get(edge_type) {
                return edges.to_host(stream);
            }
            let (weights, ids) =
                (bounds.has_weights.then(Vec::new), bounds.has_edge_ids.then(Vec::new));
            HostEdges::new(
                0,
                0,
                EdgeColumns { offsets: vec![0], weights, edge_ids: ids, ..EdgeColumns::default() },
            )
        });
        let edges = edges.collect::<Result<_>>()?;
        Ok(HostGraph::from_parts(
            schema,
            vec![HostNodes { dictionary, len: self.nodes.len() }],
            edges,
        ))
    }

    fn view<'a>(&'a self, call: &'a Call, edge_type: usize) -> Result<EdgeView<'a>> {
        let bounds = *of_type(&self.bounds, edge_type)?;
        self.edges.get(edge_type).map_or(Ok(EdgeView::empty(bounds)), |edges| edges.view(call))
    }
}

impl EdgeSource for ResidentEdges {
    fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    fn bounds(&self) -> &[EdgeBounds] {
        &self.bounds
    }

    fn prepare<'a>(
        &'a self,
        call: &'a Call,
        request: HopRequest,
        frontier: Frontier<'a>,
    ) -> Result<HopPlan<'a>> {
        HopPlan::new(self.view(call, request.edge_type)?, request, frontier)
    }
}

impl StoredEdges for ResidentEdges {
    fn whole(&self) -> &dyn WholeGraph {
        self
    }

    fn bytes(&self) -> usize {
        self.nodes.bytes() + self.edges.iter().map(DeviceEdges::bytes).sum::<usize>()
    }
}

impl WholeGraph for ResidentEdges {
    fn degrees(&self, call: &Call, edge_type: usize, ids: Input<u64>) -> Result<Buffer<u32>> {
        let graph = (self.nodes.dictionary(call)?, self.view(call, edge_type)?);
        whole::degrees(call, graph, call.input(ids)?)
    }

    fn negatives(&self, call: &Call, request: HopRequest, ids: Input<u64>) -> Result<Neighbors> {
        let graph = (self.nodes.dictionary(call)?, self.view(call, request.edge_type)?);
        whole::negatives(call, graph, self.nodes.len(), request, call.input(ids)?)
    }
}
