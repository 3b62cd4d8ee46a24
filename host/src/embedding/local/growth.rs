//! Making room for new keys, within a memory limit.
//!
//! The host knows an upper bound on each pool's length, which the device tightens by reports that
//! nobody waits for. While a whole batch of new keys would fit under that bound, a pull just
//! queues its kernels. Otherwise it waits for the exact number of new keys.
//!
//! Which keys are admitted depends only on that number and on the keys that are stored, never on
//! timing or on the memory that the pools happen to hold. What one dim does not use goes to another.

use crate::device::Call;
use crate::embedding::config::{TableConfig, row_cost};
use crate::ops::rows::{Batch, Candidates, KeyedRows, NewKeyCounter, Room};
use crate::{Error, Result};

/// Batches of spare rows that a training table keeps, so that the host can run ahead.
const BATCHES_AHEAD: usize = 2;

/// How a table grows.
pub struct Growth {
    limit: usize,
    /// What a key of each pool counts against it.
    costs: Vec<usize>,
    counter: NewKeyCounter,
    /// Whether rows are evicted at the limit, so that no key is refused.
    evicts: bool,
    overflow: Option<Vec<usize>>,
}

/// What room is made for.
#[derive(Clone, Copy, PartialEq)]
pub enum Outlook {
    /// A batch that more like it will follow.
    Training,
    OneOff,
    /// Saved rows, which must not be lost: if the limit refuses one, that is an error.
    AllOrNone,
}

impl Growth {
    pub fn new(rows: &KeyedRows, limit: Option<usize>) -> Self {
        let costs =
            (0..rows.pools().count()).map(|pool| row_cost(rows.pools().shape(pool))).collect();
        let (limit, counter) = (limit.unwrap_or(usize::MAX), NewKeyCounter::default());
        Self { limit, costs, counter, evicts: false, overflow: None }
    }

    /// That of a table's own rows.
    pub fn of_table(rows: &KeyedRows, config: &TableConfig) -> Self {
        Self { evicts: config.eviction.is_some(), ..Self::new(rows, config.memory_limit) }
    }

    /// Makes room for the candidates that the limit admits. A table that evicts gets none if they
    /// [overflow](Growth::overflow) it, and must ask again after an eviction.
    pub fn make_room(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        (batch, candidates): (&Batch, Candidates),
        outlook: Outlook,
    ) -> Result<Room> {
        let offered = rows.pools().by_pool(batch.layout().offers());
        let (evicts, had_overflow) =
            (self.evicts && outlook != Outlook::AllOrNone, self.overflow.take().is_some());
        if evicts {
            call.stream().refuse_capture("creating rows in a table that evicts by itself")?;
            // A call may have failed between the two steps of an eviction.
            if !self.fits(rows, &vec![0; offered.len()]) {
                self.trim(call, rows, &rows.lengths(call)?)?;
            }
        }
        // A replay makes its own room.
        if batch.layout().len() == 0
            || call.stream().is_capturing()
            || wait_for_room(rows, &offered)?
        {
            return Ok(Room::ForAll);
        }
        let fits = |lengths: &[usize]| {
            evicts
                || outlook == Outlook::AllOrNone
                || cost(&self.costs, lengths.iter().copied()) <= self.limit
        };
        let counted = self.counter.count(call, rows, (batch, candidates), fits)?;
        if evicts && self.cost(counted.after()) > self.limit {
            self.overflow = Some(counted.after().to_vec());
            return Ok(Room::Counted(counted));
        }
        self.ensure_within_limit(counted.after())?;
        let wish = |(pool, (&before, &needed)): (usize, (&usize, &usize))| {
            // A batch of mostly new keys is a bulk load, which says nothing about later batches.
            let is_steady = outlook == Outlook::Training && 2 * (needed - before) <= offered[pool];
            let ahead = if is_steady { BATCHES_AHEAD * offered[pool] } else { 0 };
            // After an eviction it is too late to allocate.
            if had_overflow { needed } else { with_spare(rows, pool, needed, ahead) }
        };
        let wished = counted.before().iter().zip(counted.after()).enumerate().map(wish).collect();
        self.grow(call, rows, counted.after(), wished)?;
        Ok(Room::Counted(counted))
    }

