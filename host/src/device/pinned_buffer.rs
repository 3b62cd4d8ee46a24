//! Typed host memory that a device copies from by itself.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

use super::arguments::Source;
use super::buffer::ensure_within;
use super::readers::Readers;
use super::{Device, Input, PinnedWords};
use crate::Result;

/// An array in page-locked host memory. As an [`Input`], its copy is only queued, where a host
/// slice is copied before the call returns.
///
/// Changing or dropping it waits for the copies that still read it. Allocating one is slow, so keep
/// a few and refill them. `docs/host-memory.md` shows a loader that does.
///
/// ```
/// use warpstore::{Buffer, Device, PinnedBuffer};
///
/// let stream = Device::auto()?.stream()?;
/// let mut keys = PinnedBuffer::<u64>::zeroed(stream.device(), 3)?;
/// let mut on_device = Buffer::zeroed(&stream, 3)?;
/// keys.as_mut_slice()?.copy_from_slice(&[7, 8, 9]);
/// on_device.copy_from(&stream, &keys)?;
/// keys.as_mut_slice()?.fill(0); // waits for the copy
/// assert_eq!(on_device.to_vec(&stream)?, [7, 8, 9]);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct PinnedBuffer<T> {
    memory: PinnedWords,
    readers: Readers,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> PinnedBuffer<T> {
    /// `len` elements of zero bytes, for the streams of `device`. Other devices copy them as they
    /// do a host slice. On the CPU this is ordinary memory.
    pub fn zeroed(device: &Device, len: usize) -> Result<Self> {
        // With room to align the first element. No allocator grants a size that has saturated.
        let bytes = len.saturating_mul(size_of::<T>()).saturating_add(align_of::<T>());
        let memory = PinnedWords::new(device, bytes.div_ceil(size_of::<u64>()))?;
        Ok(Self { memory, readers: Readers::new(device), len, element: PhantomData })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The elements, without waiting.
    pub fn as_slice(&self) -> &[T] {
        // SAFETY: the memory holds this many aligned elements, any bytes are a `T`, and copies
        // only read them.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }

    /// Waits for the queued copies that read the buffer, and gives the elements for writing.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.readers.wait()?;
        // SAFETY: as in `as_slice`. No copy is queued, and the borrow keeps new ones away.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) })
    }

    /// A part of the buffer, as an input.
    pub fn slice(&self, range: Range<usize>) -> Result<Input<'_, T>> {
        ensure_within(&range, self.len)?;
        Ok(Input(Source::Pinned(&self.as_slice()[range], &self.readers)))
    }

    fn start(&self) -> *mut T {
        self.memory.ptr().raw().map_addr(|first| first.next_multiple_of(align_of::<T>())).cast()
    }
}

impl<'a, T: Pod> From<&'a PinnedBuffer<T>> for Input<'a, T> {
    fn from(buffer: &'a PinnedBuffer<T>) -> Self {
        Self(Source::Pinned(buffer.as_slice(), &buffer.readers))
    }
}

impl<T> Drop for PinnedBuffer<T> {
    fn drop(&mut self) {
        if let Err(error) = self.readers.wait() {
            tracing::warn!(%error, "a copy from a page-locked buffer could not be waited for");
        }
    }
}

impl<T> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = std::any::type_name::<T>();
        write!(f, "PinnedBuffer<{element}>({} for {})", self.len, self.readers.device)
    }
}
