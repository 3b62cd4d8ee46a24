//! Accessors: what a row holds, how it starts and how a merged gradient changes it.

mod ctr;
mod plain;

pub use ctr::{Ctr, CtrOptimizer, Rule};
pub use plain::{Optimizer, Plain};

use super::describe::Entries;
use super::row::{Format, Numbers, Quad, Shape, quad};
use super::table::{Space, Table};
use crate::hash::Random;
use crate::{Local, Ptr, Team, Warp, field};

/// The definition of a row.
///
/// A row's state is floats followed by [`tag_words`](Accessor::tag_words) integers.
pub trait Accessor: Copy + Send + Sync + 'static {
    /// `f32` columns before the vector.
    const HEAD: u32;
    /// Leading columns of a push that count events and are not gradients.
    const COUNTERS: u32;
    /// Whether an update only writes the merged gradient out, which it does even if that is not finite.
    const FORWARDS: bool = false;

    /// Words of state in a row whose vector has length `dim`, tags included.
    fn state_words(&self, dim: u32) -> u32;
    /// Integers at the end of the state.
    fn tag_words(&self) -> u32;
    /// The bits of word `word` of a new row's state.
    fn initial_state(&self, shape: Shape, word: u32) -> u32;
    /// What the optimizer multiplies merged gradients by. The product must be finite.
    fn gain(&self) -> f32;

    /// Writes a new row's values. Uses no collective.
    unsafe fn initialise<W: Warp>(
        &self,
        team: Team<W>,
        space: &Space,
        values: Ptr<u8>,
        random: Random,
    );

    /// Applies a merged gradient. The whole warp calls it, teams without a row included.
    unsafe fn update<W: Warp>(&self, team: Team<W>, update: &Update<'_>);
}

/// One row and its merged gradient.
pub struct Update<'a> {
    /// The table.
    pub table: &'a Table,
    /// The entries of the push.
    pub entries: &'a Entries,
    /// The row's shape.
    pub shape: Shape,
    /// Its key space.
    pub space_index: u32,
    /// Its group of entries.
    pub group_index: u32,
    /// Its first entry.
    pub entry: u32,
    /// Its values.
    pub values: Ptr<u8>,
    /// Its state.
    pub state: Ptr<f32>,
    /// The merged gradient, whose vector part is aligned to 16 bytes.
    pub gradient: Local<f32>,
    /// False for a team without a row, which must leave global memory alone.
    pub active: bool,
}

impl Update<'_> {
    /// The row's key space.
    #[inline(always)]
    unsafe fn space(&self) -> Space {
        // SAFETY: even a team without a row has a real space.
        unsafe { self.table.spaces.read(self.space_index) }
    }

    /// The slot of the row's first entry.
    #[inline(always)]
    unsafe fn slot(&self) -> u32 {
        let slot = if self.entries.slots.is_null() {
            self.group_index
        } else {
            // SAFETY: the entry exists.
            unsafe { self.entries.slots.read(self.entry) }
        };
        // A shard's batch has the table's slots once for each caller.
        if slot < self.entries.slot_count { slot } else { slot % self.entries.slot_count.max(1) }
    }

    /// The random numbers of the row's key.
    #[inline(always)]
    unsafe fn random(&self) -> Random {
        // SAFETY: the entry exists.
        self.table.random_for(self.space_index, unsafe { self.entries.keys.read(self.entry) })
    }

    /// The row's vector and its gradient, with length `len`: zero leaves the vector alone.
    #[inline(always)]
    unsafe fn vector(&self, len: u32) -> Weights {
        let mut noise = self.table.random;
        if len > 0 && self.shape.format != Format::F32 {
            // SAFETY: the header is live, and a team with a length has a row.
            noise = unsafe { self.random().branch(field!(self.table.header, clock).get().steps) };
        }
        Weights {
            numbers: self.shape.vector(self.values),
            gradient: self.gradient.at(self.shape.head),
            len,
            noise,
        }
    }
}

/// Weights that an optimizer steps together.
#[derive(Clone, Copy)]
struct Weights {
    numbers: Numbers,
    gradient: Local<f32>,
    len: u32,
    /// For stochastic rounding.
    noise: Random,
}

impl Weights {
    /// Replaces each quad of this lane by `step(quad, weights, gradient)`.
    #[inline(always)]
    unsafe fn step(
        &self,
        team: Team<impl Warp>,
        mut step: impl FnMut(Quad, [f32; 4], [f32; 4]) -> [f32; 4],
    ) {
        for at in Quad::share(team, self.len) {
            // SAFETY: the quad lies within the weights.
            unsafe {
                self.numbers.store_dithered(
                    at,
                    step(at, self.numbers.load(at), self.gradient_at(at)),
                    self.noise,
                )
            }
        }
    }

    /// The mean square of `gain * gradient + decay * weight`, over the team.
    #[inline(always)]
    unsafe fn mean_square(&self, team: Team<impl Warp>, gain: f32, decay: f32) -> f32 {
        let mut sum = 0.0;
        for at in Quad::share(team, self.len) {
            // SAFETY: the quad lies within the weights.
            let (g, w) = unsafe {
                (self.gradient_at(at), if decay == 0.0 { [0.0; 4] } else { self.numbers.load(at) })
            };
            sum += at.sum(quad(|i| (gain * g[i] + decay * w[i]) * (gain * g[i] + decay * w[i])));
        }
        team.sum(sum) / self.len.max(1) as f32
    }

    /// Columns past the end hold junk, which is never stored or summed.
    #[inline(always)]
    unsafe fn gradient_at(&self, at: Quad) -> [f32; 4] {
        // SAFETY: a team's scratch is padded to whole quads, and a lone weight may be unaligned.
        unsafe {
            if self.len == 1 {
                [self.gradient.get(), 0.0, 0.0, 0.0]
            } else {
                self.gradient.at(at.first).load16()
            }
        }
    }
}
