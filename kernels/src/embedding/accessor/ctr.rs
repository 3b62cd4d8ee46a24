//! The `ctr` accessor: show and click counts, a scalar weight, and a vector that is created once
//! the key has been seen enough.
//!
//! Values are `show, click, weight, vector[D]`; the vector is zero until it is created. State is
//! `delta_score`, the weight's optimizer state, the vector's, and then the three tags.

use super::initial::initial_values;
use super::update::{Accessor, Update};
use super::weights::{Before, Next, PerWeight, Weights};
use crate::arch::math::sqrt;
use crate::embedding::row::{Quad, Shape, quad};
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
    const MAY_IGNORE_GRADIENTS: bool = true;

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

    fn is_row_wise(&self) -> bool {
        [self.weight, self.vector]
            .iter()
            .all(|rule| matches!(rule.optimizer, CtrOptimizer::Adagrad | CtrOptimizer::AdagradV2))
    }

    #[inline(always)]
    fn row_wise(self) -> Self {
        let narrow = |rule: Rule| match rule.optimizer {
            CtrOptimizer::Adagrad => rule,
            _ => Rule { optimizer: CtrOptimizer::AdagradV2, ..rule },
        };
        Self { weight: narrow(self.weight), vector: narrow(self.vector), ..self }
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
    unsafe fn note_assigned(&self, shape: Shape, state: Ptr<u32>) {
        // SAFETY: the state ends with the tags.
        unsafe { state.write(shape.state_words - Self::TAGS + Self::HAS_VECTOR, 1) }
    }

    #[inline(always)]
    unsafe fn update<W: Warp>(&self, team: Team<W>, update: &Update<'_>, is_finite: bool) -> bool {
        let Update { shape, values, state, gradient, active, .. } = *update;
        let (counts, tags) =
            (values.cast::<[f32; 2]>(), state.at(shape.state_words - Self::TAGS).cast::<u32>());
        // SAFETY: the state has the words that `state_words` counts. Every lane reads the row's
        // scalars before the sync, and one writes them after it.
        unsafe {
            let space = update.space;
            let [shown, clicked] = gradient.cast::<[f32; 2]>().get();
            let ([show, click], delta_score, has_vector) = match active {
                true => (counts.get(), state.get(), tags.read(Self::HAS_VECTOR) != 0),
                false => ([0.0; 2], 0.0, false),
            };
            let (show, click) = (show + shown, click + clicked);
            let delta_score = delta_score + self.score(shown, clicked);
            let creates = active && !has_vector && self.score(show, click) >= self.vector_threshold;

            let gain = -self.batch_size / if shown > 0.0 { shown } else { 1.0 };
            let (gain, decay) = (gain * space.factors.gradient, space.weight_decay);
            let [head_rate, rate] =
                [space.head_rate * space.factors.rate, space.rate * space.factors.rate];
            let vector = update.vector(if has_vector { shape.dim } else { 0 });
            let numbers = values.cast::<f32>().at(2u32).into();
            let weight =
                Weights { numbers, gradient: gradient.at(2u32), len: active.into(), ..vector };
            let weight = self.weight.begin(team, weight, state.at(1u32), [gain, decay, head_rate]);
            let (only, has_weight) = (Quad::first(1), active && team.lane() == 0);
            let next_weight = if has_weight {
                self.weight.next(&weight, weight.weights.before(only, 0))
            } else {
                Next::NOTHING
            };
            let vector_state = state.at(1 + self.weight.state_words(1));
            let vector = self.vector.begin(team, vector, vector_state, [gain, decay, rate]);
            let tried = vector.weights.try_step(
                team,
                #[inline(always)]
                |before| self.vector.next(&vector, before),
            );

            let scalars = [[show, click, delta_score, 0.0], weight.scalars, vector.scalars];
            let is_finite = is_finite && Quad::first(4).are_finite(scalars);
            let is_finite = !team.any(!(is_finite & next_weight.is_finite & tried.is_finite));
            team.warp.sync();
            if !is_finite {
                return false;
            }
            if has_weight {
                counts.set([show, click]);
                state.set(delta_score);
                tags.cast().set([update.slot(), 0, u32::from(has_vector || creates)]);
                weight.weights.store(self.weight.per_weight(&weight), only, next_weight);
                self.weight.store_scalars(&weight);
                self.vector.store_scalars(&vector);
            }
            let per_weight = self.vector.per_weight(&vector);
            vector.weights.step(
                team,
                per_weight,
                tried,
                #[inline(always)]
                |before| self.vector.next(&vector, before),
            );
            if creates {
                let random = update.random();
                for at in Quad::share(team, shape.dim) {
                    let initial = initial_values(&space, random, at);
                    vector.weights.numbers.store(at, quad(|i| self.vector.clamp(initial[i])));
                }
            }
            true
        }
    }
}

/// One group's step, which moves a weight along `gain * gradient - decay * weight`.
struct Step {
    weights: Weights,
    state: Ptr<f32>,
    gain: f32,
    decay: f32,
    /// The learning rate, with all that the group's scalars do to it.
    rate: f32,
    /// Shared Adam's moments before the step.
    moments: [f32; 2],
    /// The group's scalars after the step: `G` or the two moments, and then Adam's powers.
    scalars: [f32; 4],
}

impl Step {
    /// The direction that some weights move in.
    #[inline(always)]
    fn direction(&self, Before { weights, gradient, .. }: Before) -> [f32; 4] {
        quad(|i| self.gain * gradient[i] - self.decay * weights[i])
    }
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
    fn damping(&self, sum: f32) -> f32 {
        sqrt(self.initial_g2sum / (self.initial_g2sum + sum))
    }

