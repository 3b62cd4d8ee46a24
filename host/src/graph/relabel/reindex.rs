//! Paddle's `reindex_graph` and `reindex_heter_graph`.

use warpstore_kernels::first::FirstSet;
use warpstore_kernels::graph::check::Repeat;
use warpstore_kernels::graph::column::Column;

use super::number::{Pieces, Rules, check_range, number_lists};
use crate::device::FaultLog;
use crate::error::ensure_len;
use crate::graph::Id;
use crate::graph::work::{Work, output};
use crate::primitives::Scanner;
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
/// hash table. It must be all -1, and is so again afterwards.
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
    let work = &mut Work::new(stream)?;
    for NeighborLists { neighbors, counts } in lists {
        ensure_len("the list of counts", counts.len(), nodes.len())?;
        if nodes.is_empty() {
            ensure_len("the list of neighbours", neighbors.len(), 0)?;
        }
    }
    let all: Vec<Input<T>> =
        [nodes].into_iter().chain(lists.iter().map(|list| list.neighbors)).collect();
    let faults = FaultLog::new(stream)?;
    let mut rules = Rules { faults: faults.sink(stream)?, distinct: nodes.len(), ..Rules::none() };
    if let Some(buffer) = buffer {
        let len = u32::try_from(buffer.len()).unwrap_or(u32::MAX);
        all.iter().try_for_each(|&ids| check_range(stream, &faults, ids, len.into()))?;
        faults.check(stream)?;
        rules.direct = (len > 0).then_some(FirstSet { cells: buffer.write(stream)?.cast(), len });
    }
    // SAFETY: the log and the buffer outlive the call.
    let (numbered, index) = unsafe { number_lists(stream, &all, rules)? };
    let edges = index.len() - nodes.len();
    let src = Pieces { index, next: nodes.len() }.take(stream, edges)?;

    let ((dst, mut to), mut scanner) = (output(stream, edges)?, Scanner::default());
    let (starts, rows) = (work.temporary::<u32>(nodes.len() + 1)?, nodes.len() as u32);
    for NeighborLists { neighbors, counts } in lists {
        let len = neighbors.len();
        let repeat =
            Repeat { starts, to: Column::of(to), faults: rules.faults, rows, len: len as u32 };
        // SAFETY: `starts` has room for the counts and their total, and `dst` for every list.
        unsafe {
            counts.copy_to(stream, starts.cast())?;
            scanner.scan(stream, starts, rows)?;
            stream.launch(repeat, len.max(nodes.len()))?;
        }
        to = to.at(len);
    }
    faults.check(stream).map(|()| Reindexed { nodes: numbered, src, dst })
}
