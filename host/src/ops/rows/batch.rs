//! A batch on the device: its slots, and all that a pull finds out and keeps for the push.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::batch::{Batch as BatchView, Slot};
use warpstore_kernels::embedding::pooling::Bags;
use warpstore_kernels::embedding::row::Row;

use super::distinct::Deduplicator;
use super::layout::{Layout, Pooling, SlotMode, Widths};
use super::pools::Pools;
use super::stamp::Stamp;
use crate::device::{CachedUpload, Call, Scratch, Span, SpanMut};
use crate::error::ensure_len;
use crate::{Error, Input, Result};

/// What a batch is for, which decides what it keeps.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Intent {
    /// Its rows are only copied out, or pooled.
    #[default]
    Read,
    /// Its rows are changed within the call.
    Edit,
    /// A push follows, which may have to find the rows again.
    Push,
}

/// The memory of one batch, which later batches reuse.
#[derive(Default)]
pub struct Batch {
    layout: Layout,
    state: State,
    slots: CachedUpload<Slot>,
    keys: Scratch<u64>,
    rows: Scratch<Row>,
    /// The offsets of bags, or each slot's number of distinct keys.
    bounds: Scratch<u32>,
    weights: Scratch<f32>,
    scales: Scratch<f32>,
    repeats: Scratch<u32>,
    deduplicator: Deduplicator,
    pub(in crate::ops) route: Route,
}

/// Which of a batch's arrays have been written.
#[derive(Default)]
struct State {
    layout_stamp: Stamp,
    /// Changes whenever the keys may have.
    stamp: Stamp,
    intent: Intent,
    is_sent: bool,
    has_keys: bool,
    /// Whether each slot's kept keys are its distinct ones, as many as `bounds` says.
    is_deduplicated: bool,
    has_repeats: bool,
    /// The numbering that the rows are of.
    numbering: Option<Stamp>,
}

/// In a sharded table, the distinct keys of a batch, by shard and then by slot.
#[derive(Default)]
pub struct Route {
    pub(in crate::ops) keys: Scratch<u64>,
    /// How often each occurs beyond once, if the table counts that.
    pub(in crate::ops) repeats: Scratch<u32>,
    /// Where each slot of each shard starts, and the total.
    pub(in crate::ops) starts: Vec<u32>,
    /// The numbering in which a row is the place of its key.
    pub(in crate::ops) numbering: Stamp,
    /// Whether some of the keys may have no position with a row.
    pub(in crate::ops) has_gaps: bool,
}

impl Batch {
    /// Identifies its latest [`Route`].
    pub fn route_stamp(&self) -> Stamp {
        self.route.numbering
    }

    /// Starts a batch with slots given as (key space, length). It uses no device yet.
    pub fn lay_out(
        &mut self,
        widths: &Widths,
        slots: impl Iterator<Item = (usize, usize)>,
        mode: SlotMode,
        intent: Intent,
    ) -> Result<()> {
        self.state = State { intent, ..State::default() };
        self.route.has_gaps = true;
        self.layout.plan(widths, slots, mode)
    }

    /// Sends the slots, and allocates what the batch will keep.
    pub fn send(&mut self, call: &Call) -> Result<()> {
        if self.layout.slots().is_empty() {
            return Err(Error::invalid("batch", "it has no slot"));
        }
        let len = self.layout.len();
        self.rows.reserve(call, if self.keeps_rows() { len } else { 0 })?;
        self.keys.reserve(call, if self.state.intent == Intent::Push { len } else { 0 })?;
        if let Some(Pooling { is_mean, is_weighted, .. }) = self.layout.pooling() {
            self.bounds.reserve(call, self.bag_count() + 1)?;
            self.weights.reserve(call, if is_weighted { len } else { 0 })?;
            self.scales.reserve(call, if is_mean { self.bag_count() } else { 0 })?;
        }
        self.slots.send(call, self.layout.slots())?;
        self.state.is_sent = true;
        Ok(())
    }

