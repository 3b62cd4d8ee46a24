//! Pools with an index from keys to their rows, and the sizes of both.

use warpstore_kernels::embedding::compact::CompactRows;
use warpstore_kernels::embedding::index::{BUCKET, Rehash};
use warpstore_kernels::embedding::table::{Clock, Space, TableView};
use warpstore_kernels::field;

use super::index_memory::IndexMemory;
use super::pools::{Footprint, Pools};
use super::stamp::Stamp;
use crate::Result;
use crate::device::{Call, Scratch};
use crate::ops::index::LengthBounds;

/// The index is rebuilt before its load passes this many tenths.
const HIGHEST_LOAD_TENTHS: usize = 6;

/// A table's device memory.
pub struct KeyedRows {
    /// Dropped first, when it waits for the kernels that use the fields below.
    pools: Pools,
    slots: IndexMemory,
    bounds: LengthBounds,
    /// Changes whenever a key may have come or gone.
    keys: Stamp,
    /// Changes whenever an entry may have come to another slot.
    placement: Stamp,
    /// Changes whenever a key or a row may have.
    contents: Stamp,
    identity: Stamp,
    /// Counts the rows that shrinking a pool moves.
    moved: Scratch<u32>,
    /// For each pool, the positions that ask for a row in the step that is being recorded.
    recorded: Vec<usize>,
}

impl KeyedRows {
    /// `pools` must be new.
    pub fn new(call: &Call, pools: Pools) -> Result<Self> {
        let mut rows = Self {
            slots: IndexMemory::new(call, 0, false)?,
            bounds: LengthBounds::new(call.device(), pools.count())?,
            keys: Stamp::default(),
            placement: Stamp::default(),
            contents: Stamp::default(),
            identity: Stamp::default(),
            moved: Scratch::default(),
            recorded: vec![0; pools.count()],
            pools,
        };
        rows.rebuild_index(call, 0).map(|()| rows)
    }

    pub fn pools(&self) -> &Pools {
        &self.pools
    }

    /// As [`Pools::configure`].
    pub fn configure(&mut self, call: &Call, settings: impl Iterator<Item = Space>) -> Result<()> {
        self.keys = Stamp::default();
        self.pools.configure(call, settings)
    }

    pub fn set_clock(&mut self, call: &Call, clock: Clock) -> Result<()> {
        self.pools.set_clock(call, clock)
    }

    /// Waits for each pool's length.
    pub fn lengths(&self, call: &Call) -> Result<Vec<usize>> {
        Ok(self.pools.counts(call)?.iter().map(|pool| pool.live as usize).collect())
    }

    /// While it stays the same, so do the keys and their rows.
    pub fn contents_stamp(&self) -> Stamp {
        self.contents
    }

    pub fn index_slots(&self) -> usize {
        self.slots.len()
    }

    /// The memory held.
    pub fn bytes(&self) -> Footprint {
        let (pools, [index, host]) = (self.pools.bytes(), self.slots.bytes());
        Footprint { index: pools.index + index, host: pools.host + host, ..pools }
    }

    /// The most keys that the index takes.
    pub fn index_capacity(&self) -> usize {
        self.slots.len() * HIGHEST_LOAD_TENTHS / 10
    }

    /// Whether each pool is known to have room for this many more keys. Does not wait.
    pub fn has_room(&self, more: &[usize]) -> bool {
        self.holds((0..self.pools.count()).map(|pool| self.bounds.get(pool) + more[pool]))
    }

    /// Whether the pools and the index take these lengths.
    pub(super) fn holds(&self, lengths: impl Iterator<Item = usize>) -> bool {
        let mut total = 0;
        let pools_hold = lengths.enumerate().all(|(pool, len)| {
            total += len;
            len <= self.pools.capacity(pool)
        });
        pools_hold && total <= self.index_capacity()
    }

    /// Gives a pool memory for at least `rows` rows.
    pub fn grow_pool(&mut self, call: &Call, pool: usize, rows: usize) -> Result<()> {
        self.pools.grow(call, pool, rows)
    }

    /// Allocates all that [`shrink_pool`](KeyedRows::shrink_pool) needs.
    pub fn reserve_shrink(&mut self, call: &Call) -> Result<()> {
        self.moved.reserve(call, 1)
    }

    /// Gives back a pool's memory beyond `rows` rows, or beyond its length if that is more. Waits.
    pub fn shrink_pool(&mut self, call: &Call, pool: usize, rows: usize) -> Result<()> {
        let counts = self.pools.counts(call)?[pool];
        let rows = rows.max(counts.live as usize);
        if counts.high_water as usize > rows {
            let _span = tracing::debug_span!("compact_pool", rows).entered();
            let (table, mut taken) = (self.rearrange(call)?, self.moved.span_mut(call, 1)?);
            call.fill(taken.reborrow(), 0)?;
            self.pools.renumber();
            let compact = CompactRows { table, taken: taken.ptr(), pool: pool as u32 };
            // SAFETY: the pool exists, and this stream may write the table. Afterwards the rows
            // below the length are all in use, which is what an empty free stack says.
            unsafe {
                call.stream().launch(compact, self.slots.len())?;
                call.stream()
                    .write_small(&[counts.live], field!(table.pools.at(pool), high_water))?;
            }
        }
        // SAFETY: rows are numbered below the length or the high-water mark, and both are now
        // within `rows`.
        unsafe { self.pools.shrink(call, pool, rows) }
    }

