//! The steps that change settings.

use warpstore::embedding::{Eviction, TableConfig};

use super::Soak;
use crate::bounded::model::cost;

/// A bounded table has room for this many of the widest rows.
const BOUNDED_ROWS: usize = 2000;

impl Soak {
    /// Half of the time, it lets every key space train.
    pub fn freeze(&mut self) {
        let frozen = self.rng.below(2 * self.spaces());
        self.freeze_only(Some(frozen));
    }

    pub fn set_rates(&mut self) {
        let [factor, scale] = [3, 2].map(|choices| [1.0, 0.5, 2.0][self.rng.below(choices)]);
        self.table.set_rate_factor(&self.streams[0], factor).unwrap();
        self.table.set_gradient_scale(&self.streams[0], scale).unwrap();
        (self.model.config.rate_factor, self.model.config.gradient_scale) = (factor, scale);
    }

    pub fn reconfigure(&mut self) {
        if self.is_settled {
            return;
        }
        let evictions = [None, Some(Eviction::LeastRecent), Some(Eviction::LeastFrequent)];
        let eviction = evictions[self.rng.below(3)];
        let mut config = self.config_with(eviction);
        config.device_memory = [None, Some(32 << 10)][self.rng.below(2)];
        config.min_count = [1, 1, 2][self.rng.below(3)];
        if config.spaces.len() < 4 && self.rng.below(4) == 0 {
            let mut space = config.spaces[0].clone();
            space.dim = 5;
            config.add_space(space);
        }
        self.change_to(config);
    }

    /// Leaves a resident table in which no key waits.
    pub fn settle(&mut self, eviction: Option<Eviction>) {
        let mut config = self.config_with(eviction);
        (config.device_memory, config.min_count) = (None, 1);
        self.change_to(config);
    }

    /// Lets go of what belongs to a table that is about to be replaced.
    pub fn retire_table(&mut self) {
        self.pending.clear();
        self.coming = None;
        self.rows_fetched += self.table.stats(&self.streams[0]).unwrap().rows_fetched;
    }

    fn freeze_only(&mut self, frozen: Option<usize>) {
        for (at, space) in self.model.config.spaces.iter_mut().enumerate() {
            space.frozen = Some(at) == frozen;
            self.table.set_frozen(&self.streams[0], at, space.frozen).unwrap();
        }
    }

    /// The settings with or without a bound. The table is cut down to fit it.
    fn config_with(&mut self, eviction: Option<Eviction>) -> TableConfig {
        if eviction.is_some() {
            self.freeze_only(None);
            self.evict_to(BOUNDED_ROWS);
        }
        let mut config = self.model.config.clone();
        (config.eviction, config.memory_limit) =
            (eviction, eviction.map(|_| BOUNDED_ROWS * cost(8)));
        config
    }

    fn change_to(&mut self, config: TableConfig) {
        self.retire_table();
        self.table.reconfigure(&self.streams[0], config.clone()).unwrap();
        self.model.reconfigure(config);
        self.model.assert_matches(&self.streams[0], &self.table);
    }
}
