//! How a cell becomes a key, a label or a number. Saved models depend on the rules for keys, so
//! they never change.

use std::str::FromStr;
use std::sync::LazyLock;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::error::{Cause, excerpt};

const VALUE_SEED: u64 = 1;
const BUCKET_SEED: u64 = 2;

/// The key of a categorical cell: XXH3-64 of its bytes, with 0 (padding) replaced by 1.
///
/// Digits followed by `.0` lose that ending first, because a data frame writes an id column that
/// has gaps as floats. Nothing else is read as a number.
///
/// ```
/// use warpstore::data::category_key;
///
/// assert_eq!(category_key(b"260.0"), category_key(b"260"));
/// assert_ne!(category_key(b"1e3"), category_key(b"1000"));
/// ```
#[inline]
pub fn category_key(cell: &[u8]) -> u64 {
    let text = match cell.strip_suffix(b".0") {
        Some(digits) if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => digits,
        _ => cell,
    };
    xxh3_64(text).max(1)
}

/// The key of a number. Above 2 it stands for the bucket `floor(ln(value)^2)`; a smaller value
/// stands for itself, to two decimal places. Never 0.
pub fn number_key(value: f64) -> u64 {
    let (code, seed) = match value > 2.0 {
        true => (value.ln().powi(2).floor(), BUCKET_SEED),
        false => ((value * 100.0).round(), VALUE_SEED),
    };
    xxh3_64_with_seed(&(code as i64).to_le_bytes(), seed).max(1)
}

/// The key of a cell in the numeric column `column`. An empty cell is a category of its own.
#[inline]
pub(super) fn numeric_cell_key(cell: &[u8], column: &str) -> Result<u64, Cause> {
    // Most counts are small, and a look-up is cheaper than a logarithm.
    static SMALL: LazyLock<Vec<u64>> =
        LazyLock::new(|| (0..1000).map(|value| number_key(value.into())).collect());
    if cell.is_empty() {
        return Ok(category_key(cell));
    }
    match unsigned(cell) {
        Some(value) if value < 1000 => Ok(SMALL[value as usize]),
        Some(value) => Ok(number_key(value as f64)),
        None => number(cell)
            .map(number_key)
            .ok_or_else(|| Cause::BadNumber { column: column.to_owned(), value: excerpt(cell) }),
    }
}

/// Moves `key` to a part of a shared key space that belongs to one position of one slot.
pub(super) fn positioned_key(key: u64, slot: usize, position: usize) -> u64 {
    xxh3_64_with_seed(&key.to_le_bytes(), (slot as u64) << 32 | position as u64).max(1)
}

/// A label as 0.0 or 1.0.
#[inline]
pub(super) fn label(cell: &[u8]) -> Result<f32, Cause> {
    let is_any = |words: [&[u8]; 2]| words.iter().any(|word| cell.eq_ignore_ascii_case(word));
    match cell {
        b"0" => Ok(0.0),
        b"1" => Ok(1.0),
        _ if number(cell) == Some(0.0) || is_any([b"false", b"no"]) => Ok(0.0),
        _ if number(cell) == Some(1.0) || is_any([b"true", b"yes"]) => Ok(1.0),
        _ => Err(Cause::BadLabel { value: excerpt(cell) }),
    }
}

/// The value of a run of decimal digits that fits in 64 bits.
#[inline]
pub(super) fn unsigned(cell: &[u8]) -> Option<u64> {
    let append = |value: u64, byte: &u8| {
        let digit = byte.is_ascii_digit().then(|| u64::from(byte - b'0'))?;
        value.checked_mul(10)?.checked_add(digit)
    };
    cell.iter().try_fold(0, append).filter(|_| !cell.is_empty())
}

/// The value of a finite decimal number.
pub(super) fn number(cell: &[u8]) -> Option<f64> {
    parse(cell).filter(|value: &f64| value.is_finite())
}

pub(super) fn node_id(cell: &[u8]) -> Result<u64, Cause> {
    parse(cell).ok_or_else(|| Cause::BadNodeId { value: excerpt(cell) })
}

pub(super) fn parse<T: FromStr>(cell: &[u8]) -> Option<T> {
    str::from_utf8(cell).ok()?.parse().ok()
}
