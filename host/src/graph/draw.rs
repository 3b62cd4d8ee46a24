//! One hop over one edge type: counts each row's edges, then draws them.

use bytemuck::Zeroable;
use warpstore_kernels::Ptr;
use warpstore_kernels::fault::Faults;
use warpstore_kernels::graph::NO_SET;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::rows::{
    Adjacency, HopPlan, ListRemoteRows, MAX_DEGREE, Rows, Sink, Total,
};
use warpstore_kernels::graph::uniform::{ClaimDraws, DrawEach, DrawFew};
use warpstore_kernels::graph::weighted::{CountEligible, PickWeighted};

use super::build::offsets_of;
use super::shard::{Shards, sample_on_shards};
use super::work::{Work, batch_len, on_host, output, output_if};
use super::{Fanout, HostGraph, Method, Neighbors, Sampling, Value};
use crate::{Device, Error, Result};

/// The edges of one type, as kernels on one stream see them.
#[derive(Clone, Copy)]
pub struct Adjacent<'a> {
    pub adjacency: Adjacency,
    pub edge_type: usize,
    /// No vertex has more edges, here or elsewhere.
    pub max_degree: u32,
    /// No set of distinct vertices has more edges.
    pub max_edges: u64,
    pub has_weights: bool,
    /// Whether every weight is known to be positive and finite.
    pub all_eligible: bool,
    pub has_edge_ids: bool,
    /// Given for a caller's arrays, which nobody has checked.
    pub faults: Faults,
    /// Given if some vertices have their edges only on the CPU.
    pub elsewhere: Option<Elsewhere<'a>>,
}

#[derive(Clone, Copy)]
pub struct Elsewhere<'a> {
    /// A flag for each vertex.
    pub resident: Ptr<u8>,
    pub graph: &'a HostGraph,
    /// If given, they sample in place of the CPU. The column is the id of each vertex.
    pub shards: Option<(&'a dyn Shards, Column)>,
}

/// What to sample.
#[derive(Clone, Copy)]
pub struct Request {
    pub rows: Rows,
    /// At least the number of rows.
    pub rows_bound: usize,
    pub fanout: Fanout,
    pub sampling: Sampling,
    pub hop: usize,
}

impl Request {
    /// The first hop, for `len` vertices.
    pub fn new(vertices: Column, len: usize, fanout: Fanout, sampling: Sampling) -> Self {
        Self { rows: Rows::new(vertices, len as u32), rows_bound: len, fanout, sampling, hop: 0 }
    }
}

/// A sample that is laid out and not yet drawn.
pub struct Counted {
    pub plan: HopPlan,
    rows_bound: usize,
    weighted: bool,
    /// Whether some row may take distinct edges but not all.
    selects: bool,
}

