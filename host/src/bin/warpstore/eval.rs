//! `warpstore eval` and `warpstore predict`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use warpstore::cluster::Cluster;
use warpstore::data::{Dataset, Holdout};
use warpstore::models::{Metrics, predict_all};

use crate::flags::{ColumnArguments, DEFAULT_BATCH_SIZE, Placement};
use crate::output::{Output, is_same};
use crate::progress::Progress;
use crate::report::Report;
use crate::saved::{Saved, is_model_file};
use crate::shards::ensure_same_data;

#[derive(clap::Args)]
pub struct Inputs {
    /// The folder that `train --save` or `import` wrote.
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// Click logs with the model's columns, in any order. Other columns are left out.
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    data: Vec<PathBuf>,
    /// Rows in one step. The results do not depend on it.
    #[arg(long, alias = "batch", value_name = "N", default_value_t = DEFAULT_BATCH_SIZE)]
    batch_size: usize,
    #[command(flatten)]
    columns: ColumnArguments,
    #[command(flatten)]
    placement: Placement,
}

#[derive(clap::Args)]
pub struct EvalArguments {
    /// Score only this share of the rows, at the end of the data [default: every row]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    holdout: Option<f64>,
    /// Print the result as one line of JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(clap::Args)]
pub struct PredictArguments {
    /// Write the probabilities to this file [default: standard output]
    #[arg(long, alias = "output", value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn eval(arguments: &EvalArguments) -> Result<()> {
    arguments.inputs.placement.run(|cluster| eval_on(cluster, arguments))
}

fn eval_on(
    cluster: &Cluster,
    EvalArguments { holdout, json, inputs }: &EvalArguments,
) -> Result<()> {
    let started = Instant::now();
    let holdout = Holdout::new(holdout.unwrap_or(0.0))?;
    let mut saved = Saved::open(&inputs.model)?;
    let schema = saved.schema(&inputs.data, &inputs.columns)?;
    let dataset = Dataset::with_schema(&inputs.data, &schema)?;
    cluster.ensure_same("its flags", &("batch size", inputs.batch_size, holdout))?;
    ensure_same_data(cluster, &inputs.data, &dataset)?;
    let mut model = saved.load(cluster, &inputs.placement)?;
    let stream = &model.stream().clone();
    let (mut metrics, mut progress) = (Metrics::new(stream)?, Progress::new("eval".to_owned()));
    let mut rows = 0;
    let batches = dataset.batches(inputs.batch_size, holdout)?.compared_among(cluster);
    predict_all(&mut model, batches, |batch, prediction| {
        rows += batch.rows() as u64;
        progress.update(rows, dataset.known_rows());
        if batch.is_held_out() || holdout == Holdout::NONE {
            metrics.add(stream, prediction.logits, prediction.labels)?;
        }
        anyhow::Ok(())
    })?;
    drop(progress);
    cluster.sum(std::slice::from_mut(&mut rows))?;
    metrics.pool(stream, cluster)?;
    ensure!(rows > 0, "the data has a header but no rows");
    let scores = metrics.scores(stream)?;
    Report::new(&model, [rows, 0, scores.rows], scores, 1, started)?.print(cluster, *json)
}

pub fn predict(PredictArguments { out, inputs }: &PredictArguments) -> Result<()> {
    inputs.placement.sharding.launching.ensure_one_process("predict")?;
    if let Some(out) = out {
        ensure!(
            !inputs.data.iter().any(|data| is_same(data, out)),
            "--out is one of the --data files"
        );
        ensure!(!is_model_file(out, &inputs.model), "--out is one of a saved model's own files");
    }
    let output = out.as_deref().map_or(Ok(Output::Stdout), Output::at)?;
    output.replace(|out| inputs.placement.run(|cluster| predict_on(cluster, inputs, out)))
}

/// One click probability for each row, in the order of the data.
fn predict_on(cluster: &Cluster, inputs: &Inputs, out: &mut dyn Write) -> Result<()> {
    let mut saved = Saved::open(&inputs.model)?;
    let schema = saved.schema(&inputs.data, &inputs.columns)?;
    let dataset = Dataset::unlabelled(&inputs.data, &schema)?;
    let mut model = saved.load(cluster, &inputs.placement)?;
    let stream = &model.stream().clone();
    predict_all(&mut model, dataset.batches(inputs.batch_size, Holdout::NONE)?, |_, prediction| {
        for logit in prediction.logits.to_vec(stream)? {
            writeln!(out, "{}", (1.0 / (1.0 + f64::from(-logit).exp())) as f32)?;
        }
        anyhow::Ok(())
    })
}
