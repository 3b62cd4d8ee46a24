//! The settings of a table.

use serde::{Deserialize, Serialize};
use warpstore_kernels::embedding::row::{Format, Shape};
use warpstore_kernels::embedding::usage::Usage;

use super::{Accessor, Ctr, Optimizer};
use crate::error::ensure_at_most;
use crate::{Error, Result};

/// The longest vector.
pub const MAX_DIM: usize = 8192;
/// The most slots, and the most key spaces, in one table.
pub const MAX_SLOTS: usize = 65_536;

/// The settings of a [`Table`](super::Table).
///
/// A *slot* is an input field, such as "user" or "item". Its keys belong to a *key space*, and a
/// row is identified by its space and key. The constructors give each slot a space of its own.
///
/// ```
/// use warpstore::embedding::{Optimizer, TableConfig};
///
/// // Users at dim 16, and two slots that both hold items at dim 32.
/// let mut config = TableConfig::plain([16, 32], Optimizer::rowwise_adagrad(), 0.05);
/// config.slots = vec![0, 1, 1];
/// config.spaces[1].weight_decay = 1e-5;
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableConfig {
    /// What a row holds and how it is trained.
    pub accessor: Accessor,
    /// The key spaces.
    pub spaces: Vec<SpaceConfig>,
    /// For each slot, the index of its key space.
    pub slots: Vec<usize>,
    /// The random state. New rows depend only on it, their space and their key.
    pub seed: u64,
    /// How vectors are stored.
    pub precision: Precision,
    /// The most bytes for rows and the index. A key costs its values and state plus 44 bytes.
    pub memory_limit: Option<usize>,
    /// Whether `plain` rows record their pushes, as [`evict`](super::Table::evict) needs. It adds
    /// 16 bytes to a row and a launch to a push.
    pub track_usage: bool,
    /// A key gets a row in the training pull that is this many to contain it. Until then it pulls
    /// zeros and its gradients are dropped. The default is 1.
    pub min_count: u32,
}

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
}

/// How vectors are stored. Arithmetic, optimizer state and the `ctr` scalars are always `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    /// 32 bits.
    #[default]
    F32,
    /// 16 bits with the range of `f32`. Updates are rounded stochastically and reproducibly.
    Bf16,
    /// IEEE half precision, rounded likewise. Values saturate at 65,504.
    F16,
}

impl Precision {
    pub(super) fn format(self) -> Format {
        match self {
            Self::F32 => Format::F32,
            Self::Bf16 => Format::BF16,
            Self::F16 => Format::F16,
        }
    }
}

impl SpaceConfig {
    /// A space with this dim and the accessor's defaults.
    pub fn new(dim: usize) -> Self {
        Self { dim, initializer: None, learning_rate: None, weight_decay: 0.0, padding_key: None }
    }

    fn validate(&self, accessor: &Accessor) -> Result<()> {
        ensure_at_most("a dim", self.dim, MAX_DIM)?;
        self.learning_rate.map_or(Ok(()), |rate| ensure_non_negative("learning rate", rate))?;
        ensure_non_negative("weight decay", self.weight_decay)?;
        let [low, high] = accessor.initial_range(self);
        if !(low <= high && (high - low).is_finite()) {
            return Err(Error::invalid(
                "initializer",
                format!("{low} to {high} is not a finite range"),
            ));
        }
        if matches!(accessor, Accessor::Ctr(_)) && self.padding_key.is_some_and(|key| key != 0) {
            return Err(Error::invalid("padding key", "the ctr accessor's is always 0"));
        }
        Ok(())
    }
}

impl TableConfig {
    /// A table of vectors under PyTorch's rules, with one slot for each dim.
    pub fn plain(
        dims: impl IntoIterator<Item = usize>,
        optimizer: Optimizer,
        learning_rate: f32,
    ) -> Self {
        Self::new(dims, Accessor::Plain { optimizer, learning_rate })
    }

    /// A table of click-model rows under HeterPS's rules, with one slot for each dim.
    pub fn ctr(dims: impl IntoIterator<Item = usize>, ctr: Ctr) -> Self {
        Self::new(dims, Accessor::Ctr(ctr))
    }

    fn new(dims: impl IntoIterator<Item = usize>, accessor: Accessor) -> Self {
        let spaces: Vec<_> = dims.into_iter().map(SpaceConfig::new).collect();
        let slots = (0..spaces.len()).collect();
        Self {
            accessor,
            spaces,
            slots,
            seed: 0,
            precision: Precision::F32,
            memory_limit: None,
            track_usage: false,
            min_count: 1,
        }
    }

    /// The columns of a pulled row of `slot`: its dim, and three more for `ctr`.
    ///
    /// # Panics
    /// If the slot or its space does not exist.
    pub fn width(&self, slot: usize) -> usize {
        self.accessor.head() + self.spaces[self.slots[slot]].dim
    }

    /// The shape of the rows of one dim.
    pub(super) fn shape(&self, dim: usize) -> Shape {
        let shape = self.accessor.shape(dim, self.precision);
        Shape { state_words: shape.state_words + self.usage_words(), ..shape }
    }

    /// Integers at the end of a row's state.
    pub(super) fn tag_words(&self) -> usize {
        self.accessor.tag_words() + self.usage_words() as usize
    }

    fn usage_words(&self) -> u32 {
        if self.track_usage { Usage::WORDS } else { 0 }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.track_usage && matches!(self.accessor, Accessor::Ctr(_)) {
            return Err(Error::invalid("track_usage", "`ctr` rows age by `shrink` instead"));
        }
        ensure_at_most("the number of slots", self.slots.len(), MAX_SLOTS)?;
        ensure_at_most("the number of key spaces", self.spaces.len(), MAX_SLOTS)?;
        if self.slots.is_empty() {
            return Err(Error::invalid("slots", "a table needs at least one"));
        }
        self.slots.iter().try_for_each(|&space| self.ensure_space(space))?;
        self.accessor.validate()?;
        self.spaces.iter().try_for_each(|space| space.validate(&self.accessor))
    }

    pub(crate) fn ensure_space(&self, space: usize) -> Result<()> {
        if space < self.spaces.len() {
            return Ok(());
        }
        Err(Error::invalid(
            "key space",
            format!("{space} is not among the table's {}", self.spaces.len()),
        ))
    }
}

pub(super) fn ensure_non_negative(what: &'static str, value: f32) -> Result<()> {
    ensure_number(what, value, value >= 0.0, "zero or more")
}

/// Fails unless `value` is finite and `holds`, which `rule` puts in words.
pub(super) fn ensure_number(what: &'static str, value: f32, holds: bool, rule: &str) -> Result<()> {
    if value.is_finite() && holds {
        Ok(())
    } else {
        Err(Error::invalid(what, format!("{value} is not a finite number of {rule}")))
    }
}
