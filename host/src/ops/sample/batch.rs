//! Labels the nodes of a mini-batch as they are drawn.
//!
//! Vertices are dense, so this hashes nothing: a neighbour leaves its position in its vertex's mark.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::column::{Column, Len};
use warpstore_kernels::graph::dictionary::{Locate, WriteIds};
use warpstore_kernels::graph::exclude::{EdgeArrays, Exclude};
use warpstore_kernels::graph::label::{Marks, Number, OfferWindow, Resolve};
use warpstore_kernels::graph::rows::Sink;

use super::exclude::ExcludedEdges;
use super::frontier::Frontier;
use super::hop::CountedHop;
use super::marks::MarkTable;
use crate::device::{Call, Span, SpanMut};
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::batch_len;
use crate::ops::sum::sum;
use crate::ops::unique::{set_cells, vacant_set};
use crate::{MAX_BATCH, Result};

/// The marks that stay in an H100's L2 cache while edges stream past them.
const CACHED_MARKS: u64 = 6 << 20;
/// Beyond this, reading the edges once for each window costs more than it saves.
const MAX_WINDOWS: u64 = 8;

/// The nodes of a mini-batch so far. Only the device knows how many they are.
pub struct BatchLabels<'a> {
    /// The launch that located the seeds, which has the dictionary and the marks.
    located: Locate,
    limits: BatchLimits,
    /// The vertex of each node.
    vertices: Ptr<u32>,
    count: Len,
    /// At least `count`.
    bound: usize,
    /// The nodes that `new_nodes` has returned.
    expanded: Len,
    /// Whether the mark of each node holds its label, as further samples need.
    is_open: bool,
    borrow: PhantomData<&'a mut MarkTable>,
}

#[derive(Clone, Copy)]
pub struct BatchLimits {
    /// The most nodes in the batch.
    pub nodes: usize,
    /// The most seeds, and the most edges in one sample.
    pub positions: usize,
}

/// Room for a sample's edges.
pub struct EdgeSpans<'a, T> {
    /// Receives the label of each neighbour.
    pub neighbors: SpanMut<'a, u32>,
    /// Receives the label of the node that it was drawn for.
    pub rows: SpanMut<'a, u32>,
    pub edge_ids: Option<SpanMut<'a, T>>,
}

/// What follows a sample. The last one is spared writing its labels back to the marks.
#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    More,
    End,
}

impl<'a> BatchLabels<'a> {
    /// Starts with the distinct `seeds`, which may be any ids. Writes each one's label to `index`,
    /// and the number of nodes to the word `count`.
    pub fn new<T: Pod>(
        call: &'a Call,
        marks: &'a mut MarkTable,
        dictionary: DictionaryView<'a>,
        limits: BatchLimits,
        seeds: Span<'a, T>,
        mut index: SpanMut<u32>,
        count: SpanMut<'a, u32>,
    ) -> Result<Self> {
        let (len, positions) = (seeds.len(), batch_len("the number of nodes", limits.positions)?);
        ensure_at_most("the number of nodes", limits.nodes, 2 * MAX_BATCH)?;
        ensure_at_most("the number of nodes", len, limits.nodes.min(limits.positions))?;
        ensure_len("the index", index.len(), len)?;
        let cells = dictionary.len() + set_cells(len);
        let located = Locate {
            dictionary: dictionary.raw(),
            ids: Column::of(seeds.ptr()),
            vertices: index.ptr(),
            marks: marks.begin(call, cells, limits.nodes as u32, positions)?,
            unknown_ids: vacant_set(call, call.temporary(set_cells(len))?)?,
            len: len as u32,
        };
        let mut labels = Self {
            located,
            limits,
            vertices: call.temporary(limits.nodes)?.ptr(),
            count: Len::known(0),
            bound: len,
            expanded: Len::known(0),
            is_open: true,
            borrow: PhantomData,
        };
        // SAFETY: there is a mark for each vertex and each cell of the set, and the seeds are within
        // the limits. The launch offers each seed's position, and leaves its vertex in the index.
        unsafe {
            call.stream().launch(located, len)?;
            labels.label(call, located.marks, index, Len::known(located.len), count, Then::More)?;
        }
        Ok(labels)
    }

    /// At least the number of nodes.
    pub fn bound(&self) -> usize {
        self.bound
    }

