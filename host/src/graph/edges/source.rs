//! What the sampler asks of a graph.

use super::whole::WholeGraph;
use crate::Result;
use crate::device::Call;
use crate::graph::nodes::Nodes;
use crate::ops::sample::{EdgeBounds, Frontier, HopPlan, HopRequest};

/// Edges that can be sampled on one device, wherever they lie.
pub trait EdgeSource: Send + Sync {
    /// The nodes whose vertices the edges join.
    fn nodes(&self) -> &Nodes;

    /// The bounds of each edge type.
    fn bounds(&self) -> &[EdgeBounds];

    /// Makes a hop ready for the device. Rows whose edges lie elsewhere are sampled there, with the
    /// draws that the device would have made.
    fn prepare<'a>(
        &'a self,
        call: &'a Call,
        request: HopRequest,
        frontier: Frontier<'a>,
    ) -> Result<HopPlan<'a>>;
}

/// The edges of a table, which were checked when it was built.
pub trait StoredEdges: EdgeSource {
    /// What answers the questions that take all of a node's edges.
    fn whole(&self) -> &dyn WholeGraph;

    /// The device memory held, with the nodes'.
    fn bytes(&self) -> usize;
}
