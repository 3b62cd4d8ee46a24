//! A table's device memory: the index, and a pool of rows for each dim.

use bytemuck::Zeroable;
use warpstore_kernels::embedding::gather::is_aligned;
use warpstore_kernels::embedding::index::{BUCKET, Index, Rehash};
use warpstore_kernels::embedding::row::{Numbers, Row, Shape};
use warpstore_kernels::embedding::table::{self as kernel, Arrays, Clock, Header, Space};
use warpstore_kernels::hash::Random;

use warpstore_kernels::{Ptr, field};

use super::TableConfig;
use crate::device::{FaultLog, PinnedWords, Region};
use crate::error::ensure_at_most;
use crate::{Buffer, Device, Result, Stream};

/// What a key costs besides its row: 2.5 index slots, and a place on the free stack.
const BYTES_BESIDE_ROW: usize = 44;
/// The index is built at load 0.4, and rebuilt before it passes this many tenths.
const HIGHEST_LOAD_TENTHS: usize = 6;
/// The row numbers above this are markers.
const MAX_ROWS: usize = Row::PENDING.0 as usize;

pub(super) struct Storage {
    /// Every use of the table acquires this, so it orders the uses of the index and the regions.
    header: Buffer<Header>,
    spaces: Buffer<Space>,
    counts: Buffer<kernel::Pool>,
    index: Buffer<[u64; 2]>,
    mailbox: PinnedWords,
    random: Random,
    pub faults: FaultLog,
    pub pools: Vec<Pool>,
    /// For each key space, its pool.
    pub pool_of: Vec<usize>,
}

pub(super) struct Pool {
    pub shape: Shape,
    /// Rows that have memory.
    pub capacity: usize,
    /// The host's copy of the device's count of positions that have asked for a row.
    pub offered: u64,
    values: Region,
    state: Region,
    free: Region,
}

impl Pool {
    /// What one more row counts against the memory limit.
    pub fn cost(&self) -> usize {
        (self.shape.value_bytes() + 4 * self.shape.state_words) as usize + BYTES_BESIDE_ROW
    }

    /// Where its memory is, until it next grows.
    pub fn arrays(&self) -> Arrays {
        Arrays { values: self.values.ptr(), state: self.state.ptr(), free: self.free.ptr() }
    }

    /// The memory held for values and state, and for the free stack.
    pub fn bytes(&self) -> (usize, usize) {
        (self.values.bytes() + self.state.bytes(), self.free.bytes())
    }
}

impl Storage {
    pub fn new(stream: &Stream, config: &TableConfig) -> Result<Self> {
        let mut dims: Vec<usize> = config.spaces.iter().map(|space| space.dim).collect();
        dims.sort_unstable();
        dims.dedup();
        let pool_of = config
            .spaces
            .iter()
            .map(|space| dims.partition_point(|&dim| dim < space.dim))
            .collect();
        let region = || Region::new(stream.device(), usize::MAX);
        let pool = |&dim| {
            let shape = config.shape(dim);
            Pool {
                shape,
                capacity: 0,
                offered: 0,
                values: region(),
                state: region(),
                free: region(),
            }
        };
        let mut index = vacant_index(stream, 0)?;
        let clock = Clock { powers: [1.0; 2], ..Clock::zeroed() };
        let header =
            Header { index: view(stream, &mut index)?, clock, next_launch: 1, ..Header::zeroed() };
        let mut storage = Self {
            header: Buffer::from_slice(stream, &[header])?,
            spaces: Buffer::uninit(stream, config.spaces.len())?,
            counts: Buffer::zeroed(stream, dims.len())?,
            index,
            mailbox: PinnedWords::new(stream.device(), dims.len())?,
            random: Random::new(config.seed),
            faults: FaultLog::new(stream)?,
            pools: dims.iter().map(pool).collect(),
            pool_of,
        };
        storage.configure(stream, config)?;
        Ok(storage)
    }

    pub fn device(&self) -> &Device {
        self.header.device()
    }

    /// The shape of a key space's rows.
    pub fn shape(&self, space: usize) -> Shape {
        self.pools[self.pool_of[space]].shape
    }

    /// Whether the kernels for aligned outputs can write rows of every dim to `output`.
    pub fn is_aligned(&self, output: Numbers) -> bool {
        output.start.is_null() || self.pools.iter().all(|pool| is_aligned(pool.shape, output))
    }

    /// The table, for kernels on `stream` that only read it.
    pub fn read(&self, stream: &Stream) -> Result<kernel::Table> {
        Ok(kernel::Table {
            header: self.header.read(stream)?,
            spaces: self.spaces.read(stream)?,
            pools: self.counts.read(stream)?,
            mailbox: self.mailbox.ptr(),
            faults: self.faults.sink(stream)?,
            random: self.random,
            pool_count: self.pools.len() as u32,
        })
    }

    /// The table, for kernels on `stream` that change it.
    pub fn write(&mut self, stream: &Stream) -> Result<kernel::Table> {
        self.header.write(stream)?;
        self.counts.write(stream)?;
        self.read(stream)
    }

    /// Sends the settings of the key spaces.
    pub fn configure(&mut self, stream: &Stream, config: &TableConfig) -> Result<()> {
        let describe = |(space, &pool): (_, &usize)| {
            config.accessor.space(space, self.pools[pool].shape, pool)
        };
        let spaces: Vec<Space> = config.spaces.iter().zip(&self.pool_of).map(describe).collect();
        self.header.write(stream)?;
        // SAFETY: the buffer has an element for each space.
        unsafe { stream.write_small(&spaces, self.spaces.write(stream)?) }
    }

