//! Typed device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use warpstore_kernels::Ptr;

use super::arguments::{Part, Source, Target};
use super::memory::{Access, Memory};
use super::{Call, Device, Input, Output, Span, SpanMut, Stream};
use crate::error::ensure_at_most;
use crate::{Error, Result};

/// An array in a device's memory: the device's `Box<[T]>`.
///
/// It may be dropped while work that uses it is still queued.
pub struct Buffer<T> {
    pub(super) memory: Arc<Memory>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// `len` elements of zero bytes.
    pub fn zeroed(stream: &Stream, len: usize) -> Result<Self> {
        Self::filled(stream, len, 0)
    }

    /// A copy of `values`.
    pub fn from_slice(stream: &Stream, values: &[T]) -> Result<Self> {
        let mut buffer = Self::uninit(stream, values.len())?;
        buffer.copy_from(stream, values)?;
        Ok(buffer)
    }

    /// Borrows another library's memory, which is ready in the order of `stream`.
    ///
    /// # Safety
    /// `address` must point to `len` aligned, initialised elements on the stream's device, which
    /// stay allocated until the work queued on them is done and any captured step that uses them
    /// is dropped. While the buffer lives, others may use them only in the order of the streams
    /// that the buffer is used on.
    pub unsafe fn from_raw(stream: &Stream, address: usize, len: usize) -> Result<Self> {
        let memory = Memory::borrowed(&stream.immediate(), address);
        Ok(Self { memory, len, element: PhantomData })
    }

    /// Orders `stream` after every use of the buffer so far, and returns its address, for other
    /// kernels on that stream to read and write.
    pub fn as_raw(&mut self, stream: &Stream) -> Result<usize> {
        Ok(self.as_mut_ptr(stream)?.address())
    }

    /// Orders `stream` after the last write, and returns the address, for a
    /// [kernel](Stream::launch) on that stream to read.
    pub fn as_ptr(&self, stream: &Stream) -> Result<Ptr<T>> {
        self.memory.acquire(stream, Access::Read)?;
        Ok(Ptr::new(self.memory.address))
    }

    /// Orders `stream` after every use so far, and returns the address, for a
    /// [kernel](Stream::launch) on that stream to read and write.
    pub fn as_mut_ptr(&mut self, stream: &Stream) -> Result<Ptr<T>> {
        self.memory.acquire(stream, Access::Write)?;
        Ok(Ptr::new(self.memory.address))
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The buffer's device.
    pub fn device(&self) -> &Device {
        self.memory.device()
    }

    /// A part of the buffer, as an input.
    pub fn slice(&self, range: Range<usize>) -> Result<Input<'_, T>> {
        Ok(Input(Source::Device(self.part(range)?)))
    }

    /// A part of the buffer, as an output.
    pub fn slice_mut(&mut self, range: Range<usize>) -> Result<Output<'_, T>> {
        Ok(Output(Target::Device(self.part(range)?)))
    }

    /// Overwrites the buffer with as many elements from the host or the device.
    pub fn copy_from<'a>(
        &mut self,
        stream: &Stream,
        values: impl Into<Input<'a, T>>,
    ) -> Result<()> {
        Output::from(self).copy_from(stream, values)
    }

    /// Waits for the contents and copies them to the host.
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<T>> {
        Input::from(self).to_vec(stream)
    }

    /// Memory with arbitrary contents, which must be written before anything reads it.
    pub(crate) fn uninit(stream: &Stream, len: usize) -> Result<Self> {
        let bytes =
            len.checked_mul(size_of::<T>()).ok_or(Error::OutOfMemory { bytes: usize::MAX })?;
        Ok(Self {
            memory: Memory::allocate(&stream.immediate(), bytes)?,
            len,
            element: PhantomData,
        })
    }

    /// Takes memory that holds `len` elements.
    pub(super) fn from_memory(memory: Arc<Memory>, len: usize) -> Self {
        Self { memory, len, element: PhantomData }
    }

    /// Memory with every byte set. During a capture it is set once, now, and not by each replay.
    pub(crate) fn filled(stream: &Stream, len: usize, byte: u8) -> Result<Self> {
        let stream = stream.immediate();
        let mut buffer = Self::uninit(&stream, len)?;
        let call = Call::new(&stream);
        call.fill(buffer.span_mut(&call)?, byte)?;
        Ok(buffer)
    }

    /// A copy of the inputs, one after another.
    pub(crate) fn joined(stream: &Stream, parts: &[Input<'_, T>]) -> Result<Self> {
        let mut buffer = Self::uninit(stream, parts.iter().map(Input::len).sum())?;
        let call = Call::new(stream);
        call.copy_parts(parts, buffer.span_mut(&call)?)?;
        Ok(buffer)
    }

    /// The elements, for work of `call` that reads them or updates them only atomically.
    pub(crate) fn span<'s>(&'s self, call: &'s Call) -> Result<Span<'s, T>> {
        call.input(self)
    }

    /// The elements, for work of `call` that writes them.
    pub(crate) fn span_mut<'s>(&'s mut self, call: &'s Call) -> Result<SpanMut<'s, T>> {
        let start = call.acquire(&self.memory, Access::Write)?;
        // SAFETY: the buffer has this length, the stream follows every use, and the borrow and the
        // call's guard keep other users away.
        Ok(unsafe { SpanMut::new(start, self.len) })
    }

    /// Shortens the buffer to at most `len` elements. It keeps its memory.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Waits until no queued work uses the buffer.
    pub(crate) fn wait_until_unused(&self) -> Result<()> {
        self.memory.wait_until_unused()
    }

    /// The stream that last wrote the buffer.
    pub(crate) fn writer(&self) -> Stream {
        self.memory.writer()
    }

    fn part(&self, range: Range<usize>) -> Result<Part<'_>> {
        ensure_within(&range, self.len)?;
        Ok(Part { memory: &self.memory, start: range.start, len: range.len() })
    }
}

/// Fails unless a range is a part of `len` elements.
pub(super) fn ensure_within(range: &Range<usize>, len: usize) -> Result<()> {
    ensure_at_most("the end of a slice", range.end, len)?;
    ensure_at_most("the start of a slice", range.start, range.end)
}

impl<'a, T: Pod> From<&'a Buffer<T>> for Input<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self(Source::Device(Part { memory: &buffer.memory, start: 0, len: buffer.len }))
    }
}

impl<'a, T: Pod> From<&'a mut Buffer<T>> for Output<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self(Target::Device(Part { memory: &buffer.memory, start: 0, len: buffer.len }))
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Buffer<{}>({} on {})",
            std::any::type_name::<T>(),
            self.len,
            self.memory.device()
        )
    }
}
