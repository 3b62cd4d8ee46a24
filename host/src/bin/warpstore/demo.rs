//! `warpstore demo`.

use anyhow::{Context, Result};
use tempfile::TempDir;
use warpstore::data::synthetic;
use warpstore::models::FmConfig;

use crate::console::{print, say};
use crate::flags::{ColumnArguments, DeviceChoice, Launching, Placement, Sharding};
use crate::report::figure;
use crate::temporary::Temporary;
use crate::train::flags::{ModelArguments, Schedule};
use crate::{generate, train};

const ROWS: u64 = 400_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to train.
    #[arg(long, value_enum, default_value_t)]
    device: DeviceChoice,
    /// Print the two results as one line of JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    launching: Launching,
}

pub fn run(&Arguments { device, json, launching }: &Arguments) -> Result<()> {
    launching.ensure_one_process("demo")?;
    let create = || tempfile::tempdir().context("cannot create a temporary folder");
    let folder = Temporary::new(create, TempDir::path)?;
    let log = folder.path().join("clicks.tsv");
    say(format!("Generating {ROWS} rows whose clicks depend on 4 single columns and 4 pairs."));
    generate::run(&generate::Arguments { out: log.clone(), rows: ROWS, seed: 0 })?;
    let train = |dim| {
        train::train(&train::flags::Arguments {
            data: vec![log.clone()],
            columns: ColumnArguments { ignore: synthetic::noise_columns(), ..Default::default() },
            model: ModelArguments { dim: Some(dim), ..Default::default() },
            schedule: Schedule { epochs: Some(4), ..Default::default() },
            saving: Default::default(),
            daily: Default::default(),
            placement: Placement {
                device,
                device_memory: None,
                sharding: Sharding { launching, ..Default::default() },
            },
            json: false,
        })
    };
    let (linear, vectors) = (train(0)?, train(FmConfig::DEFAULT_DIM)?);
    if json {
        let both =
            serde_json::json!({ "logistic_regression": linear, "factorization_machine": vectors });
        return print(both);
    }
    print(format!("\nLogistic regression (--dim 0)\n{linear}"))?;
    print(format!("\nFactorization machine (--dim {})\n{vectors}", FmConfig::DEFAULT_DIM))?;
    let gain = vectors.scored.auc.zip(linear.scored.auc).map(|(with, without)| with - without);
    print(format!("\nThe vectors, which learn the pairs, add {} AUC.", figure(gain)))
}
