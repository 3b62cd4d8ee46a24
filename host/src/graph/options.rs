//! How to sample.

use crate::Result;
use crate::error::ensure_len;
use crate::ops::sample::HopRequest;

/// How many neighbours to take for a node. A number converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fanout {
    /// Every neighbour once, in stored order.
    All,
    /// This many. Without replacement, a node that has no more gives all in stored order.
    Count(u32),
}

impl From<u32> for Fanout {
    fn from(count: u32) -> Self {
        Self::Count(count)
    }
}

/// How a node's neighbours are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Distinct edges, every subset being equally likely.
    #[default]
    Uniform,
    /// Independent uniform draws.
    WithReplacement,
    /// Distinct edges, each next one drawn in proportion to its weight. Never one of weight zero.
    Weighted,
    /// Independent draws in proportion to the weights.
    WeightedWithReplacement,
    /// The latest edges, or the latest before the node's cut-off. Nothing is drawn.
    Latest,
}

/// The random state and the options of a sampling call.
///
/// The same graph, arguments and seed give the same result, so a training loop passes a new seed
/// at each step.
///
/// ```
/// use warpstore::graph::{Method, Sampling};
///
/// let step = 7;
/// let sampling = Sampling::new(step).method(Method::Weighted).with_edge_ids();
/// assert_ne!(sampling, Sampling::new(step));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    seed: u64,
    method: Method,
    edge_ids: bool,
    times: bool,
    device_only: bool,
    expands_once: bool,
}

impl Sampling {
    /// Uniform sampling without replacement.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            method: Method::Uniform,
            edge_ids: false,
            times: false,
            device_only: false,
            expands_once: false,
        }
    }

    /// Chooses neighbours in another way.
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Also returns the id of each sampled edge. The graph must have edge ids.
    pub fn with_edge_ids(self) -> Self {
        Self { edge_ids: true, ..self }
    }

    /// Also returns the time of each sampled edge, in a [`TypedBatch`](super::TypedBatch).
    pub fn with_times(self) -> Self {
        Self { times: true, ..self }
    }

    /// The same options with another seed.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Gives a node whose edges lie in host memory no neighbours, instead of reading them there.
    pub fn device_only(self) -> Self {
        Self { device_only: true, ..self }
    }

    /// Makes each hop of a batch sample only for the nodes that the hop before it found first, as PyG
    /// does. The blocks' edges together are then one graph, which every layer of a model takes.
    pub fn expand_once(self) -> Self {
        Self { expands_once: true, ..self }
    }

    pub(super) fn expands_once(self) -> bool {
        self.expands_once
    }

    pub(super) fn random_seed(self) -> u64 {
        self.seed
    }

    pub(super) fn wants_edge_ids(self) -> bool {
        self.edge_ids
    }

    /// What is left of the options for edges without times.
    pub(super) fn without_times(self) -> Self {
        let method = if self.method == Method::Latest { Method::Uniform } else { self.method };
        Self { method, times: false, ..self }
    }

    /// The request of a call that can return times.
    pub(super) fn timed_request(self, hop: usize, edge_type: usize, fanout: Fanout) -> HopRequest {
        HopRequest { times: self.times.into(), ..self.request(hop, edge_type, fanout) }
    }

    pub(super) fn request(self, hop: usize, edge_type: usize, fanout: Fanout) -> HopRequest {
        let method = match (self.method, fanout) {
            (Method::WithReplacement, Fanout::Count(_)) => HopRequest::WITH_REPLACEMENT,
            (Method::WithReplacement, Fanout::All) | (Method::Uniform, _) => HopRequest::UNIFORM,
            (Method::WeightedWithReplacement, Fanout::Count(_)) => {
                HopRequest::WEIGHTED_WITH_REPLACEMENT
            }
            (Method::WeightedWithReplacement, Fanout::All) | (Method::Weighted, _) => {
                HopRequest::WEIGHTED
            }
            (Method::Latest, _) => HopRequest::LATEST,
        };
        HopRequest {
            seed: self.seed,
            hop: hop as u64,
            edge_type,
            fanout: if let Fanout::Count(count) = fanout { count } else { u32::MAX },
            method,
            edge_ids: self.edge_ids.into(),
            times: 0,
            device_only: self.device_only.into(),
        }
    }
}

/// The fan-outs of one hop of a mini-batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop(Fanouts);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Fanouts {
    Same(Fanout),
    PerType(Vec<Fanout>),
}

impl Hop {
    /// The same fan-out for every edge type.
    pub fn new(fanout: impl Into<Fanout>) -> Self {
        Self(Fanouts::Same(fanout.into()))
    }

    /// A fan-out for each edge type, in the graph's order. 0 leaves a type out.
    pub fn per_type(fanouts: impl IntoIterator<Item = impl Into<Fanout>>) -> Self {
        Self(Fanouts::PerType(fanouts.into_iter().map(Into::into).collect()))
    }

    pub(super) fn fanouts(&self, edge_types: usize) -> Result<Vec<Fanout>> {
        match &self.0 {
            Fanouts::Same(fanout) => Ok(vec![*fanout; edge_types]),
            Fanouts::PerType(fanouts) => {
                ensure_len("a hop's list of fan-outs", fanouts.len(), edge_types)?;
                Ok(fanouts.clone())
            }
        }
    }
}

/// The negative samples of a node: independent draws from the nodes of the edge type's neighbour type
/// that are neither itself nor, at any time, its neighbours. A number converts to that many uniform ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Negatives {
    count: u32,
    by_degree: bool,
}

impl Negatives {
    /// `count` draws, in which each such node is equally likely.
    pub fn uniform(count: u32) -> Self {
        Self { count, by_degree: false }
    }

    /// `count` draws, each in proportion to the number of the type's edges that lead to a node.
    pub fn by_degree(count: u32) -> Self {
        Self { count, by_degree: true }
    }

    pub(super) fn request(self, edge_type: usize, sampling: Sampling) -> HopRequest {
        let method =
            if self.by_degree { HopRequest::NEGATIVES_BY_DEGREE } else { HopRequest::NEGATIVES };
        // A hop that no call reaches, so that one seed serves a batch and its negatives.
        HopRequest {
            method,
            ..Sampling::new(sampling.seed).request(usize::MAX, edge_type, self.count.into())
        }
    }
}

impl From<u32> for Negatives {
    fn from(count: u32) -> Self {
        Self::uniform(count)
    }
}
