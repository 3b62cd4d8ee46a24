//! One hop over one edge type: counts each row's edges, then draws them.

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::NO_SET;
use warpstore_kernels::graph::column::{Column, Len, Pad};
use warpstore_kernels::graph::exclude::Masks;
use warpstore_kernels::graph::negatives::{CheckNegatives, DrawNegatives};
use warpstore_kernels::graph::race::PickWeighted;
use warpstore_kernels::graph::rows::{self, Total};
use warpstore_kernels::graph::sink::{Sink, Spread};
use warpstore_kernels::graph::uniform::{ClaimDraws, DrawEach, DrawFew};
use warpstore_kernels::graph::weighted::{CountEligible, PickWithReplacement};

use super::edge_spans::EdgeSpans;
use super::edges::EdgeView;
use super::exclude::ExcludedEdges;
use super::frontier::Frontier;
use super::request::HopRequest;
use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::{batch_len, matrix_len};
use crate::ops::sum::sum;
use crate::ops::unique::{set_cells, vacant_set};

/// About as many warps as a large GPU runs at once.
const BUSY_WARPS: usize = 4096;

/// A hop that the device has everything for.
pub struct HopPlan<'a> {
    edges: EdgeView<'a>,
    request: HopRequest,
    frontier: Frontier<'a>,
    masks: Masks,
    /// At least the number of edges.
    bound: u64,
}

/// A hop whose sample is laid out and not yet drawn.
pub struct CountedHop<'a> {
    plan: HopPlan<'a>,
    raw: rows::HopPlan,
}

impl<'a> HopPlan<'a> {
    pub fn new(edges: EdgeView<'a>, request: HopRequest, frontier: Frontier<'a>) -> Result<Self> {
        edges.bounds().check(request)?;
        let bound = edges.bounds().of_rows(frontier.bound(), frontier.is_distinct(), request);
        Ok(Self { edges, request, frontier, masks: Masks::NONE, bound })
    }

    /// A hop whose rows take all the edges that they have in `samples`, which were drawn for `request`.
    ///
    /// # Safety
    /// No row may have more edges than the request and the bounds allow, and no two the same vertex.
    pub(super) unsafe fn drawn(
        samples: EdgeView<'a>,
        mut request: HopRequest,
        frontier: Frontier<'a>,
    ) -> Self {
        (request.method, request.fanout) = (HopRequest::LATEST, samples.bounds().per_row(request));
        Self {
            edges: samples,
            request,
            frontier,
            masks: Masks::NONE,
            bound: samples.adjacency.edges,
        }
    }

    /// Draws as if checked edges lacked the `excluded`.
    pub fn excluding(
        mut self,
        call: &'a Call,
        excluded: Option<&ExcludedEdges<'a>>,
    ) -> Result<Self> {
        if let Some(excluded) = excluded.filter(|_| !self.request.is_negative()) {
            self.masks = excluded.masks(call, &self.edges)?;
        }
        Ok(self)
    }

    pub fn inputs(&self) -> (EdgeView<'a>, HopRequest, Frontier<'a>) {
        (self.edges, self.request, self.frontier)
    }

    /// Writes each row's number of edges to `counts`, and their wrapping sum to the word `total`.
    pub fn count(
        self,
        call: &'a Call,
        counts: Option<SpanMut<i32>>,
        mut total: SpanMut<'a, u32>,
    ) -> Result<CountedHop<'a>> {
        let Self { edges, request, frontier, masks, .. } = self;
        let (bounds, rows) = (edges.bounds(), frontier.bound());
        ensure_len("the list of counts", counts.as_ref().map_or(rows, SpanMut::len), rows)?;
        ensure_len("a count", total.len(), 1)?;
        let is_latest = request.method == HopRequest::LATEST;
        let mut raw = rows::HopPlan {
            adjacency: edges.adjacency,
            rows: frontier.raw(),
            masks,
            eligible: Ptr::NULL,
            row_edges: call.temporary(rows)?.ptr(),
            starts: call.temporary(rows + 1)?.ptr(),
            counts: counts.map_or(Column::IDENTITY, |mut counts| Column::of(counts.ptr())),
            total: total.ptr(),
            faults: edges.faults,
            random: request.random(),
            fanout: bounds.per_row(request),
            replace: request.replaces(),
            weighted: request.is_weighted(),
            latest: is_latest,
        };
        if request.is_negative() {
            raw.eligible = call.temporary(rows)?.ptr();
            // SAFETY: there is a word for each row, and a view with candidates has sorted neighbours.
            unsafe { call.stream().launch(self.negatives(raw), rows)? };
        } else if request.is_weighted() && !bounds.all_eligible {
            raw.eligible = call.temporary(rows)?.ptr();
            // SAFETY: there is a word for each row, and `new` checked that the edges have weights.
            unsafe { call.stream().launch(CountEligible { plan: raw }, 32 * rows)? };
        }
        // SAFETY: each output has room for the frontier's bound. The kernel checks vertices and the
        // edges' offsets, and the masks were made for these edges.
        unsafe { sum(call, raw, rows)? };
        Ok(CountedHop { plan: self, raw })
    }

    fn negatives(&self, plan: rows::HopPlan) -> CheckNegatives {
        CheckNegatives {
            plan,
            candidates: self.edges.candidates.expect("the view is for this request"),
        }
    }
}

