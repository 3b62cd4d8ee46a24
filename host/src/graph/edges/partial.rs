//! The edges of chosen nodes on a device, and the others on the host.

use std::sync::Arc;

use super::resident::ResidentEdges;
use super::source::{EdgeSource, StoredEdges};
use super::whole::WholeGraph;
use crate::device::Call;
use crate::graph::host::HostGraph;
use crate::graph::nodes::Nodes;
use crate::ops::dictionary::HostDictionary;
use crate::ops::sample::{EdgeBounds, Frontier, HopPlan, HopRequest, sample_missing_on_cpu};
use crate::{Buffer, Result, Stream};

pub struct PartialEdges {
    on_device: ResidentEdges,
    /// For each vertex, 1 if it is chosen.
    resident: Buffer<u8>,
    graph: Arc<HostGraph>,
}

impl PartialEdges {
    pub fn new(stream: &Stream, graph: Arc<HostGraph>, chosen: &[u64]) -> Result<Self> {
        HostDictionary::of_distinct("node list", chosen)?;
        let mut resident = vec![0; graph.node_sets()[0].dictionary.ids().len()];
        for vertex in chosen.iter().filter_map(|&id| graph.node_sets()[0].dictionary.find(id)) {
            resident[vertex as usize] = 1;
        }
        let copy = || graph.copy_part(stream, &resident);
        let on_device = ResidentEdges::load(stream, &graph, Some(chosen), copy)?;
        Ok(Self { on_device, resident: Buffer::from_slice(stream, &resident)?, graph })
    }

    /// The graph that it was made from.
    pub fn graph(&self) -> &Arc<HostGraph> {
        &self.graph
    }
}

impl EdgeSource for PartialEdges {
    fn nodes(&self) -> &Nodes {
        self.on_device.nodes()
    }

    fn bounds(&self) -> &[EdgeBounds] {
        self.on_device.bounds()
    }

    fn prepare<'a>(
        &'a self,
        call: &'a Call,
        request: HopRequest,
        frontier: Frontier<'a>,
    ) -> Result<HopPlan<'a>> {
        let plan = self.on_device.prepare(call, request, frontier)?;
        if request.device_only != 0 {
            return Ok(plan);
        }
        let whole = &self.graph.edges()[request.edge_type];
        sample_missing_on_cpu(call, plan, self.resident.span(call)?, whole)
    }
}

impl StoredEdges for PartialEdges {
    fn whole(&self) -> &dyn WholeGraph {
        &*self.graph
    }

    fn bytes(&self) -> usize {
        self.on_device.bytes() + self.resident.len()
    }
}
