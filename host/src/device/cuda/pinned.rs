//! Page-locked host memory.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cust::sys;

use super::Gpu;
use super::driver::warn_on_drop;
use super::pool::beside_captures;
use crate::{Error, Result};

/// Page-locked words. With unified addressing, kernels reach them at their host address.
pub struct Pinned {
    gpu: Arc<Gpu>,
    address: usize,
    len: usize,
}

impl Pinned {
    /// `len` words of zero.
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let pinned = Self::uncleared(gpu, len)?;
        // SAFETY: the allocation has this many words, and nothing uses it yet.
        unsafe { std::ptr::with_exposed_provenance_mut::<u64>(pinned.address).write_bytes(0, len) };
        Ok(pinned)
    }

    /// `len` words as the driver leaves them. They may be more than the GPU's own memory holds.
    pub fn uncleared(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let _context = gpu.enter()?;
        let (mut memory, bytes) = (null_mut(), len.max(1).saturating_mul(8));
        if bytes > host_memory() {
            return Err(Error::OutOfMemory { bytes });
        }
        let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP | sys::CU_MEMHOSTALLOC_PORTABLE;
        // SAFETY: the pointer outlives the call.
        let mut allocate = || unsafe { driver!(cuMemHostAlloc(&mut memory, bytes, flags)) };
        gpu.pool.retrying(bytes, || beside_captures(&mut allocate))?;
        Ok(Self { gpu: gpu.clone(), address: memory.expose_provenance(), len })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the driver allocated this many aligned words.
        unsafe {
            std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.len)
        }
    }
}

/// The size of the host's memory or, where that is unknown, of the largest allocation.
pub(super) fn host_memory() -> usize {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: the call takes no pointers.
        let ask = |name| usize::try_from(unsafe { libc::sysconf(name) });
        if let (Ok(pages), Ok(bytes)) = (ask(libc::_SC_PHYS_PAGES), ask(libc::_SC_PAGESIZE)) {
            return pages.saturating_mul(bytes);
        }
    }
    isize::MAX as usize
}

impl Drop for Pinned {
    fn drop(&mut self) {
        warn_on_drop(|| {
            let _context = self.gpu.enter()?;
            let memory = std::ptr::with_exposed_provenance_mut(self.address);
            // SAFETY: allocated in `uncleared`; the owner has waited for the work that uses it.
            beside_captures(|| unsafe { driver!(cuMemFreeHost(memory)) })
        });
    }
}
