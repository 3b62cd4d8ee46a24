//! Turns a list of excluded edges into a [`Mask`] for each node that has one of them.
//!
//! The launches are [`ListExcluded`], [`ClaimExcluded`], a sum of [`LayOutMasks`], [`MarkKept`] and
//! a sum of [`CountKept`]. Only those nodes' edges are read, spread evenly over the device.

use bytemuck::{Pod, Zeroable};

use super::adjacency::Adjacency;
use super::dictionary::Dictionary;
use super::mask::{Mask, MaskWord};
use super::sum::{Sum, Terms};
use super::{NO_SET, NONE};
use crate::first::FirstSet;
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Steps, Warp, entry, field};

/// The edges of a vertex that lead to one neighbour, or that have one id.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ExcludedEdge {
    vertex: u32,
    /// 1 if the key is an edge id, and 0 if it is the neighbour's vertex.
    is_id: u32,
    key: u64,
}

impl ExcludedEdge {
    #[inline(always)]
    fn hash(self) -> u64 {
        splitmix64(splitmix64(self.key) ^ u64::from(self.vertex))
    }
}

/// Finds the vertices of excluded edges. One with an unknown node matches no edge.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListExcluded {
    /// The ids of the edges' nodes, and those of their neighbours.
    pub dictionaries: [Dictionary; 2],
    /// `len` ids.
    pub nodes: Ptr<u64>,
    /// `len` ids of neighbours, or of edges.
    pub keys: Ptr<u64>,
    /// Receives `len` edges.
    pub list: Ptr<ExcludedEdge>,
    /// The number of edges.
    pub len: u32,
    /// Whether the keys are the ids of edges.
    pub by_id: bool,
}

