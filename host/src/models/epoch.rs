//! One pass of a model over a data set.

use super::{FactorizationMachine, Metrics, Scores};
use crate::Error;
use crate::data::{Batch, Batches, DataError};

/// The scores of one pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch {
    /// The training rows, each scored just before the model learned from it.
    pub training: Scores,
    /// The held-out rows, scored after the pass's training.
    pub held_out: Scores,
}

/// Why a pass stopped. The model keeps what it learned from the batches before.
#[derive(Debug, thiserror::Error)]
pub enum EpochError {
    /// The data could not be read.
    #[error(transparent)]
    Data(#[from] DataError),
    /// The table or the device failed.
    #[error(transparent)]
    Device(#[from] Error),
}

/// Trains on the training batches and scores the held-out ones, calling `progress` after queueing
/// each. The host waits for the device's results only at the end.
pub fn run_epoch(
    model: &mut FactorizationMachine,
    mut batches: Batches,
    mut progress: impl FnMut(&Batch),
) -> Result<Epoch, EpochError> {
    let _span = tracing::info_span!("epoch").entered();
    let stream = &model.stream().clone();
    let (mut training, mut held_out) = (Metrics::new(stream)?, Metrics::new(stream)?);
    while let Some(batch) = batches.next_batch()? {
        let (prediction, metrics) = match batch.is_held_out() {
            true => (model.predict(batch)?, &mut held_out),
            false => (model.train(batch)?, &mut training),
        };
        metrics.add(stream, prediction.logits, prediction.labels)?;
        progress(batch);
    }
    model.table().check(stream)?;
    Ok(Epoch { training: training.scores(stream)?, held_out: held_out.scores(stream)? })
}
