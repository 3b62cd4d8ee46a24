//! `warpstore predict`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use warpstore::data::{Columns, Dataset, Holdout};
use warpstore::embedding::Store;
use warpstore::models::{FactorizationMachine, predict_all};

use crate::console::say;
use crate::csv::write_cell;
use crate::describe;
use crate::flags::ScoringInputs;
use crate::output::{Output, is_same};
use crate::report::unseen;
use crate::saved::{Saved, is_model_file};

#[derive(clap::Args)]
pub struct Arguments {
    /// Write the probabilities to this file [default: standard output]
    #[arg(long, alias = "output", value_name = "FILE")]
    out: Option<PathBuf>,
    /// Copy this column, and a comma, before each probability.
    #[arg(long, value_name = "COLUMN")]
    id: Option<String>,
    #[command(flatten)]
    inputs: ScoringInputs,
}

pub fn run(Arguments { out, id, inputs }: &Arguments) -> Result<()> {
    inputs.placement.sharding.launching.ensure_one_process("predict")?;
    let mut saved = Saved::open(&inputs.model)?;
    let columns = Columns { id: id.clone(), ..inputs.columns.to_columns() };
    let dataset = saved.dataset(&inputs.data, columns, Dataset::unlabelled)?;
    if let Some(out) = out {
        let is_data = dataset.files().any(|file| is_same(file.path, out));
        ensure!(!is_data, "--out is one of the --data files");
        ensure!(!is_model_file(out, &inputs.model), "--out is one of a saved model's own files");
    }
    say(describe::columns("Predicting", &dataset));
    let output = out.as_deref().map_or(Ok(Output::Stdout), Output::at)?;
    output.replace(|out| {
        inputs.placement.run(|cluster| match inputs.serve_as {
            Some(encoding) => write(saved.serve(cluster, encoding)?, &dataset, inputs, out),
            None => write(saved.load(cluster, &inputs.placement)?, &dataset, inputs, out),
        })
    })
}

/// One click probability for each row, in the order of the data.
fn write(
    mut model: FactorizationMachine<impl Store + 'static>,
    dataset: &Dataset,
    inputs: &ScoringInputs,
    out: &mut dyn Write,
) -> Result<()> {
    let (stream, batches) =
        (&model.stream().clone(), dataset.batches(inputs.batch_size, Holdout::NONE)?);
    let coverage = predict_all(&mut model, batches, |batch, prediction| {
        for (row, logit) in prediction.logits.to_vec(stream)?.into_iter().enumerate() {
            batch.id(row).map_or(Ok(()), |id| write_cell(out, id))?;
            writeln!(out, "{}", (1.0 / (1.0 + f64::from(-logit).exp())) as f32)?;
        }
        anyhow::Ok(())
    })?;
    coverage
        .unseen_share()
        .into_iter()
        .for_each(|share| say(format!("Unseen: {}.", unseen(share))));
    Ok(())
}
