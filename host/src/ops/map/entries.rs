//! A map's memory, its growth, and what the host knows of its contents.

use std::marker::PhantomData;

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::map::choose::Condition;
use warpstore_kernels::map::walk::Rehash;
use warpstore_kernels::map::{MapView, Slots};

use super::shape::Shape;
use crate::device::{Buffer, Call, FaultLog};
use crate::error::{Error, Result, ensure_at_most};
use crate::ops::index::LengthBounds;

/// The entries of a map from `K` to `V`, which never outnumber the capacity of their slots.
///
/// Dropping it waits for its queued work.
pub struct Entries<K, V> {
    slots: Buffer<u64>,
    shape: Shape,
    memory_limit: usize,
    /// The length, and the word of an insert's [`Condition`].
    counters: Buffer<u64>,
    len_bound: LengthBounds,
    /// Every value is a row number below this. `None` once other values have been stored.
    rows_used: Option<usize>,
    faults: FaultLog,
    types: PhantomData<fn() -> (K, V)>,
}

/// What kernels are about to store as values.
#[derive(Clone, Copy)]
pub(super) enum Stores {
    Nothing,
    RowsBelow(usize),
    Anything,
}

impl<K: Pod, V: Pod> Entries<K, V> {
    /// None yet, with room for `capacity`.
    pub fn new(call: &Call, capacity: usize) -> Result<Self> {
        let (stream, smallest) = (call.stream(), Shape::smallest(size_of::<V>()));
        let shape =
            if capacity <= smallest.capacity() { smallest } else { smallest.roomy_for(capacity) };
        Ok(Self {
            slots: vacant_slots(call, shape)?,
            shape,
            memory_limit: usize::MAX,
            counters: Buffer::zeroed(stream, 2)?,
            len_bound: LengthBounds::new(call.device(), 1)?,
            rows_used: Some(0),
            faults: FaultLog::new(stream)?,
            types: PhantomData,
        })
    }

    /// Waits for their number.
    pub fn fetch_len(&self, call: &Call) -> Result<usize> {
        Ok(call.download(self.counters.span(call)?)?[0] as usize)
    }

    pub fn clear(&mut self, call: &Call) -> Result<()> {
        refuse_capture(call)?;
        let (slots, counters) = (self.slots.span_mut(call)?, self.counters.span_mut(call)?);
        call.fill(slots, 0xff)?;
        call.fill(counters.slice(0..1), 0)?;
        self.len_bound.note(0, 0);
        self.rows_used = Some(0);
        Ok(())
    }

    /// Makes room for `capacity` entries in all.
    ///
    /// Two slots an entry hold a fifth more than was asked for. So requests that creep upwards
    /// still grow the map by a factor, and all their rehashes together take linear time.
    pub fn reserve(&mut self, call: &Call, capacity: usize) -> Result<()> {
        let (shape, limit) = (self.shape, self.memory_limit);
        if capacity <= shape.capacity() {
            return Ok(());
        }
        let grown = self.shape_for(capacity);
        if grown.capacity() < capacity && limit < usize::MAX {
            return Err(Error::MemoryLimit { needed: shape.tight_for(capacity).bytes(), limit });
        }
        self.grow(call, grown)
    }

    pub fn set_memory_limit(&mut self, limit: usize) -> Result<()> {
        let needed = self.shape.bytes();
        if needed > limit {
            return Err(Error::MemoryLimit { needed, limit });
        }
        self.memory_limit = limit;
        Ok(())
    }

    /// The shape that more entries than fit now would fill by half, or the largest within the limit.
    pub(super) fn shape_for(&self, entries: usize) -> Shape {
        self.shape.roomy_for(entries).within(self.memory_limit)
    }

