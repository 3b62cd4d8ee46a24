//! Groups the entries of a push by row, and launches the optimizer.

use warpstore_kernels::Ptr;
use warpstore_kernels::cluster::collect::Collect;
use warpstore_kernels::embedding::accessor::Accessor;
use warpstore_kernels::embedding::apply::Apply;
use warpstore_kernels::embedding::batch::Slot;
use warpstore_kernels::embedding::describe::Entries;
use warpstore_kernels::embedding::distinct::Elect;
use warpstore_kernels::embedding::plan::{Begin, CHUNK, Piece, Plan, Split};
use warpstore_kernels::embedding::table as kernel;
use warpstore_kernels::embedding::unsorted::ListLeaders;
use warpstore_kernels::embedding::usage::Touch;
use warpstore_kernels::sort::TILE;

use super::entries::{EntryList, Share};
use super::{Merge, Ready};
use crate::device::{CachedUpload, Scratch};
use crate::embedding::Table;
use crate::embedding::accessor::KernelAccessor;
use crate::embedding::batch::Election;
use crate::primitives::Sorter;
use crate::{Result, Stream};

#[derive(Default)]
pub(in crate::embedding) struct PushScratch {
    list: EntryList,
    sorter: Sorter,
    whole: Scratch<Piece>,
    split: Scratch<Split>,
    /// The partial sums of long runs, or the sums of an atomic merge.
    sums: Scratch<f32>,
    election: Election,
    groups: CachedUpload<Slot>,
}

/// The first kernels of a push that change the table.
pub(super) struct Start {
    pub begin: Begin,
    /// One for each pull, with its threads, if the table tracks usage.
    pub touches: Vec<(Touch, usize)>,
}

impl Start {
    unsafe fn launch(&self, stream: &Stream, pools: usize) -> Result<()> {
        // SAFETY: the caller's pulls have current rows, and the table has this many pools.
        unsafe {
            self.touches.iter().try_for_each(|&(touch, threads)| stream.launch(touch, threads))?;
            stream.launch(self.begin, pools)
        }
    }
}

/// What becomes of each row's merged gradient.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Update(KernelAccessor),
    /// It replaces the row, to go to a shard that has this accessor.
    Forward(KernelAccessor),
}

/// A push whose pieces are listed.
#[derive(Clone, Copy)]
struct Pieces {
    table: kernel::Table,
    entries: Entries,
    order: Ptr<u32>,
    whole: Ptr<Piece>,
    split: Ptr<Split>,
    partials: Ptr<f32>,
}

