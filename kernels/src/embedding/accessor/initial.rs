//! The vector that a new row starts with.

use super::normal::normal;
use crate::embedding::row::{Quad, quad};
use crate::embedding::table::Space;
use crate::hash::Random;

/// Part of the first vector of the key that `random` belongs to.
#[inline(always)]
pub fn initial_values(space: &Space, random: Random, at: Quad) -> [f32; 4] {
    let bits = [random.bits(at.first), random.bits(at.first + 2)];
    let steps = quad(|i| (bits[i / 2] >> (i % 2 * 32)) as u32 >> 8);
    if space.is_normal == 0 {
        let [low, high] = space.initial;
        return quad(|i| high - (high - low) * (steps[i] as f32 / (1 << 24) as f32));
    }
    // A loop takes one number at a time, and so needs no more registers than the uniform ones do.
    let ([mean, deviation], mut words) = (space.initial, steps);
    for _ in 0..crate::arch::math::anew(4) {
        words = [words[1], words[2], words[3], (mean + deviation * normal(words[0])).to_bits()];
    }
    quad(|i| f32::from_bits(words[i]))
}
