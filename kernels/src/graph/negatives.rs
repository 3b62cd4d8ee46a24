//! Negative samples: nodes that are neither a row's own, nor its partner, nor its neighbours.
//!
//! A draw is tested by a search of the row's sorted neighbours. After a few rejections it is made
//! from the nodes that are left instead, so it never fails while there is one.

use bytemuck::Zeroable;

use super::NONE;
use super::adjacency::Split;
use super::rows::HopPlan;
use super::sink::Sink;
use super::weighted::Totals;
use crate::hash::{Random, reduce};
use crate::ptr::search;
use crate::{Kernel, Ptr, Warp, entry, unroll};

/// The vertices that negative samples are drawn from.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Candidates {
    /// If given, the running totals of their weights. Otherwise each weighs 1.
    pub sums: Ptr<u64>,
    /// Given with `sums`: for each row, the running totals of the weights of its sorted neighbours.
    pub neighbor_sums: Split<Ptr<u64>>,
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
    /// The running totals of their weights, if the candidates have any.
    sums: Ptr<u64>,
    degree: u32,
    /// The row's own vertex and its partner, in ascending order. One that is no candidate, or that is
    /// the other again, is [`NONE`].
    others: [u32; 2],
}

impl Barred {
    const TRIES: u32 = 32;

    #[inline(always)]
    unsafe fn new(
        plan: &HopPlan,
        candidates: Candidates,
        row: u32,
        (begin, degree): (u64, u32),
    ) -> Self {
        let candidate =
            |vertex: u64| if vertex < candidates.len.into() { vertex as u32 } else { NONE };
        // SAFETY: the caller's row exists.
        let (own, partner) = unsafe {
            let own = if candidates.include_rows { candidate(plan.rows.vertex(row)) } else { NONE };
            (
                own,
                if plan.rows.cutoffs.is_null() {
                    NONE
                } else {
                    candidate(plan.rows.cutoff(row) as u64)
                },
            )
        };
        let others = [own.min(partner), if own == partner { NONE } else { own.max(partner) }];
        let (neighbors, sums) =
            (plan.adjacency.sorted.at(begin), candidates.neighbor_sums.at(begin));
        Self { candidates, neighbors, sums, degree, others }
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

    /// The weight of the candidates below `vertex`, without that of the first `neighbors` neighbours.
    #[inline(always)]
    unsafe fn weight_below(&self, vertex: u32, neighbors: u32) -> u64 {
        if self.candidates.sums.is_null() {
            return (vertex - neighbors).into();
        }
        // SAFETY: the caller keeps both numbers within their lists.
        unsafe {
            Totals::new(self.candidates.sums, vertex).total
                - Totals::new(self.sums, neighbors).total
        }
    }

    /// The weight of the candidates that are not barred, and where the point `target` of that
    /// weight lies in the weight of all.
    #[inline(always)]
    unsafe fn skip(&self, mut target: u64) -> (u64, u64) {
        // SAFETY: only the row's entries, and the totals of candidates, are read.
        unsafe {
            let (barred, _) = self.search(self.candidates.len);
            let mut left = self.weight_below(self.candidates.len, barred);
            unroll!(i < 2 => {
                let (other, (below, is_neighbor)) = (self.others[i], self.search(self.others[i]));
                if other != NONE && !is_neighbor {
                    let start = self.weight_below(other, below);
                    let weight = self.weight_below(other + 1, below) - start;
                    (left, target) = (left - weight, target + if target >= start { weight } else { 0 });
                }
            });
            let passed =
                search(barred, |at| self.weight_below(self.neighbors.read(at), at) <= target);
            let len = self.candidates.len;
            (left, target + self.weight_below(len, 0) - self.weight_below(len, passed))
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
                if attempt == Self::TRIES
                    || (vertex != self.others[0]
                        && vertex != self.others[1]
                        && !self.search(vertex).1)
                {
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
                let has_any = edges.1 + 2 < candidates.positive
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
