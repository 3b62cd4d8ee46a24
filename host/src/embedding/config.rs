//! The settings of a table.

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};
use warpstore_kernels::embedding::row::{Format, Shape};
use warpstore_kernels::embedding::table::Space;

use super::accessor::{Accessor, Ctr, Optimizer};
use super::rows::RowLayout;
use crate::error::{ensure_at_most, ensure_non_negative};
use crate::ops::rows::RowFormat;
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
    /// Whether `plain` rows record their uses, as [`evict`](super::TableOf::evict) needs. It adds
    /// 16 bytes to a row, and a launch to a push.
    pub track_usage: bool,
    /// A key gets a row in the training pull that brings its occurrences to this many. Until then it
    /// pulls zeros and its gradients are dropped. The default is 1.
    pub min_count: u32,
    /// If set, a table at its memory limit makes room for new keys by evicting these rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eviction: Option<Eviction>,
    /// If set, the rows and the index are in host memory, and the device keeps the rows that are in
    /// use within this many bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_memory: Option<usize>,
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

/// Which rows an [eviction](super::TableOf::evict) erases first. Ties go to the lowest key space, then the lowest key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Eviction {
    /// Those whose latest use is the oldest. A push, an assignment and a row's creation are uses.
    LeastRecent,
    /// Those whose keys have occurred least often in pushes.
    LeastFrequent,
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

    fn initial_range(&self, accessor: &Accessor) -> [f32; 2] {
        match (self.initializer, accessor) {
            (Some(Initializer::Constant(value)), _) => [value, value],
            (Some(Initializer::Uniform { low, high }), _) => [low, high],
            (None, Accessor::Plain { .. }) => {
                [-1.0, 1.0].map(|sign| sign / (self.dim.max(1) as f32).sqrt())
            }
            (None, Accessor::Ctr(_)) => [0.0, 1e-4],
        }
    }

    fn validate(&self, accessor: &Accessor) -> Result<()> {
        ensure_at_most("a dim", self.dim, MAX_DIM)?;
        self.learning_rate.map_or(Ok(()), |rate| ensure_non_negative("learning rate", rate))?;
        ensure_non_negative("weight decay", self.weight_decay)?;
        let [low, high] = self.initial_range(accessor);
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
            eviction: None,
            device_memory: None,
        }
    }

    /// The columns of a pulled row of `slot`: its dim, and three more for `ctr`.
    ///
    /// # Panics
    /// If the slot or its space does not exist.
    pub fn width(&self, slot: usize) -> usize {
        self.row_layout(self.slots[slot]).values
    }

    pub(crate) fn dims(&self) -> Vec<usize> {
        self.spaces.iter().map(|space| space.dim).collect()
    }

    pub(super) fn padding_key(&self, space: usize) -> Option<u64> {
        if let Accessor::Ctr(_) = self.accessor { Some(0) } else { self.spaces[space].padding_key }
    }

    /// Whether it matters how often a key occurs in a batch.
    pub(crate) fn counts_occurrences(&self) -> bool {
        self.track_usage || self.min_count > 1
    }

    /// These settings, with every learning rate at zero.
    pub(super) fn without_rates(&self) -> Self {
        let mut config = self.clone();
        config.accessor.set_learning_rate(0.0);
        config.spaces.iter_mut().for_each(|space| space.learning_rate = None);
        config
    }

    /// The settings of the table of waiting keys, if there is one.
    pub(super) fn waiting(&self) -> Option<Self> {
        (self.min_count > 1).then(|| {
            let mut config = Self::plain(vec![0; self.spaces.len()], Optimizer::Sgd, 0.0);
            for (index, space) in config.spaces.iter_mut().enumerate() {
                space.padding_key = self.padding_key(index);
            }
            Self { track_usage: true, ..config }
        })
    }

    pub(crate) fn row_format(&self) -> RowFormat {
        let (accessor, numbers) = (self.accessor.for_kernel(), self.precision.format());
        RowFormat { accessor, numbers, has_usage: self.track_usage }
    }

    /// The layout of a key space's rows.
    pub(crate) fn row_layout(&self, space: usize) -> RowLayout {
        RowLayout::of(self.row_format(), self.spaces[space].dim)
    }

    /// The layout of each key space's rows and then, if keys wait for a minimum count, of their counts.
    pub(crate) fn list_layouts(&self) -> Vec<RowLayout> {
        let waiting = self.waiting();
        let members = std::iter::once(self).chain(&waiting);
        members.flat_map(|own| (0..own.spaces.len()).map(|space| own.row_layout(space))).collect()
    }

    /// Each key space as the kernels take it, but for its shape and its pool.
    pub(crate) fn kernel_spaces(&self) -> impl Iterator<Item = Space> {
        self.spaces.iter().enumerate().map(|(index, space)| {
            let [head_rate, rate] =
                self.accessor.rates().map(|rate| space.learning_rate.unwrap_or(rate));
            let padding = self.padding_key(index);
            Space {
                padding: padding.unwrap_or(0),
                has_padding: padding.is_some().into(),
                initial: space.initial_range(&self.accessor),
                rate,
                head_rate,
                weight_decay: space.weight_decay,
                ..Space::zeroed()
            }
        })
    }

    pub(crate) fn ensure_ctr(&self) -> Result<()> {
        match self.accessor {
            Accessor::Ctr(_) => Ok(()),
            _ => Err(Error::invalid("accessor", "only `ctr` rows have scores and unseen days")),
        }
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

/// What a key counts against a memory limit: its row, 2.5 index slots, and a place on the free stack.
pub(super) fn row_cost(shape: Shape) -> usize {
    (shape.value_bytes() + 4 * shape.state_words) as usize + 44
}

/// A new learning rate, for one key space or for those that have none of their own.
#[derive(Clone, Copy, Debug)]
pub(super) struct RateChange {
    pub space: Option<usize>,
    pub rate: f32,
}

impl RateChange {
    pub fn validate(self, config: &TableConfig) -> Result<()> {
        self.space.map_or(Ok(()), |space| config.ensure_space(space))?;
        ensure_non_negative("learning rate", self.rate)
    }
}
