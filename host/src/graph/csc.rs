//! Sampling from a caller's own arrays.

use super::edges::BorrowedEdges;
use super::id::Id;
use super::neighbors::Neighbors;
use super::nodes::begin;
use super::options::{Fanout, Sampling};
use super::relabel::check_range;
use super::sample::{self, KHop};
use crate::device::{Call, FaultLog};
use crate::ops::sample::{EdgeView, Frontier, HopPlan};
use crate::{Error, Input, Result, Stream};

/// A graph in the caller's arrays: the neighbours of node `v` are `row[colptr[v]..colptr[v + 1]]`.
///
/// A call checks the part that it reads, and reports ids, offsets and weights that are out of
/// range as [`Error::Faults`]. Host arrays are copied to a GPU by every call, so keep a large
/// graph in [`Buffer`](crate::Buffer)s.
///
/// ```
/// use warpstore::Device;
/// use warpstore::graph::{Csc, Fanout, Sampling};
///
/// let stream = Device::auto()?.stream()?;
/// let graph = Csc::new(&[0_i64, 2, 2, 3], &[1, 2, 0]);
/// let sample = graph.sample_neighbors(&stream, &[2, 0], Fanout::All, Sampling::new(0))?;
/// assert_eq!(sample.neighbors.to_vec(&stream)?, [0, 1, 2]);
/// # Ok::<(), warpstore::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Csc<'a, T> {
    colptr: Input<'a, T>,
    row: Input<'a, T>,
    edge_ids: Option<Input<'a, T>>,
    weights: Option<Input<'a, f32>>,
}

impl<'a, T: Id> Csc<'a, T> {
    /// A graph of `colptr.len() - 1` nodes, without weights or edge ids.
    pub fn new(colptr: impl Into<Input<'a, T>>, row: impl Into<Input<'a, T>>) -> Self {
        Self { colptr: colptr.into(), row: row.into(), edge_ids: None, weights: None }
    }

    /// Gives each entry of `row` an id.
    pub fn edge_ids(self, edge_ids: impl Into<Input<'a, T>>) -> Self {
        Self { edge_ids: Some(edge_ids.into()), ..self }
    }

    /// Gives each entry of `row` a weight.
    pub fn weights(self, weights: impl Into<Input<'a, f32>>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// As [`GraphTable::sample_neighbors`](super::GraphTable::sample_neighbors).
    pub fn sample_neighbors<'b>(
        &self,
        stream: &Stream,
        nodes: impl Into<Input<'b, T>>,
        fanout: impl Into<Fanout>,
        sampling: Sampling,
    ) -> Result<Neighbors<T>> {
        let nodes = nodes.into();
        let _span = tracing::debug_span!("sample_neighbors", nodes = nodes.len()).entered();
        self.with_view(stream, |call, edges, _| {
            let request = sampling.request(0, 0, fanout.into());
            let plan = HopPlan::new(edges, request, Frontier::new(call.input(nodes)?)?)?;
            sample::draw_all(call, plan, None)
        })
    }

    /// As [`GraphTable::k_hop`](super::GraphTable::k_hop).
    pub fn k_hop<'b>(
        &self,
        stream: &Stream,
        nodes: impl Into<Input<'b, T>>,
        fanouts: &[Fanout],
        sampling: Sampling,
    ) -> Result<KHop<T>> {
        let nodes = nodes.into();
        self.with_view(stream, |call, edges, faults| {
            check_range(stream, faults, nodes, edges.vertices() as u64)?;
            faults.check(stream)?;
            sample::k_hop(&BorrowedEdges::new(call, edges)?, stream, 0, nodes, fanouts, sampling)
        })
    }

    /// Runs `work` on a view of the arrays, then waits for its faults.
    fn with_view<R>(
        &self,
        stream: &Stream,
        work: impl FnOnce(&Call, EdgeView, &FaultLog) -> Result<R>,
    ) -> Result<R> {
        let call = &begin(stream)?;
        if self.colptr.is_empty() {
            return Err(Error::invalid(
                "colptr",
                "it is empty, but has an entry even without nodes",
            ));
        }
        let edges = EdgeView::unchecked(call.input(self.colptr)?, call.input(self.row)?)?;
        let (edges, faults) =
            (edges.with(call, self.weights, self.edge_ids)?, FaultLog::new(stream)?);
        let result = work(call, edges.reporting(call, &faults)?, &faults)?;
        faults.check(stream).map(|()| result)
    }
}
