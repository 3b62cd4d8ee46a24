//! Deciding which keys of a batch have occurred often enough for a row, and counting the others.

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::misses::{CELLS_PER_MISS, ListMisses, Miss, Misses, Tally};
use warpstore_kernels::embedding::row::Row;
use warpstore_kernels::embedding::usage::Usage;
use warpstore_kernels::embedding::waiting::{CloseLeft, Judge, Settle, Totals, Turnover};
use warpstore_kernels::holes::Phase;

use super::batch::Batch;
use super::keyed::KeyedRows;
use super::stamp::Stamp;
use crate::device::{Call, Scratch, Span};
use crate::{Buffer, Result};

/// The scratch of that decision, which also holds its result.
pub struct WaitingScratch {
    miss_count: Counters<u32>,
    totals: Counters<Totals>,
    misses: Scratch<Miss>,
    cells: Scratch<u32>,
    tallies: Scratch<u64>,
    joining: Scratch<u32>,
    left_slots: Scratch<u64>,
    left_rows: Scratch<Row>,
    barred: Scratch<u8>,
    /// What the latest decision was on, until it is settled.
    judged: Option<[Stamp; 4]>,
}

impl WaitingScratch {
    pub fn new(call: &Call) -> Result<Self> {
        Ok(Self {
            miss_count: Counters::new(call)?,
            totals: Counters::new(call)?,
            misses: Scratch::default(),
            cells: Scratch::default(),
            tallies: Scratch::default(),
            joining: Scratch::default(),
            left_slots: Scratch::default(),
            left_rows: Scratch::default(),
            barred: Scratch::default(),
            judged: None,
        })
    }

    /// Adds the occurrences of each key that has no row to its count in `waiting`, and compares the
    /// sum with the minimum. Changes the keys of neither table, and allocates all that
    /// [`settle`](Self::settle) needs.
    pub fn judge(
        &mut self,
        call: &Call,
        (rows, waiting): (&KeyedRows, &mut KeyedRows),
        (batch, given): (&Batch, Option<Span<u64>>),
        min_count: u32,
    ) -> Result<()> {
        let (stream, layout, len) = (call.stream(), batch.layout(), batch.layout().len());
        rows.pools().assert_fits(layout);
        assert!(!stream.is_capturing(), "a replay would find the counters used");
        self.judged = None;
        waiting.grow_free_stacks(call)?;
        let (table, view) = (rows.read(call)?, batch.view(call)?);
        let repeats = batch.repeats(call)?.map_or(Ptr::NULL, |repeats| repeats.ptr());
        let barred = self.barred.span_mut(call, len)?.ptr();
        let [last_len, next_len] = self.miss_count.last_and_next(call)?;
        let [last_totals, next_totals] = self.totals.last_and_next(call)?;
        let turnover = self.turnover(call, waiting, (batch, given), (next_len, next_totals))?;
        let misses = turnover.misses;
        if len > 0 {
            let list =
                ListMisses { table, batch: view, misses, flags: barred, spent_len: last_len };
            let judge = Judge { turnover, barred, spent_totals: last_totals, min_count };
            // SAFETY: both tables have the batch's key spaces, the counters are zero, and the arrays
            // have room for every position. Each kernel takes what the one before it has written.
            unsafe {
                stream.launch(list, layout.threads())?;
                self.miss_count.advance();
                stream.launch(Tally { misses, repeats, enough: min_count }, len)?;
                stream.launch(judge, len)?;
                self.totals.advance();
            }
        }
        self.judged = Some(subject(waiting, batch));
        Ok(())
    }

    /// For each of the `len` positions of the latest decision, whether its key must go on waiting.
    pub fn barred<'s>(&'s self, call: &'s Call, len: usize) -> Result<Span<'s, u8>> {
        self.barred.span(call, len)
    }

