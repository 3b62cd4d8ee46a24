//! Making room for new keys, and creating their rows.
//!
//! The host knows an upper bound on each pool's length, which the device tightens by reports that
//! nobody waits for. While a whole batch of new keys would fit under that bound, a pull just
//! queues its kernels. Otherwise it waits for the exact number of new keys, and that alone decides
//! which of them are admitted.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::admit::{Admission, Admit, CountNew, Resolve};
use warpstore_kernels::embedding::lookup::Lookup;
use warpstore_kernels::first::{FirstSet, VACANT};

use super::Table;
use super::accessor::KernelAccessor;
use super::batch::Layout;
use crate::device::{CachedUpload, Scratch};
use crate::error::ensure_len;
use crate::{Error, Result, Stream};

/// Batches of spare rows that a training table keeps, so that the host can run ahead.
const BATCHES_AHEAD: usize = 2;

#[derive(Default)]
pub(super) struct AdmissionScratch {
    words: Scratch<u32>,
    cutoffs: CachedUpload<u32>,
    /// For each pool, the positions of the current batch.
    offered: Vec<usize>,
}

impl AdmissionScratch {
    pub fn bytes(&self) -> usize {
        self.words.bytes()
    }
}

/// Why rows are being created.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// Batches like this one will follow.
    Training,
    /// The caller overwrites the values next. If keys may repeat, the set is vacated for their election.
    Assignment(FirstSet),
}

impl Table {
    /// Makes room for this many more keys in each key space, so that adding them neither
    /// allocates nor waits. Waits for the device.
    pub fn reserve(&mut self, stream: &Stream, additional: &[usize]) -> Result<()> {
        self.enter_uncaptured(stream, "reserve")?;
        ensure_len("the list of keys to reserve", additional.len(), self.config.spaces.len())?;
        let mut needed = self.lengths(stream)?;
        for (&pool, &keys) in self.storage.pool_of.iter().zip(additional) {
            needed[pool] = needed[pool].saturating_add(keys);
        }
        self.ensure_within_limit(&needed)?;
        self.grow_pools(stream, &needed)?;
        self.storage.size_index(stream, needed.iter().sum())
    }

    /// Runs `lookup`, whose `rows` are given, and creates the rows that it misses.
    ///
    /// # Safety
    /// The lookup's contract must hold for a batch with this layout, on a table obtained for writing.
    pub(super) unsafe fn admit(
        &mut self,
        stream: &Stream,
        mut lookup: Lookup,
        layout: &Layout,
        purpose: Purpose,
    ) -> Result<()> {
        let (len, threads) = (lookup.batch.len as usize, layout.threads());
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's contract.
        unsafe {
            match (&self.seal, &mut self.waiting, purpose) {
                (Some(_), ..) => return self.find_in_pass(stream, lookup, layout),
                (_, Some(waiting), Purpose::Training) => {
                    lookup.barred = waiting.count(stream, lookup, layout)?
                }
                _ => {}
            }
        }
        let mut offered = std::mem::take(&mut self.scratch.admission.offered);
        offered.clear();
        offered.resize(self.storage.pools.len(), 0);
        for slot in &layout.slots {
            offered[self.storage.pool_of[slot.space as usize]] += slot.len as usize;
        }

        // A replay makes its own room.
        let cutoffs = match self.capture.is_some() || self.wait_for_room(&offered)? {
            true => Ptr::NULL,
            // SAFETY: the caller's contract.
            false => unsafe { self.make_room(stream, lookup, layout, &offered, purpose)? },
        };

        for (pool, &positions) in offered.iter().enumerate() {
            match &mut self.capture {
                Some(capture) => capture.offered[pool] += positions,
                None => self.storage.pools[pool].offered += positions as u64,
            }
        }
        self.scratch.admission.offered = offered;
        let (admission, assigns) =
            (Admission { lookup, cutoffs }, matches!(purpose, Purpose::Assignment(_)).into());
        let vacate = match purpose {
            Purpose::Assignment(set) => set,
            Purpose::Training => FirstSet { cells: Ptr::NULL, len: 0 },
        };
        // SAFETY: the caller's contract, and there is room for the keys that are admitted.
        unsafe {
            match self.config.accessor.for_kernel(1.0) {
                KernelAccessor::Plain(accessor) if self.storage.is_aligned(lookup.output) => {
                    stream.launch(Admit::<_, true> { admission, assigns, accessor }, threads)?
                }
                KernelAccessor::Plain(accessor) => {
                    stream.launch(Admit::<_, false> { admission, assigns, accessor }, threads)?
                }
                KernelAccessor::Ctr(accessor) => {
                    stream.launch(Admit::<_, false> { admission, assigns, accessor }, threads)?
                }
            }
            stream.launch(Resolve { admission, vacate }, threads)
        }
    }

    /// Makes room for a replay that offers each pool this many positions.
    pub(super) fn admit_replay(&mut self, stream: &Stream, offered: &[usize]) -> Result<()> {
        if self.wait_for_room(offered)? {
            return Ok(());
        }
        let lengths = self.lengths(stream)?;
        let plus = |batches: usize| -> Vec<usize> {
            lengths.iter().zip(offered).map(|(len, positions)| len + batches * positions).collect()
        };
        self.ensure_within_limit(&plus(1))?;
        self.grow(stream, &plus(1), &plus(BATCHES_AHEAD))
    }

    /// Whether there is room even if every position is a new key. If the bounds say no, waits for
    /// the reports of earlier batches, but no longer than it takes.
    fn wait_for_room(&self, offered: &[usize]) -> Result<bool> {
        let storage = &self.storage;
        let fits = || {
            let mut total = 0;
            let pools_fit =
                storage.pools.iter().zip(offered).enumerate().all(|(index, (pool, positions))| {
                    let worst = storage.bound(index) + positions;
                    total += worst;
                    worst <= pool.capacity
                });
            pools_fit && total <= storage.index_capacity()
        };
        while !fits() {
            if storage.is_settled()? {
                return Ok(fits());
            }
            std::thread::yield_now();
        }
        Ok(true)
    }

