//! The `ctr` accessor: show and click counts, a scalar weight, and a vector that is created once
//! the key has been seen enough.
//!
//! Values are `show, click, weight, vector[D]`; the vector is zero until it is created. State is
//! `delta_score`, the weight's optimizer state, the vector's, and then the three tags.

use super::{Accessor, Update, Weights};
use crate::arch::math::sqrt;
use crate::embedding::row::{Numbers, Quad, Shape, quad};
use crate::embedding::table::Space;
use crate::hash::Random;
use crate::{Ptr, Team, Warp};

/// The optimizers, with their state for `n` weights.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum CtrOptimizer {
    /// `G`.
    Adagrad,
    /// `G[n]`.
    CoordinateAdagrad,
    /// `G`.
    AdagradV2,
    /// `m[n]`, `v[n]`, `p1`, `p2`.
    Adam,
    /// `m`, `v`, `p1`, `p2`.
    SharedAdam,
}

/// How one group of weights is stepped.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rule {
    /// The optimizer.
    pub optimizer: CtrOptimizer,
    /// Adagrad's `G0`.
    pub initial_g2sum: f32,
    /// Adam's decay rates.
    pub betas: [f32; 2],
    /// Added to the root in a denominator.
    pub epsilon: f32,
    /// The lowest and highest weight.
    pub bounds: [f32; 2],
}

/// The settings of the accessor.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ctr {
    /// For the scalar weight.
    pub weight: Rule,
    /// For the vector.
    pub vector: Rule,
    /// A new scalar weight is uniform in `[-initial_range, initial_range)`.
    pub initial_range: f32,
    /// The score of a show without a click, and of a click.
    pub coefficients: [f32; 2],
    /// The score at which the vector is created.
    pub vector_threshold: f32,
    /// The batch size of the current push.
    pub batch_size: f32,
}

impl Ctr {
    /// The tag that holds the slot of the latest push, or all ones.
    pub const SLOT: u32 = 0;
    /// The tag that counts days without a push.
    pub const UNSEEN_DAYS: u32 = 1;
    /// The tag that is 1 once the vector exists.
    pub const HAS_VECTOR: u32 = 2;
    const TAGS: u32 = 3;

    /// How much a key's shows and clicks are worth.
    #[inline(always)]
    pub fn score(&self, show: f32, click: f32) -> f32 {
        (show - click) * self.coefficients[0] + click * self.coefficients[1]
    }
}

impl Accessor for Ctr {
    const HEAD: u32 = 3;
    const COUNTERS: u32 = 2;

    #[inline(always)]
    fn state_words(&self, dim: u32) -> u32 {
        1 + self.weight.state_words(1) + self.vector.state_words(dim) + Self::TAGS
    }

    #[inline(always)]
    fn tag_words(&self) -> u32 {
        Self::TAGS
    }

    #[inline(always)]
    fn initial_state(&self, shape: Shape, word: u32) -> u32 {
        let (vector, tags) = (1 + self.weight.state_words(1), shape.state_words - Self::TAGS);
        if word < vector {
            self.weight.initial_state(vector - word).to_bits()
        } else if word < tags {
            self.vector.initial_state(tags - word).to_bits()
        } else if word == tags + Self::SLOT {
            u32::MAX
        } else {
            0
        }
    }

    #[inline(always)]
    fn gain(&self) -> f32 {
        self.batch_size
    }

    #[inline(always)]
    unsafe fn initialise<W: Warp>(
        &self,
        team: Team<W>,
        space: &Space,
        values: Ptr<u8>,
        random: Random,
    ) {
        // SAFETY: the row has a head of three and a vector of `dim`.
        unsafe {
            if team.lane() == 0 {
                // Adding zero turns the -0.0 of an empty range into 0.0.
                let weight = (2.0 * random.unit(u32::MAX) - 1.0) * self.initial_range + 0.0;
                values.cast().set([0.0, 0.0, self.weight.clamp(weight)]);
            }
            for at in Quad::share(team, space.shape.dim) {
                space.shape.vector(values).store(at, [0.0; 4]);
            }
        }
    }

    #[inline(always)]
    unsafe fn update<W: Warp>(&self, team: Team<W>, update: &Update<'_>) {
        let Update { shape, values, state, gradient, active, .. } = *update;
        let (counts, tags) =
            (values.cast::<[f32; 2]>(), state.at(shape.state_words - Self::TAGS).cast::<u32>());
        // SAFETY: the state has the words that `state_words` counts. Every lane reads the row's
        // scalars before the sync, and one writes them after it.
        unsafe {
            let space = update.space();
            let [shown, clicked] = gradient.cast::<[f32; 2]>().get();
            let ([show, click], delta_score, has_vector) = match active {
                true => (counts.get(), state.get(), tags.read(Self::HAS_VECTOR) != 0),
                false => ([0.0; 2], 0.0, false),
            };
            let (show, click) = (show + shown, click + clicked);
            let creates = active && !has_vector && self.score(show, click) >= self.vector_threshold;
            team.warp.sync();
            if active && team.lane() == 0 {
                counts.set([show, click]);
                state.set(delta_score + self.score(shown, clicked));
                tags.cast().set([update.slot(), 0, u32::from(has_vector || creates)]);
            }

            let gain = -self.batch_size / if shown > 0.0 { shown } else { 1.0 };
            let vector = update.vector(if has_vector { shape.dim } else { 0 });
            let numbers = values.cast::<f32>().at(2u32).into();
            let weight =
                Weights { numbers, gradient: gradient.at(2u32), len: active.into(), ..vector };
            let step = |rate| Step { gain, decay: space.weight_decay, rate };
            self.weight.step(team, weight, state.at(1u32), step(space.head_rate));
            self.vector.step(
                team,
                vector,
                state.at(1 + self.weight.state_words(1)),
                step(space.rate),
            );
            if creates {
                let random = update.random();
                for at in Quad::share(team, shape.dim) {
                    let initial = space.initial_values(random, at);
                    vector.numbers.store(at, quad(|i| self.vector.clamp(initial[i])));
                }
            }
        }
    }
}

