//! The `plain` accessor: a vector under PyTorch's rules.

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
            unsafe { space.shape.vector(values).store(at, space.initial_values(random, at)) }
        }
    }

    #[inline(always)]
    unsafe fn update<W: Warp>(&self, team: Team<W>, update: &Update<'_>, is_finite: bool) -> bool {
        // SAFETY: the state has the words that `state_words` counts, and a team without a row has
        // a vector of length zero. Every lane reads the row's sum before the sync, and one writes
        // it after.
        unsafe {
            let Space { mut rate, weight_decay, .. } = update.space;
            let mut weights = update.vector(if update.active { update.shape.dim } else { 0 });
            let (mut state, mut sum) = (PerWeight { start: update.state.into(), arrays: 0 }, 0.0);
            match self.optimizer {
                Optimizer::Sgd => {}
                Optimizer::RowwiseAdagrad => {
                    let old = if update.active { update.first_state() } else { 1.0 };
                    sum = old + weights.mean_square(team, 1.0, weight_decay);
                    rate /= sqrt(sum) + self.epsilon;
                }
                Optimizer::Adagrad => state.arrays = 1,
                Optimizer::Adam => {
                    rate *= field!(update.table.header, clock).get().correction;
                    state.arrays = 2;
                }
            }
            let step = Step { weights, state, rate, weight_decay };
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

/// What all quads of one row's update share.
struct Step {
    weights: Weights,
    state: PerWeight,
    rate: f32,
    weight_decay: f32,
}

impl Plain {
    #[inline(always)]
    unsafe fn next(
        &self,
        &Step { weights, state, rate, weight_decay }: &Step,
        before: Before,
    ) -> Next {
        // SAFETY: the quad lies within the weights, and each array of state is as long.
        unsafe {
            let Before { at, weights: w, gradient: g } = before;
            let g = quad(|i| g[i] + weight_decay * w[i]);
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
