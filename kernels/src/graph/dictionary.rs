//! From node ids to vertices and back.

use super::column::{Column, Len};
use super::label::Marks;
use super::{NO_SET, NONE};
use crate::first::FirstSet;
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Warp, entry};

/// A graph's node ids.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dictionary {
    /// The id of each vertex. Absent where every id is its own vertex.
    pub ids: Column,
    /// The positions of `ids`, by the [`splitmix64`] of the id.
    pub set: FirstSet,
    /// The number of vertices.
    pub len: u32,
}

impl Dictionary {
    /// The dictionary of the ids `0..len`.
    pub fn dense(len: u32) -> Self {
        Self { ids: Column::IDENTITY, set: NO_SET, len }
    }

    /// The vertex of `id`, or [`NONE`].
    #[inline(always)]
    pub unsafe fn find(self, id: u64) -> u32 {
        if !self.ids.is_given() {
            return if id < self.len.into() { id as u32 } else { NONE };
        }
        // SAFETY: the set holds positions of `ids`.
        unsafe { self.set.find(splitmix64(id), |vertex| self.ids.read(vertex) == id) }
    }
}

/// Finds the vertex of each id.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Locate {
    /// The graph's ids.
    pub dictionary: Dictionary,
    /// `len` ids.
    pub ids: Column,
    /// Receives `len` vertices.
    pub vertices: Ptr<u32>,
    /// Without this vacant set an unknown id gets [`NONE`]. With it, it gets a vertex of its own
    /// past the graph's: their number plus its cell.
    pub unknown_ids: FirstSet,
    /// If given, with `unknown_ids`, each vertex is offered its position.
    pub marks: Marks,
    /// The number of ids.
    pub len: u32,
}

impl Kernel for Locate {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len`, and the marks have a cell for every vertex and unknown id.
            unsafe {
                let id = self.ids.read(at);
                let mut vertex = self.dictionary.find(id);
                if vertex == NONE && !self.unknown_ids.cells.is_null() {
                    let same = |other| self.ids.read(other) == id;
                    let (cell, _) = self.unknown_ids.claim(splitmix64(id), at, same);
                    vertex = self.dictionary.len + cell;
                }
                self.marks.offer(vertex, at);
                self.vertices.write(at, vertex);
            }
        }
    }
}

/// Writes the id of each vertex.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WriteIds {
    /// The launch that located the batch's own nodes.
    pub located: Locate,
    /// `len` vertices, of the graph or of unknown ids.
    pub vertices: Ptr<u32>,
    /// If given, their `len` cut-offs.
    pub cutoffs: Ptr<i64>,
    /// Receives `len` ids, from `start` on.
    pub ids: Column,
    /// Receives the cut-offs likewise, if there are any.
    pub to_cutoffs: Ptr<i64>,
    /// The number of vertices.
    pub len: Len,
    /// The ids that are written already.
    pub start: Len,
    /// Receives their new number.
    pub end: Ptr<u32>,
}

impl Kernel for WriteIds {
    const WAVES: u32 = 2;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Locate { dictionary, ids, unknown_ids, .. } = self.located;
        // SAFETY: an unknown id's cell holds a position of the batch.
        unsafe {
            let (start, len) = (self.start.get(), self.len.get());
            if warp.is_first() {
                self.end.set(start + len);
            }
            for at in warp.items(len) {
                let vertex = self.vertices.read(at);
                let id = match vertex.checked_sub(dictionary.len) {
                    None => dictionary.ids.read(vertex),
                    Some(cell) => ids.read(unknown_ids.cells.read(cell)),
                };
                self.ids.write(start + at, id);
                if !self.cutoffs.is_null() {
                    self.to_cutoffs.write(start + at, self.cutoffs.read(at));
                }
            }
        }
    }
}

entry!(nodes: graph_locate => Locate, graph_write_ids => WriteIds);
