//! The settings of one key space.

use serde::{Deserialize, Serialize};

use super::accessor::{Accessor, Optimizer};
use crate::error::{ensure_at_most, ensure_non_negative, ensure_positive};
use crate::{Error, Result};

/// The longest vector.
pub const MAX_DIM: usize = 8192;

/// The settings of one key space.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SpaceConfig {
    /// The length of the vectors, from 0 to [`MAX_DIM`].
    pub dim: usize,
    /// How new vectors start. The default is uniform within `1 / sqrt(dim)` for `plain`, and
    /// uniform in `(0, 1e-4]` for `ctr`.
    pub initializer: Option<Initializer>,
    /// A learning rate that replaces the accessor's.
    pub learning_rate: Option<f32>,
    /// An L2 penalty, added to the gradient of each pushed row.
    pub weight_decay: f32,
    /// A key that pulls zeros, is never stored and does not count in a mean. For `ctr` it is 0.
    pub padding_key: Option<u64>,
    /// A name that no other space of the table has. A load finds the space's rows by it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// An optimizer that replaces the table's. Only for `plain`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optimizer: Option<Optimizer>,
    /// A [minimum count](super::TableConfig::min_count) that replaces the table's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_count: Option<u32>,
    /// Whether training leaves the space alone: it creates no rows, counts no keys and changes no
    /// row. Assignments, imports and loads still set rows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub frozen: bool,
    /// A bound on each merged gradient. Only for `plain`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clip: Option<Clip>,
    /// Each pushed row is multiplied by `1 - rate * decoupled_weight_decay` before its step, as in
    /// AdamW. The optimizer's state does not see it. Only for `plain`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decoupled_weight_decay: f32,
}

/// How a new vector starts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Initializer {
    /// Every coordinate has this value.
    Constant(f32),
    /// Each coordinate is uniform in `(low, high]`.
    Uniform {
        /// The lower end.
        low: f32,
        /// The upper end.
        high: f32,
    },
    /// Each coordinate is normal.
    Normal {
        /// The mean.
        mean: f32,
        /// The standard deviation.
        std: f32,
    },
}

/// A bound on each key's merged gradient in a push. It applies after the
/// [gradient scale](super::TableConfig::gradient_scale) and before any weight decay.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Clip {
    /// Each coordinate is clamped to within this distance of zero.
    Value(f32),
    /// The gradient is multiplied by `min(1, bound / (norm + 1e-6))`, with its Euclidean norm.
    Norm(f32),
}

impl SpaceConfig {
    /// A space with this dim and the accessor's defaults.
    pub fn new(dim: usize) -> Self {
        Self {
            dim,
            initializer: None,
            learning_rate: None,
            weight_decay: 0.0,
            padding_key: None,
            name: None,
            optimizer: None,
            min_count: None,
            frozen: false,
            clip: None,
            decoupled_weight_decay: 0.0,
        }
    }

    /// Likewise, with a name.
    pub fn named(name: impl Into<String>, dim: usize) -> Self {
        Self { name: Some(name.into()), ..Self::new(dim) }
    }

    pub(super) fn is_normal(&self) -> bool {
        matches!(self.initializer, Some(Initializer::Normal { .. }))
    }

    /// The ends of a uniform range, or a mean and a standard deviation.
    pub(super) fn initial_numbers(&self, accessor: &Accessor) -> [f32; 2] {
        match (self.initializer, accessor) {
            (Some(Initializer::Constant(value)), _) => [value, value],
            (Some(Initializer::Uniform { low, high }), _) => [low, high],
            (Some(Initializer::Normal { mean, std }), _) => [mean, std],
            (None, Accessor::Plain { .. }) => {
                [-1.0, 1.0].map(|sign| sign / (self.dim.max(1) as f32).sqrt())
            }
            (None, Accessor::Ctr(_)) => [0.0, 1e-4],
        }
    }

    pub(super) fn validate(&self, accessor: &Accessor) -> Result<()> {
        ensure_at_most("a dim", self.dim, MAX_DIM)?;
        self.learning_rate.map_or(Ok(()), |rate| ensure_non_negative("learning rate", rate))?;
        ensure_non_negative("weight decay", self.weight_decay)?;
        ensure_non_negative("decoupled weight decay", self.decoupled_weight_decay)?;
        self.optimizer.map_or(Ok(()), Optimizer::validate)?;
        if let Some(Clip::Value(bound) | Clip::Norm(bound)) = self.clip {
            ensure_positive("clip", bound)?;
        }
        if self.name.as_deref() == Some("") {
            return Err(Error::invalid("name", "it is empty"));
        }
        self.validate_initializer(accessor)?;
        if let Accessor::Ctr(_) = accessor { self.validate_for_ctr() } else { Ok(()) }
    }

    fn validate_initializer(&self, accessor: &Accessor) -> Result<()> {
        let reason = match (self.initial_numbers(accessor), self.is_normal()) {
            ([low, high], false) if !(low <= high && (high - low).is_finite()) => {
                format!("{low} to {high} is not a finite range")
            }
            ([mean, std], true) if !(std >= 0.0 && (mean.abs() + 6.0 * std).is_finite()) => {
                format!("mean {mean} and standard deviation {std} give no finite range")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid("initializer", reason))
    }

    fn validate_for_ctr(&self) -> Result<()> {
        let (what, reason) = match () {
            () if self.padding_key.is_some_and(|key| key != 0) => {
                ("padding key", "the ctr accessor's is always 0")
            }
            () if self.optimizer.is_some() => {
                ("optimizer", "all `ctr` rows follow the table's rules")
            }
            () if self.clip.is_some() => ("clip", "`ctr` bounds its weights instead"),
            () if self.decoupled_weight_decay != 0.0 => {
                ("decoupled weight decay", "`ctr` has only `weight_decay`")
            }
            () => return Ok(()),
        };
        Err(Error::invalid(what, reason))
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
