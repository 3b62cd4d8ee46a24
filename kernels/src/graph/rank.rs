//! Numbers ids in ascending order.

use super::column::Column;
use super::sum::{Sum, Terms};
use crate::first::{FirstSet, VACANT};
use crate::{Kernel, Ptr, Warp, entry};

/// Gives each occupied cell of an array that is indexed by id the number of those before it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rank {
    /// The cells.
    pub set: FirstSet,
    /// Receives the id of each occupied cell.
    pub ids: Column,
    /// Receives their number.
    pub count: Ptr<u32>,
}

impl Terms for Rank {
    const FLAGS: bool = true;
    type State = bool;

    #[inline(always)]
    unsafe fn count(&self) -> u32 {
        self.set.len
    }

    #[inline(always)]
    unsafe fn key(&self, id: u32) -> u64 {
        // SAFETY: the sum keeps `id` below the number of cells.
        unsafe { self.set.cells.read(id).into() }
    }

    #[inline(always)]
    unsafe fn term(&self, _id: u32, cell: u64) -> (u32, bool) {
        let is_occupied = cell as u32 != VACANT;
        (is_occupied.into(), is_occupied)
    }

    #[inline(always)]
    unsafe fn emit(&self, id: u32, rank: u32, is_occupied: bool) {
        if is_occupied {
            // SAFETY: the cell exists, and there is room for the id of each that is occupied.
            unsafe {
                self.set.cells.write(id, rank);
                self.ids.write(rank, id.into());
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(&self, total: u32) {
        // SAFETY: the host's wrapper gives `count` a word, and the sum finishes once.
        unsafe { self.count.set(total) }
    }
}

/// `places[order[i]] = i`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Invert {
    /// A permutation of `0..len`.
    pub order: Column,
    /// Receives `len` places.
    pub places: Ptr<u32>,
    /// The number of places.
    pub len: u32,
}

impl Kernel for Invert {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len`, and no other element of the permutation is the same.
            unsafe { self.places.write(self.order.read(at), at) };
        }
    }
}

entry!(relabel: graph_rank => Sum<Rank>, graph_invert => Invert);