    /// Adam's moments after the direction `g`.
    #[inline(always)]
    fn renew(&self, [m, v]: [[f32; 4]; 2], g: [f32; 4]) -> [[f32; 4]; 2] {
        let [beta1, beta2] = self.betas;
        [
            quad(|i| beta1 * m[i] + (1.0 - beta1) * g[i]),
            quad(|i| beta2 * v[i] + (1.0 - beta2) * g[i] * g[i]),
        ]
    }

    #[inline(always)]
    fn per_weight(&self, step: &Step) -> PerWeight {
        let arrays = match self.optimizer {
            CtrOptimizer::CoordinateAdagrad => 1,
            CtrOptimizer::Adam => 2,
            _ => 0,
        };
        PerWeight { start: step.state.into(), arrays }
    }

    /// Works out what a group's weights share, and writes nothing. The whole warp calls it.
    #[inline(always)]
    unsafe fn begin<W: Warp>(
        &self,
        team: Team<W>,
        weights: Weights,
        state: Ptr<f32>,
        [gain, decay, rate]: [f32; 3],
    ) -> Step {
        let n = weights.len;
        let mut step =
            Step { weights, state, gain, decay, rate, moments: [0.0; 2], scalars: [0.0; 4] };
        // SAFETY: the state has the words that `state_words` counts. With `n == 0` none is read.
        unsafe {
            match self.optimizer {
                CtrOptimizer::Adagrad | CtrOptimizer::AdagradV2 => {
                    let old = if n > 0 { state.get() } else { 1.0 };
                    step.scalars[0] = old + weights.mean_square(team, |g| gain * g, -decay);
                    step.rate = match self.optimizer {
                        CtrOptimizer::Adagrad => rate * self.damping(old),
                        _ => rate / (sqrt(step.scalars[0]) + self.epsilon),
                    };
                }
                CtrOptimizer::CoordinateAdagrad => {}
                CtrOptimizer::Adam | CtrOptimizer::SharedAdam => {
                    let powers = state.at(self.state_words(n) - 2).cast::<[f32; 2]>();
                    let [p1, p2] = if n > 0 { powers.get() } else { [0.0; 2] };
                    step.rate = rate * sqrt(1.0 - p2) / (1.0 - p1);
                    (step.scalars[2], step.scalars[3]) = (p1 * self.betas[0], p2 * self.betas[1]);
                }
            }
            if let CtrOptimizer::SharedAdam = self.optimizer {
                step.moments = if n > 0 { state.cast().get() } else { [0.0; 2] };
                let (mut sum_m, mut sum_v) = (0.0, 0.0);
                for at in Quad::share(team, n) {
                    let [m, v] = self.renew(
                        [[step.moments[0]; 4], [step.moments[1]; 4]],
                        step.direction(weights.before(at, 0)),
                    );
                    (sum_m, sum_v) = (sum_m + at.sum(m), sum_v + at.sum(v));
                }
                step.scalars[0] = team.sum(sum_m) / n.max(1) as f32;
                step.scalars[1] = team.sum(sum_v) / n.max(1) as f32;
            }
        }
        step
    }

    /// A weight counts as finite only if it is so before it is clamped.
    #[inline(always)]
    unsafe fn next(&self, step: &Step, before: Before) -> Next {
        let (rate, state) = (step.rate, self.per_weight(step).start);
        // SAFETY: the quad lies within the weights, and each array of state is as long.
        let mut next = unsafe {
            let (at, w, g) = (before.at, before.weights, step.direction(before));
            match self.optimizer {
                CtrOptimizer::Adagrad | CtrOptimizer::AdagradV2 => {
                    Next::new(at, quad(|i| w[i] + rate * g[i]), [])
                }
                CtrOptimizer::CoordinateAdagrad => {
                    let old = state.load(at);
                    let weights = quad(|i| w[i] + rate * self.damping(old[i]) * g[i]);
                    Next::new(at, weights, [quad(|i| old[i] + g[i] * g[i])])
                }
                CtrOptimizer::Adam | CtrOptimizer::SharedAdam => {
                    let old = match self.optimizer {
                        CtrOptimizer::Adam => {
                            [state.load(at), state.skip(step.weights.len.into()).load(at)]
                        }
                        _ => [[step.moments[0]; 4], [step.moments[1]; 4]],
                    };
                    let [m, v] = self.renew(old, g);
                    Next::new(
                        at,
                        quad(|i| w[i] + rate * m[i] / (sqrt(v[i]) + self.epsilon)),
                        [m, v],
                    )
                }
            }
        };
        next.weights = quad(|i| self.clamp(next.weights[i]));
        next
    }

    #[inline(always)]
    unsafe fn store_scalars(&self, step: &Step) {
        let (n, [first, second, p1, p2]) = (step.weights.len, step.scalars);
        // SAFETY: the state has the words that `state_words` counts.
        unsafe {
            match self.optimizer {
                _ if n == 0 => {}
                CtrOptimizer::Adagrad | CtrOptimizer::AdagradV2 => step.state.set(first),
                CtrOptimizer::CoordinateAdagrad => {}
                CtrOptimizer::Adam => step.state.at(2 * n).cast().set([p1, p2]),
                CtrOptimizer::SharedAdam => step.state.cast().set([first, second, p1, p2]),
            }
        }
    }
}
