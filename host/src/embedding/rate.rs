//! The numbers that a training loop changes between steps.

use super::config::TableConfig;
use crate::Result;
use crate::error::{ensure_non_negative, ensure_positive};

/// A number that a training loop may change between steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rate {
    /// The learning rate of the key spaces that have none of their own.
    Table,
    Space(usize),
    Factor,
    GradientScale,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RateChange {
    pub of: Rate,
    pub value: f32,
}

impl RateChange {
    pub fn validate(self, config: &TableConfig) -> Result<()> {
        match self.of {
            Rate::Table => ensure_non_negative("learning rate", self.value),
            Rate::Space(space) => {
                config.ensure_space(space).and(ensure_non_negative("learning rate", self.value))
            }
            Rate::Factor => ensure_non_negative("rate factor", self.value),
            Rate::GradientScale => ensure_positive("gradient scale", self.value),
        }
    }

    pub fn apply(self, config: &mut TableConfig) {
        match self.of {
            Rate::Table => config.accessor.set_learning_rate(self.value),
            Rate::Space(space) => config.spaces[space].learning_rate = Some(self.value),
            Rate::Factor => config.rate_factor = self.value,
            Rate::GradientScale => config.gradient_scale = self.value,
        }
    }
}
