//! Random walks.

use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::walk::Advance;

use super::frontier::Frontier;
use super::hop::HopPlan;
use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::matrix_len;

/// Walks that are under way.
pub struct Walkers<'a> {
    /// The launch that wrote the latest column of the paths.
    latest: Advance,
    dictionary: DictionaryView<'a>,
    /// Where the walkers are. Each step moves them, which is sound since a frontier trusts no vertex.
    frontier: Frontier<'a>,
    sampled: SpanMut<'a, u32>,
    total: SpanMut<'a, u32>,
}

impl<'a> Walkers<'a> {
    /// A walk from each id of `starts`, into a row of `width` ids of `paths`.
    pub fn new(
        call: &'a Call,
        dictionary: DictionaryView<'a>,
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
        let latest = Advance {
            starts: Ptr::NULL,
            sampled: Column::of(starts.ptr()),
            ids: Column::IDENTITY,
            walkers: walkers.ptr(),
            paths: paths.ptr(),
            lengths: lengths.ptr(),
            len: len as u32,
            step: 0,
            width,
        };
        // SAFETY: there is a start, a length and a row of at least one id for each walker.
        unsafe { call.stream().launch(latest, len)? };
        let (sampled, total) = (call.temporary(len)?, call.temporary(1)?);
        Ok(Self {
            latest,
            dictionary,
            frontier: Frontier::new(walkers.into_span())?,
            sampled,
            total,
        })
    }

    pub fn frontier(&self) -> Frontier<'a> {
        self.frontier
    }

    /// Moves each walker along the one edge that `plan` draws for it, or ends its walk.
    pub fn step(&mut self, call: &Call, plan: HopPlan) -> Result<()> {
        let ((edges, _, frontier), step) = (plan.inputs(), self.latest.step + 1);
        ensure_len("the list of rows", frontier.len(), self.sampled.len())?;
        ensure_at_most("the length of a walk", step as usize + 1, self.latest.width as usize)?;
        let counted = plan.count(call, None, self.total.reborrow())?;
        counted.draw::<_, u64>(call, None, self.sampled.reborrow(), None)?;
        let (ids, sampled) = (edges.ids_in(self.dictionary), Column::of(self.sampled.ptr()));
        self.latest = Advance { starts: counted.starts(), sampled, ids, step, ..self.latest };
        // SAFETY: the sample has a row for each walker, `ids_in` made sure that its neighbours have
        // ids, and the paths, which are still borrowed, have this column.
        unsafe { call.stream().launch(self.latest, frontier.len()) }
    }
}
