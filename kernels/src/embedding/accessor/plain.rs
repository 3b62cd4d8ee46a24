//! The `plain` accessor: a vector under PyTorch's rules.

use super::initial::initial_values;
use super::update::{Accessor, Update};
use super::weights::{Before, Next, PerWeight, Weights};
use crate::arch::math::sqrt;
use crate::embedding::row::{Quad, Shape, quad};
use crate::embedding::table::Space;
use crate::hash::Random;
use crate::{Ptr, Team, Warp, field};

/// The optimizers, with their state for a vector of length `D`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Optimizer {
    /// None.
    Sgd,
    /// `sum[D]`.
    Adagrad,
    /// `sum`.
    RowwiseAdagrad,
    /// `m[D]`, `v[D]`.
    Adam,
}

/// The settings of the accessor.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Plain {
    /// The optimizer.
    pub optimizer: Optimizer,
    /// The first value of every state word.
    pub initial_state: f32,
    /// Added to the root in a denominator.
    pub epsilon: f32,
    /// One minus each of Adam's decay rates.
    pub renewal: [f32; 2],
}

impl Accessor for Plain {
    const HEAD: u32 = 0;
    const COUNTERS: u32 = 0;
    const MAY_IGNORE_GRADIENTS: bool = false;

    #[inline(always)]
    fn of_space(&self, space: &Space) -> Self {
        let [kind, floats @ ..] = space.optimizer;
        let optimizer = match kind {
            0 => Optimizer::Sgd,
            1 => Optimizer::Adagrad,
            2 => Optimizer::RowwiseAdagrad,
            _ => Optimizer::Adam,
        };
        let [initial_state, epsilon, first, second] = quad(|i| f32::from_bits(floats[i]));
        Self { optimizer, initial_state, epsilon, renewal: [first, second] }
    }

    #[inline(always)]
    fn state_words(&self, dim: u32) -> u32 {
        match self.optimizer {
            Optimizer::Sgd => 0,
            Optimizer::Adagrad => dim,
            Optimizer::RowwiseAdagrad => 1,
            Optimizer::Adam => 2 * dim,
        }
    }

    #[inline(always)]
    fn tag_words(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn initial_state(&self, shape: Shape, word: u32) -> u32 {
        // A table that tracks usage has more words, which start at zero.
        if word < self.state_words(shape.dim) { self.initial_state.to_bits() } else { 0 }
    }

    #[inline(always)]
    fn gain(&self) -> f32 {
        1.0
    }

    fn is_row_wise(&self) -> bool {
        matches!(self.optimizer, Optimizer::Sgd | Optimizer::RowwiseAdagrad)
    }

    #[inline(always)]
    fn row_wise(self) -> Self {
        match self.optimizer {
            Optimizer::Sgd => self,
            _ => Self { optimizer: Optimizer::RowwiseAdagrad, ..self },
        }
    }

    #[inline(always)]
    unsafe fn initialise<W: Warp>(
        &self,
        team: Team<W>,
        space: &Space,
        values: Ptr<u8>,
        random: Random,
    ) {
        for at in Quad::share(team, space.shape.dim) {
            // SAFETY: the quad lies within the vector.
            unsafe { space.shape.vector(values).store(at, initial_values(space, random, at)) }
        }
    }

    #[inline(always)]
    unsafe fn update<W: Warp>(&self, team: Team<W>, update: &Update<'_>, is_finite: bool) -> bool {
        // SAFETY: our caller has the same obligation.
        unsafe { self.step::<W, false>(team, update, is_finite) }
    }
}

/// The `plain` accessor for key spaces that have an optimizer of their own, clip their gradients or
/// decouple their weight decay. Tables with none of that are spared its registers.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct PerSpace(pub Plain);

impl Accessor for PerSpace {
    const HEAD: u32 = Plain::HEAD;
    const COUNTERS: u32 = Plain::COUNTERS;
    const MAY_IGNORE_GRADIENTS: bool = false;

    #[inline(always)]
    fn of_space(&self, space: &Space) -> Self {
        Self(self.0.of_space(space))
    }

    #[inline(always)]
    fn state_words(&self, dim: u32) -> u32 {
        self.0.state_words(dim)
    }

    #[inline(always)]
    fn tag_words(&self) -> u32 {
        self.0.tag_words()
    }

    #[inline(always)]
    fn initial_state(&self, shape: Shape, word: u32) -> u32 {
        self.0.initial_state(shape, word)
    }

    #[inline(always)]
    fn gain(&self) -> f32 {
        self.0.gain()
    }

    #[inline(always)]
    unsafe fn initialise<W: Warp>(
        &self,
        team: Team<W>,
        space: &Space,
        values: Ptr<u8>,
        random: Random,
    ) {
        // SAFETY: our caller has the same obligation.
        unsafe { self.0.initialise(team, space, values, random) }
    }

    #[inline(always)]
    unsafe fn update<W: Warp>(&self, team: Team<W>, update: &Update<'_>, is_finite: bool) -> bool {
        // SAFETY: the space's optimizer has shaped its rows.
        unsafe { self.0.of_space(&update.space).step::<W, true>(team, update, is_finite) }
    }
}

impl Plain {
    /// The form that a [`Space`] holds.
    pub fn to_words(self) -> [u32; 5] {
        let floats = [self.initial_state, self.epsilon, self.renewal[0], self.renewal[1]];
        let [a, b, c, d] = floats.map(f32::to_bits);
        [self.optimizer as u32, a, b, c, d]
    }

