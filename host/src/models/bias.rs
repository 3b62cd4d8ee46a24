//! The bias, which is the weight of a reserved key, and so goes wherever the table goes.

use warpstore_model_kernels::fm::WEIGHT;

use crate::embedding::{Keys, Store, TableConfig, TableOf, Trainable};
use crate::{Error, Result, Stream};

/// The key whose weight is a [`FactorizationMachine`](super::FactorizationMachine)'s bias, in the
/// key space of the last slot. Its vector is not used. Saved models depend on it, so it never changes.
pub const BIAS_KEY: u64 = 0xb1a5_7c3e_91d4_6f25;

/// The slot of the bias, as a list for [`Keys::only`].
fn last_slot(config: &TableConfig) -> [usize; 1] {
    [config.slots.len() - 1]
}

/// The weight decay that the table applies to the bias.
pub(super) fn weight_decay(config: &TableConfig) -> f32 {
    config.spaces[config.slots[last_slot(config)[0]]].weight_decay
}

/// Lengthens the last of a batch's slots by `count` positions of the bias.
pub(super) fn lengthen_last(lengths: &mut [usize], count: usize) {
    if let Some(last) = lengths.last_mut() {
        *last += count;
    }
}

pub(super) fn read(stream: &Stream, table: &TableOf<impl Store + ?Sized>) -> Result<Option<f32>> {
    let slot = last_slot(table.config());
    let (mut row, mut found) = (vec![0.0_f32; table.config().width(0)], [0]);
    table.lookup_found(stream, Keys::even(&[BIAS_KEY]).only(&slot), &mut row, &mut found)?;
    Ok((found == [1]).then_some(row[WEIGHT as usize]))
}

pub(super) fn write(stream: &Stream, table: &mut TableOf<dyn Trainable>, logit: f32) -> Result<()> {
    if !logit.is_finite() {
        return Err(Error::Invalid { what: "bias", reason: format!("{logit} is not finite") });
    }
    let (slot, mut row) = (last_slot(table.config()), vec![0.0; table.config().width(0)]);
    row[WEIGHT as usize] = logit;
    table.assign(stream, Keys::even(&[BIAS_KEY]).only(&slot), &row)
}
