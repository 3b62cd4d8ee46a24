//! A table's settings on the device, and the changes of its learning rates.

use crate::Result;
use crate::device::Call;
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

/// The settings, and when each learning rate was last set.
pub struct Settings {
    config: TableConfig,
    /// For the accessor's rate, and then for each key space's.
    set_at: Vec<Option<Stamp>>,
}

impl Settings {
    pub fn new(config: TableConfig) -> Self {
        Self { set_at: vec![Some(Stamp::default()); 1 + config.spaces.len()], config }
    }

    pub fn config(&self) -> &TableConfig {
        &self.config
    }

    pub fn set_memory_limit(&mut self, limit: Option<usize>) {
        self.config.memory_limit = limit;
    }

    pub fn change_rate(&mut self, RateChange { space, rate }: RateChange) {
        match space {
            None => self.config.accessor.set_learning_rate(rate),
            Some(space) => self.config.spaces[space].learning_rate = Some(rate),
        }
        self.set_at[space.map_or(0, |space| space + 1)] = Some(Stamp::default());
    }

    /// Gives these settings and a copy of them each rate as it was set last in either.
    pub fn share_rates(&mut self, copy: &mut Self) {
        let Self { config, set_at } = self;
        for (index, (own, theirs)) in set_at.iter_mut().zip(&mut copy.set_at).enumerate() {
            let (from, to) = if *theirs > *own {
                (&copy.config, &mut *config)
            } else {
                (&*config, &mut copy.config)
            };
            match index.checked_sub(1) {
                None => to.accessor = from.accessor,
                Some(space) => to.spaces[space].learning_rate = from.spaces[space].learning_rate,
            }
            *own = theirs.take().max(*own);
        }
    }
}
