//! Steps a group of weights in two phases, so that a step that is not finite writes nothing.

use crate::embedding::columns::Part;
use crate::embedding::row::{Numbers, Quad, quad};
use crate::hash::Random;
use crate::{Local, Team, Warp, unroll};

/// A lane's part of a row that its team covers with one or two quads each. It is in registers.
#[derive(Clone, Copy, Default)]
pub struct Held {
    /// The most quads that a lane has.
    pub quads: usize,
    /// The merged gradient.
    pub gradient: Part,
    /// The weights.
    pub weights: Part,
    /// The first word of the row's state.
    pub state: f32,
}

/// Weights that an optimizer steps together.
#[derive(Clone, Copy)]
pub struct Weights {
    pub numbers: Numbers,
    pub gradient: Local<f32>,
    pub len: u32,
    /// For stochastic rounding.
    pub noise: Local<Random>,
    /// If present, it stands in for the numbers and the gradient when they are read.
    pub held: Option<Held>,
    /// Whether they and their state are whole quads at their boundaries.
    pub is_aligned: bool,
}

/// Some weights as they are before the step.
#[derive(Clone, Copy)]
pub struct Before {
    pub at: Quad,
    pub weights: [f32; 4],
    /// Columns past the end hold junk, which is never stored or summed.
    pub gradient: [f32; 4],
}

/// The state that an optimizer keeps for each weight: `arrays` arrays, one after another.
#[derive(Clone, Copy)]
pub struct PerWeight {
    pub start: Numbers,
    pub arrays: u32,
}

/// What a step makes of one quad of weights and of their state.
#[derive(Clone, Copy)]
pub struct Next {
    pub weights: [f32; 4],
    state: [[f32; 4]; 2],
    pub is_finite: bool,
}

/// A step that has been worked out and not written.
#[derive(Clone, Copy)]
pub struct Tried {
    /// That of each quad that is held, or else of the last.
    kept: [Next; 2],
    pub is_finite: bool,
}

impl Next {
    pub const NOTHING: Self = Self { weights: [0.0; 4], state: [[0.0; 4]; 2], is_finite: true };

    /// New weights, with up to two arrays of state.
    #[inline(always)]
    pub fn new<const N: usize>(at: Quad, weights: [f32; 4], state: [[f32; 4]; N]) -> Self {
        let array = |index: usize| state.get(index).copied().unwrap_or([0.0; 4]);
        let is_finite = at.are_finite([weights]) & (N == 0 || at.are_finite(state));
        Self { weights, state: [array(0), array(1)], is_finite }
    }
}

impl Weights {
    /// Calls `body` with each of this lane's quads, and with its number if they are held.
    #[inline(always)]
    fn for_each(&self, team: Team<impl Warp>, mut body: impl FnMut(Quad, usize)) {
        let Some(held) = self.held else {
            for at in Quad::share(team, self.len) {
                body(Quad { is_aligned: self.is_aligned, ..at }, 0);
            }
            return;
        };
        unroll!(index < 2 => {
            let first = 4 * (team.lane() + index as u32 * team.size());
            if index < held.quads && first < self.len {
                body(Quad::aligned(first), index);
            }
        });
    }

    /// Reads one of this lane's quads.
    #[inline(always)]
    pub unsafe fn before(&self, at: Quad, index: usize) -> Before {
        // SAFETY: the caller's quad lies within the weights.
        unsafe {
            let weights = match self.held {
                Some(held) => quad(|i| held.weights[4 * (index % 2) + i]),
                None => self.numbers.load(at),
            };
            Before { at, weights, gradient: self.gradient_at(at, index) }
        }
    }

    #[inline(always)]
    unsafe fn gradient_at(&self, at: Quad, index: usize) -> [f32; 4] {
        // SAFETY: a team's scratch is padded to whole quads, and a lone weight may be unaligned.
        unsafe {
            match self.held {
                Some(held) => quad(|i| held.gradient[4 * (index % 2) + i]),
                None if !self.is_aligned && self.len == 1 => [self.gradient.get(), 0.0, 0.0, 0.0],
                None => self.gradient.at(at.first).load16(),
            }
        }
    }

    /// Works out this lane's quads and writes nothing.
    #[inline(always)]
    pub unsafe fn try_step(&self, team: Team<impl Warp>, next: impl Fn(Before) -> Next) -> Tried {
        let mut tried = Tried { kept: [Next::NOTHING; 2], is_finite: true };
        self.for_each(
            team,
            #[inline(always)]
            |at, index| {
                // SAFETY: the quad lies within the weights.
                tried.kept[index % 2] = next(unsafe { self.before(at, index) });
                tried.is_finite &= tried.kept[index % 2].is_finite;
            },
        );
        tried
    }

    /// Writes the step that was tried, and works out again those quads that were not kept.
    #[inline(always)]
    pub unsafe fn step(
        &self,
        team: Team<impl Warp>,
        state: PerWeight,
        tried: Tried,
        next: impl Fn(Before) -> Next,
    ) {
        self.for_each(
            team,
            #[inline(always)]
            |at, index| {
                let is_kept = self.held.is_some() || at.first + 4 * team.size() >= self.len;
                // SAFETY: the quad lies within the weights.
                unsafe {
                    self.store(
                        state,
                        at,
                        if is_kept { tried.kept[index % 2] } else { next(self.before(at, index)) },
                    )
                }
            },
        );
    }

    /// Writes one quad.
    #[inline(always)]
    pub unsafe fn store(&self, state: PerWeight, at: Quad, next: Next) {
        // SAFETY: the caller's quad lies within the weights, and each array of state is as long.
        unsafe {
            if state.arrays > 0 {
                state.start.store(at, next.state[0]);
            }
            if state.arrays > 1 {
                state.start.skip(self.len.into()).store(at, next.state[1]);
            }
            self.numbers.store_dithered(at, next.weights, || self.noise.get());
        }
    }

    /// The mean square of `adjust(gradient) + decay * weight`, over the team.
    #[inline(always)]
    pub unsafe fn mean_square(
        &self,
        team: Team<impl Warp>,
        adjust: impl Fn(f32) -> f32,
        decay: f32,
    ) -> f32 {
        let mut sum = 0.0;
        self.for_each(
            team,
            #[inline(always)]
            |at, index| {
                // SAFETY: the quad lies within the weights.
                let Before { weights: w, gradient: g, .. } = unsafe {
                    match decay == 0.0 && self.held.is_none() {
                        true => {
                            Before { at, weights: [0.0; 4], gradient: self.gradient_at(at, index) }
                        }
                        false => self.before(at, index),
                    }
                };
                let terms = quad(|i| adjust(g[i]) + decay * w[i]);
                sum += at.sum(quad(|i| terms[i] * terms[i]));
            },
        );
        team.sum(sum) / self.len.max(1) as f32
    }
}
