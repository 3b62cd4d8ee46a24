//! One call into the library: its stream, its arguments in device memory, and its temporaries.

use std::cell::{Cell, RefCell};

use bytemuck::Pod;
use warpstore_kernels::Ptr;

use super::arguments::{Source, Target};
use super::memory::{Access, CallGuard, Memory};
use super::{Buffer, Device, Input, Output, Span, SpanMut, Stream};
use crate::Result;
use crate::error::ensure_len;

/// One fill of this many words serves the prefix sums of a typical call.
const ZERO_WORDS: usize = 8192;

/// Hands out [spans](Span) for work on one stream. It may end as soon as that work is queued.
pub struct Call<'a> {
    stream: &'a Stream,
    temporaries: RefCell<Vec<Buffer<u8>>>,
    /// Keeps other threads' replays away from the memory that the call uses.
    guards: RefCell<Vec<CallGuard>>,
    /// Host outputs, each with the temporary that stands in for it.
    deliveries: RefCell<Vec<(Ptr<u8>, &'a mut [u8])>>,
    has_host_output: Cell<bool>,
    /// Spares each of the call's driver calls a switch of contexts. If it failed, they will say why.
    #[cfg(feature = "cuda")]
    _context: Option<super::cuda::Entered>,
    /// The start and the length of the zeros that have not been handed out.
    zeros: Cell<(Ptr<u64>, usize)>,
}

impl<'a> Call<'a> {
    pub fn new(stream: &'a Stream) -> Self {
        Self {
            stream,
            temporaries: RefCell::default(),
            guards: RefCell::default(),
            deliveries: RefCell::default(),
            has_host_output: Cell::new(false),
            #[cfg(feature = "cuda")]
            _context: stream.device().gpu().and_then(|gpu| gpu.enter().ok()),
            zeros: Cell::new((Ptr::NULL, 0)),
        }
    }

