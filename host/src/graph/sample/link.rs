//! Batches for link prediction.

use super::mini_batch::typed_batch_excluding;
use super::results::TypedBatch;
use super::reverse::{mirrors, reverse_types, runs_back};
use crate::error::ensure_len;
use crate::graph::edges::EdgeSource;
use crate::graph::host::of_type;
use crate::graph::options::{Hop, Sampling};
use crate::graph::seeds::{Exclude, Exclusion, LinkSeeds, Seeds};
use crate::ops::limits::matrix_len;
use crate::ops::sample::{EdgeSpans, Frontier};
use crate::{Buffer, Error, Input, Result, Stream};

/// Links, their negatives, and the neighbourhood of all their nodes, on the device.
#[derive(Debug)]
#[non_exhaustive]
pub struct LinkBatch {
    /// The neighbourhood. Its `index` is empty.
    pub batch: TypedBatch,
    /// The call's links.
    pub positives: LinkIndex,
    /// The negatives, link after link. Each has its link's node, and another neighbour. A link has
    /// its full number, or none if its node is joined to every candidate.
    pub negatives: LinkIndex,
}

/// Pairs of nodes of a [`LinkBatch`].
#[derive(Debug)]
#[non_exhaustive]
pub struct LinkIndex {
    /// The index of each pair's node among the batch's nodes of the edge type's node type.
    pub nodes: Buffer<u32>,
    /// That of its neighbour, among those of the neighbour type.
    pub neighbors: Buffer<u32>,
}

pub fn link_batch(
    source: &dyn EdgeSource,
    stream: &Stream,
    links: LinkSeeds<'_>,
    hops: &[Hop],
    sampling: Sampling,
) -> Result<LinkBatch> {
    let LinkSeeds { edge_type, nodes, neighbors, times, negatives, .. } = links;
    let (call, len) = (&source.nodes().begin(stream)?, nodes.len());
    let _span = tracing::debug_span!("link_batch", links = len).entered();
    let own = of_type(source.nodes().schema().edge_types(), edge_type)?;
    let (excluded, request) = (exclusions(source, links)?, negatives.request(edge_type, sampling));
    matrix_len(len, request.fanout)?;

    let mut drawn = None;
    if request.fanout > 0 {
        let [rows, dictionary] = source.nodes().ends(call, edge_type)?;
        let rows = Frontier::locate(call, rows, nodes)?;
        let rows = rows.with_partners(call, dictionary, call.input(neighbors)?)?;
        let plan = source.prepare(call, request, rows, None)?;
        drawn = Some((plan.count(call, None, call.temporary(1)?)?, dictionary));
    }
    let total = drawn.as_mut().map_or(Ok(0), |(counted, _)| counted.wait_for_total(call))?;
    let (mut others, mut cutoffs) =
        (Buffer::uninit(stream, total)?, Buffer::uninit(stream, times.map_or(0, |_| total))?);
    if let Some((counted, dictionary)) = &drawn {
        counted.draw::<_, u64>(call, Some(*dictionary), EdgeSpans::of(others.span_mut(call)?))?;
        if let Some(times) = times {
            counted.spread(call, call.input(times)?, cutoffs.span_mut(call)?)?;
        }
    }

    let seeds = [
        Seeds { node_type: own.node_type, ids: nodes, cutoffs: times },
        Seeds { node_type: own.neighbor_type, ids: neighbors, cutoffs: times },
        Seeds {
            node_type: own.neighbor_type,
            ids: (&others).into(),
            cutoffs: times.map(|_| Input::from(&cutoffs)),
        },
    ];
    let mut batch = typed_batch_excluding(source, stream, &seeds, hops, &excluded, sampling)?;
    let [nodes, neighbors, others] =
        std::mem::take(&mut batch.index).try_into().expect("one for each list");
    let mut negatives = LinkIndex { nodes: Buffer::uninit(stream, total)?, neighbors: others };
    if let Some((counted, _)) = &drawn {
        counted.spread(call, nodes.span(call)?, negatives.nodes.span_mut(call)?)?;
    }
    Ok(LinkBatch { batch, positives: LinkIndex { nodes, neighbors }, negatives })
}

/// Checks the links' types and lengths, and lists the edges that a batch of them leaves out.
pub(super) fn exclusions<'a>(
    source: &dyn EdgeSource,
    links: LinkSeeds<'a>,
) -> Result<Vec<Exclusion<'a>>> {
    let LinkSeeds { edge_type, nodes, neighbors, edge_ids, times, exclude, .. } = links;
    let (bounds, len) = (source.bounds(), nodes.len());
    of_type(bounds, edge_type)?;
    ensure_len("the list of the links' neighbours", neighbors.len(), len)?;
    ensure_len("the list of the links' edge ids", edge_ids.map_or(len, |all| all.len()), len)?;
    ensure_len("the list of the links' times", times.map_or(len, |all| all.len()), len)?;
    let reverses = match exclude {
        Exclude::Nothing => return Ok(Vec::new()),
        Exclude::LinksAndReverses => reverse_types(source, edge_type),
        Exclude::LinksAndReversesIn(types) => types.to_vec(),
    };
    let mut all = vec![Exclusion { edge_type, nodes, neighbors: Some(neighbors), edge_ids }];
    for other in reverses {
        let name = &of_type(source.nodes().schema().edge_types(), other)?.name;
        if !runs_back(source, edge_type, other) {
            let reason =
                format!("`{name}` does not lead from the links' neighbours to their nodes");
            return Err(Error::invalid("reverse edge type", reason));
        }
        let edge_ids = edge_ids.filter(|_| bounds[other].has_edge_ids);
        all.push(Exclusion {
            edge_type: other,
            nodes: neighbors,
            neighbors: Some(nodes),
            edge_ids,
        });
        if other != edge_type && mirrors(source, other, other) {
            all.push(Exclusion { edge_type: other, nodes, neighbors: Some(neighbors), edge_ids });
        }
    }
    all.retain(|list| times.is_none() || !bounds[list.edge_type].has_times);
    Ok(all)
}
