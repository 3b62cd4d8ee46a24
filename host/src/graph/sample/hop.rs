//! One hop over one edge type.

use bytemuck::Pod;

use crate::device::Call;
use crate::graph::edges::EdgeSource;
use crate::graph::neighbors::Neighbors;
use crate::graph::options::{Fanout, Sampling};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::matrix_len;
use crate::ops::sample::{EdgeView, Frontier, HopPlan};
use crate::{Buffer, Input, Result, Stream};

pub fn sample_neighbors(
    source: &dyn EdgeSource,
    stream: &Stream,
    edge_type: usize,
    nodes: Input<u64>,
    fanout: Fanout,
    sampling: Sampling,
) -> Result<Neighbors> {
    let _span = tracing::debug_span!("sample_neighbors", nodes = nodes.len()).entered();
    let call = &source.nodes().begin(stream)?;
    let dictionary = source.nodes().dictionary(call)?;
    let frontier = Frontier::new(dictionary.locate(call, call.input(nodes)?)?.into_span())?;
    let plan = source.prepare(call, sampling.request(0, edge_type, fanout), frontier)?;
    draw_all(call, plan, Some(dictionary))
}

pub fn sample_neighbors_padded(
    source: &dyn EdgeSource,
    stream: &Stream,
    edge_type: usize,
    nodes: Input<u64>,
    fanout: u32,
    sampling: Sampling,
) -> Result<Neighbors> {
    let _span = tracing::debug_span!("sample_neighbors", nodes = nodes.len()).entered();
    let (call, len) = (&source.nodes().begin(stream)?, matrix_len(nodes.len(), fanout)?);
    let dictionary = source.nodes().dictionary(call)?;
    let frontier = Frontier::new(dictionary.locate(call, call.input(nodes)?)?.into_span())?;
    let plan = source.prepare(call, sampling.request(0, edge_type, fanout.into()), frontier)?;
    let mut counts = Buffer::uninit(stream, nodes.len())?;
    let counted = plan.count(call, Some(counts.span_mut(call)?), call.temporary(1)?)?;

    let mut neighbors = call.temporary(len)?;
    let mut edge_ids = sampling.wants_edge_ids().then(|| call.temporary(len)).transpose()?;
    let to_ids = edge_ids.as_mut().map(|ids| ids.reborrow());
    counted.draw(call, Some(dictionary), neighbors.reborrow(), to_ids)?;
    let pad = |values| {
        let mut matrix = Buffer::uninit(stream, len)?;
        counted.pad(call, values, fanout, matrix.span_mut(call)?).map(|()| matrix)
    };
    let neighbors = pad(neighbors.into_span())?;
    Ok(Neighbors {
        neighbors,
        counts,
        edge_ids: edge_ids.map(|ids| pad(ids.into_span())).transpose()?,
    })
}

/// Samples the neighbours of a single vertex that is joined to the whole node list.
pub fn sample_nodes(
    source: &dyn EdgeSource,
    stream: &Stream,
    count: usize,
    seed: u64,
) -> Result<Buffer<u64>> {
    let _span = tracing::debug_span!("sample_nodes", count).entered();
    let (call, ids) = (&source.nodes().begin(stream)?, source.nodes().list(0, usize::MAX)?);
    if ids.is_empty() {
        return Buffer::zeroed(stream, 0);
    }
    let offsets = [0, ids.len() as u64];
    let edges =
        EdgeView::unchecked(call.joined(&[(&offsets).into()])?.into_span(), call.input(ids)?)?;
    let request = Sampling::new(seed).request(0, 0, Fanout::Count(count.min(ids.len()) as u32));
    Ok(draw_all(call, HopPlan::new(edges, request, Frontier::first_vertex())?, None)?.neighbors)
}

/// Samples into buffers of the exact size, for which it waits. Neighbours are returned as they are
/// stored, or as their ids in `dictionary`.
pub fn draw_all<T: Pod>(
    call: &Call,
    plan: HopPlan,
    dictionary: Option<DictionaryView>,
) -> Result<Neighbors<T>> {
    let (stream, (_, request, frontier)) = (call.stream(), plan.inputs());
    let mut counts = Buffer::uninit(stream, frontier.len())?;
    let mut counted = plan.count(call, Some(counts.span_mut(call)?), call.temporary(1)?)?;
    let len = counted.wait_for_total(call)?;
    let mut neighbors = Buffer::uninit(stream, len)?;
    let mut edge_ids = (request.edge_ids != 0).then(|| Buffer::uninit(stream, len)).transpose()?;
    let to_ids = edge_ids.as_mut().map(|ids| ids.span_mut(call)).transpose()?;
    counted.draw(call, dictionary, neighbors.span_mut(call)?, to_ids)?;
    Ok(Neighbors { neighbors, counts, edge_ids })
}
