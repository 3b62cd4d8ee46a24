//! Pushes that need no sort: rows that are already merged, and the atomic merge.

use super::batch::Batch;
use super::distinct::Leaders;
use super::gradients::Entries;
use super::pieces::Piece;
use super::row::Row;
use super::table::TableView;
use crate::arch::atomic::add_f32;
use crate::fault::FaultKind;
use crate::{Kernel, Ptr, Steps, Warp, entry, field};

/// Lists the first entry of each row as a piece by itself.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListLeaders {
    /// The table.
    pub table: TableView,
    /// One slot for each group.
    pub batch: Batch,
    /// The entries.
    pub entries: Entries,
    /// The election by row.
    pub leaders: Leaders,
    /// Receives the pieces: room for one for each entry.
    pub whole: Ptr<Piece>,
    /// Zeros at the groups' offsets, in which each row's gradients are added up at its first
    /// entry. If null, any later entry of a row is a fault.
    pub sums: Ptr<f32>,
    /// Leading columns that no scale applies to.
    pub counters: u32,
}

impl Kernel for ListLeaders {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { table, entries, .. } = *self;
        // SAFETY: the host's wrapper sizes each array as its field says; a leader lies in the group of
        // those that it leads.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let (group, space) =
                        (entries.groups.read(tile.slot_index), table.spaces.read(tile.slot.space));
                    for first in tile.rounds::<W>() {
                        let entry = first + warp.lane();
                        let row =
                            if entry < tile.end { entries.rows.read(entry) } else { Row::MISSING };
                        let leader = if row.exists() { self.leaders.of(entry) } else { u32::MAX };
                        let at = warp.take(
                            field!(table.pools.at(space.pool), whole_pieces),
                            leader == entry,
                        );
                        if leader == entry {
                            self.whole.at(group.whole_base + at).store16(Piece::new(
                                0,
                                entry,
                                row,
                                tile.slot_index,
                                1,
                            ));
                        } else if row.exists() && self.sums.is_null() {
                            table.faults.record(FaultKind::DuplicateKey, entries.position(entry));
                        }
                        if self.sums.is_null() {
                            continue;
                        }

                        let width = space.shape.width();
                        let team = warp.team(super::row::team_shift(width, 1));
                        for lane in Steps::new(team.index(), W::LANES, team.count()) {
                            let leader = warp.shuffle(leader, lane);
                            if leader != u32::MAX {
                                let (from, scale) = entries.gradient(&group, width, first + lane);
                                let (to, _) = Entries { dense: self.sums, ..entries }
                                    .gradient(&group, width, leader);
                                for column in Steps::new(team.lane(), width, team.size()) {
                                    add_f32(
                                        to.at(column),
                                        from.read(column)
                                            * if column < self.counters { 1.0 } else { scale },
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

entry!(unique: embedding_list_leaders => ListLeaders);
