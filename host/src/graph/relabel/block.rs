//! DGL's `to_block`.

use warpstore_kernels::graph::column::{Column, Take};

use super::Relation;
use super::compact::check_lists;
use super::number::{Pieces, Rules, check_ids, number_lists};
use crate::device::FaultLog;
use crate::graph::Id;
use crate::graph::work::{Work, output};
use crate::primitives::Sorter;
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
    stream.refuse_capture("a graph operation")?;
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
                ascending = distinct_ascending(stream, &ends)?;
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
            check_ids(stream, &faults, given, Some(leading), u64::MAX)?;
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
        let (edge_ids, to) = output(stream, len)?;
        // SAFETY: the output has `len` elements, and there is no input.
        unsafe {
            stream.launch(take(Column::IDENTITY, Column::IDENTITY, Column::of(to), len), len)?
        };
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
    let rules = Rules { faults: faults.sink(stream)?, distinct, closed, direct: None };
    // SAFETY: the log outlives the call.
    let (nodes, index) = unsafe { number_lists(stream, &lists, rules)? };
    faults.check(stream).map(|()| (nodes, Pieces { index, next: distinct }))
}

/// The distinct ids of the lists, none of which is negative: a stable sort by each 32 bits.
fn distinct_ascending<T: Id>(stream: &Stream, lists: &[Input<T>]) -> Result<Buffer<T>> {
    // SAFETY: these rules have no pointers.
    let (mut ids, _) = unsafe { number_lists(stream, lists, Rules::none())? };
    let (len, mut sorter) = (ids.len(), Sorter::default());
    let work = &mut Work::new(stream)?;
    let keys = work.temporary::<u32>(len)?;
    for shift in (0..8 * size_of::<T>() as u32).step_by(32) {
        let (from, (sorted, to)) = (Column::of(ids.read(stream)?), output(stream, len)?);
        // SAFETY: each array has `len` elements, and the origins are a permutation.
        unsafe {
            stream.launch(
                Take { shift, ..take(from, Column::IDENTITY, Column::of(keys), len) },
                len,
            )?;
            let order = sorter.sort(stream, keys, [len as u32].into_iter(), 32)?.pairs.origins;
            stream.launch(take(from, Column::of(order), Column::of(to), len), len)?;
        }
        ids = sorted;
    }
    Ok(ids)
}

fn take(from: Column, by: Column, to: Column, len: usize) -> Take {
    Take { from, by, to, len: len as u32, shift: 0 }
}
