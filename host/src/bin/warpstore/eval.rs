//! `warpstore eval` and `warpstore predict`.

use std::io::{self, BufWriter, Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use warpstore::cluster::{Cluster, Launch};
use warpstore::data::{Dataset, Holdout};
use warpstore::models::{Metrics, predict_all};

use crate::flags::{ColumnArguments, DEFAULT_BATCH_SIZE, Placement};
use crate::progress::Progress;
use crate::report::Report;
use crate::saved::Saved;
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
    predict_all(&mut model, dataset.batches(inputs.batch_size, holdout)?, |batch, prediction| {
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
    let Some(path) = out else {
        return match write_predictions(inputs, stdout().lock()) {
            // The reader, such as `head`, has all that it wants.
            Err(error) if is_broken_pipe(&error) => Ok(()),
            other => other,
        };
    };
    let cannot = || format!("cannot write {}", path.display());
    if let Ok(target) = path.canonicalize() {
        let is_input = |data: &PathBuf| data.canonicalize().is_ok_and(|data| data == target);
        ensure!(!inputs.data.iter().any(is_input), "--out is one of the --data files");
        if !target.is_file() {
            return write_predictions(inputs, std::fs::File::create(path).with_context(cannot)?);
        }
    }
    // A failed run leaves an earlier file as it was.
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let create = |draft: &Path| std::fs::File::create_new(draft);
    let draft = tempfile::Builder::new().make_in(folder.unwrap_or(Path::new(".")), create);
    let draft = draft.with_context(cannot)?;
    write_predictions(inputs, draft.as_file())?;
    draft.persist(path).map(drop).with_context(cannot)
}

/// One click probability for each row, in the order of the data.
fn write_predictions(inputs: &Inputs, out: impl Write) -> Result<()> {
    ensure!(Launch::detect().is_none(), "predict runs in one process; use --shards, not mpirun");
    inputs.placement.run(|cluster| predict_on(cluster, inputs, out))
}

fn predict_on(cluster: &Cluster, inputs: &Inputs, out: impl Write) -> Result<()> {
    let mut saved = Saved::open(&inputs.model)?;
    let schema = saved.schema(&inputs.data, &inputs.columns)?;
    let dataset = Dataset::unlabelled(&inputs.data, &schema)?;
    let mut model = saved.load(cluster, &inputs.placement)?;
    let (stream, mut out) = (&model.stream().clone(), BufWriter::new(out));
    predict_all(
        &mut model,
        dataset.batches(inputs.batch_size, Holdout::NONE)?,
        |_, prediction| {
            for logit in prediction.logits.to_vec(stream)? {
                writeln!(out, "{}", (1.0 / (1.0 + f64::from(-logit).exp())) as f32)?;
            }
            anyhow::Ok(())
        },
    )?;
    Ok(out.flush()?)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe)
}
