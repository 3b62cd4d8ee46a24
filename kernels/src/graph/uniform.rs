//! Draws a plan's edges in time proportional to the fan-out, whatever the degree.
//!
//! Without replacement this is Floyd's method: draw `i` of `k` from `n` takes a candidate below
//! `n - k + i + 1`, or the highest such edge if an earlier draw has taken the candidate.

use super::rows::{HopPlan, RowEdges, Sink};
use crate::first::FirstSet;
use crate::hash::{Random, reduce, splitmix64};
use crate::{Kernel, Ptr, Steps, Warp, entry, unroll};

/// The edge that draw `draw` takes if its candidate is taken already.
#[inline(always)]
fn highest(edges: RowEdges, draw: u32) -> u32 {
    edges.degree - edges.count + draw
}

#[inline(always)]
fn candidate(random: Random, edges: RowEdges, draw: u32) -> u32 {
    reduce(random.bits(draw), (highest(edges, draw) + 1).into()) as u32
}

#[inline(always)]
fn with_replacement(random: Random, edges: RowEdges, draw: u32) -> u32 {
    reduce(random.bits(draw), edges.degree.into()) as u32
}

/// Samples with a small fan-out and no remote rows. Each lane picks one row's edges, and the warp then
/// fetches them together, so that adjacent lanes read the same row and write adjacent results.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DrawFew {
    /// A counted plan.
    pub plan: HopPlan,
    /// The output.
    pub sink: Sink,
}

impl DrawFew {
    /// The largest fan-out. A lane compares each draw with all its earlier ones.
    pub const MAX_FANOUT: u32 = 32;
}

impl Kernel for DrawFew {
    fn scratch_words(&self, lanes: u32) -> u32 {
        self.plan.fanout * (2 * lanes + 1)
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { plan, sink } = self;
        // The lane and draw of each of the tile's edges, and the picks by draw and lane. The odd
        // stride keeps both ways of reading the picks free of bank conflicts.
        let owners = warp.scratch(self.scratch_words(W::LANES));
        let picks = owners.at(plan.fanout * W::LANES);
        let pick_of = |lane: u32, draw: u32| picks.at(draw * (W::LANES + 1) + lane);
        // SAFETY: no count exceeds the fan-out, and every pick is below its row's degree.
        unsafe {
            let rows = plan.rows.count();
            for first in warp.tiles(rows) {
                let row = first + warp.lane();
                let start = plan.starts.read(first);
                let edges =
                    if row < rows { plan.row_edges.at(row).load16() } else { RowEdges::default() };
                let random = plan.random_of(row.min(rows - 1));
                let (before, total) = warp.prefix_sum(edges.count);
                for draw in 0..edges.count {
                    let mut pick = draw;
                    if plan.replace {
                        pick = with_replacement(random, edges, draw);
                    } else if edges.degree > edges.count {
                        pick = candidate(random, edges, draw);
                        let is_same = |earlier| pick_of(warp.lane(), earlier).get() == pick;
                        if (0..draw).fold(false, |taken, earlier| taken | is_same(earlier)) {
                            pick = highest(edges, draw);
                        }
                    }
                    pick_of(warp.lane(), draw).set(pick);
                    owners.write(before + draw, draw << 5 | warp.lane());
                }
                warp.sync();
                for chunk in Steps::new(0, total, 4 * W::LANES) {
                    let index = |i: usize| chunk + i as u32 * W::LANES + warp.lane();
                    let mut found = [(0, 0, 0); 4];
                    unroll!(i < 4 => {
                        let owner = owners.read(index(i).min(total - 1));
                        let (lane, draw) = (owner & 31, owner >> 5);
                        let pick = u64::from(pick_of(lane, draw).get());
                        let edge = warp.shuffle64(edges.begin, lane) + pick;
                        found[i] = (first + lane, edge, plan.adjacency.neighbors.read_once(edge));
                    });
                    unroll!(i < 4 => {
                        let (row, edge, neighbor) = found[i];
                        if index(i) < total {
                            sink.put(plan, &plan.adjacency, (start + index(i), row, edge), neighbor);
                        }
                    });
                }
                warp.sync();
            }
        }
    }
}

