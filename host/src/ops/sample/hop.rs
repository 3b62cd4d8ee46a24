//! One hop over one edge type: counts each row's edges, then draws them.

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::NO_SET;
use warpstore_kernels::graph::column::{Column, Len, Pad};
use warpstore_kernels::graph::rows::{self, Adjacency, Sink, Total};
use warpstore_kernels::graph::uniform::{ClaimDraws, DrawEach, DrawFew};
use warpstore_kernels::graph::weighted::{CountEligible, PickWeighted};

use super::edges::EdgeView;
use super::frontier::Frontier;
use super::request::HopRequest;
use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::{batch_len, matrix_len};
use crate::ops::sum::sum;
use crate::ops::unique::{set_cells, vacant_set};

/// A hop that the device has everything for.
pub struct HopPlan<'a> {
    edges: EdgeView<'a>,
    request: HopRequest,
    frontier: Frontier<'a>,
    /// The samples that were drawn elsewhere, and each row's index among them.
    remote: Option<(Adjacency, Span<'a, u32>)>,
}

/// A hop whose sample is laid out and not yet drawn.
pub struct CountedHop<'a> {
    plan: HopPlan<'a>,
    raw: rows::HopPlan,
    /// At least the number of edges.
    bound: u64,
}

impl<'a> HopPlan<'a> {
    pub fn new(edges: EdgeView<'a>, request: HopRequest, frontier: Frontier<'a>) -> Result<Self> {
        edges.bounds().check(request)?;
        Ok(Self { edges, request, frontier, remote: None })
    }

    pub fn inputs(&self) -> (EdgeView<'a>, HopRequest, Frontier<'a>) {
        (self.edges, self.request, self.frontier)
    }

    /// Gives some rows finished samples, which `offsets` cuts out of `neighbors` and `edge_ids`.
    ///
    /// # Safety
    /// `index` must give each row one of the samples or `NONE`, no two rows the same, and none to a
    /// vertex that the graph lacks. The offsets must be valid and the neighbours vertices.
    ///
    /// # Panics
    /// If the samples exceed the edges' bounds.
    pub(super) unsafe fn with_remote_rows<O: Pod, N: Pod>(
        self,
        index: Span<'a, u32>,
        offsets: Span<'a, O>,
        neighbors: Span<'a, N>,
        edge_ids: Option<Span<'a, u64>>,
    ) -> Result<Self> {
        let (mut samples, _) = EdgeView::unchecked(offsets, neighbors)?.raw();
        if let Some(edge_ids) = edge_ids {
            ensure_len("the list of edge ids", edge_ids.len(), neighbors.len())?;
            samples.edge_ids = Column::of(edge_ids.ptr());
        }
        let (bounds, own_edges) = (self.edges.bounds(), self.edges.raw().0.edges);
        assert!(samples.edges <= samples.vertices * u64::from(bounds.per_row(self.request)));
        let is_distinct = self.frontier.batch_vertices().is_some() && !self.request.replaces();
        assert!(!is_distinct || own_edges + samples.edges <= bounds.max_edges);
        Ok(Self { remote: Some((samples, index)), ..self })
    }

