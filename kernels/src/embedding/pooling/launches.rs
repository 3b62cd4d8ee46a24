//! The launches that pool, one for each way of finding rows.

use core::convert::identity;

use super::rows::Finder;
use super::task::{Pooling, Task};
use super::windows::Tasks;
use crate::embedding::accessor::{Accessor, Ctr, Plain};
use crate::embedding::admit::{Admission, Admit, Resolve};
use crate::embedding::lookup::Lookup;
use crate::embedding::quantized::Codes;
use crate::embedding::row::Numbers;
use crate::embedding::serving::{Served, Sight};
use crate::embedding::table::Space;
use crate::first::FirstSet;
use crate::{Entry, Kernel, Ptr, Warp, entry};

/// Pools the rows that exist.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PoolRows<const ALIGNED: bool> {
    /// The batch. If it has no keys, its rows have been found, and are read and not written.
    pub lookup: Lookup,
    /// Its bags.
    pub pooling: Pooling,
    /// Whether it follows a [`PoolAdmitted`], as a [`Resolve`] follows an [`Admit`]. Then it does only
    /// what that left unfinished.
    pub resolves: bool,
}

impl<const ALIGNED: bool> Kernel for PoolRows<ALIGNED>
where
    Self: Entry,
{
    const WAVES: u32 = 64;

    fn scratch_words(&self, _lanes: u32) -> u32 {
        self.pooling.scratch_words()
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (mut lookup, table, found) = (self.lookup, &self.lookup.table, self.lookup.rows);
        // SAFETY: the host's wrapper has sized the arrays for the batch. While pending rows are being
        // resolved, the pooling neither reads nor writes the rows.
        unsafe {
            if self.resolves {
                let output = Numbers { start: Ptr::NULL, ..lookup.output };
                let admission = Admission {
                    lookup: Lookup { output, found: Ptr::NULL, ..lookup },
                    cutoffs: Ptr::NULL,
                };
                Resolve { admission, vacate: FirstSet { cells: Ptr::NULL, len: 0 } }.run(warp);
                if !table.has_unresolved() {
                    return;
                }
            }
            if self.resolves || lookup.keys.is_null() {
                (lookup.rows, lookup.kept_keys) = (Ptr::NULL, Ptr::NULL);
            }
            Task::<W, ALIGNED>::new(warp, &self.pooling, &lookup).run(
                if self.resolves { Tasks::Unfinished } else { Tasks::All },
                Finder {
                    found: if lookup.keys.is_null() { found } else { Ptr::NULL },
                    launch: None,
                    served: None,
                    find: identity(
                        #[inline(always)]
                        |space, _: &Space, _, key: Option<u64>| {
                            table.index().probe(warp, space, key, None).row
                        },
                    ),
                },
            );
        }
    }
}

/// Pools as an [`Admit`] copies: it creates the rows that it misses. A task with a pending row is left
/// to a [`PoolRows`].
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PoolAdmitted<A, const ALIGNED: bool> {
    /// The batch, for which no `created` flags are wanted.
    pub admit: Admit<A, ALIGNED>,
    /// Its bags, with room for the flags of unfinished tasks.
    pub pooling: Pooling,
}

impl<A: Accessor, const ALIGNED: bool> Kernel for PoolAdmitted<A, ALIGNED>
where
    Self: Entry,
{
    const WAVES: u32 = 64;

    fn scratch_words(&self, _lanes: u32) -> u32 {
        self.pooling.scratch_words()
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let admit = Admit { created: Ptr::NULL, ..self.admit };
        // SAFETY: the host's wrapper has sized the arrays for the batch, and made room for its new keys.
        unsafe {
            let launch = admit.begin(warp);
            Task::<W, ALIGNED>::new(warp, &self.pooling, &admit.admission.lookup).run(
                Tasks::All,
                Finder {
                    found: Ptr::NULL,
                    launch: Some(launch),
                    served: None,
                    find: identity(
                        #[inline(always)]
                        |index, space: &Space, position, key| {
                            admit.find(warp, launch, (index, space), position, key).0
                        },
                    ),
                },
            );
            admit.count_offers(warp);
        }
    }
}

/// Pools one version of a read-only table, whose vectors have [`Codes`] of `BITS` bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PoolServed<const BITS: u32, const ALIGNED: bool> {
    /// The batch, which keeps nothing.
    pub lookup: Lookup,
    /// Its bags, with zeros for the longest row.
    pub pooling: Pooling,
    /// The version.
    pub sight: Sight,
}

impl<const BITS: u32, const ALIGNED: bool> Kernel for PoolServed<BITS, ALIGNED>
where
    Self: Entry,
{
    const WAVES: u32 = 64;

    fn scratch_words(&self, _lanes: u32) -> u32 {
        self.pooling.scratch_words()
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (lookup, sight) =
            (Lookup { rows: Ptr::NULL, kept_keys: Ptr::NULL, ..self.lookup }, self.sight);
        // SAFETY: the host's wrapper has sized the arrays for the batch.
        unsafe {
            Task::<W, ALIGNED, BITS>::new(warp, &self.pooling, &lookup).run(
                Tasks::All,
                Finder {
                    found: Ptr::NULL,
                    launch: None,
                    served: Some(Served { sight, codes: Codes(BITS) }),
                    find: identity(
                        #[inline(always)]
                        |space, _: &Space, _, key| {
                            sight.probe(warp, lookup.table.index(), space, key).1
                        },
                    ),
                },
            );
        }
    }
}

entry!(pool: embedding_pool_aligned [registers: 64] => PoolRows<true>);
entry!(pool_unaligned: embedding_pool [registers: 80] => PoolRows<false>);
entry!(pool_admit: embedding_pool_admit_aligned [registers: 64] => PoolAdmitted<Plain, true>);
entry!(pool_admit_unaligned: embedding_pool_admit [registers: 80] => PoolAdmitted<Plain, false>);
entry!(pool_admit_ctr: embedding_pool_admit_ctr [registers: 80] => PoolAdmitted<Ctr, false>);
entry!(serve_pool: serving_pool_aligned [registers: 64] => PoolServed<0, true>);
entry!(serve_pool_unaligned: serving_pool [registers: 80] => PoolServed<0, false>);
entry!(serve_codes:
    serving_pool_int8_aligned [registers: 64] => PoolServed<8, true>,
    serving_pool_int4_aligned [registers: 64] => PoolServed<4, true>,
);
entry!(serve_codes_unaligned:
    serving_pool_int8 [registers: 80] => PoolServed<8, false>,
    serving_pool_int4 [registers: 80] => PoolServed<4, false>,
);
