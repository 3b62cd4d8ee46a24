//! Evicting and exporting rows.

use anyhow::Result;

use crate::harness::Suite;

pub fn run(_suite: &mut Suite) -> Result<()> {
    Ok(())
}
