//! Random walks.

use super::NONE;
use super::adjacency::Adjacency;
use super::column::Column;
use super::mask::Mask;
use super::rows::hop_random;
use super::uniform::any_of;
use super::weighted::WeightedRow;
use crate::hash::Random;
use crate::{Entry, Kernel, Ptr, Warp, entry};

/// Walks that are under way.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Paths {
    /// Each walker's vertex, or [`NONE`].
    pub walkers: Ptr<u32>,
    /// `len` rows of `width` ids.
    pub ids: Ptr<u64>,
    /// The number of nodes in each path so far.
    pub lengths: Ptr<u32>,
    /// The number of walkers.
    pub len: u32,
    /// The nodes in a full path.
    pub width: u32,
}

impl Paths {
    /// Writes the id of `vertex` into a column of walker `at`, or 0 if its walk has ended.
    #[inline(always)]
    unsafe fn put(&self, at: u32, column: u32, vertex: u32, ids: Column) {
        // SAFETY: the caller's walker and column exist, and a vertex has an id.
        unsafe {
            self.ids
                .write(at * self.width + column, if vertex == NONE { 0 } else { ids.read(vertex) })
        }
    }
}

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
    /// The walks.
    pub paths: Paths,
    /// The column to write.
    pub column: u32,
}

impl Kernel for Advance {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { starts, sampled, ids, paths, column } = *self;
        for at in warp.items(paths.len) {
            // SAFETY: `at < len` and `column < width`.
            unsafe {
                if column == 0 {
                    paths.ids.write(at * paths.width, sampled.read(at));
                    paths.lengths.write(at, 1);
                    continue;
                }
                let mut vertex = NONE;
                if starts.read(at) < starts.read(at + 1) {
                    vertex = sampled.read(starts.read(at)) as u32;
                    paths.lengths.write(at, column + 1);
                }
                paths.walkers.write(at, vertex);
                paths.put(at, column, vertex, ids);
            }
        }
    }
}

/// Takes several steps over one edge type, with the draws that a sample of one edge would make at
/// each. A lane owns a walker.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Walk<const WEIGHTED: bool> {
    /// A valid graph, which has running totals if the walk is `WEIGHTED`.
    pub adjacency: Adjacency,
    /// The id of each neighbour.
    pub ids: Column,
    /// The walks.
    pub paths: Paths,
    /// The call's random numbers.
    pub random: Random,
    /// The number of the edge type.
    pub edge_type: u64,
    /// The first step, from 0.
    pub first: u32,
    /// The step after the last, which is below the paths' width.
    pub end: u32,
    /// Whether a walker takes its node's last edge, and draws nothing.
    pub latest: bool,
}

impl<const WEIGHTED: bool> Walk<WEIGHTED> {
    #[inline(always)]
    unsafe fn neighbor(&self, vertex: u32, random: Random) -> u32 {
        // SAFETY: each pick is an edge of the row.
        unsafe {
            let (begin, degree) = self.adjacency.edges_of(vertex.into());
            if degree == 0 {
                return NONE;
            }
            let mut pick = if self.latest { degree - 1 } else { any_of(random, degree, 0) };
            if WEIGHTED {
                let row = WeightedRow::new(&self.adjacency, begin, degree, Mask::ALL);
                if row.is_weightless() {
                    return NONE;
                }
                pick = row.draw(random, 0);
            }
            self.adjacency.neighbors.read(begin + u64::from(pick)) as u32
        }
    }
}

impl<const WEIGHTED: bool> Kernel for Walk<WEIGHTED>
where
    Self: Entry,
{
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let paths = &self.paths;
        for at in warp.items(paths.len) {
            // SAFETY: `at < len`, and each step has a column.
            unsafe {
                let (mut vertex, mut length) = (paths.walkers.read(at), paths.lengths.read(at));
                for step in self.first..self.end {
                    let random = hop_random(self.random, step.into(), self.edge_type);
                    vertex = self.neighbor(vertex, random.branch(at.into()));
                    length += u32::from(vertex != NONE);
                    paths.put(at, step + 1, vertex, self.ids);
                }
                paths.walkers.write(at, vertex);
                paths.lengths.write(at, length);
            }
        }
    }
}

entry!(walk: graph_advance => Advance, graph_walk => Walk<false>, graph_walk_by_weight => Walk<true>);
