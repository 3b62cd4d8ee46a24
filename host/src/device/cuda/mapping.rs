//! Memory that is mapped by hand: growable device ranges, and host words that kernels can write.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cust::sys;

use super::{Gpu, driver, location, warn_on_drop};
use crate::{Error, Result};

/// An address range as large as the GPU's memory, of which a growing prefix is backed.
pub struct Mapping {
    gpu: Arc<Gpu>,
    /// Zero until the first growth.
    address: u64,
    reserved: usize,
    chunks: Vec<usize>,
}

impl Mapping {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { gpu: gpu.clone(), address: 0, reserved: 0, chunks: Vec::new() }
    }

    pub fn address(&self) -> usize {
        self.address as usize
    }

    /// Backs at least `bytes`, which is more than are backed now. Returns how many are backed.
    pub fn grow(&mut self, bytes: usize) -> Result<usize> {
        let mapped: usize = self.chunks.iter().sum();
        if bytes > self.gpu.memory {
            return Err(Error::OutOfMemory { bytes: bytes - mapped });
        }
        self.gpu.enter()?;
        let location = location(self.gpu.ordinal);
        // SAFETY: zero is a valid value of every property, the pointers outlive the calls, and the
        // new chunk lies in the reserved range, after the mapped ones.
        unsafe {
            let properties = sys::CUmemAllocationProp {
                type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                location,
                ..MaybeUninit::zeroed().assume_init()
            };
            let mut page = 0;
            let recommended =
                sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_RECOMMENDED;
            driver!(cuMemGetAllocationGranularity(&mut page, &properties, recommended))?;
            if self.address == 0 {
                self.reserved = self.gpu.memory.next_multiple_of(page);
                driver!(cuMemAddressReserve(&mut self.address, self.reserved, 0, 0, 0))?;
            }

            let (start, size, mut handle) =
                (self.address + mapped as u64, bytes.next_multiple_of(page) - mapped, 0);
            self.gpu
                .allocating(size, || driver!(cuMemCreate(&mut handle, size, &properties, 0)))?;
            // The mapping keeps the memory alive after its handle is released.
            driver!(cuMemMap(start, size, 0, handle, 0)).and(driver!(cuMemRelease(handle)))?;
            let access = sys::CUmemAccessDesc {
                location,
                flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            };
            if let Err(error) = driver!(cuMemSetAccess(start, size, &access, 1)) {
                warn_on_drop(driver!(cuMemUnmap(start, size)));
                return Err(error);
            }
            self.chunks.push(size);
            Ok(mapped + size)
        }
    }

    fn release(&self) -> Result<()> {
        self.gpu.enter()?;
        let mut start = self.address;
        // SAFETY: these are the ranges that `grow` mapped and reserved; the owner has waited.
        unsafe {
            for &size in &self.chunks {
                driver!(cuMemUnmap(start, size))?;
                start += size as u64;
            }
            driver!(cuMemAddressFree(self.address, self.reserved))
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.address != 0 {
            warn_on_drop(self.release());
        }
    }
}

/// Page-locked words. With unified addressing, kernels reach them at their host address.
pub struct Pinned {
    gpu: Arc<Gpu>,
    address: usize,
    len: usize,
}

impl Pinned {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        gpu.enter()?;
        let mut memory = null_mut();
        // SAFETY: the driver allocates the bytes that are then cleared.
        unsafe {
            driver!(cuMemHostAlloc(&mut memory, 8 * len.max(1), sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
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
        let memory = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: allocated in `new`; the owner has waited for the kernels that write it.
        warn_on_drop(self.gpu.enter().and_then(|()| unsafe { driver!(cuMemFreeHost(memory)) }));
    }
}
