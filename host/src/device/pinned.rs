//! Host memory that a device can reach.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use warpstore_kernels::Ptr;

use super::Device;
use crate::{Error, Result};

/// Words in host memory that kernels write and the host reads at any time, without waiting.
///
/// It does not order streams: its owner waits for the device before dropping it.
pub(crate) enum PinnedWords {
    Host(Vec<AtomicU64>),
    #[cfg(feature = "cuda")]
    Pinned(super::cuda::Pinned),
}

impl PinnedWords {
    /// `len` words of zero.
    pub fn new(_device: &Device, len: usize) -> Result<Self> {
        let refusal = Error::OutOfMemory { bytes: len.saturating_mul(size_of::<u64>()) };
        #[cfg(feature = "lockstep")]
        if _device.account.failures.refuses_page_locks() {
            return Err(refusal);
        }
        #[cfg(feature = "cuda")]
        if let Some(gpu) = _device.gpu() {
            return Ok(Self::Pinned(super::cuda::Pinned::new(gpu, len)?));
        }
        let mut words = Vec::new();
        words.try_reserve_exact(len).or(Err(refusal))?;
        words.resize_with(len, AtomicU64::default);
        Ok(Self::Host(words))
    }

    /// The address for kernels, which write with `store`.
    pub fn ptr(&self) -> Ptr<u64> {
        Ptr::from_raw(self.words().as_ptr().cast_mut()).cast()
    }

    /// The latest value of word `index` that has reached the host.
    pub fn get(&self, index: usize) -> u64 {
        self.words()[index].load(Relaxed)
    }

    fn words(&self) -> &[AtomicU64] {
        match self {
            Self::Host(words) => words,
            #[cfg(feature = "cuda")]
            Self::Pinned(pinned) => pinned.words(),
        }
    }
}
