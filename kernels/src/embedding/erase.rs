//! Removes keys: [`Locate`] finds their slots, and the phases of [`Erase`] vacate them.

use super::batch::Batch;
use super::index::{BUCKET, Index, Tag};
use super::table::Table;
use crate::holes::{CloseHoles, Erasable};
use crate::slots::{ERASED, NO_SLOT, Slots};
use crate::{Kernel, Ptr, Warp, entry, field};

/// Finds the index slot of each key.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Locate {
    /// The table.
    pub table: Table,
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
        // SAFETY: the fields' contracts.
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

/// The launches of an erase, in order.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Phase {
    /// Brings each pool's high-water mark up to date.
    Prepare,
    /// Marks the slots and frees their rows.
    Mark,
    /// Keeps the first marked slot of each cluster.
    Elect,
    /// Repairs those clusters.
    Repair,
}

/// One phase of erasing index slots. The pools' free stacks have room for their rows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Erase {
    /// The table.
    pub table: Table,
    /// `len` occupied slots or `NO_SLOT`, which may repeat. They are used up.
    pub slots: Ptr<u64>,
    /// The number of slots.
    pub len: u32,
    /// The phase.
    pub phase: Phase,
}

impl Kernel for Erase {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let table = self.table;
        // SAFETY: the fields' contracts; the swap gives each slot to one lane.
        unsafe {
            for index in warp.items(table.pool_count) {
                let pool = table.pools.at(index);
                match self.phase {
                    Phase::Prepare => {
                        _ = field!(pool, high_water).fetch_max(field!(pool, live).get())
                    }
                    Phase::Elect => table.report(index),
                    Phase::Mark | Phase::Repair => {}
                }
            }
            let index = table.index().slots();
            for at in warp.items(self.len) {
                let slot = self.slots.read(at);
                let keep = slot != NO_SLOT
                    && match self.phase {
                        Phase::Prepare => true,
                        Phase::Mark => self.mark(index.slot(slot)),
                        Phase::Elect => index.leads_repair(slot),
                        Phase::Repair => {
                            index.repair::<Index>(slot);
                            true
                        }
                    };
                if !keep {
                    self.slots.write(at, NO_SLOT);
                }
            }
        }
    }
}

impl Erase {
    /// Returns whether this lane was the one to mark the slot.
    #[inline(always)]
    unsafe fn mark(&self, slot: Ptr<u64>) -> bool {
        // SAFETY: the caller's contract.
        unsafe {
            let word = slot.load();
            if word == ERASED || slot.compare_swap(word, ERASED) != word {
                return false;
            }
            let pool =
                self.table.pools.at(field!(self.table.spaces.at(Tag(word).space()), pool).get());
            let live = field!(pool, live).fetch_add(u32::MAX);
            field!(pool, arrays)
                .get()
                .free
                .write(field!(pool, high_water).get() - live, word as u32);
            true
        }
    }
}

impl Erasable<BUCKET> for Table {
    type Identity = Index;

    #[inline(always)]
    unsafe fn slots(&self) -> Slots<BUCKET> {
        // SAFETY: the header is live.
        unsafe { self.index().slots() }
    }

    #[inline(always)]
    unsafe fn report(&self, warp: impl Warp) {
        // SAFETY: the pools exist, and no lane is changing their counts.
        warp.items(self.pool_count).for_each(|pool| unsafe { Table::report(self, pool) });
    }
}

entry!(edit:
    embedding_locate => Locate,
    embedding_erase => Erase,
    embedding_close_holes => CloseHoles<Table, BUCKET>,
);
