//! Samples and relabels hop after hop.
//!
//! The sizes stay on the device and every buffer is sized by its bound, so the host queues all
//! the hops and then waits once. Vertices are dense, so relabelling hashes nothing: a neighbour
//! leaves its position in its vertex's mark as it is drawn.

use bytemuck::Zeroable;
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::{Column, Len};
use warpstore_kernels::graph::dictionary::{Dictionary, Locate, WriteIds};
use warpstore_kernels::graph::exclude::{EdgeArrays, EdgeSet, Exclude, PairUp};
use warpstore_kernels::graph::label::{Claim, Marks, Number, OfferWindow, Resolve};
use warpstore_kernels::graph::rows::{Rows, Sink};

use super::draw::{Adjacent, Request};
use super::work::{Work, batch_len, output, output_if, set_cells};
use super::{Block, Edges, Excluded, Fanout, Id, MiniBatch, Sampling};
use crate::error::ensure_len;
use crate::{Buffer, Error, Input, MAX_BATCH, Result, Stream};

/// Rather than allocate for a higher bound on its edges, a hop waits for their true number.
const MAX_UNSEEN_EDGES: u64 = 1 << 27;

/// The marks that stay in an H100's L2 cache while edges stream past them.
const CACHED_MARKS: u64 = 6 << 20;
/// Beyond this, reading the edges once for each window costs more than it saves.
const MAX_WINDOWS: u64 = 8;

/// Which nodes a hop samples for.
#[derive(Clone, Copy, PartialEq)]
pub enum Frontier {
    Everything,
    Newest,
}

/// A multi-hop sample, with views for one stream.
pub struct Expansion<'a> {
    pub dictionary: Dictionary,
    pub adjacent: Vec<Adjacent<'a>>,
    /// For each hop, a fan-out for each of `adjacent`.
    pub hops: Vec<Vec<Fanout>>,
    pub frontier: Frontier,
    pub excluded: &'a [Excluded<'a>],
    pub sampling: Sampling,
}

/// The [`Marks`] of a graph's vertices, kept between calls so that they are seldom filled.
#[derive(Default)]
pub struct MarkTable {
    cells: Option<Buffer<u32>>,
    /// No cell holds less.
    lowest: u32,
}

/// The batch so far, as far as the host knows it.
struct Progress<'a> {
    work: Work<'a>,
    marks: Marks,
    /// The vertex of each node.
    vertices: Ptr<u32>,
    /// The counts that the host will read, of which `slots` are in use.
    sizes: Ptr<u32>,
    slots: usize,
    /// The slot that counts the nodes, and a bound on it.
    nodes: usize,
    nodes_bound: usize,
}

impl<'a> Expansion<'a> {
    pub fn k_hop(
        dictionary: Dictionary,
        adjacent: Adjacent<'a>,
        fanouts: &[Fanout],
        sampling: Sampling,
    ) -> Self {
        let hops = fanouts.iter().map(|&fanout| vec![fanout]).collect();
        Self {
            dictionary,
            adjacent: vec![adjacent],
            hops,
            frontier: Frontier::Newest,
            excluded: &[],
            sampling,
        }
    }

