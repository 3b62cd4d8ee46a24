//! One pass of a model over a data set.

use super::error::{EpochError, failed};
use super::fm::FactorizationMachine;
use super::launch::Mode;
use super::metrics::{Metrics, Scores};
use super::step::Prediction;
use crate::data::{Batch, Batches};
use crate::embedding::Trainable;

/// The scores of one pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch {
    /// The training rows, each scored just before the model learned from it.
    pub training: Scores,
    /// The held-out rows, scored after the pass's training.
    pub held_out: Scores,
}

/// Trains on the training batches and scores the held-out ones, calling `progress` after queueing
/// each. The host waits for the device's results only at the end.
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
    feed(
        model,
        batches,
        |batch| if batch.is_held_out() { Mode::Predict } else { Mode::Train },
        |batch, prediction| {
            let metrics = if batch.is_held_out() { &mut held_out } else { &mut training };
            metrics.add(stream, prediction.logits, prediction.labels)?;
            progress(batch);
            Ok::<_, EpochError>(())
        },
    )?;
    if let Some(cluster) = model.cluster() {
        training.pool(stream, cluster)?;
        held_out.pool(stream, cluster)?;
    }
    Ok(Epoch { training: training.scores(stream)?, held_out: held_out.scores(stream)? })
}

/// Gives `each` the prediction for every batch, or this rank's share of it, without changing the
/// model. Then it [checks](FactorizationMachine::check).
pub fn predict_all<E: From<EpochError>>(
    model: &mut FactorizationMachine<impl Trainable + 'static>,
    batches: Batches,
    each: impl FnMut(&Batch, Prediction<'_>) -> Result<(), E>,
) -> Result<(), E> {
    feed(model, batches, |_| Mode::Predict, each)
}

/// Runs a step on each batch, in the `mode` that it has, and checks the model.
fn feed<E: From<EpochError>>(
    model: &mut FactorizationMachine<impl Trainable + 'static>,
    mut batches: Batches,
    mode: impl Fn(&Batch) -> Mode,
    mut each: impl FnMut(&Batch, Prediction<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let in_passes =
        model.with_tier(|tiered, step| tiered.feed(step, &mut batches, &mode, &mut each));
    match in_passes.map_err(failed)? {
        Some(fed) => fed?,
        None => {
            let ranks = model.cluster().map(|cluster| (cluster.rank(), cluster.ranks()));
            let (rank, ranks) = ranks.unwrap_or((0, 1));
            while let Some(batch) = batches.next_batch().map_err(EpochError::from)? {
                let share = (ranks > 1).then(|| batch.share(rank, ranks));
                let batch = share.as_ref().unwrap_or(batch);
                each(batch, model.run(batch, mode(batch)).map_err(failed)?)?;
            }
        }
    }
    model.check().map_err(failed)
}
