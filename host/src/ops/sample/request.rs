//! What a hop asks for, and what that can yield from edges of which only bounds are known.

use bytemuck::{Pod, Zeroable};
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
    /// One of the three below.
    pub method: u16,
    /// 1 if the edges' ids are wanted, and otherwise 0.
    pub edge_ids: u8,
    /// 1 if the CPU is not to sample what the device lacks, and otherwise 0.
    pub device_only: u8,
}

impl HopRequest {
    pub const UNIFORM: u16 = 0;
    pub const WITH_REPLACEMENT: u16 = 1;
    pub const WEIGHTED: u16 = 2;

    pub(super) fn replaces(self) -> bool {
        self.method == Self::WITH_REPLACEMENT
    }

    pub(super) fn is_weighted(self) -> bool {
        self.method == Self::WEIGHTED
    }

    pub(super) fn random(self) -> Random {
        Random::new(self.seed).branch(self.hop).branch(self.edge_type as u64)
    }
}

/// What is known about all the edges of one type, wherever they lie.
#[derive(Clone, Copy)]
pub struct EdgeBounds {
    /// No vertex has more edges.
    pub max_degree: u32,
    /// No set of distinct vertices has more edges.
    pub max_edges: u64,
    pub has_weights: bool,
    /// Whether every weight is known to be positive and finite.
    pub all_eligible: bool,
    pub has_edge_ids: bool,
}

impl EdgeBounds {
    /// Fails if the request needs an array that these edges lack.
    pub fn check(self, request: HopRequest) -> Result<()> {
        let lacking = if request.is_weighted() && !self.has_weights {
            "weights"
        } else if request.edge_ids != 0 && !self.has_edge_ids {
            "edge ids"
        } else {
            return Ok(());
        };
        Err(Error::invalid("sampling", format!("edge type {} has no {lacking}", request.edge_type)))
    }

    /// The most edges that one row gets.
    pub(super) fn per_row(self, request: HopRequest) -> u32 {
        if request.replaces() { request.fanout } else { request.fanout.min(self.max_degree) }
    }

    /// The most edges that `rows` distinct vertices get.
    pub fn of_distinct(self, rows: usize, request: HopRequest) -> u64 {
        let edges = rows as u64 * u64::from(self.per_row(request));
        if request.replaces() { edges } else { edges.min(self.max_edges) }
    }
}
