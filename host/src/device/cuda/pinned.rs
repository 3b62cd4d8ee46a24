//! Page-locked host memory.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cust::sys;

use super::Gpu;
use super::driver::warn_on_drop;
use super::pool::beside_captures;
use crate::Result;

/// Page-locked words. With unified addressing, kernels reach them at their host address.
pub struct Pinned {
    gpu: Arc<Gpu>,
    address: usize,
    len: usize,
}

impl Pinned {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let _context = gpu.enter()?;
        let (mut memory, bytes) = (null_mut(), len.max(1).saturating_mul(8));
        let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP | sys::CU_MEMHOSTALLOC_PORTABLE;
        // SAFETY: the driver allocates the bytes that are then cleared.
        unsafe {
            gpu.pool.allocating(bytes, || {
                beside_captures(|| driver!(cuMemHostAlloc(&mut memory, bytes, flags)))
            })?;
            memory.cast::<u64>().write_bytes(0, len);
        }
        Ok(Self { gpu: gpu.clone(), address: memory.expose_provenance(), len })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: `new` allocated and cleared this many aligned words.
        unsafe {
            std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.len)
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        warn_on_drop(|| {
            let _context = self.gpu.enter()?;
            let memory = std::ptr::with_exposed_provenance_mut(self.address);
            // SAFETY: allocated in `new`; the owner has waited for the work that uses it.
            beside_captures(|| unsafe { driver!(cuMemFreeHost(memory)) })
        });
    }
}
