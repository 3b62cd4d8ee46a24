//! A CUDA stream and what can be queued on it.

use std::ptr::null_mut;
use std::sync::Arc;

use cust::sys;
use warpstore_kernels::{BlockKernel, Entry, Kernel};

use super::{Function, Gpu, checked, driver, warn_on_drop};
use crate::Result;

/// The shared memory that a block gets without opting in to more.
const SHARED_BYTES: u32 = 48 << 10;
const WARPS_IN_BLOCK: u32 = 4;

pub struct Queue {
    pub(super) gpu: Arc<Gpu>,
    raw: sys::CUstream,
    owned: bool,
}

// SAFETY: a stream may be used from any thread on which its context is current.
unsafe impl Send for Queue {}
// SAFETY: as for `Send`; the driver API is thread-safe.
unsafe impl Sync for Queue {}

impl Queue {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        gpu.enter()?;
        let mut raw = null_mut();
        // SAFETY: the pointer outlives the call.
        unsafe {
            driver!(cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?
        };
        Ok(Self { gpu: gpu.clone(), raw, owned: true })
    }

    /// `raw` must outlive the value, which `Stream::from_raw` requires of its caller.
    pub fn borrowed(gpu: &Arc<Gpu>, raw: sys::CUstream) -> Self {
        Self { gpu: gpu.clone(), raw, owned: false }
    }

    pub fn raw(&self) -> sys::CUstream {
        self.raw
    }

    pub fn synchronize(&self) -> Result<()> {
        self.gpu.enter()?;
        // SAFETY: the stream is live.
        unsafe { driver!(cuStreamSynchronize(self.raw)) }
    }

    pub fn is_idle(&self) -> Result<bool> {
        self.gpu.enter()?;
        // SAFETY: the stream is live.
        match unsafe { sys::cuStreamQuery(self.raw) } as u32 {
            code if code == sys::CUresult::CUDA_ERROR_NOT_READY as u32 => Ok(false),
            code => checked("cuStreamQuery", code).map(|()| true),
        }
    }

    /// Makes later work here wait for what is queued on `other`.
    pub fn wait_for(&self, other: &Queue) -> Result<()> {
        // An event is recorded in its own context, and may be waited for in any.
        other.gpu.enter()?;
        let mut event = null_mut();
        // SAFETY: both streams are live. The driver keeps a destroyed event until it has fired.
        unsafe {
            driver!(cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
            let waited = driver!(cuEventRecord(event, other.raw))
                .and_then(|()| {
                    if Arc::ptr_eq(&self.gpu, &other.gpu) { Ok(()) } else { self.gpu.enter() }
                })
                .and_then(|()| driver!(cuStreamWaitEvent(self.raw, event, 0)));
            waited.and(driver!(cuEventDestroy_v2(event)))
        }
    }

    pub fn allocate(&self, bytes: usize) -> Result<usize> {
        self.gpu.enter()?;
        let mut address = 0;
        // SAFETY: the pool and the stream are live.
        self.gpu.allocating(bytes, || unsafe {
            driver!(cuMemAllocFromPoolAsync(&mut address, bytes, self.gpu.pool, self.raw))
        })?;
        Ok(address as usize)
    }

    /// # Safety
    /// `address` must come from `allocate`, and this stream must follow all its uses.
    pub unsafe fn free(&self, address: usize) -> Result<()> {
        self.gpu.enter()?;
        // SAFETY: the caller's contract.
        unsafe { driver!(cuMemFreeAsync(address as u64, self.raw)) }
    }

    /// # Safety
    /// The range must be device memory.
    pub unsafe fn fill(&self, to: usize, bytes: usize, byte: u8) -> Result<()> {
        self.gpu.enter()?;
        // SAFETY: the caller's contract.
        unsafe { driver!(cuMemsetD8Async(to as u64, byte, bytes, self.raw)) }
    }

    /// # Safety
    /// Both ranges must be valid, on the host or the device; unified addressing tells which.
    pub unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        self.gpu.enter()?;
        // SAFETY: the caller's contract.
        unsafe { driver!(cuMemcpyAsync(to as u64, from as u64, bytes, self.raw)) }
    }

    /// # Safety
    /// The kernel's contract must hold.
    pub unsafe fn launch<K: Kernel>(&self, kernel: &K, threads: usize) -> Result<()> {
        self.gpu.enter()?;
        let warp_bytes = 4 * kernel.scratch_words(32).next_multiple_of(4);
        let warps = (SHARED_BYTES / warp_bytes.max(1)).clamp(1, WARPS_IN_BLOCK);
        let function = self.gpu.function(K::NAME, 32 * warps, warp_bytes * warps)?;
        let blocks = threads
            .div_ceil(32 * warps as usize)
            .min((function.resident_blocks * K::WAVES) as usize);
        // SAFETY: the caller's contract.
        unsafe { self.enqueue(kernel, function, blocks as u32, 32 * warps, warp_bytes * warps) }
    }

    /// # Safety
    /// The kernel's contract must hold.
    pub unsafe fn launch_blocks<K: BlockKernel>(&self, kernel: &K, blocks: u32) -> Result<()> {
        const { assert!(4 * K::SHARED_WORDS <= SHARED_BYTES) };
        self.gpu.enter()?;
        let function = self.gpu.function(K::NAME, K::THREADS, 4 * K::SHARED_WORDS)?;
        // SAFETY: the caller's contract.
        unsafe { self.enqueue(kernel, function, blocks, K::THREADS, 4 * K::SHARED_WORDS) }
    }

    unsafe fn enqueue<K: Entry>(
        &self,
        kernel: &K,
        function: Function,
        blocks: u32,
        threads: u32,
        shared: u32,
    ) -> Result<()> {
        let mut arguments = [std::ptr::from_ref(kernel).cast_mut().cast()];
        // SAFETY: `entry!` made an entry point of this name whose one parameter is a `K`. The
        // driver copies the argument before it returns.
        let code = unsafe {
            sys::cuLaunchKernel(
                function.raw,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                self.raw,
                arguments.as_mut_ptr(),
                null_mut(),
            )
        };
        checked(K::NAME, code as u32)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the stream is ours. The driver finishes its queued work first.
            warn_on_drop(
                self.gpu.enter().and_then(|()| unsafe { driver!(cuStreamDestroy_v2(self.raw)) }),
            );
        }
    }
}
