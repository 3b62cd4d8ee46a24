//! Weighted draws from a row's running totals, in time that grows with the logarithm of its degree.
//!
//! A draw that meets an edge which is taken already is made again, from the weight that is left and
//! shifted past the taken edges. Either way, each other edge comes in proportion to its weight.

use super::adjacency::Adjacency;
use super::mask::Mask;
use super::race::is_eligible;
use super::rows::{HopPlan, Picks};
use super::{NONE, report};
use crate::fault::FaultKind;
use crate::hash::{Random, reduce};
use crate::{Kernel, Ptr, Warp, entry};

/// Running totals of integer weights.
#[derive(Clone, Copy)]
pub struct Totals {
    /// The sum of each weight and those before it.
    pub sums: Ptr<u64>,
    /// Their number.
    pub len: u32,
    /// The last of them.
    pub total: u64,
}

impl Totals {
    /// The first `len` of `sums`.
    #[inline(always)]
    pub unsafe fn new(sums: Ptr<u64>, len: u32) -> Self {
        // SAFETY: the caller's array has that many.
        Self { sums, len, total: if len == 0 { 0 } else { unsafe { sums.read(len - 1) } } }
    }

    /// The sum of the weights before number `at`, and its own weight.
    #[inline(always)]
    pub unsafe fn interval(self, at: u32) -> (u64, u64) {
        // SAFETY: the caller keeps `at` below the length.
        unsafe {
            let start = if at == 0 { 0 } else { self.sums.read(at - 1) };
            (start, self.sums.read(at) - start)
        }
    }

    /// The weight in whose interval `target` lies, by its number and its size. `target < total`.
    #[inline(always)]
    pub unsafe fn find(self, target: u64) -> (u32, u64) {
        let (mut low, mut high, mut below, mut above) = (0, self.len - 1, 0, self.total);
        let mut step = 0;
        while low < high {
            // Guesses by proportion find evenly spread weights in a few loads. Halving bounds the rest.
            let mut skip = (high - low) / 2;
            if step < 6 || step % 2 == 1 {
                let share = (target - below) as f32 / (above - below) as f32;
                skip = ((share * (high - low + 1) as f32) as u32).min(high - low - 1);
            }
            // SAFETY: the guess is below `high`.
            let sum = unsafe { self.sums.read(low + skip) };
            if sum <= target {
                (low, below) = (low + skip + 1, sum);
            } else {
                (high, above) = (low + skip, sum);
            }
            step += 1;
        }
        (low, above - below)
    }
}

/// The edges that a row has drawn so far.
#[derive(Clone, Copy)]
struct Taken {
    /// In ascending order.
    picks: Picks,
    len: u32,
    /// The sum of their integer weights.
    weight: u64,
}

/// The first edges of a row, to draw from.
#[derive(Clone, Copy)]
pub struct WeightedRow {
    weights: Ptr<f32>,
    degree: u32,
    /// Empty if the graph has none.
    totals: Totals,
    mask: Mask,
}

impl WeightedRow {
    /// Draws that meet excluded edges before one is shifted past those too.
    const TRIES: u32 = 8;

    /// The `degree` edges from `begin` on, which must have weights.
    #[inline(always)]
    pub unsafe fn new(adjacency: &Adjacency, begin: u64, degree: u32, mask: Mask) -> Self {
        let len = if adjacency.sums.is_given() { degree } else { 0 };
        // SAFETY: the caller's edges exist.
        let totals = unsafe { Totals::new(adjacency.sums.at(begin), len) };
        Self { weights: adjacency.weights.at(begin), degree, totals, mask }
    }

    /// Whether the row has running totals, and they say that every weight is zero.
    #[inline(always)]
    pub fn is_weightless(&self) -> bool {
        self.totals.len == self.degree && self.totals.total == 0
    }

    /// Draw number `draw` of independent ones. Some kept edge must be eligible.
    #[inline(always)]
    pub unsafe fn draw(&self, random: Random, draw: u32) -> u32 {
        let nothing = Taken { picks: Picks::NONE, len: 0, weight: 0 };
        // SAFETY: no pick is read, and our caller vouches for the row.
        unsafe { self.draw_other(random.branch(draw.into()), nothing).0 }
    }

    /// Draws `count` distinct edges, and leaves them in ascending order. That many kept edges must
    /// be eligible.
    #[inline(always)]
    pub unsafe fn draw_distinct(&self, random: Random, count: u32, picks: Picks) {
        let mut taken = Taken { picks, len: 0, weight: 0 };
        // SAFETY: the caller has room for `count` picks.
        unsafe {
            while taken.len < count {
                let (pick, weight) = self.draw_other(random.branch(taken.len.into()), taken);
                let mut at = taken.len;
                while at > 0 && picks.at(at - 1).get() > pick {
                    picks.at(at).set(picks.at(at - 1).get());
                    at -= 1;
                }
                picks.at(at).set(pick);
                (taken.len, taken.weight) = (taken.len + 1, taken.weight + weight);
            }
        }
    }

