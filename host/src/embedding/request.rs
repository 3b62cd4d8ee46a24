//! The arguments of a pull.

use bytemuck::Pod;
use half::{bf16, f16};

use super::Precision;
use crate::{Input, Output};

/// The keys of a batch: all keys of slot 0, then all of slot 1, and so on.
///
/// The index of a key in this order is its *position*.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub(crate) values: Input<'a, u64>,
    pub(super) lengths: Option<&'a [usize]>,
    /// Whether the lengths are those of several batches, one after another.
    pub(super) is_stacked: bool,
}

impl<'a> Keys<'a> {
    /// Keys of which slot `s` has `lengths[s]`. Any slot may have none.
    pub fn new(values: impl Into<Input<'a, u64>>, lengths: &'a [usize]) -> Self {
        Self { values: values.into(), lengths: Some(lengths), is_stacked: false }
    }

    /// Keys of which every slot has equally many.
    pub fn even(values: impl Into<Input<'a, u64>>) -> Self {
        Self { values: values.into(), lengths: None, is_stacked: false }
    }

    /// The batches that a shard got from its callers, as one.
    pub(crate) fn stacked(values: impl Into<Input<'a, u64>>, lengths: &'a [usize]) -> Self {
        Self { is_stacked: true, ..Self::new(values, lengths) }
    }
}

/// How a pooled pull divides each slot's keys into one bag for each sample.
///
/// `offsets` has `slots * samples + 1` positions, and bag `b` of slot `s` is the positions
/// `offsets[s * samples + b]..offsets[s * samples + b + 1]`. A slot's bags must cover exactly its
/// keys. An empty bag gives zeros. Weights and means never scale the `ctr` accessor's show and
/// click.
#[derive(Clone, Copy)]
pub struct Bags<'a> {
    pub(super) offsets: Input<'a, u32>,
    pub(super) weights: Option<Input<'a, f32>>,
    pub(super) is_mean: bool,
    pub(super) is_matrix: bool,
}

impl<'a> Bags<'a> {
    /// Each bag gives the sum of its rows.
    pub fn sum(offsets: impl Into<Input<'a, u32>>) -> Self {
        Self { offsets: offsets.into(), weights: None, is_mean: false, is_matrix: false }
    }

    /// Each bag gives that sum over the number of its keys, not counting padding.
    pub fn mean(offsets: impl Into<Input<'a, u32>>) -> Self {
        Self { is_mean: true, ..Self::sum(offsets) }
    }

    /// Multiplies each position's row by its weight.
    pub fn weighted(self, weights: impl Into<Input<'a, f32>>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// Lays the output out as one `[samples, sum of widths]` matrix, instead of one
    /// `[samples, width]` matrix for each slot, one after another.
    pub fn as_matrix(self) -> Self {
        Self { is_matrix: true, ..self }
    }

    /// The number of bags: slots times samples.
    pub fn count(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }
}

/// The outputs of a de-duplicated pull.
///
/// Their sizes do not depend on the number of distinct keys, so the pull need not wait for it.
pub struct Distinct<'a, T> {
    pub(super) rows: Output<'a, T>,
    pub(super) restore: Output<'a, u32>,
    pub(super) counts: Output<'a, u32>,
}

impl<'a, T> Distinct<'a, T> {
    /// - `rows` is as large as the output of a pull by position. Each slot's part begins with the
    ///   rows of its distinct keys, in first-appearance order, and the rest of it is zeros.
    /// - `restore` gets, for each position, the index of its row within its slot's part.
    /// - `counts` gets each slot's number of distinct keys.
    pub fn new(
        rows: impl Into<Output<'a, T>>,
        restore: impl Into<Output<'a, u32>>,
        counts: impl Into<Output<'a, u32>>,
    ) -> Self {
        Self { rows: rows.into(), restore: restore.into(), counts: counts.into() }
    }
}

/// A type that rows can be pulled as, whatever they are stored as: `f32`, [`bf16`] or [`f16`](struct@f16).
pub trait Element: Pod + sealed::Sealed {
    /// The type, as a value.
    const PRECISION: Precision;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($t:ty => $precision:ident),+) => {$(
        impl sealed::Sealed for $t {}
        impl Element for $t {
            const PRECISION: Precision = Precision::$precision;
        }
    )+};
}
elements!(f32 => F32, bf16 => Bf16, f16 => F16);
