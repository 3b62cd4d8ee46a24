//! The factorization machine's step, wherever its rows come from.

use super::buffers::make_room;
use super::coverage::Coverage;
use super::keys::{KeyBuffers, StepKeys};
use super::launch::{Mode, Samples, count_unseen};
use crate::cluster::Cluster;
use crate::data::Batch;
use crate::embedding::{Accessor, Keys, Pulled, Push, Store, TableConfig, TableOf, Trainable};
use crate::{Buffer, Error, Input, Output, Result, Stream};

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

/// Where a step gets its rows.
pub(super) trait Lookups {
    fn config(&self) -> &TableConfig;
    fn lookup(&mut self, stream: &Stream, keys: StepKeys, rows: Output<f32>) -> Result<()>;
}

/// Where a step that trains gets its rows, and where it sends their gradients.
pub(super) trait Weights: Lookups {
    /// What a pull leaves for its push.
    type Handle;

    fn pull(&mut self, stream: &Stream, keys: StepKeys, rows: Output<f32>) -> Result<Self::Handle>;
    fn push(
        &mut self,
        stream: &Stream,
        keys: StepKeys,
        handle: Self::Handle,
        gradients: Input<f32>,
    ) -> Result<()>;
}

pub(super) fn ensure_suits(TableConfig { accessor, spaces, .. }: &TableConfig) -> Result<()> {
    if matches!(accessor, Accessor::Ctr(_)) && spaces.iter().all(|it| it.dim == spaces[0].dim) {
        return Ok(());
    }
    let reason = "a factorization machine needs `ctr` rows that all have one dim";
    Err(Error::Invalid { what: "table", reason: reason.into() })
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
        if mode == Mode::Predict {
            return self.predict(weights, batch);
        }
        let Self { stream, keys, samples, rows, .. } = self;
        samples.load(stream, batch)?;
        let keys = keys.load(stream, batch, admitted)?;
        let values = keys.all.len() * weights.config().width(0);
        make_room(stream, rows, values)?;
        let handle = weights.pull(stream, keys, rows.slice_mut(0..values)?)?;
        samples.compute(stream, rows, weights.config(), mode)?;
        weights.push(stream, keys, handle, rows.slice(0..values)?)?;
        Ok(Prediction { logits: samples.logits()?, labels: samples.labels()? })
    }

    /// Predicts `batch`, and adds its keys to the coverage.
    pub fn predict(&mut self, weights: &mut impl Lookups, batch: &Batch) -> Result<Prediction<'_>> {
        let Self { stream, keys, samples, rows, coverage } = self;
        samples.load(stream, batch)?;
        let (keys, width) = (keys.load(stream, batch, None)?, weights.config().width(0));
        let values = keys.all.len() * width;
        make_room(stream, rows, values)?;
        weights.lookup(stream, keys, rows.slice_mut(0..values)?)?;
        count_unseen(stream, keys.of_batch, (rows, width), coverage)?;
        samples.compute(stream, rows, weights.config(), Mode::Predict)?;
        Ok(Prediction { logits: samples.logits()?, labels: samples.labels()? })
    }
}

impl<S: Store + ?Sized> Lookups for &TableOf<S> {
    fn config(&self) -> &TableConfig {
        TableOf::config(self)
    }

    fn lookup(&mut self, stream: &Stream, keys: StepKeys, rows: Output<f32>) -> Result<()> {
        TableOf::lookup(self, stream, Keys::new(keys.all, keys.lengths), rows)
    }
}

/// A lookup alone would leave the rows of a cached table on the host.
impl<S: Trainable> Lookups for TableOf<S> {
    fn config(&self) -> &TableConfig {
        TableOf::config(self)
    }

    fn lookup(&mut self, stream: &Stream, keys: StepKeys, rows: Output<f32>) -> Result<()> {
        self.prefetch(stream, Keys::new(keys.all, keys.lengths))?;
        Lookups::lookup(&mut &*self, stream, keys, rows)
    }
}

impl<S: Trainable> Weights for TableOf<S> {
    type Handle = Pulled;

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
