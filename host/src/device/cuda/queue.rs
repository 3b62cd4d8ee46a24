//! A CUDA stream and what can be queued on it.

use std::ptr::null_mut;
use std::sync::{Arc, Once};

use cust::sys;
use warpstore_kernels::{BlockKernel, Entry, Kernel};

use super::driver::{checked, is_ready, warn_on_drop};
use super::module::BlockSize;
use super::pool::new_stream;
use super::{Event, Gpu};
use crate::Result;

/// The shared memory that a block gets without opting in to more.
const SHARED_BYTES: u32 = 48 << 10;
const WARPS_IN_BLOCK: u32 = 4;

pub struct Queue {
    pub(super) gpu: Arc<Gpu>,
    raw: sys::CUstream,
    owned: bool,
    /// Complete once the pool watches the stream for frees.
    watched: Once,
}

// SAFETY: a stream may be used from any thread on which its context is current.
unsafe impl Send for Queue {}
// SAFETY: as for `Send`; the driver API is thread-safe.
unsafe impl Sync for Queue {}

impl Queue {
    pub fn new(gpu: &Arc<Gpu>, priority: i32) -> Result<Self> {
        let _context = gpu.enter()?;
        Ok(Self { gpu: gpu.clone(), raw: new_stream(priority)?, owned: true, watched: Once::new() })
    }

    /// `raw` must outlive the value, which `Stream::from_raw` requires of its caller.
    pub fn borrowed(gpu: &Arc<Gpu>, raw: sys::CUstream) -> Self {
        Self { gpu: gpu.clone(), raw, owned: false, watched: Once::new() }
    }

    pub fn raw(&self) -> sys::CUstream {
        self.raw
    }

    pub fn synchronize(&self) -> Result<()> {
        let _context = self.gpu.enter()?;
        // SAFETY: the stream is live.
        unsafe { driver!(cuStreamSynchronize(self.raw)) }
    }

    pub fn is_idle(&self) -> Result<bool> {
        let _context = self.gpu.enter()?;
        // SAFETY: the stream is live.
        is_ready("cuStreamQuery", unsafe { driver_code!(cuStreamQuery(self.raw)) })
    }

    /// An event that fires when the work that is queued so far is done.
    pub fn record(&self) -> Result<Event> {
        // SAFETY: the stream is live, and is this GPU's.
        unsafe { Event::record(&self.gpu, self.raw) }
    }

