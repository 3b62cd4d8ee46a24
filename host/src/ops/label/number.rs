//! Numbers ids in the order of their first appearance.

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::Ptr;
use warpstore_kernels::first::FirstSet;
use warpstore_kernels::graph::column::{Column, Len};
use warpstore_kernels::graph::label::{Claim, ClaimDirect, Marks, Number, Publish};

use crate::device::{Call, FaultLog, Span, SpanMut};
use crate::ops::limits::batch_len;
use crate::ops::sum::{status_words, sum_with};
use crate::ops::unique::{set_cells, set_in, vacant_set};
use crate::{Buffer, Result};

/// What is required of the ids.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    /// Where a breach is recorded.
    pub faults: &'a FaultLog,
    /// The leading ids that must be distinct.
    pub distinct: usize,
}

#[derive(Debug)]
pub struct Numbered<T> {
    /// The number of each id.
    pub index: Buffer<T>,
    /// The distinct ids, in room for all ids.
    pub nodes: Buffer<T>,
    /// How many they are.
    pub count: Buffer<u32>,
}

/// Does not wait. Each allocation comes just before its first use, so that the device works meanwhile.
///
/// `cells`, unless it is empty, is indexed by id in place of a hash set. The ids' cells should be
/// -1, and are so afterwards even if this fails.
pub fn number<T: Pod>(
    call: &Call,
    ids: Span<T>,
    rules: Option<Rules>,
    cells: Option<SpanMut<i32>>,
) -> Result<Numbered<T>> {
    let (stream, threads) = (call.stream(), ids.len());
    let (len, ids) = (batch_len("the number of ids", threads)?, Column::of(ids.ptr()));
    let direct = cells.filter(|cells| !cells.is_empty()).map(|cells| {
        let usable = cells.len().min(u32::MAX as usize);
        set_in(cells.slice(0..usable).cast())
    });
    let set = direct.map_or_else(|| vacant_set(call, call.temporary(set_cells(threads))?), Ok)?;
    let (labels, status_len) = (call.temporary(threads)?.ptr(), status_words::<Number>(threads));

    let count = if direct.is_some() {
        let claim =
            ClaimDirect { ids, set, cells: labels, faults: Zeroable::zeroed(), start: 0, len };
        // SAFETY: there are `len` ids and labels, and the set is a span that is not empty. The first
        // launch gives each id a cell and offers it its position.
        unsafe {
            stream.launch(claim, threads)?;
            let status = call.zeros(status_len);
            let count = status.and_then(|status| label_and_count(call, set, labels, len, status));
            stream.launch(ClaimDirect { cells: Ptr::NULL, ..claim }, threads)?;
            count?
        }
    } else {
        let (mut status, status_len) = (call.temporary(status_len)?, status_len as u32);
        let claim = Claim { ids, set, cells: labels, status: status.ptr(), status_len, len };
        // SAFETY: there are `len` ids and labels, and the set is vacant. The launch gives each id a
        // cell, offers it its position, and zeroes the status.
        unsafe {
            stream.launch(claim, threads.max(1))?;
            label_and_count(call, set, labels, len, status)?
        }
    };

    let mut index = Buffer::<T>::uninit(stream, threads)?;
    let mut nodes = Buffer::<T>::uninit(stream, threads)?;
    let publish = Publish {
        labels,
        ids,
        index: Column::of(index.span_mut(call)?.ptr()),
        nodes: Column::of(nodes.span_mut(call)?.ptr()),
        faults: rules.map_or(Ok(Zeroable::zeroed()), |rules| rules.faults.sink(stream))?,
        start: 0,
        len,
        distinct: rules.map_or(0, |rules| rules.distinct as u32),
        closed: false,
        may_be_dirty: direct.is_some(),
    };
    // SAFETY: each array has `len` elements, and the log is borrowed. No cell was above its
    // position, even a dirty one, so `label` left only labels and earlier positions.
    unsafe { stream.launch(publish, threads)? };
    Ok(Numbered { index, nodes, count })
}

/// [`label`], with a new buffer for the count.
///
/// # Safety
/// As for that.
unsafe fn label_and_count(
    call: &Call,
    set: FirstSet,
    labels: Ptr<u32>,
    len: u32,
    status: SpanMut<u64>,
) -> Result<Buffer<u32>> {
    let mut count = Buffer::uninit(call.stream(), 1)?;
    // SAFETY: the count has its word, and our caller vouches for the rest.
    unsafe { label(call, set, labels, len, status, count.span_mut(call)?.ptr())? };
    Ok(count)
}

/// Replaces cells by labels, or by references to the positions that have them, and counts the labels.
///
/// # Safety
/// `labels` must hold `len` cells of `set`, each of which has been offered its position. `status`
/// must be the zeros for a sum of that length, and `count` a word that the call may write.
pub(super) unsafe fn label(
    call: &Call,
    set: FirstSet,
    labels: Ptr<u32>,
    len: u32,
    status: SpanMut<u64>,
    count: Ptr<u32>,
) -> Result<()> {
    let terms = Number {
        labels,
        len: Len::known(len),
        marks: Marks { cells: set.cells, ..Marks::zeroed() },
        before: Len::known(0),
        after: count,
        cells: Ptr::NULL,
        keeps: false,
    };
    // SAFETY: our caller vouches for the labels, the set, the status and the count.
    unsafe { sum_with(call, terms, len as usize, status) }
}
