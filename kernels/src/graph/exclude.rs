//! Turns a list of excluded edges into a [`Mask`] for each node that has one of them.
//!
//! After [`ListExcluded`] come up to two rounds of [`ClaimExcluded`] and [`MarkKept`], by edge id and
//! by neighbour, with a sum of [`LayOutMasks`] within the first and one of [`CountKept`] at the end.
//! Only those nodes' edges are read, spread evenly over the device.

use bytemuck::{Pod, Zeroable};

use super::adjacency::Adjacency;
use super::dictionary::Dictionary;
use super::mask::{Mask, MaskWord};
use super::sum::{Sum, Terms};
use super::{NO_SET, NONE};
use crate::first::FirstSet;
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Steps, Warp, entry, field};

/// The edge of a vertex that has some id, or all that lead to one neighbour. If both are given, the
/// neighbour counts only if no edge to it has that id.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ExcludedEdge {
    vertex: u32,
    /// [`NONE`] if it is not given.
    neighbor: u32,
    id: u64,
    /// 1 if the id is given.
    has_id: u64,
}

/// Finds the vertices of excluded edges. One with an unknown node matches no edge.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListExcluded {
    /// The ids of the edges' nodes, and those of their neighbours.
    pub dictionaries: [Dictionary; 2],
    /// `len` ids.
    pub nodes: Ptr<u64>,
    /// If given, `len` ids.
    pub neighbors: Ptr<u64>,
    /// If given, `len` edge ids.
    pub edge_ids: Ptr<u64>,
    /// Receives `len` edges.
    pub list: Ptr<ExcludedEdge>,
    /// The number of edges.
    pub len: u32,
}

impl Kernel for ListExcluded {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len`.
            unsafe {
                let vertex = self.dictionaries[0].find(self.nodes.read(at));
                let mut own = ExcludedEdge { vertex, neighbor: NONE, id: 0, has_id: 0 };
                if !self.neighbors.is_null() {
                    own.neighbor = self.dictionaries[1].find(self.neighbors.read(at));
                }
                if !self.edge_ids.is_null() {
                    (own.id, own.has_id) = (self.edge_ids.read(at), 1);
                }
                self.list.write(at, own);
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

/// Enters the excluded edges that count in one round into that round's vacant set, and all into the
/// set of nodes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ClaimExcluded {
    /// The list and the set of nodes.
    pub masks: Masks,
    /// The positions of the list by vertex and edge id.
    pub ids: FirstSet,
    /// The positions by vertex and neighbour.
    pub pairs: FirstSet,
    /// Given if there is a round by id. A zero for each position, which that round raises to one more
    /// than the neighbour of the edge that it finds.
    pub found: Ptr<u32>,
    /// Whether this is that round.
    pub by_id: bool,
}

impl ClaimExcluded {
    /// The hash of a vertex's edge id or neighbour, and the test for a position that has it.
    #[inline(always)]
    unsafe fn search(&self, by_id: bool, vertex: u32, key: u64) -> (u64, impl Fn(u32) -> bool) {
        let list = self.masks.list;
        (splitmix64(splitmix64(key) ^ u64::from(vertex)), move |at| {
            // SAFETY: the caller's set holds positions of the list.
            let own = unsafe { list.read(at) };
            own.vertex == vertex && key == if by_id { own.id } else { own.neighbor.into() }
        })
    }

    /// Whether the round by id has found this edge, leading to its neighbour.
    #[inline(always)]
    unsafe fn was_found(&self, own: ExcludedEdge) -> bool {
        // SAFETY: that round has claimed every edge that has an id.
        unsafe {
            let (hash, same) = self.search(true, own.vertex, own.id);
            own.has_id != 0
                && !self.found.is_null()
                && self.found.read(self.ids.find(hash, same)) == own.neighbor + 1
        }
    }
}

impl Kernel for ClaimExcluded {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Masks { list, nodes, len, .. } = self.masks;
        for at in warp.items(len) {
            // SAFETY: the sets hold only positions below `len`.
            unsafe {
                let own = list.read(at);
                let same_node = |other| list.read(other).vertex == own.vertex;
                nodes.claim(splitmix64(own.vertex.into()), at, same_node);
                if self.by_id && own.has_id != 0 {
                    let (hash, same) = self.search(true, own.vertex, own.id);
                    self.ids.claim(hash, at, same);
                } else if !self.by_id && own.neighbor != NONE && !self.was_found(own) {
                    let (hash, same) = self.search(false, own.vertex, own.neighbor.into());
                    self.pairs.claim(hash, at, same);
                }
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

/// Clears the bits of the edges that one round excludes. A warp owns a word.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MarkKept {
    /// The round, whose masks are laid out.
    pub claimed: ClaimExcluded,
    /// The graph that they were laid out for. For a round by id, it has edge ids.
    pub adjacency: Adjacency,
}

impl MarkKept {
    #[inline(always)]
    unsafe fn stays(&self, vertex: u32, edge: u64) -> bool {
        let Self { claimed, adjacency } = self;
        // SAFETY: the caller's edge exists, and each position of the list has a word in `found`.
        unsafe {
            if !claimed.by_id {
                let (hash, same) = claimed.search(false, vertex, adjacency.neighbors.read(edge));
                return claimed.pairs.find(hash, same) == NONE;
            }
            let (hash, same) = claimed.search(true, vertex, adjacency.edge_ids.read(edge));
            let at = claimed.ids.find(hash, same);
            if at != NONE {
                claimed.found.at(at).fetch_max(adjacency.neighbors.read(edge) as u32 + 1);
            }
            at == NONE
        }
    }
}

impl Kernel for MarkKept {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { claimed: ClaimExcluded { masks, found, by_id, .. }, adjacency } = self;
        let is_second_round = !by_id && !found.is_null();
        // SAFETY: each word belongs to a position, and only edges below the degree are read.
        unsafe {
            for word in warp.tasks(masks.word_count()) {
                let at = warp.partition_point(masks.len, |at| masks.starts.read(at + 1) <= word);
                let (vertex, first) =
                    (masks.list.read(at).vertex, 32 * (word - masks.starts.read(at)));
                let (begin, degree) = adjacency.edges_of(vertex.into());
                let (bits, mut kept) = (field!(masks.words.at(word), kept), 0);
                for bit in Steps::new(0, 32, W::LANES) {
                    let pick = first + bit + warp.lane();
                    kept |= warp
                        .ballot(pick < degree && self.stays(vertex, begin + u64::from(pick)))
                        << bit;
                }
                if warp.lane() == 0 {
                    bits.set(if is_second_round { kept & bits.get() } else { kept });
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
