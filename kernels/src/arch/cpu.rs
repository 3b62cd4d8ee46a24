//! The CPU: a warp is one lane.

use crate::{Local, Warp};

/// One of the tasks that a launch is cut into.
#[derive(Clone, Copy)]
pub struct Cpu {
    /// This task.
    pub index: u32,
    /// Tasks in the launch.
    pub count: u32,
    /// The task's scratch.
    pub scratch: Local<u32>,
}

impl Warp for Cpu {
    const LANES: u32 = 1;

    #[inline(always)]
    fn lane(self) -> u32 {
        0
    }
    #[inline(always)]
    fn index(self) -> u32 {
        self.index
    }
    #[inline(always)]
    fn count(self) -> u32 {
        self.count
    }
    #[inline(always)]
    fn ballot(self, vote: bool) -> u32 {
        vote.into()
    }
    #[inline(always)]
    fn shuffle(self, value: u32, _from: u32) -> u32 {
        value
    }
    #[inline(always)]
    fn sync(self) {}
    #[inline(always)]
    fn scratch(self, _words: u32) -> Local<u32> {
        self.scratch
    }
}

/// Atomics and fences.
pub mod atomic {
    use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

    macro_rules! width {
        ($module:ident, $t:ty, $atomic:ident) => {
            pub(crate) mod $module {
                use core::sync::atomic::{Ordering::Relaxed, $atomic};

                #[inline(always)]
                pub(crate) unsafe fn cell<'a>(address: usize) -> &'a $atomic {
                    // SAFETY: the caller's word is live and aligned.
                    unsafe { $atomic::from_ptr(crate::Ptr::new(address).raw()) }
                }

                #[inline(always)]
                pub unsafe fn load(address: usize) -> $t {
                    // SAFETY: the caller's word is live and aligned, and others use it only atomically.
                    unsafe { cell(address) }.load(Relaxed)
                }

                #[inline(always)]
                pub unsafe fn store(address: usize, value: $t) {
                    // SAFETY: the caller's word is live and aligned, and others use it only atomically.
                    unsafe { cell(address) }.store(value, Relaxed)
                }

                #[inline(always)]
                pub unsafe fn compare_swap(address: usize, expected: $t, new: $t) -> $t {
                    // SAFETY: the caller's word is live and aligned, and others use it only atomically.
                    let (Ok(old) | Err(old)) = unsafe { cell(address) }.compare_exchange(expected, new, Relaxed, Relaxed);
                    old
                }

                width!(@ $t, fetch_add, fetch_min, fetch_max);
            }
        };
        (@ $t:ty, $($name:ident),+) => {$(
            #[inline(always)]
            pub unsafe fn $name(address: usize, value: $t) -> $t {
                // SAFETY: the caller's word is live and aligned, and others use it only atomically.
                unsafe { cell(address) }.$name(value, Relaxed)
            }
        )+};
    }
    width!(word, u32, AtomicU32);
    width!(double, u64, AtomicU64);

    /// Adds to a float in global memory. The order of concurrent additions varies.
    #[inline(always)]
    pub unsafe fn add_f32(to: crate::Ptr<f32>, value: f32) {
        // SAFETY: the caller's word is live and aligned, and others use it only atomically.
        let cell = unsafe { word::cell(to.address()) };
        cell.update(Relaxed, Relaxed, |bits| (f32::from_bits(bits) + value).to_bits());
    }

    #[inline(always)]
    pub(crate) unsafe fn load_acquire(address: usize) -> u64 {
        // SAFETY: the caller's word is live and aligned, and others use it only atomically.
        unsafe { double::cell(address) }.load(Acquire)
    }

    #[inline(always)]
    pub(crate) unsafe fn store_release(address: usize, value: u64) {
        // SAFETY: the caller's word is live and aligned, and others use it only atomically.
        unsafe { double::cell(address) }.store(value, Release)
    }

    #[inline(always)]
    pub(crate) unsafe fn increment_release(address: usize) -> u32 {
        // SAFETY: the caller's word is live and aligned, and others use it only atomically.
        unsafe { word::cell(address) }.fetch_add(1, AcqRel)
    }