    /// # Safety
    /// The views must be for `stream`, and each must have the dictionary's vertices.
    pub unsafe fn run<T: Id>(
        &self,
        stream: &Stream,
        marks: &mut MarkTable,
        nodes: Input<T>,
    ) -> Result<MiniBatch<T>> {
        let _span = tracing::debug_span!("mini_batch", nodes = nodes.len(), hops = self.hops.len())
            .entered();
        let len = batch_len("the number of nodes", nodes.len())?;
        self.check()?;
        let (max_nodes, max_positions) = self.bounds(nodes.len());
        let (mut work, staged) = (Work::new(stream)?, nodes.stage(stream)?);
        let cells = self.dictionary.len as usize + set_cells(nodes.len());
        let marks = marks.begin(stream, cells, max_nodes as u32, max_positions as u32)?;
        let (index, labels) = output(stream, nodes.len())?;
        let (ids, unknown_ids) = (Column::of(staged.ptr), work.set(nodes.len())?);
        let located =
            Locate { dictionary: self.dictionary, ids, vertices: labels, unknown_ids, marks, len };
        let (mut sizes, to_sizes) = output(stream, 1 + 2 * self.hops.len() * self.adjacent.len())?;
        let vertices = work.temporary(max_nodes)?;
        let mut progress = Progress {
            work,
            marks,
            vertices,
            sizes: to_sizes,
            slots: 0,
            nodes: 0,
            nodes_bound: nodes.len(),
        };

        // SAFETY: the caller's contract. No more than `max_nodes` vertices get a label.
        let (mut ids, mut blocks) = unsafe {
            stream.launch(located, nodes.len())?;
            progress.label(marks, labels, Len::known(len), nodes.len(), !self.hops.is_empty())?;
            let blocks = self.sample(&mut progress, max_nodes)?;
            let (ids, to) = output(stream, progress.nodes_bound)?;
            let name = WriteIds {
                located,
                vertices,
                ids: Column::of(to),
                len: progress.size(progress.nodes),
            };
            stream.launch(name, progress.nodes_bound)?;
            (ids, blocks)
        };

        let nodes = progress.nodes;
        sizes.truncate(progress.slots);
        drop(progress);
        let sizes: Vec<usize> = sizes.to_vec(stream)?.iter().map(|&size| size as usize).collect();
        ids.truncate(sizes[nodes]);
        for (block, slots) in &mut blocks {
            (block.dst_nodes, block.src_nodes) = (sizes[block.dst_nodes], sizes[block.src_nodes]);
            for (edges, slot) in block.edges.iter_mut().zip(slots) {
                let len = slot.map_or(0, |slot| sizes[slot]);
                edges.src.truncate(len);
                edges.dst.truncate(len);
                edges.edge_ids.iter_mut().for_each(|edge_ids| edge_ids.truncate(len));
            }
        }
        Ok(MiniBatch {
            nodes: ids,
            index,
            blocks: blocks.into_iter().map(|(block, _)| block).collect(),
        })
    }

    fn check(&self) -> Result<()> {
        for fanouts in &self.hops {
            let used = self
                .adjacent
                .iter()
                .zip(fanouts)
                .filter(|(_, fanout)| **fanout != Fanout::Count(0));
            used.into_iter().try_for_each(|(adjacent, _)| adjacent.check(self.sampling))?;
        }
        self.excluded.iter().try_for_each(|Excluded { edge_type, nodes, neighbors }| {
            if *edge_type >= self.adjacent.len() {
                let reason =
                    format!("their type is {edge_type}, but the graph has {}", self.adjacent.len());
                return Err(Error::invalid("excluded edges", reason));
            }
            ensure_len("the list of excluded neighbours", neighbors.len(), nodes.len())
        })
    }

    /// The most nodes in the batch, and the most positions that are labelled at once.
    fn bounds(&self, seeds: usize) -> (usize, usize) {
        let (mut nodes, mut positions) = (seeds, seeds);
        for fanouts in &self.hops {
            let rows = nodes;
            for (adjacent, &fanout) in self.adjacent.iter().zip(fanouts) {
                let edges =
                    adjacent.bound(rows, fanout, self.sampling).min(MAX_BATCH as u64) as usize;
                nodes = (nodes + edges).min(self.dictionary.len as usize + seeds);
                positions = positions.max(edges);
            }
        }
        (nodes, positions)
    }

