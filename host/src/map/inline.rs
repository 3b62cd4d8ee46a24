//! The map that keeps each value beside its key.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::map::update::{Gate, Miss, Winner};
use warpstore_kernels::map::values::{Transfer, Values};

use super::raw::{RawMap, VALUE_ALIGNMENT};
use super::{Addend, Key, Statistics};
use crate::error::ensure_len;
use crate::{Buffer, Input, Output, Result, Stream};

/// A hash map in device memory, from integer keys to plain values.
///
/// It grows as needed, and no key is reserved. The same calls give the same entries on every run
/// and device. A call that waits for the device also reports earlier faults, as
/// [`check`](Self::check) does. Dropping the map waits for the work that is queued on it.
///
/// ```
/// use warpstore::{Device, map::HashMap};
///
/// let stream = Device::auto()?.stream()?;
/// let mut map = HashMap::<u64, f32>::new(&stream)?;
/// map.insert(&stream, &[7, u64::MAX, 7], &[1.0, 2.0, 3.0])?;
/// map.add(&stream, &[7], &[0.5])?;
///
/// let (mut values, mut found) = ([-1.0; 3], [0; 3]);
/// map.get(&stream, &[7, 8, u64::MAX], &mut values, &mut found)?;
/// assert_eq!((values, found), ([3.5, -1.0, 2.0], [1, 0, 1]));
/// assert_eq!(map.len(&stream)?, 2);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct HashMap<K, V> {
    pub(super) raw: RawMap,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: Key, V: Pod> HashMap<K, V> {
    /// An empty map on the stream's device.
    pub fn new(stream: &Stream) -> Result<Self> {
        Self::with_capacity(stream, 0)
    }

    /// An empty map that holds `capacity` entries without growing.
    pub fn with_capacity(stream: &Stream, capacity: usize) -> Result<Self> {
        Ok(Self { raw: RawMap::new(stream, size_of::<V>(), capacity)?, types: PhantomData })
    }

    /// Stores `values[i]` under `keys[i]`, replacing any old value. Of a repeated key, the last
    /// value wins. It waits for the device only if the batch might exceed the capacity.
    ///
    /// # Errors
    /// At the [memory limit](Self::set_memory_limit), new keys are admitted in the order in which
    /// they first appear. The positions of the others are reported as
    /// [`NoRoom`](crate::FaultKind::NoRoom), after the rest of the batch is stored.
    pub fn insert<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        values: impl Into<Input<'a, V>>,
    ) -> Result<()> {
        let (keys, values) = (keys.into(), values.into());
        ensure_len("the values", values.len(), keys.len())?;
        RawMap::with_keys(stream, keys, |keys| {
            let values = values.stage(stream)?;
            // SAFETY: there is a `V` for each key.
            unsafe { self.raw.insert(stream, keys, Self::copies(values.ptr)) }
        })
    }

    /// Copies the value of each key, and sets its `found` flag to 1 or 0. A miss leaves its
    /// element of `values` as it is.
    pub fn get<'a>(
        &self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        values: impl Into<Output<'a, V>>,
        found: impl Into<Output<'a, u8>>,
    ) -> Result<()> {
        // SAFETY: a value is one `V`.
        unsafe { self.raw.get(stream, keys.into(), (Ptr::NULL, 1), values.into(), found.into()) }
    }

    /// Replaces the values of the keys that are present, and skips the others. Of a repeated key,
    /// the last value wins.
    pub fn assign<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        values: impl Into<Input<'a, V>>,
    ) -> Result<()> {
        self.update(stream, keys.into(), values.into(), Winner::Last, Self::copies)
    }

    /// Adds to the values of the keys that are present, and skips the others.
    ///
    /// Keys should be distinct. Only the first position of a repeated one is added, and the next
    /// call that waits reports the others as [`DuplicateKey`](crate::FaultKind::DuplicateKey).
    pub fn add<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        values: impl Into<Input<'a, V>>,
    ) -> Result<()>
    where
        V: Addend,
    {
        let transfer = Transfer::new(size_of::<V>(), V::ADD);
        let sums = |data: Ptr<V>| Values { data: data.cast(), start: 0, transfer };
        self.update(stream, keys.into(), values.into(), Winner::First, sums)
    }

    /// Removes the keys that are present. Their slots can be used again at once.
    pub fn erase<'a>(&mut self, stream: &Stream, keys: impl Into<Input<'a, K>>) -> Result<()> {
        self.raw.erase(stream, keys.into())
    }

    /// Removes every entry, and keeps the memory.
    pub fn clear(&mut self, stream: &Stream) -> Result<()> {
        self.raw.clear(stream)
    }

    /// Waits for the number of entries.
    pub fn len(&self, stream: &Stream) -> Result<usize> {
        self.raw.len(stream)
    }

    /// Waits to tell whether there are no entries.
    pub fn is_empty(&self, stream: &Stream) -> Result<bool> {
        Ok(self.len(stream)? == 0)
    }

    /// The entries that fit without growing.
    pub fn capacity(&self) -> usize {
        self.raw.storage.shape.capacity()
    }

    /// Makes room for `capacity` entries in all. Past the memory limit this is an error.
    pub fn reserve(&mut self, stream: &Stream, capacity: usize) -> Result<()> {
        self.raw.reserve(stream, capacity)
    }

    /// Keeps the slots within `bytes`. It is an error if they already take more.
    ///
    /// The limit leaves out a batch's scratch, and the old slots while the map grows.
    pub fn set_memory_limit(&mut self, bytes: usize) -> Result<()> {
        self.raw.set_memory_limit(bytes)
    }

    /// Every key, and its value at the same index, in no fixed order. Waits for the device.
    pub fn export(&self, stream: &Stream) -> Result<(Buffer<K>, Buffer<V>)> {
        // SAFETY: the values are `V`s.
        unsafe { self.raw.export(stream) }
    }

    /// Reads the whole map, and waits for its statistics.
    pub fn statistics(&self, stream: &Stream) -> Result<Statistics> {
        self.raw.statistics(stream)
    }

    /// Waits for the map's queued changes, and reports the elements that they skipped, once.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        self.raw.check(stream)
    }

    fn update(
        &mut self,
        stream: &Stream,
        keys: Input<K>,
        values: Input<V>,
        winner: Winner,
        describe: impl FnOnce(Ptr<V>) -> Values,
    ) -> Result<()> {
        let _span = tracing::debug_span!("map_update", keys = keys.len()).entered();
        ensure_len("the values", values.len(), keys.len())?;
        RawMap::with_keys(stream, keys, |keys| {
            self.raw.write(stream)?;
            let values = values.stage(stream)?;
            // SAFETY: there is a `V` for each key.
            unsafe {
                let election = self.raw.elect(stream, keys, winner, Gate::OPEN)?;
                self.raw.update(stream, election, describe(values.ptr), Ptr::NULL, Miss::Skipped)
            }
        })
    }

    fn copies(data: Ptr<V>) -> Values {
        let transfer = Transfer::copy(size_of::<V>(), data.address() | VALUE_ALIGNMENT);
        Values { data: data.cast(), start: 0, transfer }
    }
}

impl<K, V> fmt::Debug for HashMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let capacity = self.raw.storage.shape.capacity();
        f.debug_struct("HashMap").field("capacity", &capacity).finish_non_exhaustive()
    }
}
