//! Samples and relabels hop after hop.
//!
//! The sizes stay on the device and every buffer is sized by its bound, so the host queues all
//! the hops and then waits once.

use bytemuck::Pod;

use super::arguments::{by_list, check, excluded_of, one_span};
use super::hop::span_of;
use super::queued::{Queued, Sample};
use super::results::{TypedBatch, TypedEdges};
use crate::device::{Call, SpanMut};
use crate::graph::edges::EdgeSource;
use crate::graph::schema::EdgeType;
use crate::graph::seeds::{Exclusion, Seeds};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::batch_len;
use crate::ops::sample::{
    BatchLabels, BatchLimits, EdgeSpans, ExcludedEdges, Frontier, HopRequest, MarkTable, SeedSpans,
    Then,
};
use crate::{Buffer, MAX_BATCH, Result, Stream};

/// Rather than allocate for a higher bound on its edges, a hop waits for their true number.
const MAX_UNSEEN_EDGES: u64 = 1 << 27;
/// Nodes with cut-offs are not bounded by the graph, and a hash set must be cleared for their whole
/// bound. If that is higher, every sample waits for its true size.
const MAX_UNSEEN_TIMED_NODES: usize = 1 << 24;

/// What a call samples.
pub(super) struct Hops<'a> {
    pub source: &'a dyn EdgeSource,
    /// For each hop, a request for each edge type that its block has.
    pub requests: Vec<Vec<HopRequest>>,
    pub rows: Rows,
    pub excluded: &'a [Exclusion<'a>],
}

/// Which nodes a hop samples for.
#[derive(Clone, Copy)]
pub(super) enum Rows {
    AllNodes,
    NewNodes,
}

/// A batch that is being queued.
struct Drawing<'a, 's> {
    call: &'a Call<'s>,
    /// For each node type.
    labels: Vec<BatchLabels<'a>>,
    /// For each edge type.
    excluded: Vec<Option<ExcludedEdges<'a>>>,
    /// The counts that are not handed out yet.
    counts: SpanMut<'a, u32>,
    /// A sample with a higher bound waits for its size.
    max_unseen_edges: u64,
}

