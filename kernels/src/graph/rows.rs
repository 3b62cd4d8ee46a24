//! The rows of a sample: where their edges lie, how many each gets, and where those go.

use bytemuck::{Pod, Zeroable};

use super::column::{Column, Len};
use super::label::Marks;
use super::sum::{Sum, Terms};
use super::{NONE, report};
use crate::fault::{FaultKind, Faults};
use crate::hash::Random;
use crate::{Kernel, Ptr, Warp, entry};

/// The most edges that one node has.
pub const MAX_DEGREE: u32 = (1 << 30) - 1;

/// The edges of one type. The offsets need not be valid.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Adjacency {
    /// `vertices + 1` offsets into the arrays below.
    pub offsets: Column,
    /// `edges` neighbours.
    pub neighbors: Column,
    /// `edges` ids, or none.
    pub edge_ids: Column,
    /// `edges` weights, or none.
    pub weights: Ptr<f32>,
    /// The number of edges.
    pub edges: u64,
    /// The number of vertices, at most 2^30.
    pub vertices: u64,
}

impl Adjacency {
    /// The first edge of `vertex` and its degree, which is 0 for an unknown vertex and [`NONE`]
    /// if its offsets are invalid.
    #[inline(always)]
    pub unsafe fn edges_of(&self, vertex: u64) -> (u64, u32) {
        if vertex >= self.vertices {
            return (0, 0);
        }
        // SAFETY: the vertex has two offsets.
        let (begin, end) = unsafe { (self.offsets.read(vertex), self.offsets.read(vertex + 1)) };
        let degree = end.wrapping_sub(begin);
        let valid = (begin <= end) & (end <= self.edges) & (degree <= MAX_DEGREE.into());
        (begin, if valid { degree as u32 } else { NONE })
    }
}

/// The nodes to sample for: `vertices[first..end]`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rows {
    /// The vertices.
    pub vertices: Column,
    /// If given, each row's position in its call. Otherwise that is its index in `vertices`.
    pub positions: Ptr<u32>,
    /// The index of the first row.
    pub first: Len,
    /// The index past the last row.
    pub end: Len,
}

impl Rows {
    /// All `len` of `vertices`.
    pub fn new(vertices: Column, len: u32) -> Self {
        Self { vertices, positions: Ptr::NULL, first: Len::known(0), end: Len::known(len) }
    }

    /// The number of rows.
    #[inline(always)]
    pub unsafe fn count(&self) -> u32 {
        // SAFETY: the host's wrapper gives both ends a live counter, if any.
        unsafe { self.end.get() - self.first.get() }
    }

    /// The vertex of a row.
    #[inline(always)]
    pub unsafe fn vertex(&self, row: u32) -> u64 {
        // SAFETY: the caller keeps `row` below the count, and `vertices` reaches to `end`.
        unsafe { self.vertices.read(self.first.get() + row) }
    }

    /// The position of a row, on which its draws depend.
    #[inline(always)]
    pub unsafe fn position(&self, row: u32) -> u32 {
        // SAFETY: the caller keeps `row` below the count, and `positions` has a word for each row.
        unsafe {
            if self.positions.is_null() { self.first.get() + row } else { self.positions.read(row) }
        }
    }
}

/// One row's edges.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RowEdges {
    /// The first of them.
    pub begin: u64,
    /// Their number, or [`RowEdges::REMOTE`].
    pub degree: u32,
    /// How many the sample takes.
    pub count: u32,
}

impl RowEdges {
    /// The degree of a row that was sampled elsewhere. It begins in [`HopPlan::remote_rows`].
    pub const REMOTE: u32 = NONE - 1;
}

/// What is to be sampled. As [`Terms`], it counts each row's edges and lays them out.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HopPlan {
    /// The graph.
    pub adjacency: Adjacency,
    /// The rows.
    pub rows: Rows,
    /// The finished samples of the rows that this device does not hold.
    pub remote_rows: Adjacency,
    /// If given, each row's vertex in `remote_rows`, or [`NONE`].
    pub remote_index: Ptr<u32>,
    /// If given, how many of each row's edges may be taken.
    pub eligible: Ptr<u32>,
    /// Receives the edges of each row.
    pub row_edges: Ptr<RowEdges>,
    /// Receives each row's first position in the sample, and then the total.
    pub starts: Ptr<u32>,
    /// Receives each row's count, if given.
    pub counts: Column,
    /// Receives the total.
    pub total: Ptr<u32>,
    /// If given, unknown vertices and invalid offsets are faults.
    pub faults: Faults,
    /// The random numbers of this hop and edge type.
    pub random: Random,
    /// The most edges for a row.
    pub fanout: u32,
    /// Whether an edge may be taken again.
    pub replace: bool,
}

impl HopPlan {
    /// The random numbers of a row.
    #[inline(always)]
    pub unsafe fn random_of(&self, row: u32) -> Random {
        // SAFETY: the caller keeps `row` below the count of rows.
        self.random.branch(unsafe { self.rows.position(row) }.into())
    }

    /// The row that has position `at` of the sample.
    #[inline(always)]
    pub unsafe fn row_of(&self, at: u32) -> u32 {
        // SAFETY: each row has an end.
        unsafe { self.starts.at(1u32).partition_point(self.rows.count(), |end| end.get() <= at) }
    }
}

impl Terms for HopPlan {
    const FLAGS: bool = false;
    // The loads of a row branch, so they overlap across threads better than within one.
    const EACH: u32 = 4;
    type State = RowEdges;

