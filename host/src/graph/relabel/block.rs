//! DGL's `to_block`.

use std::iter::zip;

use super::compact::{Relation, lists_by_type, next_index};
use super::number::limit_of;
use crate::device::Span;
use crate::graph::id::Id;
use crate::graph::nodes::begin;
use crate::ops::label::{Findings, Leading, check_ids, count_up, number_ascending, number_lists};
use crate::{Buffer, Error, Input, Result, Stream};

/// The nodes that [`to_block`] is to use. Each slice has a list of distinct ids for each node type.
#[derive(Clone, Copy)]
pub struct BlockNodes<'a, T> {
    /// The destinations. By default they are those of the edges, ascending.
    pub dst: Option<&'a [Input<'a, T>]>,
    /// The sources. By default they are those of the edges, in the order of first appearance.
    pub src: Option<&'a [Input<'a, T>]>,
    /// Whether the sources begin with the destinations. By default they do.
    pub include_dst_in_src: bool,
}

impl<T> Default for BlockNodes<'_, T> {
    fn default() -> Self {
        Self { dst: None, src: None, include_dst_in_src: true }
    }
}

/// A graph whose sources and destinations are numbered separately, on the device.
#[derive(Debug)]
pub struct ToBlock<T> {
    /// For each node type, the old id of each source.
    pub src_nodes: Vec<Buffer<T>>,
    /// For each node type, the old id of each destination.
    pub dst_nodes: Vec<Buffer<T>>,
    /// The relations. One whose destination type has no destinations is empty.
    pub relations: Vec<BlockRelation<T>>,
}

/// One relation of a [`ToBlock`].
#[derive(Debug)]
pub struct BlockRelation<T> {
    /// Each edge's index among the sources of its type.
    pub src: Buffer<T>,
    /// Its index among the destinations.
    pub dst: Buffer<T>,
    /// Its position in the given relation.
    pub edge_ids: Buffer<T>,
}

/// Gives each node type of a graph one numbering as sources and another as destinations.
/// `node_counts` is the number of nodes of each type.
///
/// It waits once if the destinations are given, and otherwise also for their number.
///
/// ```
/// use warpstore::graph::{BlockNodes, Relation, to_block};
///
/// let stream = warpstore::Device::auto()?.stream()?;
/// let edges = Relation { src_type: 0, dst_type: 0, src: (&[9_i64, 2]).into(), dst: (&[7, 4]).into() };
/// let block = to_block(&stream, &[10], &[edges], BlockNodes::default())?;
/// assert_eq!(block.dst_nodes[0].to_vec(&stream)?, [4, 7]);
/// assert_eq!(block.src_nodes[0].to_vec(&stream)?, [4, 7, 9, 2]);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub fn to_block<T: Id>(
    stream: &Stream,
    node_counts: &[u64],
    relations: &[Relation<'_, T>],
    nodes: BlockNodes<'_, T>,
) -> Result<ToBlock<T>> {
    let _span = tracing::debug_span!("to_block", relations = relations.len()).entered();
    let (call, node_types) = (&begin(stream)?, node_counts.len());
    let given_dst = lists_by_type(call, "the lists of destination nodes", nodes.dst, node_types)?;
    let given_src = lists_by_type(call, "the lists of source nodes", nodes.src, node_types)?;
    relations.iter().try_for_each(|relation| relation.check(node_types))?;
    let findings = &mut Findings::new(call, 2 * node_types)?;
    let limit = |node_type: usize| limit_of::<T>(node_counts[node_type]);
    let is_kept =
        |relation: &Relation<T>| given_dst[relation.dst_type].is_none_or(|dst| !dst.is_empty());

    let (mut src_ends, mut dst_ends) = (vec![Vec::new(); node_types], vec![Vec::new(); node_types]);
    for relation in relations {
        for (node_type, ids, ends) in [
            (relation.src_type, relation.src, &mut src_ends),
            (relation.dst_type, relation.dst, &mut dst_ends),
        ] {
            let mut ids = call.input(ids)?;
            if !is_kept(relation) {
                check_ids(call, findings.range_log(), ids, None, limit(node_type))?;
                ids = Span::default();
            }
            ends[node_type].push(ids);
        }
    }

    let mut destinations = Vec::new();
    for (node_type, ends) in dst_ends.iter().enumerate() {
        destinations.push(match given_dst[node_type] {
            Some(ids) => number_lists(call, findings, complete(ids), ends, limit(node_type))?,
            None => number_ascending(call, findings, ends, limit(node_type))?,
        });
    }
    let mut sources = Vec::new();
    for (node_type, ends) in src_ends.iter().enumerate() {
        let first = match given_dst[node_type] {
            _ if !nodes.include_dst_in_src => Span::default(),
            Some(ids) => ids,
            None => destinations[node_type].nodes(call, findings)?.span(call)?,
        };
        let leading = match given_src[node_type] {
            Some(ids) => Leading { begin_with: first, ..complete(ids) },
            None => Leading { is_checked: true, ..Leading::any(first) },
        };
        let numbering = number_lists(call, findings, leading, ends, limit(node_type))?;
        sources.push((numbering, leading.ids.len() < first.len()));
    }
    let edge_ids = relations.iter().map(|relation| {
        let mut edge_ids =
            Buffer::uninit(stream, if is_kept(relation) { relation.src.len() } else { 0 })?;
        count_up(call, edge_ids.span_mut(call)?).map(|()| edge_ids)
    });
    let edge_ids: Vec<_> = edge_ids.collect::<Result<_>>()?;

    findings.wait(call)?;
    let (mut dst, mut src): ((_, Vec<_>), (_, Vec<_>)) = Default::default();
    for (node_type, (destinations, (sources, is_short))) in zip(destinations, sources).enumerate() {
        dst.extend([destinations.finish(call, findings)?]);
        if is_short {
            let reason =
                format!("type {node_type} has fewer than the destinations that they begin with");
            return Err(Error::invalid("source nodes", reason));
        }
        src.extend([sources.finish(call, findings)?]);
    }
    let ((dst_nodes, mut dst), (src_nodes, mut src)) = (dst, src);
    let relations = zip(relations, edge_ids).map(|(relation, edge_ids)| BlockRelation {
        src: next_index(&mut src[relation.src_type]),
        dst: next_index(&mut dst[relation.dst_type]),
        edge_ids,
    });
    Ok(ToBlock { src_nodes, dst_nodes, relations: relations.collect() })
}

/// A given list of nodes, which must have each end of an edge once.
fn complete<T>(ids: Span<'_, T>) -> Leading<'_, T> {
    Leading { distinct: true, closed: true, ..Leading::any(ids) }
}
