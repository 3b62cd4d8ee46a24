//! How a cell becomes a key. Saved models depend on these rules, so they never change.

use std::hint::select_unpredictable;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::schema::{KeyRules, Schema};
use super::search::BucketSearch;
use super::spelling::{self, is_digits};

const VALUE_SEED: u64 = 1;
const LOGARITHM_SEED: u64 = 2;
const QUANTILE_SEED: u64 = 3;

/// The key of an empty cell, and of a missing number.
pub const MISSING_KEY: u64 = 0x2d06_8005_38d3_94c2;

/// The key of a categorical cell: XXH3-64 of its bytes, with 0 (padding) replaced by 1.
///
/// Digits followed by `.0` lose that ending first, because a data frame writes an id column that
/// has gaps as floats. Nothing else is read as a number. [`KeyRules::V2`] gives a few more
/// spellings one key, which [`Schema::category_key`] follows.
///
/// ```
/// use warpstore::data::category_key;
///
/// assert_eq!(category_key(b"260.0"), category_key(b"260"));
/// assert_ne!(category_key(b"1e3"), category_key(b"1000"));
/// ```
#[inline]
pub fn category_key(cell: &[u8]) -> u64 {
    text_key(cell.strip_suffix(b".0").filter(|digits| is_digits(digits)).unwrap_or(cell))
}

/// The key of a number under [`KeyRules::V1`]. Above 2 it stands for the bucket
/// `floor(ln(value)^2)`; a smaller value stands for itself, to two decimal places. Never 0.
pub fn number_key(value: f64) -> u64 {
    match value > 2.0 {
        true => code_key(value.ln().powi(2).floor() as i64, LOGARITHM_SEED),
        false => code_key((value * 100.0).round() as i64, VALUE_SEED),
    }
}

impl Schema {
    /// The key of one category of a table's column: a cell, or one value of a bag.
    pub fn category_key(&self, text: &[u8]) -> u64 {
        match self.requested.rules {
            KeyRules::V1 => category_key(text.trim_ascii()),
            KeyRules::V2 => text_key(&spelling::usual(text.trim_ascii())),
        }
    }

    /// The key of a number at this position of a cell, which is 0 unless the cell has several. NaN
    /// is a missing number. Panics if there is no such slot.
    pub fn number_key(&self, slot: usize, position: usize, value: f64) -> u64 {
        let lists = &self.slots[slot].bounds;
        let key = unplaced(lists.get(position).or(lists.last()), value);
        placed(key, self.shared_keys.then_some(slot), position)
    }
}

/// [`Schema::number_key`] for the first position of one slot, with the hashing done in advance.
pub enum BucketKeys {
    Quantiles {
        search: BucketSearch,
        keys: Vec<u64>,
        missing: u64,
    },
    /// Most counts are small, and a look-up is cheaper than a logarithm.
    Logarithms {
        small: Vec<u64>,
        shared: Option<usize>,
    },
}

impl BucketKeys {
    pub fn new(schema: &Schema, slot: usize) -> Self {
        let key = |value| schema.number_key(slot, 0, value);
        let Some(bounds) = schema.slots[slot].bounds.first() else {
            let small = (0..=u8::MAX).map(|count| key(count.into())).collect();
            return Self::Logarithms { small, shared: schema.shared_keys.then_some(slot) };
        };
        let keys = [f64::NEG_INFINITY].iter().chain(bounds).map(|&start| key(start)).collect();
        Self::Quantiles { search: BucketSearch::new(bounds), keys, missing: key(f64::NAN) }
    }

    /// Writes the key of each of `values`.
    #[inline(never)]
    pub fn fill(&self, values: &[f64], keys: &mut [u64]) {
        let pairs = keys.iter_mut().zip(values);
        let Self::Quantiles { search, keys, missing } = self else {
            return pairs.for_each(|(key, &value)| *key = self.key(value));
        };
        // Copies stay in registers.
        let (bucket, keys, missing) = (search.finder(), &keys[..], *missing);
        for (key, &value) in pairs {
            *key = select_unpredictable(value.is_nan(), missing, keys[bucket(value)]);
        }
    }

    pub fn key(&self, value: f64) -> u64 {
        match self {
            Self::Quantiles { missing, .. } if value.is_nan() => *missing,
            Self::Quantiles { search, keys, .. } => keys[search.finder()(value)],
            Self::Logarithms { small, .. } if f64::from(value as u8) == value => {
                small[value as usize]
            }
            Self::Logarithms { shared, .. } => placed(unplaced(None, value), *shared, 0),
        }
    }
}

/// The key of a number in these buckets, or else under the first rules.
fn unplaced(bounds: Option<&Vec<f64>>, value: f64) -> u64 {
    match bounds {
        _ if value.is_nan() => MISSING_KEY,
        None => number_key(value),
        Some(bounds) => {
            code_key(bounds.partition_point(|&bound| bound <= value) as i64, QUANTILE_SEED)
        }
    }
}

/// Moves a number's key to the part of its key space that belongs to its position, and to its slot
/// if the space is `shared`.
fn placed(key: u64, shared: Option<usize>, position: usize) -> u64 {
    match (shared, position) {
        (None, 0) => key,
        _ => code_key(key as i64, (shared.unwrap_or(0) as u64) << 32 | position as u64),
    }
}

#[inline(always)]
pub fn text_key(text: &[u8]) -> u64 {
    xxh3_64(text).max(1)
}

fn code_key(code: i64, seed: u64) -> u64 {
    xxh3_64_with_seed(&code.to_le_bytes(), seed).max(1)
}
