//! Labels the nodes of a mini-batch in which a node is a vertex at a cut-off time.
//!
//! Such pairs have no marks of their own, so a hash set gives each a cell. It holds what a
//! [mark](super::label::Marks) would, and [`Number`](super::label::Number) reads it as one.

use super::column::{Column, Len};
use super::label::Resolve;
use super::regions::Regions;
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

/// A hash set of nodes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TimedCells {
    /// Has room for every node. Its cells are followed by the buckets'.
    pub set: FirstSet,
    /// If it has seeds, a bucket for each of its places. A node goes to the set only if its bucket is full.
    pub regions: Regions,
}

impl TimedCells {
    /// The cells of a bucket, which are one sector.
    pub const BUCKET: u32 = 8;

    /// As [`FirstSet::claim`]. Returns the cell.
    #[inline(always)]
    unsafe fn claim(
        &self,
        (vertex, cutoff): (u32, i64),
        offer: u32,
        same: impl Fn(u32) -> bool,
    ) -> u32 {
        let hash = splitmix64(splitmix64(cutoff as u64) ^ u64::from(vertex));
        // SAFETY: each place has a bucket. Cells are never vacated, so a full one stays as it is, and
        // all positions of one node end in the same cell.
        unsafe {
            if self.regions.len > 0 {
                let first = self.set.len + Self::BUCKET * self.regions.place(cutoff, hash);
                let bucket = FirstSet { cells: self.set.cells.at(first), len: Self::BUCKET };
                let (at, is_new) = bucket.claim(hash << 32, offer, &same);
                if is_new || same(bucket.cells.at(at).load()) {
                    return first + at;
                }
            }
            self.set.claim(hash, offer, same).0
        }
    }
}

/// Finds each position's cell, and offers it `floor` plus the position.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ClaimTimed {
    /// Holds the labels so far.
    pub set: TimedCells,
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
                self.cells.write(at, set.claim((vertex, cutoff), floor + at, same).into());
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