    /// Counts the keys that go on waiting, and erases from `waiting` those that were admitted.
    ///
    /// # Panics
    /// Unless the latest decision was on this batch and on `waiting` as it is now, which must have
    /// room for a new key at every position.
    pub fn settle(
        &mut self,
        call: &Call,
        waiting: &mut KeyedRows,
        (batch, given): (&Batch, Option<Span<u64>>),
    ) -> Result<()> {
        let (stream, len) = (call.stream(), batch.layout().len());
        assert!(self.judged.take() == Some(subject(waiting, batch)), "the decision is stale");
        assert!(len == 0 || waiting.has_room(&[len]));
        waiting.grow_free_stacks(call)?;
        let counters =
            (self.miss_count.last_and_next(call)?[0], self.totals.last_and_next(call)?[0]);
        let turnover = self.turnover(call, waiting, (batch, given), counters)?;
        waiting.begin_erase(call)?;
        let turnover = Turnover { waiting: waiting.begin_admission(call, &[len])?, ..turnover };
        // SAFETY: the lists are of these waiting keys, which have room and a free stack, and which
        // the stream may write. Settling marks each listed slot, and the phases come in order.
        unsafe {
            stream.launch(Settle { turnover, offered: len as u32 }, len)?;
            Phase::ALL
                .into_iter()
                .try_for_each(|phase| stream.launch(CloseLeft { turnover, phase }, len))
        }
    }

    /// The lists for a batch, which keep their contents unless they must grow.
    fn turnover(
        &mut self,
        call: &Call,
        waiting: &KeyedRows,
        (batch, given): (&Batch, Option<Span<u64>>),
        (miss_count, totals): (Ptr<u32>, Ptr<Totals>),
    ) -> Result<Turnover> {
        let (pools, len) = (waiting.pools(), batch.layout().len());
        let (shape, cells) = (pools.shape(0), len * CELLS_PER_MISS as usize);
        pools.assert_has_spaces(batch.layout());
        assert!(pools.count() == 1 && shape.width() == 0 && shape.state_words == Usage::WORDS);
        let misses = Misses {
            keys: batch.keys(call, given)?.ptr(),
            len: miss_count,
            list: self.misses.span_mut(call, len)?.ptr(),
            cells: self.cells.span_mut(call, cells)?.ptr(),
            tallies: self.tallies.span_mut(call, cells)?.ptr(),
        };
        Ok(Turnover {
            waiting: waiting.read(call)?,
            shape,
            misses,
            totals,
            joining: self.joining.span_mut(call, len)?.ptr(),
            left_slots: self.left_slots.span_mut(call, len)?.ptr(),
            left_rows: self.left_rows.span_mut(call, len)?.ptr(),
        })
    }

    pub fn bytes(&self) -> usize {
        let misses = self.misses.bytes() + self.cells.bytes() + self.tallies.bytes();
        let changes = self.joining.bytes() + self.left_slots.bytes() + self.left_rows.bytes();
        misses + changes + self.barred.bytes()
    }
}

/// While it stays the same, so do the waiting keys, their slots and rows, and the batch.
fn subject(waiting: &KeyedRows, batch: &Batch) -> [Stamp; 4] {
    [waiting.keys_stamp(), waiting.placement(), waiting.pools().numbering(), batch.stamp()]
}

/// Two copies of some counters, which batches use in turn. The kernel that counts in one zeroes the
/// other, which saves a launch.
struct Counters<T> {
    copies: Buffer<T>,
    last: usize,
}

impl<T: Pod> Counters<T> {
    fn new(call: &Call) -> Result<Self> {
        Ok(Self { copies: Buffer::zeroed(call.stream(), 2)?, last: 0 })
    }

    /// The copy that was counted in last, and the one that is zero.
    fn last_and_next(&mut self, call: &Call) -> Result<[Ptr<T>; 2]> {
        let copies = self.copies.span_mut(call)?.ptr();
        Ok([copies.at(self.last), copies.at(1 - self.last)])
    }

    /// Notes that a kernel has been queued that counts in the next copy and zeroes the last.
    fn advance(&mut self) {
        self.last = 1 - self.last;
    }
}
