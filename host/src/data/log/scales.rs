//! Brings the values of libsvm's terms to about 1, so that one learning rate suits any units.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// The most keys that have a scale of their own.
const MAX_OWN: usize = 1 << 14;
/// Fewer values than this may all be small by chance.
const ENOUGH_VALUES: usize = 8;
/// Up to this many times its scale, a value counts in proportion.
const LINEAR: f32 = 4.0;

/// What each key's [values](super::batch::Batch::values) are divided by: the lowest power of two
/// that three quarters of them in the training rows do not exceed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scales {
    /// For the keys that have none of their own.
    usual: f32,
    own: BTreeMap<u64, f32>,
}

/// Scales are never NaN.
impl Eq for Scales {}

impl Scales {
    /// The scale of one key.
    pub fn of(&self, key: u64) -> f32 {
        *self.own.get(&key).unwrap_or(&self.usual)
    }

    /// Those of a sample of keys with their values, unless they are all 1.
    pub(super) fn fit(mut terms: Vec<(u64, f32)>) -> Option<Self> {
        terms.sort_unstable_by_key(|&(key, value)| (key, value.abs().to_bits()));
        let of_key = |terms: &[(u64, f32)]| {
            let size = terms[(3 * terms.len()).div_ceil(4) - 1].1.abs();
            (terms.len(), terms[0].0, power_of_two(size.max(f32::MIN_POSITIVE)))
        };
        let mut keys = Vec::from_iter(terms.chunk_by(|a, b| a.0 == b.0).map(of_key));
        keys.sort_by(|a, b| a.2.total_cmp(&b.2));
        let usual = keys.get(keys.len() / 2)?.2;
        keys.retain(|&(count, _, scale)| scale > usual || scale < usual && count >= ENOUGH_VALUES);
        keys.sort_by_key(|&(count, ..)| std::cmp::Reverse(count));
        let own =
            BTreeMap::from_iter(keys.iter().take(MAX_OWN).map(|&(_, key, scale)| (key, scale)));
        (usual != 1.0 || !own.is_empty()).then_some(Self { usual, own })
    }

    pub(super) fn index(&self) -> ScaleIndex {
        ScaleIndex { usual: self.usual, own: HashMap::from_iter(self.own.clone()) }
    }
}

/// [`Scales`] that are quick to look up, but in no fixed order.
pub(super) struct ScaleIndex {
    usual: f32,
    own: HashMap<u64, f32>,
}

impl ScaleIndex {
    #[inline]
    pub fn scaled(&self, key: u64, value: f32) -> f32 {
        damped(value / self.own.get(&key).unwrap_or(&self.usual))
    }
}

/// Past [`LINEAR`], a scaled value grows by a quarter each time that it doubles, so that an outlier
/// cannot undo what its key has learned.
#[inline]
pub(super) fn damped(value: f32) -> f32 {
    match value.abs().to_bits().checked_sub(LINEAR.to_bits()) {
        Some(beyond) => (LINEAR + beyond as f32 / (4 << 23) as f32).copysign(value),
        None => value,
    }
}

fn power_of_two(at_least: f32) -> f32 {
    const FRACTION: u32 = (1 << 23) - 1;
    f32::from_bits((at_least.to_bits() + FRACTION) & !FRACTION).min(2f32.powi(127))
}
