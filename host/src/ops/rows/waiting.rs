//! Deciding which keys of a batch have occurred often enough for a row.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::waiting::{Judge, ListAdmitted, Phase};

use super::batch::Batch;
use super::distinct::FirstPositions;
use super::edit::{Eraser, vacate};
use super::keyed::KeyedRows;
use crate::Result;
use crate::device::{Call, Scratch, Span};

/// The scratch of that decision, which also holds its result.
#[derive(Default)]
pub struct WaitingScratch {
    firsts: FirstPositions,
    tallies: Scratch<u64>,
    flags: Scratch<u8>,
}

/// A flag for each position of a batch.
pub struct Judged<'a> {
    /// Whether its key needs no count, because it has a row or stands for nothing.
    pub uncounted: Span<'a, u8>,
    /// Whether its key must go on waiting.
    pub barred: Span<'a, u8>,
}

impl WaitingScratch {
    /// Adds each key's occurrences in the batch to its count in `waiting`, and compares the sum with
    /// the minimum. Changes neither table.
    pub fn judge(
        &mut self,
        call: &Call,
        (rows, waiting): (&KeyedRows, &KeyedRows),
        (batch, given): (&Batch, Option<Span<u64>>),
        min_count: u32,
    ) -> Result<()> {
        let (layout, len) = (batch.layout(), batch.layout().len());
        rows.pools().assert_fits(layout);
        assert_counts_for(waiting, batch);
        let leaders = self.firsts.vacant(call, len)?;
        let mut tallies = self.tallies.span_mut(call, leaders.set.len as usize)?;
        call.fill(tallies.reborrow(), 0)?;
        let mut barred = self.flags.span_mut(call, 2 * len)?;
        let judge = Judge {
            table: rows.read(call)?,
            waiting: waiting.read(call)?,
            batch: batch.view(call)?,
            keys: batch.keys(call, given)?.ptr(),
            repeats: batch.repeats(call)?.map_or(Ptr::NULL, |repeats| repeats.ptr()),
            set: leaders.set,
            tallies: tallies.ptr(),
            cells: leaders.cells,
            uncounted: barred.take(len).ptr(),
            barred: barred.ptr(),
            min_count,
            phase: Phase::Tally,
        };
        // SAFETY: both tables have the batch's key spaces, the waiting rows have a usage, the set is
        // vacant with a zero for each cell, and the other arrays have an element for each position.
        unsafe {
            call.stream().launch(judge, layout.threads())?;
            call.stream().launch(Judge { phase: Phase::Decide, ..judge }, layout.threads())
        }
    }

    /// The result of the latest decision, which was on `len` positions.
    pub fn judged<'s>(&'s self, call: &'s Call, len: usize) -> Result<Judged<'s>> {
        let flags = self.flags.span(call, 2 * len)?;
        Ok(Judged { uncounted: flags.slice(0..len), barred: flags.slice(len..2 * len) })
    }

    pub fn bytes(&self) -> usize {
        self.firsts.bytes() + self.tallies.bytes() + self.flags.bytes()
    }
}

/// Erases from `waiting` the keys of a batch, whose rows there are current, that have `min_count`.
pub fn erase_admitted(
    call: &Call,
    (waiting, eraser): (&mut KeyedRows, &mut Eraser),
    (batch, given): (&Batch, Option<Span<u64>>),
    min_count: u32,
) -> Result<()> {
    assert_counts_for(waiting, batch);
    let mut slots = eraser.slots(call, waiting, batch.layout().len())?;
    let list = ListAdmitted {
        waiting: waiting.read(call)?,
        batch: batch.view(call)?,
        keys: batch.keys(call, given)?.ptr(),
        rows: batch.rows(call, waiting.pools())?.ptr(),
        slots: slots.ptr(),
        min_count: min_count.max(1),
    };
    // SAFETY: the rows are real and have a usage, every array has an element for each position,
    // and the kernel writes only occupied slots and `NO_SLOT`.
    unsafe {
        call.stream().launch(list, batch.layout().threads())?;
        vacate(call, waiting, slots)
    }
}

fn assert_counts_for(waiting: &KeyedRows, batch: &Batch) {
    waiting.pools().assert_has_spaces(batch.layout());
    assert!(waiting.pools().format().tracks_usage());
}