    /// Makes room for a new key at every position, of which each pool is offered this many.
    pub fn make_room_for_all(
        &self,
        call: &Call,
        rows: &mut KeyedRows,
        offered: &[usize],
    ) -> Result<()> {
        if wait_for_room(rows, offered)? {
            return Ok(());
        }
        let needed = self.lengths_with(call, rows, offered)?;
        let wish = |pool| with_spare(rows, pool, needed[pool], (BATCHES_AHEAD - 1) * offered[pool]);
        let wished = (0..needed.len()).map(wish).collect();
        self.grow(call, rows, &needed, wished)
    }

    /// Makes room for this many more keys in each pool.
    pub fn reserve(&self, call: &Call, rows: &mut KeyedRows, more: &[usize]) -> Result<()> {
        self.reserve_lengths(call, rows, &self.lengths_with(call, rows, more)?)
    }

    /// Allocates all that it takes to erase some keys and then reach the lengths `after`, in
    /// batches of up to `batch_len` keys.
    ///
    /// One pool may have to grow before another has lost its keys, and so pass the limit. No key
    /// may be added until [`trim`](Growth::trim) has ended that, even if this has failed.
    pub fn prepare(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        after: &[usize],
        batch_len: usize,
    ) -> Result<()> {
        self.ensure_within_limit(after)?;
        self.counter.reserve(call, rows, batch_len)?;
        rows.reserve_shrink(call)?;
        let lengths = rows.lengths(call)?.into_iter().zip(after);
        self.reserve_lengths(call, rows, &Vec::from_iter(lengths.map(|(now, &then)| now.max(then))))
    }

    /// If the pools hold more than the limit, cuts them to the `needed` lengths. After
    /// [`prepare`](Growth::prepare) it cannot run out of memory.
    pub fn trim(&self, call: &Call, rows: &mut KeyedRows, needed: &[usize]) -> Result<()> {
        if self.fits(rows, needed) {
            return Ok(());
        }
        match self.give_back(call, rows, needed) {
            // Only the smaller index needs memory, and the large one still works.
            Err(Error::OutOfMemory { .. }) if self.fits(rows, needed) => Ok(()),
            other => other,
        }
    }

    /// The keys that are stored must fit it.
    pub fn set_limit(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        limit: Option<usize>,
    ) -> Result<()> {
        self.limit = limit.unwrap_or(usize::MAX);
        self.trim(call, rows, &rows.lengths(call)?)
    }

