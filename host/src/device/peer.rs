//! What work on several devices needs: their number, their links, and copies between them.

use warpstore_kernels::Ptr;
use warpstore_kernels::hash::splitmix64;

use super::{Buffer, Device, Stream};
use crate::Result;

/// Words in the pattern that tests a link. They span several pages of any size in use.
const PATTERN_WORDS: u64 = 1 << 19;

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
        self.ordinal() == other.ordinal() && !self.account.has_bad_link_to(&other.account)
    }

    /// Lets the streams of either device copy to and from the buffers of the other, if they can.
    ///
    /// On some machines such copies report success and deliver other bytes, so this tries them.
    pub(crate) fn connect(&self, other: &Device) -> Result<bool> {
        if self.shares_memory(other) {
            return Ok(true);
        }
        #[cfg(feature = "cuda")]
        if self.ordinal() != other.ordinal() {
            let (Some(a), Some(b)) = (self.gpu(), other.gpu()) else { return Ok(false) };
            if !(a.reach(b)? && b.reach(a)?) {
                return Ok(false);
            }
        }
        let (here, there) = (self.stream()?, other.stream()?);
        let is_faithful = copies_faithfully(&here, &there)? && copies_faithfully(&there, &here)?;
        if !is_faithful {
            tracing::warn!(
                "direct copies between {self} and {other} corrupt data, and are not used"
            );
        }
        Ok(is_faithful)
    }
}

/// Whether a pattern survives when `mover` sends it to the device of `peer`, and fetches another.
fn copies_faithfully(mover: &Stream, peer: &Stream) -> Result<bool> {
    for (number, (source, target)) in [(mover, peer), (peer, mover)].into_iter().enumerate() {
        let first = number as u64 * PATTERN_WORDS;
        let pattern: Vec<u64> = (first..first + PATTERN_WORDS).map(splitmix64).collect();
        let from = Buffer::from_slice(source, &pattern)?;
        let mut to = Buffer::<u64>::zeroed(target, pattern.len())?;
        let ends = (from.as_ptr(source)?.cast(), to.as_mut_ptr(target)?.cast());
        mover.follow(peer)?;
        // SAFETY: the devices can reach each other, both buffers have this size, `mover` follows
        // their writes, and `peer` follows the copy before either is read or freed.
        unsafe { mover.copy_with_peer(peer.device(), ends.0, ends.1, 8 * pattern.len())? };
        peer.follow(mover)?;
        if to.to_vec(target)? != pattern {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Stream {
    /// Copies between this stream's device and `peer`, in either direction.
    ///
    /// # Safety
    /// Both ranges must be live and not overlap, and the devices must be [connected](Device::connect).
    /// The stream must follow their earlier uses, and their later ones must follow the stream.
    pub(crate) unsafe fn copy_with_peer(
        &self,
        peer: &Device,
        from: Ptr<u8>,
        to: Ptr<u8>,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: our caller vouches for both ranges, and the fill stays within the target.
        unsafe {
            self.copy(from, to, bytes)?;
            if self.device().account.has_bad_link_to(&peer.account) {
                self.fill(to.at(bytes / 2), bytes - bytes / 2, 0)?;
            }
        }
        Ok(())
    }
}
