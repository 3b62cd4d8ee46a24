//! Random walks, negative samples and degrees.

use super::NONE;
use super::column::Column;
use super::dictionary::Dictionary;
use super::rows::Adjacency;
use crate::hash::{Random, reduce};
use crate::{Kernel, Ptr, Steps, Warp, entry};

/// Moves each walker to the neighbour that was sampled for it, or ends its walk.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Advance {
    /// The `len + 1` starts of a sample with fan-out 1. Absent at step 0.
    pub starts: Ptr<u32>,
    /// The sampled vertices, or at step 0 the ids that the walks start from.
    pub sampled: Column,
    /// The id of each vertex.
    pub ids: Column,
    /// Each walker's vertex, or [`NONE`].
    pub walkers: Ptr<u32>,
    /// `len` rows of `width` ids.
    pub paths: Ptr<u64>,
    /// Receives the number of nodes in each path so far.
    pub lengths: Ptr<u32>,
    /// The number of walkers.
    pub len: u32,
    /// The column to write.
    pub step: u32,
    /// The nodes in a full path.
    pub width: u32,
}

impl Kernel for Advance {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            let cell = self.paths.at(at * self.width + self.step);
            // SAFETY: `at < len` and `step < width`.
            unsafe {
                if self.step == 0 {
                    cell.set(self.sampled.read(at));
                } else if self.starts.read(at) < self.starts.read(at + 1) {
                    let vertex = self.sampled.read(self.starts.read(at));
                    self.walkers.write(at, vertex as u32);
                    cell.set(self.ids.read(vertex));
                } else {
                    self.walkers.write(at, NONE);
                    cell.set(0);
                    continue;
                }
                self.lengths.write(at, self.step + 1);
            }
        }
    }
}

/// Draws, for each node, nodes that are neither itself nor its neighbours. A warp owns a node.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Negatives {
    /// The graph's ids.
    pub dictionary: Dictionary,
    /// A valid graph.
    pub adjacency: Adjacency,
    /// `len` ids.
    pub nodes: Ptr<u64>,
    /// `len` rows of `width` zeros, which receive the ids.
    pub samples: Ptr<u64>,
    /// Receives the number of ids in each row.
    pub counts: Ptr<i32>,
    /// The call's random numbers.
    pub random: Random,
    /// The vertices below this one are drawn from.
    pub candidates: u32,
    /// The number of nodes.
    pub len: u32,
    /// The ids wanted for each.
    pub width: u32,
}

impl Negatives {
    /// A node gives up after this many rejected candidates in a row.
    pub const TRIES: u32 = 256;
}

impl Kernel for Negatives {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.tasks(self.len) {
            // SAFETY: `at < len`, `count < width`, and neighbours are read within their row.
            unsafe {
                let vertex = self.dictionary.find(self.nodes.read(at));
                let (begin, degree) = self.adjacency.edges_of(vertex.into());
                let random = self.random.branch(at.into());
                let (mut count, mut tries) = (0, 0);
                while count < self.width && tries < Self::TRIES && self.candidates > 0 {
                    let bits = random.branch(count.into()).bits(tries);
                    let candidate = reduce(bits, self.candidates.into());
                    let mut rejected = candidate == vertex.into();
                    for pick in Steps::new(warp.lane(), degree, W::LANES) {
                        rejected |=
                            self.adjacency.neighbors.read(begin + u64::from(pick)) == candidate;
                    }
                    if warp.any(rejected) {
                        tries += 1;
                        continue;
                    }
                    if warp.lane() == 0 {
                        self.samples
                            .write(at * self.width + count, self.dictionary.ids.read(candidate));
                    }
                    (count, tries) = (count + 1, 0);
                }
                if warp.lane() == 0 {
                    self.counts.write(at, count as i32);
                }
            }
        }
    }
}

/// Writes each node's degree.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Degrees {
    /// The graph's ids.
    pub dictionary: Dictionary,
    /// A valid graph.
    pub adjacency: Adjacency,
    /// `len` ids.
    pub nodes: Ptr<u64>,
    /// Receives `len` degrees.
    pub degrees: Ptr<u32>,
    /// The number of nodes.
    pub len: u32,
}

impl Kernel for Degrees {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len`.
            unsafe {
                let vertex = self.dictionary.find(self.nodes.read(at));
                self.degrees.write(at, self.adjacency.edges_of(vertex.into()).1);
            }
        }
    }
}

entry!(walk: graph_advance => Advance, graph_negatives => Negatives, graph_degrees => Degrees);
