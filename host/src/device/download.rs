//! Long copies to host slices. They pass through page-locked memory, which several threads empty
//! while the device fills the next part.

use std::slice;

use bytemuck::Pod;
use warpstore_kernels::Ptr;

use super::tasks::for_each_task;
use super::{Call, Span, Stream};
use crate::Result;
use crate::error::ensure_len;

/// The longest copy that is left to the driver.
const PLAIN_BYTES: usize = 1 << 20;
/// What the device copies at a time.
const PART_BYTES: usize = 16 << 20;
/// What a thread copies at a time.
const PIECE_BYTES: usize = 256 << 10;

impl Call<'_> {
    /// As [`download_into`](Call::download_into), and quicker for megabytes.
    pub fn download_long<T: Pod>(&self, from: Span<'_, T>, to: &mut [T]) -> Result<()> {
        ensure_len("the source of a copy", from.len(), to.len())?;
        let (stream, bytes) = (self.stream(), size_of_val(to));
        let area = (bytes > PLAIN_BYTES).then(|| self.device().upload_area()).flatten();
        let Some(area) = area else { return self.download_into(from, to) };
        stream.refuse_capture("a copy to the host")?;
        let Some(staged) = area.claim(stream.identity(), bytes.min(2 * PART_BYTES))? else {
            return self.download_into(from, to);
        };
        // SAFETY: the source is a span of the slice's length, and the claim is ours until the mark
        // behind the copies is reached.
        let copied = unsafe {
            stream.download_through(from.ptr().cast(), staged, bytemuck::cast_slice_mut(to))
        };
        area.release(staged, stream.mark()?);
        copied
    }
}

impl Stream {
    /// # Safety
    /// `from` must address as many bytes as `to`, which this stream may read. `staged` must address
    /// as many or else two parts, which nothing else uses until the queued copies are done.
    unsafe fn download_through(&self, from: Ptr<u8>, staged: Ptr<u8>, to: &mut [u8]) -> Result<()> {
        let (bytes, half) = (to.len(), |number: usize| staged.at(number % 2 * PART_BYTES));
        let queue = |number: usize| {
            let start = bytes.min(number * PART_BYTES);
            // SAFETY: the part lies within both ranges, and the one that had its half is emptied.
            unsafe { self.copy(from.at(start), half(number), PART_BYTES.min(bytes - start))? };
            self.mark()
        };
        let mut arrival = queue(0)?;
        for (number, part) in to.chunks_mut(PART_BYTES).enumerate() {
            std::mem::replace(&mut arrival, queue(number + 1)?).wait()?;
            // SAFETY: the part has arrived in this half, and the next goes to the other.
            let arrived = unsafe { slice::from_raw_parts(half(number).raw(), part.len()) };
            let pieces = part.chunks_mut(PIECE_BYTES).zip(arrived.chunks(PIECE_BYTES));
            for_each_task(pieces, |(to, from)| to.copy_from_slice(from));
        }
        Ok(())
    }
}
