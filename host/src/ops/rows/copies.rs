//! A copy of the row of each position of a pooled pull, from which its weights get their gradients.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::gradients::{CopiedSlot, CopiedWeightGradients, Entries};

use super::batch::Batch;
use super::numbers::RowsIn;
use super::stamp::Stamp;
use crate::device::{Call, SpanMut};
use crate::error::ensure_len;
use crate::{Buffer, Output, Result};

/// The rows of one batch, as a lookup of its keys lays them out.
pub struct RowCopies {
    values: Buffer<f32>,
    slots: Buffer<CopiedSlot>,
    layout: Stamp,
    /// Leading columns that no weight scales.
    counters: u32,
}

impl RowCopies {
    /// Room for the rows of a batch that has kept its keys, with those keys and each slot's number of
    /// them. It waits if only the device knows these numbers.
    pub fn new(
        call: &Call,
        batch: &Batch,
        counters: u32,
    ) -> Result<(Self, Buffer<u64>, Vec<usize>)> {
        let (stream, mut list, mut lengths, mut start) = (call.stream(), Vec::new(), Vec::new(), 0);
        for slot in batch.placed_slots(call)?.iter() {
            let width = batch.layout().widths()[slot.space as usize];
            list.push(CopiedSlot { start, width, unused: 0 });
            lengths.push(slot.len as usize);
            start += u64::from(slot.len) * u64::from(width);
        }
        let mut keys = Buffer::uninit(stream, lengths.iter().sum())?;
        call.copy(batch.keys(call, None)?.slice(0..keys.len()), keys.span_mut(call)?)?;
        let mut slots = Buffer::uninit(stream, list.len())?;
        call.write_small(&list, slots.span_mut(call)?)?;
        let (values, layout) = (Buffer::uninit(stream, start as usize)?, batch.layout_stamp());
        Ok((Self { values, slots, layout, counters }, keys, lengths))
    }

    /// Where the lookup goes.
    pub fn output(&mut self) -> Output<'_, f32> {
        (&mut self.values).into()
    }

    /// Writes the gradient of each position's weight.
    ///
    /// # Panics
    /// Unless this is the batch that the copies were made for, and it has been pooled for a push.
    pub fn weight_gradients(
        &self,
        call: &Call,
        batch: &mut Batch,
        gradients: RowsIn,
        mut to: SpanMut<f32>,
    ) -> Result<()> {
        assert!(batch.layout_stamp() == self.layout, "the copies are another batch's");
        ensure_len("the output for weight gradients", to.len(), batch.layout().given_len())?;
        let view = batch.view(call)?;
        let pull = Entries {
            groups: view.slots,
            rows: batch.old_rows(call)?.expect("the batch has been pulled").ptr(),
            keys: Ptr::NULL,
            slots: Ptr::NULL,
            sources: Ptr::NULL,
            gradients: gradients.numbers(batch.layout())?,
            bags: batch.pooled_bags(call, self.counters)?,
            slot_count: view.slot_count,
        };
        let (values, slots) = (self.values.span(call)?.ptr(), self.slots.span(call)?.ptr());
        if batch.layout().bounds().is_some() {
            call.fill(to.reborrow(), 0)?;
        }
        let kernel = CopiedWeightGradients { values, slots, batch: view, pull, to: to.ptr() };
        // SAFETY: there is a copy for each position of this batch, and the lengths of the gradients and
        // the output are checked. The kernel asks of a row only whether it exists.
        unsafe { call.stream().launch(kernel, batch.layout().threads()) }
    }
}