/// A step moves a weight along `gain * gradient - decay * weight`.
#[derive(Clone, Copy)]
struct Step {
    gain: f32,
    decay: f32,
    rate: f32,
}

impl Rule {
    /// Words of state for `n` weights.
    #[inline(always)]
    pub fn state_words(&self, n: u32) -> u32 {
        match self.optimizer {
            CtrOptimizer::Adagrad | CtrOptimizer::AdagradV2 => 1,
            CtrOptimizer::CoordinateAdagrad => n,
            CtrOptimizer::Adam => 2 * n + 2,
            CtrOptimizer::SharedAdam => 4,
        }
    }

    /// The first value of the word that is `from_end` before the end of the state.
    #[inline(always)]
    pub fn initial_state(&self, from_end: u32) -> f32 {
        match (self.optimizer, from_end) {
            (CtrOptimizer::Adam | CtrOptimizer::SharedAdam, 2) => self.betas[0],
            (CtrOptimizer::Adam | CtrOptimizer::SharedAdam, 1) => self.betas[1],
            _ => 0.0,
        }
    }

    #[inline(always)]
    fn clamp(&self, weight: f32) -> f32 {
        weight.max(self.bounds[0]).min(self.bounds[1])
    }

    #[inline(always)]
    unsafe fn step<W: Warp>(
        &self,
        team: Team<W>,
        weights: Weights,
        state: Ptr<f32>,
        Step { gain, decay, rate }: Step,
    ) {
        let (n, per_weight) = (weights.len, Numbers::from(state));
        let writes = n > 0 && team.lane() == 0;
        let direction = |w: [f32; 4], g: [f32; 4]| quad(|i| gain * g[i] - decay * w[i]);
        let damping = |sum: f32| sqrt(self.initial_g2sum / (self.initial_g2sum + sum));
        // SAFETY: the state has the words that `state_words` counts. Every lane reads the scalars
        // before a sync, and one writes them after it. With `n == 0` nothing is touched.
        unsafe {
            match self.optimizer {
                CtrOptimizer::Adagrad | CtrOptimizer::AdagradV2 => {
                    let old = if n > 0 { state.get() } else { 1.0 };
                    let sum = old + weights.mean_square(team, gain, -decay);
                    let factor = match self.optimizer {
                        CtrOptimizer::Adagrad => rate * damping(old),
                        _ => rate / (sqrt(sum) + self.epsilon),
                    };
                    weights.step(
                        team,
                        #[inline(always)]
                        |_, w, g| {
                            let g = direction(w, g);
                            quad(|i| self.clamp(w[i] + factor * g[i]))
                        },
                    );
                    team.warp.sync();
                    if writes {
                        state.set(sum);
                    }
                }
                CtrOptimizer::CoordinateAdagrad => weights.step(
                    team,
                    #[inline(always)]
                    |at, w, g| {
                        let (g, old) = (direction(w, g), per_weight.load(at));
                        per_weight.store(at, quad(|i| old[i] + g[i] * g[i]));
                        quad(|i| self.clamp(w[i] + rate * damping(old[i]) * g[i]))
                    },
                ),
                CtrOptimizer::Adam | CtrOptimizer::SharedAdam => {
                    let (shared, [beta1, beta2]) =
                        (matches!(self.optimizer, CtrOptimizer::SharedAdam), self.betas);
                    let (moments, second) = (state.cast::<[f32; 2]>(), per_weight.skip(n.into()));
                    let powers = state.at(self.state_words(n) - 2).cast::<[f32; 2]>();
                    let [p1, p2] = if n > 0 { powers.get() } else { [0.0; 2] };
                    let [old_m, old_v] = if n > 0 && shared { moments.get() } else { [0.0; 2] };
                    let rate = rate * sqrt(1.0 - p2) / (1.0 - p1);
                    let (mut sum_m, mut sum_v) = (0.0, 0.0);
                    weights.step(
                        team,
                        #[inline(always)]
                        |at, w, g| {
                            let g = direction(w, g);
                            let (m, v) = if shared {
                                ([old_m; 4], [old_v; 4])
                            } else {
                                (per_weight.load(at), second.load(at))
                            };
                            let m = quad(|i| beta1 * m[i] + (1.0 - beta1) * g[i]);
                            let v = quad(|i| beta2 * v[i] + (1.0 - beta2) * g[i] * g[i]);
                            if shared {
                                (sum_m, sum_v) = (sum_m + at.sum(m), sum_v + at.sum(v));
                            } else {
                                per_weight.store(at, m);
                                second.store(at, v);
                            }
                            quad(|i| self.clamp(w[i] + rate * m[i] / (sqrt(v[i]) + self.epsilon)))
                        },
                    );
                    let sums = [team.sum(sum_m), team.sum(sum_v)];
                    team.warp.sync();
                    if writes {
                        powers.set([p1 * beta1, p2 * beta2]);
                        if shared {
                            moments.set([sums[0] / n as f32, sums[1] / n as f32]);
                        }
                    }
                }
            }
        }
    }
}
