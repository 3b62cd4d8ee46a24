//! Weighted sampling without replacement: each edge waits an exponential time whose rate is its
//! weight, and a row takes the edges that arrive first.
//!
//! It reads every weight, so it serves only large fan-outs and edges without running totals.

use core::f32::consts::{FRAC_1_SQRT_2, LN_2};

use super::rows::{HopPlan, RowEdges};
use crate::hash::Random;
use crate::{Kernel, Local, Ptr, Steps, Warp, entry, unroll};

/// A row with more edges is read by the whole warp.
const LONG: u32 = 256;
/// The largest fan-out whose heaps fit into scratch.
const SMALL: u32 = 32;
/// The entry of an edge that cannot be taken.
const NEVER: u64 = u64::MAX;

/// Whether an edge of this weight can be drawn.
#[inline(always)]
pub fn is_eligible(weight: f32) -> bool {
    weight > 0.0 && weight.is_finite()
}

/// `-ln(1 - x)` for `x` in `(0, 1)`, with full relative precision for the small values that decide
/// a long row.
#[inline(always)]
fn exponential(x: f32) -> f32 {
    let shifted = (1.0 - x).to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits());
    let exponent = shifted as i32 >> 23;
    let mantissa = f32::from_bits((shifted & 0x7f_ffff) + FRAC_1_SQRT_2.to_bits());
    let excess = if exponent == 0 { -x } else { mantissa - 1.0 };
    let s = excess / (2.0 + excess);
    let z = s * s;
    let series = 2.0 + z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0))));
    -(exponent as f32 * LN_2 + s * series)
}

/// The edge's uniform number, in `(0, 1)`.
#[inline(always)]
fn uniform(random: Random, pick: u32) -> f32 {
    let x = ((random.bits(pick) >> 32) as u32 as f32 + 0.5) * (1.0 / (1_u64 << 32) as f32);
    x.min(1.0 - f32::EPSILON / 2.0)
}

/// A weight's mantissa, and what dividing by the rest of it adds to the bits of a time. A time is
/// a float with a ninth exponent bit in place of a sign, so that no finite weight overflows it.
#[inline(always)]
fn split(weight: f32) -> (f32, u32) {
    let (bits, bias) = match weight < f32::MIN_POSITIVE {
        true => ((weight * (1 << 23) as f32).to_bits(), 255 + 23),
        false => (weight.to_bits(), 255),
    };
    (
        f32::from_bits(bits & 0x7f_ffff | 1.0_f32.to_bits()),
        u32::wrapping_sub(bias, bits >> 23) << 23,
    )
}

/// The edge's arrival time, above its pick.
#[inline(always)]
fn arrival(random: Random, pick: u32, weight: f32) -> u64 {
    let (mantissa, scale) = split(weight);
    let time = (exponential(uniform(random, pick)) / mantissa).to_bits().wrapping_add(scale);
    if is_eligible(weight) { u64::from(time) << 32 | u64::from(pick) } else { NEVER }
}

/// A time before the edge's arrival that needs no logarithm or division: `-ln(1 - x) >= x`, and a
/// mantissa is below 2.
#[inline(always)]
fn earliest(random: Random, pick: u32, weight: f32) -> u32 {
    (uniform(random, pick) * 0.499).to_bits().wrapping_add(split(weight).1)
}

/// One row's earliest arrivals so far. They stay in the order offered until there are too many.
struct Heap {
    /// Every `stride`th word holds an entry, if `stride` is not 0.
    near: Local<u64>,
    stride: u32,
    /// Otherwise the entries are here.
    far: Ptr<u64>,
    capacity: u32,
    len: u32,
    /// The latest entry, once they form a heap.
    latest: u64,
}

impl Heap {
    #[inline(always)]
    unsafe fn get(&self, at: u32) -> u64 {
        // SAFETY: `at < capacity`.
        unsafe {
            if self.stride == 0 { self.far.read(at) } else { self.near.read(at * self.stride) }
        }
    }

    #[inline(always)]
    unsafe fn set(&self, at: u32, entry: u64) {
        // SAFETY: `at < capacity`.
        unsafe {
            match self.stride {
                0 => self.far.write(at, entry),
                stride => self.near.write(at * stride, entry),
            }
        }
    }

    #[inline(always)]
    unsafe fn sift(&self, mut at: u32, entry: u64) {
        // SAFETY: every index is below `len`.
        unsafe {
            while 2 * at + 1 < self.len {
                let (left, right) = (2 * at + 1, (2 * at + 2).min(self.len - 1));
                let (a, b) = (self.get(left), self.get(right));
                if a.max(b) < entry {
                    break;
                }
                self.set(at, a.max(b));
                at = if a >= b { left } else { right };
            }
            self.set(at, entry);
        }
    }

