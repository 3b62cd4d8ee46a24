//! Writes and copies that the driver does not offer.

use bytemuck::{Pod, Zeroable};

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

/// Words that an earlier call counted in, and that a kernel sets to zero for a later one on the side.
/// That saves the later call a launch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Stale {
    /// `len` words, which nothing else in the launch uses.
    pub words: Ptr<u32>,
    /// The number of words.
    pub len: u32,
}

impl Stale {
    /// Every warp of the launch calls it.
    #[inline(always)]
    pub unsafe fn clear(self, warp: impl Warp) {
        // SAFETY: each word has one writer.
        warp.items(self.len).for_each(|at| unsafe { self.words.write(at, 0) });
    }
}

/// Where a run of words starts in two arrays. It ends where the next one starts in `to`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    /// Its start in the array that is read.
    pub from: u64,
    /// Its start in the array that is written.
    pub to: u64,
}

/// Copies runs of words, a warp each, so that they follow each other.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Concat {
    /// `len` runs, and one more that marks the end.
    pub runs: Ptr<Run>,
    /// Holds every run.
    pub from: Ptr<u32>,
    /// Receives them.
    pub to: Ptr<u32>,
    /// The number of runs.
    pub len: u32,
}

impl Kernel for Concat {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for index in warp.tasks(self.len) {
            // SAFETY: the host's wrapper has checked that each run lies in both arrays, and no two
            // overlap in `to`.
            unsafe {
                let (run, next) = (self.runs.read(index), self.runs.read(index + 1));
                let mut at = u64::from(warp.lane());
                while at < next.to - run.to {
                    self.to.write(run.to + at, self.from.read(run.from + at));
                    at += u64::from(W::LANES);
                }
            }
        }
    }
}

entry!(memory: write_small => WriteSmall, concat_runs => Concat);
