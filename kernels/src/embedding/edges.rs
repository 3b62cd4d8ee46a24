//! Lays out a batch whose slots' lengths only the device knows.

use super::batch::{Mode, Slot, TILE};
use super::pooling::plan_tasks;
use super::table::TableView;
use crate::{Kernel, Ptr, Steps, Warp, entry};

/// Finds the edges between slots in the bags' offsets. It is one warp's work.
///
/// An edge that decreases or lies beyond the keys is moved, so the bags beside it fail their check.
/// A sequence with such an edge gets no lines, and so its keys get no rows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FindEdges {
    /// The table.
    pub table: TableView,
    /// `slot_count` slots without a position. Sequences all have the offset of the first.
    pub empty: Ptr<Slot>,
    /// Receives the slots.
    pub slots: Ptr<Slot>,
    /// `bags + 1` offsets.
    pub offsets: Ptr<u32>,
    /// The elements of the output.
    pub elements: u64,
    /// The number of slots.
    pub slot_count: u32,
    /// The bags of all slots.
    pub bags: u32,
    /// The positions that the slots may have.
    pub len: u32,
    /// See [`plan_tasks`].
    pub grain: u32,
    /// Whether no bag gets its keys unless the last ends at `len`.
    pub has_all_keys: bool,
}

impl Kernel for FindEdges {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        if warp.index() > 0 {
            return;
        }
        let (mut edge, mut tasks, mut elements) = (0, 0, 0);
        for base in Steps::new(0, self.slot_count, W::LANES) {
            let index = (base + warp.lane()).min(self.slot_count - 1);
            // SAFETY: the host's wrapper sizes each array as its field says.
            unsafe {
                let mut slot = self.empty.read(index);
                let next = if index + 1 < self.slot_count {
                    self.empty.read(index + 1).first_bag
                } else {
                    self.bags
                };
                let mut end =
                    if next > 0 { self.offsets.read(next).min(self.len).max(edge) } else { 0 };
                let held = self.offsets.read(self.bags);
                if self.has_all_keys & (held != self.len) {
                    // Any bag with keys then fails its check or, if there is none, the last does.
                    end = if (held == 0) & (next == self.bags) { self.len } else { 0 };
                }
                let mut distance = 1;
                while distance < W::LANES {
                    end = end.max(warp.shuffle(end, warp.lane().saturating_sub(distance)));
                    distance *= 2;
                }
                let before = warp.shuffle(end, warp.lane().saturating_sub(1));
                slot.start = if warp.lane() == 0 { edge } else { before };
                (slot.len, slot.first_tile) = (end - slot.start, slot.start / TILE + index);
                edge = warp.shuffle(end, W::LANES - 1);

                let width = self.table.spaces.read(slot.space).shape.width();
                let rows = if slot.mode == Mode::SEQUENCE { slot.len } else { 0 };
                let skipped = warp.allot(&mut elements, u64::from(rows) * u64::from(width));
                if slot.mode == Mode::SEQUENCE {
                    slot.offset += skipped;
                    let room = self.elements.saturating_sub(slot.offset).checked_div(width.into());
                    slot.lines = room.unwrap_or(u64::MAX).min(slot.len.into()) as u32;
                    if has_moved_edge(&slot, self.offsets, next) {
                        slot.lines = 0;
                    }
                }
                plan_tasks(&mut slot, width, self.grain);
                slot.tasks.first = warp.allot(&mut tasks, slot.tasks.count.into()) as u32;
                if base + warp.lane() < self.slot_count {
                    self.slots.write(index, slot);
                }
            }
        }
    }
}

/// Whether a slot starts or ends elsewhere than its offsets say. `next` is the bag after its last.
#[inline(always)]
pub(super) unsafe fn has_moved_edge(slot: &Slot, offsets: Ptr<u32>, next: u32) -> bool {
    // SAFETY: there is an offset for each bag, and one more.
    let (start, end) = unsafe { (offsets.read(slot.first_bag), offsets.read(next)) };
    (start != slot.start) | (end != slot.start + slot.len)
}

entry!(bags: embedding_find_edges => FindEdges);
