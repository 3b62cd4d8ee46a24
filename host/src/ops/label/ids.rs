//! Simple operations on lists of ids, which are integers of 4 or 8 bytes.

use bytemuck::Pod;
use warpstore_kernels::graph::check::{CheckIds, Repeat};
use warpstore_kernels::graph::column::{Column, Take};

use crate::device::{Call, FaultLog, Span, SpanMut};
use crate::ops::limits::batch_len;
use crate::ops::sort::Sorter;
use crate::{Buffer, Result};

/// Records a fault for each id that, read as unsigned, is not below `limit`. With `expected` it
/// looks only at the ids that have a counterpart there, and also records those that differ from it.
pub fn check_ids<T: Pod>(
    call: &Call,
    faults: &FaultLog,
    ids: Span<T>,
    expected: Option<Span<T>>,
    limit: u64,
) -> Result<()> {
    let len = expected.map_or(ids.len(), |expected| expected.len().min(ids.len()));
    let kernel = CheckIds {
        ids: Column::of(ids.ptr()),
        expected: expected.map_or(Column::IDENTITY, |expected| Column::of(expected.ptr())),
        faults: faults.sink(call.stream())?,
        limit,
        len: batch_len("the number of ids", len)?,
    };
    // SAFETY: both spans have `len` ids or more, and the log is borrowed.
    unsafe { call.stream().launch(kernel, len) }
}

/// Writes each row's number as often as its count says, and records a fault unless that fills `to`
/// exactly. `starts` is the prefix sums of the counts and then their total.
pub fn repeat_rows<T: Pod>(
    call: &Call,
    faults: &FaultLog,
    starts: Span<u32>,
    mut to: SpanMut<T>,
) -> Result<()> {
    let rows = starts.len().checked_sub(1).expect("the total follows the starts");
    let kernel = Repeat {
        starts: starts.ptr(),
        to: Column::of(to.ptr()),
        faults: faults.sink(call.stream())?,
        rows: batch_len("the number of nodes", rows)?,
        len: batch_len("the number of ids", to.len())?,
    };
    // SAFETY: the lengths are the spans', any starts will do, and the log is borrowed.
    unsafe { call.stream().launch(kernel, to.len().max(rows)) }
}

/// Writes 0, 1, 2 and so on.
pub fn count_up<T: Pod>(call: &Call, to: SpanMut<T>) -> Result<()> {
    // SAFETY: neither column is an array.
    unsafe { take(call, Column::IDENTITY, Column::IDENTITY, 0, to) }
}

/// The ids in ascending order, read as unsigned: a stable sort by each 32 bits.
pub fn sort_ids<T: Pod>(call: &Call, mut ids: Buffer<T>) -> Result<Buffer<T>> {
    batch_len("the number of ids", ids.len())?;
    let mut sorter = Sorter::default();
    let mut keys = call.temporary::<u32>(ids.len())?;
    for shift in (0..8 * size_of::<T>() as u32).step_by(32) {
        let mut sorted = Buffer::uninit(call.stream(), ids.len())?;
        let from = Column::of(ids.span(call)?.ptr());
        // SAFETY: there are as many ids as keys.
        unsafe { take(call, from, Column::IDENTITY, shift, keys.reborrow())? };
        let order = sorter.sort(call, keys.as_span(), 32)?.origins;
        // SAFETY: the sort's origins are a permutation of the ids' positions.
        unsafe { take(call, from, Column::of(order.ptr()), 0, sorted.span_mut(call)?)? };
        ids = sorted;
    }
    Ok(ids)
}

/// `to[i] = from[by[i]] >> shift`.
///
/// # Safety
/// `by` must have an index into `from` for each element of `to`, on the call's stream.
unsafe fn take<T: Pod>(
    call: &Call,
    from: Column,
    by: Column,
    shift: u32,
    mut to: SpanMut<T>,
) -> Result<()> {
    let len = batch_len("the number of ids", to.len())?;
    let kernel = Take { from, by, to: Column::of(to.ptr()), len, shift };
    // SAFETY: the span has `len` elements, and our caller vouches for the indices.
    unsafe { call.stream().launch(kernel, to.len()) }
}
