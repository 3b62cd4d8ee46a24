//! The map from keys to rows of a pool.

use bytemuck::Pod;

use super::inline::{Change, HashMap};
use super::types::{Addend, Key};
use crate::error::ensure_at_most;
use crate::{Buffer, Error, Input, Output, Result, Stream};

/// A hash map from keys to rows of a buffer, the pool, whose width is chosen at run time.
///
/// The caller decides which row a key gets, and several keys may share one. Rows stay where they
/// are when keys are inserted or erased.
///
/// ```
/// use warpstore::{Buffer, Device, map::PooledMap};
///
/// let stream = Device::auto()?.stream()?;
/// let pool = Buffer::from_slice(&stream, &[0.0_f32, 0.5, 1.0, 1.5, 2.0, 2.5])?;
/// let mut map = PooledMap::<u64, f32>::new(&stream, pool, 2)?;
/// map.insert(&stream, &[70, 80], 1)?;
///
/// let (mut rows, mut found) = ([0.0; 4], [0; 2]);
/// map.get(&stream, &[80, 70], &mut rows, &mut found)?;
/// assert_eq!(rows, [2.0, 2.5, 1.0, 1.5]);
/// # Ok::<(), warpstore::Error>(())
/// ```
#[derive(Debug)]
pub struct PooledMap<K, T> {
    /// Every value is the number of a row of the pool.
    index: HashMap<K, u64>,
    pool: Buffer<T>,
    width: usize,
}

impl<K: Key, T: Pod> PooledMap<K, T> {
    /// A map without keys, over a pool of rows of `width` elements.
    pub fn new(stream: &Stream, pool: Buffer<T>, width: usize) -> Result<Self> {
        stream.device().ensure_same(pool.device())?;
        ensure_whole_rows(pool.len(), width)?;
        Ok(Self { index: HashMap::new(stream)?, pool, width })
    }

    /// Maps `keys[i]` to row `start + i`, and copies no row. Repeated keys and the memory limit
    /// are treated as by [`HashMap::insert`].
    pub fn insert<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        start: usize,
    ) -> Result<()> {
        let keys = keys.into();
        ensure_at_most("the end of the rows", start.saturating_add(keys.len()), self.rows())?;
        self.index.insert_rows(stream, keys, start)
    }

    /// Copies the row of each key, and sets its `found` flag to 1 or 0. A miss leaves its part of
    /// `rows` as it is.
    pub fn get<'a>(
        &self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        rows: impl Into<Output<'a, T>>,
        found: impl Into<Output<'a, u8>>,
    ) -> Result<()> {
        self.index.get_rows(stream, keys.into(), &self.pool, self.width, rows.into(), found.into())
    }

    /// Overwrites the row of each key. Of the positions that share a row, the last wins.
    ///
    /// [`check`](Self::check) reports a miss as [`MissingKey`](crate::FaultKind::MissingKey).
    pub fn assign<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        rows: impl Into<Input<'a, T>>,
    ) -> Result<()> {
        self.update(stream, keys.into(), rows.into(), Change::Assign)
    }

    /// Adds to the row of each key. All the positions that share a row are added, as those of a
    /// repeated key are by [`HashMap::add`].
    ///
    /// [`check`](Self::check) reports a miss as [`MissingKey`](crate::FaultKind::MissingKey).
    pub fn add<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        rows: impl Into<Input<'a, T>>,
    ) -> Result<()>
    where
        T: Addend,
    {
        self.update(stream, keys.into(), rows.into(), Change::Add(T::NUMBER))
    }

    /// Removes the keys that are present.
    pub fn erase<'a>(&mut self, stream: &Stream, keys: impl Into<Input<'a, K>>) -> Result<()> {
        self.index.erase(stream, keys)
    }

    /// Removes every key.
    pub fn clear(&mut self, stream: &Stream) -> Result<()> {
        self.index.clear(stream)
    }

    /// As [`HashMap::reserve`], for the index.
    pub fn reserve(&mut self, stream: &Stream, capacity: usize) -> Result<()> {
        self.index.reserve(stream, capacity)
    }

    /// As [`HashMap::set_memory_limit`], for the index.
    pub fn set_memory_limit(&mut self, bytes: usize) -> Result<()> {
        self.index.set_memory_limit(bytes)
    }

    /// The map from keys to row numbers, which also has the length, the export and the statistics.
    pub fn index(&self) -> &HashMap<K, u64> {
        &self.index
    }

    /// As [`HashMap::check`].
    pub fn check(&self, stream: &Stream) -> Result<()> {
        self.index.check(stream)
    }

    /// The rows of the pool.
    pub fn rows(&self) -> usize {
        self.pool.len() / self.width
    }

    /// The pool.
    pub fn pool(&self) -> &Buffer<T> {
        &self.pool
    }

    /// Swaps the pool for one with as many rows or more, and returns the old one.
    pub fn replace_pool(&mut self, pool: Buffer<T>) -> Result<Buffer<T>> {
        self.pool.device().ensure_same(pool.device())?;
        ensure_whole_rows(pool.len(), self.width)?;
        if pool.len() < self.pool.len() {
            return Err(Error::invalid("pool", "it has fewer rows than the one that it replaces"));
        }
        Ok(std::mem::replace(&mut self.pool, pool))
    }

    fn update(
        &mut self,
        stream: &Stream,
        keys: Input<K>,
        rows: Input<T>,
        change: Change,
    ) -> Result<()> {
        self.index.update_rows(stream, keys, &mut self.pool, self.width, rows, change)
    }
}

fn ensure_whole_rows(len: usize, width: usize) -> Result<()> {
    if width > 0 && len.is_multiple_of(width) {
        return Ok(());
    }
    Err(Error::invalid("pool", format!("{len} elements do not make rows of width {width}")))
}
