//! A loader's settings, which are the same for nodes and for links.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::epoch::{Draw, Epoch, Plan};
use super::graph::Sampler;
use super::loaded::{Gather, Sample};
use super::order::{Batching, Order};
use crate::graph::features::DenseFeatures;
use crate::graph::options::Sampling;
use crate::graph::schema::entry;
use crate::{Error, Result, Stream};

/// Cuts a list of seeds into batches, samples them and gathers their features. It is made as a
/// [`NodeLoader`](super::NodeLoader) or a [`LinkLoader`](super::LinkLoader).
///
/// An epoch has every seed once, in a shuffled order. A thread makes its next two batches on the
/// loader's own stream while the caller trains. `docs/graph-loaders.md` is the manual.
#[must_use]
pub struct Loader<B> {
    graph: Arc<dyn Sampler>,
    draw: Arc<Draw<B>>,
    gathers: Vec<Gather>,
    batching: Batching,
    sampling: Sampling,
    caller: Stream,
    /// The stream that prefetches, if any does.
    own: Option<Stream>,
}

impl<B: Sample> Loader<B> {
    pub(super) fn of_seeds(
        stream: &Stream,
        graph: Arc<dyn Sampler>,
        (seeds, draw): (usize, Arc<Draw<B>>),
        batch_size: usize,
        sampling: Sampling,
    ) -> Result<Self> {
        if batch_size == 0 {
            return Err(Error::invalid("batch size", "it must be at least 1"));
        }
        // Collective calls must keep their order with the caller's own, which a thread's would not.
        let own = graph.rank().is_none().then(|| stream.device().stream()).transpose()?;
        let batching = Batching { seeds, batch_size, shuffles: true, drops_last: false };
        let caller = stream.clone();
        Ok(Self { graph, draw, gathers: Vec::new(), batching, sampling, caller, own })
    }

    /// Also gathers a row of `features` for each of a batch's nodes of one type, which
    /// [`Loaded::rows`](super::Loaded::rows) returns. A type may have several, such as its inputs and
    /// its labels.
    pub fn gather<T: Pod + Send + Sync>(
        mut self,
        node_type: usize,
        features: &Arc<DenseFeatures<T>>,
    ) -> Result<Self> {
        entry("node type", self.graph.types().node_types(), node_type)?;
        features.device().ensure_same(self.caller.device())?;
        self.gathers.push(Gather { node_type, features: features.clone() });
        Ok(self)
    }

    /// Keeps the seeds in the order given, as for evaluation or for training in the order of time.
    pub fn in_order(mut self) -> Self {
        self.batching.shuffles = false;
        self
    }

    /// Leaves out an epoch's last batch if it is not full.
    pub fn drop_last(mut self) -> Self {
        self.batching.drops_last = true;
        self
    }

    /// Makes each batch when it is asked for, in the caller's thread and on the caller's stream. The
    /// batches are the same, and only one takes memory.
    pub fn without_prefetch(self) -> Self {
        Self { own: None, ..self }
    }

    /// The batches that the seeds fill. Among ranks, an epoch has as many as the rank with the most.
    pub fn batch_count(&self) -> usize {
        self.batching.batch_count()
    }

    /// Starts the epoch with this number. Its order and its draws depend only on that number, the seed
    /// of the loader's [`Sampling`] and the rank.
    ///
    /// Among ranks each step of the iterator is collective, and a rank that has run out of seeds gets
    /// empty batches until all have.
    pub fn epoch(&self, number: u64) -> Epoch<B> {
        let plan = Plan {
            graph: self.graph.clone(),
            draw: self.draw.clone(),
            gathers: self.gathers.clone(),
            order: Order::new(self.batching, self.sampling, self.graph.rank().unwrap_or(0), number),
            count: self.batch_count(),
        };
        Epoch::new(plan, &self.caller, self.own.as_ref())
    }
}

impl<B> fmt::Debug for Loader<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Batching { seeds, batch_size, .. } = self.batching;
        write!(f, "Loader({seeds} seeds in batches of {batch_size} on {})", self.caller.device())
    }
}
