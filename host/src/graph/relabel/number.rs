//! The numbering that every form of relabelling is built on.

use crate::device::{Call, FaultLog, SpanMut};
use crate::graph::id::Id;
use crate::graph::nodes::begin;
use crate::ops::label::{self, Numbered, Rules};
use crate::ops::limits::batch_len;
use crate::{Buffer, Input, Result, Stream};

/// Ids numbered in the order of their first appearance, on the device.
#[derive(Debug)]
pub struct Relabelled<T>(Numbered<T>);

impl<T: Id> Relabelled<T> {
    /// The new number of each id.
    pub fn index(&self) -> &Buffer<T> {
        &self.0.index
    }

    /// Waits for the number of distinct ids. Returns those ids, and then the index.
    pub fn into_parts(self, stream: &Stream) -> Result<(Buffer<T>, Buffer<T>)> {
        let Numbered { index, mut nodes, count } = self.0;
        nodes.truncate(count.to_vec(stream)?[0] as usize);
        Ok((nodes, index))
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
    let (ids, call) = (ids.into(), &begin(stream)?);
    let _span = tracing::debug_span!("relabel", ids = ids.len()).entered();
    label::number(call, call.input(ids)?, None, None).map(Relabelled)
}

/// [Numbers](label::number) the ids of several lists together, and waits. Returns the nodes and the
/// whole index.
pub(super) fn number_lists<T: Id>(
    stream: &Stream,
    lists: &[Input<T>],
    rules: Option<Rules>,
    cells: Option<SpanMut<i32>>,
) -> Result<(Buffer<T>, Buffer<T>)> {
    batch_len("the number of ids", lists.iter().map(Input::len).sum())?;
    let call = &Call::new(stream);
    Relabelled(label::number(call, call.joined(lists)?.into_span(), rules, cells)?)
        .into_parts(stream)
}

/// Takes an index apart again, list by list.
pub(super) struct Pieces<T> {
    pub index: Buffer<T>,
    pub next: usize,
}

impl<T: Id> Pieces<T> {
    pub fn take(&mut self, stream: &Stream, len: usize) -> Result<Buffer<T>> {
        self.next += len;
        Buffer::joined(stream, &[self.index.slice(self.next - len..self.next)?])
    }
}

/// Records a fault for each id outside `0..limit`.
pub fn check_range<T: Id>(
    stream: &Stream,
    faults: &FaultLog,
    ids: Input<T>,
    limit: u64,
) -> Result<()> {
    // A negative id reads as a large one.
    let (call, limit) = (&Call::new(stream), limit.min(T::MAX.saturating_add(1)));
    label::check_ids(call, faults, call.input(ids)?, None, limit)
}
