//! Atomics and fences. They are inline PTX because rustc drops the ordering of `core`'s atomics
//! on this target and widens their scope.

use core::arch::asm;

use crate::Ptr;

macro_rules! width {
    ($module:ident, $t:ty, $reg:ident, $bits:literal) => {
        pub(crate) mod $module {
            use core::arch::asm;

            #[inline(always)]
            pub unsafe fn load(address: usize) -> $t {
                let value;
                // SAFETY: the caller's word is live and aligned, and others use it only atomically.
                unsafe {
                    asm!(concat!("ld.relaxed.gpu.global.u", $bits, " {}, [{}];"),
                        out($reg) value, in(reg64) address, options(nostack));
                }
                value
            }

            #[inline(always)]
            pub unsafe fn store(address: usize, value: $t) {
                // SAFETY: the caller's word is live and aligned, and others use it only atomically.
                unsafe {
                    asm!(concat!("st.relaxed.gpu.global.u", $bits, " [{}], {};"),
                        in(reg64) address, in($reg) value, options(nostack));
                }
            }

            #[inline(always)]
            pub unsafe fn compare_swap(address: usize, expected: $t, new: $t) -> $t {
                let old;
                // SAFETY: the caller's word is live and aligned, and others use it only atomically.
                unsafe {
                    asm!(concat!("atom.relaxed.gpu.global.cas.b", $bits, " {}, [{}], {}, {};"),
                        out($reg) old, in(reg64) address, in($reg) expected, in($reg) new,
                        options(nostack));
                }
                old
            }

            width!(@ $t, $reg, $bits, fetch_add "add", fetch_min "min", fetch_max "max");
        }
    };
    (@ $t:ty, $reg:ident, $bits:literal, $($name:ident $operation:literal),+) => {$(
        #[inline(always)]
        pub unsafe fn $name(address: usize, value: $t) -> $t {
            let old;
            // SAFETY: the caller's word is live and aligned, and others use it only atomically.
            unsafe {
                asm!(concat!("atom.relaxed.gpu.global.", $operation, ".u", $bits, " {}, [{}], {};"),
                    out($reg) old, in(reg64) address, in($reg) value, options(nostack));
            }
            old
        }
    )+};
}
width!(word, u32, reg32, "32");
width!(double, u64, reg64, "64");

/// Adds to a float in global memory. The order of concurrent additions varies.
#[inline(always)]
pub unsafe fn add_f32(to: Ptr<f32>, value: f32) {
    // SAFETY: the caller's word is live and aligned, and others use it only atomically.
    unsafe {
        asm!("red.relaxed.gpu.global.add.f32 [{}], {};", in(reg64) to.address(), in(reg32) value, options(nostack));
    }
}

#[inline(always)]
pub(crate) unsafe fn load_acquire(address: usize) -> u64 {
    let value;
    // SAFETY: the caller's word is live and aligned, and others use it only atomically.
    unsafe {
        asm!("ld.acquire.gpu.global.u64 {}, [{}];", out(reg64) value, in(reg64) address, options(nostack))
    };
    value
}

#[inline(always)]
pub(crate) unsafe fn store_release(address: usize, value: u64) {
    // SAFETY: the caller's word is live and aligned, and others use it only atomically.
    unsafe {
        asm!("st.release.gpu.global.u64 [{}], {};", in(reg64) address, in(reg64) value, options(nostack))
    }
}

#[inline(always)]
pub(crate) unsafe fn increment_release(address: usize) -> u32 {
    let old;
    // SAFETY: the caller's word is live and aligned, and others use it only atomically.
    unsafe {
        asm!("atom.release.gpu.global.add.u32 {}, [{}], 1;", out(reg32) old, in(reg64) address, options(nostack))
    };
    old
}

/// An acquire and release fence at device scope.
#[inline(always)]
pub fn fence() {
    // SAFETY: only orders memory.
    unsafe { asm!("fence.acq_rel.gpu;", options(nostack)) }
}
