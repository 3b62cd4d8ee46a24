//! Pushes that need no sort: rows that are already merged, and the atomic merge.

use super::batch::Batch;
use super::distinct::Leaders;
use super::gradients::Entries;
use super::row::{Numbers, Row, team_shift};
use super::table::TableView;
use crate::arch::atomic::add_f32;
use crate::fault::FaultKind;
use crate::{Kernel, Ptr, Steps, Warp, entry};

/// Leaves each row with only its first entry, so that every run has one.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KeepLeaders {
    /// The table.
    pub table: TableView,
    /// One slot for each group.
    pub groups: Batch,
    /// The entries.
    pub entries: Entries,
    /// The election by row.
    pub leaders: Leaders,
    /// Receives a row for each entry, which is real only for a leader.
    pub rows: Ptr<Row>,
    /// A row of zeros for each entry, laid out as the groups say, in which each row's gradients are
    /// added up at its first entry. If null, any later entry of a row is a fault.
    pub sums: Ptr<f32>,
}

impl Kernel for KeepLeaders {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { table, entries, .. } = *self;
        // SAFETY: the host's wrapper sizes each array as its field says; a leader lies in the group of
        // those that it leads.
        unsafe {
            self.groups.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for first in tile.rounds::<W>() {
                        let entry = first + warp.lane();
                        let row =
                            if entry < tile.end { entries.rows.read(entry) } else { Row::MISSING };
                        let leader = if row.exists() { self.leaders.of(entry) } else { u32::MAX };
                        if entry < tile.end {
                            self.rows
                                .write(entry, if leader == entry { row } else { Row::MISSING });
                        }
                        if self.sums.is_null() {
                            if row.exists() && leader != entry {
                                table
                                    .faults
                                    .record(FaultKind::DuplicateKey, entries.position(entry));
                            }
                            continue;
                        }

                        let (width, gradients) =
                            (tile.slot.stride, entries.of_group(tile.slot_index));
                        let team = warp.team(team_shift(width, 1));
                        for lane in team.turns() {
                            let leader = warp.shuffle(leader, lane);
                            if leader != u32::MAX {
                                let (start, scale) = gradients.find(Some(first + lane));
                                let to =
                                    self.sums.at(tile.slot.offset_of(leader - tile.slot.start));
                                for column in Steps::new(team.lane(), width, team.size()) {
                                    let scale =
                                        if column < entries.bags.counters { 1.0 } else { scale };
                                    add_f32(
                                        to.at(column),
                                        Numbers { start, ..entries.gradients }.get(column) * scale,
                                    );
                                }
                            }
                        }
                    }
                },
            );
        }
    }
}

entry!(unique: embedding_keep_leaders => KeepLeaders);
