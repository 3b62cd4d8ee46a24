//! `warpstore eval`.

use std::time::Instant;

use anyhow::{Result, ensure};
use warpstore::cluster::Cluster;
use warpstore::data::{Batch, Batches, Dataset, Holdout};
use warpstore::embedding::Store;
use warpstore::models::{FactorizationMachine, score};

use crate::console::say_once;
use crate::describe;
use crate::flags::ScoringInputs;
use crate::progress::Progress;
use crate::report::{Counts, Report, RowKind, Scored};
use crate::saved::Saved;
use crate::shards::ensure_same_data;

#[derive(clap::Args)]
pub struct Arguments {
    /// Score only the rows that `train` would hold out with this share [default: every row]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    holdout: Option<f64>,
    /// Print the result as one line of JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: ScoringInputs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.inputs.placement.run(|cluster| run_on(cluster, arguments))
}

fn run_on(cluster: &Cluster, Arguments { holdout, json, inputs }: &Arguments) -> Result<()> {
    let started = Instant::now();
    let mut holdout = Holdout::new(holdout.unwrap_or(0.0))?;
    let mut saved = Saved::open(&inputs.model)?;
    let dataset = saved.dataset(&inputs.data, inputs.columns.to_columns(), Dataset::with_schema)?;
    say_once(cluster, describe::columns("Scoring", &dataset));
    if saved.notes.shuffle && holdout != Holdout::NONE {
        say_once(
            cluster,
            "The model was trained with --shuffle, so --holdout takes scattered rows.",
        );
        holdout = holdout.scattered(saved.config.seed);
    }
    cluster.ensure_same("its flags", &("batch size", inputs.batch_size, holdout))?;
    ensure_same_data(cluster, &dataset)?;
    let batches = dataset.batches(inputs.batch_size, holdout)?.compared_among(cluster);
    let rows = Rows { dataset: &dataset, batches, holdout, epochs: saved.notes.epochs, started };
    let report = match inputs.serve_as {
        Some(encoding) => report(saved.serve(cluster, encoding)?, rows),
        None => report(saved.load(cluster, &inputs.placement)?, rows),
    };
    report?.print(cluster, *json)
}

/// A pass over the data, and what its report says besides the scores.
struct Rows<'a> {
    dataset: &'a Dataset,
    batches: Batches,
    holdout: Holdout,
    epochs: u64,
    started: Instant,
}

fn report(mut model: FactorizationMachine<impl Store + 'static>, rows: Rows) -> Result<Report> {
    let Rows { dataset, batches, holdout, epochs, started } = rows;
    let mut progress = Progress::new("eval".to_owned());
    let is_scored = |batch: &Batch| batch.is_held_out() || holdout == Holdout::NONE;
    let (scores, coverage) = score(&mut model, batches, is_scored, |batch| {
        progress.update(batch, dataset.known_rows())
    })?;
    drop(progress);
    let (rows, ended) = (dataset.known_rows().unwrap_or(scores.rows), Instant::now());
    ensure!(rows > 0, "the data has a header but no rows");
    let counts = Counts { rows, training_rows: 0, held_out_rows: scores.rows };
    let scored = Scored::new(RowKind::HeldOut, scores, Some(coverage), scores);
    Ok(Report::new(&model, counts, epochs, scored)?.timed(1, [started, ended]))
}