    /// The lengths that the pools would have with the latest batch, if that takes an eviction.
    pub fn overflow(&self) -> Option<&[usize]> {
        self.overflow.as_deref()
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// What a key of a pool counts against the limit.
    pub fn key_cost(&self, pool: usize) -> usize {
        self.costs[pool]
    }

    /// What pools of these lengths count against the limit.
    pub fn cost(&self, lengths: &[usize]) -> usize {
        cost(&self.costs, lengths.iter().copied())
    }

    fn reserve_lengths(&self, call: &Call, rows: &mut KeyedRows, needed: &[usize]) -> Result<()> {
        // Growing by a share of the size keeps a call before each batch from taking quadratic time.
        let wish = |(pool, &needed): (usize, &usize)| match rows.pools().capacity(pool) {
            capacity if needed > capacity => needed.max(capacity + capacity / 8),
            _ => needed,
        };
        self.grow(call, rows, needed, needed.iter().enumerate().map(wish).collect())?;
        let slots = slots_for(needed.iter().sum());
        if slots / 5 >= rows.index_slots() / 4 { rows.rebuild_index(call, slots) } else { Ok(()) }
    }

    /// Each pool's length with `more` keys, unless the limit forbids them.
    fn lengths_with(&self, call: &Call, rows: &KeyedRows, more: &[usize]) -> Result<Vec<usize>> {
        let lengths = rows.lengths(call)?.into_iter().zip(more);
        let lengths: Vec<usize> = lengths.map(|(len, &more)| len.saturating_add(more)).collect();
        self.ensure_within_limit(&lengths).map(|()| lengths)
    }

    fn ensure_within_limit(&self, lengths: &[usize]) -> Result<()> {
        match self.cost(lengths) {
            needed if needed > self.limit => Err(Error::MemoryLimit { needed, limit: self.limit }),
            _ => Ok(()),
        }
    }

    /// Whether the pools' memory is within the limit once they take these lengths.
    fn fits(&self, rows: &KeyedRows, lengths: &[usize]) -> bool {
        let held =
            lengths.iter().enumerate().map(|(pool, &len)| len.max(rows.pools().capacity(pool)));
        cost(&self.costs, held) <= self.limit
    }

    /// Grows to the `wished` lengths if the limit and the device allow, and else to the `needed`.
    fn grow(
        &self,
        call: &Call,
        rows: &mut KeyedRows,
        needed: &[usize],
        mut wished: Vec<usize>,
    ) -> Result<()> {
        if let ([wish], [cost]) = (&mut wished[..], &self.costs[..]) {
            *wish = (self.limit / cost).min(*wish);
        }
        let wished = if self.fits(rows, &wished) { &wished } else { needed };
        if !self.fits(rows, needed) {
            self.give_back(call, rows, needed)?;
        }
        let mut grow_to = |lengths: &[usize]| {
            lengths
                .iter()
                .enumerate()
                .try_for_each(|(pool, &len)| rows.grow_pool(call, pool, len))?;
            let keys = lengths.iter().sum();
            if keys <= rows.index_capacity() {
                Ok(())
            } else {
                rows.rebuild_index(call, slots_for(keys))
            }
        };
        grow_to(wished).or_else(|_| grow_to(needed))
    }

    /// Frees the rows beyond the `needed` ones, and the index slots that went with them.
    fn give_back(&self, call: &Call, rows: &mut KeyedRows, needed: &[usize]) -> Result<()> {
        for (pool, &len) in needed.iter().enumerate() {
            if rows.pools().capacity(pool) > len {
                rows.shrink_pool(call, pool, len)?;
            }
        }
        // The smaller index is a little fuller than usual, so that a small shift does not rebuild it.
        let keys = needed.iter().sum();
        if rows.index_slots() > slots_for(keys) + 64 {
            rows.rebuild_index(call, 2 * keys)
        } else {
            Ok(())
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.counter.bytes()
    }
}

/// Whether there is room even if every position is a new key. If the bounds say no, waits for the
/// reports of earlier batches, but no longer than it takes.
fn wait_for_room(rows: &KeyedRows, offered: &[usize]) -> Result<bool> {
    while !rows.has_room(offered) {
        if rows.pools().is_settled()? {
            return Ok(rows.has_room(offered));
        }
        std::thread::yield_now();
    }
    Ok(true)
}

/// A pool's `needed` length with `ahead` spare rows. One that must grow does so by a share of its size.
fn with_spare(rows: &KeyedRows, pool: usize, needed: usize, ahead: usize) -> usize {
    needed + ahead.max(if needed > rows.pools().capacity(pool) { needed / 8 } else { 0 })
}

fn cost(costs: &[usize], lengths: impl Iterator<Item = usize>) -> usize {
    lengths.zip(costs).map(|(len, &cost)| len.saturating_mul(cost)).fold(0, usize::saturating_add)
}

/// An index is built at load 0.4.
fn slots_for(keys: usize) -> usize {
    keys.saturating_mul(5) / 2
}
