//! Device memory that is kept between calls, so that a steady state allocates nothing.

use bytemuck::Pod;
use warpstore_kernels::memory::WriteSmall;

use super::{Buffer, Call, Span, SpanMut, Stream};
use crate::Result;

/// A buffer that grows to the largest size asked of it.
pub(crate) struct Scratch<T>(Option<Buffer<T>>);

impl<T> Default for Scratch<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Pod> Scratch<T> {
    /// The first `len` elements. Growing loses the contents.
    pub fn span_mut<'s>(&'s mut self, call: &'s Call, len: usize) -> Result<SpanMut<'s, T>> {
        Ok(self.at_least(call.stream(), len)?.span_mut(call)?.slice(0..len))
    }

    /// The first `len` elements, as they were last written.
    ///
    /// # Panics
    /// If it has never been that large.
    pub fn span<'s>(&'s self, call: &'s Call, len: usize) -> Result<Span<'s, T>> {
        Ok(self.0.as_ref().expect("the scratch has been written").span(call)?.slice(0..len))
    }

    /// Makes room for `len` elements. Growing loses the contents.
    pub fn reserve(&mut self, call: &Call, len: usize) -> Result<()> {
        self.at_least(call.stream(), len).map(drop)
    }

    fn at_least(&mut self, stream: &Stream, len: usize) -> Result<&mut Buffer<T>> {
        if self.0.as_ref().is_none_or(|buffer| buffer.len() < len) {
            // Batches that have varied once will vary again, so leave some slack.
            let slack = if self.0.take().is_some() { len / 4 } else { 0 };
            self.0 = Some(Buffer::uninit(stream, len.saturating_add(slack))?);
        }
        Ok(self.0.as_mut().expect("it has just been made"))
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |buffer| buffer.len() * size_of::<T>())
    }
}

/// A small device array that is sent again only when its contents change.
pub(crate) struct CachedUpload<T> {
    sent: Vec<T>,
    device: Scratch<T>,
}

impl<T> Default for CachedUpload<T> {
    fn default() -> Self {
        Self { sent: Vec::new(), device: Scratch::default() }
    }
}

impl<T: Pod> CachedUpload<T> {
    /// `values` in device memory.
    pub fn send<'s>(&'s mut self, call: &'s Call, values: &[T]) -> Result<Span<'s, T>> {
        let mut sent = std::mem::take(&mut self.sent);
        let buffer = self.device.at_least(call.stream(), values.len())?;
        let is_replayed = buffer.memory.is_captured() || call.stream().is_capturing();
        let mut to = buffer.span_mut(call)?.slice(0..values.len());
        if is_replayed
            || bytemuck::cast_slice::<T, u8>(&sent) != bytemuck::cast_slice::<T, u8>(values)
        {
            // Two launches cost less than a copy, but more do not, unless the copy would wait.
            let (is_small, stream) =
                (size_of_val(values) <= 2 * 4 * WriteSmall::WORDS, call.stream());
            match is_small || stream.is_capturing() || stream.device().small_uploads_wait() {
                true => call.write_small(values, to.reborrow())?,
                false => call.copy_input(values.into(), to.reborrow())?,
            }
            values.clone_into(&mut sent);
        }
        self.sent = sent;
        Ok(to.into_span())
    }

    /// The values that were sent last.
    pub fn sent<'s>(&'s self, call: &'s Call) -> Result<Span<'s, T>> {
        self.device.span(call, self.sent.len())
    }

    /// Makes room for `len` values.
    pub fn reserve(&mut self, call: &Call, len: usize) -> Result<()> {
        if self.device.bytes() < len * size_of::<T>() {
            self.sent.clear();
        }
        self.device.reserve(call, len)
    }
}
