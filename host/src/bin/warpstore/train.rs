//! `warpstore train`.

use std::fmt;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use serde::Serialize;
use warpstore::data::{Columns, Dataset, Holdout};
use warpstore::embedding::Precision;
use warpstore::models::{FactorizationMachine, FmConfig, Scores, run_epoch};

use crate::device::{self, DeviceChoice};
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Arguments {
    /// Click logs, read in this order: delimited text, Criteo's layout or Paddle MultiSlot, each
    /// plain or gzipped.
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    pub data: Vec<PathBuf>,
    #[command(flatten)]
    pub columns: ColumnArguments,
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    pub schedule: Schedule,
    /// Where to train.
    #[arg(long, value_enum, default_value_t, help_heading = None)]
    pub device: DeviceChoice,
    /// Print the result as one line of JSON.
    #[arg(long, help_heading = None)]
    pub json: bool,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Columns")]
pub struct ColumnArguments {
    /// The column that holds 0 or 1, in any case [default: label]
    #[arg(long, value_name = "NAME")]
    pub label: Option<String>,
    /// Columns to leave out.
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// Columns to bucket as numbers. All others are categorical.
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub numeric: Vec<String>,
    /// The slots of a MultiSlot file, in order [default: label,1,2,...]
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub slots: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArguments {
    /// The length of each key's vector. 0 is logistic regression.
    #[arg(long, value_name = "N", default_value_t = FmConfig::DEFAULT_DIM)]
    pub dim: usize,
    /// The learning rate [default: 2 / the keys in a row, at most 0.3]
    #[arg(long, alias = "lr", alias = "learning-rate", allow_negative_numbers = true)]
    pub rate: Option<f32>,
    /// Decides the initial vectors.
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// How the vectors are stored. Arithmetic is always f32.
    #[arg(long, default_value = "f32", value_parser = precision())]
    pub precision: Precision,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Schedule")]
pub struct Schedule {
    /// The share of rows, at the end of the data, that is scored and not trained on.
    #[arg(long, value_name = "SHARE", default_value_t = 0.2, allow_negative_numbers = true)]
    pub holdout: f64,
    /// Passes over the data.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub epochs: u32,
    /// Rows in one training step.
    #[arg(long, alias = "batch", value_name = "N", default_value_t = 4096)]
    pub batch_size: usize,
}

fn precision() -> impl TypedValueParser<Value = Precision> {
    PossibleValuesParser::new(["f32", "bf16", "f16"]).map(|name| match name.as_str() {
        "bf16" => Precision::Bf16,
        "f16" => Precision::F16,
        _ => Precision::F32,
    })
}

/// The result of a run. `docs/training.md` defines the fields.
#[derive(Serialize)]
pub struct Report {
    rows: u64,
    training_rows: u64,
    held_out_rows: u64,
    keys: usize,
    pub auc: Option<f64>,
    log_loss: Option<f64>,
    device: &'static str,
    seconds: f64,
    samples_per_second: f64,
    digest: String,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let report = train(arguments)?;
    match arguments.json {
        true => writeln!(stdout(), "{}", serde_json::to_string(&report)?)?,
        false => writeln!(stdout(), "{report}")?,
    }
    Ok(())
}

pub fn train(arguments: &Arguments) -> Result<Report> {
    let device = arguments.device.open()?;
    let started = Instant::now();
    let dataset = Dataset::open(&arguments.data, &arguments.columns.to_columns())?;
    let config = arguments.model.to_config(&dataset)?;
    let mut model = FactorizationMachine::new(&device.stream()?, dataset.schema(), config)?;
    let (slots, FmConfig { dim, rate, .. }) = (dataset.schema().slots.len(), config);
    let numeric = dataset.schema().slots.iter().filter(|column| column.numeric).count();
    eprintln!(
        "Training on {}: {slots} slots ({numeric} numeric), dim {dim}, rate {rate:.3}.",
        device::describe(&device)
    );

    let (training_rows, held_out_rows, scores) = arguments.schedule.run(&mut model, &dataset)?;
    let (rows, seconds) = (training_rows + held_out_rows, started.elapsed().as_secs_f64());
    Ok(Report {
        rows,
        training_rows,
        held_out_rows,
        keys: model.table().len(model.stream())?,
        auc: scores.auc,
        log_loss: scores.log_loss,
        device: device::kind(&device),
        seconds,
        samples_per_second: rows as f64 * f64::from(arguments.schedule.epochs) / seconds,
        digest: format!("{:016x}", model.table().digest(model.stream())?),
    })
}

impl ColumnArguments {
    fn to_columns(&self) -> Columns {
        Columns {
            label: self.label.clone(),
            ignore: self.ignore.clone(),
            numeric: self.numeric.clone(),
            slots: self.slots.clone(),
        }
    }
}

impl ModelArguments {
    fn to_config(&self, dataset: &Dataset) -> Result<FmConfig> {
        let Self { dim, rate, seed, precision } = *self;
        let default = FmConfig::for_keys_per_row(dataset.keys_per_row()?);
        Ok(FmConfig { dim, rate: rate.unwrap_or(default.rate), seed, precision })
    }
}

impl Schedule {
    /// Runs every epoch. Returns the training rows, the held-out rows and the final scores.
    fn run(
        &self,
        model: &mut FactorizationMachine,
        dataset: &Dataset,
    ) -> Result<(u64, u64, Scores)> {
        let holdout = Holdout::new(self.holdout)?;
        let mut number = 1;
        loop {
            let title = format!("epoch {number}/{}", self.epochs);
            let mut progress = Progress::new(title.clone());
            let epoch = run_epoch(model, dataset.batches(self.batch_size, holdout)?, |batch| {
                progress.update(batch.first_row() + batch.rows() as u64, dataset.known_rows());
            })?;
            drop(progress);
            let (training, held_out) = (epoch.training.rows, epoch.held_out.rows);
            ensure!(training + held_out > 0, "the data has a header but no rows");
            ensure!(training > 0, "--holdout {} leaves no row to train on", self.holdout);
            let scores = if held_out > 0 { epoch.held_out } else { epoch.training };
            let (auc, loss) = (figure(scores.auc), figure(scores.log_loss));
            eprintln!("{title}: {} AUC {auc}, log loss {loss}", scored_rows(held_out));
            if number == self.epochs {
                return Ok((training, held_out, scores));
            }
            number += 1;
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, training_rows, held_out_rows, keys, seconds, device, .. } = self;
        let scored = scored_rows(*held_out_rows);
        let why = if self.auc.is_none() { " all have the same label" } else { "" };
        writeln!(f, "rows      {rows} ({training_rows} training, {held_out_rows} held out)")?;
        writeln!(f, "keys      {keys}")?;
        writeln!(f, "AUC       {} ({scored} rows{why})", figure(self.auc))?;
        writeln!(f, "log loss  {}", figure(self.log_loss))?;
        let speed = self.samples_per_second;
        writeln!(f, "speed     {speed:.0} samples a second ({seconds:.2} s on {device})")?;
        write!(f, "digest    {}", self.digest)
    }
}

fn scored_rows(held_out: u64) -> &'static str {
    if held_out > 0 { "held-out" } else { "training" }
}

pub fn figure(score: Option<f64>) -> String {
    score.map_or_else(|| "undefined".to_owned(), |score| format!("{score:.4}"))
}
