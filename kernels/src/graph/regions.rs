//! Gives each cut-off a stretch of a large hash set, in proportion to its number of seeds.
//!
//! Nodes with one cut-off are drawn side by side, so their cells then share cache lines.

use bytemuck::{Pod, Zeroable};

use crate::first::FirstSet;
use crate::hash::{reduce, splitmix64};
use crate::{Kernel, Ptr, Warp, entry};

/// One cut-off's share of the seeds, when those with the same cut-off are put together.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Region {
    start: u32,
    len: u32,
}

/// The region of each cut-off. They come in any order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Regions {
    /// The cut-off of each seed.
    pub cutoffs: Ptr<i64>,
    /// The first seed with each cut-off.
    pub set: FirstSet,
    /// For each seed that is such a first one, its region.
    pub regions: Ptr<Region>,
    /// The number of seeds.
    pub len: u32,
    /// The places that a region has for each of its seeds.
    pub places: u32,
}

impl Regions {
    /// The place that `hash` has in the region of `cutoff`. Any cut-off gets one below `len * places`.
    #[inline(always)]
    pub unsafe fn place(&self, cutoff: i64, hash: u64) -> u32 {
        // SAFETY: the set holds seeds, and each of those has a region.
        unsafe {
            let first =
                self.set.find(splitmix64(cutoff as u64), |at| self.cutoffs.read(at) == cutoff);
            let Region { start, len } =
                if first < self.len { self.regions.read(first) } else { Region::zeroed() };
            start * self.places + reduce(hash, (len * self.places).into()) as u32
        }
    }
}

/// Counts the seeds of each cut-off, or, launched again `to_place` them, writes the regions.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FindRegions {
    /// The regions, whose set starts vacant.
    pub regions: Regions,
    /// A count for each cell of the set and one for all, which start as zeros.
    pub counts: Ptr<u32>,
    /// Whether this is the second launch.
    pub to_place: bool,
}

impl Kernel for FindRegions {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Regions { cutoffs, set, regions, len, .. } = self.regions;
        for at in warp.items(len) {
            // SAFETY: the set holds only seeds, and the second launch changes none of its cells.
            unsafe {
                let own = cutoffs.read(at);
                let (cell, _) =
                    set.claim(splitmix64(own as u64), at, |other| cutoffs.read(other) == own);
                if !self.to_place {
                    self.counts.at(cell).fetch_add(1);
                } else if set.cells.read(cell) == at {
                    let len = self.counts.read(cell);
                    regions
                        .write(at, Region { start: self.counts.at(set.len).fetch_add(len), len });
                }
            }
        }
    }
}

entry!(timed: graph_find_regions => FindRegions);
