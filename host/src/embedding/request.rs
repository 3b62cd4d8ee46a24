//! The arguments of a pull and of a push.

use bytemuck::Pod;
use half::{bf16, f16};

use super::batch::Pulled;
use super::config::Precision;
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::merge::Merge;
use crate::ops::rows::{Layout, Pooling};
use crate::{Error, Input, MAX_BATCH, Output, Result};

/// The keys of a batch: all keys of slot 0, then all of slot 1, and so on.
///
/// The index of a key in this order is its *position*.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub(super) values: Input<'a, u64>,
    lengths: Option<&'a [usize]>,
}

impl<'a> Keys<'a> {
    /// Keys of which slot `s` has `lengths[s]`. Any slot may have none.
    pub fn new(values: impl Into<Input<'a, u64>>, lengths: &'a [usize]) -> Self {
        Self { values: values.into(), lengths: Some(lengths) }
    }

    /// Keys of which every slot has equally many.
    pub fn even(values: impl Into<Input<'a, u64>>) -> Self {
        Self { values: values.into(), lengths: None }
    }

    /// The key space and the length of each slot, in a table whose slots have these spaces.
    pub(super) fn slots(self, spaces: &[usize]) -> Result<impl Iterator<Item = (usize, usize)>> {
        let (len, slots) = (self.values.len(), spaces.len());
        ensure_at_most("the number of keys", len, MAX_BATCH)?;
        if let Some(lengths) = self.lengths {
            ensure_len("the list of slot lengths", lengths.len(), slots)?;
            ensure_len(
                "the list of keys",
                len,
                lengths.iter().copied().fold(0, usize::saturating_add),
            )?;
        } else if !len.is_multiple_of(slots) {
            return Err(Error::invalid(
                "keys",
                format!("{len} do not divide evenly among {slots} slots"),
            ));
        }
        let length = move |slot: usize| self.lengths.map_or(len / slots, |lengths| lengths[slot]);
        Ok(spaces.iter().enumerate().map(move |(slot, &space)| (space, length(slot))))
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
    is_mean: bool,
    is_matrix: bool,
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

    /// What the bags are, in a batch of so many keys and slots.
    pub(super) fn pooling(&self, keys: usize, slots: usize) -> Result<Pooling> {
        ensure_at_most("the number of bags", self.count(), MAX_BATCH)?;
        let (samples, offsets) = (self.count() / slots, self.offsets.len());
        if offsets != slots * samples + 1 || (samples == 0 && keys > 0) {
            let reason = format!(
                "there are {offsets}, but {slots} slots with keys need `{slots} * samples + 1`"
            );
            return Err(Error::invalid("offsets", reason));
        }
        ensure_len(
            "the list of weights",
            self.weights.map_or(keys, |weights| weights.len()),
            keys,
        )?;
        let Self { is_mean, is_matrix, .. } = *self;
        Ok(Pooling { samples, is_mean, is_weighted: self.weights.is_some(), is_matrix })
    }

    /// Offsets on the host are checked before anything changes. The device checks its own.
    pub(super) fn check_offsets(&self, layout: &Layout) -> Result<()> {
        let Some(offsets) = self.offsets.on_host() else { return Ok(()) };
        if let Some(at) = offsets.windows(2).position(|pair| pair[0] > pair[1]) {
            return Err(Error::invalid("offsets", format!("they decrease after index {at}")));
        }
        let samples = self.count() / layout.slots().len();
        let edges = layout.slots().iter().map(|slot| slot.start).chain([layout.len() as u32]);
        for (at, edge) in edges.enumerate().map(|(slot, edge)| (slot * samples, edge)) {
            if offsets[at] != edge {
                let reason = format!(
                    "index {at} holds {}, but the slots' lengths put a slot's edge at {edge}",
                    offsets[at]
                );
                return Err(Error::invalid("offsets", reason));
            }
        }
        Ok(())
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

/// One optimizer step, made of the gradients of any number of pulls. See
/// [`TableOf::apply`](super::TableOf::apply).
///
/// A gradient has the layout of its pull's output. For the `ctr` accessor, its first two columns
/// are not gradients but the shows and clicks to add.
#[derive(Default)]
#[must_use = "a push does nothing until a table applies it"]
pub struct Push<'a> {
    pub(super) parts: Vec<PushPart<'a>>,
    pub(super) merge: Merge,
    pub(super) batch_size: Option<usize>,
}

pub(super) struct PushPart<'a> {
    pub subject: Subject<'a>,
    pub gradients: Input<'a, f32>,
    pub weight_gradients: Option<Output<'a, f32>>,
}

/// What some gradients belong to.
pub(super) enum Subject<'a> {
    Pulled(Pulled),
    Keys(Keys<'a>),
}

impl<'a> Push<'a> {
    /// A push without gradients. Applying even this counts as a step.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the gradients of a pull.
    pub fn pulled(self, pulled: Pulled, gradients: impl Into<Input<'a, f32>>) -> Self {
        self.with(Subject::Pulled(pulled), gradients.into(), None)
    }

    /// Adds the gradients of a weighted pooled pull, and asks for the gradient of each position's
    /// weight, which is taken at the rows' values just before this push.
    pub fn weighted(
        self,
        pulled: Pulled,
        gradients: impl Into<Input<'a, f32>>,
        weight_gradients: impl Into<Output<'a, f32>>,
    ) -> Self {
        self.with(Subject::Pulled(pulled), gradients.into(), Some(weight_gradients.into()))
    }

    /// Adds a gradient for each key, without a pull. Missing rows are created first, as by one pull
    /// of all the keys that the push is given in this way.
    pub fn keys(self, keys: Keys<'a>, gradients: impl Into<Input<'a, f32>>) -> Self {
        self.with(Subject::Keys(keys), gradients.into(), None)
    }

    /// Chooses how duplicates are merged.
    pub fn merge(self, merge: Merge) -> Self {
        Self { merge, ..self }
    }

    /// Sets the number of samples that the loss was averaged over. The `ctr` accessor requires
    /// it, and `plain` ignores it.
    pub fn batch_size(self, samples: usize) -> Self {
        Self { batch_size: Some(samples), ..self }
    }

    fn with(
        mut self,
        subject: Subject<'a>,
        gradients: Input<'a, f32>,
        weight_gradients: Option<Output<'a, f32>>,
    ) -> Self {
        self.parts.push(PushPart { subject, gradients, weight_gradients });
        self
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
