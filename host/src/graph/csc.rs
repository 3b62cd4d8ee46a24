//! Sampling from a caller's own arrays.

use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::dictionary::Dictionary;

use super::draw::{Adjacent, Request};
use super::expand::{Expansion, MarkTable};
use super::relabel::check_range;
use super::work::{Work, batch_len};
use super::{Fanout, Id, KHop, MAX_NODES, Neighbors, Sampling};
use crate::device::FaultLog;
use crate::error::{ensure_at_most, ensure_len};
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
        batch_len("the number of nodes", nodes.len())?;
        self.with_view(stream, |adjacent, _| {
            let staged = nodes.stage(stream)?;
            let request =
                Request::new(Column::of(staged.ptr), nodes.len(), fanout.into(), sampling);
            // SAFETY: the view is for this stream, and the kernels check ids and offsets.
            unsafe { adjacent.collect(&mut Work::new(stream)?, request, Column::IDENTITY) }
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
        self.with_view(stream, |adjacent, faults| {
            let vertices = adjacent.adjacency.vertices;
            check_range(stream, faults, nodes, vertices)?;
            faults.check(stream)?;
            let expansion =
                Expansion::k_hop(Dictionary::dense(vertices as u32), adjacent, fanouts, sampling);
            // SAFETY: the view is for this stream, and the kernels check ids and offsets.
            unsafe { expansion.run(stream, &mut MarkTable::default(), nodes)? }
                .into_k_hop(stream, sampling)
        })
    }

    /// Runs `call` on a view of the arrays, then waits for its faults.
    fn with_view<R>(
        &self,
        stream: &Stream,
        call: impl FnOnce(Adjacent, &FaultLog) -> Result<R>,
    ) -> Result<R> {
        stream.refuse_capture("a graph operation")?;
        let empty = || Error::invalid("colptr", "it is empty, but has an entry even without nodes");
        let (vertices, edges) =
            (self.colptr.len().checked_sub(1).ok_or_else(empty)?, self.row.len());
        ensure_at_most("the number of nodes", vertices, MAX_NODES)?;
        ensure_len("the list of edge ids", self.edge_ids.map_or(edges, |ids| ids.len()), edges)?;
        ensure_len("the list of weights", self.weights.map_or(edges, |all| all.len()), edges)?;
        let (colptr, row) = (self.colptr.stage(stream)?, self.row.stage(stream)?);
        let edge_ids = self.edge_ids.map(|ids| ids.stage(stream)).transpose()?;
        let weights = self.weights.map(|weights| weights.stage(stream)).transpose()?;
        let faults = FaultLog::new(stream)?;

        let mut adjacent = Adjacent {
            // Offsets that fall back make rows overlap.
            max_edges: u64::MAX,
            has_weights: weights.is_some(),
            all_eligible: false,
            has_edge_ids: edge_ids.is_some(),
            faults: faults.sink(stream)?,
            ..Adjacent::plain(Column::of(colptr.ptr), Column::of(row.ptr), vertices, edges)
        };
        adjacent.adjacency.edge_ids =
            Column::of(edge_ids.as_ref().map_or(Ptr::NULL, |ids| ids.ptr));
        adjacent.adjacency.weights = weights.as_ref().map_or(Ptr::NULL, |weights| weights.ptr);
        let result = call(adjacent, &faults)?;
        faults.check(stream).map(|()| result)
    }
}
