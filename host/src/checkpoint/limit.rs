//! The memory limit of a loaded table. A limit applies to each shard, and their number may change.

use super::TableInfo;
use super::transfer::Totals;
use crate::embedding::{Conversion, TableConfig};

/// The limit that a checkpoint was saved with.
#[derive(Clone, Copy)]
pub struct SavedLimit {
    bytes: usize,
    shards: Option<usize>,
}

impl SavedLimit {
    /// None unless a table with these settings inherits one. With another precision or other
    /// state, the limit
    /// would not stand for the same keys.
    pub fn inherited_by(
        config: &TableConfig,
        saved: &TableInfo,
        conversion: &Conversion,
    ) -> Option<Self> {
        let terms = |of: &TableConfig| (of.memory_limit, of.precision);
        let bytes = config
            .memory_limit
            .filter(|_| terms(config) == terms(&saved.config) && conversion.keeps_layouts())?;
        Some(Self { bytes, shards: saved.shards })
    }

    /// The limit for each of `shards` that hold the whole checkpoint: an equal share of the saved
    /// total, or what the fullest needs.
    pub fn shared_among(self, shards: usize, held: &Totals) -> usize {
        let saved_shards = match self.shards {
            Some(known) => known,
            // For all that is known, the number has not changed.
            None if held.fullest <= self.bytes => shards,
            None => held.bytes.div_ceil(self.bytes.max(1)),
        };
        let share = (self.bytes as u128 * saved_shards as u128).div_ceil(shards as u128);
        usize::try_from(share).unwrap_or(usize::MAX).max(held.fullest)
    }

    /// The limit for shards that hold some of the checkpoint, among an unknown number of others.
    pub fn for_some(self, held: &Totals) -> usize {
        self.bytes.max(held.fullest)
    }
}
