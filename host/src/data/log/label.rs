//! How a cell becomes a label.

use crate::data::error::Cause;
use crate::data::source::cell::Cell;
use crate::data::source::number::{Marks, Reading};

const WORDS: [[&str; 4]; 2] = [["false", "f", "no", "n"], ["true", "t", "yes", "y"]];

/// A label from 0 to 1.
#[inline]
pub fn label(cell: Cell, marks: Marks, threshold: Option<f64>) -> Result<f32, Cause> {
    match (value(cell, marks), threshold) {
        (Some(value), Some(threshold)) => Ok(f32::from(value >= threshold)),
        (Some(-1.0 | 0.0), None) => Ok(0.0),
        (Some(share @ 0.0..=1.0), None) => Ok(share as f32),
        _ => Err(Cause::BadLabel { value: cell.excerpt() }),
    }
}

pub fn is_label(text: &str) -> bool {
    label(Cell::Text(text.as_bytes()), Marks::PLAIN, None).is_ok()
}

/// The number that a label's cell stands for, before any threshold.
#[inline]
pub fn value(cell: Cell, marks: Marks) -> Option<f64> {
    match cell.number(marks) {
        Reading::Number(value) => Some(value),
        _ => cell.with_text(|text| {
            let is_among = |words: &[&str; 4]| {
                words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
            };
            WORDS.iter().position(is_among).map(|value| value as f64)
        }),
    }
}
