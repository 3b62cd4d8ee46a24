//! Negative samples: nodes that are neither a row's own nor its neighbours.
//!
//! A draw is tested by a search of the row's sorted neighbours. After a few rejections it is made
//! from the nodes that are left instead, so it never fails while there is one.

use bytemuck::Zeroable;

use super::NONE;
use super::rows::HopPlan;
use super::sink::Sink;
use super::weighted::Totals;
use crate::hash::{Random, reduce};
use crate::{Kernel, Ptr, Warp, entry};

/// The vertices that negative samples are drawn from.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Candidates {
    /// If given, the running totals of their weights. Otherwise each weighs 1.
    pub sums: Ptr<u64>,
    /// They are the vertices below this one.
    pub len: u32,
    /// How many have a positive weight.
    pub positive: u32,
    /// Whether they are of the rows' own type.
    pub include_rows: bool,
}

/// The candidates that one row must not get.
struct Barred {
    candidates: Candidates,
    /// Ascending and distinct, up to where they are no candidates.
    neighbors: Ptr<u32>,
    degree: u32,
    /// The row's own vertex if it is a candidate, and otherwise [`NONE`].
    own: u32,
}

impl Barred {
    const TRIES: u32 = 32;

    #[inline(always)]
    unsafe fn new(plan: &HopPlan, candidates: Candidates, row: u32, edges: (u64, u32)) -> Self {
        // SAFETY: the caller's row exists.
        let vertex = unsafe { plan.rows.vertex(row) };
        let is_candidate = candidates.include_rows && vertex < candidates.len.into();
        let own = if is_candidate { vertex as u32 } else { NONE };
        Self { candidates, neighbors: plan.adjacency.sorted.at(edges.0), degree: edges.1, own }
    }

    /// How many neighbours are below `vertex`, and whether it is one itself.
    #[inline(always)]
    unsafe fn search(&self, vertex: u32) -> (u32, bool) {
        // SAFETY: only the row's entries are read.
        unsafe {
            let below = self.neighbors.partition_point(self.degree, |other| other.get() < vertex);
            (below, below < self.degree && self.neighbors.read(below) == vertex)
        }
    }

    /// The weight of the candidates that are not barred, and where the point `target` of that
    /// weight lies in the weight of all.
    #[inline(always)]
    unsafe fn skip(&self, mut target: u64) -> (u64, u64) {
        let Candidates { sums, len, .. } = self.candidates;
        // SAFETY: only the row's entries, and the totals of candidates, are read.
        unsafe {
            let ((barred, _), (below_own, is_neighbor)) = (self.search(len), self.search(self.own));
            let own = if is_neighbor { NONE } else { self.own };
            if sums.is_null() {
                target += u64::from(own != NONE && target >= u64::from(own - below_own));
                let passed = self.neighbors.partition_point(barred, |neighbor| {
                    let before = (neighbor.address() - self.neighbors.address()) / 4;
                    u64::from(neighbor.get()) - before as u64 <= target
                });
                return (
                    (len - barred - u32::from(own != NONE)).into(),
                    target + u64::from(passed),
                );
            }
            let totals = Totals::new(sums, len);
            let mut left = totals.total;
            for at in 0..barred + u32::from(own != NONE) {
                let vertex = match own != NONE && at >= below_own {
                    true if at == below_own => own,
                    is_past_own => self.neighbors.read(at - u32::from(is_past_own)),
                };
                let (start, weight) = totals.interval(vertex);
                (left, target) = (left - weight, target + if target >= start { weight } else { 0 });
            }
            (left, target)
        }
    }

    /// Some candidate of positive weight must not be barred.
    #[inline(always)]
    unsafe fn draw(&self, random: Random) -> u32 {
        let Candidates { sums, len, .. } = self.candidates;
        // SAFETY: each target is below the candidates' total weight.
        unsafe {
            let totals = match sums.is_null() {
                true => Totals { sums, len, total: len.into() },
                false => Totals::new(sums, len),
            };
            let mut attempt = 0;
            loop {
                let mut target = reduce(random.bits(attempt), totals.total);
                if attempt == Self::TRIES {
                    target = self.skip(reduce(random.bits(attempt), self.skip(0).0)).1;
                }
                let vertex = if sums.is_null() { target as u32 } else { totals.find(target).0 };
                if attempt == Self::TRIES || (vertex != self.own && !self.search(vertex).1) {
                    return vertex;
                }
                attempt += 1;
            }
        }
    }
}

/// Writes for each row 1 if it can have a negative sample, and otherwise 0.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CheckNegatives {
    /// A plan over a valid graph with sorted neighbours, and with room in `eligible`.
    pub plan: HopPlan,
    /// What is drawn from.
    pub candidates: Candidates,
}

impl Kernel for CheckNegatives {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { plan, candidates } = self;
        // SAFETY: each row has a vertex and a word.
        unsafe {
            for row in warp.items(plan.rows.count()) {
                let edges = plan.adjacency.edges_of(plan.rows.vertex(row));
                let has_any = edges.1 + 1 < candidates.positive
                    || Barred::new(plan, *candidates, row, edges).skip(0).0 > 0;
                plan.eligible.write(row, has_any.into());
            }
        }
    }
}

/// Draws the negative samples. A lane owns a position of the sample.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DrawNegatives {
    /// The launch that checked the rows. Its plan has been counted since.
    pub checked: CheckNegatives,
    /// The output, without edge ids or times.
    pub sink: Sink,
}

impl Kernel for DrawNegatives {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let CheckNegatives { plan, candidates } = &self.checked;
        // SAFETY: each position below the total has a row, which was found to have a candidate.
        unsafe {
            for at in warp.items(plan.total.get()) {
                let (row, edges, draw) = plan.draw_at(at);
                let barred = Barred::new(plan, *candidates, row, (edges.begin, edges.degree));
                let vertex = barred.draw(plan.random_of(row).branch(draw.into()));
                self.sink.put(plan, (at, row, 0), vertex.into());
            }
        }
    }
}

entry!(negatives: graph_check_negatives => CheckNegatives, graph_draw_negatives => DrawNegatives);
