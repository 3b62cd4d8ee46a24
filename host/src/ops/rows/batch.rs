//! A batch on the device: its slots, and all that a pull finds out and keeps for the push.

use std::borrow::Cow;

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::bags::Bags;
use warpstore_kernels::embedding::batch::{Batch as BatchView, Slot};
use warpstore_kernels::embedding::pooling::Pooling;
use warpstore_kernels::embedding::row::Row;

use super::bags::{BagMemory, GivenBags};
use super::distinct::Deduplicator;
use super::layout::{Layout, SlotMode, SlotPlan, Widths};
use super::pools::Pools;
use super::stamp::Stamp;
use crate::device::{CachedUpload, Call, Scratch, Span, SpanMut};
use crate::error::ensure_len;
use crate::{Error, Result};

/// What a batch is for, which decides what it keeps.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Intent {
    /// Its rows are only read.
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
    bags: BagMemory,
    /// Each slot's number of distinct keys.
    counts: Scratch<u32>,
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
    /// Whether each slot's kept keys are its distinct ones, as many as `counts` says.
    is_deduplicated: bool,
    has_repeats: bool,
    bags: BagState,
    /// The numbering that the rows are of.
    numbering: Option<Stamp>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum BagState {
    #[default]
    Unchecked,
    Checked,
    Pooled,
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
        slots: impl Iterator<Item = impl Into<SlotPlan>>,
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
        self.slots.send(call, self.layout.slots())?;
        self.state.is_sent = true;
        Ok(())
    }

    /// Keeps and checks the bags of a batch that has been sent. Their faults go to `pools`.
    pub fn check_bags(&mut self, call: &Call, pools: &Pools, given: GivenBags) -> Result<()> {
        assert!(self.state.bags == BagState::Unchecked);
        let (view, is_pushed) =
            (self.view_of(self.slots.sent(call)?.ptr()), self.state.intent == Intent::Push);
        // SAFETY: the view is of this batch's slots, which it has asserted to be sent.
        unsafe { self.bags.check(call, (pools, &self.layout, view), (given, is_pushed))? };
        self.state.bags = BagState::Checked;
        Ok(())
    }

    /// The slots with their positions. It waits if only the device knows them.
    pub fn placed_slots(&self, call: &Call) -> Result<Cow<'_, [Slot]>> {
        if !self.layout.is_open() {
            return Ok(self.layout.slots().into());
        }
        assert!(self.state.bags != BagState::Unchecked);
        Ok(call.download(self.bags.slots.span(call, self.layout.slots().len())?)?.into())
    }

    /// If the layout is open, waits for the slots' lengths.
    pub fn close_layout(&mut self, call: &Call) -> Result<()> {
        if let Cow::Owned(slots) = self.placed_slots(call)? {
            self.layout.close(slots);
        }
        Ok(())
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
        let mut own_counts = self.counts.span_mut(call, slots)?;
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
        let words = self.rows.bytes() + self.counts.bytes() + self.repeats.bytes();
        self.keys.bytes() + words + self.deduplicator.bytes() + self.bags.bytes()
    }

    fn keeps_rows(&self) -> bool {
        self.state.intent != Intent::Read
    }

    /// Tells it from every other batch, and from earlier ones in the same memory.
    pub fn layout_stamp(&self) -> Stamp {
        self.state.layout_stamp
    }

    pub(in crate::ops) fn stamp(&self) -> Stamp {
        self.state.stamp
    }

    /// The slots, for kernels of `call`.
    pub(in crate::ops) fn view(&self, call: &Call) -> Result<BatchView> {
        let count = self.layout.slots().len();
        assert!(self.layout.bagging().is_none() || self.state.bags != BagState::Unchecked);
        let mut view =
            self.view_of(match self.layout.bounds().is_some_and(|bounds| bounds.is_open) {
                true => self.bags.slots.span(call, count)?.ptr(),
                false => self.slots.sent(call)?.ptr(),
            });
        if self.state.is_deduplicated {
            view.filled = self.counts.span(call, count)?.ptr();
        }
        Ok(view)
    }

    /// The offsets and verdicts of its bags, if it has any.
    pub(in crate::ops) fn checked_bags(&self, call: &Call) -> Result<Bags> {
        match self.state.bags {
            BagState::Unchecked => Ok(Bags::none(0)),
            _ => self.bags.checked(call, &self.layout),
        }
    }

    fn view_of(&self, slots: Ptr<Slot>) -> BatchView {
        assert!(self.state.is_sent, "the batch has not been sent");
        let (slot_count, len) = (self.layout.slots().len() as u32, self.layout.len() as u32);
        BatchView { slots, filled: Ptr::NULL, slot_count, tiles: self.layout.tiles(), len }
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
        ensure_len("the list of keys", given.len(), self.layout.given_len())?;
        Ok(given.slice(0..self.layout.len()))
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

    /// The bags, for kernels of `call`. They have no offsets unless the batch has bags.
    pub(in crate::ops) fn bags(&mut self, call: &Call, counters: u32) -> Result<Bags> {
        if self.layout.bagging().is_none() {
            return Ok(Bags::none(counters));
        }
        assert!(self.state.bags != BagState::Unchecked);
        self.bags.view(call, &self.layout, counters)
    }

    /// Likewise, with what the pooling has kept for the push.
    pub(in crate::ops) fn pooled_bags(&mut self, call: &Call, counters: u32) -> Result<Bags> {
        let is_kept = self.state.bags == BagState::Pooled && self.state.intent == Intent::Push;
        assert!(self.layout.bagging().is_none() || is_kept);
        self.bags(call, counters)
    }

    /// The pooling of the bags, and the GPU threads for it.
    ///
    /// # Safety
    /// The caller must launch it, or stop using the batch.
    pub(super) unsafe fn pooling(
        &mut self,
        call: &Call,
        pools: &Pools,
    ) -> Result<(Pooling, usize)> {
        assert!(self.state.bags == BagState::Checked, "bags are pooled once, after their check");
        self.state.bags = BagState::Pooled;
        self.bags.pooling(call, &self.layout, pools)
    }
}
