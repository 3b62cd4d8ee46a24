//! The settings of a table.

use std::collections::HashSet;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};
use warpstore_kernels::embedding::accessor::Plain;
use warpstore_kernels::embedding::row::{Format, Shape};
use warpstore_kernels::embedding::table::{Factors, Space};

use super::accessor::{Accessor, Ctr, Optimizer};
use super::rows::RowLayout;
use super::space::{Clip, SpaceConfig};
use crate::error::{ensure_at_most, ensure_non_negative, ensure_positive};
use crate::ops::rows::RowFormat;
use crate::{Error, Result};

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
    /// If set, a `plain` table at its memory limit makes room for new keys by evicting these rows, but
    /// none of the current batch or of a pending pull. It needs `memory_limit`, and turns on `track_usage`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eviction: Option<Eviction>,
    /// If set, the rows and the index are in host memory, and the device caches rows in this many
    /// bytes. Results stay the same. A checkpoint does not record it, as it does not record the device.
    #[serde(skip)]
    pub device_memory: Option<usize>,
    /// It multiplies every learning rate, those of key spaces included. The default is 1, and a
    /// schedule [sets](super::TableOf::set_rate_factor) it.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub rate_factor: f32,
    /// It multiplies every merged gradient, but not `ctr`'s shows and clicks. The default is 1. Mixed
    /// precision [sets](super::TableOf::set_gradient_scale) it to one over the loss scale.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub gradient_scale: f32,
}

fn one() -> f32 {
    1.0
}

