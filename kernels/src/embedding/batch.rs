//! How the positions of a batch divide into slots, and slots into tiles of work.

use bytemuck::{Pod, Zeroable};

use crate::sort::Segments;
use crate::{Ptr, Steps, Warp, field};

/// Positions in a tile. A tile never spans two slots, so its rows have one shape.
pub const TILE: u32 = 32;

/// What a slot's keys become in the output.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Mode(u32);

impl Mode {
    /// A line for each position.
    pub const SEQUENCE: Self = Self(0);
    /// Nothing: the slot has no key and no bag.
    pub const LEFT_OUT: Self = Self(1);
    /// A line for each bag, with the sum of its rows.
    pub const SUM: Self = Self(2);
    /// A line for each bag, with the mean of its rows.
    pub const MEAN: Self = Self(3);

    /// Whether there is a line for each bag.
    #[inline(always)]
    pub fn is_pooled(self) -> bool {
        self.0 >= Self::SUM.0
    }
}

/// One slot's part of a batch. It starts as a [`Segment`](crate::sort::Segment) does.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    /// Its first position.
    pub start: u32,
    /// Its number of positions.
    pub len: u32,
    /// Where the first line of its output starts, in elements. Gradients are laid out the same way.
    pub offset: u64,
    /// Elements from one line to the next.
    pub stride: u32,
    /// Its number of lines.
    pub lines: u32,
    /// Its key space.
    pub space: u32,
    /// Its mode.
    pub mode: Mode,
    /// The number of its first tile. Tiles beyond a slot's end are skipped.
    pub first_tile: u32,
    /// The bags of all earlier slots.
    pub first_bag: u32,
    /// The new keys that the host has made room for on its account.
    pub offered: u32,
    /// Its positions over its lines, rounded down.
    pub bag_size: u32,
    /// Its pooling tasks.
    pub tasks: Tasks,
}

/// The pooling tasks of a slot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tasks {
    /// Those of all earlier slots.
    pub first: u32,
    /// Their number.
    pub count: u32,
    /// The bags in each.
    pub bags: u32,
    /// The positions that each keeps for the push if the slot's offsets are bad.
    pub share: u32,
}

impl Slot {
    /// Where a line of its output starts.
    #[inline(always)]
    pub fn offset_of(&self, line: u32) -> u64 {
        self.offset + u64::from(line) * u64::from(self.stride)
    }
}

/// The slots of a batch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Batch {
    /// `slot_count` slots, in the order of their positions.
    pub slots: Ptr<Slot>,
    /// Null, or for each slot how many of its first positions hold a key.
    pub filled: Ptr<u32>,
    /// At least one.
    pub slot_count: u32,
    /// The tiles of all slots.
    pub tiles: u32,
    /// The positions of all slots, or more if only the device knows their lengths.
    pub len: u32,
}

/// Up to [`TILE`] positions of one slot.
#[derive(Clone, Copy)]
pub struct Tile {
    /// The slot's number.
    pub slot_index: u32,
    /// The slot.
    pub slot: Slot,
    /// The first position.
    pub start: u32,
    /// The end of the positions.
    pub end: u32,
    /// The end of the slot's positions that hold a key.
    pub filled_end: u32,
}

impl Tile {
    /// The first position of each round in which a warp takes the tile. The GPU needs one.
    #[inline(always)]
    pub fn rounds<W: Warp>(&self) -> impl Iterator<Item = u32> + use<W> {
        let (start, len) = (self.start, if W::LANES == TILE { 1 } else { self.end - self.start });
        Steps::new(0, len, W::LANES).map(move |skipped| start + skipped)
    }

    /// This lane's positions. Lanes finish apart, so the loop cannot hold a collective.
    #[inline(always)]
    pub fn positions<W: Warp>(&self, warp: W) -> Steps {
        Steps::new(self.start + warp.lane(), self.end, W::LANES)
    }

    /// Whether `position` is in the tile and holds a key.
    #[inline(always)]
    pub fn has_key(&self, position: u32) -> bool {
        position < self.end.min(self.filled_end)
    }
}

impl Batch {
    /// Calls `body` with each tile of this warp's share. The whole warp calls it.
    #[inline(always)]
    pub unsafe fn for_each_tile(&self, warp: impl Warp, mut body: impl FnMut(&Tile)) {
        for number in warp.tasks(self.tiles) {
            // SAFETY: the first slot starts at tile 0, so the search ends after it.
            let (slot_index, slot, filled) = unsafe {
                let starts = |slot: u32| field!(self.slots.at(slot), first_tile).get() <= number;
                let index = warp.partition_point(self.slot_count, starts) - 1;
                let slot = self.slots.read(index);
                (
                    index,
                    slot,
                    if self.filled.is_null() { slot.len } else { self.filled.read(index) },
                )
            };
            let start = slot.start + (number - slot.first_tile) * TILE;
            let end = (start + TILE).min(slot.start + slot.len);
            if start < end {
                body(&Tile { slot_index, slot, start, end, filled_end: slot.start + filled });
            }
        }
    }

    /// The slots' positions, as the segments of a sort.
    #[inline(always)]
    pub fn segments(&self) -> Segments {
        Segments {
            first: self.slots.cast(),
            stride: size_of::<Slot>() as u32,
            len: self.slot_count,
        }
    }

    /// The slot of a position.
    #[inline(always)]
    pub unsafe fn slot_of(&self, position: u32) -> Ptr<Slot> {
        // SAFETY: the first slot starts at position 0, so the search ends after it.
        let after = unsafe {
            self.slots.partition_point(self.slot_count, |s| field!(s, start).get() <= position)
        };
        self.slots.at(after - 1)
    }

    /// Whether `position` belongs to the key space of `slot`.
    #[inline(always)]
    pub unsafe fn in_space_of(&self, slot: &Slot, position: u32) -> bool {
        // SAFETY: the position lies in the batch.
        position.wrapping_sub(slot.start) < slot.len
            || unsafe { field!(self.slot_of(position), space).get() == slot.space }
    }
}
