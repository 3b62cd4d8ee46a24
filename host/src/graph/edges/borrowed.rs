//! Edges in someone else's arrays, for the length of one call.

use super::source::EdgeSource;
use crate::Result;
use crate::device::Call;
use crate::graph::nodes::Nodes;
use crate::ops::sample::{EdgeBounds, EdgeView, Frontier, HopPlan, HopRequest};

/// One edge type, in which each id is its own vertex.
pub struct BorrowedEdges<'e> {
    nodes: Nodes,
    bounds: [EdgeBounds; 1],
    edges: EdgeView<'e>,
}

impl<'e> BorrowedEdges<'e> {
    pub fn new(call: &Call, edges: EdgeView<'e>) -> Self {
        Self {
            nodes: Nodes::dense(call.device(), edges.vertices()),
            bounds: [edges.bounds()],
            edges,
        }
    }
}

impl EdgeSource for BorrowedEdges<'_> {
    fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    fn bounds(&self) -> &[EdgeBounds] {
        &self.bounds
    }

    fn prepare<'a>(
        &'a self,
        _call: &'a Call,
        request: HopRequest,
        frontier: Frontier<'a>,
    ) -> Result<HopPlan<'a>> {
        HopPlan::new(self.edges, request, frontier)
    }
}
