//! One pass of a model over a data set.

use super::error::EpochError;
use super::fm::{FactorizationMachine, Prediction};
use super::metrics::{Metrics, Scores};
use super::passes;
use crate::data::{Batch, Batches};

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
pub fn run_epoch(
    model: &mut FactorizationMachine,
    batches: Batches,
    mut progress: impl FnMut(&Batch),
) -> Result<Epoch, EpochError> {
    let _span = tracing::info_span!("epoch").entered();
    let stream = &model.stream().clone();
    let (mut training, mut held_out) = (Metrics::new(stream)?, Metrics::new(stream)?);
    feed(
        model,
        batches,
        |batch| !batch.is_held_out(),
        |batch, prediction| {
            let metrics = if batch.is_held_out() { &mut held_out } else { &mut training };
            metrics.add(stream, prediction.logits, prediction.labels)?;
            progress(batch);
            Ok::<_, EpochError>(())
        },
    )?;
    training.pool(stream, model.table().cluster())?;
    held_out.pool(stream, model.table().cluster())?;
    Ok(Epoch { training: training.scores(stream)?, held_out: held_out.scores(stream)? })
}

/// Gives `each` the prediction for every batch, or this rank's share of it, without changing the
/// model.
pub fn predict_all<E: From<EpochError>>(
    model: &mut FactorizationMachine,
    batches: Batches,
    each: impl FnMut(&Batch, Prediction<'_>) -> Result<(), E>,
) -> Result<(), E> {
    feed(model, batches, |_| false, each)
}

/// Trains on the batches that the model `learns` from, predicts the others, and checks the table.
fn feed<E: From<EpochError>>(
    model: &mut FactorizationMachine,
    mut batches: Batches,
    learns: impl Fn(&Batch) -> bool,
    mut each: impl FnMut(&Batch, Prediction<'_>) -> Result<(), E>,
) -> Result<(), E> {
    if let Some(none) = model.pass_keys() {
        return passes::feed(model, &none, batches, learns, each);
    }
    let (rank, ranks) = (model.table().cluster().rank(), model.table().cluster().ranks());
    while let Some(batch) = batches.next_batch().map_err(EpochError::from)? {
        let share = (ranks > 1).then(|| batch.share(rank, ranks));
        let batch = share.as_ref().unwrap_or(batch);
        let prediction = if learns(batch) { model.train(batch) } else { model.predict(batch) };
        each(batch, prediction.map_err(EpochError::from)?)?;
    }
    Ok(model.table().check(model.stream()).map_err(EpochError::from)?)
}