    /// As [`Accessor::update`]. Only with `IS_FULL` does it clip, and decouple a decay.
    #[inline(always)]
    unsafe fn step<W: Warp, const IS_FULL: bool>(
        &self,
        team: Team<W>,
        update: &Update<'_>,
        mut is_finite: bool,
    ) -> bool {
        // SAFETY: the state has the words that `state_words` counts, and a team without a row has
        // a vector of length zero. Every lane reads the row's sum before the sync, and one writes
        // it after.
        unsafe {
            let Space { weight_decay, factors, clip_value, clip_norm, .. } = update.space;
            let mut rate = update.space.rate * factors.rate;
            let kept = if IS_FULL { 1.0 - rate * update.space.decoupled_decay } else { 1.0 };
            let mut weights = update.vector(if update.active { update.shape.dim } else { 0 });
            let (mut state, mut sum) = (PerWeight { start: update.state.into(), arrays: 0 }, 0.0);
            let mut adjustment =
                Adjustment { gain: factors.gradient, bound: IS_FULL.then_some(clip_value) };
            if IS_FULL && clip_norm.is_finite() {
                let mean = weights.mean_square(team, |g| adjustment.of(g), 0.0);
                let norm = sqrt(mean * weights.len as f32);
                adjustment.gain *= (clip_norm / (norm + 1e-6)).min(1.0);
                is_finite &= norm.is_finite();
            }
            match self.optimizer {
                Optimizer::Sgd => {}
                Optimizer::RowwiseAdagrad => {
                    let old = if update.active { update.first_state() } else { 1.0 };
                    sum = old + weights.mean_square(team, |g| adjustment.of(g), weight_decay);
                    rate /= sqrt(sum) + self.epsilon;
                }
                Optimizer::Adagrad => state.arrays = 1,
                Optimizer::Adam => {
                    rate *= field!(update.table.clocks.at(update.space_index), correction).get();
                    state.arrays = 2;
                }
            }
            let step = Step { weights, state, adjustment, rate, weight_decay, kept };
            let tried = weights.try_step(
                team,
                #[inline(always)]
                |before| self.next(&step, before),
            );
            let is_finite = !team.any(!(is_finite & tried.is_finite & sum.is_finite()));
            if let Optimizer::RowwiseAdagrad = self.optimizer {
                team.warp.sync();
                if update.active && is_finite && team.lane() == 0 {
                    update.state.set(sum);
                }
            }
            weights.len = if is_finite { weights.len } else { 0 };
            weights.step(
                team,
                state,
                tried,
                #[inline(always)]
                |before| self.next(&step, before),
            );
            is_finite
        }
    }
}

/// What becomes of a merged gradient before the optimizer sees it.
#[derive(Clone, Copy)]
struct Adjustment {
    gain: f32,
    bound: Option<f32>,
}

impl Adjustment {
    /// A number that is not finite is not clipped, so that its row is skipped.
    #[inline(always)]
    fn of(self, gradient: f32) -> f32 {
        let scaled = self.gain * gradient;
        match self.bound {
            Some(bound) if scaled.is_finite() => scaled.max(-bound).min(bound),
            _ => scaled,
        }
    }
}

/// What all quads of one row's update share.
struct Step {
    weights: Weights,
    state: PerWeight,
    adjustment: Adjustment,
    rate: f32,
    weight_decay: f32,
    /// What a decoupled decay leaves of a weight.
    kept: f32,
}

impl Plain {
    #[inline(always)]
    unsafe fn next(
        &self,
        &Step { weights, state, adjustment, rate, weight_decay, kept }: &Step,
        before: Before,
    ) -> Next {
        // SAFETY: the quad lies within the weights, and each array of state is as long.
        unsafe {
            let Before { at, weights: w, gradient: g } = before;
            let g = quad(|i| adjustment.of(g[i]) + weight_decay * w[i]);
            let w = quad(|i| kept * w[i]);
            let damped = |by: [f32; 4], sum: [f32; 4]| {
                quad(|i| w[i] - rate * (by[i] / (sqrt(sum[i]) + self.epsilon)))
            };
            match self.optimizer {
                Optimizer::Sgd | Optimizer::RowwiseAdagrad => {
                    Next::new(at, quad(|i| w[i] - rate * g[i]), [])
                }
                Optimizer::Adagrad => {
                    let old = state.start.load(at);
                    let sum = quad(|i| old[i] + g[i] * g[i]);
                    Next::new(at, damped(g, sum), [sum])
                }
                Optimizer::Adam => {
                    let (m, v) =
                        (state.start.load(at), state.start.skip(weights.len.into()).load(at));
                    let m = quad(|i| m[i] + (g[i] - m[i]) * self.renewal[0]);
                    let v = quad(|i| v[i] + (g[i] * g[i] - v[i]) * self.renewal[1]);
                    Next::new(at, damped(m, v), [m, v])
                }
            }
        }
    }
}