impl Adjacent<'_> {
    /// Valid rows without weights or edge ids.
    pub fn plain(offsets: Column, values: Column, rows: usize, len: usize) -> Self {
        let (vertices, edges) = (rows as u64, len as u64);
        Self {
            adjacency: Adjacency {
                offsets,
                neighbors: values,
                edges,
                vertices,
                ..Zeroable::zeroed()
            },
            edge_type: 0,
            max_degree: edges.min(MAX_DEGREE.into()) as u32,
            max_edges: edges,
            has_weights: false,
            all_eligible: true,
            has_edge_ids: false,
            faults: Zeroable::zeroed(),
            elsewhere: None,
        }
    }

    /// Fails if `sampling` needs an array that these edges lack.
    pub fn check(&self, sampling: Sampling) -> Result<()> {
        let lacking = if sampling.method == Method::Weighted && !self.has_weights {
            "weights"
        } else if sampling.edge_ids && !self.has_edge_ids {
            "edge ids"
        } else {
            return Ok(());
        };
        Err(Error::invalid("sampling", format!("edge type {} has no {lacking}", self.edge_type)))
    }

    /// The most edges that `rows` distinct vertices get.
    pub fn bound(&self, rows: usize, fanout: Fanout, sampling: Sampling) -> u64 {
        let (each, replace) = self.per_row(fanout, sampling);
        (rows as u64 * u64::from(each)).min(if replace { u64::MAX } else { self.max_edges })
    }

    /// The most edges that one row gets, and whether they may repeat.
    fn per_row(&self, fanout: Fanout, sampling: Sampling) -> (u32, bool) {
        match fanout {
            Fanout::Count(count) if sampling.method == Method::WithReplacement => (count, true),
            Fanout::Count(count) => (count.min(self.max_degree), false),
            Fanout::All => (self.max_degree, false),
        }
    }

    /// Writes each row's count to `counts` and their wrapping sum to `total`.
    ///
    /// # Safety
    /// `self`, the rows, `counts` if given, and `total` must be valid on the stream of `work`
    /// until the sample is drawn.
    pub unsafe fn count(
        &self,
        work: &mut Work,
        request: Request,
        counts: Column,
        total: Ptr<u32>,
    ) -> Result<Counted> {
        let Request { rows, rows_bound, sampling, .. } = request;
        self.check(sampling)?;
        let (fanout, replace) = self.per_row(request.fanout, sampling);
        let weighted = sampling.method == Method::Weighted;
        let mut plan = HopPlan {
            adjacency: self.adjacency,
            rows,
            remote_rows: Zeroable::zeroed(),
            remote_index: Ptr::NULL,
            eligible: Ptr::NULL,
            row_edges: work.temporary(rows_bound)?,
            starts: work.temporary(rows_bound + 1)?,
            counts,
            total,
            faults: self.faults,
            random: sampling.random(request.hop, self.edge_type),
            fanout,
            replace,
        };
        // SAFETY: the caller's contract; each temporary has an element for each row.
        unsafe {
            if let Some(shards) = self.elsewhere.and_then(|elsewhere| elsewhere.shards) {
                sample_on_shards(work, shards, self.edge_type, request, &mut plan)?;
            } else if let Some(elsewhere) = self.elsewhere.filter(|_| sampling.fallback) {
                self.sample_guests(work, elsewhere, request, &mut plan)?;
            }
            if weighted && !self.all_eligible {
                plan.eligible = work.temporary(rows_bound)?;
                work.stream.launch(CountEligible { plan }, 32 * rows_bound)?;
            }
            work.sum(plan, rows_bound)?;
        }
        Ok(Counted { plan, rows_bound, weighted, selects: !replace && fanout < self.max_degree })
    }

    /// Samples into buffers of the exact size, for which it waits. `names` is as in [`Sink`].
    ///
    /// # Safety
    /// As for [`count`](Adjacent::count). The bound of the rows must be their number.
    pub unsafe fn collect<T: Value>(
        &self,
        work: &mut Work,
        request: Request,
        names: Column,
    ) -> Result<Neighbors<T>> {
        let stream = work.stream;
        let ((counts, to_counts), total) =
            (output(stream, request.rows_bound)?, work.temporary(1)?);
        // SAFETY: the caller's contract; the outputs have the counted size.
        unsafe {
            let counted = self.count(work, request, Column::of(to_counts), total)?;
            let edges = counted.wait_for_total(work)?;
            let (neighbors, to) = output(stream, edges)?;
            let (edge_ids, to_ids) = output_if(request.sampling.edge_ids, stream, edges)?;
            let (to, to_ids) = (Column::of(to), Column::of(to_ids));
            counted.draw(
                work,
                Sink { neighbors: to, ids: names, edge_ids: to_ids, ..Sink::zeroed() },
                edges,
            )?;
            Ok(Neighbors { neighbors, counts, edge_ids })
        }
    }

    /// Samples the rows that the device lacks on the CPU, with the draws that it would have made.
    unsafe fn sample_guests(
        &self,
        work: &mut Work,
        Elsewhere { resident, graph, .. }: Elsewhere,
        request: Request,
        plan: &mut HopPlan,
    ) -> Result<()> {
        let Request { rows, rows_bound, .. } = request;
        let (remote_index, list) = (work.temporary(rows_bound)?, work.temporary(rows_bound)?);
        let (len, vertices) = (work.zeros(1)?.cast(), self.adjacency.vertices);
        // SAFETY: the list has room for every row, and `len` counts its entries.
        let guests = unsafe {
            let kernel = ListRemoteRows { rows, resident, vertices, remote_index, list, len };
            work.stream.launch(kernel, rows_bound)?;
            let mut guests = vec![[0; 2]; work.fetch(len)? as usize];
            work.stream.download(list, &mut guests)?;
            guests
        };
        if guests.is_empty() {
            return Ok(());
        }
        let _span = tracing::debug_span!("sample_on_cpu", nodes = guests.len()).entered();
        let (vertices, positions): (Vec<u32>, Vec<u32>) =
            guests.iter().map(|&[v, p]| (v, p)).unzip();
        let rows = Rows::new(Column::of(on_host(&vertices)), guests.len() as u32);
        let rows = Rows { positions: on_host(&positions), ..rows };
        let request = Request { rows, rows_bound: guests.len(), ..request };
        let cpu = Device::cpu().stream()?;
        // SAFETY: the graph and both lists are host memory that outlives the call.
        let sample: Neighbors<u64> = unsafe {
            graph.adjacent(self.edge_type).collect(
                &mut Work::new(&cpu)?,
                request,
                Column::IDENTITY,
            )?
        };
        let offsets = offsets_of(sample.counts.to_vec(&cpu)?.iter().map(|&count| count as u64));
        let mut upload = |values: Vec<u64>| work.joined(&[(&values).into()]).map(Column::of);
        plan.remote_index = remote_index;
        plan.remote_rows = Adjacency {
            offsets: upload(offsets)?,
            neighbors: upload(sample.neighbors.to_vec(&cpu)?)?,
            edge_ids: sample
                .edge_ids
                .map_or(Ok(Column::IDENTITY), |ids| upload(ids.to_vec(&cpu)?))?,
            weights: Ptr::NULL,
            edges: sample.neighbors.len() as u64,
            vertices: guests.len() as u64,
        };
        Ok(())
    }
}

