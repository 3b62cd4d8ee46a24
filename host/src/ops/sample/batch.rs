//! Labels the nodes of one type in a mini-batch as they are drawn.
//!
//! Vertices are dense, so without cut-offs this hashes nothing: a neighbour leaves its position in
//! its vertex's mark.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::Ptr;
use warpstore_kernels::graph::NO_SET;
use warpstore_kernels::graph::column::{Column, Len};
use warpstore_kernels::graph::dictionary::{Locate, WriteIds};
use warpstore_kernels::graph::label::{Marks, Number, OfferWindow, Resolve};
use warpstore_kernels::graph::sink::Sink;
use warpstore_kernels::graph::timed::{ResolveTimed, TimedList};

use super::edge_spans::EdgeSpans;
use super::frontier::Frontier;
use super::hop::CountedHop;
use super::marks::MarkTable;
use super::timed::TimedSet;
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

/// The nodes of one type in a mini-batch so far. Only the device knows how many they are.
pub struct BatchLabels<'a> {
    /// The launch that located the seeds, which has the dictionary and any marks.
    located: Locate,
    limits: BatchLimits,
    /// The vertex of each node, unless they have cut-offs.
    vertices: Ptr<u32>,
    timed: Option<TimedSet<'a>>,
    count: Len,
    /// At least `count`.
    bound: usize,
    /// The nodes that `new_nodes` has returned.
    expanded: Len,
    /// Whether the cell of each node holds its label, as further samples need.
    is_open: bool,
    borrow: PhantomData<&'a mut MarkTable>,
}

#[derive(Clone, Copy)]
pub struct BatchLimits {
    /// The most nodes of the type. With cut-offs it is only their first room, which grows.
    pub nodes: usize,
    /// The most seeds, and the most edges in one sample.
    pub positions: usize,
}

/// The nodes that a batch starts with, which may be any ids.
pub struct SeedSpans<'a, T> {
    pub ids: Span<'a, T>,
    pub cutoffs: Option<Span<'a, i64>>,
    /// Those of the batch's seeds of all types, if they have any.
    pub all_cutoffs: Span<'a, i64>,
    /// Receives each one's label.
    pub index: SpanMut<'a, u32>,
    /// Receives the number of nodes, unless there is no seed.
    pub count: SpanMut<'a, u32>,
}

/// What follows a sample. The last one is spared writing its labels back to the cells.
#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    More,
    End,
}

impl<'a> BatchLabels<'a> {
    /// Starts with the distinct seeds.
    pub fn new<T: Pod>(
        call: &'a Call,
        table: &'a mut MarkTable,
        dictionary: DictionaryView<'a>,
        limits: BatchLimits,
        SeedSpans { ids, cutoffs, all_cutoffs, mut index, count }: SeedSpans<'a, T>,
    ) -> Result<Self> {
        let (len, positions) = (ids.len(), batch_len("the number of nodes", limits.positions)?);
        ensure_at_most("the number of nodes", limits.nodes, 2 * MAX_BATCH)?;
        ensure_at_most("the number of nodes", len, limits.nodes.min(limits.positions))?;
        ensure_len("the index", index.len(), len)?;
        ensure_len("the list of cut-offs", cutoffs.map_or(len, |all| all.len()), len)?;
        let mut located = Locate {
            dictionary: dictionary.raw(),
            ids: Column::of(ids.ptr()),
            vertices: index.ptr(),
            marks: Marks::zeroed(),
            unknown_ids: if len > 0 {
                vacant_set(call, call.temporary(set_cells(len))?)?
            } else {
                NO_SET
            },
            len: len as u32,
        };
        let (mut vertices, mut timed) = (Ptr::NULL, None);
        if cutoffs.is_some() {
            // SAFETY: there are no labels yet.
            unsafe {
                timed.insert(TimedSet::new(all_cutoffs)).reserve(
                    call,
                    Len::known(0),
                    limits.nodes,
                )?
            };
            located.vertices = call.temporary(len)?.ptr();
        } else {
            let cells = dictionary.len() + set_cells(len);
            located.marks = table.begin(call, cells, limits.nodes as u32, positions)?;
            vertices = call.temporary(limits.nodes)?.ptr();
        }
        let (none, seeds) = (Len::known(0), Len::known(located.len));
        let mut labels = Self {
            located,
            limits,
            vertices,
            timed,
            count: none,
            bound: len,
            expanded: none,
            is_open: true,
            borrow: PhantomData,
        };
        if len == 0 {
            return Ok(labels);
        }
        // SAFETY: there is room for the seeds' labels. The launch writes their vertices. Any marks have
        // a cell for each vertex and each cell of the set, and are offered the seeds' positions.
        unsafe {
            call.stream().launch(located, len)?;
            if let Some(cutoffs) = cutoffs {
                let (vertices, cutoffs) = (located.vertices, cutoffs.ptr());
                let found = TimedList { vertices, rows: Column::IDENTITY, cutoffs };
                labels.label_timed(call, found, index, seeds, count, Then::More)?;
            } else {
                let resolve =
                    labels.number(call, located.marks, index, seeds, count, Then::More)?;
                call.stream().launch(resolve, len)?;
            }
        }
        Ok(labels)
    }

