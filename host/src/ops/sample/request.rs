//! What a hop asks for, and what that can yield from edges of which only bounds are known.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use warpstore_kernels::graph::rows::hop_random;
use warpstore_kernels::hash::Random;

use crate::{Error, Result};

/// What to draw in one hop over one edge type. Shards receive these bytes, and any bytes are valid.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HopRequest {
    pub seed: u64,
    pub hop: u64,
    pub edge_type: usize,
    /// The most edges for a row.
    pub fanout: u32,
    /// One of those below.
    pub method: u8,
    /// 1 if the edges' ids are wanted, and otherwise 0.
    pub edge_ids: u8,
    /// Likewise for their times.
    pub times: u8,
    /// 1 if the edges in host memory are to be left out, and otherwise 0.
    pub device_only: u8,
}

impl HopRequest {
    pub const UNIFORM: u8 = 0;
    pub const WITH_REPLACEMENT: u8 = 1;
    pub const WEIGHTED: u8 = 2;
    pub const WEIGHTED_WITH_REPLACEMENT: u8 = 3;
    pub const LATEST: u8 = 4;
    pub const NEGATIVES: u8 = 5;
    pub const NEGATIVES_BY_DEGREE: u8 = 6;

    pub(super) fn replaces(self) -> bool {
        matches!(self.method, Self::WITH_REPLACEMENT | Self::WEIGHTED_WITH_REPLACEMENT)
            || self.is_negative()
    }

    pub(super) fn is_weighted(self) -> bool {
        matches!(self.method, Self::WEIGHTED | Self::WEIGHTED_WITH_REPLACEMENT)
    }

    pub(super) fn is_negative(self) -> bool {
        matches!(self.method, Self::NEGATIVES | Self::NEGATIVES_BY_DEGREE)
    }

    pub(super) fn random(self) -> Random {
        hop_random(Random::new(self.seed), self.hop, self.edge_type as u64)
    }
}

/// What is known about all the edges of one type, wherever they lie.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct EdgeBounds {
    /// No vertex has more edges.
    pub max_degree: u32,
    /// No set of distinct vertices has more edges.
    pub max_edges: u64,
    pub has_weights: bool,
    /// Whether every weight is known to be positive and finite.
    pub all_eligible: bool,
    pub has_edge_ids: bool,
    pub has_times: bool,
    /// Of the edges as pairs of vertices.
    pub pairs: Digest,
}

/// The sum of a hash of each edge, and the same sum for the edges turned round.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Digest(pub(super) [u64; 2]);

impl Digest {
    /// Whether the edges of `other` are exactly these, turned round.
    pub fn is_mirror_of(self, other: Self) -> bool {
        self.0[0] == other.0[1]
    }

    pub(super) fn add(self, other: Self) -> Self {
        Self([0, 1].map(|at| self.0[at].wrapping_add(other.0[at])))
    }
}

impl EdgeBounds {
    /// Fails if the request needs an array that these edges lack.
    pub fn check(self, request: HopRequest) -> Result<()> {
        let lacking = if request.is_weighted() && !self.has_weights {
            "weights"
        } else if request.edge_ids != 0 && !self.has_edge_ids {
            "edge ids"
        } else if (request.method == HopRequest::LATEST || request.times != 0) && !self.has_times {
            "times"
        } else {
            return Ok(());
        };
        Err(Error::invalid("sampling", format!("edge type {} has no {lacking}", request.edge_type)))
    }

    /// The bounds of these edges together with those of other vertices, which have the same arrays.
    pub fn join(self, other: Self) -> Self {
        Self {
            max_degree: self.max_degree.max(other.max_degree),
            max_edges: self.max_edges.saturating_add(other.max_edges),
            all_eligible: self.all_eligible && other.all_eligible,
            pairs: self.pairs.add(other.pairs),
            ..self
        }
    }

    /// The most edges that one row gets.
    pub(super) fn per_row(self, request: HopRequest) -> u32 {
        if request.replaces() { request.fanout } else { request.fanout.min(self.max_degree) }
    }

    /// The most edges that this many rows get, if their vertices `are_distinct` or not.
    pub fn of_rows(self, rows: usize, are_distinct: bool, request: HopRequest) -> u64 {
        let edges = rows as u64 * u64::from(self.per_row(request));
        if are_distinct && !request.replaces() { edges.min(self.max_edges) } else { edges }
    }
}
