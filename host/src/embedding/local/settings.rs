//! A table's settings on the device, and the changes of its learning rates.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use super::cache::place_rows;
use crate::Result;
use crate::device::{Call, lock};
use crate::embedding::config::TableConfig;
use crate::embedding::rate::{Rate, RateChange};
use crate::ops::rows::{KeyedRows, Pools, Stamp};

/// Empty rows with these settings.
pub fn new_rows(call: &Call, config: &TableConfig) -> Result<KeyedRows> {
    // Under a limit, one pool must be able to give most of its memory to another.
    let has_several_pools =
        (1..config.spaces.len()).any(|space| config.row_layout(space) != config.row_layout(0));
    let piece_bytes =
        config.memory_limit.filter(|_| has_several_pools).map_or(usize::MAX, |limit| limit / 256);
    let mut pools =
        Pools::new(call, config.row_format(), (&config.space_rows(), config.seed), piece_bytes)?;
    place_rows(call, &mut pools, config)?;
    let mut rows = KeyedRows::new(call, pools)?;
    rows.configure(call, config.kernel_spaces()).map(|()| rows)
}

/// The latest change of each rate and factor, and when it was made.
///
/// A host tier keeps a clone, to see the changes of a table that it does not hold.
#[derive(Clone, Default)]
pub struct RateLog(Arc<Mutex<Rates>>);

type Rates = BTreeMap<Rate, (Stamp, f32)>;

/// The settings, and when each learning rate was last set.
pub struct Settings {
    config: TableConfig,
    /// When the rates that are not in the log were set.
    created: Stamp,
    log: RateLog,
    /// The log that was followed last, until its host tier lets go of it.
    followed: Weak<RateLog>,
}

impl Settings {
    pub fn new(config: TableConfig) -> Self {
        Self { config, created: Stamp::default(), log: RateLog::default(), followed: Weak::new() }
    }

    pub fn config(&self) -> &TableConfig {
        &self.config
    }

    pub fn set_memory_limit(&mut self, limit: Option<usize>) {
        self.config.memory_limit = limit;
    }

    pub fn set_frozen(&mut self, space: usize, frozen: bool) {
        self.config.spaces[space].frozen = frozen;
    }

    pub fn rate_log(&self) -> RateLog {
        self.log.clone()
    }

    pub fn change_rate(&mut self, change: RateChange) {
        self.change_rate_at(Stamp::default(), change);
    }

    /// Makes the changes of `log` that are later than the own. Returns whether there were any.
    pub fn follow_rates(&mut self, log: &Arc<RateLog>) -> bool {
        self.followed = Arc::downgrade(log);
        let later = self.later_rates();
        for (&of, &(at, value)) in &later {
            self.change_rate_at(at, RateChange { of, value });
        }
        !later.is_empty()
    }

    /// Follows the log that `other` follows, for changes from now on.
    pub fn follow_as(&mut self, other: &Self) {
        self.followed = other.followed.clone();
    }

    /// The settings as they would be after following that log again.
    pub fn latest_config(&self) -> TableConfig {
        let mut config = self.config.clone();
        for (of, (_, value)) in self.later_rates() {
            RateChange { of, value }.apply(&mut config);
        }
        config
    }

    fn later_rates(&self) -> Rates {
        let Some(log) = self.followed.upgrade() else { return Rates::new() };
        let mut later = lock(&log.0).clone();
        let own = lock(&self.log.0);
        later.retain(|of, &mut (at, _)| {
            at > own.get(of).map_or(self.created, |&(own, _)| own)
                && !matches!(*of, Rate::Space(space) if space >= self.config.spaces.len())
        });
        later
    }

    /// Takes the rates and the frozen spaces of settings that are otherwise the same. That is no change for the log.
    pub fn copy_rates(&mut self, from: &TableConfig) {
        self.config.accessor = from.accessor;
        (self.config.rate_factor, self.config.gradient_scale) =
            (from.rate_factor, from.gradient_scale);
        for (own, theirs) in self.config.spaces.iter_mut().zip(&from.spaces) {
            (own.learning_rate, own.frozen) = (theirs.learning_rate, theirs.frozen);
        }
    }

    fn change_rate_at(&mut self, at: Stamp, change: RateChange) {
        lock(&self.log.0).insert(change.of, (at, change.value));
        change.apply(&mut self.config);
    }
}