    /// A call that cannot be part of a captured step.
    pub fn uncaptured(stream: &'a Stream, operation: &'static str) -> Result<Self> {
        stream.refuse_capture(operation).map(|()| Self::new(stream))
    }

    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    pub fn device(&self) -> &'a Device {
        self.stream.device()
    }

    /// `len` elements of arbitrary contents.
    pub fn temporary<T: Pod>(&self, len: usize) -> Result<SpanMut<'_, T>> {
        let mut buffer = Buffer::<u8>::uninit(self.stream, len.saturating_mul(size_of::<T>()))?;
        let start = buffer.as_mut_ptr(self.stream)?.cast();
        self.temporaries.borrow_mut().push(buffer);
        // SAFETY: the buffer is new, has this size and the alignment of any element, and lives as
        // long as the call.
        Ok(unsafe { SpanMut::new(start, len) })
    }

    /// `len` zeros. Small requests share an allocation and a fill.
    pub fn zeros(&self, len: usize) -> Result<SpanMut<'_, u64>> {
        let (mut start, mut left) = self.zeros.get();
        if left < len.max(1) {
            let mut fresh = self.temporary(len.max(ZERO_WORDS))?;
            (start, left) = (fresh.ptr(), fresh.len());
            self.fill(fresh, 0)?;
        }
        self.zeros.set((start, left - len));
        // SAFETY: the words lie in a temporary of this call, and are handed out only this once.
        Ok(unsafe { SpanMut::new(start.at(left - len), len) })
    }

    /// A temporary that holds the inputs, one after another.
    pub fn joined<T: Pod>(&self, parts: &[Input<'_, T>]) -> Result<SpanMut<'_, T>> {
        let mut all = self.temporary(parts.iter().map(Input::len).sum())?;
        self.copy_parts(parts, all.reborrow()).map(|()| all)
    }

    /// Copies the inputs, one after another, to the start of `to`.
    pub(super) fn copy_parts<T: Pod>(&self, parts: &[Input<T>], mut to: SpanMut<T>) -> Result<()> {
        parts.iter().try_for_each(|&part| self.copy_input(part, to.take(part.len())))
    }

    /// An argument in device memory. A host slice is copied, unless kernels run at once.
    pub fn input<'s, T: Pod>(&'s self, input: impl Into<Input<'s, T>>) -> Result<Span<'s, T>> {
        match input.into().0 {
            Source::Device { buffer, start, len } => {
                Ok(buffer.span(self)?.slice(start..start + len))
            }
            Source::Host(slice) if self.device().has_queues() => {
                let mut copy = self.temporary(slice.len())?;
                self.copy_input(slice.into(), copy.reborrow()).map(|()| copy.into_span())
            }
            Source::Host(slice) => {
                self.stream.refuse_capture("a copy from the host")?;
                // SAFETY: kernels here read host memory, and are done before the borrow can end.
                Ok(unsafe { Span::new(Ptr::from_raw(slice.as_ptr().cast_mut()), slice.len()) })
            }
        }
    }

    /// Room for a result, all of which must be written. [`finish`](Call::finish) delivers it.
    pub fn output<T: Pod>(&self, output: Output<'a, T>) -> Result<SpanMut<'_, T>> {
        self.stage(output, false)
    }

    /// As [`output`](Call::output), for kernels that leave some elements as they are.
    pub fn output_keeping<T: Pod>(&self, output: Output<'a, T>) -> Result<SpanMut<'_, T>> {
        self.stage(output, true)
    }

    fn stage<T: Pod>(&self, output: Output<'a, T>, keeps: bool) -> Result<SpanMut<'_, T>> {
        let slice = match output.0 {
            Target::Device(buffer, range) => return Ok(buffer.span_mut(self)?.slice(range)),
            Target::Host(slice) => slice,
        };
        self.stream.refuse_capture("a copy to the host")?;
        self.has_host_output.set(true);
        if !self.device().has_queues() {
            // SAFETY: kernels here write host memory, and the slice is borrowed beyond the call.
            return Ok(unsafe { SpanMut::new(Ptr::from_raw(slice.as_mut_ptr()), slice.len()) });
        }
        let mut stand_in = self.temporary(slice.len())?;
        if keeps {
            self.copy_input((&*slice).into(), stand_in.reborrow())?;
        }
        if size_of_val(slice) > 0 {
            let delivery = (stand_in.ptr().cast(), bytemuck::cast_slice_mut(slice));
            self.deliveries.borrow_mut().push(delivery);
        }
        Ok(stand_in)
    }

    /// Delivers the outputs. Returns whether one was for the host, so that the call has waited.
    pub fn finish(self) -> Result<bool> {
        for (stand_in, slice) in self.deliveries.take() {
            // SAFETY: `stage` made the stand-in as long as the slice, and the call still holds it.
            unsafe { self.stream.download(stand_in, slice)? };
        }
        Ok(self.has_host_output.get())
    }

    /// Sets every byte.
    pub fn fill<T: Pod>(&self, mut to: SpanMut<'_, T>, byte: u8) -> Result<()> {
        // SAFETY: the range is a span's, and any bytes are a `T`.
        unsafe { self.stream.fill(to.ptr(), to.len(), byte) }
    }

    pub fn copy<T: Pod>(&self, from: Span<'_, T>, mut to: SpanMut<'_, T>) -> Result<()> {
        ensure_len("the source of a copy", from.len(), to.len())?;
        // SAFETY: both ranges are spans of this length, and a mutable one overlaps no other.
        unsafe { self.stream.copy(from.ptr(), to.ptr(), to.len()) }
    }

    /// As [`copy`](Call::copy), straight from the host or the device.
    pub fn copy_input<T: Pod>(&self, from: Input<'_, T>, mut to: SpanMut<'_, T>) -> Result<()> {
        let Some(slice) = from.on_host() else { return self.copy(self.input(from)?, to) };
        ensure_len("the source of a copy", slice.len(), to.len())?;
        // SAFETY: the range is a span of the slice's length.
        unsafe { self.stream.upload(slice, to.ptr()) }
    }

    /// Writes a few values, of a type aligned to four bytes or more, without waiting. Can be captured.
    pub fn write_small<T: Pod>(&self, from: &[T], mut to: SpanMut<'_, T>) -> Result<()> {
        ensure_len("the source of a copy", from.len(), to.len())?;
        // SAFETY: the range is a span of the slice's length.
        unsafe { self.stream.write_small(from, to.ptr()) }
    }

    /// Waits for the elements.
    pub fn download<T: Pod>(&self, from: Span<'_, T>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); from.len()];
        self.download_into(from, &mut values).map(|()| values)
    }

    pub fn download_into<T: Pod>(&self, from: Span<'_, T>, to: &mut [T]) -> Result<()> {
        ensure_len("the source of a copy", from.len(), to.len())?;
        // SAFETY: the range is a span of the slice's length.
        unsafe { self.stream.download(from.ptr(), to) }
    }

    /// Orders the stream after other uses of `memory`, and keeps replays off it until the call ends.
    pub(super) fn acquire(&self, memory: &std::sync::Arc<Memory>, access: Access) -> Result<()> {
        if let Some(guard) = memory.exclude_replays()? {
            self.guards.borrow_mut().push(guard);
        }
        memory.acquire(self.stream, access)
    }
}
