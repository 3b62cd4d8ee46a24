//! `warpstore train`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use warpstore::Error;
use warpstore::cluster::Cluster;
use warpstore::data::{Batches, Dataset, Holdout};
use warpstore::embedding::{Precision, TableConfig};
use warpstore::models::{EpochError, FactorizationMachine, FmConfig, Scores, run_epoch};

use crate::console::say;
use crate::device;
use crate::flags::{ColumnArguments, DEFAULT_BATCH_SIZE, Placement};
use crate::notes::Notes;
use crate::output::is_same;
use crate::progress::Progress;
use crate::report::{Report, figure, scored_rows};
use crate::save_folder::SaveFolder;
use crate::saved::Saved;
use crate::shards::{self, ensure_same_data};

const DEFAULT_HOLDOUT: f64 = 0.2;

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
    #[command(flatten)]
    pub saving: Saving,
    #[command(flatten)]
    pub placement: Placement,
    /// Print the result as one line of JSON.
    #[arg(long, help_heading = None)]
    pub json: bool,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Model")]
pub struct ModelArguments {
    /// The length of each key's vector. 0 is logistic regression [default: 8]
    #[arg(long, value_name = "N")]
    pub dim: Option<usize>,
    /// The learning rate [default: 2 / the keys in a row, at most 0.3]
    #[arg(long, alias = "lr", alias = "learning-rate", allow_negative_numbers = true)]
    pub rate: Option<f32>,
    /// Decides the initial vectors [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How the vectors are stored. Arithmetic is always f32 [default: f32]
    #[arg(long, value_parser = precision())]
    pub precision: Option<Precision>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Schedule")]
pub struct Schedule {
    /// The share of rows, at the end of the data, that is scored and not trained on
    /// [default: 0.2, or 0 with --save]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    pub holdout: Option<f64>,
    /// Times to go through the data; with --resume, further times.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub epochs: u32,
    /// Rows in one training step [default: 4096]
    #[arg(long, alias = "batch", value_name = "N")]
    pub batch_size: Option<usize>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Checkpoints")]
pub struct Saving {
    /// Save the model to this folder at the end. A model that is there is replaced only if this
    /// run resumed from it, or with --overwrite.
    #[arg(long, value_name = "DIR")]
    pub save: Option<PathBuf>,
    /// Replace the model that the --save folder holds.
    #[arg(long, requires = "save")]
    pub overwrite: bool,
    /// Also save after every N epochs.
    #[arg(long, value_name = "N", requires = "save", value_parser = value_parser!(u32).range(1..))]
    pub save_every: Option<u32>,
    /// Go on from a saved model, whose columns and settings become the defaults.
    #[arg(long, value_name = "DIR")]
    pub resume: Option<PathBuf>,
}

fn precision() -> impl TypedValueParser<Value = Precision> {
    PossibleValuesParser::new(["f32", "bf16", "f16"]).map(|name| match name.as_str() {
        "bf16" => Precision::Bf16,
        "f16" => Precision::F16,
        _ => Precision::F32,
    })
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.placement.run(|cluster| train_on(cluster, arguments)?.print(cluster, arguments.json))
}

pub fn train(arguments: &Arguments) -> Result<Report> {
    arguments.placement.run(|cluster| train_on(cluster, arguments))
}

fn train_on(cluster: &Cluster, arguments: &Arguments) -> Result<Report> {
    let Arguments { schedule, saving, .. } = arguments;
    let started = Instant::now();
    // A folder that exists is locked before the model is read, so that no other run can save in
    // between. A new one is created only once the data and the flags have been accepted.
    let exists = saving.exists(cluster)?;
    let locked = exists.then(|| saving.open(cluster)).transpose()?;
    let (mut model, dataset, mut notes) = match &saving.resume {
        Some(folder) => resume(arguments, cluster, Saved::open(folder)?)?,
        None => start(arguments, cluster)?,
    };
    // Rows that a saved model was kept from would never be learned.
    let usual = if saving.save.is_some() { 0.0 } else { notes.holdout.unwrap_or(DEFAULT_HOLDOUT) };
    let holdout = schedule.holdout.unwrap_or(usual);
    let batch_size = schedule.batch_size.or(notes.batch_size).unwrap_or(DEFAULT_BATCH_SIZE);
    (notes.holdout, notes.batch_size) = (Some(holdout), Some(batch_size));
    let flags = format!("epochs {}, batch size {batch_size}, holdout {holdout}", schedule.epochs);
    cluster.ensure_same("its flags", &flags)?;
    ensure_same_data(cluster, &arguments.data, &dataset)?;
    let split = Holdout::new(holdout)?;
    let mut batches = dataset.batches(batch_size, split)?;
    let mut folder = locked.map_or_else(|| saving.open(cluster), Ok)?;
    say_once(cluster, describe(&model, &dataset));
    if holdout == 0.0 && schedule.holdout.is_none() {
        say_once(cluster, "No row is held out, so the scores are of training rows; see --holdout.");
    }

    let (last, mut number) = (notes.epochs.saturating_add(schedule.epochs.into()), 0);
    loop {
        (number, notes.epochs) = (number + 1, notes.epochs.saturating_add(1));
        let title = format!("epoch {}/{last}", notes.epochs);
        let ([training, held_out], scores) =
            epoch(&mut model, &dataset, title, batches, holdout)
                .map_err(|error| keep_after_faults(error, folder.as_mut(), &mut model, &notes))?;
        let is_last = number == schedule.epochs;
        let is_due = is_last || saving.save_every.is_some_and(|every| number % every == 0);
        if let Some(folder) = folder.as_mut().filter(|_| is_due) {
            folder.save(&mut model, &notes)?;
        }
        if is_last {
            if folder.is_none() && saving.resume.is_some() {
                say_once(
                    cluster,
                    "The saved model is unchanged. To keep these epochs, add --save.",
                );
            }
            let rows = [training + held_out, training, held_out];
            return Report::new(&model, rows, scores, schedule.epochs, started);
        }
        batches = dataset.batches(batch_size, split)?;
    }
}

/// Faults end a run, but the device skipped only some updates, so the rest of the training is saved.
fn keep_after_faults(
    error: anyhow::Error,
    folder: Option<&mut SaveFolder>,
    model: &mut FactorizationMachine,
    notes: &Notes,
) -> anyhow::Error {
    if !matches!(error.downcast_ref(), Some(EpochError::Device(Error::Faults(_)))) {
        return error;
    }
    let saved = match folder.map(|folder| folder.save_with_faults(model, notes)) {
        None => String::new(),
        Some(Ok(path)) => format!("; the model was saved without them to {}", path.display()),
        Some(Err(failure)) => format!(", and nothing was saved ({failure:#})"),
    };
    error.context(format!("updates were skipped in epoch {}{saved}", notes.epochs))
}

fn describe(model: &FactorizationMachine, dataset: &Dataset) -> String {
    let (slots, config) = (&dataset.schema().slots, model.table().config());
    format!(
        "Training on {}{}: {} slots ({} numeric), dim {}, rate {:.3}.",
        device::describe(model.stream().device()),
        shards::describe(model.table().cluster()),
        slots.len(),
        slots.iter().filter(|column| column.numeric).count(),
        config.spaces[0].dim,
        config.accessor.learning_rate(),
    )
}

fn say_once(cluster: &Cluster, message: impl fmt::Display) {
    if cluster.rank() == 0 {
        say(message);
    }
}

type Run = (FactorizationMachine, Dataset, Notes);

fn start(arguments: &Arguments, cluster: &Cluster) -> Result<Run> {
    let dataset = Dataset::open(&arguments.data, &arguments.columns.to_columns())?;
    let config = arguments.model.to_config(&dataset)?.table(dataset.schema());
    let model = arguments.placement.model(cluster, config, None)?;
    let notes = Notes { schema: Some(dataset.schema().clone()), ..Notes::default() };
    Ok((model, dataset, notes))
}

fn resume(arguments: &Arguments, cluster: &Cluster, mut saved: Saved) -> Result<Run> {
    ensure!(
        !saved.checkpoint.is_for_serving(),
        "cannot --resume from a base or delta save, which leaves rows out; use a full checkpoint"
    );
    let schema = saved.schema(&arguments.data, &arguments.columns)?;
    let dataset = Dataset::with_schema(&arguments.data, &schema)?;
    arguments.model.amend(&mut saved.config)?;
    let notes = saved.notes.clone();
    Ok((saved.load(cluster, &arguments.placement)?, dataset, notes))
}

/// Returns the training rows and the held-out rows, and the scores.
fn epoch(
    model: &mut FactorizationMachine,
    dataset: &Dataset,
    title: String,
    batches: Batches,
    holdout: f64,
) -> Result<([u64; 2], Scores)> {
    let (cluster, mut progress) = (&model.table().cluster().clone(), Progress::new(title.clone()));
    let epoch = run_epoch(model, batches.compared_among(cluster), |batch| {
        progress.update(batch.first_row() + batch.rows() as u64, dataset.known_rows());
    })?;
    drop(progress);
    let (training, held_out) = (epoch.training.rows, epoch.held_out.rows);
    ensure!(training + held_out > 0, "the data has a header but no rows");
    ensure!(training > 0, "--holdout {holdout} leaves no row to train on");
    let scores = if held_out > 0 { epoch.held_out } else { epoch.training };
    let (auc, loss) = (figure(scores.auc), figure(scores.log_loss));
    say_once(cluster, format!("{title}: {} AUC {auc}, log loss {loss}", scored_rows(held_out)));
    Ok(([training, held_out], scores))
}

impl Saving {
    /// Whether any rank sees the folder of `--save`. Fails unless they all have the same flags.
    fn exists(&self, cluster: &Cluster) -> Result<bool> {
        let Self { save, overwrite, save_every, resume } = self;
        cluster
            .ensure_same("its flags", &("--save", save, save_every, overwrite, resume.is_some()))?;
        Ok(cluster.any(save.as_deref().is_some_and(Path::exists))?)
    }

