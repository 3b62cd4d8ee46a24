//! A table's settings on the device, and the changes of its learning rates.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use crate::Result;
use crate::device::{Call, lock};
use crate::embedding::config::{RateChange, TableConfig};
use crate::ops::rows::{KeyedRows, Pools, Stamp};

/// Empty rows with these settings.
pub fn new_rows(call: &Call, config: &TableConfig) -> Result<KeyedRows> {
    // Under a limit, one dim must be able to give most of its memory to another.
    let has_several_dims = config.spaces.iter().any(|space| space.dim != config.spaces[0].dim);
    let piece_bytes =
        config.memory_limit.filter(|_| has_several_dims).map_or(usize::MAX, |limit| limit / 256);
    let pools = Pools::new(call, config.row_format(), (&config.dims(), config.seed), piece_bytes)?;
    let mut rows = KeyedRows::new(call, pools)?;
    rows.configure(call, config.kernel_spaces()).map(|()| rows)
}

/// The latest change of the accessor's rate and of each key space's, and when it was made.
///
/// A host tier keeps a clone, to see the changes of a table that it does not hold.
#[derive(Clone, Default)]
pub struct RateLog(Arc<Mutex<RatesBySpace>>);

type RatesBySpace = BTreeMap<Option<usize>, (Stamp, f32)>;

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
        for (&space, &(at, rate)) in &later {
            self.change_rate_at(at, RateChange { space, rate });
        }
        !later.is_empty()
    }

    /// The settings as they would be after following that log again.
    pub fn latest_config(&self) -> TableConfig {
        let mut config = self.config.clone();
        for (space, (_, rate)) in self.later_rates() {
            set_rate(&mut config, RateChange { space, rate });
        }
        config
    }

    fn later_rates(&self) -> RatesBySpace {
        let Some(log) = self.followed.upgrade() else { return RatesBySpace::new() };
        let mut later = lock(&log.0).clone();
        let own = lock(&self.log.0);
        later.retain(|space, &mut (at, _)| {
            at > own.get(space).map_or(self.created, |&(own, _)| own)
                && space.is_none_or(|space| space < self.config.spaces.len())
        });
        later
    }

    /// Takes every rate of settings that are otherwise the same. That is no change for the log.
    pub fn copy_rates(&mut self, from: &TableConfig) {
        self.config.accessor = from.accessor;
        for (own, theirs) in self.config.spaces.iter_mut().zip(&from.spaces) {
            own.learning_rate = theirs.learning_rate;
        }
    }

    fn change_rate_at(&mut self, at: Stamp, change: RateChange) {
        lock(&self.log.0).insert(change.space, (at, change.rate));
        set_rate(&mut self.config, change);
    }
}

fn set_rate(config: &mut TableConfig, RateChange { space, rate }: RateChange) {
    match space {
        None => config.accessor.set_learning_rate(rate),
        Some(space) => config.spaces[space].learning_rate = Some(rate),
    }
}
