//! DGL's `compact_graphs`.

use super::number::{Pieces, check_range, number_lists};
use crate::device::FaultLog;
use crate::error::ensure_len;
use crate::graph::id::Id;
use crate::graph::nodes::begin;
use crate::{Buffer, Error, Input, Result, Stream};

/// The edges from nodes of one type to nodes of another. Each node type has its own ids.
#[derive(Clone, Copy)]
pub struct Relation<'a, T> {
    /// The number of the sources' node type.
    pub src_type: usize,
    /// The number of the destinations' node type.
    pub dst_type: usize,
    /// The source of each edge.
    pub src: Input<'a, T>,
    /// Its destination.
    pub dst: Input<'a, T>,
}

/// A relation's edges in their order, with new node numbers, on the device.
#[derive(Debug)]
pub struct Renumbered<T> {
    /// The source of each edge.
    pub src: Buffer<T>,
    /// Its destination.
    pub dst: Buffer<T>,
}

/// Graphs without their unused nodes, on the device.
#[derive(Debug)]
pub struct Compacted<T> {
    /// For each node type, the old id of each new one.
    pub induced_nodes: Vec<Buffer<T>>,
    /// For each graph, its relations.
    pub graphs: Vec<Vec<Renumbered<T>>>,
}

impl<T: Id> Relation<'_, T> {
    /// Checks the shape now, and records a fault for each id that is out of range.
    pub(super) fn check(
        &self,
        stream: &Stream,
        faults: &FaultLog,
        node_counts: &[u64],
    ) -> Result<()> {
        ensure_len("the list of destinations", self.dst.len(), self.src.len())?;
        for (node_type, ids) in [(self.src_type, self.src), (self.dst_type, self.dst)] {
            let count = node_counts.get(node_type).ok_or_else(|| {
                let reason = format!("it is {node_type}, but there are {}", node_counts.len());
                Error::invalid("node type", reason)
            })?;
            check_range(stream, faults, ids, *count)?;
        }
        Ok(())
    }
}

/// Checks that there is a list for each node type, and records a fault for each id out of range.
pub(super) fn check_lists<T: Id>(
    what: &'static str,
    stream: &Stream,
    faults: &FaultLog,
    lists: Option<&[Input<T>]>,
    node_counts: &[u64],
) -> Result<()> {
    let Some(lists) = lists else { return Ok(()) };
    ensure_len(what, lists.len(), node_counts.len())?;
    lists
        .iter()
        .zip(node_counts)
        .try_for_each(|(&ids, &count)| check_range(stream, faults, ids, count))
}

/// Renumbers graphs over the same nodes so that only the nodes with an edge remain, and those in
/// `always_preserve`, which has a list for each node type.
///
/// `node_counts` is the number of nodes of each type. A type's new order is that of first
/// appearance in its preserved nodes and then, relation by relation, in all the sources and then
/// all the destinations.
///
/// ```
/// use warpstore::graph::{Relation, compact_graphs};
///
/// let stream = warpstore::Device::auto()?.stream()?;
/// let edges = Relation { src_type: 0, dst_type: 0, src: (&[5_i32, 3]).into(), dst: (&[1, 5]).into() };
/// let result = compact_graphs(&stream, &[10], &[&[edges]], Some(&[(&[8]).into()]))?;
/// assert_eq!(result.induced_nodes[0].to_vec(&stream)?, [8, 5, 3, 1]);
/// assert_eq!(result.graphs[0][0].dst.to_vec(&stream)?, [3, 1]);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub fn compact_graphs<T: Id>(
    stream: &Stream,
    node_counts: &[u64],
    graphs: &[&[Relation<'_, T>]],
    always_preserve: Option<&[Input<'_, T>]>,
) -> Result<Compacted<T>> {
    let _span = tracing::debug_span!("compact_graphs", graphs = graphs.len()).entered();
    begin(stream)?;
    let faults = FaultLog::new(stream)?;
    check_lists("always_preserve", stream, &faults, always_preserve, node_counts)?;
    let mut lists = vec![Vec::new(); node_counts.len()];
    lists.iter_mut().zip(always_preserve.unwrap_or(&[])).for_each(|(lists, &ids)| lists.push(ids));
    for relation in graphs.iter().copied().flatten() {
        relation.check(stream, &faults, node_counts)?;
        lists[relation.src_type].push(relation.src);
        lists[relation.dst_type].push(relation.dst);
    }
    faults.check(stream)?;

    let (mut induced_nodes, mut pieces) = (Vec::new(), Vec::new());
    for (node_type, lists) in lists.iter().enumerate() {
        let (nodes, index) = number_lists(stream, lists, None, None)?;
        induced_nodes.push(nodes);
        pieces.push(Pieces {
            index,
            next: always_preserve.map_or(0, |lists| lists[node_type].len()),
        });
    }
    let mut renumber = |relation: &Relation<T>| {
        let src = pieces[relation.src_type].take(stream, relation.src.len())?;
        Ok(Renumbered { src, dst: pieces[relation.dst_type].take(stream, relation.dst.len())? })
    };
    let graphs = graphs.iter().map(|graph| graph.iter().map(&mut renumber).collect());
    Ok(Compacted { graphs: graphs.collect::<Result<_>>()?, induced_nodes })
}
