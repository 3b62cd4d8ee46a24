//! One pass of a model over a data set.

use super::coverage::Coverage;
use super::error::{EpochError, failed};
use super::fm::FactorizationMachine;
use super::launch::Mode;
use super::metrics::{Metrics, Scores};
use super::step::Prediction;
use crate::Stream;
use crate::data::{Batch, Batches};
use crate::embedding::{Store, Trainable};

/// The scores of one pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch {
    /// The training rows, each scored just before the model learned from it.
    pub training: Scores,
    /// The held-out rows, scored after the pass's training.
    pub held_out: Scores,
    /// The keys of the held-out rows.
    pub coverage: Coverage,
}

/// Trains on the training batches and scores the held-out ones, calling `progress` after queueing
/// each. The host waits for the device's results only at the end. Among ranks each gets its share
/// of every batch, and the results are those of all.
///
/// It then [checks](FactorizationMachine::check), so faults are returned once every batch has run.
pub fn run_epoch(
    model: &mut FactorizationMachine<impl Trainable + 'static>,
    batches: Batches,
    mut progress: impl FnMut(&Batch),
) -> Result<Epoch, EpochError> {
    let _span = tracing::info_span!("epoch").entered();
    let stream = &model.stream().clone();
    let (mut training, mut held_out) = (Metrics::new(stream)?, Metrics::new(stream)?);
    let coverage = feed(
        model,
        batches,
        |batch| Some(if batch.is_held_out() { Mode::Predict } else { Mode::Train }),
        FactorizationMachine::run,
        |batch, prediction| {
            let metrics = if batch.is_held_out() { &mut held_out } else { &mut training };
            add(metrics, stream, prediction).map(|()| progress(batch))
        },
    )?;
    Ok(Epoch { training: pooled(training, model)?, held_out: pooled(held_out, model)?, coverage })
}

/// Scores the batches that are `wanted` without changing the model, and runs no step on the others.
/// It calls `progress` for both kinds, and is otherwise as [`run_epoch`].
///
/// Among ranks, `wanted` must say the same of every rank's share of a batch.
pub fn score(
    model: &mut FactorizationMachine<impl Store + 'static>,
    batches: Batches,
    wanted: impl Fn(&Batch) -> bool,
    mut progress: impl FnMut(&Batch),
) -> Result<(Scores, Coverage), EpochError> {
    let stream = &model.stream().clone();
    let mut metrics = Metrics::new(stream)?;
    let coverage = feed(
        model,
        batches,
        |batch| wanted(batch).then_some(Mode::Predict),
        |model, batch, _| model.predict(batch),
        |batch, prediction| add(&mut metrics, stream, prediction).map(|()| progress(batch)),
    )?;
    Ok((pooled(metrics, model)?, coverage))
}

/// Gives `each` the prediction for every batch, or this rank's share of it, without changing the
/// model. Then it [checks](FactorizationMachine::check), and returns the coverage of all ranks.
pub fn predict_all<E: From<EpochError>>(
    model: &mut FactorizationMachine<impl Store + 'static>,
    batches: Batches,
    mut each: impl FnMut(&Batch, Prediction<'_>) -> Result<(), E>,
) -> Result<Coverage, E> {
    feed(
        model,
        batches,
        |_| Some(Mode::Predict),
        |model, batch, _| model.predict(batch),
        |batch, prediction| prediction.map_or(Ok(()), |prediction| each(batch, prediction)),
    )
}

/// Runs `step` on each batch that has a `mode`, gives `each` every batch, and checks the model.
/// Returns the coverage of the batches that were only predicted.
fn feed<S: Store + 'static, E: From<EpochError>>(
    model: &mut FactorizationMachine<S>,
    mut batches: Batches,
    mode: impl Fn(&Batch) -> Option<Mode>,
    step: for<'a> fn(
        &'a mut FactorizationMachine<S>,
        &Batch,
        Mode,
    ) -> crate::Result<Prediction<'a>>,
    mut each: impl FnMut(&Batch, Option<Prediction<'_>>) -> Result<(), E>,
) -> Result<Coverage, E> {
    if let Some(cluster) = model.cluster() {
        batches = batches.shared_among(cluster);
    }
    model.with_coverage(|model| {
        let in_passes =
            model.with_tier(|tiered, step| tiered.feed(step, &mut batches, &mode, &mut each));
        match in_passes.map_err(failed)? {
            Some(fed) => fed?,
            None => {
                while let Some(batch) = batches.next_batch().map_err(EpochError::from)? {
                    let prediction = mode(batch).map(|mode| step(model, batch, mode));
                    each(batch, prediction.transpose().map_err(failed)?)?;
                }
            }
        }
        model.check().map_err(failed)
    })
}

fn add(
    metrics: &mut Metrics,
    stream: &Stream,
    prediction: Option<Prediction<'_>>,
) -> Result<(), EpochError> {
    let Some(Prediction { logits, labels }) = prediction else { return Ok(()) };
    Ok(metrics.add(stream, logits, labels)?)
}

/// The scores of all ranks.
fn pooled(
    mut metrics: Metrics,
    model: &FactorizationMachine<impl Store + 'static>,
) -> Result<Scores, EpochError> {
    if let Some(cluster) = model.cluster() {
        metrics.pool(model.stream(), cluster)?;
    }
    Ok(metrics.scores(model.stream())?)
}
