//! What work on several devices needs: their number, their links, and order between their streams.

use super::{Device, Stream};
use crate::Result;

impl Device {
    /// The number of GPUs, which is 0 without a driver or without the `cuda` feature.
    pub fn cuda_count() -> Result<u32> {
        #[cfg(feature = "cuda")]
        return super::cuda::peer::count();
        #[cfg(not(feature = "cuda"))]
        Ok(0)
    }

    /// Whether the driver offers peer access both ways between two different GPUs.
    pub(crate) fn are_peers(_a: u32, _b: u32) -> Result<bool> {
        #[cfg(feature = "cuda")]
        return Ok(super::cuda::peer::can_reach(_a, _b)? && super::cuda::peer::can_reach(_b, _a)?);
        #[cfg(not(feature = "cuda"))]
        Ok(false)
    }

    /// Whether kernels of `other` run on this device's memory.
    pub(crate) fn shares_memory(&self, other: &Device) -> bool {
        self.ordinal() == other.ordinal()
    }

    /// Lets the streams of either device copy to and from the buffers of the other, if they can.
    pub(crate) fn connect(&self, other: &Device) -> Result<bool> {
        #[cfg(feature = "cuda")]
        if let (Some(a), Some(b), false) = (self.gpu(), other.gpu(), self.shares_memory(other)) {
            return Ok(a.reach(b)? && b.reach(a)?);
        }
        Ok(self.shares_memory(other))
    }
}

impl Stream {
    /// Makes later work here wait for what is queued on `other`, which may be of any device.
    pub(crate) fn follow(&self, other: &Stream) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let (Some(queue), Some(other)) = (&self.0.cuda, &other.0.cuda) {
            return queue.wait_for(other);
        }
        other.synchronize()
    }
}