    /// At least the number of nodes.
    pub fn bound(&self) -> usize {
        self.bound
    }

    /// Every node so far.
    pub fn all_nodes(&self) -> Frontier<'a> {
        // SAFETY: a node is labelled once, labels are only appended, and the count is borrowed.
        unsafe { Frontier::of_batch(self.nodes(), [Len::known(0), self.count], self.bound) }
    }

    /// The nodes that this method has not returned before.
    pub fn new_nodes(&mut self) -> Frontier<'a> {
        let first = std::mem::replace(&mut self.expanded, self.count);
        // SAFETY: as in `all_nodes`, and `first` is an earlier count.
        unsafe { Frontier::of_batch(self.nodes(), [first, self.count], self.bound) }
    }

    /// Draws a sample whose neighbours are of this type, and labels them. `rows` receives the label of
    /// the node that each was drawn for, and the word `count` the new number of nodes.
    ///
    /// # Panics
    /// After the end or a failure, or if the hop has targets that the dictionary lacks, or if the
    /// batch has cut-offs and the frontier has none.
    pub fn add<T: Pod>(
        &mut self,
        call: &'a Call,
        hop: &CountedHop,
        frontier: Frontier,
        (mut to, mut rows): (EdgeSpans<u32, T>, SpanMut<u32>),
        count: SpanMut<'a, u32>,
        then: Then,
    ) -> Result<()> {
        let ((edges, request, drawn_for), room) = (hop.inputs(), to.neighbors.len());
        let (targets, len) = (edges.adjacency.targets, hop.total());
        let Locate { dictionary, mut marks, len: seeds, .. } = self.located;
        assert!(std::mem::take(&mut self.is_open) && targets <= dictionary.len.into());
        ensure_len("the list of rows", rows.len(), room)?;
        // Since it has rows, the draw replaces any neighbour that is not a target by one that is.
        let mut sink = Sink { rows: rows.ptr(), ..to.sink(request)? };

        if let Some(set) = &mut self.timed {
            let (cutoffs, vertices) = (frontier.raw().cutoffs, call.temporary(room)?.ptr());
            assert!(!cutoffs.is_null() && frontier.bound() == drawn_for.bound());
            sink.neighbors = Column::of(vertices);
            let found = TimedList { vertices, rows: Column::of(sink.rows), cutoffs };
            self.bound += room;
            // SAFETY: the arrays and the set have room for each edge. The draw leaves vertices, and
            // rows that are below the frontier's bound and so have cut-offs.
            return unsafe {
                set.reserve(call, self.count, self.bound)?;
                hop.draw_to(call, sink, room)?;
                self.label_timed(call, found, to.neighbors, len, count, then)
            };
        }

        self.bound = (self.bound + room).min((dictionary.len + seeds) as usize);
        ensure_at_most("the number of nodes", self.bound, self.limits.nodes)?;
        ensure_at_most("the number of sampled edges", room, self.limits.positions)?;
        let windows = targets.div_ceil(CACHED_MARKS);
        // With few edges for the vertices, these ways around the cache's misses do not pay.
        if windows > 1 && 64 * room as u64 >= targets {
            marks.repeats = call.zeros(room.div_ceil(8))?.ptr().cast();
        }
        let by_windows = (2..=MAX_WINDOWS).contains(&windows) && 8 * room as u64 >= targets;
        // SAFETY: the arrays have this room, which is within the marks' limits. The draw leaves `len`
        // vertices, and either it or one of the windows offers each its position. The bound, which
        // allows for all of them, is within the limit.
        unsafe {
            hop.draw_to(call, if by_windows { sink } else { Sink { marks, ..sink } }, room)?;
            for window in (0..if by_windows { windows as u32 } else { 0 }).rev() {
                let (cells, width) = (to.neighbors.ptr(), targets.div_ceil(windows) as u32);
                let offer = OfferWindow { cells, len, marks, first: window * width, width };
                call.stream().launch(offer, room.div_ceil(4))?;
            }
            call.stream().launch(self.number(call, marks, to.neighbors, len, count, then)?, room)
        }
    }

    /// Writes the ids of all types' nodes, type after type, to an array that is as long as their
    /// bounds together. Any cut-offs go to one of the same length.
    pub fn write_ids<T: Pod>(
        call: &Call,
        types: &[Self],
        mut ids: SpanMut<T>,
        mut to_cutoffs: SpanMut<i64>,
    ) -> Result<()> {
        ensure_len("the list of nodes", ids.len(), types.iter().map(Self::bound).sum())?;
        batch_len("the number of nodes", ids.len().div_ceil(2))?;
        let mut start = Len::known(0);
        for labels in types.iter().filter(|labels| labels.bound > 0) {
            let Self { located, count: len, bound, .. } = *labels;
            let ((vertices, cutoffs), end) = (labels.nodes(), call.zeros(1)?.ptr().cast());
            if !cutoffs.is_null() {
                ensure_len("the list of cut-offs", to_cutoffs.len(), ids.len())?;
            }
            let (ids, to_cutoffs) = (Column::of(ids.ptr()), to_cutoffs.ptr());
            let kernel = WriteIds { located, vertices, cutoffs, ids, to_cutoffs, len, start, end };
            // SAFETY: each count is within its bound. A node is a vertex of the dictionary or one of
            // the seeds, and both are still borrowed.
            unsafe { call.stream().launch(kernel, bound)? };
            start = Len::at(end);
        }
        Ok(())
    }

    /// The vertex of each node, and its cut-off or null.
    fn nodes(&self) -> (Ptr<u32>, Ptr<i64>) {
        let timed = self.timed.as_ref().map(TimedSet::nodes);
        timed.map_or((self.vertices, Ptr::NULL), |nodes| (nodes.vertices, nodes.cutoffs))
    }

    /// Writes the label of each of `len` positions of `found`.
    ///
    /// # Safety
    /// The batch must have cut-offs, and room for a new node at each position.
    unsafe fn label_timed(
        &mut self,
        call: &Call,
        found: TimedList,
        mut labels: SpanMut<u32>,
        len: Len,
        count: SpanMut<'a, u32>,
        then: Then,
    ) -> Result<()> {
        let (set, before, room) =
            (self.timed.as_ref().expect("it has cut-offs"), self.count, labels.len());
        // SAFETY: our caller vouches for the positions and the room, and each step leaves what the
        // next one needs.
        unsafe {
            let (nodes, marks) = (set.nodes(), set.offer(call, found, len, labels.reborrow())?);
            let resolve = self.number(call, marks, labels, len, count, then)?;
            call.stream().launch(ResolveTimed { resolve, before, nodes, found }, room)
        }
    }

    /// Replaces the first `len` cells of `labels` by labels, or by references to the positions that
    /// have them. Returns the launch that resolves those.
    ///
    /// # Safety
    /// Each must have been offered its position in `marks`, and the new ones must fit the limit.
    unsafe fn number(
        &mut self,
        call: &Call,
        marks: Marks,
        mut labels: SpanMut<u32>,
        len: Len,
        mut count: SpanMut<'a, u32>,
        then: Then,
    ) -> Result<Resolve> {
        ensure_len("a count", count.len(), 1)?;
        let (room, labels, keeps) = (labels.len(), labels.ptr(), then == Then::More);
        let (before, after, cells) = (self.count, count.ptr(), self.vertices);
        // SAFETY: our caller vouches for the offers and for the room in `vertices`.
        unsafe { sum(call, Number { labels, len, marks, before, after, cells, keeps }, room)? };
        (self.count, self.is_open) = (Len::at(after), keeps);
        Ok(Resolve { labels, len })
    }
}
