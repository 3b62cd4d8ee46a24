//! Writes values as a CSV file of the same table has them, so that they get the same keys.

use std::io::Write;

use num_bigint::BigInt;
use parquet::errors::Result;

use super::damage::ensure;

const DAY_SECONDS: i64 = 86_400;
/// Far beyond any writer's precision. It bounds the work that a damaged value causes.
const MAX_DECIMAL_DIGITS: usize = 1024;

pub fn decimal(text: &mut Vec<u8>, unscaled: i128, scale: i32) -> Result<()> {
    let start = text.len() + usize::from(unscaled < 0);
    write!(text, "{unscaled}")?;
    place_point(text, start, scale)
}

/// `unscaled` is big-endian, in two's complement.
pub fn decimal_of_bytes(text: &mut Vec<u8>, unscaled: &[u8], scale: i32) -> Result<()> {
    let negative = unscaled.first().is_some_and(|&byte| byte >= 0x80);
    if unscaled.len() <= size_of::<i128>() {
        let push = |value: i128, &byte| value << 8 | i128::from(byte);
        return decimal(text, unscaled.iter().fold(-i128::from(negative), push), scale);
    }
    ensure!(unscaled.len() <= MAX_DECIMAL_DIGITS, "a decimal has {} bytes", unscaled.len());
    let start = text.len() + usize::from(negative);
    write!(text, "{}", BigInt::from_signed_bytes_be(unscaled))?;
    place_point(text, start, scale)
}

/// Divides the digits from `start` on by `10^scale`.
fn place_point(text: &mut Vec<u8>, start: usize, scale: i32) -> Result<()> {
    let scale = usize::try_from(scale)?;
    ensure!(scale <= MAX_DECIMAL_DIGITS, "a decimal has {scale} places");
    if scale > 0 {
        let zeros = (start + scale + 1).saturating_sub(text.len());
        text.splice(start..start, std::iter::repeat_n(b'0', zeros));
        text.insert(text.len() - scale, b'.');
    }
    Ok(())
}

/// `days` are since 1970. This is Howard Hinnant's `civil_from_days`, whose years start in March.
pub fn date(text: &mut Vec<u8>, days: i64) -> Result<()> {
    let days = days + 719_468;
    let (era, of_era) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let year = (of_era - of_era / 1460 + of_era / 36_524 - of_era / 146_096) / 365;
    let of_year = of_era - (365 * year + year / 4 - year / 100);
    let month = (5 * of_year + 2) / 153;
    let day = of_year - (153 * month + 2) / 5 + 1;
    let (year, month) = (400 * era + year + i64::from(month >= 10), (month + 2) % 12 + 1);
    Ok(write!(text, "{year:04}-{month:02}-{day:02}")?)
}

/// A fraction has 3, 6 or 9 digits, as few as are exact, whatever unit it was stored in.
pub fn time(text: &mut Vec<u8>, ticks: i64, per_second: i64) -> Result<()> {
    let seconds = ticks.div_euclid(per_second);
    write!(text, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    match ticks.rem_euclid(per_second) * (1_000_000_000 / per_second) {
        0 => {}
        nanos if nanos % 1_000_000 == 0 => write!(text, ".{:03}", nanos / 1_000_000)?,
        nanos if nanos % 1_000 == 0 => write!(text, ".{:06}", nanos / 1_000)?,
        nanos => write!(text, ".{nanos:09}")?,
    }
    Ok(())
}

/// The moment `ticks` after the start of the day that is `days` since 1970.
pub fn timestamp(text: &mut Vec<u8>, days: i64, ticks: i64, per_second: i64) -> Result<()> {
    let per_day = DAY_SECONDS * per_second;
    date(text, days + ticks.div_euclid(per_day))?;
    text.push(b' ');
    time(text, ticks.rem_euclid(per_day), per_second)
}

pub fn uuid(text: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    for (at, &byte) in bytes.iter().enumerate() {
        if matches!(at, 4 | 6 | 8 | 10) {
            text.push(b'-');
        }
        text.extend([HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
    }
    Ok(())
}