    /// Queues the hops. A block's node counts are slots, and so are the counts of its edges.
    #[expect(clippy::type_complexity, reason = "one caller takes the pairs apart")]
    unsafe fn sample<T: Id>(
        &self,
        progress: &mut Progress,
        max_nodes: usize,
    ) -> Result<Vec<(Block<T>, Vec<Option<usize>>)>> {
        let stream = progress.work.stream;
        let excluded: Vec<Option<EdgeSet>> = (0..self.adjacent.len())
            // SAFETY: the dictionary is for this stream.
            .map(|edge_type| unsafe { self.edge_set(&mut progress.work, edge_type) })
            .collect::<Result<_>>()?;
        let (mut blocks, mut first) = (Vec::new(), Len::known(0));
        for (hop, fanouts) in self.hops.iter().enumerate() {
            let (dst_nodes, rows_bound) = (progress.nodes, progress.nodes_bound);
            let end = progress.size(dst_nodes);
            let rows =
                Rows { vertices: Column::of(progress.vertices), positions: Ptr::NULL, first, end };
            let (mut all, mut slots) = (Vec::new(), Vec::new());
            for (index, (adjacent, &fanout)) in self.adjacent.iter().zip(fanouts).enumerate() {
                let request = Request { rows, rows_bound, fanout, sampling: self.sampling, hop };
                if adjacent.bound(rows_bound, fanout, self.sampling) == 0 {
                    all.push(edge_buffers(stream, 0, self.sampling)?.0);
                    slots.push(None);
                    continue;
                }
                let is_last = hop + 1 == self.hops.len() && index + 1 == fanouts.len();
                // SAFETY: the rows are distinct vertices that have labels.
                let (edges, slot) =
                    unsafe { progress.add(adjacent, request, excluded[index], !is_last)? };
                progress.nodes_bound = (progress.nodes_bound + edges.src.len()).min(max_nodes);
                all.push(edges);
                slots.push(Some(slot));
            }
            blocks.push((Block { dst_nodes, src_nodes: progress.nodes, edges: all }, slots));
            if self.frontier == Frontier::Newest {
                first = end;
            }
        }
        Ok(blocks)
    }

    /// The excluded edges of one type, if there are any.
    unsafe fn edge_set(&self, work: &mut Work, edge_type: usize) -> Result<Option<EdgeSet>> {
        let lists = || self.excluded.iter().filter(|list| list.edge_type == edge_type);
        let total = lists().map(|list| list.nodes.len()).sum();
        let len = batch_len("the number of excluded edges", total)?;
        if len == 0 {
            return Ok(None);
        }
        let nodes = work.joined(&lists().map(|list| list.nodes).collect::<Vec<_>>())?;
        let neighbors = work.joined(&lists().map(|list| list.neighbors).collect::<Vec<_>>())?;
        let (pairs, cells, set) =
            (work.temporary(total)?, work.temporary(total)?, work.set(total)?);
        let claim =
            Claim { ids: Column::of(pairs), set, cells, status: Ptr::NULL, status_len: 0, len };
        // SAFETY: each array has `len` elements.
        unsafe {
            work.stream.launch(
                PairUp { dictionary: self.dictionary, nodes, neighbors, pairs, len },
                total,
            )?;
            work.stream.launch(claim, total)?;
        }
        Ok(Some(EdgeSet { pairs, set }))
    }
}

