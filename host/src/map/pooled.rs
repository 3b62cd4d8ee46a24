//! The map from keys to rows of a pool.

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::map::Keys;
use warpstore_kernels::map::get::GetWords;
use warpstore_kernels::map::update::{Gate, Miss, Winner};
use warpstore_kernels::map::values::{Transfer, Values};

use super::raw::RawMap;
use super::{Addend, HashMap, Key};
use crate::error::{ensure_at_most, ensure_len};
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
        let values =
            Values { data: Ptr::NULL, start: start as u64, transfer: Transfer::copy(8, 0) };
        // SAFETY: the index's values are 64-bit numbers.
        RawMap::with_keys(stream, keys, |keys| unsafe {
            self.index.raw.insert(stream, keys, values)
        })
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
        let pool = (self.pool.read(stream)?, self.width);
        // SAFETY: `insert` admits only rows of the pool, which never shrinks.
        unsafe { self.index.raw.get(stream, keys.into(), pool, rows.into(), found.into()) }
    }

    /// Overwrites the row of each key. Of the positions that share a row, the last wins.
    ///
    /// The next call that waits reports a miss as [`MissingKey`](crate::FaultKind::MissingKey).
    pub fn assign<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        rows: impl Into<Input<'a, T>>,
    ) -> Result<()> {
        self.update(stream, keys.into(), rows.into(), Winner::Last, Transfer::copy)
    }

    /// Adds to the row of each key. Of the positions that share a row, only the first is added.
    ///
    /// The next call that waits reports the others as
    /// [`DuplicateKey`](crate::FaultKind::DuplicateKey), and a miss as
    /// [`MissingKey`](crate::FaultKind::MissingKey).
    pub fn add<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        rows: impl Into<Input<'a, T>>,
    ) -> Result<()>
    where
        T: Addend,
    {
        let sums = |bytes, _| Transfer::new(bytes, T::ADD);
        self.update(stream, keys.into(), rows.into(), Winner::First, sums)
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

    /// `describe` gets the bytes of a row, and the bitwise or of where the rows start.
    fn update(
        &mut self,
        stream: &Stream,
        keys: Input<K>,
        rows: Input<T>,
        winner: Winner,
        describe: impl FnOnce(usize, usize) -> Transfer,
    ) -> Result<()> {
        let _span = tracing::debug_span!("map_update", keys = keys.len()).entered();
        ensure_len("the rows", rows.len(), keys.len().saturating_mul(self.width))?;
        RawMap::with_keys(stream, keys, |keys| {
            let (raw, len) = (&mut self.index.raw, keys.len as usize);
            let (table, pool, rows) =
                (raw.write(stream)?, self.pool.write(stream)?, rows.stage(stream)?);
            let transfer =
                describe(self.width * size_of::<T>(), pool.address() | rows.ptr.address());
            let values = Values { data: rows.ptr.cast(), start: 0, transfer };
            let numbers = raw.words.get(stream, len)?;
            // SAFETY: there is a number and a row for each key. A number is a row of the pool, or
            // stays `NO_ROW`. The election is by number, so each row has one writer.
            unsafe {
                stream.fill(numbers, len, 0xff)?;
                stream.launch(GetWords { table, keys, values: numbers, found: Ptr::NULL }, len)?;
                let numbers = Keys { data: numbers.cast(), len: keys.len, bytes: 8 };
                let election = raw.elect(stream, numbers, winner, Gate::OPEN)?;
                raw.update(stream, election, values, pool.cast(), Miss::Skipped)
            }
        })
    }
}

fn ensure_whole_rows(len: usize, width: usize) -> Result<()> {
    if width > 0 && len.is_multiple_of(width) {
        return Ok(());
    }
    Err(Error::invalid("pool", format!("{len} elements do not make rows of width {width}")))
}
