//! Simple operations on lists of ids, which are integers of 4 or 8 bytes.

use bytemuck::Pod;
use warpstore_kernels::graph::check::{CheckIds, Repeat};
use warpstore_kernels::graph::column::{Column, Take};
use warpstore_kernels::graph::rank::Invert;

use super::findings::Log;
use crate::device::{Call, FaultLog, Span, SpanMut};
use crate::ops::limits::batch_len;
use crate::ops::sort::Sorter;
use crate::{Buffer, Result};

/// Records a fault for each id that, read as unsigned, is not below `limit`. With `expected` it
/// looks only at the ids that have a counterpart there, and also records those that differ from it.
pub fn check_ids<T: Pod>(
    call: &Call,
    log: Log,
    ids: Span<T>,
    expected: Option<Span<T>>,
    limit: u64,
) -> Result<()> {
    let len = expected.map_or(ids.len(), |expected| expected.len().min(ids.len()));
    let kernel = CheckIds {
        ids: Column::of(ids.ptr()),
        expected: expected.map_or(Column::IDENTITY, |expected| Column::of(expected.ptr())),
        faults: log.raw(),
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

/// Ids below `limit` in ascending order, and the place that each has there. It is a stable sort by
/// each 32 of the bits that they can have.
pub(super) fn sort_ids<'a, T: Pod>(
    call: &'a Call,
    ids: Buffer<T>,
    limit: u64,
) -> Result<(Buffer<T>, Span<'a, u32>)> {
    let (len, from) =
        (batch_len("the number of ids", ids.len())?, Column::of(ids.span(call)?.ptr()));
    let bits = u64::BITS - limit.saturating_sub(1).leading_zeros();
    let (mut sorter, mut words) = (Sorter::default(), call.temporary::<u32>(3 * ids.len())?);
    let (mut keys, mut order) = (words.take(ids.len()), Column::IDENTITY);
    for shift in (0..bits).step_by(32) {
        let mut next = words.take(ids.len());
        // SAFETY: `order` is a permutation of the ids' positions, and so are the sort's origins.
        unsafe {
            take(call, from, order, shift, keys.reborrow())?;
            let origins = sorter.sort(call, keys.as_span(), bits - shift)?.origins;
            take(call, order, Column::of(origins.ptr()), 0, next.reborrow())?;
        }
        order = Column::of(next.ptr());
    }
    let (mut sorted, mut places) = (Buffer::uninit(call.stream(), ids.len())?, keys);
    // SAFETY: `order` is a permutation of the ids' positions, which both results have too.
    unsafe {
        take(call, from, order, 0, sorted.span_mut(call)?)?;
        call.stream().launch(Invert { order, places: places.ptr(), len }, ids.len())?;
    }
    Ok((sorted, places.into_span()))
}

/// `to[i] = from[by[i]] >> shift`.
///
/// # Safety
/// `by` must have an index into `from` for each element of `to`, on the call's stream.
pub(super) unsafe fn take<T: Pod>(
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
