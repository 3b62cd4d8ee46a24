//! The gradient of the Huber loss, for the GPU and the CPU.

#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(abi_ptx, asm_experimental_arch))]

use warpstore_kernels::{Kernel, Ptr, Warp, entry, modules};

/// Replaces each value by its distance from its target, cut off at `limit` on both sides.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HuberGradient {
    /// `len` values.
    pub values: Ptr<f32>,
    /// `len` targets.
    pub targets: Ptr<f32>,
    /// At most 2^31.
    pub len: u32,
    /// The largest gradient.
    pub limit: f32,
}

impl Kernel for HuberGradient {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: both arrays have `len` elements, and `items` gives each index to one lane.
            unsafe {
                let error = self.values.read(at) - self.targets.read(at);
                self.values.write(at, error.max(-self.limit).min(self.limit));
            }
        }
    }
}

modules!(huber);
entry!(huber: huber_gradient => HuberGradient);
