//! The device's side of a pass, whose rows arrive in the order of its keys.

use super::batch::Batch;
use super::row::Row;
use super::table::TableView;
use crate::fault::FaultKind;
use crate::{Kernel, Ptr, Warp, entry};

/// Enters keys in the index, with consecutive rows. The host has made room.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Place {
    /// The table.
    pub table: TableView,
    /// `len` distinct keys that the index lacks.
    pub keys: Ptr<u64>,
    /// The key space.
    pub space: u32,
    /// The row of the first key.
    pub first: Row,
    /// The number of keys.
    pub len: u32,
}

impl Kernel for Place {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: the host's wrapper gives `len` distinct keys that the index lacks and has room
            // for.
            unsafe {
                self.table.index().insert(self.space, self.keys.read(at), Row(self.first.0 + at))
            }
        }
    }
}

/// Records a fault for each key of a batch that has no row.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ReportOutsiders {
    /// The table.
    pub table: TableView,
    /// The slots.
    pub batch: Batch,
    /// A row for each position.
    pub rows: Ptr<Row>,
}

impl Kernel for ReportOutsiders {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper gives a row for each position, and a tile lies in the batch.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    // Keys without a row are usual in a frozen space, which takes no update.
                    if self.table.spaces.read(tile.slot.space).is_frozen != 0 {
                        return;
                    }
                    for position in tile.positions(warp) {
                        if tile.has_key(position) && self.rows.read(position) == Row::MISSING {
                            self.table.faults.record(FaultKind::OutsidePass, position);
                        }
                    }
                },
            );
        }
    }
}

entry!(pass: embedding_place => Place, embedding_report_outsiders => ReportOutsiders);
