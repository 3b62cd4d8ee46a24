//! Finds a batch's rows among the ways, and asks the index on the host only for the others.

use crate::embedding::accessor::{Accessor, Ctr, Plain};
use crate::embedding::admit::Admit;
use crate::embedding::bags::Bags;
use crate::embedding::batch::Tile;
use crate::embedding::lookup::Lookup;
use crate::embedding::row::Row;
use crate::embedding::table::Space;
use crate::{Entry, Kernel, Warp, entry};

/// A search for the rows of a cached table. It pools nothing.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FindCached<K> {
    /// The kernel that would do it for another table.
    pub search: K,
    /// The batch's bags. A position that they leave out gets no row.
    pub bags: Bags,
}

/// As a [`Lookup`].
pub type LookupCached = FindCached<Lookup>;
/// As an [`Admit`], for which no `created` flags are wanted.
pub type AdmitCached<A> = FindCached<Admit<A, false>>;

impl<K> FindCached<K> {
    /// Writes the outputs. `in_index(tile, space, position, key)` is as for [`Lookup::sweep`].
    #[inline(always)]
    unsafe fn sweep<W: Warp>(
        &self,
        warp: W,
        lookup: &Lookup,
        in_index: impl Fn(&Tile, &Space, u32, Option<u64>) -> Row,
    ) {
        // SAFETY: the host's wrapper has sized the arrays for the batch, whose bags these are.
        unsafe {
            lookup.sweep::<W, false>(
                warp,
                #[inline(always)]
                |tile, space, position, key| {
                    let bags = self.bags.of_slot(tile.slot_index, &tile.slot);
                    let (key, ways) =
                        (key.filter(|_| !bags.leaves_out(position)), lookup.table.ways(space.pool));
                    let way =
                        key.map_or(Row::MISSING, |key| ways.set_of(tile.slot.space, key).find());
                    let other = in_index(tile, space, position, key.filter(|_| !way.exists()));
                    if way.exists() { way } else { other }
                },
            );
        }
    }
}

impl Kernel for LookupCached {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper has sized the arrays for the batch.
        unsafe {
            let index = self.search.table.index();
            self.sweep(
                warp,
                &self.search,
                #[inline(always)]
                |tile, _, _, key| {
                    key.map_or(Row::MISSING, |key| index.find(tile.slot.space, key).1)
                },
            );
        }
    }
}

impl<A: Accessor> Kernel for AdmitCached<A>
where
    Self: Entry,
{
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let admit = &self.search;
        // SAFETY: the host's wrapper has sized the arrays for the batch, and made room for its new keys.
        unsafe {
            let launch = admit.begin(warp);
            self.sweep(
                warp,
                &admit.admission.lookup,
                #[inline(always)]
                |tile, space, position, key| {
                    admit.find(warp, launch, (tile.slot.space, space), position, key).0
                },
            );
            admit.count_offers(warp);
        }
    }
}

entry!(cache: embedding_lookup_cached [registers: 64] => LookupCached);
entry!(cache_admit:
    embedding_admit_cached_plain [registers: 64] => AdmitCached<Plain>,
    embedding_admit_cached_ctr [registers: 64] => AdmitCached<Ctr>,
);