    /// Keeps the bags, which the push needs and the caller may reuse before it.
    pub fn keep_bags(
        &mut self,
        call: &Call,
        offsets: Input<u32>,
        weights: Option<Input<f32>>,
    ) -> Result<()> {
        call.copy_input(offsets, self.bounds.span_mut(call, self.bag_count() + 1)?)?;
        let Some(weights) = weights else { return Ok(()) };
        call.copy_input(weights, self.weights.span_mut(call, self.layout.len())?)
    }

    /// Keeps, for each position, how many more occurrences it stands for than its own.
    pub fn keep_repeats(&mut self, call: &Call, repeats: Span<u32>) -> Result<()> {
        call.copy(repeats, self.repeats_mut(call)?)
    }

    /// Keeps these keys, one list after another, in place of keys that are given later.
    pub fn keep_keys<'k>(
        &mut self,
        call: &Call,
        lists: impl Iterator<Item = Span<'k, u64>>,
    ) -> Result<()> {
        let mut rest = self.keys_mut(call)?;
        for list in lists {
            call.copy(list, rest.take(list.len()))?;
        }
        ensure_len("the list of keys", rest.len(), 0)
    }

    /// Replaces each slot's keys by its distinct ones, in first-appearance order. `restore` gets
    /// each position's index among them, and `counts` their numbers.
    pub fn deduplicate(
        &mut self,
        call: &Call,
        keys: Span<u64>,
        (restore, counts): (SpanMut<u32>, SpanMut<u32>),
        counts_repeats: bool,
    ) -> Result<()> {
        let (view, len, slots) = (self.view(call)?, self.layout.len(), self.layout.slots().len());
        assert!(self.layout.mode() == SlotMode::Distinct && !self.state.is_deduplicated);
        let mut own_counts = self.bounds.span_mut(call, slots)?;
        let repeats = counts_repeats.then(|| self.repeats.span_mut(call, len)).transpose()?;
        let outputs = (self.keys.span_mut(call, len)?, restore, own_counts.reborrow(), repeats);
        // SAFETY: the view is of this batch's slots, all of whose positions hold a key.
        unsafe { self.deduplicator.run(call, view, keys, outputs)? };
        let (stamp, has_repeats) = (Stamp::default(), counts_repeats);
        self.state =
            State { stamp, has_keys: true, is_deduplicated: true, has_repeats, ..self.state };
        call.copy(own_counts.as_span(), counts)
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Whether its rows have been found in `pools`, which has kept its numbering since.
    pub fn is_current(&self, pools: &Pools) -> bool {
        self.state.numbering == Some(pools.numbering())
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        let words =
            [self.bounds.bytes(), self.weights.bytes(), self.scales.bytes(), self.repeats.bytes()];
        self.keys.bytes()
            + self.rows.bytes()
            + self.deduplicator.bytes()
            + words.iter().sum::<usize>()
    }

    fn bag_count(&self) -> usize {
        self.layout.pooling().map_or(0, |pooling| pooling.samples * self.layout.slots().len())
    }

    fn keeps_rows(&self) -> bool {
        self.state.intent != Intent::Read || self.layout.pooling().is_some()
    }

    pub(in crate::ops) fn layout_stamp(&self) -> Stamp {
        self.state.layout_stamp
    }

    pub(in crate::ops) fn stamp(&self) -> Stamp {
        self.state.stamp
    }

    /// The slots, for kernels of `call`.
    pub(in crate::ops) fn view(&self, call: &Call) -> Result<BatchView> {
        assert!(self.state.is_sent, "the batch has not been sent");
        let (count, mut filled) = (self.layout.slots().len(), Ptr::NULL);
        if self.state.is_deduplicated {
            filled = self.bounds.span(call, count)?.ptr();
        }
        Ok(BatchView {
            slots: self.slots.sent(call)?.ptr(),
            filled,
            slot_count: count as u32,
            tiles: self.layout.tiles(),
            len: self.layout.len() as u32,
        })
    }

    /// A key for each position: those that are kept if there are any, and otherwise `given`.
    pub(in crate::ops) fn keys<'s>(
        &'s self,
        call: &'s Call,
        given: Option<Span<'s, u64>>,
    ) -> Result<Span<'s, u64>> {
        if self.state.has_keys {
            return self.keys.span(call, self.layout.len());
        }
        let given = given.expect("the batch has kept no keys");
        ensure_len("the list of keys", given.len(), self.layout.len()).map(|()| given)
    }

    /// Null, or where the next kernel must copy the keys that it is given.
    pub(in crate::ops) fn keys_to_keep(&mut self, call: &Call) -> Result<Ptr<u64>> {
        if self.state.has_keys || self.state.intent != Intent::Push {
            return Ok(Ptr::NULL);
        }
        let start = self.keys.span_mut(call, self.layout.len())?.ptr();
        self.state.has_keys = true;
        Ok(start)
    }

    /// The kept keys, which the caller must write.
    pub(in crate::ops) fn keys_mut<'s>(&'s mut self, call: &'s Call) -> Result<SpanMut<'s, u64>> {
        (self.state.stamp, self.state.has_keys) = (Stamp::default(), true);
        self.keys.span_mut(call, self.layout.len())
    }

    pub(in crate::ops) fn repeats<'s>(&'s self, call: &'s Call) -> Result<Option<Span<'s, u32>>> {
        self.state.has_repeats.then(|| self.repeats.span(call, self.layout.len())).transpose()
    }

    /// The repeats, which the caller must write.
    pub(in crate::ops) fn repeats_mut<'s>(
        &'s mut self,
        call: &'s Call,
    ) -> Result<SpanMut<'s, u32>> {
        self.state.has_repeats = true;
        self.repeats.span_mut(call, self.layout.len())
    }

    /// Each position's row in `pools`.
    ///
    /// # Panics
    /// Unless they are [current](Batch::is_current).
    pub(in crate::ops) fn rows<'s>(
        &'s self,
        call: &'s Call,
        pools: &Pools,
    ) -> Result<Span<'s, Row>> {
        assert!(self.is_current(pools), "the batch's rows are not this table's");
        self.rows.span(call, self.layout.len())
    }

    /// The rows as they were last found, which says only whether each position had one.
    pub(in crate::ops) fn old_rows<'s>(&'s self, call: &'s Call) -> Result<Option<Span<'s, Row>>> {
        self.state.numbering.map(|_| self.rows.span(call, self.layout.len())).transpose()
    }

    /// The rows, for a kernel that writes them all. They keep their old contents until then.
    ///
    /// # Safety
    /// The caller must queue that kernel, with rows of `numbering`, or stop using the batch.
    pub(in crate::ops) unsafe fn rows_mut<'s>(
        &'s mut self,
        call: &'s Call,
        numbering: Stamp,
    ) -> Result<SpanMut<'s, Row>> {
        let rows = self.rows.span_mut(call, self.layout.len())?;
        self.state.numbering = Some(numbering);
        Ok(rows)
    }

    /// As [`rows_mut`](Batch::rows_mut), or null if the batch has no use for them.
    ///
    /// # Safety
    /// Likewise.
    pub(in crate::ops) unsafe fn rows_to_keep(
        &mut self,
        call: &Call,
        numbering: Stamp,
    ) -> Result<Ptr<Row>> {
        Ok(if self.keeps_rows() {
            // SAFETY: our caller has the same obligation.
            unsafe { self.rows_mut(call, numbering)? }.ptr()
        } else {
            Ptr::NULL
        })
    }

    /// The bags, for kernels of `call`. They have no offsets unless the batch is pooled.
    pub(in crate::ops) fn bags(&mut self, call: &Call, counters: u32) -> Result<Bags> {
        let mut bags = Bags {
            offsets: Ptr::NULL,
            weights: Ptr::NULL,
            scales: Ptr::NULL,
            samples: 0,
            counters,
        };
        if let Some(Pooling { samples, is_mean, is_weighted, .. }) = self.layout.pooling() {
            let count = self.bag_count();
            (bags.offsets, bags.samples) =
                (self.bounds.span(call, count + 1)?.ptr(), samples as u32);
            if is_weighted {
                bags.weights = self.weights.span(call, self.layout.len())?.ptr();
            }
            if is_mean {
                bags.scales = self.scales.span_mut(call, count)?.ptr();
            }
        }
        Ok(bags)
    }
}
