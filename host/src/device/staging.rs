//! Copies between a device and scattered host memory, at the speed of the bus.

use std::ops::Range;

use warpstore_kernels::Ptr;

use super::{Device, PinnedWords, Stream};
use crate::Result;

/// Each piece wakes the host's threads, so smaller ones are slower. Larger ones gained nothing.
const HALF_BYTES: usize = 16 << 20;

/// Page-locked memory in two halves: the host works on one while the other is copied.
pub(crate) struct Staging(PinnedWords);

impl Staging {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self(PinnedWords::new(device, 2 * HALF_BYTES / size_of::<u64>())?))
    }

    /// Copies `len` items of `size` bytes to the device, and waits. `fill` is given ranges of
    /// items, and the host memory to write them to.
    ///
    /// # Safety
    /// `to` must address that many bytes and have been obtained for writing on `stream`. An item
    /// must fit a half.
    pub unsafe fn upload(
        &mut self,
        stream: &Stream,
        to: Ptr<u8>,
        (len, size): (usize, usize),
        fill: impl Fn(Range<usize>, Ptr<u8>),
    ) -> Result<()> {
        for (items, half) in self.pieces(len, size) {
            fill(items.clone(), half);
            // The copy from the other half must end before the next round fills that.
            stream.synchronize()?;
            // SAFETY: the piece fits the half, and lies within the `len` items that the caller has
            // obtained for writing. The half is not filled again before the copy has ended.
            unsafe { stream.copy(half, to.at(items.start * size), items.len() * size)? };
        }
        stream.synchronize()
    }

    /// The reverse of [`upload`](Staging::upload).
    ///
    /// # Safety
    /// Likewise, with `from` obtained for reading.
    pub unsafe fn download(
        &mut self,
        stream: &Stream,
        from: Ptr<u8>,
        (len, size): (usize, usize),
        drain: impl Fn(Range<usize>, Ptr<u8>),
    ) -> Result<()> {
        let mut arrived = None;
        for (items, half) in self.pieces(len, size) {
            // SAFETY: the piece fits the half, which has been drained, and lies within the `len`
            // items that the caller has obtained for reading.
            unsafe { stream.copy(from.at(items.start * size), half, items.len() * size)? };
            if let Some((items, half)) = arrived.replace((items, half)) {
                drain(items, half);
            }
            stream.synchronize()?;
        }
        if let Some((items, half)) = arrived {
            drain(items, half);
        }
        Ok(())
    }

    /// Ranges of items, with alternating halves.
    fn pieces(&self, len: usize, size: usize) -> impl Iterator<Item = (Range<usize>, Ptr<u8>)> {
        let (len, each) = HALF_BYTES.checked_div(size).map_or((0, 1), |each| (len, each));
        let memory = self.0.ptr().cast::<u8>();
        (0..len).step_by(each).enumerate().map(move |(number, start)| {
            (start..len.min(start + each), memory.at(number % 2 * HALF_BYTES))
        })
    }
}
