//! Removes keys in three launches: [`Mark`], [`ChooseLeaders`] and [`Repair`].

use super::{Keys, PRESENT, Receipt, Table};
use crate::slots::{EMPTY, ERASED, NO_SLOT};
use crate::{Kernel, Ptr, Warp, entry};

/// The arguments of all three launches.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Erase {
    /// The map.
    pub table: Table,
    /// The batch.
    pub keys: Keys,
    /// Scratch: for each key, the slot to repair from, or [`NO_SLOT`].
    pub holes: Ptr<u64>,
    /// Sent by the last launch.
    pub receipt: Receipt,
}

/// Marks the slots of the keys as erased.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Mark(pub Erase);

impl Kernel for Mark {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (Erase { table, keys, holes, .. }, mut removed) = (self.0, 0);
        // SAFETY: every position is in the batch, and `locate` returns slots of the table.
        unsafe {
            for position in warp.items(keys.len) {
                table.look_ahead::<W>(keys, position);
                let key = keys.read(position);
                let index = table.locate(key);
                // A side slot is in no cluster, so it is vacated at once.
                let (old, new) = if key >= ERASED { (PRESENT, EMPTY) } else { (key, ERASED) };
                let won = index != NO_SLOT && table.slots.slot(index).compare_swap(old, new) == old;
                holes.write(position, if won && key < ERASED { index } else { NO_SLOT });
                removed += u32::from(won);
            }
            let (_, removed) = warp.prefix_sum(removed);
            if warp.lane() == 0 && removed > 0 {
                table.len.fetch_add(u64::from(removed).wrapping_neg());
            }
        }
    }
}

/// Keeps only the first hole of each cluster.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ChooseLeaders(pub Erase);

impl Kernel for ChooseLeaders {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Erase { table, keys, holes, .. } = self.0;
        for position in warp.items(keys.len) {
            // SAFETY: the position is in the batch, and its hole is a marked slot.
            unsafe {
                let hole = holes.read(position);
                if hole != NO_SLOT && !table.slots.leads_repair(hole) {
                    holes.write(position, NO_SLOT);
                }
            }
        }
    }
}

/// Closes the holes of each cluster.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Repair(pub Erase);

impl Kernel for Repair {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Erase { table, keys, holes, receipt } = self.0;
        // SAFETY: every position is in the batch, and each cluster has one leader.
        unsafe {
            receipt.send(warp, table);
            for position in warp.items(keys.len) {
                let hole = holes.read(position);
                if hole != NO_SLOT {
                    table.slots.repair::<Table>(hole);
                }
            }
        }
    }
}

entry!(map: map_mark => Mark, map_choose_leaders => ChooseLeaders, map_repair => Repair);