    #[inline(always)]
    unsafe fn count(&self) -> u32 {
        // SAFETY: the host's wrapper gives the rows live counters, if any.
        unsafe { self.rows.count() }
    }

    #[inline(always)]
    unsafe fn key(&self, row: u32) -> u64 {
        // SAFETY: the sum keeps `row` below the count of rows.
        unsafe { self.rows.vertex(row) }
    }

    #[inline(always)]
    unsafe fn term(&self, row: u32, vertex: u64) -> (u32, RowEdges) {
        // SAFETY: `row` is a row.
        unsafe {
            if !self.remote_index.is_null() && self.remote_index.read(row) != NONE {
                let (begin, count) = self.remote_rows.edges_of(self.remote_index.read(row).into());
                return (count, RowEdges { begin, degree: RowEdges::REMOTE, count });
            }
            let (begin, degree) = self.adjacency.edges_of(vertex);
            let eligible = if self.eligible.is_null() { degree } else { self.eligible.read(row) };
            let count = match degree {
                0 | NONE => 0,
                _ if self.replace => self.fanout,
                _ => eligible.min(self.fanout),
            };
            (count, RowEdges { begin, degree, count })
        }
    }

    #[inline(always)]
    unsafe fn emit(&self, row: u32, start: u32, edges: RowEdges) {
        // SAFETY: `row` is a row.
        unsafe {
            self.row_edges.at(row).store16(edges);
            self.starts.write(row, start);
            self.counts.write(row, edges.count.into());
            if !self.faults.0.is_null() {
                if edges.degree == NONE {
                    self.faults.record(FaultKind::BadOffset, row);
                } else if self.rows.vertex(row) >= self.adjacency.vertices {
                    self.faults.record(FaultKind::IdOutOfRange, row);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(&self, total: u32) {
        // SAFETY: `starts` has a word more than there are rows.
        unsafe {
            self.starts.write(self.rows.count(), total);
            self.total.set(total);
        }
    }
}

/// Where sampled edges go. Each array has room for the plan's total.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sink {
    /// Receives each neighbour's entry in `ids`.
    pub neighbors: Column,
    /// The id of each vertex, or none to keep the vertices.
    pub ids: Column,
    /// If given, receives the position of each edge's row. A neighbour must then be a vertex.
    pub rows: Ptr<u32>,
    /// If given, receives the edge ids.
    pub edge_ids: Column,
    /// If given, with `rows`, each neighbour is offered its position.
    pub marks: Marks,
}

impl Sink {
    /// Makes `edge` of `from`, which leads from `row` to `neighbor`, position `at` of the sample.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        plan: &HopPlan,
        from: &Adjacency,
        (at, row, edge): (u32, u32, u64),
        mut neighbor: u64,
    ) {
        // SAFETY: `at` is below the total, and a marked neighbour is a vertex. Vertex 0 exists,
        // since a row has an edge.
        unsafe {
            if !self.rows.is_null() && neighbor >= plan.adjacency.vertices {
                report(plan.faults, FaultKind::IdOutOfRange, edge);
                neighbor = 0;
            }
            self.marks.offer(neighbor as u32, at);
            self.neighbors.write(at, self.ids.read(neighbor));
            if !self.rows.is_null() {
                self.rows.write(at, plan.rows.position(row));
            }
            if self.edge_ids.is_given() {
                self.edge_ids.write(at, from.edge_ids.read(edge));
            }
        }
    }
}

/// Adds up a plan's counts in 64 bits, for when 32 may not do.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Total {
    /// The rows.
    pub rows: Rows,
    /// The edges of each.
    pub row_edges: Ptr<RowEdges>,
    /// A word that starts as zero.
    pub total: Ptr<u64>,
}

impl Kernel for Total {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the plan has written every row's edges.
        unsafe {
            let counts = warp.items(self.rows.count()).map(|row| self.row_edges.read(row).count);
            let mut sum: u64 = counts.map(u64::from).sum();
            for step in 0..W::LANES.ilog2() {
                sum += warp.shuffle64(sum, warp.lane() ^ (1 << step));
            }
            if warp.lane() == 0 {
                self.total.fetch_add(sum);
            }
        }
    }
}

/// Lists, in any order, the rows whose edges this device does not hold.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListRemoteRows {
    /// The rows.
    pub rows: Rows,
    /// For each of the graph's vertices, whether the device holds its edges.
    pub resident: Ptr<u8>,
    /// The number of the graph's vertices.
    pub vertices: u64,
    /// Receives each row's index in the list, or [`NONE`].
    pub remote_index: Ptr<u32>,
    /// Receives each listed row's vertex and position.
    pub list: Ptr<[u32; 2]>,
    /// The length of the list, which starts as zero.
    pub len: Ptr<u32>,
}

impl Kernel for ListRemoteRows {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the list has room for every row.
        unsafe {
            let rows = self.rows.count();
            for row in warp.tiles(rows).map(|first| first + warp.lane()) {
                let vertex = if row < rows { self.rows.vertex(row) } else { u64::MAX };
                let is_remote = vertex < self.vertices && self.resident.read(vertex) == 0;
                let index = warp.take(self.len, is_remote);
                if is_remote {
                    self.list.write(index, [vertex as u32, self.rows.position(row)]);
                }
                if row < rows {
                    self.remote_index.write(row, if is_remote { index } else { NONE });
                }
            }
        }
    }
}

entry!(sample: graph_plan => Sum<HopPlan>, graph_total => Total);
entry!(sample_each: graph_list_remote_rows => ListRemoteRows);