    /// An edge that is kept and not taken, and its integer weight.
    #[inline(always)]
    unsafe fn draw_other(&self, random: Random, taken: Taken) -> (u32, u64) {
        let (totals, mut left, mut excluded) = (self.totals, self.totals.total - taken.weight, 0);
        // SAFETY: each target is below the total, and each pick is an edge of the row.
        unsafe {
            for attempt in 0..=Self::TRIES {
                if attempt == Self::TRIES {
                    excluded = self.degree - self.mask.count(self.degree);
                    // The end of all weight moves by all that is skipped.
                    left = 2 * totals.total - self.skip(taken, excluded, totals.total);
                }
                // Each integer is off by less than 1. Where that could add up to a millionth of what
                // is left, the weights themselves decide.
                if left >> 20 < self.degree.into() {
                    break;
                }
                let mut target = reduce(random.bits(attempt), totals.total);
                if attempt > 0 {
                    target = self.skip(taken, excluded, reduce(random.bits(attempt), left));
                }
                let (pick, weight) = totals.find(target);
                if self.mask.keeps(pick) && !taken.picks.contains(taken.len, pick) {
                    return (pick, weight);
                }
            }
            let share = (random.bits(Self::TRIES + 1) >> 11) as f64 * (f64::EPSILON / 2.0);
            let (pick, _) = self.add_up(taken, share * self.add_up(taken, f64::INFINITY).1);
            (pick, if totals.len == 0 { 0 } else { totals.interval(pick).1 })
        }
    }

    /// Moves a point of the other edges' weight past the taken edges and the first `excluded` excluded ones.
    #[inline(always)]
    unsafe fn skip(&self, taken: Taken, excluded: u32, mut target: u64) -> u64 {
        let (mut picks, mut masked) = (0, 0);
        // SAFETY: both lists have that many edges of the row.
        unsafe {
            while picks < taken.len || masked < excluded {
                let pick = if picks < taken.len { taken.picks.at(picks).get() } else { NONE };
                let other =
                    if masked < excluded { self.mask.select_among::<false>(masked) } else { NONE };
                (picks, masked) =
                    (picks + u32::from(pick < other), masked + u32::from(pick >= other));
                let (start, weight) = self.totals.interval(pick.min(other));
                target += if target >= start { weight } else { 0 };
            }
        }
        target
    }

    /// Adds the weights that may be drawn until their sum exceeds `limit`. Returns the last edge
    /// added, and the sum.
    #[inline(always)]
    unsafe fn add_up(&self, taken: Taken, limit: f64) -> (u32, f64) {
        let (mut last, mut sum, mut passed, mut pick) = (0, 0.0, 0, 0);
        // SAFETY: only the row's edges and the taken picks are read.
        unsafe {
            while pick < self.degree && sum <= limit {
                let weight = self.weights.read(pick);
                if passed < taken.len && taken.picks.at(passed).get() == pick {
                    passed += 1;
                } else if is_eligible(weight) && self.mask.keeps(pick) {
                    (last, sum) = (pick, sum + f64::from(weight));
                }
                pick += 1;
            }
        }
        (last, sum)
    }
}

/// Counts each row's kept edges of positive weight. It stops at the fan-out, unless the plan has a
/// log, to which it reports invalid weights. A warp owns a row.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CountEligible {
    /// A plan that is not counted yet, with room in `eligible`.
    pub plan: HopPlan,
}

impl Kernel for CountEligible {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let plan = &self.plan;
        // SAFETY: only the weights and totals of valid rows are read.
        unsafe {
            for row in warp.tasks(plan.rows.count()) {
                let (begin, degree) = plan.early_edges(row, plan.rows.vertex(row));
                let (degree, mask) = (if degree == NONE { 0 } else { degree }, plan.mask_of(row));
                let (mut count, mut first) = (0, 0);
                while first < degree && (count < plan.fanout || !plan.faults.0.is_null()) {
                    let (pick, weights) = (first + warp.lane(), plan.adjacency.weights.at(begin));
                    let weight = if pick < degree { weights.read(pick) } else { 0.0 };
                    if !is_eligible(weight) && weight != 0.0 {
                        report(plan.faults, FaultKind::BadWeight, begin + u64::from(pick));
                    }
                    let found = warp.ballot(is_eligible(weight) && mask.keeps(pick)).count_ones();
                    (count, first) = (count + found, first + W::LANES);
                    if found == 0 && first < degree && plan.adjacency.sums.is_given() {
                        let sums = plan.adjacency.sums.at(begin).at(first - 1);
                        first += warp
                            .partition_point(degree - first, |at| sums.read(at + 1) == sums.get());
                    }
                }
                if warp.lane() == 0 {
                    plan.eligible.write(row, count);
                }
            }
        }
    }
}

/// Picks edges by weight with replacement. A lane owns a position of the sample.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PickWithReplacement {
    /// A counted plan. A row with a count has an eligible edge.
    pub plan: HopPlan,
    /// Receives each position's pick.
    pub picks: Ptr<u64>,
}

impl Kernel for PickWithReplacement {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let plan = &self.plan;
        // SAFETY: each position below the total has a row.
        unsafe {
            for at in warp.items(plan.total.get()) {
                let (row, edges, draw) = plan.draw_at(at);
                let from =
                    WeightedRow::new(&plan.adjacency, edges.begin, edges.degree, plan.mask_of(row));
                self.picks.write(at, from.draw(plan.random_of(row), draw).into());
            }
        }
    }
}

entry!(weighted:
    graph_count_eligible => CountEligible,
    graph_pick_with_replacement => PickWithReplacement,
);
