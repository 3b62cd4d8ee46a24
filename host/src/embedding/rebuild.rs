//! What a store does when the settings of its parts change.

use super::local::Local;
use crate::Result;

/// Every process makes these calls together.
pub trait Rebuilds {
    /// Takes these parts in place of those in this process. If it fails, it has kept its own.
    fn replace_parts(&mut self, parts: Vec<Local>) -> Result<()>;

    /// Takes note that its parts have frozen or thawed a key space.
    fn follow_frozen(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Rebuilds for Local {
    fn replace_parts(&mut self, mut parts: Vec<Local>) -> Result<()> {
        *self = parts.swap_remove(0);
        Ok(())
    }
}