    /// Writes each row's number of edges to `counts`, and their wrapping sum to the word `total`.
    pub fn count(
        self,
        call: &'a Call,
        counts: Option<SpanMut<i32>>,
        mut total: SpanMut<'a, u32>,
    ) -> Result<CountedHop<'a>> {
        let Self { edges, request, frontier, remote } = self;
        let ((adjacency, faults), bounds, rows) = (edges.raw(), edges.bounds(), frontier.bound());
        ensure_len("the list of counts", counts.as_ref().map_or(rows, SpanMut::len), rows)?;
        ensure_len("a count", total.len(), 1)?;
        let mut raw = rows::HopPlan {
            adjacency,
            rows: frontier.raw(),
            remote_rows: remote.map_or(Adjacency::zeroed(), |(samples, _)| samples),
            remote_index: remote.map_or(Ptr::NULL, |(_, index)| index.ptr()),
            eligible: Ptr::NULL,
            row_edges: call.temporary(rows)?.ptr(),
            starts: call.temporary(rows + 1)?.ptr(),
            counts: counts.map_or(Column::IDENTITY, |mut counts| Column::of(counts.ptr())),
            total: total.ptr(),
            faults,
            random: request.random(),
            fanout: bounds.per_row(request),
            replace: request.replaces(),
        };
        if request.is_weighted() && !bounds.all_eligible {
            raw.eligible = call.temporary(rows)?.ptr();
            // SAFETY: there is a word for each row, and `new` checked that the edges have weights.
            unsafe { call.stream().launch(CountEligible { plan: raw }, 32 * rows)? };
        }
        // SAFETY: each output has room for the frontier's bound. The kernel checks vertices and the
        // edges' offsets, and `with_remote_rows` was promised valid ones for the remote rows.
        unsafe { sum(call, raw, rows)? };
        let bound = match frontier.batch_vertices() {
            Some(_) => bounds.of_distinct(rows, request),
            None => rows as u64 * u64::from(raw.fanout),
        };
        Ok(CountedHop { plan: self, raw, bound })
    }
}

impl<'a> CountedHop<'a> {
    /// At least the number of edges.
    pub fn bound(&self) -> u64 {
        self.bound
    }

    /// Waits for the number of edges, which becomes their bound, unless it is past the limit of a call.
    pub fn wait_for_total(&mut self, call: &Call) -> Result<usize> {
        let (mut total, rows::HopPlan { rows, row_edges, .. }) = (call.zeros(1)?, self.raw);
        let kernel = Total { rows, row_edges, total: total.ptr() };
        // SAFETY: `count` wrote the edges of each row.
        unsafe { call.stream().launch(kernel, self.plan.frontier.bound())? };
        self.bound = call.download(total.as_span())?[0];
        Ok(batch_len("the number of sampled edges", self.bound as usize)? as usize)
    }

    /// Writes the edges, row after row, into arrays that are at least as long as their bound. A
    /// neighbour is written as it is stored, or as its id in `dictionary`.
    pub fn draw<T: Pod, E: Pod>(
        &self,
        call: &Call,
        dictionary: Option<DictionaryView>,
        mut neighbors: SpanMut<T>,
        edge_ids: Option<SpanMut<E>>,
    ) -> Result<()> {
        let room = neighbors.len();
        let mut sink = Sink { neighbors: Column::of(neighbors.ptr()), ..Sink::zeroed() };
        if let Some(dictionary) = dictionary {
            sink.ids = self.plan.edges.ids_in(dictionary);
        }
        if let Some(mut edge_ids) = edge_ids {
            ensure_len("the list of edge ids", edge_ids.len(), room)?;
            sink.edge_ids = Column::of(edge_ids.ptr());
        }
        // SAFETY: both spans have this room, and `ids_in` made sure that every neighbour has an id.
        unsafe { self.draw_to(call, sink, room) }
    }

    /// Copies a value of each edge into a matrix of `width` columns, filled up with zeros.
    pub fn pad<T: Pod>(
        &self,
        call: &Call,
        values: Span<T>,
        width: u32,
        mut to: SpanMut<T>,
    ) -> Result<()> {
        let rows = self.plan.frontier.len();
        self.ensure_fits(values.len())?;
        ensure_len("the output", to.len(), matrix_len(rows, width)?)?;
        let kernel = Pad {
            offsets: Column::of(self.raw.starts),
            values: Column::of(values.ptr()),
            rows: Column::IDENTITY,
            to: Column::of(to.ptr()),
            stored: rows as u32,
            width,
            cells: to.len() as u32,
        };
        // SAFETY: `count` wrote ascending starts that end within the values, and the matrix has a
        // row for each.
        unsafe { call.stream().launch(kernel, to.len()) }
    }

