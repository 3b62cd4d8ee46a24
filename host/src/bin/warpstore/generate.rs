//! `warpstore generate`.

use std::path::PathBuf;

use anyhow::Result;
use warpstore::data::synthetic;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to create. An existing file is never overwritten.
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// How many rows to write, of about 270 bytes each.
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    pub rows: u64,
    /// Decides the rows and the planted effects.
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

pub fn run(Arguments { out, rows, seed }: &Arguments) -> Result<()> {
    Output::at(out)?.create(|out| Ok(synthetic::write_click_log(out, *rows, *seed)?))
}
