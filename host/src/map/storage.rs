//! A map's slots, and how many it should have.

use warpstore_kernels::Ptr;
use warpstore_kernels::map::walk::Rehash;
use warpstore_kernels::map::{BUCKET, SIDE_SLOTS, Slots};

use crate::{Buffer, Error, Result, Stream};

/// The fewest slots of a map, side slots included.
const FEWEST_SLOTS: usize = 18;

/// The size of a table.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// The slots that are probed.
    pub slots: usize,
    /// Words in a slot.
    stride: usize,
}

impl Shape {
    /// The smallest table for values of this size.
    pub fn smallest(value_bytes: usize) -> Self {
        let stride = (1 + value_bytes.div_ceil(8)).next_multiple_of(2);
        Self { slots: 0, stride }.with_total(FEWEST_SLOTS)
    }

    /// The table that `keys` entries fill by half.
    pub fn roomy_for(self, keys: usize) -> Self {
        self.with_total(keys.saturating_mul(2).max(2 * FEWEST_SLOTS))
    }

    /// The smallest table whose capacity is `keys` or more.
    pub fn tight_for(self, keys: usize) -> Self {
        let buckets = keys.saturating_mul(5).div_ceil(3 * BUCKET as usize);
        Self { slots: buckets * BUCKET as usize, ..self }
    }

    /// This table, or the largest within `bytes`, which must hold the smallest.
    pub fn within(self, bytes: usize) -> Self {
        if self.bytes() <= bytes { self } else { self.with_total(bytes / (8 * self.stride)) }
    }

    /// The entries at load 0.6, beyond which linear probing slows quickly.
    pub fn capacity(self) -> usize {
        (self.slots as u128 * 3 / 5) as usize
    }

    pub fn bytes(self) -> usize {
        (self.slots + SIDE_SLOTS as usize).saturating_mul(8 * self.stride)
    }

    fn with_total(self, total: usize) -> Self {
        Self { slots: (total - SIDE_SLOTS as usize) / BUCKET as usize * BUCKET as usize, ..self }
    }
}

/// The slots.
pub(super) struct Storage {
    words: Buffer<u64>,
    pub shape: Shape,
}

impl Storage {
    pub fn new(stream: &Stream, shape: Shape) -> Result<Self> {
        if shape.bytes() > isize::MAX as usize {
            return Err(Error::OutOfMemory { bytes: shape.bytes() });
        }
        Ok(Self { words: Buffer::filled(stream, shape.bytes() / 8, 0xff)?, shape })
    }

    pub fn read(&self, stream: &Stream) -> Result<Slots> {
        Ok(self.view(self.words.read(stream)?))
    }

    pub fn write(&mut self, stream: &Stream) -> Result<Slots> {
        let words = self.words.write(stream)?;
        Ok(self.view(words))
    }

    pub fn clear(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the range is the whole buffer.
        unsafe { stream.fill(self.words.write(stream)?, self.words.len(), 0xff) }
    }

    /// Moves the entries into a table of this shape, if that is larger.
    pub fn grow(&mut self, stream: &Stream, shape: Shape) -> Result<()> {
        if shape.slots <= self.shape.slots {
            return Ok(());
        }
        let _span = tracing::debug_span!("map_grow", bytes = shape.bytes()).entered();
        let from = self.read(stream)?;
        let mut grown = Self::new(stream, shape)?;
        // SAFETY: the new table is vacant and larger, and has the same stride.
        unsafe { stream.launch(Rehash { from, to: grown.write(stream)? }, self.shape.slots)? };
        *self = grown;
        Ok(())
    }

    fn view(&self, words: Ptr<u64>) -> Slots {
        Slots { words, len: self.shape.slots as u64, stride: self.shape.stride as u64 }
    }
}
