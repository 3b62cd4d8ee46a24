//! NVIDIA GPUs, through rustc's NVPTX back end. The modules are split as `cuda_std`'s are.

pub mod atomic;
pub mod math;
pub(crate) mod memory;
pub(crate) mod shared;
mod thread;
mod warp;

use crate::{Block, Local, Warp};

/// A GPU thread, in a one-dimensional launch of whole warps.
#[derive(Clone, Copy)]
pub struct Gpu {
    /// Its warp within the block.
    warp: u32,
}

impl Gpu {
    /// This thread. Its whole warp calls it.
    #[inline(always)]
    pub fn enter() -> Self {
        // A shuffle tells the compiler that all lanes hold the same number. It then knows the same of
        // all that follows from it, which takes fewer registers and simpler branches.
        Self { warp: warp::shuffle(thread::index() / 32, 0) }
    }
}

impl Warp for Gpu {
    const LANES: u32 = 32;

    #[inline(always)]
    fn lane(self) -> u32 {
        math::anew(thread::index()) % 32
    }
    #[inline(always)]
    fn index(self) -> u32 {
        thread::block() * (thread::block_size() / 32) + self.warp
    }
    #[inline(always)]
    fn count(self) -> u32 {
        thread::blocks() * (thread::block_size() / 32)
    }
    #[inline(always)]
    fn ballot(self, vote: bool) -> u32 {
        warp::ballot(vote)
    }
    #[inline(always)]
    fn shuffle(self, value: u32, from: u32) -> u32 {
        warp::shuffle(value, from)
    }
    #[inline(always)]
    fn exchange(self, value: u32, distance: u32) -> u32 {
        warp::exchange(value, distance)
    }
    #[inline(always)]
    fn agree(self, among: u32, value: u32, bit: u32) -> u32 {
        among & warp::agree(value & (1 << bit))
    }
    #[inline(always)]
    fn sync(self) {
        warp::sync();
    }
    #[inline(always)]
    fn scratch(self, words: u32) -> Local<u32> {
        shared::base().at(self.warp * ((words + 3) & !3))
    }
}

impl Block for Gpu {
    #[inline(always)]
    fn thread(self) -> u32 {
        thread::index()
    }
    #[inline(always)]
    fn block(self) -> u32 {
        thread::block()
    }
    #[inline(always)]
    fn barrier(self) {
        thread::barrier();
    }
    #[inline(always)]
    fn shared(self) -> Local<u32> {
        shared::base()
    }
}

/// Required of a `no_std` crate. `cargo xtask check-ptx` fails if any kernel can reach it.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap has no precondition.
    unsafe { core::arch::nvptx::trap() }
}
