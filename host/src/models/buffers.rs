//! Buffers that grow to fit the largest batch.

use bytemuck::Pod;

use crate::{Buffer, Result, Stream};

/// Makes `buffer` at least `len` long. Growing loses the contents.
pub(super) fn make_room<T: Pod>(stream: &Stream, buffer: &mut Buffer<T>, len: usize) -> Result<()> {
    if buffer.len() < len {
        *buffer = Buffer::zeroed(stream, len.max(buffer.len() + buffer.len() / 4))?;
    }
    Ok(())
}

/// Copies `values` to the start of `buffer`.
pub(super) fn upload<T: Pod>(stream: &Stream, buffer: &mut Buffer<T>, values: &[T]) -> Result<()> {
    make_room(stream, buffer, values.len())?;
    buffer.slice_mut(0..values.len())?.copy_from(stream, values)
}
