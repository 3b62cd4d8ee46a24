//! The iterator over one epoch.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

use super::graph::Sampler;
use super::loaded::{Gather, Loaded, Sample};
use super::order::Order;
use super::prefetch::Prefetch;
use crate::graph::options::Sampling;
use crate::{Error, Result, Stream};

/// Samples for the seeds at some positions.
pub(super) type Draw<B> =
    dyn Fn(&dyn Sampler, &Stream, &[usize], Sampling) -> Result<B> + Send + Sync;

/// All that the batches of one epoch are made from.
pub(super) struct Plan<B> {
    pub graph: Arc<dyn Sampler>,
    pub draw: Arc<Draw<B>>,
    pub gathers: Vec<Gather>,
    pub order: Order,
    /// The batches that this rank has seeds for.
    pub count: usize,
}

impl<B: Sample> Plan<B> {
    fn load(&self, stream: &Stream, number: usize) -> Result<Loaded<B>> {
        let (positions, sampling) = (self.order.positions(number), self.order.sampling(number));
        let sample = (self.draw)(&*self.graph, stream, positions, sampling)?;
        let rows = self.gathers.iter().map(|gather| gather.run(stream, sample.neighborhood()));
        // Other ranks hear of a failed draw by themselves, but not of this.
        let rows = rows.collect::<Result<_>>();
        let rows = rows.inspect_err(|error| self.graph.abandon(&error.to_string()))?;
        Ok(Loaded { sample, positions: positions.to_vec(), sampling, rows })
    }
}

/// The batches of one epoch of a [`Loader`](super::Loader). It ends after an error.
///
/// Dropping it early stops the loader's thread, and waits for the batch that this is at.
#[must_use]
pub struct Epoch<B> {
    plan: Arc<Plan<B>>,
    caller: Stream,
    /// Absent if batches are made when they are asked for.
    prefetch: Option<Prefetch<Loaded<B>>>,
    /// The number of the next batch, until the epoch has ended.
    next: Option<usize>,
    /// The process that started the epoch.
    process: u32,
}

impl<B: Sample> Epoch<B> {
    /// Prefetches on the stream `own`, if there is one.
    pub(super) fn new(plan: Plan<B>, caller: &Stream, own: Option<&Stream>) -> Self {
        let plan = Arc::new(plan);
        let prefetch = own.and_then(|own| {
            let shared = plan.clone();
            Prefetch::start(own.clone(), plan.count, move |own, number| shared.load(own, number))
                .inspect_err(|error| tracing::warn!(%error, "a loader gets no thread of its own"))
                .ok()
        });
        Self { plan, caller: caller.clone(), prefetch, next: Some(0), process: std::process::id() }
    }

    fn load(&mut self, number: usize) -> Result<Option<Loaded<B>>> {
        if self.is_in_fork() {
            return Err(Error::invalid("epoch", "it was started before this process was forked"));
        }
        if !self.plan.graph.any(number < self.plan.count)? {
            return Ok(None);
        }
        match &mut self.prefetch {
            Some(prefetch) => prefetch.next(&self.caller).map(Some),
            None => self.plan.load(&self.caller, number).map(Some),
        }
    }
}

impl<B> Epoch<B> {
    fn is_in_fork(&self) -> bool {
        self.process != std::process::id()
    }

    fn stop_prefetching(&mut self) {
        let prefetch = self.prefetch.take();
        // A fork has no thread to wait for, and that thread may have held the channels' locks.
        if self.is_in_fork() {
            std::mem::forget(prefetch);
        }
    }
}

impl<B> Drop for Epoch<B> {
    fn drop(&mut self) {
        self.stop_prefetching();
    }
}

impl<B: Sample> Iterator for Epoch<B> {
    type Item = Result<Loaded<B>>;

    fn next(&mut self) -> Option<Self::Item> {
        let number = self.next.take()?;
        let item = self.load(number).transpose();
        match item {
            Some(Ok(_)) => self.next = Some(number + 1),
            _ => self.stop_prefetching(),
        }
        item
    }
}

impl<B: Sample> FusedIterator for Epoch<B> {}

impl<B> fmt::Debug for Epoch<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").field("next", &self.next).finish_non_exhaustive()
    }
}
