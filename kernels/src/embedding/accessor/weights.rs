//! Steps a group of weights in two phases, so that a step that is not finite writes nothing.

use crate::embedding::row::{Numbers, Quad, quad};
use crate::hash::Random;
use crate::{Local, Team, Warp};

/// Weights that an optimizer steps together.
#[derive(Clone, Copy)]
pub struct Weights {
    pub numbers: Numbers,
    pub gradient: Local<f32>,
    pub len: u32,
    /// For stochastic rounding.
    noise: Local<Random>,
    /// Whether they and their state are whole quads at their boundaries.
    is_aligned: bool,
    /// This lane's first quad, which is loaded early. Most lanes have no other.
    first: (u32, [f32; 4]),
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
    /// Starts loading `len` weights.
    #[inline(always)]
    pub unsafe fn new(
        team: Team<impl Warp>,
        (numbers, len, is_aligned): (Numbers, u32, bool),
        gradient: Local<f32>,
        noise: Local<Random>,
    ) -> Self {
        let at = Quad { first: 4 * team.lane(), end: len, is_aligned };
        // SAFETY: the quad lies within the weights.
        let first = if at.first < len { unsafe { numbers.load(at) } } else { [0.0; 4] };
        Self { numbers, gradient, len, noise, is_aligned, first: (at.first, first) }
    }

    /// This lane's quads.
    #[inline(always)]
    pub fn share<W: Warp>(&self, team: Team<W>) -> impl Iterator<Item = Quad> + use<W> {
        let is_aligned = self.is_aligned;
        Quad::share(team, self.len).map(move |at| Quad { is_aligned, ..at })
    }

    /// One of this lane's quads, as it was before the step.
    #[inline(always)]
    pub unsafe fn at(&self, at: Quad) -> [f32; 4] {
        // SAFETY: the caller's quad lies within the weights.
        if at.first == self.first.0 { self.first.1 } else { unsafe { self.numbers.load(at) } }
    }

    /// Works out this lane's quads and writes nothing. Returns the last, which is finite only if all are.
    #[inline(always)]
    pub fn try_step(&self, team: Team<impl Warp>, next: impl Fn(Quad) -> Next) -> Next {
        let mut last = Next::NOTHING;
        for at in self.share(team) {
            let is_finite = last.is_finite;
            last = next(at);
            last.is_finite &= is_finite;
        }
        last
    }

    /// Writes the step that was tried. Only a lane with several quads works any out again.
    #[inline(always)]
    pub unsafe fn step(
        &self,
        team: Team<impl Warp>,
        state: PerWeight,
        last: Next,
        next: impl Fn(Quad) -> Next,
    ) {
        for at in self.share(team) {
            let is_last = at.first + 4 * team.size() >= self.len;
            // SAFETY: the quad lies within the weights.
            unsafe { self.store(state, at, if is_last { last } else { next(at) }) }
        }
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

    /// The mean square of `gain * gradient + decay * weight`, over the team.
    #[inline(always)]
    pub unsafe fn mean_square(&self, team: Team<impl Warp>, gain: f32, decay: f32) -> f32 {
        let mut sum = 0.0;
        for at in self.share(team) {
            // SAFETY: the quad lies within the weights.
            let (g, w) = unsafe {
                (self.gradient_at(at), if decay == 0.0 { [0.0; 4] } else { self.at(at) })
            };
            sum += at.sum(quad(|i| (gain * g[i] + decay * w[i]) * (gain * g[i] + decay * w[i])));
        }
        team.sum(sum) / self.len.max(1) as f32
    }

    /// Columns past the end hold junk, which is never stored or summed.
    #[inline(always)]
    pub unsafe fn gradient_at(&self, at: Quad) -> [f32; 4] {
        // SAFETY: a team's scratch is padded to whole quads, and a lone weight may be unaligned.
        unsafe {
            if !self.is_aligned && self.len == 1 {
                [self.gradient.get(), 0.0, 0.0, 0.0]
            } else {
                self.gradient.at(at.first).load16()
            }
        }
    }
}
