//! Memory with special duties: one kind grows without a copy, the other reports to the host.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use warpstore_kernels::Ptr;

use super::Device;
use super::account::Charge;
use super::cpu::HostBlock;
#[cfg(feature = "cuda")]
use super::cuda;
use crate::Result;

/// Uninitialised memory that grows without ever holding two copies of its contents.
///
/// It does not order streams: its owner does, and waits for the device before dropping it.
pub(crate) struct Region {
    device: Device,
    host: HostBlock,
    #[cfg(feature = "cuda")]
    mapped: Option<cuda::Mapping>,
    held: Charge,
}

impl Region {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            host: HostBlock::EMPTY,
            #[cfg(feature = "cuda")]
            mapped: device.gpu().map(cuda::Mapping::new),
            held: device.account.charge(0),
        }
    }

    /// Grows to at least `bytes`. On a GPU the address then stays the same for good; on the CPU,
    /// where no work is ever queued, it may change.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        if bytes <= self.bytes() {
            return Ok(());
        }
        self.device.account.begin_allocation(bytes - self.bytes())?;
        #[cfg(feature = "cuda")]
        if let Some(mapping) = &mut self.mapped {
            self.held.raise_to(mapping.grow(bytes)?);
            return Ok(());
        }
        self.host.grow(bytes)?;
        #[cfg(feature = "lockstep")]
        if self.device.has_blocks() {
            // SAFETY: the block has just grown to `bytes`.
            unsafe {
                self.ptr::<u8>()
                    .at(self.bytes())
                    .raw()
                    .write_bytes(super::lockstep::JUNK, bytes - self.bytes())
            };
        }
        self.held.raise_to(bytes);
        Ok(())
    }

    pub fn ptr<T>(&self) -> Ptr<T> {
        #[cfg(feature = "cuda")]
        if let Some(mapping) = &self.mapped {
            return Ptr::new(mapping.address());
        }
        Ptr::new(self.host.address())
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        self.held.bytes()
    }
}

/// Words in host memory that kernels write and the host reads at any time, without waiting.
///
/// As with a [`Region`], its owner waits for the device before dropping it.
pub(crate) enum Mailbox {
    Host(Box<[AtomicU64]>),
    #[cfg(feature = "cuda")]
    Pinned(cuda::Pinned),
}

impl Mailbox {
    /// `len` words of zero.
    pub fn new(_device: &Device, len: usize) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = _device.gpu() {
            return Ok(Self::Pinned(cuda::Pinned::new(gpu, len)?));
        }
        Ok(Self::Host((0..len).map(|_| AtomicU64::new(0)).collect()))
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
