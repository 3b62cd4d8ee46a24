//! Checks a batch's lists of seeds and of excluded edges, and puts those of one type together.

use bytemuck::Pod;

use crate::device::{Call, Span, SpanMut};
use crate::error::ensure_len;
use crate::graph::edges::EdgeSource;
use crate::graph::schema::entry;
use crate::graph::seeds::{Exclusion, Seeds};
use crate::ops::sample::{EdgeKeys, ExcludedEdges};
use crate::{Buffer, Error, Input, Result, Stream};

/// Returns whether the seeds have cut-offs.
pub(super) fn check<T: Pod>(
    source: &dyn EdgeSource,
    excluded: &[Exclusion],
    seeds: &[Seeds<T>],
) -> Result<bool> {
    let (bounds, is_timed) = (source.bounds(), seeds.iter().any(|list| list.cutoffs.is_some()));
    for Seeds { node_type, ids, cutoffs } in seeds {
        entry("node type", source.nodes().schema().node_types(), *node_type)?;
        if is_timed && cutoffs.is_none() {
            return Err(Error::invalid("seeds", "only some of the lists have cut-offs"));
        }
        ensure_len("the list of cut-offs", cutoffs.map_or(ids.len(), |all| all.len()), ids.len())?;
    }
    for &Exclusion { edge_type, edge_ids, .. } in excluded {
        let refuse = |reason| Err(Error::invalid("excluded edges", reason));
        let Some(own) = bounds.get(edge_type) else {
            return refuse(format!(
                "their type is {edge_type}, but the graph has {}",
                bounds.len()
            ));
        };
        if edge_ids.is_some() && !own.has_edge_ids {
            return refuse(format!(
                "they are given by id, but edge type {edge_type} has no edge ids"
            ));
        }
    }
    Ok(is_timed)
}

/// The excluded edges of one type, if there are any.
pub(super) fn excluded_of<'c>(
    source: &dyn EdgeSource,
    excluded: &[Exclusion<'c>],
    call: &'c Call,
    edge_type: usize,
) -> Result<Option<ExcludedEdges<'c>>> {
    let lists = excluded.iter().filter(|list| list.edge_type == edge_type);
    let keys = |list: &Exclusion<'c>| {
        let [neighbors, edge_ids] =
            [list.neighbors, list.edge_ids].map(|ids| ids.map(|ids| call.input(ids)).transpose());
        Ok(EdgeKeys { nodes: call.input(list.nodes)?, neighbors: neighbors?, edge_ids: edge_ids? })
    };
    let lists: Vec<_> = lists.map(keys).collect::<Result<_>>()?;
    let make = || ExcludedEdges::new(call, source.nodes().ends(call, edge_type)?, &lists);
    (!lists.is_empty()).then(make).transpose()
}

/// The inputs one after another, which are copied only if there are several.
pub(super) fn one_span<'a, T: Pod>(
    call: &'a Call,
    inputs: impl Iterator<Item = Input<'a, T>>,
) -> Result<Span<'a, T>> {
    match Vec::from_iter(inputs)[..] {
        [only] => call.input(only),
        ref several => call.joined(several).map(SpanMut::into_span),
    }
}

/// Cuts the index of each type's seeds into one for each list.
pub(super) fn by_list<T: Pod>(
    stream: &Stream,
    by_type: Vec<Buffer<u32>>,
    seeds: &[Seeds<T>],
) -> Result<Vec<Buffer<u32>>> {
    let mut by_type = Vec::from_iter(by_type.into_iter().map(|index| (Some(index), 0)));
    let cut = |list: &Seeds<T>| {
        let ((index, next), len) = (&mut by_type[list.node_type], list.ids.len());
        *next += len;
        match index.take_if(|index| index.len() == len) {
            Some(whole) => Ok(whole),
            None if len == 0 => Buffer::uninit(stream, 0),
            None => Buffer::joined(
                stream,
                &[index.as_ref().expect("it has these").slice(*next - len..*next)?],
            ),
        }
    };
    seeds.iter().map(cut).collect()
}
