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
    #[inline(always)]
    pub(super) fn of(cell: Cell) -> Result<Self, Cause> {
        cell.integer().map_or_else(|| Self::of_other(cell), |number| Ok(Self::Number(number)))
    }

    fn of_other(cell: Cell) -> Result<Self, Cause> {
        cell.with_text(|text| match finite(text) {
            Some(_) => Err(Cause::InexactTime { value: cell.excerpt() }),
            None => (nanoseconds(text).or_else(|| nanoseconds(respelled(text)?.as_bytes())))
                .map(Self::Date)
                .ok_or_else(|| Cause::BadTime { value: cell.excerpt() }),
        })
    }
}

impl FromStr for Time {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        Self::of(Cell::Text(text.as_bytes()))
    }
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
