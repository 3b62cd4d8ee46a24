//! Small writes to device memory.

use crate::{Kernel, Ptr, Warp, entry};

/// Writes words that travel as kernel arguments. Unlike a copy from the host, this never waits,
/// and a captured graph keeps the words.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WriteSmall {
    /// `len` words.
    pub to: Ptr<u32>,
    /// At most [`WriteSmall::WORDS`].
    pub len: u32,
    /// The words to write.
    pub words: [[u32; 16]; 16],
}

impl WriteSmall {
    /// The most that one launch writes.
    pub const WORDS: usize = 256;
}

impl Kernel for WriteSmall {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // Constant indices keep the words in parameter space; a variable one copies them all to
        // the stack.
        for at in warp.items(self.len) {
            let mut word = 0;
            crate::unroll!(row < 16 => {
                crate::unroll!(column < 16 => {
                    word = if at as usize == row * 16 + column { self.words[row][column] } else { word };
                });
            });
            // SAFETY: `at < len`.
            unsafe { self.to.write(at, word) };
        }
    }
}

entry!(memory: write_small => WriteSmall);