    /// Waits for the pools' exact counts.
    pub fn counts(&self, stream: &Stream) -> Result<Vec<kernel::Pool>> {
        self.counts.to_vec(stream)
    }

    /// Waits for the clock.
    pub fn clock(&self, stream: &Stream) -> Result<Clock> {
        Ok(self.header.to_vec(stream)?[0].clock)
    }

    pub fn set_clock(&mut self, stream: &Stream, clock: Clock) -> Result<()> {
        let table = self.write(stream)?;
        // SAFETY: the header is live.
        unsafe { stream.write_small(&[clock], field!(table.header, clock)) }
    }

    /// Vacates every slot of the index. The pools' lengths must be set next.
    pub fn clear_index(&mut self, stream: &Stream) -> Result<()> {
        self.write(stream)?;
        // SAFETY: the buffer has that length.
        unsafe { stream.fill(self.index.write(stream)?, self.index.len(), 0xff) }
    }

    /// Declares the first rows of each pool in use, in a table that never admits or erases keys.
    pub fn set_lengths(
        &mut self,
        stream: &Stream,
        lengths: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let table = self.write(stream)?;
        for (index, (pool, len)) in self.pools.iter_mut().zip(lengths).enumerate() {
            pool.offered = len as u64;
            // SAFETY: the pool exists.
            unsafe { stream.write_small(&[len as u32], field!(table.pools.at(index), live))? };
        }
        Ok(())
    }

    /// An upper bound on a pool's length once all queued work is done. Does not wait.
    pub fn bound(&self, pool: usize) -> usize {
        (self.pools[pool].offered - self.mailbox.get(pool)) as usize
    }

    /// Whether every queued change is done, so that the bounds are exact.
    pub fn is_settled(&self) -> Result<bool> {
        self.header.writer().is_idle()
    }

    pub fn index_slots(&self) -> usize {
        self.index.len()
    }

    /// The most keys that the index takes.
    pub fn index_capacity(&self) -> usize {
        self.index.len() * HIGHEST_LOAD_TENTHS / 10
    }

    /// Gives a pool memory for at least `rows` rows.
    pub fn grow_pool(&mut self, stream: &Stream, index: usize, rows: usize) -> Result<()> {
        if rows <= self.pools[index].capacity {
            return Ok(());
        }
        ensure_at_most("the number of rows of one dim", rows, MAX_ROWS)?;
        let _span =
            tracing::debug_span!("grow_pool", dim = self.pools[index].shape.dim, rows).entered();
        self.resize(stream, index, |pool| {
            pool.values.grow(stream, rows * pool.shape.value_bytes() as usize)?;
            pool.state.grow(stream, rows * 4 * pool.shape.state_words as usize)?;
            pool.capacity = rows;
            Ok(())
        })
    }

    /// Gives every pool a free stack that could take all its rows.
    pub fn grow_free_stacks(&mut self, stream: &Stream) -> Result<()> {
        for index in 0..self.pools.len() {
            if self.pools[index].free.bytes() < 4 * self.pools[index].capacity {
                self.resize(stream, index, |pool| pool.free.grow(stream, 4 * pool.capacity))?;
            }
        }
        Ok(())
    }

    /// Grows a pool's regions, and tells the device where they are even if only some grew.
    fn resize(
        &mut self,
        stream: &Stream,
        index: usize,
        grow: impl FnOnce(&mut Pool) -> Result<()>,
    ) -> Result<()> {
        let table = self.write(stream)?;
        let pool = &mut self.pools[index];
        let grown = grow(pool);
        let arrays = pool.arrays();
        // SAFETY: the pool exists.
        unsafe { stream.write_small(&[arrays], field!(table.pools.at(index), arrays))? };
        grown
    }

    /// Rebuilds the index if it cannot take `keys` keys.
    pub fn grow_index(&mut self, stream: &Stream, keys: usize) -> Result<()> {
        if keys <= self.index_capacity() { Ok(()) } else { self.rebuild_index(stream, keys) }
    }

    /// Rebuilds the index if `keys` keys would fill it beyond the load that it is built at.
    pub fn size_index(&mut self, stream: &Stream, keys: usize) -> Result<()> {
        if slots_for(keys) <= self.index.len() { Ok(()) } else { self.rebuild_index(stream, keys) }
    }

    fn rebuild_index(&mut self, stream: &Stream, keys: usize) -> Result<()> {
        let _span = tracing::debug_span!("rebuild_index", keys).entered();
        let table = self.write(stream)?;
        let mut larger = vacant_index(stream, keys)?;
        let (from, to) = (view(stream, &mut self.index)?, view(stream, &mut larger)?);
        // SAFETY: the new index is vacant and larger. The stream follows every use of the old one.
        unsafe {
            stream.launch(Rehash { from, to }, self.index.len())?;
            stream.write_small(&[to], field!(table.header, index))?;
        }
        self.index = larger;
        Ok(())
    }
}

fn slots_for(keys: usize) -> usize {
    (keys.saturating_mul(5) / 2).max(64).next_multiple_of(BUCKET as usize)
}

fn vacant_index(stream: &Stream, keys: usize) -> Result<Buffer<[u64; 2]>> {
    Buffer::filled(stream, slots_for(keys), 0xff)
}

fn view(stream: &Stream, index: &mut Buffer<[u64; 2]>) -> Result<Index> {
    Ok(Index { words: Ptr::cast(index.write(stream)?), len: index.len() as u64 })
}

impl Drop for Storage {
    fn drop(&mut self) {
        // The regions, the mailbox and the index do not know which kernels still use them.
        if let Err(error) = self.header.wait_until_unused() {
            tracing::warn!(%error, "a table was dropped after its device failed");
        }
    }
}