    /// Moves the entries into slots of this shape, if it has more.
    pub(super) fn grow(&mut self, call: &Call, shape: Shape) -> Result<()> {
        assert_eq!(shape.stride(), self.shape.stride());
        if shape.slots() <= self.shape.slots() {
            return Ok(());
        }
        let _span = tracing::debug_span!("map_grow", bytes = shape.bytes()).entered();
        let from = self.view(call)?.slots;
        let mut grown = vacant_slots(call, shape)?;
        let to = slots_at(grown.span_mut(call)?.ptr(), shape);
        // SAFETY: both buffers have the size of their shapes. The new one is vacant, and has more
        // slots of the same stride.
        unsafe { call.stream().launch(Rehash { from, to }, self.shape.slots())? };
        (self.slots, self.shape) = (grown, shape);
        Ok(())
    }

    /// No less than the length, known without waiting.
    pub(super) fn len_bound(&self) -> usize {
        self.len_bound.get(0)
    }

    /// Waits for the length, and lowers the bound to it.
    pub(super) fn tighten_len_bound(&mut self, call: &Call) -> Result<usize> {
        let len = self.fetch_len(call)?;
        self.len_bound.note(0, len);
        Ok(len)
    }

    /// The map, for kernels of `call` that only read it. It is valid until `self` next changes.
    pub(super) fn view(&self, call: &Call) -> Result<MapView> {
        refuse_capture(call)?;
        Ok(self.view_at(self.slots.span(call)?.ptr(), self.counters.span(call)?.ptr()))
    }

    /// As [`view`](Self::view), for kernels that also erase keys, store values or report the length.
    pub(super) fn view_mut(&mut self, call: &Call, stores: Stores) -> Result<MapView> {
        refuse_capture(call)?;
        let (slots, len) = (self.slots.span_mut(call)?.ptr(), self.counters.span_mut(call)?.ptr());
        self.rows_used = match stores {
            Stores::Nothing => self.rows_used,
            Stores::RowsBelow(end) => self.rows_used.map(|used| used.max(end)),
            Stores::Anything => None,
        };
        Ok(self.view_at(slots, len))
    }

    /// As [`view_mut`](Self::view_mut), for kernels that add up to `keys` keys, at least one. The
    /// condition does not hold until they make it.
    pub(super) fn view_to_insert(
        &mut self,
        call: &Call,
        keys: usize,
        stores: Stores,
    ) -> Result<(MapView, Condition)> {
        let mut map = self.view_mut(call, stores)?;
        self.len_bound.offer(0, keys);
        map.offered = self.len_bound.offered(0);
        Ok((map, Condition { word: map.len.at(1_u32), value: map.offered }))
    }

    fn view_at(&self, slots: Ptr<u64>, len: Ptr<u64>) -> MapView {
        let (offered, surplus) = (self.len_bound.offered(0), self.len_bound.reports());
        MapView { slots: slots_at(slots, self.shape), len, offered, surplus }
    }
}

impl<K> Entries<K, u64> {
    /// Fails unless every value numbers a row of a pool of `len` elements, `width` to a row.
    pub(super) fn ensure_within_pool(&self, len: usize, width: usize) -> Result<()> {
        let used =
            self.rows_used.ok_or_else(|| Error::invalid("map", "it does not number rows"))?;
        ensure_at_most("the end of the rows", used, len.checked_div(width).unwrap_or(0))
    }
}

impl<K, V> Entries<K, V> {
    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn faults(&self) -> &FaultLog {
        &self.faults
    }
}

impl<K, V> Drop for Entries<K, V> {
    fn drop(&mut self) {
        // Queued kernels may still report the length to host memory that is about to be freed.
        match self.counters.wait_until_unused() {
            Ok(()) => self.faults.warn_of_unreported("map"),
            Err(error) => tracing::warn!(%error, "a map's last work failed"),
        }
    }
}

fn refuse_capture(call: &Call) -> Result<()> {
    call.stream().refuse_capture("an operation on a map")
}

fn vacant_slots(call: &Call, shape: Shape) -> Result<Buffer<u64>> {
    if shape.bytes() > isize::MAX as usize {
        return Err(Error::OutOfMemory { bytes: shape.bytes() });
    }
    Buffer::filled(call.stream(), shape.bytes() / 8, 0xff)
}

fn slots_at(words: Ptr<u64>, shape: Shape) -> Slots {
    Slots { words, len: shape.slots() as u64, stride: shape.stride() as u64 }
}
