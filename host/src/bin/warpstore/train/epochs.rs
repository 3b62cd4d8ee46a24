//! The epochs of a run: training, scoring, stopping and saving.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;
use warpstore::Error;
use warpstore::cluster::Cluster;
use warpstore::data::{Batch, Batches, Dataset, Holdout, Shuffled};
use warpstore::models::{Epoch, EpochError, FactorizationMachine, Scores, run_epoch, score};

use super::flags::Arguments;
use super::publisher::Publisher;
use crate::console::{print, say_once};
use crate::notes::Notes;
use crate::progress::Progress;
use crate::report::{Counts, Report, RowKind, Scored};
use crate::save_folder::SaveFolder;

/// Scores do not depend on the batch size, and tiny batches are slow.
const LEAST_VALID_BATCH: usize = 256;

pub struct Run<'a> {
    pub arguments: &'a Arguments,
    pub model: FactorizationMachine,
    pub notes: Notes,
    pub rows: TrainingRows,
    pub batch_size: usize,
    pub valid: Option<Dataset>,
    pub folder: Option<SaveFolder>,
    pub publisher: Option<Publisher>,
    pub is_resumed: bool,
}

pub enum TrainingRows {
    InOrder(Dataset, Holdout),
    Shuffled(Shuffled),
}

/// What `--json` prints after an epoch.
#[derive(Serialize)]
struct EpochLine {
    epoch: u64,
    training_log_loss: Option<f64>,
    #[serde(flatten)]
    scored: Scored,
    seconds: f64,
}

