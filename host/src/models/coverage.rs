//! How many of the keys that a model was asked about it has never seen.

/// The keys of some predicted rows. Every occurrence counts, but neither padding nor the bias does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// All keys.
    pub keys: u64,
    /// Those that have no row in the table, or a row of only zeros. That includes the keys which
    /// wait for a [minimum count](super::FmConfig::min_count).
    pub unseen: u64,
}

impl Coverage {
    /// The share of the keys that are unseen. `None` without keys.
    pub fn unseen_share(&self) -> Option<f64> {
        (self.keys > 0).then(|| self.unseen as f64 / self.keys as f64)
    }
}
