//! A table's number of pushes, and the step counts of Adam.

use std::collections::HashMap;

use bytemuck::Zeroable;
use warpstore_kernels::embedding::table::Clock;

use super::config::TableConfig;

/// The clocks of a table.
#[derive(Clone)]
pub struct Clocks {
    pub table: Clock,
    /// One for each key space. Only those of spaces under Adam have a meaning.
    pub spaces: Vec<Clock>,
}

impl Clocks {
    /// Those of a table with these settings that has trained every key space in this many pushes.
    pub fn after(steps: u64, config: &TableConfig) -> Self {
        let mut known = HashMap::new();
        let mut with_betas = |betas: [f64; 2]| {
            *known.entry(betas.map(f64::to_bits)).or_insert_with(|| clock_after(steps, betas))
        };
        let table = with_betas(config.accessor.betas());
        Self {
            table,
            spaces: config.kernel_spaces().map(|space| with_betas(space.betas)).collect(),
        }
    }
}

/// A push works out the rest.
pub fn clock(steps: u64, powers: [f64; 2]) -> Clock {
    Clock { steps, powers, ..Clock::zeroed() }
}

/// A clock that gives the bias corrections of one that has counted these steps, to the bit.
pub fn clock_after(steps: u64, betas: [f64; 2]) -> Clock {
    let power = |beta: f64| {
        let (mut power, mut left) = (1.0, steps);
        while left > 0 && 1.0 - power < 1.0 {
            (power, left) = (power * beta, left - 1);
        }
        // The correction no longer depends on the power's last bits.
        power * beta.powf(left as f64)
    };
    clock(steps, betas.map(power))
}