impl Progress<'_> {
    fn next_slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }

    fn size(&self, slot: usize) -> Len {
        Len::at(self.sizes.at(slot))
    }

    /// Samples one edge type and labels its neighbours. Returns buffers as long as the bound on
    /// the edges, and the slot that counts them.
    unsafe fn add<T: Id>(
        &mut self,
        adjacent: &Adjacent,
        request: Request,
        excluded: Option<EdgeSet>,
        keeps: bool,
    ) -> Result<(Edges<T>, usize)> {
        let slot = self.next_slot();
        let (work, kept) = (&mut self.work, self.sizes.at(slot));
        let drawn = if excluded.is_some() { work.temporary(1)? } else { kept };
        // SAFETY: the rows are distinct, so their edges stay within the bound.
        unsafe {
            let counted = adjacent.count(work, request, Column::IDENTITY, drawn)?;
            let bound = match adjacent.bound(request.rows_bound, request.fanout, request.sampling) {
                bound @ ..=MAX_UNSEEN_EDGES => bound as usize,
                _ => counted.wait_for_total(work)?,
            };
            let (edges, to) = edge_buffers(work.stream, bound, request.sampling)?;
            let (vertices, mut marks) = (adjacent.adjacency.vertices, self.marks);
            let windows = vertices.div_ceil(CACHED_MARKS);
            // With few edges for the vertices, these ways around the cache's misses do not pay.
            if windows > 1 && 64 * bound as u64 >= vertices {
                marks.repeats = work.zeros(bound.div_ceil(8))?.cast();
            }
            if let Some(excluded) = excluded {
                let (_held, from) = edge_buffers::<T>(work.stream, bound, request.sampling)?;
                counted.draw(work, sink(from, Marks::zeroed()), bound)?;
                let (vertices, len) = (self.vertices, Len::at(drawn));
                work.sum(Exclude { excluded, vertices, from, to, len, kept, marks }, bound)?;
            } else if (2..=MAX_WINDOWS).contains(&windows) && 8 * bound as u64 >= vertices {
                counted.draw(work, sink(to, Marks::zeroed()), bound)?;
                let (cells, len) = (to.neighbors, Len::at(kept));
                let width = vertices.div_ceil(windows) as u32;
                for first in (0..windows as u32).rev().map(|window| window * width) {
                    let offer = OfferWindow { cells, len, marks, first, width };
                    work.stream.launch(offer, bound.div_ceil(4))?;
                }
            } else {
                counted.draw(work, sink(to, marks), bound)?;
            }
            self.label(marks, to.neighbors, Len::at(kept), bound, keeps)?;
            Ok((edges, slot))
        }
    }

    /// Replaces `len` vertices, which were offered their positions, by their labels.
    unsafe fn label(
        &mut self,
        marks: Marks,
        labels: Ptr<u32>,
        len: Len,
        bound: usize,
        keeps: bool,
    ) -> Result<()> {
        let before = if self.slots == 0 { Len::known(0) } else { self.size(self.nodes) };
        self.nodes = self.next_slot();
        let (after, cells) = (self.sizes.at(self.nodes), self.vertices);
        // SAFETY: the caller's contract.
        unsafe {
            self.work.sum(Number { labels, len, marks, before, after, cells, keeps }, bound)?;
            self.work.stream.launch(Resolve { labels, len }, bound)
        }
    }
}

fn edge_buffers<T: Id>(
    stream: &Stream,
    len: usize,
    sampling: Sampling,
) -> Result<(Edges<T>, EdgeArrays)> {
    let ((src, neighbors), (dst, rows)) = (output(stream, len)?, output(stream, len)?);
    let (edge_ids, to_ids) = output_if(sampling.edge_ids, stream, len)?;
    Ok((Edges { src, dst, edge_ids }, EdgeArrays { neighbors, rows, edge_ids: Column::of(to_ids) }))
}

fn sink(EdgeArrays { neighbors, rows, edge_ids }: EdgeArrays, marks: Marks) -> Sink {
    Sink { neighbors: Column::of(neighbors), ids: Column::IDENTITY, rows, edge_ids, marks }
}

impl MarkTable {
    /// `len` marks that are as good as vacant, for up to `labels` labels and `positions` positions.
    fn begin(&mut self, stream: &Stream, len: usize, labels: u32, positions: u32) -> Result<Marks> {
        let span = labels + positions;
        let (mut cells, is_spent) = match self.cells.take() {
            Some(cells) if cells.len() >= len => (cells, self.lowest < span),
            _ => (Buffer::uninit(stream, len + len / 16)?, true),
        };
        let start = cells.write(stream)?;
        if is_spent {
            // SAFETY: the whole buffer.
            unsafe { stream.fill(start, cells.len(), 0xff)? };
            self.lowest = u32::MAX;
        }
        self.lowest -= span;
        self.cells = Some(cells);
        Ok(Marks {
            cells: start,
            base: self.lowest,
            floor: labels,
            span: span.into(),
            repeats: Ptr::NULL,
        })
    }

    pub fn bytes(&self) -> usize {
        self.cells.as_ref().map_or(0, |cells| 4 * cells.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn marks_are_filled_again_when_their_values_run_out() {
        let (stream, mut table) = (Device::cpu().stream().unwrap(), MarkTable::default());
        for call in 0..10 {
            let marks = table.begin(&stream, 4, 1 << 29, 1 << 29).unwrap();
            // SAFETY: there are four cells, in host memory.
            let found = unsafe {
                marks.offer(2, (1 << 29) - 1 - call % 2);
                marks.cells.read(2_u32)
            };
            assert_eq!(found - marks.base - marks.floor, (1 << 29) - 1 - call % 2);
        }
    }
}
