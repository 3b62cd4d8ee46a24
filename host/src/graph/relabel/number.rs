//! The numbering that every form of relabelling is built on.

use crate::device::{Call, FaultLog};
use crate::graph::id::Id;
use crate::graph::nodes::begin;
use crate::ops::label::{self, Log, Numbered};
use crate::{Buffer, Input, Result, Stream};

/// Ids numbered in the order of their first appearance, on the device.
#[derive(Debug)]
pub struct Relabelled<T>(pub(super) Numbered<T>);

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

/// Records a fault for each id outside `0..limit`.
pub fn check_range<T: Id>(
    stream: &Stream,
    faults: &FaultLog,
    ids: Input<T>,
    limit: u64,
) -> Result<()> {
    let call = &Call::new(stream);
    label::check_ids(call, Log::of(faults, stream)?, call.input(ids)?, None, limit_of::<T>(limit))
}

/// The first id that is out of range among `count` nodes. A negative id reads as a large one.
pub(super) fn limit_of<T: Id>(count: u64) -> u64 {
    count.min(T::MAX.saturating_add(1))
}
