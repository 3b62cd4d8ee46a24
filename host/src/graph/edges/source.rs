//! What the sampler asks of a graph.

use crate::Result;
use crate::device::{Call, SpanMut};
use crate::graph::nodes::Nodes;
use crate::ops::sample::{EdgeBounds, EdgeView, ExcludedEdges, Frontier, HopPlan, HopRequest};

/// Edges that can be sampled on one device, wherever they lie.
pub trait EdgeSource: Send + Sync {
    /// The nodes whose vertices the edges join.
    fn nodes(&self) -> &Nodes;

    /// The bounds of each edge type.
    fn bounds(&self) -> &[EdgeBounds];

    /// The edges that a request asks for, if the device's kernels can read them. A source whose
    /// edges lie elsewhere has its own forms of the two methods below.
    fn view<'a>(&'a self, call: &'a Call, request: HopRequest) -> Result<Option<EdgeView<'a>>>;

    /// Makes a hop ready for the device. Rows whose edges lie elsewhere are sampled there, with the
    /// draws that the device would have made.
    fn prepare<'a>(
        &'a self,
        call: &'a Call,
        request: HopRequest,
        frontier: Frontier<'a>,
        excluded: Option<&ExcludedEdges<'a>>,
    ) -> Result<HopPlan<'a>> {
        let edges = self.view(call, request)?.expect("the kernels can read the edges");
        HopPlan::new(edges, request, frontier)?.excluding(call, excluded)
    }

    /// Writes how many edges a hop would give each row.
    fn count(
        &self,
        call: &Call,
        request: HopRequest,
        frontier: Frontier,
        counts: SpanMut<i32>,
    ) -> Result<()> {
        let plan = self.prepare(call, request, frontier, None)?;
        plan.count(call, Some(counts), call.temporary(1)?).map(drop)
    }
}

/// The edges of a table, which were checked when it was built.
pub trait StoredEdges: EdgeSource {
    /// The device memory held, with the nodes'.
    fn bytes(&self) -> usize;
}