    /// The capacity is not 0.
    #[inline(always)]
    unsafe fn offer(&mut self, entry: u64) {
        if entry >= self.latest {
            return;
        }
        // SAFETY: `len <= capacity`.
        unsafe {
            if self.len < self.capacity {
                self.set(self.len, entry);
                self.len += 1;
                return;
            }
            if self.latest == NEVER {
                (0..self.len / 2).rev().for_each(|at| self.sift(at, self.get(at)));
            }
            if entry < self.get(0) {
                self.sift(0, entry);
            }
            self.latest = self.get(0);
        }
    }
}

/// Picks the edges of each row. A lane owns a row.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PickWeighted {
    /// A counted plan. No row's count exceeds its eligible edges.
    pub plan: HopPlan,
    /// Receives a word for each position, with the pick in its low half.
    pub picks: Ptr<u64>,
}

impl Kernel for PickWeighted {
    fn scratch_words(&self, lanes: u32) -> u32 {
        if self.plan.fanout <= SMALL { 2 * self.plan.fanout * lanes } else { 0 }
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let plan = &self.plan;
        let near = warp.scratch(self.scratch_words(W::LANES)).cast().at(warp.lane());
        let stride = if plan.fanout <= SMALL { W::LANES } else { 0 };
        // SAFETY: weights are read within their rows, and a heap belongs to its row's lane.
        unsafe {
            let rows = plan.rows.count();
            for first in warp.tiles(rows) {
                let row = (first + warp.lane()).min(rows - 1);
                let edges: RowEdges = plan.row_edges.at(row).load16();
                let is_own = first + warp.lane() < rows;
                let degree = if is_own && edges.count > 0 { edges.degree } else { 0 };
                let far = self.picks.at(plan.starts.read(row));
                let mut heap =
                    Heap { near, stride, far, capacity: edges.count, len: 0, latest: NEVER };

                let (weights, random) =
                    (plan.adjacency.weights.at(edges.begin), plan.random_of(row));
                let mask = plan.mask_of(row);
                for pick in
                    (0..if degree <= LONG { degree } else { 0 }).filter(|&pick| mask.keeps(pick))
                {
                    heap.offer(arrival(random, pick, weights.read(pick)));
                }
                let mut long = warp.ballot(degree > LONG);
                while long != 0 {
                    let owner = long.trailing_zeros();
                    long &= long - 1;
                    self.offer_together(warp, first + owner, owner, &mut heap);
                }
                if stride != 0 {
                    (0..heap.len).for_each(|at| far.write(at, heap.get(at)));
                }
            }
        }
    }
}

impl PickWeighted {
    /// Offers the edges of `row`, in their order, to the heap of lane `owner`.
    #[inline(always)]
    unsafe fn offer_together<W: Warp>(&self, warp: W, row: u32, owner: u32, heap: &mut Heap) {
        // SAFETY: weights are read within the row.
        unsafe {
            let edges: RowEdges = self.plan.row_edges.at(row).load16();
            let (weights, random) =
                (self.plan.adjacency.weights.at(edges.begin), self.plan.random_of(row));
            let (mut latest, mask) = (NEVER, self.plan.mask_of(row));
            for chunk in Steps::new(0, edges.degree, 8 * W::LANES) {
                let pick = |i: u32| chunk + i * W::LANES + warp.lane();
                let weight = |i: u32| weights.at(pick(i).min(edges.degree - 1));
                // Deep into a long row hardly any edge arrives early, and this finds those cheaply.
                let mut groups = 0_u32;
                let mut times = [0; 8];
                unroll!(i < 8 => {
                    weight(i as u32 + 32).prefetch();
                    times[i] = earliest(random, pick(i as u32), weight(i as u32).get());
                });
                unroll!(i < 8 => {
                    groups |= u32::from(warp.any(times[i] <= (latest >> 32) as u32)) << i;
                });
                while groups != 0 {
                    let i = groups.trailing_zeros();
                    groups &= groups - 1;
                    let entry = arrival(random, pick(i), weight(i).get());
                    let is_early = pick(i) < edges.degree && entry < latest && mask.keeps(pick(i));
                    let mut early = warp.ballot(is_early);
                    while early != 0 {
                        let entry = warp.shuffle64(entry, early.trailing_zeros());
                        early &= early - 1;
                        if warp.lane() == owner {
                            heap.offer(entry);
                        }
                    }
                    latest = warp.shuffle64(heap.latest, owner);
                }
            }
        }
    }
}

entry!(race: graph_pick_weighted [registers: 56] => PickWeighted);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_edge_arrives_before_its_earliest_time() {
        let random = Random::new(1);
        for pick in 0..100_000 {
            let weight = f32::from_bits(1 + random.bits(!pick) as u32 % f32::MAX.to_bits());
            assert!(
                u64::from(earliest(random, pick, weight)) <= arrival(random, pick, weight) >> 32
            );
        }
    }

    #[test]
    fn the_logarithm_is_accurate_near_both_ends() {
        for x in [1e-10, 1e-5, 0.01, 0.29, 0.3, 0.5, 0.9, 0.999_999_f32] {
            let exact = -(-f64::from(x)).ln_1p();
            assert!((f64::from(exponential(x)) / exact - 1.0).abs() < 5e-7, "at {x}");
        }
    }
}
