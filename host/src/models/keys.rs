//! The keys of a step: those of its batch, and then the bias once for each sample.

use super::bias::{BIAS_KEY, lengthen_last};
use super::buffers::make_room;
use crate::data::Batch;
use crate::{Buffer, Input, Result, Stream};

/// A larger copy would use more threads, and take cores from those that parse the next batches.
const UPLOAD_KEYS: usize = 80 << 10;

/// A step's keys on the device, and their number in each slot.
#[derive(Clone, Copy)]
pub(super) struct StepKeys<'a> {
    pub all: Input<'a, u64>,
    /// The start of `all`, without the bias.
    pub of_batch: Input<'a, u64>,
    pub lengths: &'a [usize],
}

/// The memory behind [`StepKeys`].
pub(super) struct KeyBuffers {
    keys: Buffer<u64>,
    biases: Vec<u64>,
    lengths: Vec<usize>,
}

impl KeyBuffers {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self { keys: Buffer::zeroed(stream, 0)?, biases: Vec::new(), lengths: Vec::new() })
    }

    /// Uploads the keys for `batch`, or else those `admitted`, which a host tier has made of
    /// [`on_host`].
    pub fn load(
        &mut self,
        stream: &Stream,
        batch: &Batch,
        admitted: Option<&[u64]>,
    ) -> Result<StepKeys<'_>> {
        let Self { keys, biases, lengths } = self;
        let (own, all) = (batch.keys().len(), batch.keys().len() + batch.rows());
        make_room(stream, keys, all)?;
        if let Some(admitted) = admitted {
            keys.slice_mut(0..all)?.copy_from(stream, admitted)?;
        } else {
            biases.resize(batch.rows(), BIAS_KEY);
            for (part, start) in batch.keys().chunks(UPLOAD_KEYS).zip((0..).step_by(UPLOAD_KEYS)) {
                keys.slice_mut(start..start + part.len())?.copy_from(stream, part)?;
            }
            keys.slice_mut(own..all)?.copy_from(stream, &*biases)?;
        }
        batch.slot_lengths().clone_into(lengths);
        lengthen_last(lengths, batch.rows());
        Ok(StepKeys { all: keys.slice(0..all)?, of_batch: keys.slice(0..own)?, lengths })
    }
}

/// A copy of the keys for `batch` in host memory, and their number in each slot.
pub(super) fn on_host(batch: &Batch) -> (Vec<u64>, Vec<usize>) {
    let biases = std::iter::repeat_n(&BIAS_KEY, batch.rows());
    let mut lengths = batch.slot_lengths().to_vec();
    lengthen_last(&mut lengths, batch.rows());
    (batch.keys().iter().chain(biases).copied().collect(), lengths)
}
