//! The block's dynamic shared memory, whose addresses have 32 bits.

use core::arch::{asm, global_asm};

use super::memory::accesses;
use crate::Local;

global_asm!(".extern .shared .align 16 .b8 dynamic_shared[];");

#[inline(always)]
pub fn base() -> Local<u32> {
    let address: u32;
    // SAFETY: only computes an address.
    unsafe {
        asm!("mov.u32 {}, dynamic_shared;", out(reg32) address, options(pure, nomem, nostack))
    };
    Local::new(address as usize)
}

mod plain {
    use core::arch::asm;

    use super::accesses;

    accesses!("shared", u32, reg32);
}
pub use plain::{load16, store16};

#[inline(always)]
pub unsafe fn read<T>(address: usize) -> T {
    // SAFETY: the caller's element is live and aligned.
    unsafe { plain::read(for_fields::<T>(address)) }
}

#[inline(always)]
pub unsafe fn write<T>(address: usize, value: T) {
    // SAFETY: the caller's element is live and aligned, and nobody else uses it meanwhile.
    unsafe { plain::write(for_fields::<T>(address), value) }
}

/// The address of a struct, from which those of its fields follow only when they are used.
#[inline(always)]
fn for_fields<T>(address: usize) -> usize {
    if size_of::<T>() > 8 { anew(address) } else { address }
}

#[inline(always)]
pub fn anew(address: usize) -> usize {
    super::math::anew(address as u32) as usize
}

#[inline(always)]
pub unsafe fn increment(address: usize) {
    // SAFETY: the caller's word is live and aligned in this block's shared memory.
    unsafe {
        asm!("red.relaxed.cta.shared.add.u32 [{}], 1;", in(reg32) address as u32, options(nostack))
    }
}

#[inline(always)]
pub unsafe fn fetch_increment(address: usize) -> u32 {
    let old;
    // SAFETY: the caller's word is live and aligned in this block's shared memory.
    unsafe {
        asm!("atom.relaxed.cta.shared.add.u32 {}, [{}], 1;", out(reg32) old, in(reg32) address as u32, options(nostack));
    }
    old
}
