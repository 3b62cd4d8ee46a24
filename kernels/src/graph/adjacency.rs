//! The edges of one type, in the device's memory or partly in the host's.

use bytemuck::Zeroable;

use super::NONE;
use super::column::Column;
use crate::Ptr;

/// The most edges that one node has.
pub const MAX_DEGREE: u32 = (1 << 30) - 1;

/// Set in the number of an edge that lies in the far arrays.
const FAR: u64 = 1 << 63;

/// A value for each edge, in a near array and a far one.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Split<A> {
    near: A,
    /// The wrapping distance in bytes. A second address would make the GPU copy its arguments to
    /// memory, to choose between them.
    to_far: u64,
}

impl<A: Copy> Split<A> {
    #[inline(always)]
    fn distance(self, edge: u64) -> u64 {
        self.to_far & (edge as i64 >> 63) as u64
    }
}

impl<T> Split<Ptr<T>> {
    /// The arrays at these addresses, either of which may be null.
    pub fn of(near: Ptr<T>, far: Ptr<T>) -> Self {
        Self { near, to_far: far.address().wrapping_sub(near.address()) as u64 }
    }

    /// The same arrays, with their width known at run time.
    pub fn columns(self) -> Split<Column> {
        Split { near: Column::of(self.near), to_far: self.to_far }
    }

    /// Whether there are arrays.
    #[inline(always)]
    pub fn is_given(self) -> bool {
        !self.near.is_null()
    }

    /// The address of an edge's value. Those of its row's later edges follow it.
    #[inline(always)]
    pub fn at(self, edge: u64) -> Ptr<T> {
        self.near.cast::<u8>().at(self.distance(edge)).cast().at(edge & !FAR)
    }
}

impl Split<Column> {
    /// An edge's value, which will not be needed again soon.
    #[inline(always)]
    pub unsafe fn read(self, edge: u64) -> u64 {
        // SAFETY: the caller's edge exists.
        unsafe { self.near.moved(self.distance(edge)).read_once(edge & !FAR) }
    }
}

/// The edges of one type. The near offsets need not be valid.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Adjacency {
    /// `vertices + 1` offsets into the near arrays.
    pub offsets: Column,
    /// If given, as many valid offsets into the far arrays, for the vertices without near edges.
    pub far_offsets: Ptr<u64>,
    /// The neighbours.
    pub neighbors: Split<Column>,
    /// The edges' ids, or none.
    pub edge_ids: Split<Column>,
    /// Their times, which ascend in each row, or none.
    pub times: Split<Ptr<i64>>,
    /// Their weights, or none.
    pub weights: Split<Ptr<f32>>,
    /// If given, each row's running totals of its weights, as integers that add up to about 2^62.
    /// A positive weight adds at least 1.
    pub sums: Split<Ptr<u64>>,
    /// If given, each row's distinct neighbours in ascending order, filled up with [`NONE`].
    pub sorted: Split<Ptr<u32>>,
    /// The number of near edges.
    pub edges: u64,
    /// The number of vertices that have rows, at most 2^30.
    pub vertices: u64,
    /// The number of vertices of the neighbours' type.
    pub targets: u64,
}

impl Adjacency {
    /// The first edge of `vertex` and its degree, which is 0 for an unknown vertex and [`NONE`]
    /// if its offsets are invalid.
    #[inline(always)]
    pub unsafe fn edges_of(&self, vertex: u64) -> (u64, u32) {
        if vertex >= self.vertices {
            return (0, 0);
        }
        // SAFETY: the vertex has two offsets in each list that is given.
        unsafe {
            let (begin, end) = (self.offsets.read(vertex), self.offsets.read(vertex + 1));
            if begin == end && !self.far_offsets.is_null() {
                let begin = self.far_offsets.read(vertex);
                return (FAR | begin, (self.far_offsets.read(vertex + 1) - begin) as u32);
            }
            let degree = end.wrapping_sub(begin);
            let valid = (begin <= end) & (end <= self.edges) & (degree <= MAX_DEGREE.into());
            (begin, if valid { degree as u32 } else { NONE })
        }
    }
}
