//! The `plain` accessor: a vector under PyTorch's rules.

use super::{Accessor, Update};
use crate::arch::math::sqrt;
use crate::embedding::row::{Numbers, Quad, Shape, quad};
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
    unsafe fn update<W: Warp>(&self, team: Team<W>, update: &Update<'_>) {
        // SAFETY: the state has the words that `state_words` counts, and a team without a row has
        // a vector of length zero.
        unsafe {
            let Space { rate, weight_decay, .. } = update.space();
            let weights = update.vector(if update.active { update.shape.dim } else { 0 });
            let decayed = |w: [f32; 4], g: [f32; 4]| quad(|i| g[i] + weight_decay * w[i]);
            let state = Numbers::from(update.state);
            let mut factor = rate;
            match self.optimizer {
                Optimizer::Sgd => {}
                Optimizer::RowwiseAdagrad => {
                    let old = if update.active { update.state.get() } else { 1.0 };
                    let sum = old + weights.mean_square(team, 1.0, weight_decay);
                    team.warp.sync();
                    if update.active && team.lane() == 0 {
                        update.state.set(sum);
                    }
                    factor = rate / (sqrt(sum) + self.epsilon);
                }
                Optimizer::Adagrad => {
                    return weights.step(
                        team,
                        #[inline(always)]
                        |at, w, g| {
                            let (g, old) = (decayed(w, g), state.load(at));
                            let sum = quad(|i| old[i] + g[i] * g[i]);
                            state.store(at, sum);
                            quad(|i| w[i] - rate * (g[i] / (sqrt(sum[i]) + self.epsilon)))
                        },
                    );
                }
                Optimizer::Adam => {
                    let rate = rate * field!(update.table.header, clock).get().correction;
                    let second = state.skip(update.shape.dim.into());
                    return weights.step(
                        team,
                        #[inline(always)]
                        |at, w, g| {
                            let (g, m, v) = (decayed(w, g), state.load(at), second.load(at));
                            let m = quad(|i| m[i] + (g[i] - m[i]) * self.renewal[0]);
                            let v = quad(|i| v[i] + (g[i] * g[i] - v[i]) * self.renewal[1]);
                            state.store(at, m);
                            second.store(at, v);
                            quad(|i| w[i] - rate * (m[i] / (sqrt(v[i]) + self.epsilon)))
                        },
                    );
                }
            }
            weights.step(
                team,
                #[inline(always)]
                |_, w, g| {
                    let g = decayed(w, g);
                    quad(|i| w[i] - factor * g[i])
                },
            );
        }
    }
}
