//! How many slots a map has.

use warpstore_kernels::map::{BUCKET, SIDE_SLOTS};

/// The fewest slots of a map, side slots included.
const FEWEST_SLOTS: usize = 18;

/// The size of a map, which has at least one bucket.
#[derive(Clone, Copy)]
pub struct Shape {
    slots: usize,
    stride: usize,
}

impl Shape {
    /// The smallest shape for values of this size.
    pub(super) fn smallest(value_bytes: usize) -> Self {
        let stride = (1 + value_bytes.div_ceil(8)).next_multiple_of(2);
        Self { slots: 0, stride }.with_total(FEWEST_SLOTS)
    }

    /// The shape that `keys` entries fill by half.
    pub(super) fn roomy_for(self, keys: usize) -> Self {
        self.with_total(keys.saturating_mul(2).max(2 * FEWEST_SLOTS))
    }

    /// The smallest shape whose capacity is `keys` or more.
    pub(super) fn tight_for(self, keys: usize) -> Self {
        let buckets = keys.saturating_mul(5).div_ceil(3 * BUCKET as usize);
        Self { slots: buckets * BUCKET as usize, ..self }
    }

    /// This shape, or the largest within `bytes`, which must hold the smallest.
    pub(super) fn within(self, bytes: usize) -> Self {
        if self.bytes() <= bytes { self } else { self.with_total(bytes / (8 * self.stride)) }
    }

    /// The slots that are probed.
    pub fn slots(self) -> usize {
        self.slots
    }

    /// The 64-bit words in a slot.
    pub fn stride(self) -> usize {
        self.stride
    }

    /// The entries at load 0.6, beyond which linear probing slows quickly.
    pub fn capacity(self) -> usize {
        (self.slots as u128 * 3 / 5) as usize
    }

    pub fn bytes(self) -> usize {
        (self.slots + SIDE_SLOTS as usize).saturating_mul(8 * self.stride)
    }

    fn with_total(self, total: usize) -> Self {
        Self { slots: (total - SIDE_SLOTS as usize) / BUCKET as usize * BUCKET as usize, ..self }
    }
}
