//! The rows of a sample: where their edges lie, and how many each gets.

use bytemuck::{Pod, Zeroable};

use super::NONE;
use super::adjacency::Adjacency;
use super::column::{Column, Len};
use super::exclude::Masks;
use super::mask::Mask;
use super::sum::{Sum, Terms};
use crate::fault::{FaultKind, Faults};
use crate::hash::Random;
use crate::{Kernel, Local, Ptr, Warp, entry};

/// The nodes to sample for: `vertices[first..end]`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rows {
    /// The vertices.
    pub vertices: Column,
    /// If given, each row's position in its call. Otherwise that is its index in `vertices`.
    pub positions: Ptr<u32>,
    /// If given, a time for each of `vertices`. A row has only the edges that are earlier.
    /// For negative samples, which know no time, it is instead the vertex of the row's partner in a link.
    pub cutoffs: Ptr<i64>,
    /// The index of the first row.
    pub first: Len,
    /// The index past the last row.
    pub end: Len,
}

impl Rows {
    /// All `len` of `vertices`.
    pub fn new(vertices: Column, len: u32) -> Self {
        let (first, end) = (Len::known(0), Len::known(len));
        Self { vertices, positions: Ptr::NULL, cutoffs: Ptr::NULL, first, end }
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

    /// The cut-off of a row, if they are given.
    #[inline(always)]
    pub unsafe fn cutoff(&self, row: u32) -> i64 {
        // SAFETY: the caller keeps `row` below the count, and `cutoffs` reaches to `end`.
        unsafe { self.cutoffs.read(self.first.get() + row) }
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
    /// How many are before its cut-off. Unless the sample is by weight, only the kept ones count.
    pub degree: u32,
    /// How many the sample takes.
    pub count: u32,
}

/// Room in a warp's scratch for one lane's picks, which are the numbers of edges within a row.
#[derive(Clone, Copy)]
pub struct Picks {
    /// The first of them.
    pub first: Local<u32>,
    /// The words from one to the next.
    pub stride: u32,
}

impl Picks {
    /// No room.
    pub const NONE: Self = Self { first: Local::new(0), stride: 0 };

    /// The place of a draw's pick.
    #[inline(always)]
    pub fn at(self, draw: u32) -> Local<u32> {
        self.first.at(draw * self.stride)
    }

    /// Whether one of the first `len` is `pick`.
    #[inline(always)]
    pub unsafe fn contains(self, len: u32, pick: u32) -> bool {
        // SAFETY: the caller has written that many.
        (0..len).fold(false, |found, draw| found | (unsafe { self.at(draw).get() } == pick))
    }
}

/// The random numbers of one hop and edge type, from those of the call.
#[inline(always)]
pub fn hop_random(call: Random, hop: u64, edge_type: u64) -> Random {
    call.branch(hop).branch(edge_type)
}

/// What is to be sampled. As [`Terms`], it counts each row's edges and lays them out.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HopPlan {
    /// The graph.
    pub adjacency: Adjacency,
    /// The rows.
    pub rows: Rows,
    /// The edges that are left out.
    pub masks: Masks,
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
    /// Whether edges are drawn by weight.
    pub weighted: bool,
    /// Whether a row takes its last edges, and draws nothing.
    pub latest: bool,
}

impl HopPlan {
    /// The random numbers of a row.
    #[inline(always)]
    pub unsafe fn random_of(&self, row: u32) -> Random {
        // SAFETY: the caller keeps `row` below the count of rows.
        self.random.branch(unsafe { self.rows.position(row) }.into())
    }

    /// The first edge of a row whose vertex is given, and how many are before its cut-off. That is
    /// [`NONE`] if its offsets are invalid.
    #[inline(always)]
    pub unsafe fn early_edges(&self, row: u32, vertex: u64) -> (u64, u32) {
        // SAFETY: the caller's row exists, and only valid graphs have times.
        unsafe {
            let (begin, degree) = self.adjacency.edges_of(vertex);
            if self.rows.cutoffs.is_null() || !self.adjacency.times.is_given() {
                return (begin, degree);
            }
            let (times, cutoff) = (self.adjacency.times.at(begin), self.rows.cutoff(row));
            (begin, times.partition_point(degree, |time| time.get() < cutoff))
        }
    }

    /// Which of a row's edges are kept.
    #[inline(always)]
    pub unsafe fn mask_of(&self, row: u32) -> Mask {
        if self.masks.len == 0 {
            return Mask::ALL;
        }
        // SAFETY: the caller keeps `row` below the count of rows.
        unsafe { self.masks.of(self.rows.vertex(row) as u32) }
    }

    /// The row that has position `at` of the sample, its edges, and which of its draws that is.
    #[inline(always)]
    pub unsafe fn draw_at(&self, at: u32) -> (u32, RowEdges, u32) {
        // SAFETY: each row has an end, and the caller's position is below the last.
        unsafe {
            let rows = self.rows.count();
            let row = match u64::from(rows) * u64::from(self.fanout) == self.total.get().into() {
                true => at / self.fanout.max(1),
                false => self.starts.at(1u32).partition_point(rows, |end| end.get() <= at),
            };
            (row, self.row_edges.at(row).load16(), at - self.starts.read(row))
        }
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
            let (begin, early) = self.early_edges(row, vertex);
            let kept = self.mask_of(row).count(early);
            let eligible = match self.eligible.is_null() {
                true if early == NONE => 0,
                true => kept,
                false => self.eligible.read(row),
            };
            let count =
                if self.replace && eligible > 0 { self.fanout } else { eligible.min(self.fanout) };
            let degree = if self.weighted { early } else { kept };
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

entry!(sample: graph_plan => Sum<HopPlan>, graph_total => Total);