impl<'a> CountedHop<'a> {
    /// At least the number of edges.
    pub fn bound(&self) -> u64 {
        self.plan.bound
    }

    /// Waits for the number of edges, which becomes their bound, unless it is past the limit of a call.
    pub fn wait_for_total(&mut self, call: &Call) -> Result<usize> {
        let (mut total, rows::HopPlan { rows, row_edges, .. }) = (call.zeros(1)?, self.raw);
        let kernel = Total { rows, row_edges, total: total.ptr() };
        // SAFETY: `count` wrote the edges of each row.
        unsafe { call.stream().launch(kernel, self.plan.frontier.bound())? };
        self.plan.bound = call.download(total.as_span())?[0];
        Ok(batch_len("the number of sampled edges", self.bound() as usize)? as usize)
    }

    /// Writes the edges, row after row, into arrays that are at least as long as their bound. A
    /// neighbour is written as it is stored, or as its id in `dictionary`.
    pub fn draw<T: Pod, E: Pod>(
        &self,
        call: &Call,
        dictionary: Option<DictionaryView>,
        mut to: EdgeSpans<T, E>,
    ) -> Result<()> {
        let mut sink = to.sink(self.plan.request)?;
        if let Some(dictionary) = dictionary {
            sink.ids = self.plan.edges.ids_in(dictionary);
        }
        // SAFETY: the sink has this room, and `ids_in` made sure that every neighbour has an id.
        unsafe { self.draw_to(call, sink, to.neighbors.len()) }
    }

    /// Gives each edge the value of its row.
    pub fn spread<T: Pod>(&self, call: &Call, values: Span<T>, mut to: SpanMut<T>) -> Result<()> {
        ensure_len("the list of the rows' values", values.len(), self.plan.frontier.len())?;
        self.ensure_fits(to.len())?;
        let kernel =
            Spread { plan: self.raw, values: Column::of(values.ptr()), to: Column::of(to.ptr()) };
        // SAFETY: the plan is counted, each row has a value, and each edge has room.
        unsafe { call.stream().launch(kernel, to.len()) }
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
        self.plan.bound = edges as u64;
    }

    /// Fails unless `room` is enough for the bound.
    ///
    /// # Safety
    /// The sink's arrays must have `room` elements, and be those that the request wants. Its ids must
    /// have one for every neighbour, and its marks a cell for every target and values for `room`
    /// positions.
    pub(super) unsafe fn draw_to(&self, call: &Call, sink: Sink, room: usize) -> Result<()> {
        self.ensure_fits(room)?;
        if room == 0 {
            return Ok(());
        }
        let (plan, stream, (edges, request, frontier)) = (self.raw, call.stream(), self.inputs());
        let mut claimed = ClaimDraws { plan, set: NO_SET, cells: Ptr::NULL };
        let mut picks = Ptr::NULL;
        let warps = if call.device().has_blocks() { BUSY_WARPS } else { 1 };
        let tile = frontier.bound().div_ceil(warps).clamp(1, 32) as u32;
        let threads = frontier.bound().div_ceil(tile as usize) * 32;
        // SAFETY: the plan is counted, and each kernel gets one of its own kind. No row was counted
        // more than its eligible edges. The picks, the set and the cells have room for each edge, and
        // `DrawEach` has them unless each row takes its last edges or draws uniformly with
        // replacement. Our caller vouches for the sink.
        unsafe {
            if request.is_negative() {
                return stream
                    .launch(DrawNegatives { checked: self.plan.negatives(plan), sink }, room);
            } else if plan.weighted && plan.replace {
                picks = call.temporary(room)?.ptr();
                stream.launch(PickWithReplacement { plan, picks }, room)?;
            } else if plan.weighted {
                if plan.fanout <= DrawFew::<true>::MAX_FANOUT && plan.adjacency.sums.is_given() {
                    return stream.launch(DrawFew::<true> { plan, sink, tile }, threads);
                }
                picks = call.temporary(room)?.ptr();
                stream.launch(PickWeighted { plan, picks }, frontier.bound())?;
            } else if plan.fanout <= DrawFew::<false>::MAX_FANOUT {
                return stream.launch(DrawFew::<false> { plan, sink, tile }, threads);
            } else if !plan.replace && !plan.latest && plan.fanout < edges.bounds().max_degree {
                claimed.set = vacant_set(call, call.temporary(set_cells(room))?)?;
                claimed.cells = call.temporary(room)?.ptr();
                stream.launch(claimed, room)?;
            }
            stream.launch(DrawEach { claimed, picks, sink }, room)
        }
    }

    fn ensure_fits(&self, room: usize) -> Result<()> {
        ensure_at_most("the number of sampled edges", self.bound() as usize, room)?;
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
    use bytemuck::Zeroable;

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

        let early = counted.draw::<_, u64>(call, None, EdgeSpans::of(room.reborrow()));
        assert!(matches!(early, Err(Error::TooLarge { found: 4, limit: 3, .. })));
        assert_eq!(counted.wait_for_total(call).unwrap(), 3);
        counted.draw::<_, u64>(call, None, EdgeSpans::of(room.reborrow())).unwrap();
        assert_eq!(call.download(room.as_span()).unwrap(), [8, 9, 7]);
    }
}
