//! Feeding a model whose table is larger than its device.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use super::error::{EpochError, failed};
use super::launch::Mode;
use super::step::{BatchKeys, Prediction, SUMMED_LOSS, Step, Weights};
use crate::data::{Batch, Batches};
use crate::embedding::{HostTier, Keys, PassKeys, Table};
use crate::{Input, Output, Result, Stream};

/// The most bytes of batches in one pass. Two passes are in memory at a time.
const MAX_BATCH_BYTES: usize = 512 << 20;

/// Consecutive batches that are all held out or all not.
struct Pass {
    batches: Vec<Batch>,
    /// Absent for one batch that has too many keys for the device.
    keys: Option<PassKeys>,
}

/// A tier, and the table on the device that came with it.
pub(super) struct Tiered<'a> {
    pub tier: &'a mut HostTier,
    pub table: &'a mut Table,
}

impl Tiered<'_> {
    /// Runs a step on each batch, in passes. The next pass is read and its keys are collected while
    /// this one runs.
    pub fn feed<E: From<EpochError>>(
        &mut self,
        step: &mut Step,
        batches: &mut Batches,
        mode: impl Fn(&Batch) -> Mode,
        mut each: impl FnMut(&Batch, Prediction<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (stream, none) = (&step.stream().clone(), &self.tier.pass_keys());
        thread::scope(|scope| {
            let (sender, passes) = sync_channel(0);
            let collector = scope.spawn(move || collect(batches, none, &sender));
            for Pass { batches, keys } in passes {
                let mode = mode(&batches[0]);
                let Some(keys) = keys else {
                    each(&batches[0], step.run(self, &batches[0], mode).map_err(failed)?)?;
                    continue;
                };
                let begun = match mode {
                    Mode::Train => self.tier.begin_pass(stream, self.table, &keys),
                    Mode::Predict => self.tier.begin_inference_pass(stream, self.table, &keys),
                };
                begun.map_err(failed)?;
                let ran = batches.iter().try_for_each(|batch| {
                    each(batch, step.run(self.table, batch, mode).map_err(failed)?)
                });
                ran.and(self.tier.end_pass(stream, self.table).map_err(failed))?;
            }
            Ok(collector.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
        })
    }
}

/// The rows of a batch that has too many keys for one pass. They are read from the whole table.
impl Weights for Tiered<'_> {
    /// The push is by keys.
    type Handle = ();

    fn width(&self) -> usize {
        self.table.width()
    }

    fn lookup(&mut self, stream: &Stream, keys: BatchKeys, rows: Output<f32>) -> Result<()> {
        let ((cpu, whole), mut on_host) = (self.tier.whole()?, vec![0.0; rows.len()]);
        whole.lookup(cpu, Keys::new(keys.on_host, keys.lengths), &mut on_host)?;
        rows.copy_from(stream, &on_host)
    }

    fn pull(&mut self, stream: &Stream, keys: BatchKeys, rows: Output<f32>) -> Result<()> {
        let ((cpu, whole), mut on_host) = (self.tier.whole_mut()?, vec![0.0; rows.len()]);
        drop(whole.pull(cpu, Keys::new(keys.on_host, keys.lengths), &mut on_host)?);
        rows.copy_from(stream, &on_host)
    }

    fn push(
        &mut self,
        stream: &Stream,
        keys: BatchKeys,
        (): (),
        gradients: Input<f32>,
    ) -> Result<()> {
        let keys = (keys.on_host, keys.lengths);
        self.tier.push_in_passes(stream, self.table, keys, gradients, SUMMED_LOSS)
    }
}

/// Cuts the batches into passes, until nobody receives them.
fn collect(
    batches: &mut Batches,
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