    /// Every node so far.
    pub fn all_nodes(&self) -> Frontier<'a> {
        // SAFETY: a vertex is labelled once, labels are only appended, and the count is borrowed.
        unsafe { Frontier::of_batch(self.vertices, Len::known(0), self.count, self.bound) }
    }

    /// The nodes that this method has not returned before.
    pub fn new_nodes(&mut self) -> Frontier<'a> {
        let first = std::mem::replace(&mut self.expanded, self.count);
        // SAFETY: as in `all_nodes`, and `first` is an earlier count.
        unsafe { Frontier::of_batch(self.vertices, first, self.count, self.bound) }
    }

    /// Draws a sample into `to` and labels its neighbours. Writes the new number of nodes to the word
    /// `count`. `excluded` is edges to drop, and a word for the number that are kept.
    ///
    /// # Panics
    /// After the end or a failure, or if the hop has vertices that the dictionary lacks.
    pub fn add<T: Pod>(
        &mut self,
        call: &Call,
        hop: &CountedHop,
        excluded: Option<(ExcludedEdges, SpanMut<u32>)>,
        mut to: EdgeSpans<T>,
        count: SpanMut<'a, u32>,
        then: Then,
    ) -> Result<()> {
        let ((edges, _, frontier), room) = (hop.inputs(), to.neighbors.len());
        let (vertices, Locate { dictionary, mut marks, len: seeds, .. }) =
            (edges.vertices() as u64, self.located);
        assert!(std::mem::take(&mut self.is_open) && vertices <= dictionary.len.into());
        let bound = (self.bound + room).min((dictionary.len + seeds) as usize);
        ensure_at_most("the number of nodes", bound, self.limits.nodes)?;
        ensure_at_most("the number of sampled edges", room, self.limits.positions)?;
        self.bound = bound;

        let (arrays, mut len) = (to.raw()?, hop.total());
        let windows = vertices.div_ceil(CACHED_MARKS);
        // With few edges for the vertices, these ways around the cache's misses do not pay.
        if windows > 1 && 64 * room as u64 >= vertices {
            marks.repeats = call.zeros(room.div_ceil(8))?.ptr().cast();
        }
        if let Some((excluded, mut kept)) = excluded {
            ensure_len("a count", kept.len(), 1)?;
            // A call of its own frees the unfiltered edges before the next hop.
            let filtering = Call::new(call.stream());
            let from = to.alike(&filtering)?.raw()?;
            let (excluded, kept) = (excluded.raw(), kept.ptr());
            let vertices = frontier.batch_vertices().expect("the rows are a batch's");
            // SAFETY: both sets of arrays have this room, which is within the marks' limits. The draw
            // leaves vertices as neighbours and the frontier's positions as rows.
            unsafe {
                hop.draw_to(call, sink(from, Marks::zeroed()), room)?;
                sum(
                    call,
                    Exclude { excluded, vertices, from, to: arrays, len, kept, marks },
                    room,
                )?;
            }
            len = Len::at(kept);
        } else if (2..=MAX_WINDOWS).contains(&windows) && 8 * room as u64 >= vertices {
            // SAFETY: the arrays have this room.
            unsafe { hop.draw_to(call, sink(arrays, Marks::zeroed()), room)? };
            let width = vertices.div_ceil(windows) as u32;
            for first in (0..windows as u32).rev().map(|window| window * width) {
                let offer = OfferWindow { cells: arrays.neighbors, len, marks, first, width };
                // SAFETY: the draw left `len` vertices, which is within the marks' limits.
                unsafe { call.stream().launch(offer, room.div_ceil(4))? };
            }
        } else {
            // SAFETY: the arrays have this room, which is within the marks' limits.
            unsafe { hop.draw_to(call, sink(arrays, marks), room)? };
        }
        // SAFETY: each branch has offered the position of each of `len` neighbours once, and the
        // bound, which allows for all of them, is within the limit.
        unsafe { self.label(call, marks, to.neighbors, len, count, then) }
    }

    /// Writes the id of each node to `ids`, which is as long as their bound.
    pub fn write_ids<T: Pod>(self, call: &Call, mut ids: SpanMut<T>) -> Result<()> {
        ensure_len("the list of nodes", ids.len(), self.bound)?;
        let Self { located, vertices, count: len, .. } = self;
        let kernel = WriteIds { located, vertices, ids: Column::of(ids.ptr()), len };
        // SAFETY: the count is within the bound. A node is a vertex of the dictionary or one of the
        // seeds, and both are still borrowed.
        unsafe { call.stream().launch(kernel, self.bound) }
    }

    /// Replaces the first `len` vertices of `labels` by their labels.
    ///
    /// # Safety
    /// Each must have been offered its position in `marks`, and the new ones must fit the limit.
    unsafe fn label(
        &mut self,
        call: &Call,
        marks: Marks,
        mut labels: SpanMut<u32>,
        len: Len,
        mut count: SpanMut<'a, u32>,
        then: Then,
    ) -> Result<()> {
        ensure_len("a count", count.len(), 1)?;
        let (room, labels, keeps) = (labels.len(), labels.ptr(), then == Then::More);
        let (before, after, cells) = (self.count, count.ptr(), self.vertices);
        // SAFETY: our caller vouches for the offers and for the room in `vertices`. The sum leaves
        // labels, or references to the positions that have them.
        unsafe {
            sum(call, Number { labels, len, marks, before, after, cells, keeps }, room)?;
            call.stream().launch(Resolve { labels, len }, room)?;
        }
        (self.count, self.is_open) = (Len::at(after), keeps);
        Ok(())
    }
}

impl<T: Pod> EdgeSpans<'_, T> {
    /// As much room again, in the temporaries of `call`.
    fn alike<'c>(&self, call: &'c Call) -> Result<EdgeSpans<'c, T>> {
        Ok(EdgeSpans {
            neighbors: call.temporary(self.neighbors.len())?,
            rows: call.temporary(self.rows.len())?,
            edge_ids: self.edge_ids.as_ref().map(|ids| call.temporary(ids.len())).transpose()?,
        })
    }

    fn raw(&mut self) -> Result<EdgeArrays> {
        let len = self.neighbors.len();
        ensure_len("the list of rows", self.rows.len(), len)?;
        ensure_len("the list of edge ids", self.edge_ids.as_ref().map_or(len, SpanMut::len), len)?;
        let edge_ids = self.edge_ids.as_mut().map_or(Column::IDENTITY, |ids| Column::of(ids.ptr()));
        Ok(EdgeArrays { neighbors: self.neighbors.ptr(), rows: self.rows.ptr(), edge_ids })
    }
}

/// Since it has rows, the draw replaces any neighbour that is not a vertex by one that is.
fn sink(EdgeArrays { neighbors, rows, edge_ids }: EdgeArrays, marks: Marks) -> Sink {
    Sink { neighbors: Column::of(neighbors), ids: Column::IDENTITY, rows, edge_ids, marks }
}