impl Run<'_> {
    pub fn finish(mut self, started: Instant) -> Result<Report> {
        let Arguments { schedule, saving, .. } = self.arguments;
        let (cluster, before) = (&self.cluster(), self.notes.epochs);
        let last = before.saturating_add(schedule.epochs().into());
        // A resumed model may be better than any epoch that follows.
        let is_compared = schedule.early_stop.is_some() && self.is_resumed;
        let mut kept = is_compared.then(|| self.keep_resumed()).transpose()?;
        let (mut passes, mut ended) = (0, started);
        while passes < schedule.epochs() {
            (passes, self.notes.epochs) = (passes + 1, self.notes.epochs.saturating_add(1));
            let (counts, scored) =
                self.epoch(last, started).map_err(|it| self.save_if_faults(it))?;
            ended = Instant::now();
            let is_kept = match schedule.early_stop {
                Some(_) => kept.as_ref().is_none_or(|best| scored.log_loss < best.scored.log_loss),
                None => passes == schedule.epochs(),
            };
            if is_kept && schedule.early_stop.is_none() {
                self.end_day()?;
            }
            if is_kept || saving.save_every.is_some_and(|every| passes % every == 0) {
                self.save()?;
            }
            if is_kept {
                kept = Some(Report::new(&self.model, counts, self.notes.epochs, scored)?);
            }
            let waited = kept.as_ref().map_or(0, |best| self.notes.epochs - best.epochs);
            if schedule.early_stop.is_some_and(|patience| waited >= patience.into()) {
                break;
            }
        }
        let report = kept.expect("a run has an epoch").timed(passes, [started, ended]);
        if schedule.early_stop.is_some() {
            say_once(cluster, format!("Epoch {} was the best, and is the result.", report.epochs));
        }
        report.scored.advice().into_iter().for_each(|advice| say_once(cluster, advice));
        if self.folder.is_none() && self.is_resumed {
            say_once(cluster, "The saved model is unchanged. To keep these epochs, add --save.");
        }
        Ok(report)
    }

    /// Trains epoch `notes.epochs` of `last`, and says how it went.
    fn epoch(&mut self, last: u64, started: Instant) -> Result<(Counts, Scored)> {
        let (title, total) = (format!("epoch {}/{last}", self.notes.epochs), self.rows.total());
        let (batches, mut progress) = (self.batches()?, Progress::new(title.clone()));
        let Epoch { training, held_out, coverage } =
            run_epoch(&mut self.model, batches, |batch| progress.update(batch, total))?;
        drop(progress);
        let scored = match self.score_valid(Some(training))? {
            Some(scored) => scored,
            None if held_out.rows > 0 => {
                Scored::new(RowKind::HeldOut, held_out, Some(coverage), training)
            }
            None => Scored::new(RowKind::Training, training, None, training),
        };
        say_once(&self.cluster(), format!("{title}: {scored}"));
        if self.arguments.json && self.cluster().rank() == 0 {
            let (epoch, seconds) = (self.notes.epochs, started.elapsed().as_secs_f64());
            let line = EpochLine { epoch, training_log_loss: training.log_loss, scored, seconds };
            print(serde_json::to_string(&line)?)?;
        }
        let (training_rows, held_out_rows) = (training.rows, held_out.rows);
        Ok((Counts { rows: training_rows + held_out_rows, training_rows, held_out_rows }, scored))
    }

    /// Scores the model as it was resumed, and keeps it as the best so far.
    fn keep_resumed(&mut self) -> Result<Report> {
        let batches = self.batches()?;
        let (held_out, coverage) = score(&mut self.model, batches, Batch::is_held_out, |_| {})?;
        let scored = self.score_valid(None)?;
        let scored =
            scored.unwrap_or(Scored::new(RowKind::HeldOut, held_out, Some(coverage), held_out));
        say_once(&self.cluster(), format!("resumed: {scored}"));
        self.save()?;
        let rows = self.rows.total().unwrap_or(0);
        let counts =
            Counts { rows, training_rows: rows - held_out.rows, held_out_rows: held_out.rows };
        Report::new(&self.model, counts, self.notes.epochs, scored)
    }

    fn score_valid(&mut self, training: Option<Scores>) -> Result<Option<Scored>> {
        let Some(valid) = &self.valid else { return Ok(None) };
        let batches = valid
            .batches(self.batch_size.max(LEAST_VALID_BATCH), Holdout::NONE)?
            .compared_among(&self.cluster());
        let (scores, coverage) = score(&mut self.model, batches, |_| true, |_| {})?;
        ensure!(scores.rows > 0, "--valid has a header but no rows");
        Ok(Some(Scored::new(
            RowKind::Validation,
            scores,
            Some(coverage),
            training.unwrap_or(scores),
        )))
    }

    fn batches(&self) -> Result<Batches> {
        let batches = match &self.rows {
            TrainingRows::InOrder(dataset, holdout) => dataset.batches(self.batch_size, *holdout),
            TrainingRows::Shuffled(rows) => rows.batches(self.batch_size, self.notes.epochs),
        };
        Ok(batches?.compared_among(&self.cluster()))
    }

    /// What comes between the last epoch and the last save. That save alone marks the day as
    /// learned, so a run that ends earlier can simply be repeated.
    fn end_day(&mut self) -> Result<()> {
        let Self { arguments, model, notes, publisher, .. } = self;
        arguments.daily.ageing.apply(model)?;
        arguments.daily.note_day(notes);
        publisher.as_mut().map_or(Ok(()), |publisher| publisher.publish(model, notes))
    }

    fn save(&mut self) -> Result<()> {
        let Self { arguments, model, notes, folder, .. } = self;
        folder.as_mut().map_or(Ok(()), |folder| folder.save(model, notes, arguments.kind_of_save()))
    }

    /// Faults end a run, but the device skipped only some updates, so the rest of the training is
    /// saved.
    fn save_if_faults(&mut self, error: anyhow::Error) -> anyhow::Error {
        if !matches!(error.downcast_ref(), Some(EpochError::Device(Error::Faults(_)))) {
            return error;
        }
        let Self { model, notes, folder, arguments, .. } = self;
        let continues = arguments.saving.continues;
        let saved = match folder
            .as_mut()
            .map(|folder| folder.save_with_faults(model, notes, continues))
        {
            None => String::new(),
            Some(Ok(path)) => format!("; the model was saved without them to {}", path.display()),
            Some(Err(failure)) => format!(", and nothing was saved ({failure:#})"),
        };
        error.context(format!("updates were skipped in epoch {}{saved}", notes.epochs))
    }

    fn cluster(&self) -> Cluster {
        self.model.table().cluster().clone()
    }
}

impl TrainingRows {
    fn total(&self) -> Option<u64> {
        match self {
            Self::InOrder(dataset, _) => dataset.known_rows(),
            Self::Shuffled(rows) => Some(rows.rows()),
        }
    }
}