    /// Moves the keys into an index of about `slots` slots.
    ///
    /// # Panics
    /// If they may not fit.
    pub fn rebuild_index(&mut self, call: &Call, slots: usize) -> Result<()> {
        let _span = tracing::debug_span!("rebuild_index", slots).entered();
        let slots = slots.clamp(64, usize::MAX / 16).next_multiple_of(BUCKET as usize);
        let keys: usize = (0..self.pools.count()).map(|pool| self.bounds.get(pool)).sum();
        assert!(keys <= slots * HIGHEST_LOAD_TENTHS / 10, "{keys} keys in {slots} slots");
        let table = self.rearrange(call)?;
        let mut rebuilt = IndexMemory::new(call, slots, self.pools.is_on_host())?;
        let (from, to) = (self.slots.view(call)?, rebuilt.view(call)?);
        // SAFETY: the new index is vacant and has room. The stream follows every use of the old
        // one, since it may write the header, and so the old one is freed after them.
        unsafe {
            call.stream().launch(Rehash { from, to }, self.slots.len())?;
            call.stream().write_small(&[to], field!(table.header, index))?;
        }
        self.placement = Stamp::default();
        std::mem::replace(&mut self.slots, rebuilt).free(call)
    }

    /// Forgets every key, and keeps the memory.
    pub fn clear(&mut self, call: &Call) -> Result<()> {
        self.begin_erase(call)?;
        assert!(!self.pools.is_on_host(), "ways cannot be cleared");
        self.slots.vacate(call)?;
        // SAFETY: the index is vacant.
        unsafe { self.set_lengths(call, &vec![0; self.pools.count()]) }
    }

    /// Declares the first rows of each pool in use.
    ///
    /// # Safety
    /// The index must hold exactly those rows, which must have memory.
    pub(super) unsafe fn set_lengths(&mut self, call: &Call, lengths: &[usize]) -> Result<()> {
        let table = self.begin_erase(call)?;
        for (pool, &len) in lengths.iter().enumerate() {
            self.bounds.offer(pool, len);
            self.bounds.note(pool, len);
            let (offered, counts) = (self.bounds.offered(pool), table.pools.at(pool));
            // SAFETY: the pool exists, and each field has the type of its value.
            unsafe {
                call.stream().write_small(&[offered], field!(counts, offered))?;
                call.stream().write_small(&[len as u32], field!(counts, live))?;
                call.stream().write_small(&[0], field!(counts, high_water))?;
            }
        }
        Ok(())
    }

    /// The table, for kernels of `call` that only read it.
    pub(in crate::ops) fn read(&self, call: &Call) -> Result<TableView> {
        self.pools.read(call)
    }

    /// The table, for kernels of `call` that change rows and leave the keys alone.
    pub(in crate::ops) fn write(&mut self, call: &Call) -> Result<TableView> {
        self.contents = Stamp::default();
        self.rearrange(call)
    }

    /// The table, for kernels of `call` that only move keys or rows.
    pub(super) fn rearrange(&mut self, call: &Call) -> Result<TableView> {
        Ok(TableView { reports: self.bounds.reports(), ..self.pools.write(call)? })
    }

    /// The table, for kernels of `call` that offer each pool this many keys.
    pub(super) fn begin_admission(&mut self, call: &Call, offered: &[usize]) -> Result<TableView> {
        let (table, is_recorded) = (self.write(call)?, call.stream().is_capturing());
        (self.keys, self.placement) = (Stamp::default(), Stamp::default());
        for (pool, &keys) in offered.iter().enumerate() {
            if is_recorded { self.recorded[pool] += keys } else { self.bounds.offer(pool, keys) }
        }
        Ok(table)
    }

    /// The table, for kernels of `call` that remove keys.
    pub(super) fn begin_erase(&mut self, call: &Call) -> Result<TableView> {
        call.stream().refuse_capture("an erase")?;
        let table = self.write(call)?;
        (self.keys, self.placement) = (Stamp::default(), Stamp::default());
        self.pools.renumber();
        Ok(table)
    }

    /// Gives every pool the free stack that an erase needs.
    pub fn grow_free_stacks(&mut self, call: &Call) -> Result<()> {
        self.pools.grow_free_stacks(call)
    }

    pub(super) fn pools_mut(&mut self) -> &mut Pools {
        &mut self.pools
    }

    /// As [`FaultLog::keep_streams_apart`](crate::device::FaultLog::keep_streams_apart).
    pub fn keep_faults_apart(&mut self) {
        self.pools.faults_mut().keep_streams_apart();
    }

    pub(super) fn keys_stamp(&self) -> Stamp {
        self.keys
    }

    pub(super) fn placement(&self) -> Stamp {
        self.placement
    }

    pub(super) fn identity(&self) -> Stamp {
        self.identity
    }

    /// What the kernels that were recorded since the last call offer each pool.
    pub(super) fn take_recorded(&mut self) -> Vec<usize> {
        std::mem::replace(&mut self.recorded, vec![0; self.pools.count()])
    }
}