    /// An acquire and release fence at device scope.
    #[inline(always)]
    pub fn fence() {
        core::sync::atomic::fence(AcqRel);
    }
}

/// Shared memory is ordinary memory here.
pub(crate) mod shared {
    pub(crate) use super::math::address_anew as anew;
    pub use super::memory::{load16, read, store16, write};

    #[inline(always)]
    pub unsafe fn increment(address: usize) {
        // SAFETY: the caller's word is live and aligned, and others use it only atomically.
        unsafe { super::atomic::word::fetch_add(address, 1) };
    }

    #[inline(always)]
    pub unsafe fn fetch_increment(address: usize) -> u32 {
        // SAFETY: the caller's word is live and aligned, and others use it only atomically.
        unsafe { super::atomic::word::fetch_add(address, 1) }
    }
}

pub(crate) mod memory {
    pub(crate) use super::shared as once;
    use crate::Ptr;

    #[inline(always)]
    pub unsafe fn read<T>(address: usize) -> T {
        // SAFETY: the caller's element is live and aligned, and nobody writes it meanwhile.
        unsafe { Ptr::<T>::new(address).raw().read() }
    }

    #[inline(always)]
    pub unsafe fn write<T>(address: usize, value: T) {
        // SAFETY: the caller's element is live and aligned, and nobody else uses it meanwhile.
        unsafe { Ptr::<T>::new(address).raw().write(value) }
    }

    #[inline(always)]
    pub unsafe fn load8(address: usize) -> [u32; 2] {
        debug_assert!(address.is_multiple_of(8));
        // SAFETY: the caller's 8 bytes are live and aligned, and nobody writes them meanwhile.
        unsafe { read(address) }
    }

    #[inline(always)]
    pub unsafe fn load16(address: usize) -> [u32; 4] {
        debug_assert!(address.is_multiple_of(16));
        // SAFETY: the caller's 16 bytes are live and aligned, and nobody writes them meanwhile.
        unsafe { read(address) }
    }

    #[inline(always)]
    pub unsafe fn store16(address: usize, value: [u32; 4]) {
        debug_assert!(address.is_multiple_of(16));
        // SAFETY: the caller's 16 bytes are live and aligned, and nobody else uses them meanwhile.
        unsafe { write(address, value) }
    }

    #[inline(always)]
    pub unsafe fn prefetch(_address: usize) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults, and every x86-64 has SSE.
        unsafe {
            use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(Ptr::new(_address).raw());
        }
    }
}

/// Functions that `core` lacks.
pub mod math {
    #[inline(always)]
    pub(crate) fn address_anew(address: usize) -> usize {
        address
    }

    #[inline(always)]
    pub(crate) fn anew(number: u32) -> u32 {
        number
    }

    /// `a * b + c` with one rounding, if the product has at most 24 significant bits.
    #[inline(always)]
    pub(crate) fn multiply_add(a: f32, b: f32, c: f32) -> f32 {
        (f64::from(a) * f64::from(b) + f64::from(c)) as f32
    }

    /// Byte `index` of a word, as a number.
    #[inline(always)]
    pub(crate) fn from_byte(word: u32, index: u32) -> f32 {
        f32::from((word >> (8 * index)) as u8)
    }

    /// `word & mask | others`.
    #[inline(always)]
    pub(crate) fn select_bits(word: u32, mask: u32, others: u32) -> u32 {
        word & mask | others
    }

    /// The correctly rounded square root.
    #[inline(always)]
    pub fn sqrt(x: f32) -> f32 {
        x.sqrt()
    }

    /// The correctly rounded square root.
    #[inline(always)]
    pub fn sqrt_f64(x: f64) -> f64 {
        x.sqrt()
    }

    /// Widens the bits of an `f16`.
    #[inline(always)]
    pub fn from_f16(bits: u16) -> f32 {
        half::f16::from_bits(bits).to_f32()
    }

    /// The bits of the nearest `f16`.
    #[inline(always)]
    pub fn to_f16(x: f32) -> u16 {
        half::f16::from_f32(x).to_bits()
    }
}
