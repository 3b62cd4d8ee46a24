//! Paddle's `reindex_graph` and `reindex_heter_graph`.

use super::number::{Relabelled, check_range};
use crate::device::{Call, FaultLog};
use crate::error::ensure_len;
use crate::graph::id::Id;
use crate::graph::nodes::begin;
use crate::ops::label::{Rules, number, repeat_rows};
use crate::ops::limits::batch_len;
use crate::ops::scan::Scanner;
use crate::{Buffer, Input, Result, Stream};

/// The neighbours of one edge type: `counts[i]` consecutive ones belong to node `i`.
#[derive(Clone, Copy)]
pub struct NeighborLists<'a, T> {
    neighbors: Input<'a, T>,
    counts: Input<'a, i32>,
}

impl<'a, T: Id> NeighborLists<'a, T> {
    /// The lists that a sampling call returned, for example.
    pub fn new(neighbors: impl Into<Input<'a, T>>, counts: impl Into<Input<'a, i32>>) -> Self {
        Self { neighbors: neighbors.into(), counts: counts.into() }
    }
}

/// Nodes and their neighbours, renumbered, on the device.
#[derive(Debug)]
pub struct Reindexed<T> {
    /// The call's nodes, then the other neighbours in the order of their first appearance.
    pub nodes: Buffer<T>,
    /// The index in `nodes` of each neighbour.
    pub src: Buffer<T>,
    /// The index of the node that it belongs to.
    pub dst: Buffer<T>,
}

/// Renumbers distinct `nodes` and their neighbours. Any id is valid.
///
/// ```
/// use warpstore::graph::{NeighborLists, reindex};
///
/// let stream = warpstore::Device::auto()?.stream()?;
/// let result = reindex(&stream, &[40_i64, 10], NeighborLists::new(&[7, 10, 7, 3], &[3, 1]))?;
/// assert_eq!(result.nodes.to_vec(&stream)?, [40, 10, 7, 3]);
/// assert_eq!(result.src.to_vec(&stream)?, [2, 1, 2, 3]);
/// assert_eq!(result.dst.to_vec(&stream)?, [0, 0, 0, 1]);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub fn reindex<'a, T: Id>(
    stream: &Stream,
    nodes: impl Into<Input<'a, T>>,
    lists: NeighborLists<'_, T>,
) -> Result<Reindexed<T>> {
    run(stream, nodes.into(), &[lists], None)
}

/// As [`reindex`], for several edge types over the same nodes. Their edges are joined in order.
pub fn reindex_heterogeneous<'a, T: Id>(
    stream: &Stream,
    nodes: impl Into<Input<'a, T>>,
    lists: &[NeighborLists<'_, T>],
) -> Result<Reindexed<T>> {
    run(stream, nodes.into(), lists, None)
}

/// As [`reindex_heterogeneous`], for ids in `0..buffer.len()`, which index `buffer` in place of a
/// hash table. It must be all -1, and is so again afterwards, even if the call fails.
pub fn reindex_with_buffer<'a, T: Id>(
    stream: &Stream,
    nodes: impl Into<Input<'a, T>>,
    lists: &[NeighborLists<'_, T>],
    buffer: &mut Buffer<i32>,
) -> Result<Reindexed<T>> {
    run(stream, nodes.into(), lists, Some(buffer))
}

fn run<T: Id>(
    stream: &Stream,
    nodes: Input<T>,
    lists: &[NeighborLists<T>],
    buffer: Option<&mut Buffer<i32>>,
) -> Result<Reindexed<T>> {
    let _span = tracing::debug_span!("reindex", nodes = nodes.len()).entered();
    let call = &begin(stream)?;
    for NeighborLists { neighbors, counts } in lists {
        ensure_len("the list of counts", counts.len(), nodes.len())?;
        if nodes.is_empty() {
            ensure_len("the list of neighbours", neighbors.len(), 0)?;
        }
    }
    let all: Vec<Input<T>> =
        [nodes].into_iter().chain(lists.iter().map(|list| list.neighbors)).collect();
    let faults = FaultLog::new(stream)?;
    if let Some(buffer) = &buffer {
        let limit = buffer.len().min(u32::MAX as usize) as u64;
        all.iter().try_for_each(|&ids| check_range(stream, &faults, ids, limit))?;
        faults.check(stream)?;
    }
    let rules = Rules { faults: &faults, distinct: nodes.len() };
    let cells = buffer.map(|buffer| buffer.span_mut(call)).transpose()?;
    batch_len("the number of ids", all.iter().map(Input::len).sum())?;
    let (numbered, index) = {
        let call = &Call::new(stream);
        let joined = call.joined(&all)?.into_span();
        Relabelled(number(call, joined, Some(rules), cells)?).into_parts(stream)?
    };
    let edges = index.len() - nodes.len();
    let src = Buffer::joined(stream, &[index.slice(nodes.len()..index.len())?])?;
    drop(index);

    let (mut dst, mut scanner) = (Buffer::uninit(stream, edges)?, Scanner::default());
    let (mut to, mut starts) = (dst.span_mut(call)?, call.temporary(nodes.len() + 1)?);
    for &NeighborLists { neighbors, counts } in lists {
        scanner.offsets(call, counts, starts.reborrow())?;
        repeat_rows(call, &faults, starts.as_span(), to.take(neighbors.len()))?;
    }
    faults.check(stream).map(|()| Reindexed { nodes: numbered, src, dst })
}