impl PushScratch {
    /// Everything is allocated before the step begins, so a push that fails changes nothing.
    ///
    /// # Safety
    /// `start` must hold `table`, obtained for writing, and the parts must have been checked against it.
    pub(super) unsafe fn run(
        &mut self,
        stream: &Stream,
        table: &Table,
        start: &Start,
        parts: &mut [Ready<'_>],
        merge: Merge,
        action: Action,
    ) -> Result<()> {
        // SAFETY: the caller's contract; the lists have room for the pieces of every entry.
        unsafe {
            let entries = self.list.build(stream, table, start.begin.table, parts)?;
            let whole = self.whole.get(stream, self.list.layout.len as usize)?;
            let mut pieces = Pieces {
                table: start.begin.table,
                entries,
                order: Ptr::NULL,
                whole,
                split: Ptr::NULL,
                partials: Ptr::NULL,
            };
            match merge {
                Merge::Deterministic => self.sort(stream, table, start, &mut pieces)?,
                Merge::Atomic | Merge::AlreadyMerged => {
                    self.elect(stream, table, start, &mut pieces, merge)?
                }
            }
            for (pool, share) in self.list.pools.iter().enumerate() {
                let is_aligned = !share.is_unaligned
                    && merge != Merge::Atomic
                    && table.storage.pools[pool].shape.dim.is_multiple_of(4);
                let accessor = match action {
                    Action::Update(accessor) => accessor,
                    Action::Forward(accessor) => {
                        pieces.forward(stream, table, (pool, share), accessor, is_aligned)?;
                        continue;
                    }
                };
                match accessor {
                    KernelAccessor::Plain(plain) if is_aligned => {
                        pieces.apply::<_, true>(stream, table, pool, share, plain)?
                    }
                    KernelAccessor::Plain(plain) => {
                        pieces.apply::<_, false>(stream, table, pool, share, plain)?
                    }
                    KernelAccessor::Ctr(ctr) => {
                        pieces.apply::<_, false>(stream, table, pool, share, ctr)?
                    }
                }
            }
        }
        Ok(())
    }

    unsafe fn sort(
        &mut self,
        stream: &Stream,
        table: &Table,
        start: &Start,
        pieces: &mut Pieces,
    ) -> Result<()> {
        let (pools, layout) = (&table.storage.pools, &self.list.layout);
        // The markers for "no row" are the two largest numbers of any width. A replay may come
        // after any growth.
        let largest = pools.iter().map(|pool| pool.capacity + 1).max().unwrap_or(1);
        let bits = if table.capture.is_some() { 32 } else { largest.ilog2() + 1 };
        let partials = self
            .list
            .pools
            .iter()
            .zip(pools)
            .map(|(share, pool)| share.splits() as usize * pool.shape.width() as usize);
        pieces.partials = self.sums.get(stream, partials.max().unwrap_or(0))?;
        pieces.split = self
            .split
            .get(stream, self.list.pools.iter().map(|share| share.splits() as usize).sum())?;
        let Pieces { entries, whole, split, .. } = *pieces;
        // SAFETY: the caller's contract.
        unsafe {
            let sorted = self.sorter.sort(
                stream,
                entries.rows.cast(),
                layout.slots.iter().map(|group| group.len),
                bits,
            )?;
            pieces.order = sorted.pairs.origins;
            start.launch(stream, pools.len())?;
            let (segments, tiles) = (sorted.segments, sorted.tiles);
            let plan = Plan {
                table: start.begin.table,
                sorted: sorted.pairs,
                segments,
                groups: entries.groups,
                whole,
                split,
                tiles,
            };
            stream.launch(plan, tiles as usize * (TILE / CHUNK * 32) as usize)
        }
    }

    unsafe fn elect(
        &mut self,
        stream: &Stream,
        table: &Table,
        start: &Start,
        pieces: &mut Pieces,
        merge: Merge,
    ) -> Result<()> {
        let (layout, Pieces { entries, whole, .. }) = (&self.list.layout, *pieces);
        let batch = layout.send(stream, &mut self.groups)?;
        let leaders = self.election.prepare(stream, layout.len)?;
        let (mut sums, counters) = (Ptr::NULL, table.config.accessor.counters());
        // SAFETY: the caller's contract; the sums have the layout of the groups.
        unsafe {
            if merge == Merge::Atomic {
                sums = self.sums.get(stream, layout.elements)?;
                stream.fill(sums, layout.elements, 0)?;
                pieces.entries.dense = sums;
            }
            Election::hold(stream, Elect { batch, rows: entries.rows, keys: Ptr::NULL, leaders })?;
            start.launch(stream, table.storage.pools.len())?;
            stream.launch(
                ListLeaders {
                    table: start.begin.table,
                    batch,
                    entries,
                    leaders,
                    whole,
                    sums,
                    counters,
                },
                layout.threads(),
            )
        }
    }

    pub fn bytes(&self) -> usize {
        let lists = self.whole.bytes() + self.split.bytes() + self.sums.bytes();
        self.list.bytes() + self.sorter.bytes() + self.election.0.bytes() + lists
    }
}

impl Pieces {
    unsafe fn forward(
        self,
        stream: &Stream,
        table: &Table,
        (pool, share): (usize, &Share),
        accessor: KernelAccessor,
        is_aligned: bool,
    ) -> Result<()> {
        let plain = Collect::<0, 0> { gain: 1.0 };
        // SAFETY: the caller's contract.
        unsafe {
            match accessor {
                KernelAccessor::Plain(_) if is_aligned => {
                    self.apply::<_, true>(stream, table, pool, share, plain)
                }
                KernelAccessor::Plain(_) => {
                    self.apply::<_, false>(stream, table, pool, share, plain)
                }
                KernelAccessor::Ctr(ctr) => {
                    let ctr = Collect::<3, 2> { gain: ctr.gain() };
                    self.apply::<_, false>(stream, table, pool, share, ctr)
                }
            }
        }
    }

    unsafe fn apply<A: Accessor, const ALIGNED: bool>(
        self,
        stream: &Stream,
        table: &Table,
        pool: usize,
        share: &Share,
        accessor: A,
    ) -> Result<()>
    where
        Apply<A, ALIGNED>: warpstore_kernels::Entry,
    {
        let Self { entries, order, partials, .. } = self;
        let (whole, split) = (self.whole.at(share.whole_base), self.split.at(share.split_base));
        let shape = table.storage.pools[pool].shape;
        let apply = Apply::<A, ALIGNED> {
            table: self.table,
            entries,
            order,
            whole,
            split,
            partials,
            shape,
            pool: pool as u32,
            accessor,
        };
        // Only the device knows the number of pieces, so this is a guess and the kernel loops.
        let pieces = (share.entries as usize).div_ceil(4);
        // SAFETY: the caller's contract.
        unsafe { stream.launch(apply, pieces << apply.team_shift()) }
    }
}
