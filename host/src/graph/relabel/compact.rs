//! DGL's `compact_graphs`.

use super::number::limit_of;
use crate::device::{Call, Span};
use crate::error::ensure_len;
use crate::graph::id::Id;
use crate::graph::nodes::begin;
use crate::ops::label::{Findings, Leading, number_lists};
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
    /// Checks the lengths, and that both ends are of one of so many node types.
    pub(super) fn check(&self, node_types: usize) -> Result<()> {
        ensure_len("the list of destinations", self.dst.len(), self.src.len())?;
        match [self.src_type, self.dst_type].into_iter().find(|&end| end >= node_types) {
            Some(end) => {
                Err(Error::invalid("node type", format!("it is {end}, but there are {node_types}")))
            }
            None => Ok(()),
        }
    }
}

/// The given list of each node type, on the device.
pub(super) fn lists_by_type<'a, T: Id>(
    call: &'a Call,
    what: &'static str,
    lists: Option<&[Input<'a, T>]>,
    node_types: usize,
) -> Result<Vec<Option<Span<'a, T>>>> {
    let Some(lists) = lists else { return Ok(vec![None; node_types]) };
    ensure_len(what, lists.len(), node_types)?;
    lists.iter().map(|&ids| call.input(ids).map(Some)).collect()
}

/// The index of a numbering's next list.
pub(super) fn next_index<T>(indices: &mut impl Iterator<Item = Buffer<T>>) -> Buffer<T> {
    indices.next().expect("each list has an index")
}

/// Renumbers graphs over the same nodes so that only the nodes with an edge remain, and those in
/// `always_preserve`, which has a list for each node type.
///
/// `node_counts` is the number of nodes of each type. A type's new order is that of first
/// appearance in its preserved nodes and then, relation by relation, in all the sources and then
/// all the destinations. It waits once.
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
    let (call, node_types) = (&begin(stream)?, node_counts.len());
    let preserved = lists_by_type(call, "always_preserve", always_preserve, node_types)?;
    let mut lists = vec![Vec::new(); node_types];
    for relation in graphs.iter().copied().flatten() {
        relation.check(node_types)?;
        lists[relation.src_type].push(call.input(relation.src)?);
        lists[relation.dst_type].push(call.input(relation.dst)?);
    }

    let (findings, mut numberings) = (&mut Findings::new(call, node_types)?, Vec::new());
    for ((preserved, lists), &count) in preserved.into_iter().zip(&lists).zip(node_counts) {
        let leading = Leading::any(preserved.unwrap_or_default());
        numberings.push(number_lists(call, findings, leading, lists, limit_of::<T>(count))?);
    }
    findings.wait(call)?;
    let finished = numberings.into_iter().map(|numbering| numbering.finish(call, findings));
    let (induced_nodes, mut indices): (_, Vec<_>) = finished.collect::<Result<_>>()?;
    let mut renumber = |relation: &Relation<T>| Renumbered {
        src: next_index(&mut indices[relation.src_type]),
        dst: next_index(&mut indices[relation.dst_type]),
    };
    let graphs = graphs.iter().map(|graph| graph.iter().map(&mut renumber).collect());
    Ok(Compacted { graphs: graphs.collect(), induced_nodes })
}
