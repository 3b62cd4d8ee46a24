//! Pooled lookups in a serving table.

use anyhow::Result;

use crate::harness::Suite;

pub fn run(_suite: &mut Suite) -> Result<()> {
    Ok(())
}
