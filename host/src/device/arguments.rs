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
