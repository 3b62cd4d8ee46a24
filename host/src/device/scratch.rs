//! Device memory that is kept between calls, so that a steady state allocates nothing.

use bytemuck::Pod;
use warpstore_kernels::Ptr;

use super::{Buffer, Stream};
use crate::Result;

/// A buffer that grows to the largest size asked of it.
pub(crate) struct Scratch<T>(Option<Buffer<T>>);

impl<T> Default for Scratch<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Pod> Scratch<T> {
    /// At least `len` elements for kernels on `stream`. Growing loses the contents.
    pub fn get(&mut self, stream: &Stream, len: usize) -> Result<Ptr<T>> {
        let buffer = match self.0.take() {
            Some(buffer) if buffer.len() >= len => buffer,
            // Batches that have varied once will vary again, so leave some slack.
            Some(small) => {
                drop(small);
                Buffer::uninit(stream, len.saturating_add(len / 4))?
            }
            None => Buffer::uninit(stream, len)?,
        };
        self.0.insert(buffer).write(stream)
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |buffer| buffer.len() * size_of::<T>())
    }
}

/// A small device array that is sent again only when its contents change.
pub(crate) struct Mirror<T> {
    sent: Vec<T>,
    device: Scratch<T>,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self { sent: Vec::new(), device: Scratch::default() }
    }
}

impl<T: Pod> Mirror<T> {
    /// `values` in device memory, for kernels on `stream` to read.
    pub fn set(&mut self, stream: &Stream, values: &[T]) -> Result<Ptr<T>> {
        let mut sent = std::mem::take(&mut self.sent);
        let to = self.device.get(stream, values.len())?;
        let replayed = self.device.0.as_ref().is_some_and(|buffer| buffer.memory.is_captured());
        if replayed || bytemuck::cast_slice::<T, u8>(&sent) != bytemuck::cast_slice::<T, u8>(values)
        {
            // SAFETY: the scratch has room for `values`.
            unsafe { stream.poke(values, to)? };
            values.clone_into(&mut sent);
        }
        self.sent = sent;
        Ok(to)
    }
}
