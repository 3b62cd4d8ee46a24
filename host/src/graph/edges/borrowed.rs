//! Edges in someone else's arrays, for the length of one call.

use super::source::EdgeSource;
use crate::Result;
use crate::device::Call;
use crate::graph::nodes::Nodes;
use crate::graph::schema::{EdgeType, NodeType, Schema};
use crate::ops::sample::{EdgeBounds, EdgeView, HopRequest};

/// One edge type, in which each id is its own vertex.
pub struct BorrowedEdges<'e> {
    nodes: Nodes,
    bounds: [EdgeBounds; 1],
    edges: EdgeView<'e>,
}

impl<'e> BorrowedEdges<'e> {
    pub fn new(call: &Call, edges: EdgeView<'e>) -> Result<Self> {
        let edge_type = EdgeType { name: String::new(), node_type: 0, neighbor_type: 0 };
        let schema = Schema::new(vec![NodeType::untyped()], vec![edge_type])?;
        let nodes = Nodes::dense(call.device(), schema, edges.vertices());
        Ok(Self { nodes, bounds: [edges.bounds()], edges })
    }
}

impl EdgeSource for BorrowedEdges<'_> {
    fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    fn bounds(&self) -> &[EdgeBounds] {
        &self.bounds
    }

    fn view<'a>(&'a self, _call: &'a Call, _request: HopRequest) -> Result<Option<EdgeView<'a>>> {
        Ok(Some(self.edges))
    }
}
