//! Lists the entries of a push whose groups are not the slots of one pull.

use bytemuck::{Pod, Zeroable};

use super::batch::{Batch, Mode, Slot, TILE};
use super::gradients::{Entries, Source};
use super::table::TableView;
use crate::{Kernel, Ptr, Steps, Warp, entry, field};

/// A slot of one of the pulls.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Member {
    /// The slot.
    pub slot: Ptr<Slot>,
    /// Its number among the slots of all pulls.
    pub number: u32,
    /// Its group.
    pub group: u32,
}

/// Works out where each slot's entries go. It is one warp's work, and is done on the device because
/// the host may not know the slots' lengths.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PlaceSlots {
    /// The table.
    pub table: TableView,
    /// `len` slots, in the order of their entries. Every group has one or more.
    pub members: Ptr<Member>,
    /// Receives the first entry of each, by its number.
    pub starts: Ptr<u32>,
    /// Receives `group_count` groups, laid out with a row for each entry.
    pub groups: Ptr<Slot>,
    /// The number of members.
    pub len: u32,
    /// The number of groups.
    pub group_count: u32,
}

impl Kernel for PlaceSlots {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        if warp.index() > 0 {
            return;
        }
        let (mut entries, mut elements) = (0, 0);
        // SAFETY: the host's wrapper sizes each array as its field says, and each word has one writer.
        unsafe {
            for base in Steps::new(0, self.len, W::LANES) {
                let (at, is_member) =
                    ((base + warp.lane()).min(self.len - 1), base + warp.lane() < self.len);
                let (member, Slot { len, space, .. }) =
                    (self.members.read(at), self.members.read(at).slot.get());
                let (len, stride) =
                    (if is_member { len } else { 0 }, self.table.spaces.read(space).shape.width());
                let start = warp.allot(&mut entries, len.into()) as u32;
                let offset = warp.allot(&mut elements, u64::from(len) * u64::from(stride));
                if is_member {
                    self.starts.write(member.number, start);
                }
                if is_member && (at == 0 || self.members.read(at - 1).group != member.group) {
                    let (first_tile, mode) = (start / TILE + member.group, Mode::SEQUENCE);
                    let group =
                        Slot { start, offset, stride, space, first_tile, mode, ..Slot::zeroed() };
                    self.groups.write(member.group, group);
                }
            }
            warp.sync();
            for index in Steps::new(warp.lane(), self.group_count, W::LANES) {
                let start = |index: u32| field!(self.groups.at(index), start).get();
                let end =
                    if index + 1 < self.group_count { start(index + 1) } else { entries as u32 };
                field!(self.groups.at(index), len).set(end - start(index));
            }
        }
    }
}

/// Lists the positions of one pull among the entries.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListEntries {
    /// The pull's slots.
    pub batch: Batch,
    /// The pull's positions.
    pub pull: Entries,
    /// The first entry of each slot.
    pub starts: Ptr<u32>,
    /// Receives the entries.
    pub to: Entries,
}

impl Kernel for ListEntries {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { pull, to, .. } = *self;
        // SAFETY: the host's wrapper sizes each array as its field says, and the starts tile the entries.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let gradients = pull.of_group(tile.slot_index);
                    for position in tile.positions(warp) {
                        let entry =
                            self.starts.read(tile.slot_index) + (position - tile.slot.start);
                        let (row, key) = (pull.rows.read(position), pull.keys.read(position));
                        let (gradient, scale) = gradients.find(row.exists().then_some(position));
                        to.rows.write(entry, row);
                        to.keys.write(entry, key);
                        to.slots.write(entry, tile.slot_index);
                        to.sources.at(entry).store16(Source { gradient, scale, position });
                    }
                },
            );
        }
    }
}

entry!(join: embedding_place_slots => PlaceSlots, embedding_list_entries => ListEntries);
