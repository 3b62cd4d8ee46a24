//! The numbering that every form of relabelling is built on.

use bytemuck::Zeroable;
use warpstore_kernels::Ptr;
use warpstore_kernels::fault::Faults;
use warpstore_kernels::first::FirstSet;
use warpstore_kernels::graph::check::CheckIds;
use warpstore_kernels::graph::column::{Column, Len};
use warpstore_kernels::graph::label::{Claim, ClaimDirect, Marks, Number, Publish};
use warpstore_kernels::graph::sum::Sum;

use crate::device::FaultLog;
use crate::graph::Id;
use crate::graph::work::{Work, batch_len, concatenate, output, status_words};
use crate::{Buffer, Input, Result, Stream};

/// Ids numbered in the order of their first appearance, on the device.
#[derive(Debug)]
pub struct Relabelled<T> {
    index: Buffer<T>,
    /// Room for as many nodes as there are ids.
    nodes: Buffer<T>,
    count: Buffer<u32>,
}

impl<T: Id> Relabelled<T> {
    /// The new number of each id.
    pub fn index(&self) -> &Buffer<T> {
        &self.index
    }

    /// Waits for the number of distinct ids. Returns those ids, and then the index.
    pub fn into_parts(mut self, stream: &Stream) -> Result<(Buffer<T>, Buffer<T>)> {
        self.nodes.truncate(self.count.to_vec(stream)?[0] as usize);
        Ok((self.nodes, self.index))
    }
}

/// Numbers `ids` in the order of their first appearance. Any id is valid. It does not wait.
///
/// ```
/// let stream = warpstore::Device::auto()?.stream()?;
/// let (nodes, index) = warpstore::graph::relabel(&stream, &[9_i64, -1, 9, 4])?.into_parts(&stream)?;
/// assert_eq!(nodes.to_vec(&stream)?, [9, -1, 4]);
/// assert_eq!(index.to_vec(&stream)?, [0, 1, 0, 2]);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub fn relabel<'a, T: Id>(stream: &Stream, ids: impl Into<Input<'a, T>>) -> Result<Relabelled<T>> {
    let (ids, work) = (ids.into(), &mut Work::new(stream)?);
    let _span = tracing::debug_span!("relabel", ids = ids.len()).entered();
    let (len, staged) = (batch_len("the number of ids", ids.len())?, ids.stage(stream)?);
    // SAFETY: there are `len` ids.
    unsafe { number(work, staged.ptr, len, Rules::none()) }
}

/// What [`number_lists`] requires of its ids, and where it keeps their first positions.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub faults: Faults,
    /// The leading ids that must be distinct.
    pub distinct: usize,
    /// Whether every further id must be one of those.
    pub closed: bool,
    /// The caller's array, not empty and indexed by id, in place of a hash set.
    pub direct: Option<FirstSet>,
}

impl Rules {
    pub fn none() -> Self {
        Self { faults: Faults::zeroed(), distinct: 0, closed: false, direct: None }
    }
}

/// Numbers the ids of several lists together, and waits. Returns the nodes and the whole index.
///
/// # Safety
/// The pointers in `rules` must be valid on `stream`.
pub(super) unsafe fn number_lists<T: Id>(
    stream: &Stream,
    lists: &[Input<T>],
    rules: Rules,
) -> Result<(Buffer<T>, Buffer<T>)> {
    let len = batch_len("the number of ids", lists.iter().map(Input::len).sum())?;
    let work = &mut Work::new(stream)?;
    let ids = work.joined(lists)?;
    // SAFETY: the caller's contract; there are `len` ids.
    unsafe { number(work, ids, len, rules)? }.into_parts(stream)
}

/// Takes an index apart again, list by list.
pub(super) struct Pieces<T> {
    pub index: Buffer<T>,
    pub next: usize,
}

impl<T: Id> Pieces<T> {
    pub fn take(&mut self, stream: &Stream, len: usize) -> Result<Buffer<T>> {
        self.next += len;
        concatenate(stream, &[self.index.slice(self.next - len..self.next)?])
    }
}

/// Records a fault for each id outside `0..limit`.
pub fn check_range<T: Id>(
    stream: &Stream,
    faults: &FaultLog,
    ids: Input<T>,
    limit: u64,
) -> Result<()> {
    check_ids(stream, faults, ids, None, limit)
}

/// As [`check_range`], and also for each of the `expected` ids that `ids` does not begin with.
pub(super) fn check_ids<T: Id>(
    stream: &Stream,
    faults: &FaultLog,
    ids: Input<T>,
    expected: Option<Input<T>>,
    limit: u64,
) -> Result<()> {
    let len = expected.map_or(ids.len(), |expected| expected.len().min(ids.len()));
    let len = batch_len("the number of ids", len)?;
    let (ids, expected) = (ids.stage(stream)?, expected.map(|ids| ids.stage(stream)).transpose()?);
    let kernel = CheckIds {
        ids: Column::of(ids.ptr),
        expected: Column::of(expected.as_ref().map_or(Ptr::NULL, |expected| expected.ptr)),
        faults: faults.sink(stream)?,
        // A negative id reads as a large one.
        limit: limit.min(T::MAX.saturating_add(1)),
        len,
    };
    // SAFETY: both arrays have `len` ids or more.
    unsafe { stream.launch(kernel, len as usize) }
}

/// Each allocation comes just before its first use, so that the device works meanwhile.
unsafe fn number<T: Id>(
    work: &mut Work,
    ids: Ptr<T>,
    len: u32,
    rules: Rules,
) -> Result<Relabelled<T>> {
    let (stream, ids, threads) = (work.stream, Column::of(ids), len as usize);
    let set = rules.direct.map_or_else(|| work.set(threads), Ok)?;
    let (labels, status_len) = (work.temporary(threads)?, status_words::<Number>(threads));
    // SAFETY: the caller's contract; each array has an element for each id.
    unsafe {
        let status = if rules.direct.is_some() {
            stream.launch(ClaimDirect { ids, set, cells: labels, len }, threads)?;
            work.zeros(status_len)?
        } else {
            let (status, status_len) = (work.temporary(status_len)?, status_len as u32);
            stream.launch(
                Claim { ids, set, cells: labels, status, status_len, len },
                threads.max(1),
            )?;
            status
        };
        let (count, after) = output(stream, 1)?;
        let terms = Number {
            labels,
            len: Len::known(len),
            marks: Marks { cells: set.cells, ..Marks::zeroed() },
            before: Len::known(0),
            after,
            cells: Ptr::NULL,
            keeps: false,
        };
        work.sum_with(Sum { terms, status }, threads)?;
        if rules.direct.is_some() {
            stream.launch(ClaimDirect { ids, set, cells: Ptr::NULL, len }, threads)?;
        }
        let ((index, to_index), (nodes, to_nodes)) =
            (output(stream, threads)?, output(stream, threads)?);
        let publish = Publish {
            labels,
            ids,
            index: Column::of(to_index),
            nodes: Column::of(to_nodes),
            faults: rules.faults,
            len,
            distinct: rules.distinct as u32,
            closed: rules.closed,
            may_be_dirty: rules.direct.is_some(),
        };
        stream.launch(publish, threads)?;
        Ok(Relabelled { index, nodes, count })
    }
}
