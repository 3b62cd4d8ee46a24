//! One call into the library: its stream, its temporaries, and the outputs that it owes the host.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use bytemuck::Pod;
use warpstore_kernels::Ptr;

use super::memory::{Access, CallGuard, Memory};
use super::{Device, Span, SpanMut, Stream};
use crate::Result;
use crate::error::ensure_len;

/// One fill of this many words serves the prefix sums of a typical call.
const ZERO_WORDS: usize = 8192;

/// Hands out [spans](Span) for work on one stream. It may end as soon as that work is queued.
pub struct Call<'a> {
    stream: &'a Stream,
    temporaries: RefCell<Vec<Arc<Memory>>>,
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
        let bytes = len.saturating_mul(size_of::<T>());
        let memory = Memory::allocate(&self.stream.immediate(), bytes)?;
        memory.acquire(self.stream, Access::Write)?;
        let start = Ptr::new(memory.address);
        self.temporaries.borrow_mut().push(memory);
        // SAFETY: the memory is new, has this size and the alignment of any element, and lives as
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

    /// Delivers the outputs. Returns whether one was for the host, so that the call has waited.
    pub fn finish(self) -> Result<bool> {
        for (stand_in, slice) in self.deliveries.take() {
            // SAFETY: the stand-in is as long as the slice, and the call still holds it.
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

    /// Notes an output for the host, which [`finish`](Call::finish) copies from its stand-in, if it
    /// has one.
    ///
    /// # Safety
    /// The stand-in must be a temporary of this call, as long as the slice.
    pub(super) unsafe fn deliver(&self, copy: Option<(Ptr<u8>, &'a mut [u8])>) {
        self.has_host_output.set(true);
        self.deliveries.borrow_mut().extend(copy.filter(|(_, slice)| !slice.is_empty()));
    }

    /// Orders the stream after other uses of `memory`, keeps replays off it until the call ends, and
    /// returns its address.
    pub(super) fn acquire<T>(&self, memory: &Arc<Memory>, access: Access) -> Result<Ptr<T>> {
        if let Some(guard) = memory.exclude_replays()? {
            self.guards.borrow_mut().push(guard);
        }
        memory.acquire(self.stream, access).map(|()| Ptr::new(memory.address))
    }
}