    /// The folder of `--save`, if that is given.
    fn open(&self, cluster: &Cluster) -> Result<Option<SaveFolder>> {
        let Self { save, overwrite, resume, .. } = self;
        let Some(path) = save else { return Ok(None) };
        let may_replace = *overwrite || resume.as_ref().is_some_and(|from| is_same(from, path));
        SaveFolder::open(cluster, path, may_replace).map(Some).context("cannot use --save")
    }
}

impl ModelArguments {
    fn to_config(&self, dataset: &Dataset) -> Result<FmConfig> {
        let default = FmConfig::for_keys_per_row(dataset.keys_per_row()?);
        Ok(FmConfig {
            dim: self.dim.unwrap_or(default.dim),
            rate: self.rate.unwrap_or(default.rate),
            seed: self.seed.unwrap_or(default.seed),
            precision: self.precision.unwrap_or(default.precision),
        })
    }

    /// Of a saved model's settings, only the rate can change.
    fn amend(&self, saved: &mut TableConfig) -> Result<()> {
        fn keep<T: PartialEq + fmt::Debug>(flag: &str, given: Option<T>, own: T) -> Result<()> {
            let (shown, differs) =
                (format!("{own:?}").to_lowercase(), given.is_some_and(|it| it != own));
            ensure!(
                !differs,
                "the model was made with {flag} {shown}, which --resume cannot change"
            );
            Ok(())
        }
        keep("--dim", self.dim, saved.spaces[0].dim)?;
        keep("--seed", self.seed, saved.seed)?;
        keep("--precision", self.precision, saved.precision)?;
        if let Some(rate) = self.rate {
            saved.accessor.set_learning_rate(rate);
        }
        Ok(())
    }
}
