//! One hop over one edge type.

use bytemuck::Pod;

use crate::device::{Call, SpanMut};
use crate::graph::edges::EdgeSource;
use crate::graph::neighbors::Neighbors;
use crate::graph::options::{Fanout, Negatives, Sampling};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::matrix_len;
use crate::ops::sample::{EdgeSpans, EdgeView, Frontier, HopPlan, HopRequest};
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
    let (plan, neighbors) = plan_for(source, call, nodes, sampling.request(0, edge_type, fanout))?;
    draw_all(call, plan, Some(neighbors))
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
    draw_padded(source, stream, nodes, sampling.request(0, edge_type, fanout.into()))
}

pub fn sample_negatives(
    source: &dyn EdgeSource,
    stream: &Stream,
    edge_type: usize,
    nodes: Input<u64>,
    negatives: Negatives,
    seed: u64,
) -> Result<Neighbors> {
    let _span = tracing::debug_span!("sample_negatives", nodes = nodes.len()).entered();
    draw_padded(source, stream, nodes, negatives.request(edge_type, Sampling::new(seed)))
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

/// The hop of `request` for these ids, and the dictionary of its neighbours.
fn plan_for<'a>(
    source: &'a dyn EdgeSource,
    call: &'a Call,
    nodes: Input<u64>,
    request: HopRequest,
) -> Result<(HopPlan<'a>, DictionaryView<'a>)> {
    let [rows, neighbors] = source.nodes().ends(call, request.edge_type)?;
    let frontier = Frontier::locate(call, rows, nodes)?;
    Ok((source.prepare(call, request, frontier, None)?, neighbors))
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
    let to_ids = span_of(call, &mut edge_ids)?;
    counted.draw(
        call,
        dictionary,
        EdgeSpans { edge_ids: to_ids, ..EdgeSpans::of(neighbors.span_mut(call)?) },
    )?;
    Ok(Neighbors { neighbors, counts, edge_ids })
}

/// The elements of a buffer, or none if it is absent.
pub(super) fn span_of<'a, T: Pod>(
    call: &'a Call,
    buffer: &'a mut Option<Buffer<T>>,
) -> Result<SpanMut<'a, T>> {
    buffer.as_mut().map_or(Ok(SpanMut::default()), |buffer| buffer.span_mut(call))
}

/// Samples into a row of the request's fan-out for each node.
fn draw_padded(
    source: &dyn EdgeSource,
    stream: &Stream,
    nodes: Input<u64>,
    request: HopRequest,
) -> Result<Neighbors> {
    let (call, len) = (&source.nodes().begin(stream)?, matrix_len(nodes.len(), request.fanout)?);
    let (plan, dictionary) = plan_for(source, call, nodes, request)?;
    let mut counts = Buffer::uninit(stream, nodes.len())?;
    let counted = plan.count(call, Some(counts.span_mut(call)?), call.temporary(1)?)?;

    let (mut neighbors, has_ids) = (call.temporary(len)?, request.edge_ids != 0);
    let mut edge_ids = call.temporary(if has_ids { len } else { 0 })?;
    let to = EdgeSpans { edge_ids: edge_ids.reborrow(), ..EdgeSpans::of(neighbors.reborrow()) };
    counted.draw(call, Some(dictionary), to)?;
    let pad = |values| {
        let mut matrix = Buffer::uninit(stream, len)?;
        counted.pad(call, values, request.fanout, matrix.span_mut(call)?).map(|()| matrix)
    };
    let neighbors = pad(neighbors.into_span())?;
    Ok(Neighbors {
        neighbors,
        counts,
        edge_ids: has_ids.then(|| pad(edge_ids.into_span())).transpose()?,
    })
}
