//! Samples and relabels hop after hop.
//!
//! The sizes stay on the device and every buffer is sized by its bound, so the host queues all
//! the hops and then waits once.

use bytemuck::Pod;

use super::results::{Block, Edges, KHop, MiniBatch};
use crate::device::{Call, SpanMut};
use crate::error::ensure_len;
use crate::graph::edges::EdgeSource;
use crate::graph::host::of_type;
use crate::graph::options::{Excluded, Fanout, Hop, Sampling};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::batch_len;
use crate::ops::sample::{
    BatchLabels, BatchLimits, EdgeSpans, ExcludedEdges, HopPlan, HopRequest, MarkTable, Then,
};
use crate::{Buffer, Error, Input, MAX_BATCH, Result, Stream};

/// Rather than allocate for a higher bound on its edges, a hop waits for their true number.
const MAX_UNSEEN_EDGES: u64 = 1 << 27;

/// What a call samples.
struct Hops<'a> {
    source: &'a dyn EdgeSource,
    /// For each hop, a request for each edge type that its block has.
    requests: Vec<Vec<HopRequest>>,
    rows: Rows,
    excluded: &'a [Excluded<'a>],
}

/// Which nodes a hop samples for.
#[derive(Clone, Copy)]
enum Rows {
    AllNodes,
    NewNodes,
}

/// A batch whose work is queued. Its buffers are as long as their bounds.
struct Queued<T> {
    nodes: Buffer<T>,
    index: Buffer<u32>,
    /// For each hop and edge type.
    samples: Vec<Vec<Sample<T>>>,
    /// The number of distinct seeds, and then of the edges and the nodes after each drawn sample.
    counts: Buffer<u32>,
}

struct Sample<T> {
    edges: Edges<T>,
    /// False if the bounds allow no edge, so that nothing was launched or counted.
    is_drawn: bool,
}

pub fn mini_batch(
    source: &dyn EdgeSource,
    stream: &Stream,
    nodes: Input<u64>,
    hops: &[Hop],
    sampling: Sampling,
) -> Result<MiniBatch> {
    mini_batch_excluding(source, stream, nodes, hops, &[], sampling)
}

