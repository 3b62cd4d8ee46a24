//! A GPU's pool of buffers, and what happens when memory is short.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Mutex;

use cust::sys;

use super::driver::warn_on_drop;
use crate::device::lock;
use crate::{Error, Result};

/// Freed memory that the pool keeps for reuse, rather than return to the driver at the next wait.
const KEPT_BYTES: u64 = 1 << 30;
/// The driver is told of the memory in use in steps of this size.
const USE_STEP: u64 = 128 << 20;
const OUT_OF_MEMORY: u32 = sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;

/// A pool of our own, so that the settings of the process's default pool stay as they are.
///
/// Its methods need the GPU's context to be current.
pub struct Pool {
    pub raw: sys::CUmemoryPool,
    pub location: sys::CUmemLocation,
    /// The size of the GPU's memory.
    pub memory: usize,
    /// The bytes that are allocated and not freed.
    used: Mutex<u64>,
    /// The live streams on which memory has been freed.
    freeing: Mutex<Vec<sys::CUstream>>,
    /// Follows the last work of such streams once they are gone.
    successor: sys::CUstream,
}

impl Pool {
    pub fn new(ordinal: u32, memory: usize) -> Result<Self> {
        let location = sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: ordinal as i32,
        };
        let mut raw = null_mut();
        // SAFETY: zero is a valid value of every field, and the pointers outlive the calls.
        unsafe {
            let properties = sys::CUmemPoolProps {
                allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                location,
                ..MaybeUninit::zeroed().assume_init()
            };
            driver!(cuMemPoolCreate(&mut raw, &properties))?;
        }
        let (used, freeing) = Default::default();
        let pool = Self { raw, location, memory, used, freeing, successor: new_stream(0)? };
        pool.hold(KEPT_BYTES).map(|()| pool)
    }

    /// Notes that this many bytes more are in use, or fewer. The driver's limit on what a pool holds
    /// counts them too, so beside a large graph a fixed one would keep nothing for reuse.
    pub fn note_use(&self, change: i64) {
        let mut used = lock(&self.used);
        let before = *used / USE_STEP;
        *used = used.saturating_add_signed(change);
        if *used / USE_STEP != before {
            warn_on_drop(|| {
                beside_captures(|| self.hold(*used / USE_STEP * USE_STEP + KEPT_BYTES))
            });
        }
    }

    /// Lets the pool hold this much, used or not, past a wait.
    fn hold(&self, mut bytes: u64) -> Result<()> {
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pool is live, and the pointer outlives the call.
        unsafe { driver!(cuMemPoolSetAttribute(self.raw, threshold, (&raw mut bytes).cast())) }
    }

    /// Runs an allocation of the GPU's memory, [with a second try](Pool::retrying).
    pub fn allocating(&self, bytes: usize, allocate: impl FnMut() -> Result<()>) -> Result<()> {
        if bytes > self.memory {
            return Err(Error::OutOfMemory { bytes });
        }
        self.retrying(bytes, allocate)
    }

    /// Runs an allocation. If memory is short, empties the pool and tries once more.
    pub fn retrying(&self, bytes: usize, mut allocate: impl FnMut() -> Result<()>) -> Result<()> {
        let is_short =
            |result: &Result<()>| matches!(result, Err(Error::Cuda { code: OUT_OF_MEMORY, .. }));
        let mut result = allocate();
        if is_short(&result) {
            result = beside_captures(|| self.trim().and_then(|()| allocate()));
        }
        if is_short(&result) { Err(Error::OutOfMemory { bytes }) } else { result }
    }

    /// Waits for the frees that are queued, and gives their memory back. Waiting for the whole
    /// context instead would spoil any capture in the process.
    fn trim(&self) -> Result<()> {
        let freeing = lock(&self.freeing);
        // SAFETY: a stream leaves the list, under its lock, before it ends. The pointer outlives
        // its call, and only unused memory is released.
        unsafe {
            for &stream in freeing.iter().chain([&self.successor]) {
                let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
                if driver_code!(cuStreamIsCapturing(stream, &mut status)) == 0
                    && status == sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
                {
                    driver!(cuStreamSynchronize(stream))?;
                }
            }
            driver!(cuMemPoolTrimTo(self.raw, 0))
        }
    }

    /// Notes that memory is being freed on a stream.
    ///
    /// # Safety
    /// The stream must stay live until it is given to [`forget`](Pool::forget).
    pub unsafe fn watch(&self, stream: sys::CUstream) {
        lock(&self.freeing).push(stream);
    }

    /// Undoes one [`watch`](Pool::watch). Returns a stream that must follow that one's work.
    pub fn forget(&self, stream: sys::CUstream) -> sys::CUstream {
        let mut freeing = lock(&self.freeing);
        if let Some(at) = freeing.iter().rposition(|&other| other == stream) {
            freeing.swap_remove(at);
        }
        self.successor
    }
}

/// A stream of the current context that does not wait for the default stream. The usual priority is 0,
/// a lower number is more urgent, and the driver clamps it to its range.
pub fn new_stream(priority: i32) -> Result<sys::CUstream> {
    let (mut raw, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
    // SAFETY: the pointer outlives the call.
    unsafe { driver!(cuStreamCreateWithPriority(&mut raw, flags, priority)).map(|()| raw) }
}

/// Runs driver calls that another library's capture in global mode would otherwise forbid.
pub fn beside_captures<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the pointer outlives the call.
    let mut exchange = || unsafe { driver!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
    exchange()?;
    let result = work();
    warn_on_drop(exchange);
    result
}
