//! A device, and which of the back ends it is.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::account::Account;
#[cfg(feature = "cuda")]
use super::cuda;
use super::upload_area::UploadArea;
use crate::{Error, Result};

/// Where tables live and kernels run: an NVIDIA GPU, or the CPU through rayon.
///
/// Clones are cheap and refer to the same device.
///
/// ```
/// use warpstore::{Buffer, Device};
///
/// let stream = Device::auto()?.stream()?;
/// let keys = Buffer::from_slice(&stream, &[7_u64, 8, 9])?;
/// assert_eq!(keys.to_vec(&stream)?, [7, 8, 9]);
/// # Ok::<(), warpstore::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(super) backend: Backend,
    pub(super) account: Arc<Account>,
    /// Set by the first large upload, to none if the memory was refused.
    pub(super) uploads: Arc<OnceLock<Option<UploadArea>>>,
}

#[derive(Clone)]
pub(super) enum Backend {
    Cpu,
    #[cfg(feature = "lockstep")]
    Lockstep,
    #[cfg(feature = "cuda")]
    Cuda(Arc<cuda::Gpu>),
}

impl Device {
    /// The CPU. Calls run on their own thread and the current rayon pool, and are complete when they
    /// return.
    pub fn cpu() -> Self {
        Self::with(Backend::Cpu)
    }

    /// The GPU with this CUDA ordinal, through its primary context. No call changes which context
    /// is current on its thread. A GPU or a driver that is too old is [`Error::Unsupported`].
    pub fn cuda(ordinal: u32) -> Result<Self> {
        #[cfg(feature = "cuda")]
        return Ok(Self::with(Backend::Cuda(cuda::Gpu::open(ordinal)?)));
        #[cfg(not(feature = "cuda"))]
        {
            let _ = ordinal;
            Err(Error::CudaNotBuilt)
        }
    }

    /// The first GPU if this build and this machine have one, and otherwise the CPU. A GPU that
    /// is present but cannot be opened is an error.
    pub fn auto() -> Result<Self> {
        #[cfg(feature = "cuda")]
        if cuda::is_present() {
            return Self::cuda(0);
        }
        Ok(Self::cpu())
    }

    /// A slow device for tests, which runs the GPU's 32-lane code on the CPU, as late as the order
    /// of its streams allows.
    #[cfg(feature = "lockstep")]
    pub fn lockstep() -> Self {
        Self::with(Backend::Lockstep)
    }

    fn with(backend: Backend) -> Self {
        Self { backend, account: Arc::default(), uploads: Arc::default() }
    }

    /// Whether this is a GPU.
    pub fn is_cuda(&self) -> bool {
        self.ordinal().is_some()
    }

    /// The product name of a GPU, or the name of the back end.
    pub fn name(&self) -> String {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu() {
            return gpu.name.clone();
        }
        self.to_string()
    }

    /// How many times device memory has been allocated through this value and its clones.
    pub fn allocations(&self) -> u64 {
        self.account.allocations.load(Relaxed)
    }

    /// The bytes that those allocations still hold. Freed memory that the driver keeps for reuse
    /// is not counted.
    pub fn allocated_bytes(&self) -> usize {
        self.account.bytes.load(Relaxed)
    }

    /// Whether work is queued here, rather than done when its call returns.
    pub(crate) fn has_queues(&self) -> bool {
        !matches!(self.backend, Backend::Cpu)
    }

    /// Whether a small copy from ordinary host memory waits for its stream.
    pub(super) fn small_uploads_wait(&self) -> bool {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu() {
            return gpu.reads_pageable_memory;
        }
        false
    }

    /// Runs `work` with the GPU's context current, for libraries that find their device that way.
    #[cfg(feature = "nccl")]
    pub(crate) fn with_context<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        #[cfg(feature = "cuda")]
        let _context = self.gpu().map(|gpu| gpu.enter()).transpose()?;
        work()
    }

    /// Whether block-wide kernels run here. Where not, a primitive uses its CPU form.
    pub(crate) fn has_blocks(&self) -> bool {
        !matches!(self.backend, Backend::Cpu)
    }

    /// Fails unless memory and streams of `other` can be used here.
    pub(crate) fn ensure_same(&self, other: &Device) -> Result<()> {
        if self.ordinal() == other.ordinal() {
            return Ok(());
        }
        Err(Error::WrongDevice { expected: self.to_string(), found: other.to_string() })
    }

    pub(crate) fn ordinal(&self) -> Option<u32> {
        #[cfg(feature = "cuda")]
        return self.gpu().map(|gpu| gpu.ordinal);
        #[cfg(not(feature = "cuda"))]
        None
    }

    #[cfg(feature = "cuda")]
    pub(super) fn gpu(&self) -> Option<&Arc<cuda::Gpu>> {
        if let Backend::Cuda(gpu) = &self.backend { Some(gpu) } else { None }
    }
}

/// `cpu`, or `cuda:` and the ordinal.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ordinal() {
            Some(ordinal) => write!(f, "cuda:{ordinal}"),
            None if self.has_blocks() => f.write_str("lockstep"),
            None => f.write_str("cpu"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// # For tests
///
/// These affect this value and its clones.
#[cfg(feature = "lockstep")]
impl Device {
    /// The allocations with these [numbers](Device::allocations), counted from 0, run out of memory.
    pub fn refuse_allocations(&self, numbers: std::ops::Range<u64>) {
        *super::lock(&self.account.failures.refused) = numbers;
    }

    /// From now on, requests for page-locked memory are refused.
    pub fn refuse_page_locked_memory(&self) {
        self.account.failures.refuses_page_locks.store(true, Relaxed);
    }

    /// The device counts as having memory of its own, and direct copies between it and any other
    /// lose half of their bytes without an error.
    pub fn corrupt_peer_copies(&self) {
        self.account.failures.corrupts_copies.store(true, Relaxed);
    }

    /// Whether streams leave out their waits for other streams, which shows that a test needs them.
    ///
    /// # Safety
    /// While they do, the work that is queued must be sound in any order among streams: no memory
    /// that it uses may be freed or moved, or be read before it is written.
    pub unsafe fn skip_stream_waits(&self, skips: bool) {
        self.account.failures.skips_waits.store(skips, Relaxed);
    }
}
