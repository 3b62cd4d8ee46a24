//! Removes keys: [`MarkErased`], and then both phases of [`CloseHoles`].

use super::{BUCKET, Keys, MapView, PRESENT, Slots};
use crate::holes::{CloseHoles, Erasable};
use crate::slots::{EMPTY, ERASED, NO_SLOT};
use crate::{Kernel, Ptr, Warp, entry};

/// Marks the slots of the keys as erased.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MarkErased {
    /// The map.
    pub map: MapView,
    /// The batch.
    pub keys: Keys,
    /// Gets, for each key, the slot that it marked or [`NO_SLOT`].
    pub holes: Ptr<u64>,
}

impl Kernel for MarkErased {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (Self { map, keys, holes }, mut removed) = (*self, 0);
        // SAFETY: every position is in the batch, and `locate` returns slots of the map.
        unsafe {
            for position in warp.items(keys.len) {
                map.look_ahead::<W>(keys, position);
                let key = keys.read(position);
                let index = map.locate(key);
                // A side slot is in no cluster, so it is vacated at once.
                let (old, new) = if key >= ERASED { (PRESENT, EMPTY) } else { (key, ERASED) };
                let won = index != NO_SLOT && map.slots.slot(index).compare_swap(old, new) == old;
                holes.write(position, if won && key < ERASED { index } else { NO_SLOT });
                removed += u32::from(won);
            }
            let (_, removed) = warp.prefix_sum(removed);
            if warp.lane() == 0 && removed > 0 {
                map.len.fetch_add(u64::from(removed).wrapping_neg());
            }
        }
    }
}

impl Erasable<BUCKET> for MapView {
    type Identity = Self;

    #[inline(always)]
    unsafe fn slots(&self) -> Slots {
        self.slots
    }

    #[inline(always)]
    unsafe fn report(&self, warp: impl Warp) {
        // SAFETY: only the marking, an earlier launch, changes the length.
        unsafe { self.report_len(warp) }
    }
}

entry!(map: map_mark_erased => MarkErased, map_close_holes => CloseHoles<MapView, BUCKET>);
