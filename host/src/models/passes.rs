//! Feeding a model whose table is larger than its device.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use super::bias::{BIAS_KEY, lengthen_last};
use super::error::{EpochError, failed};
use super::keys::{StepKeys, on_host};
use super::launch::Mode;
use super::step::{Lookups, Prediction, SUMMED_LOSS, Step, Weights};
use crate::data::{Batch, Batches};
use crate::embedding::{HostTier, Keys, PassKeys, Table, TableConfig};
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
    /// Runs a step on each batch that has a `mode`, in passes, and gives `each` every batch. The
    /// next pass is read and its keys are collected while this one runs.
    ///
    /// Batches that are alike in being held out must not differ in their mode, if they have one.
    pub fn feed<E: From<EpochError>>(
        &mut self,
        step: &mut Step,
        batches: &mut Batches,
        mode: impl Fn(&Batch) -> Option<Mode>,
        mut each: impl FnMut(&Batch, Option<Prediction<'_>>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (stream, first) = (&step.stream().clone(), &self.first_keys().map_err(failed)?);
        thread::scope(|scope| {
            let (sender, passes) = sync_channel(0);
            let collector = scope.spawn(move || collect(batches, first, &sender));
            for Pass { batches, keys } in passes {
                let modes = Vec::from_iter(batches.iter().map(&mode));
                let Some(&mode) = modes.iter().flatten().next() else {
                    batches.iter().try_for_each(|batch| each(batch, None))?;
                    continue;
                };
                let admitted = self.admit(&batches, mode).map_err(failed)?;
                let admitted = |at: usize| admitted.get(at).map(Vec::as_slice);
                let Some(keys) = keys else {
                    let prediction = step.run(self, &batches[0], admitted(0), mode);
                    each(&batches[0], Some(prediction.map_err(failed)?))?;
                    continue;
                };
                let begun = match mode {
                    Mode::Train => self.tier.begin_pass(stream, self.table, &keys),
                    Mode::Predict => self.tier.begin_inference_pass(stream, self.table, &keys),
                };
                begun.map_err(failed)?;
                let ran = batches.iter().enumerate().try_for_each(|(at, batch)| {
                    let prediction =
                        modes[at].map(|mode| step.run(self.table, batch, admitted(at), mode));
                    each(batch, prediction.transpose().map_err(failed)?)
                });
                ran.and(self.tier.end_pass(stream, self.table).map_err(failed))?;
            }
            Ok(collector.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
        })
    }

    /// The keys that every pass starts with: only the bias.
    fn first_keys(&self) -> Result<PassKeys> {
        let (mut keys, mut lengths) =
            (self.tier.pass_keys(), vec![0; self.table.config().slots.len()]);
        lengthen_last(&mut lengths, 1);
        assert!(keys.add(&[BIAS_KEY], &lengths)?, "a host tier has room for one row");
        Ok(keys)
    }

    /// In training under a minimum count, the keys for each batch's step, with padding for those
    /// that wait. Otherwise none.
    fn admit(&mut self, batches: &[Batch], mode: Mode) -> Result<Vec<Vec<u64>>> {
        let config = self.tier.whole()?.1.config();
        if mode == Mode::Predict
            || (0..config.spaces.len()).all(|space| config.min_count_of(space) == 1)
        {
            return Ok(Vec::new());
        }
        let admit = |(mut keys, lengths): (Vec<_>, Vec<_>)| {
            self.tier.admit(&mut keys, &lengths).map(|()| keys)
        };
        batches.iter().map(on_host).map(admit).collect()
    }
}

/// The rows of a batch that has too many keys for one pass. They are read from the whole table.
impl Lookups for Tiered<'_> {
    fn config(&self) -> &TableConfig {
        self.table.config()
    }

    fn lookup(&mut self, stream: &Stream, keys: StepKeys, rows: Output<f32>) -> Result<()> {
        let ((cpu, whole), mut on_host) = (self.tier.whole()?, vec![0.0; rows.len()]);
        whole.lookup(cpu, Keys::new(&keys.all.to_vec(stream)?, keys.lengths), &mut on_host)?;
        rows.copy_from(stream, &on_host)
    }
}

impl Weights for Tiered<'_> {
    /// The keys in host memory, by which the push goes.
    type Handle = Vec<u64>;

    fn pull(&mut self, stream: &Stream, keys: StepKeys, rows: Output<f32>) -> Result<Vec<u64>> {
        let ((cpu, whole), mut on_host) = (self.tier.whole_mut()?, vec![0.0; rows.len()]);
        let all = keys.all.to_vec(stream)?;
        drop(whole.pull(cpu, Keys::new(&all, keys.lengths), &mut on_host)?);
        rows.copy_from(stream, &on_host).map(|()| all)
    }

    fn push(
        &mut self,
        stream: &Stream,
        keys: StepKeys,
        all: Vec<u64>,
        gradients: Input<f32>,
    ) -> Result<()> {
        self.tier.push_in_passes(stream, self.table, (&all, keys.lengths), gradients, SUMMED_LOSS)
    }
}

/// Cuts the batches into passes, whose keys start as `first`, until nobody receives them.
fn collect(
    batches: &mut Batches,
    first: &PassKeys,
    passes: &SyncSender<Pass>,
) -> Result<(), EpochError> {
    let (mut held, mut keys, mut bytes) = (Vec::<Batch>::new(), first.clone(), 0);
    while let Some(batch) = batches.next_batch()? {
        let add = |keys: &mut PassKeys| keys.add(batch.keys(), batch.slot_lengths());
        let is_alike = held.last().is_some_and(|last| last.is_held_out() == batch.is_held_out());
        if !(is_alike && bytes < MAX_BATCH_BYTES && add(&mut keys)?) {
            let full = Some(std::mem::replace(&mut keys, first.clone()));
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
        bytes += size_of_val(batch.numbers()) + 2 * batch.scaled_values().map_or(0, size_of_val);
        held.push(batch.clone());
    }
    if !held.is_empty() {
        _ = passes.send(Pass { batches: held, keys: Some(keys) });
    }
    Ok(())
}