    /// Takes `edges` for the bound.
    ///
    /// # Safety
    /// There must be no more.
    pub(super) unsafe fn assume_bound(&mut self, edges: usize) {
        self.bound = edges as u64;
    }

    /// Fails unless `room` is enough for the bound.
    ///
    /// # Safety
    /// The sink's arrays must have `room` elements. Its ids must have one for every neighbour, and
    /// its marks a cell for every vertex and values for `room` positions.
    pub(super) unsafe fn draw_to(&self, call: &Call, sink: Sink, room: usize) -> Result<()> {
        self.ensure_fits(room)?;
        if room == 0 {
            return Ok(());
        }
        let (plan, stream, (edges, request, frontier)) = (self.raw, call.stream(), self.inputs());
        let mut claimed = ClaimDraws { plan, set: NO_SET, cells: Ptr::NULL };
        let mut picks = Ptr::NULL;
        if request.is_weighted() {
            picks = call.temporary(room)?.ptr();
            // SAFETY: there is a word for each edge, and no row was counted more than its eligible
            // edges, by the bounds or by `CountEligible`.
            unsafe { stream.launch(PickWeighted { plan, picks }, frontier.bound())? };
        } else if plan.fanout <= DrawFew::MAX_FANOUT && self.plan.remote.is_none() {
            // SAFETY: the plan is counted and of this kind, and our caller vouches for the sink.
            return unsafe { stream.launch(DrawFew { plan, sink }, frontier.bound()) };
        } else if !plan.replace && plan.fanout < edges.bounds().max_degree {
            claimed.set = vacant_set(call, call.temporary(set_cells(room))?)?;
            claimed.cells = call.temporary(room)?.ptr();
            // SAFETY: the plan is counted, and the set and the cells have room for each edge.
            unsafe { stream.launch(claimed, room)? };
        }
        // SAFETY: there are picks or claims unless, by the bounds, each row takes all its edges or
        // draws with replacement. Our caller vouches for the sink.
        unsafe { stream.launch(DrawEach { claimed, picks, sink }, room) }
    }

    fn ensure_fits(&self, room: usize) -> Result<()> {
        ensure_at_most("the number of sampled edges", self.bound as usize, room)?;
        batch_len("the number of sampled edges", room).map(drop)
    }

    pub(super) fn inputs(&self) -> (EdgeView<'a>, HopRequest, Frontier<'a>) {
        self.plan.inputs()
    }

    /// The number of edges.
    pub(super) fn total(&self) -> Len {
        Len::at(self.raw.total)
    }

    /// Where each row's edges start, and then their number.
    pub(super) fn starts(&self) -> Ptr<u32> {
        self.raw.starts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Device, Error};

    #[test]
    fn a_draw_needs_room_for_the_bound_until_the_total_is_known() {
        let stream = Device::cpu().stream().unwrap();
        let call = &Call::new(&stream);
        let [offsets, neighbors, rows] =
            [&[0_u32, 1, 3][..], &[7, 8, 9], &[1, 0]].map(|array| call.input(array).unwrap());
        let edges = EdgeView::unchecked(offsets, neighbors).unwrap();
        let request = HopRequest { fanout: 2, ..HopRequest::zeroed() };
        let plan = HopPlan::new(edges, request, Frontier::new(rows).unwrap()).unwrap();
        let mut counted = plan.count(call, None, call.temporary(1).unwrap()).unwrap();
        let mut room = call.temporary::<u32>(3).unwrap();

        let early = counted.draw::<_, u64>(call, None, room.reborrow(), None);
        assert!(matches!(early, Err(Error::TooLarge { found: 4, limit: 3, .. })));
        assert_eq!(counted.wait_for_total(call).unwrap(), 3);
        counted.draw::<_, u64>(call, None, room.reborrow(), None).unwrap();
        assert_eq!(call.download(room.as_span()).unwrap(), [8, 9, 7]);
    }
}
