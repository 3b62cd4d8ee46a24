//! Which of a row's edges a sample may take.

use bytemuck::{Pod, Zeroable};

use crate::Ptr;
use crate::ptr::search;

/// Thirty-two consecutive edges of a row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MaskWord {
    /// A bit for each, which is set if the edge exists and is kept.
    pub kept: u32,
    /// The wrapping count of the bits that are set in all earlier words.
    pub before: u32,
}

/// A row's words: one for each 32 edges and one for the rest. Without any, all edges are kept.
#[derive(Clone, Copy)]
pub struct Mask {
    /// The first word.
    pub words: Ptr<MaskWord>,
    /// Their number.
    pub len: u32,
}

impl Mask {
    /// Keeps every edge.
    pub const ALL: Self = Self { words: Ptr::NULL, len: 0 };

    /// Whether the row's edge number `pick` is kept.
    #[inline(always)]
    pub unsafe fn keeps(self, pick: u32) -> bool {
        // SAFETY: the caller's edge is one of the row's.
        self.len == 0 || unsafe { self.words.read(pick / 32) }.kept >> (pick % 32) & 1 != 0
    }

    /// How many of the row's first `edges` are kept.
    #[inline(always)]
    pub unsafe fn count(self, edges: u32) -> u32 {
        if self.len == 0 {
            return edges;
        }
        // SAFETY: the caller's row has that many edges, so this word exists.
        let (first, word) = unsafe { (self.words.get(), self.words.read(edges / 32)) };
        word.before.wrapping_sub(first.before)
            + (word.kept & ((1 << (edges % 32)) - 1)).count_ones()
    }

    /// The number in the row of the kept edge that has `rank` kept edges before it.
    #[inline(always)]
    pub unsafe fn select(self, rank: u32) -> u32 {
        if self.len == 0 {
            return rank;
        }
        // SAFETY: the caller's edge exists.
        unsafe { self.select_among::<true>(rank) }
    }

    /// The same among the edges that are `KEPT`, or among the others. There must be words.
    #[inline(always)]
    pub unsafe fn select_among<const KEPT: bool>(self, rank: u32) -> u32 {
        // SAFETY: the search stays within the words, and the first of them passes its test.
        unsafe {
            let before = |at: u32| {
                let kept = self.words.read(at).before.wrapping_sub(self.words.get().before);
                if KEPT { kept } else { 32 * at - kept }
            };
            let at = search(self.len, |at| before(at) <= rank) - 1;
            let bits = self.words.read(at).kept ^ if KEPT { 0 } else { u32::MAX };
            32 * at
                + (before(at)..rank)
                    .fold(bits, |bits, _| bits & bits.wrapping_sub(1))
                    .trailing_zeros()
        }
    }
}
