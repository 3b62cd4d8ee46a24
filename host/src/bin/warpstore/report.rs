//! What `train` and `eval` print at the end.

use std::fmt;
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;
use warpstore::cluster::Cluster;
use warpstore::models::{FactorizationMachine, Scores};

use crate::{console, device};

/// The result of a run. `docs/training.md` defines the fields.
#[derive(Serialize)]
pub struct Report {
    rows: u64,
    training_rows: u64,
    held_out_rows: u64,
    keys: usize,
    /// The rows that `auc` and `log_loss` are of.
    scored: &'static str,
    pub auc: Option<f64>,
    log_loss: Option<f64>,
    device: &'static str,
    seconds: f64,
    samples_per_second: f64,
    digest: String,
}

impl Report {
    /// The counts are of all rows, those trained on and those held out, in one of `epochs` epochs.
    pub fn new(
        model: &FactorizationMachine,
        [rows, training_rows, held_out_rows]: [u64; 3],
        scores: Scores,
        epochs: u32,
        started: Instant,
    ) -> Result<Self> {
        let (seconds, (keys, digest)) = (started.elapsed().as_secs_f64(), model.summary()?);
        Ok(Self {
            rows,
            training_rows,
            held_out_rows,
            keys,
            scored: scored_rows(held_out_rows),
            auc: scores.auc,
            log_loss: scores.log_loss,
            device: device::kind(model.stream().device()),
            seconds,
            samples_per_second: rows as f64 * f64::from(epochs) / seconds,
            digest: format!("{digest:016x}"),
        })
    }

    /// Every rank has the same report, which the first prints.
    pub fn print(&self, cluster: &Cluster, json: bool) -> Result<()> {
        if cluster.rank() > 0 {
            return Ok(());
        }
        let text = if json { serde_json::to_string(self)? } else { self.to_string() };
        console::print(text)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, training_rows, held_out_rows, keys, scored, seconds, device, .. } = self;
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

pub fn scored_rows(held_out: u64) -> &'static str {
    if held_out > 0 { "held-out" } else { "training" }
}

pub fn figure(score: Option<f64>) -> String {
    score.map_or_else(|| "undefined".to_owned(), |score| format!("{score:.4}"))
}
