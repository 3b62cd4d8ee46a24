//! Adding all the values of a batch, [in a fixed order](warpstore_kernels::map::add).

use bytemuck::Pod;
use warpstore_kernels::map::add::{
    AddFirsts, AddRepeats, Addends, FindRepeats, Number, RUN, Repeats, SumRuns,
};
use warpstore_kernels::map::choose::{Condition, Keep};
use warpstore_kernels::map::values::Transfer;

use super::batch::choose;
use super::update::Destination;
use crate::device::{Call, Scratch, Span};
use crate::error::Result;
use crate::ops::sort::Sorter;
use crate::ops::unique::set_cells;

/// The scratch that only additions need.
#[derive(Default)]
pub struct Adder {
    sorter: Sorter,
    sums: Scratch<u64>,
}

impl Adder {
    /// Adds each position's values, which consist of `number`s, to its destination. Only the last
    /// two launches change anything, and they need no more memory.
    ///
    /// # Panics
    /// If a `T` is not made of such numbers.
    pub fn add<T: Pod>(
        &mut self,
        call: &Call,
        to: Destination<T>,
        values: Span<T>,
        number: Number,
        cells: &mut Scratch<u32>,
    ) -> Result<()> {
        assert!(align_of::<T>() as u64 >= number.unit().bytes());
        let transfer = Transfer::new(to.width_of(values)? * size_of::<T>(), number.unit());
        let addends = Addends { data: values.ptr().cast(), transfer, number };
        let (stream, targets, keys) = (call.stream(), to.targets(), to.keys());
        let len = keys.len as usize;

        let mut cells = cells.span_mut(call, len + 1 + set_cells(len))?;
        let (mut labels, mut any) = (cells.take(len), cells.take(1));
        // Where kernels run at once, the host can see for free that there is nothing to sort.
        let looks = !call.device().has_queues();
        if looks {
            call.fill(any.reborrow(), 0)?;
        }
        // SAFETY: the destination borrows its keys. The labels, one for each, and the flag lie apart
        // from the choice's cells.
        unsafe {
            let firsts = choose(call, keys, Keep::First, Condition::ALWAYS, cells)?;
            stream.launch(FindRepeats { firsts, labels: labels.ptr(), any: any.ptr() }, len)?;
        }
        let may_repeat = len > 1 && !(looks && call.download(any.as_span())? == [0]);
        // SAFETY: the labels have just been made, and `width_of` has found a value for each.
        let repeats = may_repeat.then(|| unsafe { self.line_up(call, labels.as_span(), addends) });
        let repeats = repeats.transpose()?;

        // SAFETY: the destination borrows its targets, which are as wide as the values, and there is
        // a value for each key. The assertion above aligns both to the numbers. The labels and the
        // repeats are this batch's, and their scratch is still borrowed.
        unsafe {
            stream.launch(AddFirsts { targets, keys, labels: labels.ptr(), addends }, len)?;
            if let Some(repeats) = repeats {
                stream.launch(AddRepeats { targets, keys, repeats }, len)?;
            }
        }
        Ok(())
    }

    /// Sorts the repeats by their labels, and sums their runs.
    ///
    /// # Safety
    /// The labels must be those of [`FindRepeats`], at least one, and there must be an addend for each.
    unsafe fn line_up(
        &mut self,
        call: &Call,
        labels: Span<u32>,
        addends: Addends,
    ) -> Result<Repeats> {
        let len = labels.len() as u32;
        let runs = if len > RUN { len.div_ceil(RUN) as usize } else { 0 };
        let words = (runs * addends.transfer.bytes as usize).div_ceil(8);
        let sums = self.sums.span_mut(call, words)?.ptr().cast();
        let sorted = self.sorter.sort(call, labels, len.ilog2() + 1)?;
        let (labels, positions) = (sorted.keys.ptr(), sorted.origins.ptr());
        let repeats = Repeats { labels, positions, addends, sums, len };
        // SAFETY: our caller vouches for the addends and for the labels, which are at most `len` and
        // so are sorted by all their bits. A key has fewer than `len` repeats, so there is room for
        // the sums whenever there can be a run.
        unsafe { call.stream().launch(SumRuns(repeats), runs * RUN as usize)? };
        Ok(repeats)
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        self.sorter.bytes() + self.sums.bytes()
    }
}
