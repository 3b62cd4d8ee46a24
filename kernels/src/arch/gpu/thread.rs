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

/// Caps the registers of the enclosing entry point. Rust cannot put a directive in an entry's
/// header, so this leaves a comment that `cargo xtask build-ptx` moves there.
#[doc(hidden)]
#[macro_export]
macro_rules! limit_registers {
    ($registers:literal) => {
        // SAFETY: a comment does nothing.
        unsafe {
            core::arch::asm!(concat!("// header: .maxnreg ", $registers), options(nomem, nostack))
        }
    };
}
