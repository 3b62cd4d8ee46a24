//! The two ends of a hop whose edges lie on shards. It takes two exchanges, the first for each row's
//! count and the second for the edges.
//!
//! # Trust
//!
//! Unlike every other wrapper, these two are sound only if the other end is their counterpart, over
//! a part of the same graph, and the bytes arrive unchanged. A caller trusts that the neighbours that
//! it receives are vertices and within the bounds, and a shard that the room that it is given is the
//! sum of the counts that it sent. Checking those would take a further launch or wait, so ranks
//! compare their graphs once instead, and name the graph in every exchange.

use bytemuck::Zeroable;
use warpstore_kernels::cluster::nodes::{FindOwners, ListNodes};
use warpstore_kernels::graph::adjacency::Adjacency;
use warpstore_kernels::graph::column::{Column, Take};
use warpstore_kernels::graph::exclude::ExcludedEdge;
use warpstore_kernels::sort::Pairs;

use super::edge_spans::EdgeSpans;
use super::edges::{EdgeView, near};
use super::exclude::ExcludedEdges;
use super::frontier::Frontier;
use super::hop::HopPlan;
use super::request::{EdgeBounds, HopRequest};
use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::error::ensure_len;
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::batch_len;
use crate::ops::scan::Scanner;
use crate::ops::sort::Sorter;

/// Rows to sample for. An array that is not needed is empty.
#[derive(Clone, Copy, Default)]
pub struct ShardRows<'a> {
    pub vertices: Span<'a, u32>,
    pub positions: Span<'a, u32>,
    pub cutoffs: Span<'a, i64>,
    /// A copy of the excluded edges for each shard.
    pub excluded: Span<'a, ExcludedEdge>,
}

/// Rows, and room for the results. A result that is not wanted has no room.
pub struct ShardArrays<'a> {
    pub rows: ShardRows<'a>,
    pub counts: SpanMut<'a, i32>,
    pub edges: EdgeSpans<'a, u32, u64>,
}

/// One shard's share of the arrays.
#[derive(Clone, Copy, Default)]
pub struct ShardPart {
    pub rows: usize,
    pub edges: usize,
}

impl<'a> ShardArrays<'a> {
    /// No room for any result.
    pub fn of(rows: ShardRows<'a>) -> Self {
        Self { rows, counts: SpanMut::default(), edges: EdgeSpans::of(SpanMut::default()) }
    }
}

/// A frontier whose rows are listed shard after shard. Its methods take a function that has the shards
/// [serve](serve_trusted_caller) their parts of some arrays.
pub struct RoutedRows<'a> {
    frontier: Frontier<'a>,
    rows: ShardRows<'a>,
    parts: Vec<ShardPart>,
    /// Each row's place in the list.
    index: Span<'a, u32>,
}

