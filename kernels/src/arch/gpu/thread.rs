//! A thread's place in the launch, and the block barrier.

use core::arch::{asm, nvptx};

macro_rules! registers {
    ($($name:ident => $register:ident),+) => {$(
        #[inline(always)]
        pub fn $name() -> u32 {
            // SAFETY: reads a special register.
            unsafe { nvptx::$register() as u32 }
        }
    )+};
}
registers!(index => _thread_idx_x, block => _block_idx_x, block_size => _block_dim_x, blocks => _grid_dim_x);

#[inline(always)]
pub fn barrier() {
    // SAFETY: unlike `bar.sync`, this form stays defined if the compiler duplicates it into branches.
    unsafe { asm!("barrier.sync 0;", options(nostack)) }
}

/// Leaves a comment in the enclosing entry point for `cargo xtask build-ptx`, since Rust can neither
/// choose an entry's file nor put a directive in its header.
#[doc(hidden)]
#[macro_export]
macro_rules! annotate {
    ($($text:expr),+) => {
        // SAFETY: a comment does nothing.
        unsafe { core::arch::asm!(concat!("// ", $($text),+), options(nomem, nostack)) }
    };
}