    /// Makes later work here wait for an event, which may be of any GPU.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let _context = self.gpu.enter()?;
        // SAFETY: the stream and the event are live.
        unsafe { driver!(cuStreamWaitEvent(self.raw, event.raw, 0)) }
    }

    pub fn allocate(&self, bytes: usize) -> Result<usize> {
        let (_context, pool, mut address) = (self.gpu.enter()?, &self.gpu.pool, 0);
        // SAFETY: the pool and the stream are live.
        pool.allocating(bytes, || unsafe {
            driver!(cuMemAllocFromPoolAsync(&mut address, bytes, pool.raw, self.raw))
        })?;
        pool.note_use(bytes as i64);
        Ok(address as usize)
    }

    /// # Safety
    /// `address` must come from `allocate` of this many bytes, and this stream must follow all its uses.
    pub unsafe fn free(&self, address: usize, bytes: usize) -> Result<()> {
        let _context = self.gpu.enter()?;
        self.gpu.pool.note_use(-(bytes as i64));
        // SAFETY: `drop` has the pool forget the stream.
        self.watched.call_once(|| unsafe { self.gpu.pool.watch(self.raw) });
        // SAFETY: the stream is live, and our caller vouches for the address and the order.
        unsafe { driver!(cuMemFreeAsync(address as u64, self.raw)) }
    }

    /// # Safety
    /// The range must be device memory that the stream may write.
    pub unsafe fn fill(&self, to: usize, bytes: usize, byte: u8) -> Result<()> {
        let _context = self.gpu.enter()?;
        // SAFETY: the stream is live, and our caller vouches for the range.
        unsafe { driver!(cuMemsetD8Async(to as u64, byte, bytes, self.raw)) }
    }

    /// # Safety
    /// Both ranges must be valid until the copy is done, on the host or the device; unified
    /// addressing tells which.
    pub unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        let _context = self.gpu.enter()?;
        // SAFETY: the stream is live, and our caller vouches for the ranges.
        unsafe { driver!(cuMemcpyAsync(to as u64, from as u64, bytes, self.raw)) }
    }

    /// Copies from the host, and has read `from` when it returns.
    ///
    /// # Safety
    /// `to` must address as many bytes that the stream may write.
    pub unsafe fn upload(&self, from: &[u8], to: usize) -> Result<()> {
        let (_context, address, mut kind) = (self.gpu.enter()?, from.as_ptr().addr(), 0_u32);
        let mut attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
        let mut answer = (&raw mut kind).cast();
        // SAFETY: the attribute is a 32-bit word, which is zero for memory that the driver does
        // not know. Our caller vouches for the target, and the source is read before we return.
        unsafe {
            driver!(cuPointerGetAttributes(1, &mut attribute, &mut answer, address as u64))?;
            self.copy(address, to, from.len())?;
        }
        // The driver stages ordinary memory before it returns. What the GPU can read in place,
        // such as page-locked memory, it reads only when the copy's turn comes.
        if kind != 0 || self.gpu.reads_pageable_memory { self.synchronize() } else { Ok(()) }
    }

    /// # Safety
    /// The kernel must be sound with these arguments.
    pub unsafe fn launch<K: Kernel>(&self, kernel: &K, threads: usize) -> Result<()> {
        let warp_bytes = 4 * kernel.scratch_words(32).next_multiple_of(4);
        let warps = (SHARED_BYTES / warp_bytes.max(1)).clamp(1, WARPS_IN_BLOCK);
        let block = BlockSize { threads: 32 * warps, shared_bytes: warp_bytes * warps };
        let blocks = |resident: u32| {
            threads.div_ceil(block.threads as usize).min((resident * K::WAVES) as usize) as u32
        };
        // SAFETY: our caller vouches for the arguments, and a warp kernel runs in any grid.
        unsafe { self.enqueue(kernel, block, blocks) }
    }

    /// # Safety
    /// The kernel must be sound with these arguments in this many blocks.
    pub unsafe fn launch_blocks<K: BlockKernel>(&self, kernel: &K, blocks: u32) -> Result<()> {
        const { assert!(4 * K::SHARED_WORDS <= SHARED_BYTES) };
        let block = BlockSize { threads: K::THREADS, shared_bytes: 4 * K::SHARED_WORDS };
        // SAFETY: our caller vouches for the arguments and the grid; the block is the kernel's own.
        unsafe { self.enqueue(kernel, block, |_| blocks) }
    }

    /// `blocks` is told how many the GPU runs at once.
    unsafe fn enqueue<K: Entry>(
        &self,
        kernel: &K,
        block: BlockSize,
        blocks: impl FnOnce(u32) -> u32,
    ) -> Result<()> {
        let _context = self.gpu.enter()?;
        let function = self.gpu.modules.function(K::MODULE, K::NAME, block)?;
        let mut arguments = [std::ptr::from_ref(kernel).cast_mut().cast()];
        let (blocks, arguments) = (blocks(function.resident_blocks), arguments.as_mut_ptr());
        // SAFETY: `Entry` promises an entry point of this name whose one parameter is a `K`. The
        // driver copies the argument before it returns.
        let code = unsafe {
            match function.early {
                Some(early) => early.launch(
                    function.raw,
                    [blocks, block.threads, block.shared_bytes],
                    self.raw,
                    arguments,
                ),
                None => driver_code!(cuLaunchKernel(
                    function.raw,
                    blocks,
                    1,
                    1,
                    block.threads,
                    1,
                    1,
                    block.shared_bytes,
                    self.raw,
                    arguments,
                    null_mut(),
                )),
            }
        };
        checked(K::NAME, code)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.watched.is_completed() {
            let successor = Self::borrowed(&self.gpu, self.gpu.pool.forget(self.raw));
            warn_on_drop(|| successor.wait_for(&self.record()?));
        }
        if self.owned {
            warn_on_drop(|| {
                let _context = self.gpu.enter()?;
                // SAFETY: the stream is ours. The driver finishes its queued work first.
                unsafe { driver!(cuStreamDestroy_v2(self.raw)) }
            });
        }
    }
}
