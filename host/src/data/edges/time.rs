//! Reads the times of edges.

use std::str::FromStr;

use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::data::error::Cause;
use crate::data::source::cell::Cell;
use crate::data::source::number::finite;

/// A time as edge files write it.
///
/// ```
/// use warpstore::data::Time;
///
/// assert_eq!("250.0".parse::<Time>()?, Time::Number(250));
/// assert_eq!("1970-01-01 01:00:02+01:00".parse::<Time>()?, Time::Date(2_000_000_000));
/// assert_eq!(Time::with_decimals("2.5", 3)?, Time::Number(2500));
/// assert!("2.5".parse::<Time>().is_err());
/// # Ok::<(), warpstore::data::Cause>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    /// A whole number, in any unit.
    Number(i64),
    /// An ISO 8601 date, with or without a time of day, in nanoseconds since 1970 began in UTC.
    /// One without an offset is taken to be in UTC.
    Date(i64),
}

impl Time {
    /// Reads a time as [`EdgeReader::time_decimals`](super::EdgeReader::time_decimals) does. A date
    /// is read as always.
    pub fn with_decimals(text: &str, decimals: u8) -> Result<Self, Cause> {
        Self::of(Cell::Text(text.as_bytes()), decimals)
    }

    #[inline(always)]
    pub(super) fn of(cell: Cell, decimals: u8) -> Result<Self, Cause> {
        let number = cell.integer().filter(|_| decimals == 0 && !cell.may_be_rounded());
        number.map_or_else(|| Self::of_other(cell, decimals), |number| Ok(Self::Number(number)))
    }

    fn of_other(cell: Cell, decimals: u8) -> Result<Self, Cause> {
        cell.with_text(|text| match finite(text) {
            Some(_) => scaled(text, decimals)
                .filter(|_| decimals > 0 && !cell.may_be_rounded())
                .map(Self::Number)
                .ok_or_else(|| Cause::InexactTime { value: cell.excerpt() }),
            None => (nanoseconds(text).or_else(|| nanoseconds(respelled(text)?.as_bytes())))
                .map(Self::Date)
                .ok_or_else(|| Cause::BadTime { value: cell.excerpt() }),
        })
    }
}

impl FromStr for Time {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        Self::with_decimals(text, 0)
    }
}

/// Whether `next`, after a space, is a further part of the date `start`: its time of day or, if
/// `may_be_zone`, what changes the meaning of that.
pub fn continues(start: &[u8], next: &[u8], may_be_zone: bool) -> bool {
    const WORDS: &str = "AM PM am pm BST CET CEST IST JST EST EDT CST CDT MST MDT PST PDT";
    if !matches!(start, [b'0'..=b'9', _, _, _, b'-' | b'/', ..]) {
        return false;
    } else if !start.contains(&b':') {
        return matches!(next, [b'0'..=b'9', b':', ..] | [b'0'..=b'9', _, b':', ..]);
    }
    let is_offset = matches!(
        next,
        [b'+' | b'-', b'0' | b'1', _, b':', _, _]
            | [b'+' | b'-', b'0' | b'1', _, b'0' | b'3' | b'4', b'0' | b'5']
    );
    may_be_zone && (is_offset || WORDS.split(' ').any(|word| word.as_bytes() == next))
}

/// A number with its point moved `decimals` places to the right, if it is then whole.
fn scaled(text: &[u8], decimals: u8) -> Option<i64> {
    let text = str::from_utf8(text).ok()?;
    let (number, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = fraction.trim_end_matches('0');
    let zeros = i64::from(power.parse::<i32>().ok()?) + i64::from(decimals) - fraction.len() as i64;
    let digits: i64 = format!("{whole}{fraction}").parse().ok()?;
    digits.checked_mul(10_i64.checked_pow(zeros.try_into().ok()?)?)
}

fn nanoseconds(text: &[u8]) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    // A zone's name alone would need a database of zones.
    let unnamed = pieces.time_zone_annotation().is_none().then_some(Offset::UTC);
    let offset = pieces.to_numeric_offset().or(unnamed)?;
    let moment = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    offset.to_timestamp(moment).ok()?.as_nanosecond().try_into().ok()
}

/// Databases write `2024/01/31`, and ` UTC` or ` +0100` after a time.
fn respelled(text: &[u8]) -> Option<String> {
    let text = str::from_utf8(text).ok()?.trim_end_matches(" UTC");
    Some(text.replacen('/', "-", 2).replace(" +", "+").replace(" -", "-"))
}
