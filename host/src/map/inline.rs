//! The map that keeps each value beside its key.

use std::fmt;

use bytemuck::Pod;
use warpstore_kernels::map::add::Number;

use super::types::{Addend, Key, Statistics};
use crate::device::{Call, Scratch, Span, SpanMut};
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::map::{self as ops, Adder, Destination, Entries, NewValues};
use crate::ops::scan::Scanner;
use crate::{Buffer, Input, MAX_BATCH, Output, Result, Stream};

/// A hash map in device memory, from integer keys to plain values.
///
/// It grows as needed, and no key is reserved. The same calls give the same entries on every run
/// and device. A call that returns an error has changed nothing. A call that changes nothing and
/// waits for the device also reports earlier faults, as [`check`](Self::check) does.
///
/// Dropping the map waits for the work that is queued on it, and logs a warning if it has faults
/// that no call has reported.
///
/// ```
/// use warpstore::{Device, map::HashMap};
///
/// let stream = Device::auto()?.stream()?;
/// let mut map = HashMap::<u64, f32>::new(&stream)?;
/// map.insert(&stream, &[7, u64::MAX, 7], &[1.0, 2.0, 3.0])?;
/// map.add(&stream, &[7, 7], &[0.25, 0.25])?;
///
/// let (mut values, mut found) = ([-1.0; 3], [0; 3]);
/// map.get(&stream, &[7, 8, u64::MAX], &mut values, &mut found)?;
/// assert_eq!((values, found), ([3.5, -1.0, 2.0], [1, 0, 1]));
/// assert_eq!(map.len(&stream)?, 2);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct HashMap<K, V> {
    entries: Entries<K, V>,
    /// The set that finds repeated keys, and before that the groups of an insert.
    cells: Scratch<u32>,
    /// A word for each key of a batch.
    words: Scratch<u64>,
    scanner: Scanner,
    adder: Adder,
}

/// What happens to the values of the keys that are present.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Assign,
    Add(Number),
}

impl<K: Key, V: Pod> HashMap<K, V> {
    /// An empty map on the stream's device.
    pub fn new(stream: &Stream) -> Result<Self> {
        Self::with_capacity(stream, 0)
    }

    /// An empty map that holds `capacity` entries without growing.
    pub fn with_capacity(stream: &Stream, capacity: usize) -> Result<Self> {
        Ok(Self {
            entries: Entries::new(&Call::uncaptured(stream, "creating a map")?, capacity)?,
            cells: Scratch::default(),
            words: Scratch::default(),
            scanner: Scanner::default(),
            adder: Adder::default(),
        })
    }