fn is_one(factor: &f32) -> bool {
    *factor == 1.0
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
    pub(crate) fn format(self) -> Format {
        match self {
            Self::F32 => Format::F32,
            Self::Bf16 => Format::BF16,
            Self::F16 => Format::F16,
        }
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
            rate_factor: 1.0,
            gradient_scale: 1.0,
        }
    }

    /// Adds a key space with a slot of its own, both after the others. Returns the slot.
    pub fn add_space(&mut self, space: SpaceConfig) -> usize {
        self.slots.push(self.spaces.len());
        self.spaces.push(space);
        self.slots.len() - 1
    }

    /// The number of the key space with this name.
    pub fn space_named(&self, name: &str) -> Result<usize> {
        let found = self.spaces.iter().position(|space| space.name.as_deref() == Some(name));
        found.ok_or_else(|| Error::invalid("key space", format!("none is named `{name}`")))
    }

    /// These settings with only some key spaces, in the given order, and with the slots that use them.
    ///
    /// A space without a name is named after its old number. A [load](crate::checkpoint::Checkpoint::load_table_as)
    /// finds its rows by that.
    pub fn only_spaces(&self, spaces: &[usize]) -> Result<Self> {
        let mut only = Self { spaces: Vec::new(), ..self.clone() };
        let (names, mut numbers) = (self.names(), vec![None; self.spaces.len()]);
        for &space in spaces {
            self.ensure_space(space)?;
            numbers[space] = Some(only.spaces.len());
            only.spaces.push(SpaceConfig {
                name: Some(names[space].clone()),
                ..self.spaces[space].clone()
            });
        }
        only.slots = self.slots.iter().filter_map(|&space| *numbers.get(space)?).collect();
        only.validate().map(|()| only)
    }

    /// A name for each key space, no two alike: its own, or else its number, with a `'` if that is taken.
    pub(crate) fn names(&self) -> Vec<String> {
        let taken = HashSet::<_>::from_iter(self.spaces.iter().filter_map(|own| own.name.as_ref()));
        let name = |space: usize| {
            let mut name = self.name_of(space);
            while self.spaces[space].name.is_none() && taken.contains(&name) {
                name.push('\'');
            }
            name
        };
        (0..self.spaces.len()).map(name).collect()
    }

    /// A key space's name, or else its number.
    pub(crate) fn name_of(&self, space: usize) -> String {
        self.spaces[space].name.clone().unwrap_or_else(|| space.to_string())
    }

    /// The optimizer of a key space, unless the table is `ctr`.
    pub(crate) fn optimizer(&self, space: usize) -> Option<Optimizer> {
        let Accessor::Plain { optimizer, .. } = self.accessor else { return None };
        Some(self.spaces[space].optimizer.unwrap_or(optimizer))
    }

    pub(super) fn betas(&self, space: usize) -> [f64; 2] {
        self.optimizer(space).map_or([0.0; 2], Optimizer::betas)
    }

    pub(crate) fn has_adam(&self, space: usize) -> bool {
        matches!(self.optimizer(space), Some(Optimizer::Adam { .. }))
    }

    /// The minimum count of a key space: its own, or else the table's.
    ///
    /// # Panics
    /// If the space does not exist.
    pub fn min_count_of(&self, space: usize) -> u32 {
        self.spaces[space].min_count.unwrap_or(self.min_count).max(1)
    }

    /// Whether some key space has a minimum count.
    pub(crate) fn keys_wait(&self) -> bool {
        (0..self.spaces.len()).any(|space| self.min_count_of(space) > 1)
    }

    /// Whether a training pull may leave a key without a row.
    pub(crate) fn may_refuse_keys(&self) -> bool {
        self.keys_wait() || self.memory_limit.is_some() || self.spaces.iter().any(|own| own.frozen)
    }

    /// Whether release 0.1.0, which passes over the settings that it lacks, would treat the table alike.
    pub(crate) fn suits_first_release(&self) -> bool {
        let suits = |(index, space): (usize, &SpaceConfig)| {
            let is_usual = |own| matches!(self.accessor, Accessor::Plain { optimizer, .. } if optimizer == own);
            space.optimizer.is_none_or(is_usual)
                && self.min_count_of(index) == self.min_count.max(1)
                && !(space.frozen || space.is_normal())
                && (space.clip, space.decoupled_weight_decay) == (None, 0.0)
        };
        (self.eviction, self.rate_factor, self.gradient_scale) == (None, 1.0, 1.0)
            && self.spaces.iter().enumerate().all(suits)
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

    /// Each key space's dim, and its optimizer if it has one of its own.
    pub(crate) fn space_rows(&self) -> Vec<(usize, Option<Plain>)> {
        self.spaces.iter().map(|own| (own.dim, own.optimizer.map(Optimizer::for_kernel))).collect()
    }

    pub(crate) fn padding_key(&self, space: usize) -> Option<u64> {
        if let Accessor::Ctr(_) = self.accessor { Some(0) } else { self.spaces[space].padding_key }
    }

    /// Whether it matters how often a key occurs in a batch.
    pub(crate) fn counts_occurrences(&self) -> bool {
        self.track_usage || self.keys_wait()
    }

    /// These settings, with every learning rate at zero, the factors at one and no space frozen.
    pub(super) fn without_rates(&self) -> Self {
        let mut config = Self { rate_factor: 1.0, gradient_scale: 1.0, ..self.clone() };
        config.accessor.set_learning_rate(0.0);
        config
            .spaces
            .iter_mut()
            .for_each(|space| (space.learning_rate, space.frozen) = (None, false));
        config
    }

    /// The settings of the table of waiting keys, if there is one.
    pub(super) fn waiting(&self) -> Option<Self> {
        self.keys_wait().then(|| {
            let mut config = Self::plain(vec![0; self.spaces.len()], Optimizer::Sgd, 0.0);
            for (index, space) in config.spaces.iter_mut().enumerate() {
                space.padding_key = self.padding_key(index);
            }
            Self { track_usage: true, device_memory: self.device_memory.map(|_| 0), ..config }
        })
    }

    pub(crate) fn row_format(&self) -> RowFormat {
        let (accessor, numbers) = (self.accessor.for_kernel(), self.precision.format());
        RowFormat { accessor, numbers, has_usage: self.track_usage }
    }

    fn space_format(&self, space: usize) -> RowFormat {
        self.row_format().with_optimizer(self.spaces[space].optimizer.map(Optimizer::for_kernel))
    }

    /// Key spaces of one shape share a pool.
    pub(crate) fn shape(&self, space: usize) -> Shape {
        self.space_format(space).shape(self.spaces[space].dim)
    }

    /// The layout of a key space's rows.
    pub(crate) fn row_layout(&self, space: usize) -> RowLayout {
        RowLayout::of(self.space_format(space), self.spaces[space].dim)
    }

    /// The layout of each key space's rows and then, if keys wait for a minimum count, of their counts.
    pub(crate) fn list_layouts(&self) -> Vec<RowLayout> {
        let waiting = self.waiting();
        let members = std::iter::once(self).chain(&waiting);
        members.flat_map(|own| (0..own.spaces.len()).map(|space| own.row_layout(space))).collect()
    }

    /// Each key space as the kernels take it, but for its shape, its pool and its optimizer.
    pub(crate) fn kernel_spaces(&self) -> impl Iterator<Item = Space> {
        self.spaces.iter().enumerate().map(|(index, space)| {
            let [head_rate, rate] =
                self.accessor.rates().map(|rate| space.learning_rate.unwrap_or(rate));
            let padding = self.padding_key(index);
            Space {
                padding: padding.unwrap_or(0),
                has_padding: padding.is_some().into(),
                initial: space.initial_numbers(&self.accessor),
                is_normal: space.is_normal().into(),
                is_frozen: space.frozen.into(),
                rate,
                head_rate,
                factors: self.factors(),
                weight_decay: space.weight_decay,
                decoupled_decay: space.decoupled_weight_decay,
                clip_value: if let Some(Clip::Value(bound)) = space.clip {
                    bound
                } else {
                    f32::INFINITY
                },
                clip_norm: if let Some(Clip::Norm(bound)) = space.clip {
                    bound
                } else {
                    f32::INFINITY
                },
                min_count: self.min_count_of(index),
                betas: self.betas(index),
                ..Space::zeroed()
            }
        })
    }

    pub(super) fn factors(&self) -> Factors {
        Factors { rate: self.rate_factor, gradient: self.gradient_scale }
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
        self.ensure_slots()?;
        self.accessor.validate()?;
        ensure_non_negative("rate factor", self.rate_factor)?;
        ensure_positive("gradient scale", self.gradient_scale)?;
        let mut names = HashSet::new();
        for (index, space) in self.spaces.iter().enumerate() {
            space.validate(&self.accessor).map_err(|error| match error {
                Error::Invalid { what, reason } => Error::invalid(
                    what,
                    format!("{reason}, in key space `{}`", self.name_of(index)),
                ),
                other => other,
            })?;
            if let Some(name) = space.name.as_ref().filter(|&name| !names.insert(name)) {
                return Err(Error::invalid("name", format!("two key spaces are named `{name}`")));
            }
        }
        Ok(())
    }

    pub(super) fn ensure_slots(&self) -> Result<()> {
        if self.slots.is_empty() {
            return Err(Error::invalid("slots", "a table needs at least one"));
        }
        self.slots.iter().try_for_each(|&space| self.ensure_space(space))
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
