//! `warpstore demo`.

use std::io::{Write, stdout};

use anyhow::{Context, Result};
use warpstore::data::synthetic;
use warpstore::models::FmConfig;

use crate::flags::{ColumnArguments, DeviceChoice, Placement};
use crate::generate;
use crate::report::figure;
use crate::train::{self, ModelArguments, Schedule};

const ROWS: u64 = 400_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to train.
    #[arg(long, value_enum, default_value_t)]
    device: DeviceChoice,
    /// Print the two results as one line of JSON.
    #[arg(long)]
    json: bool,
}

pub fn run(&Arguments { device, json }: &Arguments) -> Result<()> {
    let folder = tempfile::tempdir().context("cannot create a temporary folder")?;
    let log = folder.path().join("clicks.tsv");
    eprintln!("Generating {ROWS} rows whose clicks depend on 4 single columns and 4 pairs.");
    generate::run(&generate::Arguments { out: log.clone(), rows: ROWS, seed: 0 })?;
    let train = |dim| {
        train::train(&train::Arguments {
            data: vec![log.clone()],
            columns: ColumnArguments { ignore: synthetic::noise_columns(), ..Default::default() },
            model: ModelArguments { dim: Some(dim), ..Default::default() },
            schedule: Schedule { holdout: None, epochs: 4, batch_size: Some(1024) },
            saving: Default::default(),
            placement: Placement { device, ..Default::default() },
            json,
        })
    };
    let (linear, vectors) = (train(0)?, train(FmConfig::DEFAULT_DIM)?);
    let mut out = stdout();
    if json {
        let both =
            serde_json::json!({ "logistic_regression": linear, "factorization_machine": vectors });
        return Ok(writeln!(out, "{both}")?);
    }
    writeln!(out, "\nLogistic regression (--dim 0)\n{linear}")?;
    writeln!(out, "\nFactorization machine (--dim {})\n{vectors}", FmConfig::DEFAULT_DIM)?;
    let gain = vectors.auc.zip(linear.auc).map(|(with, without)| with - without);
    Ok(writeln!(out, "\nThe vectors, which learn the pairs, add {} AUC.", figure(gain))?)
}
