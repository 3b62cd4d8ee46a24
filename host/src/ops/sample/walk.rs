//! Random walks.

use std::ops::Range;

use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::walk::{Advance, Paths, Walk};
use warpstore_kernels::hash::Random;

use super::edge_spans::EdgeSpans;
use super::edges::EdgeView;
use super::frontier::Frontier;
use super::hop::HopPlan;
use super::request::HopRequest;
use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::matrix_len;

/// Walks that are under way.
pub struct Walkers<'a> {
    paths: Paths,
    /// Where the walkers are. Each step moves them, which is sound since a frontier trusts no vertex.
    frontier: Frontier<'a>,
}

impl<'a> Walkers<'a> {
    /// A walk from each id of `starts`, into a row of `width` ids of `paths`.
    pub fn new(
        call: &'a Call,
        dictionary: DictionaryView,
        starts: Span<u64>,
        width: u32,
        mut paths: SpanMut<'a, u64>,
        mut lengths: SpanMut<'a, u32>,
    ) -> Result<Self> {
        let len = starts.len();
        ensure_at_most("the length of a walk", 1, width as usize)?;
        ensure_len("the list of paths", paths.len(), matrix_len(len, width)?)?;
        ensure_len("the list of lengths", lengths.len(), len)?;
        let mut walkers = dictionary.locate(call, starts)?;
        let (ids, lengths) = (paths.ptr(), lengths.ptr());
        let paths = Paths { walkers: walkers.ptr(), ids, lengths, len: len as u32, width };
        let (sampled, ids) = (Column::of(starts.ptr()), Column::IDENTITY);
        // SAFETY: there is a start, a length and a row of at least one id for each walker.
        unsafe {
            call.stream()
                .launch(Advance { starts: Ptr::NULL, sampled, ids, paths, column: 0 }, len)?
        };
        Ok(Self { paths, frontier: Frontier::new(walkers.into_span())? })
    }

    pub fn frontier(&self) -> Frontier<'a> {
        self.frontier
    }

    /// Takes these steps over a table's edges in one launch, with the draws that [`step`](Self::step)
    /// would make. `neighbors` has the ids of the edges' targets.
    pub fn run(
        &mut self,
        call: &Call,
        (edges, neighbors): (EdgeView, DictionaryView),
        request: HopRequest,
        steps: Range<usize>,
    ) -> Result<()> {
        edges.bounds().check(request)?;
        ensure_at_most("the length of a walk", steps.end + 1, self.paths.width as usize)?;
        let (adjacency, ids, paths) = (edges.valid(), edges.ids_in(neighbors), self.paths);
        let (random, edge_type) = (Random::new(request.seed), request.edge_type as u64);
        let (first, end, latest) =
            (steps.start as u32, steps.end as u32, request.method == HopRequest::LATEST);
        let walk = Walk::<false> { adjacency, ids, paths, random, edge_type, first, end, latest };
        // SAFETY: the paths, which are still borrowed, have these columns, and `ids_in` made sure that
        // every neighbour has an id. Checked edges with weights have their running totals.
        unsafe {
            if request.is_weighted() {
                let walk =
                    Walk::<true> { adjacency, ids, paths, random, edge_type, first, end, latest };
                return call.stream().launch(walk, paths.len as usize);
            }
            call.stream().launch(walk, paths.len as usize)
        }
    }

    /// Takes step number `step`: moves each walker along the one edge that `plan` draws for it, or ends
    /// its walk.
    pub fn step(
        &mut self,
        call: &Call,
        plan: HopPlan,
        neighbors: DictionaryView,
        step: usize,
    ) -> Result<()> {
        let ((edges, _, frontier), paths) = (plan.inputs(), self.paths);
        ensure_len("the list of rows", frontier.len(), paths.len as usize)?;
        ensure_at_most("the length of a walk", step + 2, paths.width as usize)?;
        let (counted, mut sampled) =
            (plan.count(call, None, call.temporary(1)?)?, call.temporary(frontier.len())?);
        counted.draw::<u32, u64>(call, None, EdgeSpans::of(sampled.reborrow()))?;
        let (ids, sampled) = (edges.ids_in(neighbors), Column::of(sampled.ptr()));
        let advance =
            Advance { starts: counted.starts(), sampled, ids, paths, column: step as u32 + 1 };
        // SAFETY: the sample has a row for each walker, `ids_in` made sure that its neighbours have
        // ids, and the paths, which are still borrowed, have this column.
        unsafe { call.stream().launch(advance, frontier.len()) }
    }
}