impl Counted {
    /// The number of edges, unless it is past the limit of a call.
    ///
    /// # Safety
    /// `work` must be the one that counted.
    pub unsafe fn wait_for_total(&self, work: &mut Work) -> Result<usize> {
        let kernel =
            Total { rows: self.plan.rows, row_edges: self.plan.row_edges, total: work.zeros(1)? };
        // SAFETY: counting wrote a span for each row.
        let total = unsafe {
            work.stream.launch(kernel, self.rows_bound)?;
            work.fetch(kernel.total)? as usize
        };
        batch_len("the number of sampled edges", total).map(|_| total)
    }

    /// Writes the edges.
    ///
    /// # Safety
    /// `work` must be the one that counted. There must be at most `bound` edges, which is at most
    /// [`MAX_BATCH`](crate::MAX_BATCH), and `sink` must have room for them.
    pub unsafe fn draw(&self, work: &mut Work, sink: Sink, bound: usize) -> Result<()> {
        let (plan, stream) = (self.plan, work.stream);
        if bound == 0 {
            return Ok(());
        }
        let (mut claimed, mut picks) =
            (ClaimDraws { plan, set: NO_SET, cells: Ptr::NULL }, Ptr::NULL);
        // SAFETY: the caller's contract; each temporary has an element for each edge.
        unsafe {
            if self.weighted {
                picks = work.temporary(bound)?;
                stream.launch(PickWeighted { plan, picks }, self.rows_bound)?;
            } else if plan.fanout <= DrawFew::MAX_FANOUT && plan.remote_index.is_null() {
                return stream.launch(DrawFew { plan, sink }, self.rows_bound);
            } else if self.selects {
                claimed = ClaimDraws { plan, set: work.set(bound)?, cells: work.temporary(bound)? };
                stream.launch(claimed, bound)?;
            }
            stream.launch(DrawEach { claimed, picks, sink }, bound)
        }
    }
}
