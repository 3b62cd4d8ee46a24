//! What `train` and `eval` print of an epoch, and at the end.

use std::fmt;
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;
use warpstore::cluster::Cluster;
use warpstore::embedding::Store;
use warpstore::models::{Coverage, FactorizationMachine, Scores};

use crate::{console, device};

/// The result of a run. `docs/training.md` defines the fields.
#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    counts: Counts,
    keys: usize,
    /// The epochs that the model has had, in this run and earlier ones.
    pub epochs: u64,
    #[serde(flatten)]
    pub scored: Scored,
    device: &'static str,
    seconds: f64,
    samples_per_second: f64,
    digest: String,
}

/// The rows of one pass over the data.
#[derive(Clone, Copy, Serialize)]
pub struct Counts {
    pub rows: u64,
    pub training_rows: u64,
    pub held_out_rows: u64,
}

/// How well some rows were predicted.
#[derive(Clone, Copy, Serialize)]
pub struct Scored {
    pub scored: RowKind,
    scored_rows: u64,
    pub auc: Option<f64>,
    pub log_loss: Option<f64>,
    constant_log_loss: Option<f64>,
    unseen_key_share: Option<f64>,
    #[serde(skip)]
    click_rate: Option<f64>,
    #[serde(skip)]
    training_click_rate: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RowKind {
    Training,
    HeldOut,
    Validation,
}

impl Scored {
    /// The constant to compare with is the click rate of `training`.
    pub fn new(
        scored: RowKind,
        scores: Scores,
        coverage: Option<Coverage>,
        training: Scores,
    ) -> Self {
        // A constant of 0 or 1 would be infinitely wrong.
        let half_a_row = 0.5 / training.rows.max(1) as f64;
        let rate = training.click_rate.map(|rate| rate.clamp(half_a_row, 1.0 - half_a_row));
        Self {
            scored,
            scored_rows: scores.rows,
            auc: scores.auc,
            log_loss: scores.log_loss,
            constant_log_loss: rate.and_then(|rate| scores.constant_log_loss(rate)),
            unseen_key_share: coverage.and_then(|coverage| coverage.unseen_share()),
            click_rate: scores.click_rate,
            training_click_rate: training.click_rate,
        }
    }

    /// What is amiss with a run of `train` that ends with these scores.
    pub fn advice(&self) -> Option<&'static str> {
        match (self.scored, self.has_one_label()) {
            (RowKind::HeldOut, true) if self.click_rate != self.training_click_rate => Some(
                "warning: the held-out rows all have one label; --shuffle takes them from all over \
                 the data, and a larger --holdout takes more",
            ),
            (_, true) => {
                Some("warning: the scored rows all have one label; see --label and --threshold")
            }
            (RowKind::HeldOut | RowKind::Validation, _)
                if self.log_loss > self.constant_log_loss =>
            {
                Some(
                    "warning: the model does worse than a constant; check how the columns are read, \
                     or try --shuffle, --early-stop or another --rate",
                )
            }
            _ => None,
        }
    }

    fn has_one_label(&self) -> bool {
        matches!(self.click_rate, Some(0.0 | 1.0))
    }
}

impl Report {
    /// Its time is 0 until it is [timed](Self::timed).
    pub fn new(
        model: &FactorizationMachine<impl Store + 'static>,
        counts: Counts,
        epochs: u64,
        scored: Scored,
    ) -> Result<Self> {
        let ((keys, digest), device) = (model.summary()?, device::kind(model.stream().device()));
        let digest = format!("{digest:016x}");
        Ok(Self {
            counts,
            keys,
            epochs,
            scored,
            device,
            seconds: 0.0,
            samples_per_second: 0.0,
            digest,
        })
    }

    /// The report of a run that went through the data this many times.
    pub fn timed(self, passes: u32, [started, ended]: [Instant; 2]) -> Self {
        let seconds = (ended - started).as_secs_f64();
        let samples_per_second = self.counts.rows as f64 * f64::from(passes) / seconds;
        Self { seconds, samples_per_second, ..self }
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
        let Self { counts, keys, scored, seconds, device, .. } = self;
        let Counts { rows, training_rows, held_out_rows } = counts;
        let why = match (scored.auc, scored.has_one_label()) {
            (Some(_), _) => "",
            (None, true) => " all have the same label",
            (None, false) => " have labels between 0 and 1",
        };
        writeln!(f, "rows      {rows} ({training_rows} training, {held_out_rows} held out)")?;
        writeln!(f, "keys      {keys}")?;
        writeln!(f, "AUC       {} ({} rows{why})", figure(scored.auc), scored.scored)?;
        let (loss, constant) = (figure(scored.log_loss), figure(scored.constant_log_loss));
        writeln!(f, "log loss  {loss} (a constant has {constant})")?;
        if let Some(share) = scored.unseen_key_share {
            writeln!(f, "unseen    {}", unseen(share))?;
        }
        let speed = self.samples_per_second;
        writeln!(f, "speed     {speed:.0} samples a second ({seconds:.2} s on {device})")?;
        write!(f, "digest    {}", self.digest)
    }
}

impl fmt::Display for Scored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} AUC {}, log loss {}", self.scored, figure(self.auc), figure(self.log_loss))
    }
}

impl fmt::Display for RowKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub fn unseen(share: f64) -> String {
    format!("{:.1}% of the rows' keys are new to the model", 100.0 * share)
}

pub fn figure(score: Option<f64>) -> String {
    score.map_or_else(|| "undefined".to_owned(), |score| format!("{score:.4}"))
}
