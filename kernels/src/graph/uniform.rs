//! Draws a plan's edges in time proportional to the fan-out, whatever the degree.
//!
//! Without replacement this is Floyd's method: draw `i` of `k` from `n` takes a candidate below
//! `n - k + i + 1`, or the highest such edge if an earlier draw has taken the candidate.

use super::rows::{HopPlan, Picks, RowEdges};
use super::sink::Sink;
use super::weighted::WeightedRow;
use crate::first::FirstSet;
use crate::hash::{Random, reduce, splitmix64};
use crate::{Entry, Kernel, Ptr, Steps, Warp, entry, unroll};

/// The edge that draw `draw` takes if its candidate is taken already.
#[inline(always)]
fn highest(edges: RowEdges, draw: u32) -> u32 {
    edges.degree - edges.count + draw
}

#[inline(always)]
fn candidate(random: Random, edges: RowEdges, draw: u32) -> u32 {
    reduce(random.bits(draw), (highest(edges, draw) + 1).into()) as u32
}

/// The pick of a draw that does not depend on its row's other draws, if this is one.
#[inline(always)]
fn independent(plan: &HopPlan, random: Random, edges: RowEdges, draw: u32) -> Option<u32> {
    if plan.replace {
        return Some(any_of(random, edges.degree, draw));
    }
    (plan.latest || edges.degree == edges.count).then(|| highest(edges, draw))
}

/// A uniform draw with replacement. The first is also the only one of a sample of one edge.
#[inline(always)]
pub fn any_of(random: Random, degree: u32, draw: u32) -> u32 {
    reduce(random.bits(draw), degree.into()) as u32
}

/// Samples with a small fan-out, uniformly or `WEIGHTED` without replacement. Each lane picks one
/// row's edges, and the warp then fetches them together, so that adjacent lanes read the same row and
/// write adjacent results.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DrawFew<const WEIGHTED: bool> {
    /// A counted plan.
    pub plan: HopPlan,
    /// The output.
    pub sink: Sink,
    /// The rows that a warp takes at a time, from 1 to 32. Few rows are done sooner by more warps.
    pub tile: u32,
}

impl<const WEIGHTED: bool> DrawFew<WEIGHTED> {
    /// The largest fan-out. A lane compares each draw with all its earlier ones, which by weight
    /// pays for longer, since the other way reads the whole row.
    pub const MAX_FANOUT: u32 = if WEIGHTED { 128 } else { 32 };

    /// Writes the picks of a row that has a count.
    #[inline(always)]
    unsafe fn pick(plan: &HopPlan, row: u32, edges: RowEdges, picks: Picks) {
        // SAFETY: the caller's row exists, and there is room for its count.
        unsafe {
            let (random, mask) = (plan.random_of(row), plan.mask_of(row));
            if WEIGHTED && edges.count < edges.degree {
                let from = WeightedRow::new(&plan.adjacency, edges.begin, edges.degree, mask);
                return from.draw_distinct(random, edges.count, picks);
            }
            for draw in 0..edges.count {
                picks.at(draw).set(independent(plan, random, edges, draw).unwrap_or_else(|| {
                    let own = candidate(random, edges, draw);
                    if picks.contains(draw, own) { highest(edges, draw) } else { own }
                }));
            }
            for draw in 0..if mask.len > 0 { edges.count } else { 0 } {
                picks.at(draw).set(mask.select(picks.at(draw).get()));
            }
        }
    }
}

impl<const WEIGHTED: bool> Kernel for DrawFew<WEIGHTED>
where
    Self: Entry,
{
    fn scratch_words(&self, lanes: u32) -> u32 {
        self.plan.fanout * (2 * lanes + 1)
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (Self { plan, sink, .. }, tile) = (self, self.tile.clamp(1, W::LANES));
        // The lane and draw of each of the tile's edges, and the picks by draw and lane. The odd
        // stride keeps both ways of reading the picks free of bank conflicts.
        let owners = warp.scratch(self.scratch_words(W::LANES));
        let picks = owners.at(plan.fanout * W::LANES);
        let picks_of = |lane: u32| Picks { first: picks.at(lane), stride: W::LANES + 1 };
        // SAFETY: no count exceeds the fan-out, and every pick is below its row's degree.
        unsafe {
            let rows = plan.rows.count();
            for first in warp.tasks(rows.div_ceil(tile)).map(|task| task * tile) {
                let row = first + warp.lane();
                let start = plan.starts.read(first);
                let edges = if row < rows.min(first + tile) {
                    plan.row_edges.at(row).load16()
                } else {
                    RowEdges::default()
                };
                let (before, total) = warp.prefix_sum(edges.count);
                if edges.count > 0 {
                    Self::pick(plan, row, edges, picks_of(warp.lane()));
                }
                (0..edges.count)
                    .for_each(|draw| owners.write(before + draw, draw << 5 | warp.lane()));
                warp.sync();
                for chunk in Steps::new(0, total, 4 * W::LANES) {
                    let index = |i: usize| chunk + i as u32 * W::LANES + warp.lane();
                    let mut found = [(0, 0, 0); 4];
                    unroll!(i < 4 => {
                        let owner = owners.read(index(i).min(total - 1));
                        let (lane, draw) = (owner & 31, owner >> 5);
                        let pick = u64::from(picks_of(lane).at(draw).get());
                        let edge = warp.shuffle64(edges.begin, lane) + pick;
                        found[i] = (first + lane, edge, plan.adjacency.neighbors.read(edge));
                    });
                    unroll!(i < 4 => {
                        let (row, edge, neighbor) = found[i];
                        if index(i) < total {
                            sink.put(plan, (start + index(i), row, edge), neighbor);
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
                let (row, edges, draw) = plan.draw_at(at);
                if edges.degree == edges.count {
                    continue;
                }
                let start = at - draw;
                let random = plan.random_of(row);
                let own = candidate(random, edges, draw);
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
                let (row, edges, draw) = plan.draw_at(at);
                let pick = if self.picks.is_null() {
                    let random = plan.random_of(row);
                    let rank = independent(plan, random, edges, draw)
                        .unwrap_or_else(|| self.distinct(random, edges, at - draw, draw));
                    plan.mask_of(row).select(rank)
                } else {
                    self.picks.read(at) as u32
                };
                let edge = edges.begin + u64::from(pick);
                self.sink.put(plan, (at, row, edge), plan.adjacency.neighbors.read(edge));
            }
        }
    }
}

entry!(sample: graph_draw_few => DrawFew<false>);
entry!(weighted: graph_draw_few_by_weight => DrawFew<true>);
entry!(sample_each: graph_claim_draws => ClaimDraws, graph_draw_each => DrawEach);