    /// Stores `values[i]` under `keys[i]`, replacing any old value. Of a repeated key, the last
    /// value wins. It waits for the device only if the batch might exceed the capacity.
    ///
    /// At the [memory limit](Self::set_memory_limit), new keys are admitted in the order in which
    /// they first appear. The others are skipped, and [`check`](Self::check) reports their
    /// positions as [`NoRoom`](crate::FaultKind::NoRoom).
    pub fn insert<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        values: impl Into<Input<'a, V>>,
    ) -> Result<()> {
        let (keys, values) = (keys.into(), values.into());
        ensure_len("the values", values.len(), keys.len())?;
        with_keys(stream, keys, |call, keys| {
            self.store(call, keys, NewValues::Copies(call.input(values)?))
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
        self.look_up(stream, keys.into(), 1, values.into(), found.into(), ops::get)
    }

    /// Replaces the values of the keys that are present, and skips the others. Of a repeated key,
    /// the last value wins.
    pub fn assign<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        values: impl Into<Input<'a, V>>,
    ) -> Result<()> {
        self.update(stream, keys.into(), values.into(), Change::Assign)
    }

    /// Adds to the values of the keys that are present, and skips the others.
    ///
    /// Every value of a repeated key is added. The bits of a float sum depend only on the key's
    /// old value and on its new ones in their order. For up to 256 of them, they are those of
    /// adding one after another.
    pub fn add<'a>(
        &mut self,
        stream: &Stream,
        keys: impl Into<Input<'a, K>>,
        values: impl Into<Input<'a, V>>,
    ) -> Result<()>
    where
        V: Addend,
    {
        self.update(stream, keys.into(), values.into(), Change::Add(V::NUMBER))
    }

    /// Removes the keys that are present. Their slots can be used again at once.
    pub fn erase<'a>(&mut self, stream: &Stream, keys: impl Into<Input<'a, K>>) -> Result<()> {
        with_keys(stream, keys.into(), |call, keys| {
            let _span = tracing::debug_span!("map_erase", keys = keys.len()).entered();
            ops::erase(call, &mut self.entries, keys, &mut self.words)
        })
    }

    /// Removes every entry, and keeps the memory.
    pub fn clear(&mut self, stream: &Stream) -> Result<()> {
        let _span = tracing::debug_span!("map_clear").entered();
        self.entries.clear(&Call::uncaptured(stream, "clearing a map")?)
    }

    /// Waits for the number of entries.
    pub fn len(&self, stream: &Stream) -> Result<usize> {
        let len = self.entries.fetch_len(&Call::uncaptured(stream, "waiting for a map")?)?;
        self.check(stream).map(|()| len)
    }

    /// Waits to tell whether there are no entries.
    pub fn is_empty(&self, stream: &Stream) -> Result<bool> {
        Ok(self.len(stream)? == 0)
    }

    /// The entries that fit without growing.
    pub fn capacity(&self) -> usize {
        self.entries.shape().capacity()
    }

    /// Makes room for `capacity` entries in all. Past the memory limit this is an error.
    pub fn reserve(&mut self, stream: &Stream, capacity: usize) -> Result<()> {
        self.entries.reserve(&Call::uncaptured(stream, "growing a map")?, capacity)
    }

    /// Keeps the slots within `bytes`. It is an error if they already take more.
    ///
    /// The limit leaves out a batch's scratch, and the old slots while the map grows.
    pub fn set_memory_limit(&mut self, bytes: usize) -> Result<()> {
        self.entries.set_memory_limit(bytes)
    }

    /// Every key, and its value at the same index, in no fixed order. Waits for the device.
    pub fn export(&self, stream: &Stream) -> Result<(Buffer<K>, Buffer<V>)> {
        let _span = tracing::debug_span!("map_export").entered();
        let (len, call) = (self.len(stream)?, &Call::new(stream));
        let (mut keys, mut values) = (Buffer::uninit(stream, len)?, Buffer::uninit(stream, len)?);
        ops::export(call, &self.entries, keys.span_mut(call)?, values.span_mut(call)?)?;
        Ok((keys, values))
    }

    /// Reads the whole map, and waits for its statistics.
    pub fn statistics(&self, stream: &Stream) -> Result<Statistics> {
        let (len, shape) = (self.len(stream)?, self.entries.shape());
        let (sum, longest) = ops::displacements(&Call::new(stream), &self.entries)?;
        Ok(Statistics {
            len,
            capacity: shape.capacity(),
            load: len as f64 / shape.slots() as f64,
            bytes: shape.bytes(),
            scratch_bytes: self.cells.bytes() + self.words.bytes() + self.adder.bytes(),
            mean_displacement: sum as f64 / len.max(1) as f64,
            longest_displacement: longest as usize,
        })
    }

    /// Waits for the map's queued changes, and reports the elements that they skipped, once.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        stream.refuse_capture("waiting for a map")?;
        self.entries.faults().check(stream)
    }

    fn store(&mut self, call: &Call, keys: Span<K>, values: NewValues<V>) -> Result<()> {
        let _span = tracing::debug_span!("map_insert", keys = keys.len()).entered();
        let Self { entries, cells, words, scanner, .. } = self;
        ops::insert(call, entries, keys, values, cells, words, scanner)
    }

    /// Has `get` write `width` elements and a flag for each key, and delivers them.
    fn look_up<T: Pod>(
        &self,
        stream: &Stream,
        keys: Input<K>,
        width: usize,
        values: Output<T>,
        found: Output<u8>,
        get: impl FnOnce(&Call, &Entries<K, V>, Span<K>, SpanMut<T>, SpanMut<u8>) -> Result<()>,
    ) -> Result<()> {
        let _span = tracing::debug_span!("map_get", keys = keys.len()).entered();
        ensure_len("the output", values.len(), keys.len().saturating_mul(width))?;
        ensure_len("the found flags", found.len(), keys.len())?;
        let Some(call) = begin(stream, keys)? else { return Ok(()) };
        let (values, found) = (call.output_keeping(values)?, call.output(found)?);
        get(&call, &self.entries, call.input(keys)?, values, found)?;
        if call.finish()? { self.check(stream) } else { Ok(()) }
    }

    fn update(
        &mut self,
        stream: &Stream,
        keys: Input<K>,
        values: Input<V>,
        change: Change,
    ) -> Result<()> {
        ensure_len("the values", values.len(), keys.len())?;
        with_keys(stream, keys, |call, keys| {
            let to = Destination::values(call, &mut self.entries, keys)?;
            change.apply(call, to, values, &mut self.cells, &mut self.adder)
        })
    }
}

