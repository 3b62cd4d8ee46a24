//! `warpstore generate`.

use std::path::PathBuf;

use anyhow::Result;
use warpstore::data::synthetic;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to create: Parquet if its name ends in `.parquet`, or else text. An existing file
    /// is never overwritten.
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// How many rows to write, of about 270 bytes each as text.
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    pub rows: u64,
    /// Decides the rows and the planted effects.
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

pub fn run(Arguments { out, rows, seed }: &Arguments) -> Result<()> {
    let is_parquet = out.extension().is_some_and(|it| it.eq_ignore_ascii_case("parquet"));
    Output::at(out)?.create(|out| match is_parquet {
        true => Ok(synthetic::write_parquet_click_log(out, *rows, *seed)?),
        false => Ok(synthetic::write_click_log(out, *rows, *seed)?),
    })
}