/// Finds, for a large fan-out, the first draw of each row that has each candidate.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ClaimDraws {
    /// A counted plan.
    pub plan: HopPlan,
    /// A vacant set.
    pub set: FirstSet,
    /// Receives the cell of each position whose row has more edges than it takes.
    pub cells: Ptr<u32>,
}

impl Kernel for ClaimDraws {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let plan = &self.plan;
        // SAFETY: each position below the total has a row.
        unsafe {
            for at in warp.items(plan.total.get()) {
                let row = plan.row_of(at);
                let (edges, start): (RowEdges, _) =
                    (plan.row_edges.at(row).load16(), plan.starts.read(row));
                if edges.degree == RowEdges::REMOTE || edges.degree == edges.count {
                    continue;
                }
                let random = plan.random_of(row);
                let own = candidate(random, edges, at - start);
                let same = |other: u32| {
                    let draw = other.wrapping_sub(start);
                    draw < edges.count && candidate(random, edges, draw) == own
                };
                let hash = splitmix64(u64::from(row) << 32 | u64::from(own));
                self.cells.write(at, self.set.claim(hash, at, same).0);
            }
        }
    }
}

/// Samples with one lane for each edge of the result.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DrawEach {
    /// The plan and, if some row takes distinct edges uniformly but not all, its claimed draws.
    pub claimed: ClaimDraws,
    /// If given, the low half of each word is that position's pick.
    pub picks: Ptr<u64>,
    /// The output.
    pub sink: Sink,
}

impl DrawEach {
    /// Floyd's pick without the draws before it. A candidate is taken if an earlier draw had the
    /// same one, or if it is the highest edge of an earlier draw whose own candidate was taken.
    #[inline(always)]
    unsafe fn distinct(&self, random: Random, edges: RowEdges, start: u32, draw: u32) -> u32 {
        let ClaimDraws { set, cells, .. } = self.claimed;
        let mut link = draw;
        loop {
            // SAFETY: every draw of this row was claimed.
            if unsafe { set.cells.read(cells.read(start + link)) } != start + link {
                return highest(edges, draw);
            }
            let earlier = candidate(random, edges, link).wrapping_sub(highest(edges, 0));
            if earlier >= link {
                return candidate(random, edges, draw);
            }
            link = earlier;
        }
    }
}

impl Kernel for DrawEach {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let plan = &self.claimed.plan;
        // SAFETY: each position below the total has a row, and every pick is within that row.
        unsafe {
            for at in warp.items(plan.total.get()) {
                let row = plan.row_of(at);
                let (edges, start): (RowEdges, _) =
                    (plan.row_edges.at(row).load16(), plan.starts.read(row));
                let draw = at - start;
                if edges.degree == RowEdges::REMOTE {
                    let edge = edges.begin + u64::from(draw);
                    let neighbor = plan.remote_rows.neighbors.read(edge);
                    self.sink.put(plan, &plan.remote_rows, (at, row, edge), neighbor);
                    continue;
                }
                let pick = if !self.picks.is_null() {
                    self.picks.read(at) as u32
                } else if plan.replace {
                    with_replacement(plan.random_of(row), edges, draw)
                } else if edges.degree == edges.count {
                    draw
                } else {
                    self.distinct(plan.random_of(row), edges, start, draw)
                };
                let edge = edges.begin + u64::from(pick);
                let neighbor = plan.adjacency.neighbors.read(edge);
                self.sink.put(plan, &plan.adjacency, (at, row, edge), neighbor);
            }
        }
    }
}

entry!(sample: graph_draw_few => DrawFew);
entry!(sample_each: graph_claim_draws => ClaimDraws, graph_draw_each => DrawEach);