pub fn mini_batch_excluding(
    source: &dyn EdgeSource,
    stream: &Stream,
    nodes: Input<u64>,
    hops: &[Hop],
    excluded: &[Excluded<'_>],
    sampling: Sampling,
) -> Result<MiniBatch> {
    let requests = hops.iter().enumerate().map(|(number, hop)| {
        let fanouts = hop.fanouts(source.bounds().len())?.into_iter().enumerate();
        Ok(fanouts.map(|(edge_type, fanout)| sampling.request(number, edge_type, fanout)).collect())
    });
    let requests = requests.collect::<Result<_>>()?;
    Hops { source, requests, rows: Rows::AllNodes, excluded }.sample(stream, nodes)
}

pub fn k_hop<T: Pod>(
    source: &dyn EdgeSource,
    stream: &Stream,
    edge_type: usize,
    nodes: Input<T>,
    fanouts: &[Fanout],
    sampling: Sampling,
) -> Result<KHop<T>> {
    of_type(source.bounds(), edge_type)?;
    let request = |(hop, &fanout)| vec![sampling.request(hop, edge_type, fanout)];
    let requests = fanouts.iter().enumerate().map(request).collect();
    let MiniBatch { nodes, index, blocks } =
        Hops { source, requests, rows: Rows::NewNodes, excluded: &[] }.sample(stream, nodes)?;
    let all = || blocks.iter().flat_map(|block| &block.edges);
    let ids: Vec<Input<T>> = all().flat_map(|edges| &edges.edge_ids).map(Input::from).collect();
    let edges = Edges {
        src: Buffer::joined(stream, &Vec::from_iter(all().map(|edges| (&edges.src).into())))?,
        dst: Buffer::joined(stream, &Vec::from_iter(all().map(|edges| (&edges.dst).into())))?,
        edge_ids: sampling.wants_edge_ids().then(|| Buffer::joined(stream, &ids)).transpose()?,
    };
    Ok(KHop { nodes, index, edges })
}

impl Hops<'_> {
    fn sample<T: Pod>(&self, stream: &Stream, seeds: Input<T>) -> Result<MiniBatch<T>> {
        let (nodes, hops) = (seeds.len(), self.requests.len());
        let _span = tracing::debug_span!("mini_batch", nodes, hops).entered();
        // The call ends before the wait, so that its temporaries are freed while the device works.
        self.source.nodes().with_marks(|marks| self.queue(stream, marks, seeds))?.wait(stream)
    }

    fn queue<T: Pod>(
        &self,
        stream: &Stream,
        marks: &mut MarkTable,
        seeds: Input<T>,
    ) -> Result<Queued<T>> {
        let (call, bounds) = (&self.source.nodes().begin(stream)?, self.source.bounds());
        batch_len("the number of nodes", seeds.len())?;
        self.check()?;
        let (dictionary, seeds) = (self.source.nodes().dictionary(call)?, call.input(seeds)?);
        let mut index = Buffer::uninit(stream, seeds.len())?;
        let mut counts = Buffer::uninit(stream, 1 + 2 * self.requests.iter().flatten().count())?;
        let (mut unused, limits) = (counts.span_mut(call)?, self.limits(dictionary, seeds.len()));
        let (to_index, count) = (index.span_mut(call)?, unused.take(1));
        let mut labels = BatchLabels::new(call, marks, dictionary, limits, seeds, to_index, count)?;
        let excluded = (0..bounds.len()).map(|of_type| self.excluded(call, dictionary, of_type));
        let excluded: Vec<_> = excluded.collect::<Result<_>>()?;

        let mut samples = Vec::new();
        for (hop, requests) in self.requests.iter().enumerate() {
            let frontier = match self.rows {
                Rows::AllNodes => labels.all_nodes(),
                Rows::NewNodes => labels.new_nodes(),
            };
            let sample = |(at, &request): (usize, &HopRequest)| {
                if bounds[request.edge_type].of_distinct(frontier.bound(), request) == 0 {
                    let edges = edge_buffers(stream, 0, request)?;
                    return Ok(Sample { edges, is_drawn: false });
                }
                let is_last = hop + 1 == self.requests.len() && at + 1 == requests.len();
                let then = if is_last { Then::End } else { Then::More };
                let plan = self.source.prepare(call, request, frontier)?;
                let (excluded, counts) = (excluded[request.edge_type], unused.take(2));
                let edges = draw(call, &mut labels, plan, excluded, counts, then)?;
                Ok(Sample { edges, is_drawn: true })
            };
            samples.push(requests.iter().enumerate().map(sample).collect::<Result<_>>()?);
        }
        let mut nodes = Buffer::uninit(stream, labels.bound())?;
        labels.write_ids(call, nodes.span_mut(call)?)?;
        let unused = unused.len();
        counts.truncate(counts.len() - unused);
        Ok(Queued { nodes, index, samples, counts })
    }

    fn check(&self) -> Result<()> {
        let bounds = self.source.bounds();
        for &request in self.requests.iter().flatten().filter(|request| request.fanout > 0) {
            bounds[request.edge_type].check(request)?;
        }
        self.excluded.iter().try_for_each(|Excluded { edge_type, nodes, neighbors }| {
            if *edge_type >= bounds.len() {
                let reason =
                    format!("their type is {edge_type}, but the graph has {}", bounds.len());
                return Err(Error::invalid("excluded edges", reason));
            }
            ensure_len("the list of excluded neighbours", neighbors.len(), nodes.len())
        })
    }

    fn limits(&self, dictionary: DictionaryView, seeds: usize) -> BatchLimits {
        let (mut nodes, mut positions) = (seeds, seeds);
        for requests in &self.requests {
            let rows = nodes;
            for &request in requests {
                let edges = self.source.bounds()[request.edge_type].of_distinct(rows, request);
                let edges = edges.min(MAX_BATCH as u64) as usize;
                nodes = (nodes + edges).min(dictionary.len() + seeds);
                positions = positions.max(edges);
            }
        }
        BatchLimits { nodes, positions }
    }

    /// The excluded edges of one type, if there are any.
    fn excluded<'c>(
        &self,
        call: &'c Call,
        dictionary: DictionaryView,
        edge_type: usize,
    ) -> Result<Option<ExcludedEdges<'c>>> {
        let lists = || self.excluded.iter().filter(|list| list.edge_type == edge_type);
        let len = lists().map(|list| list.nodes.len()).sum();
        if batch_len("the number of excluded edges", len)? == 0 {
            return Ok(None);
        }
        let nodes = call.joined(&Vec::from_iter(lists().map(|list| list.nodes)))?;
        let neighbors = call.joined(&Vec::from_iter(lists().map(|list| list.neighbors)))?;
        ExcludedEdges::new(call, dictionary, nodes.as_span(), neighbors.as_span()).map(Some)
    }
}