/// What a [`PooledMap`](super::PooledMap) asks of its index, whose values number the rows of `pool`.
impl<K: Key> HashMap<K, u64> {
    pub(super) fn insert_rows(
        &mut self,
        stream: &Stream,
        keys: Input<K>,
        start: usize,
    ) -> Result<()> {
        with_keys(stream, keys, |call, keys| self.store(call, keys, NewValues::RowsFrom(start)))
    }

    pub(super) fn get_rows<T: Pod>(
        &self,
        stream: &Stream,
        keys: Input<K>,
        pool: &Buffer<T>,
        width: usize,
        rows: Output<T>,
        found: Output<u8>,
    ) -> Result<()> {
        self.look_up(stream, keys, width, rows, found, |call, entries, keys, rows, found| {
            ops::get_rows(call, entries, keys, pool.span(call)?, width, rows, found)
        })
    }

    pub(super) fn update_rows<T: Pod>(
        &mut self,
        stream: &Stream,
        keys: Input<K>,
        pool: &mut Buffer<T>,
        width: usize,
        rows: Input<T>,
        change: Change,
    ) -> Result<()> {
        ensure_len("the rows", rows.len(), keys.len().saturating_mul(width))?;
        with_keys(stream, keys, |call, keys| {
            let Self { entries, cells, words, adder, .. } = self;
            let to = Destination::rows(call, entries, keys, pool.span_mut(call)?, width, words)?;
            change.apply(call, to, rows, cells, adder)
        })
    }
}

impl Change {
    fn apply<T: Pod>(
        self,
        call: &Call,
        to: Destination<T>,
        values: Input<T>,
        cells: &mut Scratch<u32>,
        adder: &mut Adder,
    ) -> Result<()> {
        let _span = tracing::debug_span!("map_update", values = values.len()).entered();
        match self {
            Self::Assign => ops::assign(call, to, call.input(values)?, cells),
            Self::Add(number) => adder.add(call, to, call.input(values)?, number, cells),
        }
    }
}

/// Starts a call on a batch, unless that is empty.
fn begin<'a, K: Key>(stream: &'a Stream, keys: Input<K>) -> Result<Option<Call<'a>>> {
    let call = Call::uncaptured(stream, "an operation on a map")?;
    ensure_at_most("the number of keys", keys.len(), MAX_BATCH)?;
    Ok((!keys.is_empty()).then_some(call))
}

/// Runs `work` with the keys on the device, unless there are none.
fn with_keys<K: Key>(
    stream: &Stream,
    keys: Input<K>,
    work: impl FnOnce(&Call, Span<K>) -> Result<()>,
) -> Result<()> {
    begin(stream, keys)?.map_or(Ok(()), |call| work(&call, call.input(keys)?))
}

impl<K, V> fmt::Debug for HashMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let capacity = self.entries.shape().capacity();
        f.debug_struct("HashMap").field("capacity", &capacity).finish_non_exhaustive()
    }
}
