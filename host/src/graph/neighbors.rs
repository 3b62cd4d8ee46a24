//! A table's single-hop operations.

use bytemuck::Zeroable;
use warpstore_kernels::graph::column::{Column, Pad};
use warpstore_kernels::graph::dictionary::Dictionary;
use warpstore_kernels::graph::rows::{Adjacency, Sink};
use warpstore_kernels::graph::walk::{Degrees, Negatives};

use super::dictionary::locate;
use super::draw::{Adjacent, Request};
use super::work::{Work, batch_len, output, output_if};
use super::{Fanout, GraphTable, Sampling};
use crate::{Buffer, Device, Input, Result, Stream};

/// The nodes that were sampled for each of a call's nodes, on the device.
#[derive(Debug)]
pub struct Neighbors<T = u64> {
    /// The samples, node after node. A call that pads gives each node the same room.
    pub neighbors: Buffer<T>,
    /// How many samples each node has.
    pub counts: Buffer<i32>,
    /// The id of each sample's edge, if asked for.
    pub edge_ids: Option<Buffer<T>>,
}

impl GraphTable {
    /// Samples neighbours for each of `nodes`, without padding. A repeated node draws anew. Waits
    /// once, for the size of the result.
    pub fn sample_neighbors<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        fanout: impl Into<Fanout>,
        sampling: Sampling,
    ) -> Result<Neighbors> {
        let nodes = nodes.into();
        let _span = tracing::debug_span!("sample_neighbors", nodes = nodes.len()).entered();
        let (dictionary, adjacent) = (self.dictionary(stream)?, self.adjacent(stream, edge_type)?);
        let work = &mut Work::new(stream)?;
        // SAFETY: both views are for this stream, and there is a vertex for each node.
        unsafe {
            let vertices = Column::of(locate(work, dictionary, nodes)?);
            adjacent.collect(
                work,
                Request::new(vertices, nodes.len(), fanout.into(), sampling),
                dictionary.ids,
            )
        }
    }

    /// As [`sample_neighbors`](GraphTable::sample_neighbors), into a row of `fanout` ids for each
    /// node that is filled up with zeros. It does not wait, unless the table is partial.
    pub fn sample_neighbors_padded<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        fanout: u32,
        sampling: Sampling,
    ) -> Result<Neighbors> {
        let nodes = nodes.into();
        let _span = tracing::debug_span!("sample_neighbors", nodes = nodes.len()).entered();
        let (dictionary, adjacent) = (self.dictionary(stream)?, self.adjacent(stream, edge_type)?);
        let (work, len) = (&mut Work::new(stream)?, cells(nodes.len(), fanout)?);
        let (neighbors, to_neighbors) = output(stream, len)?;
        let (edge_ids, to_edge_ids) = output_if(sampling.edge_ids, stream, len)?;
        let ((counts, to_counts), total) = (output(stream, nodes.len())?, work.temporary(1)?);
        let (neighbors_found, names) = (Column::of(work.temporary::<u64>(len)?), dictionary.ids);
        let mut sink = Sink { neighbors: neighbors_found, ids: names, ..Sink::zeroed() };
        if sampling.edge_ids {
            sink.edge_ids = Column::of(work.temporary::<u64>(len)?);
        }
        // SAFETY: both views are for this stream, and no node gets more than `fanout` edges.
        unsafe {
            let vertices = Column::of(locate(work, dictionary, nodes)?);
            let request = Request::new(vertices, nodes.len(), fanout.into(), sampling);
            let counted = adjacent.count(work, request, Column::of(to_counts), total)?;
            counted.draw(work, sink, len)?;
            for (values, to) in [(sink.neighbors, to_neighbors), (sink.edge_ids, to_edge_ids)] {
                let pad = Pad {
                    offsets: Column::of(counted.plan.starts),
                    values,
                    rows: Column::IDENTITY,
                    to: Column::of(to),
                    stored: nodes.len() as u32,
                    width: fanout,
                    cells: len as u32,
                };
                stream.launch(pad, if to.is_null() { 0 } else { len })?;
            }
        }
        Ok(Neighbors { neighbors, counts, edge_ids })
    }

    /// `count` distinct nodes of those on the device, or all if there are no more. Every subset is
    /// equally likely; their order is not random.
    pub fn sample_nodes(&self, stream: &Stream, count: usize, seed: u64) -> Result<Buffer<u64>> {
        let _span = tracing::debug_span!("sample_nodes", count).entered();
        self.enter(stream)?;
        let Some((ids, len)) = self.listed() else { return Buffer::zeroed(stream, 0) };
        let work = &mut Work::new(stream)?;
        let offsets = Column::of(work.joined(&[(&[0, len as u64]).into()])?);
        let everything = Adjacent::plain(offsets, Column::of(ids.read(stream)?), 1, len);
        let fanout = Fanout::Count(count.min(len) as u32);
        let request = Request::new(Column::IDENTITY, 1, fanout, Sampling::new(seed));
        // SAFETY: the one row is vertex 0, whose neighbours are the node list.
        Ok(unsafe { everything.collect(work, request, Column::IDENTITY)? }.neighbors)
    }

    /// The number of neighbours that each of `nodes` has in the whole graph.
    pub fn degrees<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
    ) -> Result<Buffer<u32>> {
        let compute = |stream: &Stream, Whole { dictionary, adjacency, .. }, nodes: Input<u64>| {
            let len = batch_len("the number of nodes", nodes.len())?;
            let (staged, (result, degrees)) = (nodes.stage(stream)?, output(stream, nodes.len())?);
            let kernel = Degrees { dictionary, adjacency, nodes: staged.ptr, degrees, len };
            // SAFETY: the views are for this stream, and both arrays have `len` elements.
            unsafe { stream.launch(kernel, nodes.len())? };
            Ok(result)
        };
        self.on_whole_graph(stream, edge_type, nodes.into(), compute, |degrees, cpu| {
            Buffer::from_slice(stream, &degrees.to_vec(cpu)?)
        })
    }

    /// For each of `nodes`, a row of `count` independent uniform draws from the nodes of the whole
    /// graph that are neither itself nor its neighbours.
    ///
    /// A node stops early after 256 rejected draws in a row, which takes one that is joined to
    /// nearly all others. Its row is then filled up with zeros.
    pub fn sample_negatives<'a>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: impl Into<Input<'a, u64>>,
        count: u32,
        seed: u64,
    ) -> Result<Neighbors> {
        let _span = tracing::debug_span!("sample_negatives", count).entered();
        let compute = |stream: &Stream, whole: Whole, nodes: Input<u64>| {
            let mut neighbors = Buffer::zeroed(stream, cells(nodes.len(), count)?)?;
            let (staged, (counts, to_counts)) =
                (nodes.stage(stream)?, output(stream, nodes.len())?);
            let kernel = Negatives {
                dictionary: whole.dictionary,
                adjacency: whole.adjacency,
                nodes: staged.ptr,
                samples: neighbors.write(stream)?,
                counts: to_counts,
                // A hop that no call reaches, so that one seed serves a batch and its negatives.
                random: Sampling::new(seed).random(usize::MAX, edge_type),
                candidates: whole.nodes as u32,
                len: nodes.len() as u32,
                width: count,
            };
            // SAFETY: the views are for this stream, and the outputs have a row for each node.
            unsafe { stream.launch(kernel, 32 * nodes.len())? };
            Ok(Neighbors { neighbors, counts, edge_ids: None })
        };
        self.on_whole_graph(stream, edge_type, nodes.into(), compute, |found, cpu| {
            Ok(Neighbors {
                neighbors: Buffer::from_slice(stream, &found.neighbors.to_vec(cpu)?)?,
                counts: Buffer::from_slice(stream, &found.counts.to_vec(cpu)?)?,
                edge_ids: None,
            })
        })
    }

    /// Runs `compute` where all the edges are. For a partial table that is the CPU, whose result
    /// is passed to `upload`.
    fn on_whole_graph<R>(
        &self,
        stream: &Stream,
        edge_type: usize,
        nodes: Input<u64>,
        compute: impl FnOnce(&Stream, Whole, Input<u64>) -> Result<R>,
        upload: impl FnOnce(R, &Stream) -> Result<R>,
    ) -> Result<R> {
        let (dictionary, adjacent) = (self.dictionary(stream)?, self.adjacent(stream, edge_type)?);
        let Some(graph) = adjacent.elsewhere.map(|elsewhere| elsewhere.graph) else {
            let whole =
                Whole { dictionary, adjacency: adjacent.adjacency, nodes: self.node_count() };
            return compute(stream, whole, nodes);
        };
        let (cpu, adjacency) = (Device::cpu().stream()?, graph.adjacent(edge_type).adjacency);
        let whole = Whole { dictionary: graph.dictionary.view(), adjacency, nodes: graph.nodes };
        upload(compute(&cpu, whole, (&nodes.to_vec(stream)?).into())?, &cpu)
    }
}

/// All the nodes, and all the edges of one type.
struct Whole {
    dictionary: Dictionary,
    adjacency: Adjacency,
    nodes: usize,
}

/// The size of a matrix with a row for each of `nodes`, unless it is past the limit of a call.
pub(super) fn cells(nodes: usize, width: u32) -> Result<usize> {
    batch_len("the number of nodes", nodes)?;
    let cells = nodes * width as usize;
    batch_len("the size of the result", cells).map(|_| cells)
}