impl Kernel for ListExcluded {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len`.
            unsafe {
                let (vertex, id) =
                    (self.dictionaries[0].find(self.nodes.read(at)), self.keys.read(at));
                let key = if self.by_id { id } else { self.dictionaries[1].find(id).into() };
                self.list.write(at, ExcludedEdge { vertex, is_id: self.by_id.into(), key });
            }
        }
    }
}

/// The masks of the nodes that have excluded edges.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Masks {
    /// `len` excluded edges.
    pub list: Ptr<ExcludedEdge>,
    /// The first position in the list of each vertex.
    pub nodes: FirstSet,
    /// For each position its first word, and then the number of words. Only a vertex's first
    /// position has any.
    pub starts: Ptr<u32>,
    /// The words.
    pub words: Ptr<MaskWord>,
    /// The length of the list.
    pub len: u32,
}

impl Masks {
    /// Nothing is excluded.
    pub const NONE: Self =
        Self { list: Ptr::NULL, nodes: NO_SET, starts: Ptr::NULL, words: Ptr::NULL, len: 0 };

    /// The mask of any vertex.
    #[inline(always)]
    pub unsafe fn of(&self, vertex: u32) -> Mask {
        // SAFETY: each position has a start and an end.
        unsafe {
            match self.first_position(vertex) {
                NONE => Mask::ALL,
                at => {
                    let start = self.starts.read(at);
                    Mask { words: self.words.at(start), len: self.starts.read(at + 1) - start }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn first_position(&self, vertex: u32) -> u32 {
        // SAFETY: the set holds positions of the list.
        unsafe {
            self.nodes.find(splitmix64(vertex.into()), |at| self.list.read(at).vertex == vertex)
        }
    }

    #[inline(always)]
    unsafe fn word_count(&self) -> u32 {
        // SAFETY: the total follows the starts.
        unsafe { self.starts.read(self.len) }
    }
}

/// Enters each excluded edge into two vacant sets: that of the nodes, and one of the edges.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ClaimExcluded {
    /// The list and the set of nodes.
    pub masks: Masks,
    /// The set of edges.
    pub edges: FirstSet,
}

impl Kernel for ClaimExcluded {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Masks { list, nodes, len, .. } = self.masks;
        for at in warp.items(len) {
            // SAFETY: both sets hold only positions below `len`.
            unsafe {
                let own = list.read(at);
                let same_node = |other| list.read(other).vertex == own.vertex;
                nodes.claim(splitmix64(own.vertex.into()), at, same_node);
                self.edges.claim(own.hash(), at, |other| list.read(other) == own);
            }
        }
    }
}

/// Writes the masks' starts.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LayOutMasks {
    /// The masks, whose nodes are claimed.
    pub masks: Masks,
    /// A valid graph.
    pub adjacency: Adjacency,
}

impl Terms for LayOutMasks {
    const FLAGS: bool = false;
    const EACH: u32 = 1;
    type State = ();

    #[inline(always)]
    unsafe fn count(&self) -> u32 {
        self.masks.len
    }

    #[inline(always)]
    unsafe fn key(&self, at: u32) -> u64 {
        // SAFETY: the sum keeps `at` within the list.
        unsafe { self.masks.list.read(at).vertex.into() }
    }

    #[inline(always)]
    unsafe fn term(&self, at: u32, vertex: u64) -> (u32, ()) {
        // SAFETY: both take any vertex.
        let (first, (_, degree)) =
            unsafe { (self.masks.first_position(vertex as u32), self.adjacency.edges_of(vertex)) };
        (if first == at && degree > 0 { degree / 32 + 1 } else { 0 }, ())
    }

    #[inline(always)]
    unsafe fn emit(&self, at: u32, start: u32, (): ()) {
        // SAFETY: each position has a start.
        unsafe { self.masks.starts.write(at, start) }
    }

    #[inline(always)]
    unsafe fn finish(&self, total: u32) {
        // SAFETY: there is one start more than there are positions.
        unsafe { self.masks.starts.write(self.masks.len, total) }
    }
}

/// Writes the bits of the masks. A warp owns a word.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MarkKept {
    /// The masks, which are laid out, and the set of edges.
    pub claimed: ClaimExcluded,
    /// The graph that they were laid out for.
    pub adjacency: Adjacency,
    /// Whether to look for the edges' ids too, which the graph must then have.
    pub by_id: bool,
}

impl Kernel for MarkKept {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { claimed: ClaimExcluded { masks, edges }, adjacency, by_id } = self;
        // SAFETY: each word belongs to a position, and only edges below the degree are read.
        unsafe {
            for word in warp.tasks(masks.word_count()) {
                let at = warp.partition_point(masks.len, |at| masks.starts.read(at + 1) <= word);
                let (vertex, first) =
                    (masks.list.read(at).vertex, 32 * (word - masks.starts.read(at)));
                let (begin, degree) = adjacency.edges_of(vertex.into());
                let lacks = |is_id, key| {
                    let own = ExcludedEdge { vertex, is_id, key };
                    edges.find(own.hash(), |other| masks.list.read(other) == own) == NONE
                };
                let mut kept = 0;
                for bit in Steps::new(0, 32, W::LANES) {
                    let pick = first + bit + warp.lane();
                    let edge = begin + u64::from(pick);
                    let stays = pick < degree
                        && lacks(0, adjacency.neighbors.read(edge))
                        && (!by_id || lacks(1, adjacency.edge_ids.read(edge)));
                    kept |= warp.ballot(stays) << bit;
                }
                if warp.lane() == 0 {
                    field!(masks.words.at(word), kept).set(kept);
                }
            }
        }
    }
}

/// Writes each word's count of the bits before it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CountKept(pub Masks);

impl Terms for CountKept {
    const FLAGS: bool = false;
    type State = ();

    #[inline(always)]
    unsafe fn count(&self) -> u32 {
        // SAFETY: the masks are laid out.
        unsafe { self.0.word_count() }
    }

    #[inline(always)]
    unsafe fn key(&self, at: u32) -> u64 {
        // SAFETY: the sum keeps `at` below the count of words.
        unsafe { field!(self.0.words.at(at), kept).get().into() }
    }

    #[inline(always)]
    unsafe fn term(&self, _at: u32, kept: u64) -> (u32, ()) {
        (kept.count_ones(), ())
    }

    #[inline(always)]
    unsafe fn emit(&self, at: u32, before: u32, (): ()) {
        // SAFETY: the sum keeps `at` below the count of words.
        unsafe { field!(self.0.words.at(at), before).set(before) }
    }

    #[inline(always)]
    unsafe fn finish(&self, _total: u32) {}
}

entry!(exclude:
    graph_list_excluded => ListExcluded,
    graph_claim_excluded => ClaimExcluded,
    graph_lay_out_masks => Sum<LayOutMasks>,
    graph_mark_kept => MarkKept,
    graph_count_kept => Sum<CountKept>,
);
