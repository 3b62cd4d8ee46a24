//! The factorization machine's step, wherever its rows come from.

use super::buffers::make_room;
use super::coverage::Coverage;
use super::keys::{KeyBuffers, StepKeys};
use super::launch::{Mode, Samples, count_unseen};
use crate::cluster::Cluster;
use crate::data::Batch;
use crate::embedding::{Keys, Pulled, Push, TableConfig, TableOf, Trainable};
use crate::{Buffer, Input, Output, Result, Stream};

/// The batch size of a push. The gradients are those of the summed loss, so there is no mean to undo.
pub(super) const SUMMED_LOSS: usize = 1;

/// The stream and the buffers of a step.
pub(super) struct Step {
    stream: Stream,
    keys: KeyBuffers,
    samples: Samples,
    /// The pulled rows, which training turns into their gradients.
    rows: Buffer<f32>,
    /// The keys that were predicted, and those of them that were unseen.
    coverage: Buffer<u64>,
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

    fn config(&self) -> &TableConfig;
    fn lookup(&mut self, stream: &Stream, keys: StepKeys, rows: Output<f32>) -> Result<()>;
    fn pull(&mut self, stream: &Stream, keys: StepKeys, rows: Output<f32>) -> Result<Self::Handle>;
    fn push(
        &mut self,
        stream: &Stream,
        keys: StepKeys,
        handle: Self::Handle,
        gradients: Input<f32>,
    ) -> Result<()>;
}

impl Step {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            stream: stream.clone(),
            keys: KeyBuffers::new(stream)?,
            samples: Samples::new(stream)?,
            rows: Buffer::zeroed(stream, 0)?,
            coverage: Buffer::zeroed(stream, 2)?,
        })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Starts to count the coverage anew.
    pub fn reset_coverage(&mut self) -> Result<()> {
        self.coverage.copy_from(&self.stream, &[0; 2])
    }

    /// Waits for the coverage of all ranks' predictions since the last reset. It is collective.
    pub fn coverage(&self, cluster: Option<&Cluster>) -> Result<Coverage> {
        let mut counts = self.coverage.to_vec(&self.stream)?;
        cluster.map_or(Ok(()), |cluster| cluster.sum(&mut counts))?;
        Ok(Coverage { keys: counts[0], unseen: counts[1] })
    }

    /// Predicts `batch`, and in training then learns from it. Keys that a host tier has `admitted`
    /// take the place of its own.
    pub fn run(
        &mut self,
        weights: &mut impl Weights,
        batch: &Batch,
        admitted: Option<&[u64]>,
        mode: Mode,
    ) -> Result<Prediction<'_>> {
        let Self { stream, keys, samples, rows, coverage } = self;
        samples.load(stream, batch)?;
        let (keys, width) = (keys.load(stream, batch, admitted)?, weights.config().width(0));
        let values = keys.all.len() * width;
        make_room(stream, rows, values)?;

        let handle = match mode {
            Mode::Train => Some(weights.pull(stream, keys, rows.slice_mut(0..values)?)?),
            Mode::Predict => {
                weights.lookup(stream, keys, rows.slice_mut(0..values)?)?;
                count_unseen(stream, keys.of_batch, (rows, width), coverage).map(|()| None)?
            }
        };
        samples.compute(stream, rows, weights.config(), mode)?;
        if let Some(handle) = handle {
            weights.push(stream, keys, handle, rows.slice(0..values)?)?;
        }
        Ok(Prediction { logits: samples.logits()?, labels: samples.labels()? })
    }
}

impl<S: Trainable> Weights for TableOf<S> {
    type Handle = Pulled;

    fn config(&self) -> &TableConfig {
        TableOf::config(self)
    }

    fn lookup(&mut self, stream: &Stream, keys: StepKeys, rows: Output<f32>) -> Result<()> {
        TableOf::lookup(self, stream, Keys::new(keys.all, keys.lengths), rows)
    }

    fn pull(&mut self, stream: &Stream, keys: StepKeys, rows: Output<f32>) -> Result<Pulled> {
        TableOf::pull(self, stream, Keys::new(keys.all, keys.lengths), rows)
    }

    fn push(
        &mut self,
        stream: &Stream,
        _: StepKeys,
        pulled: Pulled,
        gradients: Input<f32>,
    ) -> Result<()> {
        self.apply(stream, Push::new().pulled(pulled, gradients).batch_size(SUMMED_LOSS))
    }
}
