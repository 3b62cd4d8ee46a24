//! `warpstore train`.

mod epochs;
pub mod flags;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use warpstore::cluster::Cluster;
use warpstore::data::{Dataset, Holdout};
use warpstore::models::{FactorizationMachine, default_batch_size};

use self::epochs::{Run, TrainingRows};
use self::flags::Arguments;
use crate::console::say_once;
use crate::notes::Notes;
use crate::report::Report;
use crate::saved::Saved;
use crate::shards::{self, ensure_same_data};
use crate::{describe, device};

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.placement.run(|cluster| train_on(cluster, arguments)?.print(cluster, arguments.json))
}

pub fn train(arguments: &Arguments) -> Result<Report> {
    arguments.placement.run(|cluster| train_on(cluster, arguments))
}

fn train_on(cluster: &Cluster, arguments: &Arguments) -> Result<Report> {
    let Arguments { schedule, saving, placement, .. } = arguments;
    let started = Instant::now();
    // A folder that exists is locked before the model is read, so that no other run can save in
    // between. A new one is created only once the data and the flags have been accepted.
    let exists = saving.exists(cluster)?;
    let locked = exists.then(|| saving.open(cluster)).transpose()?;
    let mut saved = saving.resume.as_deref().map(|folder| resume(folder, arguments)).transpose()?;
    let mut notes = saved.as_ref().map_or_else(Notes::default, |saved| saved.notes.clone());
    let seed = saved.as_ref().map(|it| it.config.seed).or(arguments.model.seed).unwrap_or(0);
    let share = schedule.holdout(saving, &notes)?;
    (notes.holdout, notes.shuffle) = (Some(share), schedule.shuffles(&notes));
    let holdout =
        Holdout::new(share).map(|it| if notes.shuffle { it.scattered(seed) } else { it })?;

    let (dataset, valid) = open_data(cluster, arguments, saved.as_mut(), holdout)?;
    let summary = dataset.summary(holdout)?;
    ensure!(summary.rows > 0, "the data has a header but no rows");
    ensure!(summary.training_rows > 0, "--holdout {share} leaves no row to train on");
    describe::advice(&dataset, &summary, notes.shuffle).iter().for_each(|it| say_once(cluster, it));
    if saved.as_ref().is_some_and(|saved| holds_out_other_rows(&saved.notes, &notes)) {
        say_once(
            cluster,
            "warning: the model was trained with another --holdout or order, so on the same data \
             it has learned rows that are now held out; --valid gives honest scores",
        );
    }
    notes.schema = Some(dataset.schema().clone());
    notes.batch_size = schedule.batch_size.or(notes.batch_size);
    let batch_size = notes.batch_size.unwrap_or_else(|| default_batch_size(&summary));
    let (epochs, stop, shuffle) = (schedule.epochs(), schedule.early_stop, notes.shuffle);
    let flags = format!(
        "epochs {epochs}, batch size {batch_size}, holdout {share}, shuffle {shuffle}, \
         early stop {stop:?}, {} --valid",
        schedule.valid.len()
    );
    cluster.ensure_same("its flags", &flags)?;
    [&dataset].into_iter().chain(&valid).try_for_each(|data| ensure_same_data(cluster, data))?;
    // These decide the table's settings, which would otherwise be blamed.
    let sizes = (summary.rows, summary.squares_per_row);
    cluster.ensure_same("the contents of its data files (rows, and keys in a row)", &sizes)?;
    // Refuses a bad batch size.
    drop(dataset.batches(batch_size, holdout)?);

    let model = match saved {
        Some(saved) => saved.load(cluster, placement)?,
        None => {
            let config = arguments.model.table(dataset.schema(), &summary);
            let mut model = placement.model(cluster, config, None)?;
            model.set_bias(summary.click_logit())?;
            model
        }
    };
    let rows = match notes.shuffle {
        true => TrainingRows::Shuffled(dataset.shuffled(holdout, seed, Some(cluster))?),
        false => TrainingRows::InOrder(dataset, holdout),
    };
    let folder = locked.map_or_else(|| saving.open(cluster), Ok)?;
    say_once(cluster, describe_model(&model, batch_size));
    let is_default = schedule.holdout.is_none() && valid.is_none();
    if is_default && share == 0.0 {
        say_once(cluster, "No row is held out, so the scores are of training rows; see --holdout.");
    } else if is_default && folder.is_some() {
        say_once(cluster, "--early-stop holds rows out, which are never learned; see --valid.");
    }
    Run { arguments, model, notes, rows, batch_size, valid, folder }.finish(started)
}

/// Whether a run with the notes `now` holds out rows that the one `before` did not.
fn holds_out_other_rows(before: &Notes, now: &Notes) -> bool {
    let is_part_of_last = !before.shuffle && !now.shuffle && now.holdout <= before.holdout;
    let is_same = (before.holdout, before.shuffle) == (now.holdout, now.shuffle);
    before.epochs > 0 && now.holdout > Some(0.0) && !is_part_of_last && !is_same
}

fn resume(folder: &Path, arguments: &Arguments) -> Result<Saved> {
    let mut saved = Saved::open(folder)?;
    ensure!(
        !saved.checkpoint.is_for_serving(),
        "cannot --resume from a base or delta save, which leaves rows out; use a full checkpoint"
    );
    arguments.model.amend(&mut saved.config)?;
    Ok(saved)
}

/// Opens `--data` and `--valid`, and says how they are read.
fn open_data(
    cluster: &Cluster,
    Arguments { data, columns, schedule, .. }: &Arguments,
    saved: Option<&mut Saved>,
    holdout: Holdout,
) -> Result<(Dataset, Option<Dataset>)> {
    let dataset = match saved {
        Some(saved) => saved.dataset(data, columns.to_columns(), Dataset::with_schema)?,
        None => Dataset::open_for_training(data, &columns.to_columns(), holdout)?,
    };
    say_once(cluster, describe::columns("Reading", &dataset));
    let open = || Dataset::with_schema(&schedule.valid, dataset.schema());
    let valid =
        (!schedule.valid.is_empty()).then(open).transpose().context("cannot use --valid")?;
    Ok((dataset, valid))
}

fn describe_model(model: &FactorizationMachine, batch_size: usize) -> String {
    let config = model.table().config();
    let rates =
        config.spaces.iter().map(|it| it.learning_rate.unwrap_or(config.accessor.learning_rate()));
    let [low, high] =
        [f32::min, f32::max].map(|pick| rates.clone().reduce(pick).map_or(0.0, rounded));
    format!(
        "Training on {}{}: dim {}, rate {}, weight decay {}, batches of {batch_size}.",
        device::describe(model.stream().device()),
        shards::describe(model.table().cluster()),
        config.spaces[0].dim,
        if low == high { low.to_string() } else { format!("{low} to {high}") },
        rounded(config.spaces[0].weight_decay),
    )
}

/// `value` with three significant digits.
fn rounded(value: f32) -> f32 {
    format!("{value:.2e}").parse().unwrap_or(value)
}