/// Adds one sample to a batch. `counts` receives the number of its edges, and then of all nodes.
fn draw<'a, T: Pod>(
    call: &Call,
    labels: &mut BatchLabels<'a>,
    plan: HopPlan,
    excluded: Option<ExcludedEdges>,
    mut counts: SpanMut<'a, u32>,
    then: Then,
) -> Result<Edges<T>> {
    let ((_, request, _), kept) = (plan.inputs(), counts.take(1));
    let (drawn, excluded) = match excluded {
        Some(excluded) => (call.temporary(1)?, Some((excluded, kept))),
        None => (kept, None),
    };
    let mut counted = plan.count(call, None, drawn)?;
    if counted.bound() > MAX_UNSEEN_EDGES {
        counted.wait_for_total(call)?;
    }
    let mut edges = edge_buffers(call.stream(), counted.bound() as usize, request)?;
    let to = EdgeSpans {
        neighbors: edges.src.span_mut(call)?,
        rows: edges.dst.span_mut(call)?,
        edge_ids: edges.edge_ids.as_mut().map(|ids| ids.span_mut(call)).transpose()?,
    };
    labels.add(call, &counted, excluded, to, counts, then)?;
    Ok(edges)
}

fn edge_buffers<T: Pod>(stream: &Stream, len: usize, request: HopRequest) -> Result<Edges<T>> {
    Ok(Edges {
        src: Buffer::uninit(stream, len)?,
        dst: Buffer::uninit(stream, len)?,
        edge_ids: (request.edge_ids != 0).then(|| Buffer::uninit(stream, len)).transpose()?,
    })
}

impl<T: Pod> Queued<T> {
    /// Waits for the counts, and cuts each buffer to its own.
    fn wait(self, stream: &Stream) -> Result<MiniBatch<T>> {
        let Self { mut nodes, index, samples, counts } = self;
        let mut counts = counts.to_vec(stream)?.into_iter();
        let mut next_count = || counts.next().expect("each drawn sample has two") as usize;
        let (mut so_far, mut blocks) = (next_count(), Vec::new());
        for samples in samples {
            let (dst_nodes, mut all) = (so_far, Vec::new());
            for Sample { mut edges, is_drawn } in samples {
                if is_drawn {
                    let len = next_count();
                    edges.src.truncate(len);
                    edges.dst.truncate(len);
                    edges.edge_ids.iter_mut().for_each(|ids| ids.truncate(len));
                    so_far = next_count();
                }
                all.push(edges);
            }
            blocks.push(Block { dst_nodes, src_nodes: so_far, edges: all });
        }
        nodes.truncate(so_far);
        Ok(MiniBatch { nodes, index, blocks })
    }
}