impl<'a> RoutedRows<'a> {
    /// `dictionary` is that of the rows' type. Waits for the number of each shard's rows.
    pub fn new(
        call: &'a Call,
        (frontier, dictionary): (Frontier<'a>, DictionaryView),
        excluded: Option<&ExcludedEdges<'a>>,
        shards: usize,
    ) -> Result<Self> {
        let (len, mut sorter) = (frontier.bound(), Sorter::default());
        let mut owners = call.temporary(len)?;
        let found = FindOwners {
            rows: frontier.raw(),
            ids: dictionary.raw().ids,
            vertices: dictionary.len() as u64,
            owners: owners.ptr(),
            len: batch_len("the number of nodes", len)?,
            shards: batch_len("the number of shards", shards)?,
        };
        // SAFETY: there is an owner for each row, and the dictionary has an id for each of its vertices.
        unsafe { call.stream().launch(found, len)? };
        let sorted = sorter.sort(call, owners.as_span(), shards.ilog2() + 1)?;
        let (mut vertices, mut positions) = (call.temporary(len)?, call.temporary(len)?);
        let mut cutoffs = call.temporary(if found.rows.cutoffs.is_null() { 0 } else { len })?;
        let (mut index, mut starts) = (call.temporary(len)?, call.temporary(shards + 1)?);
        let list = ListNodes {
            found,
            sorted: Pairs { keys: sorted.keys.ptr(), origins: sorted.origins.ptr() },
            vertices: vertices.ptr(),
            positions: positions.ptr(),
            cutoffs: cutoffs.ptr(),
            index: index.ptr(),
            starts: starts.ptr(),
        };
        // SAFETY: these are the sorted owners of `found`, and there is room for each row and each start.
        unsafe { call.stream().launch(list, len.max(1))? };
        let starts = call.download(starts.as_span())?;
        let part = |pair: &[u32]| ShardPart { rows: (pair[1] - pair[0]) as usize, edges: 0 };

        let one_copy = excluded.map(ExcludedEdges::list).unwrap_or_default();
        let mut excluded = call.temporary(shards * one_copy.len())?;
        let mut rest = excluded.reborrow();
        (0..shards).try_for_each(|_| call.copy(one_copy, rest.take(one_copy.len())))?;
        let (vertices, positions) = (vertices.into_span(), positions.into_span());
        let rows = ShardRows {
            vertices,
            positions,
            cutoffs: cutoffs.into_span(),
            excluded: excluded.into_span(),
        };
        Ok(Self {
            frontier,
            rows,
            parts: starts.windows(2).map(part).collect(),
            index: index.into_span(),
        })
    }

    /// Writes each row's number of edges.
    pub fn count(
        self,
        call: &'a Call,
        exchange: impl FnOnce(ShardArrays, &[ShardPart]) -> Result<()>,
        mut counts: SpanMut<i32>,
    ) -> Result<()> {
        let len = self.frontier.len();
        ensure_len("the list of counts", counts.len(), len)?;
        let (from, to) =
            (Column::of(self.listed_counts(call, exchange)?.ptr()), Column::of(counts.ptr()));
        let kernel = Take { from, by: Column::of(self.index.ptr()), to, len: len as u32, shift: 0 };
        // SAFETY: each row has a place in the list, and each place a count.
        unsafe { call.stream().launch(kernel, len) }
    }

    /// Gives each row its owner's sample, from edges with these bounds and this many targets. Waits for
    /// the number of each shard's edges.
    pub fn sample(
        mut self,
        call: &'a Call,
        mut exchange: impl FnMut(ShardArrays, &[ShardPart]) -> Result<()>,
        request: HopRequest,
        (bounds, targets): (EdgeBounds, usize),
    ) -> Result<HopPlan<'a>> {
        let mut offsets = self.listed_counts(call, &mut exchange)?;
        let listed = offsets.len() - 1;
        let mut counts = call.download(offsets.as_span().slice(0..listed))?.into_iter();
        for part in &mut self.parts {
            part.edges = counts.by_ref().take(part.rows).map(|count| count as usize).sum();
        }
        let total = self.parts.iter().map(|part| part.edges).sum();
        batch_len("the number of sampled edges", total)?;
        let mut neighbors = call.temporary::<u32>(total)?;
        let mut edge_ids = call.temporary(total * usize::from(request.edge_ids != 0))?;
        let mut times = call.temporary(total * usize::from(request.times != 0))?;
        let edges = EdgeSpans {
            neighbors: neighbors.reborrow(),
            edge_ids: edge_ids.reborrow(),
            times: times.reborrow(),
        };
        exchange(ShardArrays { edges, ..ShardArrays::of(self.rows) }, &self.parts)?;
        Scanner::default().scan(call, offsets.reborrow())?;

        let samples = Adjacency {
            offsets: Column::of(offsets.ptr()),
            neighbors: near(Some(neighbors.into_span())).columns(),
            edge_ids: near(Some(edge_ids.into_span())).columns(),
            times: near(Some(times.into_span())),
            edges: total as u64,
            vertices: listed as u64,
            targets: targets as u64,
            ..Adjacency::zeroed()
        };
        // Samples with replacement may exceed the degree.
        let bounds =
            EdgeBounds { max_degree: bounds.per_row(request), max_edges: total as u64, ..bounds };
        // SAFETY: `ListNodes` gave each row a place of its own, and the offsets are the sums of the
        // counts that sized the arrays, of which the plan reads only those that the request wants.
        // That the counts are within the bounds and the neighbours are targets is taken on trust.
        unsafe {
            let (samples, rows) =
                (EdgeView::checked(samples, bounds), self.frontier.renumbered(self.index)?);
            Ok(HopPlan::drawn(samples, request, rows))
        }
    }

    /// The count of each listed row, and room for one more.
    fn listed_counts(
        &self,
        call: &'a Call,
        exchange: impl FnOnce(ShardArrays, &[ShardPart]) -> Result<()>,
    ) -> Result<SpanMut<'a, u32>> {
        let listed = self.parts.iter().map(|part| part.rows).sum();
        let mut all = call.temporary::<u32>(listed + 1)?;
        let counts = all.reborrow().slice(0..listed).cast();
        exchange(ShardArrays { counts, ..ShardArrays::of(self.rows) }, &self.parts).map(|()| all)
    }
}

/// Writes the results that `arrays` has room for.
pub fn serve_trusted_caller(
    call: &Call,
    view: EdgeView,
    request: HopRequest,
    ShardArrays { rows, counts, edges }: ShardArrays,
) -> Result<()> {
    if counts.is_empty() && edges.neighbors.is_empty() {
        return Ok(());
    }
    let frontier = Frontier::at(rows.vertices, rows.positions, rows.cutoffs)?;
    let excluded = ExcludedEdges::of_list(rows.excluded);
    let plan = HopPlan::new(view, request, frontier)?.excluding(call, Some(&excluded))?;
    let counts = (!counts.is_empty()).then_some(counts);
    let mut counted = plan.count(call, counts, call.temporary(1)?)?;
    if edges.neighbors.is_empty() {
        return Ok(());
    }
    // SAFETY: taken on trust. The caller added up the counts that this plan gave it before.
    unsafe { counted.assume_bound(edges.neighbors.len()) };
    counted.draw(call, None, edges)
}
