//! Feeding a model whose table is larger than its device.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use super::error::EpochError;
use super::fm::{FactorizationMachine, Prediction};
use crate::data::{Batch, Batches};
use crate::embedding::PassKeys;

/// The most bytes of batches in one pass. Two passes are in memory at a time.
const MAX_BATCH_BYTES: usize = 512 << 20;

/// Consecutive batches that are all held out or all not.
struct Pass {
    batches: Vec<Batch>,
    /// Absent for one batch that has too many keys for the device.
    keys: Option<PassKeys>,
}

/// Runs the batches in passes. The next pass is read and its keys are collected while this
/// one runs. `none` is an empty set of the model's keys.
pub(super) fn feed<E: From<EpochError>>(
    model: &mut FactorizationMachine,
    none: &PassKeys,
    batches: Batches,
    learns: impl Fn(&Batch) -> bool,
    mut each: impl FnMut(&Batch, Prediction<'_>) -> Result<(), E>,
) -> Result<(), E> {
    thread::scope(|scope| {
        let (sender, passes) = sync_channel(0);
        let collector = scope.spawn(move || collect(batches, none, &sender));
        for Pass { batches, keys } in passes {
            let learns = learns(&batches[0]);
            let Some(keys) = keys else {
                let prediction = model.step_on_many_keys(&batches[0], learns);
                each(&batches[0], prediction.map_err(EpochError::from)?)?;
                continue;
            };
            model.begin_pass(&keys, learns).map_err(EpochError::from)?;
            let ran = batches.iter().try_for_each(|batch| {
                let prediction = if learns { model.train(batch) } else { model.predict(batch) };
                each(batch, prediction.map_err(EpochError::from)?)
            });
            let ended = model.end_pass();
            ran.and(ended.map_err(|error| EpochError::from(error).into()))?;
        }
        Ok(collector.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    })
}

/// Cuts the batches into passes, until nobody receives them.
fn collect(
    mut batches: Batches,
    none: &PassKeys,
    passes: &SyncSender<Pass>,
) -> Result<(), EpochError> {
    let (mut held, mut keys, mut bytes) = (Vec::<Batch>::new(), none.clone(), 0);
    while let Some(batch) = batches.next_batch()? {
        let add = |keys: &mut PassKeys| keys.add(batch.keys(), batch.slot_lengths());
        let is_alike = held.last().is_some_and(|last| last.is_held_out() == batch.is_held_out());
        if !(is_alike && bytes < MAX_BATCH_BYTES && add(&mut keys)?) {
            let full = Some(std::mem::replace(&mut keys, none.clone()));
            let pass = Pass { batches: std::mem::take(&mut held), keys: full };
            if !pass.batches.is_empty() && passes.send(pass).is_err() {
                return Ok(());
            }
            bytes = 0;
            if !add(&mut keys)? {
                match passes.send(Pass { batches: vec![batch.clone()], keys: None }) {
                    Ok(()) => continue,
                    Err(_) => return Ok(()),
                }
            }
        }
        bytes += size_of::<Batch>() + size_of_val(batch.keys()) + size_of_val(batch.offsets());
        held.push(batch.clone());
    }
    if !held.is_empty() {
        _ = passes.send(Pass { batches: held, keys: Some(keys) });
    }
    Ok(())
}
