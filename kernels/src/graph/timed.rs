//! Labels the nodes of a mini-batch in which a node is a vertex at a cut-off time.
//!
//! Such pairs have no marks of their own, so a hash set gives each a cell. It holds what a
//! [mark](super::label::Marks) would, and [`Number`](super::label::Number) reads it as one.

use super::column::{Column, Len};
use super::label::Resolve;
use crate::first::FirstSet;
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Warp, entry};

/// A list of vertices at cut-offs.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TimedList {
    /// The vertex at each position.
    pub vertices: Ptr<u32>,
    /// The index of each position's cut-off.
    pub rows: Column,
    /// The cut-offs.
    pub cutoffs: Ptr<i64>,
}

impl TimedList {
    #[inline(always)]
    unsafe fn cutoff(&self, at: u32) -> i64 {
        // SAFETY: the caller's position exists, and its row has a cut-off.
        unsafe { self.cutoffs.read(self.rows.read(at)) }
    }

    #[inline(always)]
    unsafe fn has_at(&self, at: u32, vertex: u32, cutoff: i64) -> bool {
        // SAFETY: the caller's position exists.
        unsafe { self.vertices.read(at) == vertex && self.cutoff(at) == cutoff }
    }
}

/// Finds each position's cell, and offers it `floor` plus the position.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ClaimTimed {
    /// Holds the labels so far, and has room for every position.
    pub set: FirstSet,
    /// The node of each label.
    pub nodes: TimedList,
    /// `len` positions.
    pub found: TimedList,
    /// If given, receives `len` cells.
    pub cells: Column,
    /// The number of positions.
    pub len: Len,
    /// More than any label in the set.
    pub floor: u32,
}

impl Kernel for ClaimTimed {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { set, nodes, found, floor, .. } = self;
        // SAFETY: the set holds only labels and offers.
        unsafe {
            for at in warp.items(self.len.get()) {
                let (vertex, cutoff) = (found.vertices.read(at), found.cutoff(at));
                let same = |holder: u32| match holder.checked_sub(*floor) {
                    Some(position) => found.has_at(position, vertex, cutoff),
                    None => nodes.has_at(holder, vertex, cutoff),
                };
                let hash = splitmix64(splitmix64(cutoff as u64) ^ u64::from(vertex));
                self.cells.write(at, set.claim(hash, floor + at, same).0.into());
            }
        }
    }
}

/// As [`Resolve`], and writes the node of each new label.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ResolveTimed {
    /// The labels.
    pub resolve: Resolve,
    /// The number of labels before these positions.
    pub before: Len,
    /// Room for the node of each label.
    pub nodes: TimedList,
    /// The node at each position.
    pub found: TimedList,
}

impl Kernel for ResolveTimed {
    const WAVES: u32 = 2;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { resolve, nodes, found, .. } = self;
        // SAFETY: each label has room. Several positions may write a new one, with the same values,
        // and the cut-offs that are read are those of older labels or of another list.
        unsafe {
            let before = self.before.get();
            for at in warp.items(resolve.len.get()) {
                if let Some(label) = resolve.at(at).filter(|&label| label >= before) {
                    nodes.vertices.at(label).store(found.vertices.read(at));
                    nodes.cutoffs.at(label).cast::<u64>().store(found.cutoff(at) as u64);
                }
            }
        }
    }
}

entry!(timed: graph_claim_timed => ClaimTimed, graph_resolve_timed => ResolveTimed);
