//! `warpstore train`.

mod daily;
mod epochs;
pub mod flags;
mod publisher;
mod warm_start;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use warpstore::cluster::Cluster;
use warpstore::data::{Dataset, Holdout};
use warpstore::models::{FactorizationMachine, default_batch_size};

use self::epochs::{Run, TrainingRows};
use self::flags::{Arguments, ModelArguments};
use crate::console::{print, say_once};
use crate::notes::Notes;
use crate::report::Report;
use crate::save_folder::SaveFolder;
use crate::saved::Saved;
use crate::shards::{self, ensure_same_data};
use crate::{describe, device};

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.placement.run(|cluster| {
        let start = Start::open(cluster, arguments)?;
        match (&arguments.daily.day, &start.saved) {
            (Some(day), Some(saved)) if saved.notes.days.contains(day) => {
                rerun(cluster, arguments, start, day)
            }
            _ => train_on(cluster, arguments, start)?.print(cluster, arguments.json),
        }
    })
}

pub fn train(arguments: &Arguments) -> Result<Report> {
    arguments
        .placement
        .run(|cluster| train_on(cluster, arguments, Start::open(cluster, arguments)?))
}

/// What a run finds on disk.
struct Start {
    started: Instant,
    /// The folder of `--save`, if it exists.
    locked: Option<SaveFolder>,
    saved: Option<Saved>,
}

impl Start {
    /// A folder that exists is locked before the model is read, so that no other run can save in
    /// between. A new one is created only once the data and the flags have been accepted.
    fn open(cluster: &Cluster, arguments: &Arguments) -> Result<Self> {
        let (started, Arguments { saving, daily, .. }) = (Instant::now(), arguments);
        cluster.ensure_same("its flags", daily)?;
        let locked = if saving.exists(cluster)? { saving.open(cluster, true)? } else { None };
        let own = locked.as_ref().filter(|folder| saving.continues && folder.holds_model());
        let from = own.map(SaveFolder::path).or(saving.resume.as_deref());
        let saved = from.map(|folder| resume(folder, arguments)).transpose()?;
        Ok(Self { started, locked, saved })
    }
}

/// Ends a run for a day that the model has learned. Only its folder for serving may need a save.
fn rerun(cluster: &Cluster, arguments: &Arguments, start: Start, day: &str) -> Result<()> {
    let Arguments { saving, daily, placement, json, .. } = arguments;
    let name = describe::listed(&[day]);
    let both = start.locked.zip(start.saved).filter(|_| saving.is_in_place());
    let (mut folder, saved) =
        both.with_context(|| format!("the --resume model has already learned day {name}"))?;
    let mut notes = saved.notes.clone();
    say_once(cluster, format!("The model has already learned day {name}, so nothing is trained."));
    let publisher = daily.publishing.open(cluster, (&folder, &notes), saving.overwrite)?;
    if let Some(mut publisher) = publisher.filter(|it| !it.is_up_to_date(&notes)) {
        let mut model = saved.load(cluster, placement)?;
        publisher.publish(&mut model, &mut notes)?;
        folder.save(&mut model, &notes, arguments.kind_of_save())?;
    }
    if *json && cluster.rank() == 0 {
        print(serde_json::json!({ "already_learned": day, "epochs": notes.epochs }))?;
    }
    Ok(())
}

fn train_on(cluster: &Cluster, arguments: &Arguments, start: Start) -> Result<Report> {
    let Arguments { schedule, saving, daily, placement, .. } = arguments;
    let Start { started, locked, mut saved } = start;
    let is_resumed = saved.is_some();
    // Imported vectors go into a new model, which is made for the data like any other.
    let imported = saved.take_if(|saved| saved.notes.warm_start.is_some());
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
            let dim = imported.as_ref().map(|it| it.config.spaces[0].dim).or(arguments.model.dim);
            let flags = ModelArguments { dim, ..arguments.model.clone() };
            let mut model =
                placement.model(cluster, flags.table(dataset.schema(), &summary), None)?;
            if let Some(imported) = imported {
                warm_start::fill(&mut model, dataset.schema(), &imported)
                    .context("cannot start from the imported vectors")?;
            }
            model.set_bias(summary.click_logit())?;
            model
        }
    };
    let rows = match notes.shuffle {
        true => TrainingRows::Shuffled(dataset.shuffled(holdout, seed, Some(cluster))?),
        false => TrainingRows::InOrder(dataset, holdout),
    };
    let folder = if locked.is_some() { locked } else { saving.open(cluster, false)? };
    let open = |folder| daily.publishing.open(cluster, (folder, &notes), saving.overwrite);
    let publisher = folder.as_ref().map_or(Ok(None), open)?;
    say_once(cluster, describe_model(&model, batch_size));
    let is_default = schedule.holdout.is_none() && valid.is_none();
    if is_default && share == 0.0 {
        say_once(cluster, "No row is held out, so the scores are of training rows; see --holdout.");
    } else if is_default && folder.is_some() {
        say_once(cluster, "--early-stop holds rows out, which are never learned; see --valid.");
    }
    Run { arguments, model, notes, rows, batch_size, valid, folder, publisher, is_resumed }
        .finish(started)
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
    let only_dim = ModelArguments { dim: arguments.model.dim, ..ModelArguments::default() };
    let flags = if saved.notes.warm_start.is_some() { &only_dim } else { &arguments.model };
    flags.amend(&mut saved.config)?;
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
