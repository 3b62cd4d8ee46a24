//! One value of a file, whatever its format.

use std::fmt::Display;
use std::str::FromStr;

use super::number::{Marks, Reading, is_exact, may_be_rounded, whole};
use crate::data::error::{Cause, excerpt};

/// A value as its file has it. In a text file every cell is `Text`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub enum Cell<'a> {
    Missing,
    Text(&'a [u8]),
    Signed(i64),
    Unsigned(u64),
    Single(f32),
    Double(f64),
}

impl Cell<'_> {
    /// `value`, or else NaN. Missing values come at random, so this takes no branch.
    #[inline(always)]
    pub fn double_if(is_present: bool, value: f64) -> Self {
        static TERMS: [f64; 2] = [f64::NAN, 0.0];
        Self::Double(value + TERMS[usize::from(is_present)])
    }

    /// Calls `take` with the cell as a text file would have it, without white space around it.
    #[inline(always)]
    pub fn with_text<R>(self, take: impl FnOnce(&[u8]) -> R) -> R {
        fn float(value: impl Display + Into<f64> + Copy) -> String {
            match value.into() {
                0.0 => "0".to_owned(),
                wide if wide.is_nan() => String::new(),
                _ => value.to_string(),
            }
        }
        match self {
            Self::Missing => take(b""),
            Self::Text(text) => take(text.trim_ascii()),
            Self::Signed(value) => take(itoa::Buffer::new().format(value).as_bytes()),
            Self::Unsigned(value) => take(itoa::Buffer::new().format(value).as_bytes()),
            Self::Single(value) => take(float(value).as_bytes()),
            Self::Double(value) => take(float(value).as_bytes()),
        }
    }

    /// Whether its text is empty.
    #[inline]
    pub fn is_empty(self) -> bool {
        match self {
            Self::Text(text) => text.trim_ascii().is_empty(),
            _ => self.number(Marks::PLAIN) == Reading::Missing,
        }
    }

    /// Its number, or NaN if it is missing.
    #[inline(always)]
    pub fn number_or_nan(self, marks: Marks) -> Option<f64> {
        if let Self::Double(value) = self {
            return Some(value);
        }
        match self.number(marks) {
            Reading::Number(value) => Some(value),
            Reading::Missing => Some(f64::NAN),
            Reading::Ambiguous | Reading::Other => None,
        }
    }

    #[inline]
    pub fn number(self, marks: Marks) -> Reading {
        match self {
            Self::Missing => Reading::Missing,
            Self::Text(&[digit @ b'0'..=b'9']) => Reading::Number((digit - b'0').into()),
            Self::Text(text) => marks.read(text),
            Self::Signed(value) => Reading::Number(value as f64),
            Self::Unsigned(value) => Reading::Number(value as f64),
            Self::Single(value) => Reading::of(value.into()),
            Self::Double(value) => Reading::of(value),
        }
    }

    /// Its value, if that is a whole number which `T` can hold and no float may have rounded.
    #[inline(always)]
    pub fn integer<T: FromStr + TryFrom<i64> + TryFrom<u64>>(self) -> Option<T> {
        let of_float = |value: f64| is_exact(value).then_some(value as i64)?.try_into().ok();
        match self {
            Self::Missing => None,
            Self::Signed(value) => value.try_into().ok(),
            Self::Unsigned(value) => value.try_into().ok(),
            Self::Single(value) => of_float(value.into()).filter(|_| value.abs() < 2f32.powi(24)),
            Self::Double(value) => of_float(value),
            Self::Text(text) => {
                parse(text.trim_ascii()).or_else(|| whole(text.trim_ascii())?.try_into().ok())
            }
        }
    }

    #[inline(always)]
    pub fn node_id(self) -> Result<u64, Cause> {
        match self.integer() {
            Some(_) if self.may_be_rounded() => Err(Cause::RoundedId { value: self.excerpt() }),
            id => id.ok_or_else(|| Cause::BadNodeId { value: self.excerpt() }),
        }
    }

    /// Whether it is a number that was written without its last digits.
    #[inline(always)]
    pub fn may_be_rounded(self) -> bool {
        matches!(self, Self::Text(text) if may_be_rounded(text))
    }

    /// The cell, fit to be quoted in a message.
    pub fn excerpt(self) -> String {
        self.with_text(excerpt)
    }
}

/// The texts of some cells, in one buffer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CellTexts {
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl CellTexts {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn are_all_empty(&self) -> bool {
        self.text.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let start = index.checked_sub(1).map_or(Some(&0), |before| self.ends.get(before))?;
        Some(&self.text[*start..*self.ends.get(index)?])
    }

    #[inline]
    pub fn push(&mut self, cell: &[u8]) {
        self.text.extend_from_slice(cell);
        self.ends.push(self.text.len());
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
    }
}

pub fn parse<T: FromStr>(cell: &[u8]) -> Option<T> {
    str::from_utf8(cell).ok()?.parse().ok()
}
