//! Deciding which keys of a batch have occurred often enough for a row, and counting the others.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::misses::{CELLS_PER_MISS, ListMisses, Miss, Misses, Tally};
use warpstore_kernels::embedding::row::Row;
use warpstore_kernels::embedding::usage::Usage;
use warpstore_kernels::embedding::waiting::{CloseLeft, Judge, Settle, Totals, Turnover};
use warpstore_kernels::holes::Phase;

use super::batch::Batch;
use super::keyed::KeyedRows;
use super::stamp::Stamp;
use crate::Result;
use crate::device::{Call, Counters, Scratch, Span};

/// The [`Totals`], and the number of misses.
const COUNTER_WORDS: usize = size_of::<Totals>() / 4 + 1;

/// The scratch of that decision, which also holds its result.
#[derive(Default)]
pub struct WaitingScratch {
    counters: Counters,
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
    /// Adds the occurrences of each key that has no row to its count in `waiting`, and compares the
    /// sum with its space's minimum. Changes the keys of neither table, and allocates all that
    /// [`settle`](Self::settle) needs.
    pub fn judge(
        &mut self,
        call: &Call,
        (rows, waiting): (&KeyedRows, &mut KeyedRows),
        (batch, given): (&Batch, Option<Span<u64>>),
        highest_minimum: u32,
    ) -> Result<()> {
        let (stream, layout, len) = (call.stream(), batch.layout(), batch.layout().len());
        rows.pools().assert_fits(layout);
        assert!(!stream.is_capturing(), "a replay would find the counters used");
        self.judged = None;
        waiting.grow_free_stacks(call)?;
        let (table, view) = (rows.read(call)?, batch.view(call)?);
        let repeats = batch.repeats(call)?.map_or(Ptr::NULL, |repeats| repeats.ptr());
        let barred = self.barred.span_mut(call, len)?.ptr();
        let turnover = self.turnover(call, waiting, (batch, given))?;
        self.counters.reserve(call, COUNTER_WORDS)?;
        let bags = batch.checked_bags(call)?;
        if len > 0 {
            self.counters.start(call, COUNTER_WORDS, |mut zeros, stale| {
                let turnover = counting_in(zeros.ptr(), turnover);
                let misses = turnover.misses;
                let list = ListMisses { table, batch: view, misses, flags: barred, bags, stale };
                // SAFETY: both tables have the batch's key spaces, the counters are zero, and the arrays
                // have room for every position. Each kernel takes what the one before it has written.
                unsafe {
                    stream.launch(list, layout.threads())?;
                    stream.launch(Tally { misses, repeats, enough: highest_minimum }, len)?;
                    stream.launch(Judge { turnover, barred, spaces: table.spaces }, len)
                }
            })?;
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
        let turnover = self.turnover(call, waiting, (batch, given))?;
        let turnover = counting_in(self.counters.current(call)?.ptr(), turnover);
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

    /// The lists for a batch, without their counters. They keep their contents unless they must grow.
    fn turnover(
        &mut self,
        call: &Call,
        waiting: &KeyedRows,
        (batch, given): (&Batch, Option<Span<u64>>),
    ) -> Result<Turnover> {
        let (pools, len) = (waiting.pools(), batch.layout().len());
        let (shape, cells) = (pools.shape(0), len * CELLS_PER_MISS as usize);
        pools.assert_has_spaces(batch.layout());
        assert!(pools.count() == 1 && shape.width() == 0 && shape.state_words == Usage::WORDS);
        let misses = Misses {
            keys: batch.keys(call, given)?.ptr(),
            len: Ptr::NULL,
            list: self.misses.span_mut(call, len)?.ptr(),
            cells: self.cells.span_mut(call, cells)?.ptr(),
            tallies: self.tallies.span_mut(call, cells)?.ptr(),
        };
        Ok(Turnover {
            waiting: waiting.read(call)?,
            shape,
            misses,
            totals: Ptr::NULL,
            joining: self.joining.span_mut(call, len)?.ptr(),
            left_slots: self.left_slots.span_mut(call, len)?.ptr(),
            left_rows: self.left_rows.span_mut(call, len)?.ptr(),
        })
    }

    pub fn bytes(&self) -> usize {
        let misses = self.misses.bytes() + self.cells.bytes() + self.tallies.bytes();
        let changes = self.joining.bytes() + self.left_slots.bytes() + self.left_rows.bytes();
        misses + changes + self.barred.bytes() + self.counters.bytes()
    }
}

/// While it stays the same, so do the waiting keys, their slots and rows, and the batch.
fn subject(waiting: &KeyedRows, batch: &Batch) -> [Stamp; 4] {
    [waiting.keys_stamp(), waiting.placement(), waiting.pools().numbering(), batch.stamp()]
}

/// Gives the lists their counters, which are [`COUNTER_WORDS`] words.
fn counting_in(words: Ptr<u32>, turnover: Turnover) -> Turnover {
    let misses = Misses { len: words.at(COUNTER_WORDS - 1), ..turnover.misses };
    Turnover { totals: words.cast(), misses, ..turnover }
}
