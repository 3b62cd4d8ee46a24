//! Removes keys: [`Locate`] finds their slots, [`Mark`] frees their rows, and [`CloseHoles`] mends the
//! index.

use super::batch::Batch;
use super::index::{BUCKET, Index, Tag};
use super::row::Row;
use super::table::TableView;
use crate::fault::FaultKind;
use crate::holes::{CloseHoles, Erasable};
use crate::slots::{ERASED, NO_SLOT, Slots};
use crate::{Kernel, Ptr, Warp, entry, field};

/// Finds the index slot of each key.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Locate {
    /// The table.
    pub table: TableView,
    /// The slots of the batch.
    pub batch: Batch,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// Receives an index slot for each position, or `NO_SLOT`.
    pub found: Ptr<u64>,
}

impl Kernel for Locate {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper gives a key and a result for each position of the batch.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for position in tile.positions(warp) {
                        self.found.write(
                            position,
                            self.table.index().find(tile.slot.space, self.keys.read(position)).0,
                        );
                    }
                },
            );
        }
    }
}

/// Finds a batch's rows again after an erase. A position that had none gets none.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Refind {
    /// The table.
    pub table: TableView,
    /// The slots of the batch.
    pub batch: Batch,
    /// A key for each position that has a row.
    pub keys: Ptr<u64>,
    /// A row for each position, as they once were.
    pub rows: Ptr<Row>,
    /// Whether a key that has lost its row is recorded as outside the pass.
    pub is_pass: bool,
}

impl Kernel for Refind {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper gives a key and a row for each position of the batch.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let space = (
                        tile.slot.space,
                        field!(self.table.spaces.at(tile.slot.space), pool).get(),
                    );
                    for position in tile.positions(warp).filter(|&at| self.rows.read(at).exists()) {
                        let row = self.table.row_of(space, self.keys.read(position));
                        self.rows.write(position, row);
                        if self.is_pass && !row.exists() {
                            self.table.faults.record(FaultKind::OutsidePass, position);
                        }
                    }
                },
            );
        }
    }
}

/// The launches of [`Mark`], in order.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Phase {
    /// Brings each pool's high-water mark up to date.
    Prepare,
    /// Marks the slots and frees their rows.
    Mark,
}

/// One phase of marking index slots as erased. The pools' free stacks have room for their rows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Mark {
    /// The table.
    pub table: TableView,
    /// `len` occupied slots or `NO_SLOT`, which may repeat. Each slot is left there once.
    pub slots: Ptr<u64>,
    /// The number of slots.
    pub len: u32,
    /// The phase.
    pub phase: Phase,
}

impl Kernel for Mark {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let table = self.table;
        // SAFETY: the host's wrapper sizes each array as its field says; the swap gives each slot to
        // one lane.
        unsafe {
            if let Phase::Prepare = self.phase {
                for pool in warp.items(table.pool_count).map(|index| table.pools.at(index)) {
                    field!(pool, high_water).fetch_max(field!(pool, live).get());
                }
                return;
            }
            for at in warp.items(self.len) {
                let slot = self.slots.read(at);
                if slot != NO_SLOT && !self.mark(table.index().slots().slot(slot)) {
                    self.slots.write(at, NO_SLOT);
                }
            }
        }
    }
}

impl Mark {
    /// Returns whether this lane was the one to mark the slot.
    #[inline(always)]
    unsafe fn mark(&self, slot: Ptr<u64>) -> bool {
        // SAFETY: the caller's slot is in the index and was found occupied, and the swap gives its row
        // to one lane.
        unsafe {
            let word = slot.load();
            if word == ERASED || slot.compare_swap(word, ERASED) != word {
                return false;
            }
            let pool =
                self.table.pools.at(field!(self.table.spaces.at(Tag(word).space()), pool).get());
            let live = field!(pool, live).fetch_add(u32::MAX);
            let row = field!(pool, ways).get().release(Tag(word).row());
            field!(pool, arrays).get().free.write(field!(pool, high_water).get() - live, row.0);
            true
        }
    }
}

impl Erasable<BUCKET> for TableView {
    type Identity = Index;

    #[inline(always)]
    unsafe fn slots(&self) -> Slots<BUCKET> {
        // SAFETY: the header is live.
        unsafe { self.index().slots() }
    }

    #[inline(always)]
    unsafe fn report(&self, warp: impl Warp) {
        // SAFETY: the pools exist, and no lane is changing their counts.
        warp.items(self.pool_count).for_each(|pool| unsafe { TableView::report(self, pool) });
    }
}

entry!(erase:
    embedding_locate => Locate,
    embedding_refind => Refind,
    embedding_mark => Mark,
    embedding_close_holes => CloseHoles<TableView, BUCKET>,
);
