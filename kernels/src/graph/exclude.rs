//! Drops given edges from a sample.

use super::NONE;
use super::column::{Column, Len};
use super::dictionary::Dictionary;
use super::label::Marks;
use super::sum::{Sum, Terms};
use crate::first::FirstSet;
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Warp, entry};

/// A set of edges.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EdgeSet {
    /// Each edge as a pair of vertices.
    pub pairs: Ptr<u64>,
    /// The positions of `pairs`.
    pub set: FirstSet,
}

#[inline(always)]
fn pair(vertex: u32, neighbor: u32) -> u64 {
    u64::from(vertex) << 32 | u64::from(neighbor)
}

/// Turns edges between ids into the pairs of an [`EdgeSet`].
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PairUp {
    /// The graph's ids.
    pub dictionary: Dictionary,
    /// `len` ids.
    pub nodes: Ptr<u64>,
    /// `len` ids.
    pub neighbors: Ptr<u64>,
    /// Receives `len` pairs. One with an unknown id matches no edge.
    pub pairs: Ptr<u64>,
    /// The number of edges.
    pub len: u32,
}

impl Kernel for PairUp {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len`.
            unsafe {
                let vertex = self.dictionary.find(self.nodes.read(at));
                self.pairs.write(at, pair(vertex, self.dictionary.find(self.neighbors.read(at))));
            }
        }
    }
}

/// The arrays of a sample.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EdgeArrays {
    /// Each edge's neighbour, as a vertex.
    pub neighbors: Ptr<u32>,
    /// The position of each edge's row.
    pub rows: Ptr<u32>,
    /// Each edge's id, if given.
    pub edge_ids: Column,
}

/// Copies the edges that are not in a set, in their order, and offers each neighbour its position.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Exclude {
    /// The edges to drop.
    pub excluded: EdgeSet,
    /// The vertex at each row position.
    pub vertices: Ptr<u32>,
    /// `len` edges.
    pub from: EdgeArrays,
    /// Room for as many.
    pub to: EdgeArrays,
    /// The number of edges.
    pub len: Len,
    /// Receives the number kept.
    pub kept: Ptr<u32>,
    /// A cell for each vertex.
    pub marks: Marks,
}

impl Terms for Exclude {
    const FLAGS: bool = true;
    type State = bool;

    #[inline(always)]
    unsafe fn count(&self) -> u32 {
        // SAFETY: the host's wrapper gives `len` a live counter, if any.
        unsafe { self.len.get() }
    }

    #[inline(always)]
    unsafe fn key(&self, at: u32) -> u64 {
        // SAFETY: the sum keeps `at` below the count of edges, whose rows index `vertices`.
        unsafe { pair(self.vertices.read(self.from.rows.read(at)), self.from.neighbors.read(at)) }
    }

    #[inline(always)]
    unsafe fn term(&self, _at: u32, pair: u64) -> (u32, bool) {
        let EdgeSet { pairs, set } = self.excluded;
        // SAFETY: the set holds positions of `pairs`.
        let stays =
            unsafe { set.find(splitmix64(pair), |other| pairs.read(other) == pair) } == NONE;
        (stays.into(), stays)
    }

    #[inline(always)]
    unsafe fn emit(&self, at: u32, position: u32, stays: bool) {
        if !stays {
            return;
        }
        // SAFETY: `position <= at`.
        unsafe {
            let neighbor = self.from.neighbors.read(at);
            self.marks.offer(neighbor, position);
            self.to.neighbors.write(position, neighbor);
            self.to.rows.write(position, self.from.rows.read(at));
            self.to.edge_ids.write(position, self.from.edge_ids.read(at));
        }
    }

    #[inline(always)]
    unsafe fn finish(&self, total: u32) {
        // SAFETY: the host's wrapper gives `kept` a word, and the sum finishes once.
        unsafe { self.kept.set(total) }
    }
}

entry!(exclude: graph_pair_up => PairUp, graph_exclude => Sum<Exclude>);
