//! How to sample.

use crate::error::ensure_len;
use crate::ops::sample::HopRequest;
use crate::{Input, Result};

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
pub enum Method {
    /// Distinct edges, every subset being equally likely.
    #[default]
    Uniform,
    /// Independent uniform draws.
    WithReplacement,
    /// Distinct edges, each next one drawn in proportion to its weight. Never one of weight zero.
    Weighted,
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
    device_only: bool,
}

impl Sampling {
    /// Uniform sampling without replacement.
    pub fn new(seed: u64) -> Self {
        Self { seed, method: Method::Uniform, edge_ids: false, device_only: false }
    }

    /// Chooses neighbours in another way.
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Also returns the id of each sampled edge. The graph must have edge ids.
    pub fn with_edge_ids(self) -> Self {
        Self { edge_ids: true, ..self }
    }

    /// Gives a node that is not on the device no neighbours, instead of sampling it on the CPU.
    pub fn device_only(self) -> Self {
        Self { device_only: true, ..self }
    }

    pub(super) fn wants_edge_ids(self) -> bool {
        self.edge_ids
    }

    pub(super) fn request(self, hop: usize, edge_type: usize, fanout: Fanout) -> HopRequest {
        let method = match (self.method, fanout) {
            (Method::Weighted, _) => HopRequest::WEIGHTED,
            (Method::WithReplacement, Fanout::Count(_)) => HopRequest::WITH_REPLACEMENT,
            (Method::WithReplacement, Fanout::All) | (Method::Uniform, _) => HopRequest::UNIFORM,
        };
        HopRequest {
            seed: self.seed,
            hop: hop as u64,
            edge_type,
            fanout: if let Fanout::Count(count) = fanout { count } else { u32::MAX },
            method,
            edge_ids: self.edge_ids.into(),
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

/// Edges to leave out of a mini-batch, such as those whose existence is being predicted.
///
/// Every edge that makes `neighbors[i]` a neighbour of `nodes[i]` is dropped after sampling, as in
/// DGL, so its node gets fewer neighbours. The opposite direction must be listed too.
#[derive(Clone, Copy)]
pub struct Excluded<'a> {
    /// The edges' type.
    pub edge_type: usize,
    /// The node of each edge.
    pub nodes: Input<'a, u64>,
    /// Its neighbour.
    pub neighbors: Input<'a, u64>,
}
