//! Arguments that may lie on the host or on the device.

use std::sync::Arc;

use bytemuck::Pod;
use warpstore_kernels::Ptr;

use super::memory::{Access, Memory};
use super::readers::Readers;
use super::{Call, Span, SpanMut, Stream};
use crate::Result;
use crate::error::ensure_len;

/// Elements that a call reads: a host slice, a [`Buffer`](super::Buffer), a
/// [`PinnedBuffer`](super::PinnedBuffer), or a [part](super::Buffer::slice) of either.
///
/// A host slice is copied before the call returns. The copy of a pinned buffer is only queued.
#[derive(Clone, Copy)]
pub struct Input<'a, T>(pub(super) Source<'a, T>);

#[derive(Clone, Copy)]
pub(super) enum Source<'a, T> {
    Host(&'a [T]),
    /// Elements of a pinned buffer, which changes or frees them only after waiting for its readers.
    Pinned(&'a [T], &'a Readers),
    Device(Part<'a>),
}

/// Elements that a call writes: a host slice, a [`Buffer`](super::Buffer) or a [part of one](super::Buffer::slice_mut).
///
/// A call with a host slice as its output waits for the device.
pub struct Output<'a, T>(pub(super) Target<'a, T>);

pub(super) enum Target<'a, T> {
    Host(&'a mut [T]),
    Device(Part<'a>),
}

/// Elements within the memory of a borrowed buffer.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub memory: &'a Arc<Memory>,
    pub start: usize,
    pub len: usize,
}

impl<'a, T: Pod> Input<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        match self.0 {
            Source::Host(slice) | Source::Pinned(slice, _) => slice.len(),
            Source::Device(part) => part.len,
        }
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Waits for the elements and copies them to the host.
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<T>> {
        if let Some(slice) = self.on_host() {
            return Ok(slice.to_vec());
        }
        let call = Call::new(stream);
        call.download(call.input(*self)?)
    }

    /// Gives `queue` the address of the elements, for the [kernels](Stream::launch) that it queues
    /// on `stream` to read. A host slice is copied to the device first. Until `queue` returns, other
    /// threads' replays of steps that use the buffer wait.
    pub fn with_ptr<R>(
        self,
        stream: &Stream,
        queue: impl FnOnce(Ptr<T>) -> Result<R>,
    ) -> Result<R> {
        let call = Call::new(stream);
        queue(call.input(self)?.ptr())
    }

    /// The elements, if the host can check them without waiting.
    pub(crate) fn on_host(&self) -> Option<&'a [T]> {
        match self.0 {
            Source::Host(slice) | Source::Pinned(slice, _) => Some(slice),
            Source::Device(_) => None,
        }
    }
}

impl<'a, T: Pod> Output<'a, T> {
    /// Overwrites the elements with as many from the host or the device.
    pub fn copy_from<'v>(self, stream: &Stream, values: impl Into<Input<'v, T>>) -> Result<()> {
        let (call, values) = (Call::new(stream), values.into());
        let target = if let Target::Device(part) = self.0 { Some(part.memory) } else { None };
        call.copy_input(values, call.output(self)?)?;
        // A loader's stream goes on to the next batch, which readers of this one must not wait for.
        if let (Some(memory), Source::Pinned(..)) = (target, values.0) {
            memory.end_write(stream)?;
        }
        call.finish().map(drop)
    }

    /// As [`Input::with_ptr`], for kernels that read and write. A host slice is copied back after them.
    pub fn with_ptr<R>(
        self,
        stream: &Stream,
        queue: impl FnOnce(Ptr<T>) -> Result<R>,
    ) -> Result<R> {
        let call = Call::new(stream);
        let value = queue(call.output_keeping(self)?.ptr())?;
        call.finish().map(|_| value)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        match &self.0 {
            Target::Host(slice) => slice.len(),
            Target::Device(part) => part.len,
        }
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// How a call takes its arguments.
impl<'a> Call<'a> {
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
        let input = input.into();
        match input.0 {
            Source::Device(Part { memory, start, len }) => {
                // SAFETY: the part lies within a buffer that is borrowed, and the call keeps
                // replays away and orders its stream after the last write.
                Ok(unsafe { Span::new(self.acquire(memory, Access::Read)?.at(start), len) })
            }
            Source::Host(_) | Source::Pinned(..) if self.device().has_queues() => {
                let mut copy = self.temporary(input.len())?;
                self.copy_input(input, copy.reborrow()).map(|()| copy.into_span())
            }
            Source::Host(slice) | Source::Pinned(slice, _) => {
                self.stream().refuse_capture("a copy from the host")?;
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
            Target::Device(Part { memory, start, len }) => {
                let start = self.acquire(memory, Access::Write)?.at(start);
                // SAFETY: the part lies within a buffer that is mutably borrowed beyond the call,
                // which keeps replays away and orders its stream after every use.
                return Ok(unsafe { SpanMut::new(start, len) });
            }
            Target::Host(slice) => slice,
        };
        self.stream().refuse_capture("a copy to the host")?;
        if !self.device().has_queues() {
            // SAFETY: kernels here write host memory, and the slice is borrowed beyond the call.
            unsafe {
                self.deliver(None);
                return Ok(SpanMut::new(Ptr::from_raw(slice.as_mut_ptr()), slice.len()));
            }
        }
        let mut stand_in = self.temporary(slice.len())?;
        if keeps {
            self.copy_input((&*slice).into(), stand_in.reborrow())?;
        }
        let bytes = if size_of_val(slice) > 0 { bytemuck::cast_slice_mut(slice) } else { &mut [] };
        // SAFETY: the stand-in is a temporary of the slice's length.
        unsafe { self.deliver(Some((stand_in.ptr().cast(), bytes))) };
        Ok(stand_in)
    }

    /// As [`copy`](Call::copy), straight from the host or the device.
    pub fn copy_input<T: Pod>(&self, from: Input<'_, T>, mut to: SpanMut<'_, T>) -> Result<()> {
        let Some(slice) = from.on_host() else { return self.copy(self.input(from)?, to) };
        ensure_len("the source of a copy", slice.len(), to.len())?;
        if let Source::Pinned(_, readers) = from.0 {
            // SAFETY: the target is a span of the slice's length, and the slice's buffer waits
            // for these readers.
            return unsafe { readers.upload(self.stream(), slice, to.ptr()) };
        }
        // SAFETY: the range is a span of the slice's length.
        unsafe { self.stream().upload(slice, to.ptr()) }
    }
}

impl<'a, T> From<&'a [T]> for Input<'a, T> {
    fn from(slice: &'a [T]) -> Self {
        Self(Source::Host(slice))
    }
}

impl<'a, T, const N: usize> From<&'a [T; N]> for Input<'a, T> {
    fn from(array: &'a [T; N]) -> Self {
        Self(Source::Host(array))
    }
}

impl<'a, T> From<&'a Vec<T>> for Input<'a, T> {
    fn from(vector: &'a Vec<T>) -> Self {
        Self(Source::Host(vector))
    }
}

impl<'a, T> From<&'a mut [T]> for Output<'a, T> {
    fn from(slice: &'a mut [T]) -> Self {
        Self(Target::Host(slice))
    }
}

impl<'a, T, const N: usize> From<&'a mut [T; N]> for Output<'a, T> {
    fn from(array: &'a mut [T; N]) -> Self {
        Self(Target::Host(array))
    }
}

impl<'a, T> From<&'a mut Vec<T>> for Output<'a, T> {
    fn from(vector: &'a mut Vec<T>) -> Self {
        Self(Target::Host(vector))
    }
}
