//! The CPU back end: host memory, and kernels as parallel tasks of one lane each.

use std::alloc::{self, Layout};

use warpstore_kernels::arch::Cpu;
use warpstore_kernels::{Kernel, Local, Ptr};

use super::huge_pages::prefer_huge_pages;
use super::{Device, for_each_task};
use crate::{Error, Result};

/// GPU threads whose work is worth one task.
const GRAIN: usize = 2048;

/// Runs a kernel that would take `threads` threads on a GPU.
///
/// # Safety
/// The kernel's contract must hold.
pub unsafe fn run<K: Kernel>(kernel: &K, threads: usize) {
    let count = (threads / GRAIN).clamp(1, 16 * rayon::current_num_threads()) as u32;
    let task = |index| {
        let mut scratch = vec![0_u128; kernel.scratch_words(1).div_ceil(4) as usize];
        let scratch = Local::new(scratch.as_mut_ptr().expose_provenance());
        // SAFETY: our caller vouches for the kernel's arguments, and the scratch has the size that
        // the kernel asks for and outlives it.
        unsafe { kernel.run(Cpu { index, count, scratch }) }
    };
    for_each_task(0..count, task);
}

/// Uninitialised host memory, aligned to 16 bytes.
pub struct HostBlock {
    address: usize,
    bytes: usize,
}

impl HostBlock {
    pub const EMPTY: Self = Self { address: 0, bytes: 0 };

    pub fn address(&self) -> usize {
        self.address
    }

    /// Changes the size, keeping the contents that fit. The system allocator moves a large block by
    /// remapping its pages, so there are never two copies.
    pub fn resize(&mut self, _device: &Device, bytes: usize) -> Result<()> {
        if bytes == 0 {
            *self = Self::EMPTY;
            return Ok(());
        }
        let layout =
            Layout::from_size_align(bytes, 16).map_err(|_| Error::OutOfMemory { bytes })?;
        // SAFETY: the size is positive and valid, and an old block has the layout `self.layout()`.
        let moved = unsafe {
            match self.bytes {
                0 => alloc::alloc(layout),
                _ => alloc::realloc(Ptr::new(self.address).raw(), self.layout(), bytes),
            }
        };
        if moved.is_null() {
            return Err(Error::OutOfMemory { bytes: bytes.saturating_sub(self.bytes) });
        }
        let _kept = self.bytes.min(bytes);
        (self.address, self.bytes) = (moved.expose_provenance(), bytes);
        #[cfg(feature = "lockstep")]
        if _device.has_queues() {
            self.spoil_from(_kept);
        }
        prefer_huge_pages(self.address, self.bytes);
        Ok(())
    }

    /// Overwrites the block with junk, from byte `start` on.
    #[cfg(feature = "lockstep")]
    pub fn spoil_from(&mut self, start: usize) {
        let (first, len) = (Ptr::<u8>::new(self.address + start), self.bytes.saturating_sub(start));
        // SAFETY: the range ends where the block does.
        unsafe { first.raw().write_bytes(super::lockstep::JUNK, len) };
    }

    fn layout(&self) -> Layout {
        Layout::from_size_align(self.bytes, 16).expect("checked when the block was allocated")
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: allocated in `resize` with this layout.
            unsafe { alloc::dealloc(Ptr::new(self.address).raw(), self.layout()) }
        }
    }
}
