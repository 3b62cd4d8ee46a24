//! DGL's `to_block`.

use super::compact::{Relation, check_lists};
use super::number::{Pieces, number_lists};
use crate::device::FaultLog;
use crate::graph::id::Id;
use crate::graph::nodes::begin;
use crate::ops::label::{Rules, check_ids, count_up, sort_ids};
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
    let call = &begin(stream)?;
    let faults = FaultLog::new(stream)?;
    check_lists("the lists of destination nodes", stream, &faults, nodes.dst, node_counts)?;
    check_lists("the lists of source nodes", stream, &faults, nodes.src, node_counts)?;
    relations.iter().try_for_each(|relation| relation.check(stream, &faults, node_counts))?;
    faults.check(stream)?;

    let is_kept =
        |relation: &Relation<T>| nodes.dst.is_none_or(|dst| !dst[relation.dst_type].is_empty());
    let kept = || relations.iter().filter(|relation| is_kept(relation));
    let (mut dst_nodes, mut dst_pieces) = (Vec::new(), Vec::new());
    let (mut src_nodes, mut src_pieces) = (Vec::new(), Vec::new());
    for node_type in 0..node_counts.len() {
        let ends: Vec<_> = kept().filter(|r| r.dst_type == node_type).map(|r| r.dst).collect();
        let ascending;
        let listed = match nodes.dst {
            Some(lists) => lists[node_type],
            None => {
                ascending = sort_ids(call, number_lists(stream, &ends, None, None)?.0)?;
                (&ascending).into()
            }
        };
        let (destinations, pieces) = number_side(stream, &faults, Some(listed), true, ends)?;
        dst_pieces.push(pieces);

        let given = nodes.src.map(|lists| lists[node_type]);
        let leading = nodes.include_dst_in_src.then_some(listed);
        if let Some((given, leading)) = given.zip(leading) {
            if given.len() < leading.len() {
                let reason = format!(
                    "type {node_type} has fewer than the destinations that they begin with"
                );
                return Err(Error::invalid("source nodes", reason));
            }
            check_ids(call, &faults, call.input(given)?, Some(call.input(leading)?), u64::MAX)?;
        }
        let ends = kept().filter(|r| r.src_type == node_type).map(|r| r.src).collect();
        let (sources, pieces) =
            number_side(stream, &faults, given.or(leading), given.is_some(), ends)?;
        src_pieces.push(pieces);
        src_nodes.push(sources);
        dst_nodes.push(destinations);
    }

    let renumber = |relation: &Relation<T>| {
        let len = if is_kept(relation) { relation.src.len() } else { 0 };
        let mut edge_ids = Buffer::uninit(stream, len)?;
        count_up(call, edge_ids.span_mut(call)?)?;
        let src = src_pieces[relation.src_type].take(stream, len)?;
        Ok(BlockRelation { src, dst: dst_pieces[relation.dst_type].take(stream, len)?, edge_ids })
    };
    let relations = relations.iter().map(renumber).collect::<Result<_>>()?;
    Ok(ToBlock { src_nodes, dst_nodes, relations })
}

/// Numbers the distinct `leading` nodes and then the `ends` of edges, which must be among them if
/// the side is `closed`.
fn number_side<'a, T: Id>(
    stream: &Stream,
    faults: &FaultLog,
    leading: Option<Input<'a, T>>,
    closed: bool,
    ends: Vec<Input<'a, T>>,
) -> Result<(Buffer<T>, Pieces<T>)> {
    let distinct = leading.map_or(0, |nodes| nodes.len());
    let lists: Vec<_> = leading.into_iter().chain(ends).collect();
    let (nodes, index) =
        number_lists(stream, &lists, Some(Rules { faults, distinct, closed }), None)?;
    faults.check(stream).map(|()| (nodes, Pieces { index, next: distinct }))
}
