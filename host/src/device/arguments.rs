//! Arguments that may lie on the host or on the device.

use std::ops::Range;

use bytemuck::Pod;
use warpstore_kernels::Ptr;

use super::{Buffer, Call, Stream};
use crate::Result;

/// Elements that a call reads: a host slice, a [`Buffer`] or a [part of one](Buffer::slice).
///
/// A host slice is copied before the call returns.
#[derive(Clone, Copy)]
pub struct Input<'a, T>(pub(super) Source<'a, T>);

#[derive(Clone, Copy)]
pub(super) enum Source<'a, T> {
    Host(&'a [T]),
    Device { buffer: &'a Buffer<T>, start: usize, len: usize },
}

/// Elements that a call writes: a host slice, a [`Buffer`] or a [part of one](Buffer::slice_mut).
///
/// A call with a host slice as its output waits for the device.
pub struct Output<'a, T>(pub(super) Target<'a, T>);

pub(super) enum Target<'a, T> {
    Host(&'a mut [T]),
    Device(&'a mut Buffer<T>, Range<usize>),
}

/// An input in device memory. It must live until the kernels that read it are queued.
pub(crate) struct Staged<'a, T> {
    pub ptr: Ptr<T>,
    _source: Input<'a, T>,
    _copy: Option<Buffer<T>>,
}

/// An output in device memory. [`finish`](StagedOutput::finish) delivers it.
#[must_use]
pub(crate) struct StagedOutput<'a, T> {
    pub ptr: Ptr<T>,
    target: Output<'a, T>,
    copy: Option<Buffer<T>>,
}

impl<'a, T: Pod> Input<'a, T> {
    pub(super) fn device(buffer: &'a Buffer<T>, range: Range<usize>) -> Self {
        Self(Source::Device { buffer, start: range.start, len: range.len() })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        match self.0 {
            Source::Host(slice) => slice.len(),
            Source::Device { len, .. } => len,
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
        if let Source::Host(slice) = self.0 { Some(slice) } else { None }
    }

    /// Fails if [`stage`](Input::stage) would refuse the elements.
    pub(crate) fn ensure_usable(&self, stream: &Stream) -> Result<()> {
        match self.0 {
            Source::Host(_) => stream.refuse_capture("a copy from the host"),
            Source::Device { buffer, .. } => stream.device().ensure_same(buffer.device()),
        }
    }

    /// Makes the elements readable by kernels on `stream`.
    pub(crate) fn stage(self, stream: &Stream) -> Result<Staged<'a, T>> {
        let (ptr, copy) = match self.0 {
            Source::Device { buffer, start, .. } => (buffer.read(stream)?.at(start), None),
            Source::Host(slice) if stream.device().has_queues() => {
                let copy = Buffer::from_slice(stream, slice)?;
                (copy.read(stream)?, Some(copy))
            }
            Source::Host(slice) => {
                stream.refuse_capture("a copy from the host")?;
                (Ptr::from_raw(slice.as_ptr().cast_mut()), None)
            }
        };
        Ok(Staged { ptr, _source: self, _copy: copy })
    }

    /// Copies the elements into device memory.
    ///
    /// # Safety
    /// `to` must address `len` other elements and have been obtained for writing on `stream`.
    pub(crate) unsafe fn copy_to(self, stream: &Stream, to: Ptr<T>) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe {
            match self.0 {
                Source::Host(slice) => stream.upload(slice, to),
                Source::Device { buffer, start, len } => {
                    stream.copy(buffer.read(stream)?.at(start), to, len)
                }
            }
        }
    }
}

impl<'a, T: Pod> Output<'a, T> {
    pub(super) fn device(buffer: &'a mut Buffer<T>, range: Range<usize>) -> Self {
        Self(Target::Device(buffer, range))
    }

    /// Overwrites the elements with as many from the host or the device.
    pub fn copy_from<'v>(self, stream: &Stream, values: impl Into<Input<'v, T>>) -> Result<()> {
        let call = Call::new(stream);
        call.copy_input(values.into(), call.output(self)?)?;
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
            Target::Device(_, range) => range.len(),
        }
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes the elements writable by kernels on `stream` that write all of them.
    pub(crate) fn stage(self, stream: &Stream) -> Result<StagedOutput<'a, T>> {
        self.stage_with(stream, |slice| Buffer::uninit(stream, slice.len()))
    }

    /// As [`stage`](Output::stage), for kernels that leave some elements as they are.
    pub(crate) fn stage_keeping(self, stream: &Stream) -> Result<StagedOutput<'a, T>> {
        self.stage_with(stream, |slice| Buffer::from_slice(stream, slice))
    }

    fn stage_with(
        mut self,
        stream: &Stream,
        stand_in: impl FnOnce(&[T]) -> Result<Buffer<T>>,
    ) -> Result<StagedOutput<'a, T>> {
        let (ptr, copy) = match &mut self.0 {
            Target::Device(buffer, range) => (buffer.write(stream)?.at(range.start), None),
            Target::Host(slice) => {
                stream.refuse_capture("a copy to the host")?;
                if stream.device().has_queues() {
                    let mut copy = stand_in(slice)?;
                    (copy.write(stream)?, Some(copy))
                } else {
                    (Ptr::from_raw(slice.as_mut_ptr()), None)
                }
            }
        };
        Ok(StagedOutput { ptr, target: self, copy })
    }
}

impl<T: Pod> StagedOutput<'_, T> {
    /// Delivers the elements. Returns whether they were for the host, so that the call has waited.
    pub fn finish(self, stream: &Stream) -> Result<bool> {
        let Target::Host(slice) = self.target.0 else { return Ok(false) };
        if self.copy.is_some() {
            // SAFETY: the copy has the slice's length.
            unsafe { stream.download(self.ptr, slice)? };
        }
        Ok(true)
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

impl<'a, T: Pod> From<&'a Buffer<T>> for Input<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self::device(buffer, 0..buffer.len())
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

impl<'a, T: Pod> From<&'a mut Buffer<T>> for Output<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        let len = buffer.len();
        Self::device(buffer, 0..len)
    }
}
