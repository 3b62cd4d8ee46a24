//! The factorization machine's step, wherever its rows come from.

use super::buffers::{make_room, upload};
use super::launch::{Mode, Samples};
use crate::data::Batch;
use crate::embedding::{Keys, Pulled, Push, TableOf, Trainable};
use crate::{Buffer, Input, Output, Result, Stream};

/// The batch size of a push. The gradients are those of the summed loss, so there is no mean to undo.
pub(super) const SUMMED_LOSS: usize = 1;

/// The stream and the buffers of a step.
pub(super) struct Step {
    stream: Stream,
    keys: Buffer<u64>,
    samples: Samples,
    /// The pulled rows, which training turns into their gradients.
    rows: Buffer<f32>,
}

/// What the model made of a batch, in device memory.
pub struct Prediction<'a> {
    /// The log-odds of a click for each row.
    pub logits: Input<'a, f32>,
    /// Each row's label.
    pub labels: Input<'a, f32>,
}

/// Where a step gets its rows, and where it sends their gradients.
pub(super) trait Weights {
    /// What a pull leaves for its push.
    type Handle;

    /// The numbers in a row.
    fn width(&self) -> usize;
    fn lookup(&mut self, stream: &Stream, keys: BatchKeys, rows: Output<f32>) -> Result<()>;
    fn pull(&mut self, stream: &Stream, keys: BatchKeys, rows: Output<f32>)
    -> Result<Self::Handle>;
    fn push(
        &mut self,
        stream: &Stream,
        keys: BatchKeys,
        handle: Self::Handle,
        gradients: Input<f32>,
    ) -> Result<()>;
}

/// A batch's keys in both memories, and their number in each slot.
#[derive(Clone, Copy)]
pub(super) struct BatchKeys<'a> {
    pub on_host: &'a [u64],
    pub on_device: Input<'a, u64>,
    pub lengths: &'a [usize],
}

impl Step {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            stream: stream.clone(),
            keys: Buffer::zeroed(stream, 0)?,
            samples: Samples::new(stream)?,
            rows: Buffer::zeroed(stream, 0)?,
        })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Predicts `batch`, and in training then learns from it.
    pub fn run(
        &mut self,
        weights: &mut impl Weights,
        batch: &Batch,
        mode: Mode,
    ) -> Result<Prediction<'_>> {
        let Self { stream, keys, samples, rows } = self;
        let (on_host, width) = (batch.keys(), weights.width());
        let values = on_host.len() * width;
        upload(stream, keys, on_host)?;
        samples.load(stream, batch)?;
        make_room(stream, rows, values)?;

        let on_device = keys.slice(0..on_host.len())?;
        let keys = BatchKeys { on_host, on_device, lengths: batch.slot_lengths() };
        let handle = match mode {
            Mode::Train => Some(weights.pull(stream, keys, rows.slice_mut(0..values)?)?),
            Mode::Predict => {
                weights.lookup(stream, keys, rows.slice_mut(0..values)?).map(|()| None)?
            }
        };
        samples.compute(stream, rows, width, mode)?;
        if let Some(handle) = handle {
            weights.push(stream, keys, handle, rows.slice(0..values)?)?;
        }
        Ok(Prediction { logits: samples.logits()?, labels: samples.labels()? })
    }
}

impl<S: Trainable> Weights for TableOf<S> {
    type Handle = Pulled;

    fn width(&self) -> usize {
        self.config().width(0)
    }

    fn lookup(&mut self, stream: &Stream, keys: BatchKeys, rows: Output<f32>) -> Result<()> {
        TableOf::lookup(self, stream, Keys::new(keys.on_device, keys.lengths), rows)
    }

    fn pull(&mut self, stream: &Stream, keys: BatchKeys, rows: Output<f32>) -> Result<Pulled> {
        TableOf::pull(self, stream, Keys::new(keys.on_device, keys.lengths), rows)
    }

    fn push(
        &mut self,
        stream: &Stream,
        _: BatchKeys,
        pulled: Pulled,
        gradients: Input<f32>,
    ) -> Result<()> {
        self.apply(stream, Push::new().pulled(pulled, gradients).batch_size(SUMMED_LOSS))
    }
}
