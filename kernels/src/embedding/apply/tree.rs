//! The tree in which the pieces of a long run meet. A node of some `level` covers up to `1 << level`
//! pieces, and has up to [`TERMS`] children.

use super::Apply;
use super::scratch::{Context, Scratch};
use crate::embedding::sum::{TERMS, Terms};
use crate::{Ptr, Steps, Warp};

impl<A, const SMALL: bool, const ROW_WISE: bool> Apply<A, SMALL, ROW_WISE> {
    /// Where the sum of the node that the current piece is in goes: to that of its first piece.
    #[inline(always)]
    pub(super) unsafe fn partial(&self, scratch: Scratch, level: u32) -> Ptr<f32> {
        // SAFETY: the piece is listed.
        unsafe {
            let Context { space, piece, at, .. } = scratch.context();
            self.pieces.partial(at, piece.index >> level << level, space.shape.width())
        }
    }

    /// Says that the sum of that node is written. If those of its siblings are too, lists them all as
    /// the terms and returns their number. Otherwise returns zero.
    #[inline(always)]
    pub(super) unsafe fn meet<W: Warp>(&self, warp: W, scratch: Scratch, level: u32) -> u32 {
        // SAFETY: only the last warp to arrive reads the sums of others.
        unsafe {
            let Context { space, piece, at, .. } = scratch.context();
            let first = piece.index >> level >> TERMS.ilog2() << TERMS.ilog2() << level;
            let children = ((piece.count - first + (1 << level) - 1) >> level).min(TERMS);
            // Siblings count at the second of them, where no other node does.
            let second = at - piece.index + first + (1 << level);
            if children > 1 && !self.pieces.is_last_at(warp, second, children) {
                return 0;
            }
            warp.sync();
            for child in Steps::new(warp.lane(), children, W::LANES) {
                let partial =
                    self.pieces.partial(at, first + (child << level), space.shape.width());
                Terms::new(scratch.0).addresses().write(child, partial.cast());
            }
            warp.sync();
            children
        }
    }
}