    /// Counts the new keys of `lookup` and grows for them. Returns the cut-offs, if some are refused.
    unsafe fn make_room(
        &mut self,
        stream: &Stream,
        lookup: Lookup,
        layout: &Layout,
        offered: &[usize],
        purpose: Purpose,
    ) -> Result<Ptr<u32>> {
        let (len, pools) = (2 * layout.len, self.storage.pools.len());
        let words = self.scratch.admission.words.get(stream, len as usize + pools)?;
        let (set, counts) = (FirstSet { cells: words, len }, words.at(len));
        let mut new_keys = vec![0; pools];
        // SAFETY: the caller's contract; the scratch holds the set and the counts.
        unsafe {
            stream.fill(set.cells, len as usize, 0xff)?;
            stream.fill(counts, pools, 0)?;
            stream.launch(CountNew { lookup, set, counts }, layout.threads())?;
            stream.download(counts, &mut new_keys)?;
        }
        let lengths = self.lengths(stream)?;
        let mut needed: Vec<usize> =
            lengths.iter().zip(&new_keys).map(|(len, &new)| len + new as usize).collect();
        let mut cutoffs = Ptr::NULL;
        if self.ensure_within_limit(&needed).is_err() {
            needed = lengths;
            let positions = self.ration(stream, set, layout, &mut needed)?;
            cutoffs = self.scratch.admission.cutoffs.set(stream, &positions)?;
        }
        let wish = |(index, &needed): (usize, &usize)| {
            // A batch of mostly new keys is a bulk load, which says nothing about later batches.
            let is_steady = matches!(purpose, Purpose::Training)
                && 2 * new_keys[index] as usize <= offered[index];
            let ahead = if is_steady { BATCHES_AHEAD * offered[index] } else { 0 };
            needed
                + ahead.max(if needed > self.storage.pools[index].capacity {
                    needed / 8
                } else {
                    0
                })
        };
        let wished: Vec<usize> = needed.iter().enumerate().map(wish).collect();
        self.grow(stream, &needed, &wished)?;
        Ok(cutoffs)
    }

    /// Admits new keys in first-appearance order while they fit the limit, adding them to
    /// `lengths`. Returns each pool's first refused position.
    fn ration(
        &self,
        stream: &Stream,
        set: FirstSet,
        layout: &Layout,
        lengths: &mut [usize],
    ) -> Result<Vec<u32>> {
        let pools = &self.storage.pools;
        let mut budget = self.config.memory_limit.unwrap_or(usize::MAX) - self.cost(lengths);
        if pools
            .iter()
            .zip(&*lengths)
            .all(|(pool, &len)| len >= pool.capacity && pool.cost() > budget)
        {
            return Ok(vec![0; pools.len()]);
        }
        let mut firsts = vec![0; set.len as usize];
        // SAFETY: the set has `len` cells.
        unsafe { stream.download(set.cells, &mut firsts)? };
        firsts.retain(|&position| position != VACANT);
        firsts.sort_unstable();
        let mut cutoffs = vec![u32::MAX; pools.len()];
        for position in firsts {
            let slot =
                &layout.slots[layout.slots.partition_point(|slot| slot.start <= position) - 1];
            let index = self.storage.pool_of[slot.space as usize];
            let price =
                if lengths[index] < pools[index].capacity { 0 } else { pools[index].cost() };
            if price <= budget {
                budget -= price;
                lengths[index] += 1;
            } else {
                cutoffs[index] = cutoffs[index].min(position);
            }
        }
        Ok(cutoffs)
    }

    /// Grows to the `wished` lengths if the limit and the device allow, and else to the `needed`.
    fn grow(&mut self, stream: &Stream, needed: &[usize], wished: &[usize]) -> Result<()> {
        let rationed;
        let wished = match (self.config.memory_limit, &self.storage.pools[..]) {
            (None, _) => wished,
            (Some(limit), [pool]) => {
                rationed = [wished[0].min(limit / pool.cost())];
                &rationed
            }
            // Spare rows of one dim would take the place of another dim's keys.
            (Some(_), _) => needed,
        };
        let mut grow_to = |lengths: &[usize]| {
            self.grow_pools(stream, lengths)?;
            self.storage.grow_index(stream, lengths.iter().sum())
        };
        grow_to(wished).or_else(|_| grow_to(needed))
    }

    fn grow_pools(&mut self, stream: &Stream, lengths: &[usize]) -> Result<()> {
        lengths
            .iter()
            .enumerate()
            .try_for_each(|(pool, &rows)| self.storage.grow_pool(stream, pool, rows))
    }

    /// Waits for each pool's length.
    pub(crate) fn lengths(&self, stream: &Stream) -> Result<Vec<usize>> {
        Ok(self.storage.counts(stream)?.iter().map(|pool| pool.live as usize).collect())
    }

    /// What the table would count against the limit with at least these lengths.
    fn cost(&self, lengths: &[usize]) -> usize {
        let costs = self
            .storage
            .pools
            .iter()
            .zip(lengths)
            .map(|(pool, &len)| len.max(pool.capacity).saturating_mul(pool.cost()));
        costs.fold(0, usize::saturating_add)
    }

    fn ensure_within_limit(&self, lengths: &[usize]) -> Result<()> {
        match (self.config.memory_limit, self.cost(lengths)) {
            (Some(limit), needed) if needed > limit => Err(Error::MemoryLimit { needed, limit }),
            _ => Ok(()),
        }
    }
}
