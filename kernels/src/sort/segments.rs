//! The ranges that a sort orders, and their tiles.

use bytemuck::{Pod, Zeroable};

use crate::{Ptr, Warp};

/// A range that is sorted by itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    /// Its first index.
    pub start: u32,
    /// Its length, below 2^30.
    pub len: u32,
}

/// The segments of a sort. The first starts at 0, and each of the others where the one before ends.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Segments {
    /// The first segment.
    pub first: Ptr<Segment>,
    /// Bytes from one segment to the next, so that they can be parts of larger records.
    pub stride: u32,
    /// At least one.
    pub len: u32,
}

/// Consecutive indices of one segment.
#[derive(Clone, Copy)]
pub struct Tile {
    /// The number of its segment.
    pub segment_index: u32,
    /// Its segment.
    pub segment: Segment,
    /// The number of its segment's first tile.
    pub first_tile: u32,
    /// Its first index.
    pub start: u32,
    /// Its length, which may be zero.
    pub len: u32,
}

impl Segments {
    /// Segment number `index`.
    #[inline(always)]
    pub unsafe fn get(self, index: u32) -> Segment {
        // SAFETY: the caller's segment exists.
        unsafe { self.first.cast::<u8>().at(index * self.stride).cast().get() }
    }

    /// The number of tiles of `size` indices, if the segments have `total` or fewer. Up to one tile
    /// of each segment is empty, and in return the host need not know the segments' lengths.
    pub fn tiles(segments: u32, total: u32, size: u32) -> u32 {
        total / size + segments
    }

    /// Locates tile number `tile`. The whole warp calls it.
    #[inline(always)]
    pub unsafe fn tile<const SIZE: u32>(self, warp: impl Warp, tile: u32) -> Tile {
        // SAFETY: the first segment starts at tile 0, so the search ends after it.
        unsafe {
            let starts = |index: u32| self.get(index).start / SIZE + index <= tile;
            let segment_index = warp.partition_point(self.len, starts) - 1;
            let segment = self.get(segment_index);
            let first_tile = segment.start / SIZE + segment_index;
            let skipped = ((tile - first_tile) * SIZE).min(segment.len);
            let (start, len) = (segment.start + skipped, (segment.len - skipped).min(SIZE));
            Tile { segment_index, segment, first_tile, start, len }
        }
    }
}

/// Keys, and the index that each had before the sort.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pairs {
    /// The keys.
    pub keys: Ptr<u32>,
    /// Their origins. Null means that nothing has moved.
    pub origins: Ptr<u32>,
}

impl Pairs {
    /// The origin of the key at `index`.
    #[inline(always)]
    pub unsafe fn origin(self, index: u32) -> u32 {
        // SAFETY: the caller's key exists.
        if self.origins.is_null() { index } else { unsafe { self.origins.read(index) } }
    }
}