impl Hops<'_> {
    pub fn sample<T: Pod>(&self, stream: &Stream, seeds: &[Seeds<T>]) -> Result<TypedBatch<T>> {
        let (nodes, hops) = (seeds.iter().map(|list| list.ids.len()).sum(), self.requests.len());
        let _span = tracing::debug_span!("mini_batch", nodes, hops).entered();
        batch_len("the number of nodes", nodes)?;
        // The call ends before the wait, so that its temporaries are freed while the device works.
        self.source.nodes().with_marks(|marks| self.queue(stream, marks, seeds))?.wait(stream)
    }

    fn queue<T: Pod>(
        &self,
        stream: &Stream,
        marks: &mut [MarkTable],
        seeds: &[Seeds<T>],
    ) -> Result<Queued<T>> {
        let call = &self.source.nodes().begin(stream)?;
        for &request in self.requests.iter().flatten().filter(|request| request.fanout > 0) {
            self.source.bounds()[request.edge_type].check(request)?;
        }
        let is_timed = check(self.source, self.excluded, seeds)?;
        let of_type = |node_type| seeds.iter().filter(move |list| list.node_type == node_type);
        let lengths = Vec::from_iter(
            (0..marks.len()).map(|own| of_type(own).map(|list| list.ids.len()).sum()),
        );
        let dictionaries = (0..marks.len()).map(|own| self.source.nodes().dictionary(call, own));
        let dictionaries: Vec<_> = dictionaries.collect::<Result<_>>()?;
        let (mut limits, mut max_unseen_edges) =
            (self.limits(&dictionaries, &lengths, is_timed), MAX_UNSEEN_EDGES);
        if is_timed && limits.iter().map(|own| own.nodes).sum::<usize>() > MAX_UNSEEN_TIMED_NODES {
            limits.iter_mut().zip(&lengths).for_each(|(own, &seeds)| own.nodes = seeds);
            max_unseen_edges = 0;
        }

        let mut index: Vec<_> =
            lengths.iter().map(|&len| Buffer::uninit(stream, len)).collect::<Result<_>>()?;
        let mut counts =
            Buffer::uninit(stream, marks.len() + 2 * self.requests.iter().flatten().count())?;
        let (mut labels, mut unused) = (Vec::new(), counts.span_mut(call)?);
        let all_cutoffs = one_span(call, seeds.iter().flat_map(|list| list.cutoffs))?;
        for (own, (marks, index)) in marks.iter_mut().zip(&mut index).enumerate() {
            let cutoffs = || one_span(call, of_type(own).flat_map(|list| list.cutoffs));
            let seeds = SeedSpans {
                ids: one_span(call, of_type(own).map(|list| list.ids))?,
                cutoffs: is_timed.then(cutoffs).transpose()?,
                all_cutoffs,
                index: index.span_mut(call)?,
                count: unused.take(lengths[own].min(1)),
            };
            labels.push(BatchLabels::new(call, marks, dictionaries[own], limits[own], seeds)?);
        }
        let excluded = (0..self.source.bounds().len())
            .map(|own| excluded_of(self.source, self.excluded, call, own));
        let mut drawing = Drawing {
            call,
            labels,
            excluded: excluded.collect::<Result<_>>()?,
            counts: unused,
            max_unseen_edges,
        };
        let samples = (0..self.requests.len()).map(|hop| self.draw_hop(&mut drawing, hop));
        let samples = samples.collect::<Result<_>>()?;

        let bound = drawing.labels.iter().map(BatchLabels::bound).sum();
        let mut nodes = Buffer::uninit(stream, bound)?;
        let mut cutoffs = is_timed.then(|| Buffer::uninit(stream, bound)).transpose()?;
        BatchLabels::write_ids(
            call,
            &drawing.labels,
            nodes.span_mut(call)?,
            span_of(call, &mut cutoffs)?,
        )?;
        let unused = drawing.counts.len();
        counts.truncate(counts.len() - unused);
        let (index, has_seeds) =
            (by_list(stream, index, seeds)?, lengths.iter().map(|&len| len > 0).collect());
        Ok(Queued { nodes, cutoffs, index, has_seeds, samples, counts })
    }

    fn draw_hop<'a, T: Pod>(
        &'a self,
        drawing: &mut Drawing<'a, '_>,
        hop: usize,
    ) -> Result<Vec<Sample<T>>> {
        let frontiers = Vec::from_iter(drawing.labels.iter_mut().map(|labels| match self.rows {
            Rows::AllNodes => labels.all_nodes(),
            Rows::NewNodes => labels.new_nodes(),
        }));
        let requests = &self.requests[hop];
        let sample = |(at, &request): (usize, &HopRequest)| {
            let (own, bounds) = (self.edge_type(request), self.source.bounds()[request.edge_type]);
            let frontier = frontiers[own.node_type];
            if bounds.of_rows(frontier.bound(), frontier.is_distinct(), request) == 0 {
                let edges = edge_buffers(drawing.call.stream(), own, 0, request)?;
                return Ok(Sample { edges, is_drawn: false });
            }
            let adds_more =
                |&later: &HopRequest| self.edge_type(later).neighbor_type == own.neighbor_type;
            let is_last =
                hop + 1 == self.requests.len() && !requests[at + 1..].iter().any(adds_more);
            let then = if is_last { Then::End } else { Then::More };
            Ok(Sample { edges: self.draw(drawing, request, frontier, then)?, is_drawn: true })
        };
        requests.iter().enumerate().map(sample).collect()
    }

    /// Adds one sample to a batch.
    fn draw<'a, T: Pod>(
        &'a self,
        drawing: &mut Drawing<'a, '_>,
        request: HopRequest,
        frontier: Frontier<'a>,
        then: Then,
    ) -> Result<TypedEdges<T>> {
        let (call, own) = (drawing.call, self.edge_type(request));
        let plan = self.source.prepare(
            call,
            request,
            frontier,
            drawing.excluded[request.edge_type].as_ref(),
        )?;
        let mut counted = plan.count(call, None, drawing.counts.take(1))?;
        if counted.bound() > drawing.max_unseen_edges {
            counted.wait_for_total(call)?;
        }
        let mut edges = edge_buffers(call.stream(), own, counted.bound() as usize, request)?;
        let to = EdgeSpans {
            neighbors: edges.src.span_mut(call)?,
            edge_ids: span_of(call, &mut edges.edge_ids)?,
            times: span_of(call, &mut edges.times)?,
        };
        let (to, count) = ((to, edges.dst.span_mut(call)?), drawing.counts.take(1));
        drawing.labels[own.neighbor_type].add(call, &counted, frontier, to, count, then)?;
        Ok(edges)
    }

    fn edge_type(&self, request: HopRequest) -> &EdgeType {
        &self.source.nodes().schema().edge_types()[request.edge_type]
    }

    /// The limits of each node type, which has this dictionary and this many seeds.
    fn limits(
        &self,
        dictionaries: &[DictionaryView],
        seeds: &[usize],
        is_timed: bool,
    ) -> Vec<BatchLimits> {
        let mut limits =
            Vec::from_iter(seeds.iter().map(|&len| BatchLimits { nodes: len, positions: len }));
        for requests in &self.requests {
            let before = limits.clone();
            for &request in requests {
                let EdgeType { node_type, neighbor_type: to, .. } = *self.edge_type(request);
                let edges = self.source.bounds()[request.edge_type].of_rows(
                    before[node_type].nodes,
                    !is_timed,
                    request,
                );
                let edges = edges.min(MAX_BATCH as u64) as usize;
                let most = if is_timed { MAX_BATCH } else { dictionaries[to].len() + seeds[to] };
                limits[to].nodes = (limits[to].nodes + edges).min(most);
                limits[to].positions = limits[to].positions.max(edges);
            }
        }
        limits
    }
}

fn edge_buffers<T: Pod>(
    stream: &Stream,
    own: &EdgeType,
    len: usize,
    request: HopRequest,
) -> Result<TypedEdges<T>> {
    Ok(TypedEdges {
        src_type: own.neighbor_type,
        dst_type: own.node_type,
        src: Buffer::uninit(stream, len)?,
        dst: Buffer::uninit(stream, len)?,
        edge_ids: (request.edge_ids != 0).then(|| Buffer::uninit(stream, len)).transpose()?,
        times: (request.times != 0).then(|| Buffer::uninit(stream, len)).transpose()?,
    })
}
