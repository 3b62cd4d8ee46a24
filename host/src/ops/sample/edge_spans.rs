//! The arrays that a sample is drawn into.

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::sink::Sink;

use super::request::HopRequest;
use crate::Result;
use crate::device::SpanMut;
use crate::error::ensure_len;

/// Room for a sample's edges. An array that is not wanted is empty.
pub struct EdgeSpans<'a, N, E> {
    pub neighbors: SpanMut<'a, N>,
    pub edge_ids: SpanMut<'a, E>,
    pub times: SpanMut<'a, i64>,
}

impl<'a, N: Pod, E: Pod> EdgeSpans<'a, N, E> {
    /// Room for the neighbours alone.
    pub fn of(neighbors: SpanMut<'a, N>) -> Self {
        Self { neighbors, edge_ids: SpanMut::default(), times: SpanMut::default() }
    }

    /// A sink for what `request` wants, with room for as many edges as there are neighbours.
    pub(super) fn sink(&mut self, request: HopRequest) -> Result<Sink> {
        let mut sink = Sink { neighbors: Column::of(self.neighbors.ptr()), ..Sink::zeroed() };
        if request.edge_ids != 0 {
            ensure_len("the list of edge ids", self.edge_ids.len(), self.neighbors.len())?;
            sink.edge_ids = Column::of(self.edge_ids.ptr());
        }
        if request.times != 0 {
            ensure_len("the list of times", self.times.len(), self.neighbors.len())?;
            sink.times = self.times.ptr();
        }
        Ok(sink)
    }
}
