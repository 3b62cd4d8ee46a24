//! A list of work of bounded size, which one launch writes and the next takes.
//!
//! A long sum is cut at offsets counted from its own start, so it depends on nothing but its own
//! terms and their order. Where its pieces lie in the list comes from a race.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::sum::TERMS;
use crate::arch::atomic::fence;
use crate::{Ptr, Steps, Warp, field};

/// Up to [`TERMS`] consecutive positions of one slot, or sorted entries of one group.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    /// The first.
    pub start: u32,
    pub(super) slot_and_len: u32,
    /// Its index among the pieces of its sum, which are adjacent in the list.
    pub index: u32,
    /// The pieces of its sum, or zero if it is several whole sums.
    pub count: u32,
}

impl Piece {
    /// The number of its slot or group.
    #[inline(always)]
    pub fn slot(self) -> u32 {
        self.slot_and_len >> 8
    }

    /// The number of its terms.
    #[inline(always)]
    pub fn size(self) -> u32 {
        self.slot_and_len & 0xff
    }
}

/// A [`Piece`], and what it needs to meet the others of its sum.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Listed {
    /// The piece.
    pub piece: Piece,
    /// Where the partial sums of its sum start, in quads.
    pub partials: u32,
    /// The line of the output that its sum goes to.
    pub line: u32,
    /// Starts at zero, and counts pieces that are done.
    pub arrived: u32,
    /// Starts at zero, and counts the keys of a bag.
    pub keys: u32,
}

/// What has been taken of a list. It is zero before the list is written.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    /// Pieces that are listed, if the list is [one section](Pieces::whole).
    pub len: u32,
    /// Quads of partial sums that they have.
    pub quads: u32,
    /// Pieces that warps have taken after their first.
    pub taken: u32,
    /// Not zero if the list is to be ignored.
    pub is_void: u32,
}

/// The list.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pieces {
    /// Room for `capacity` pieces.
    pub list: Ptr<Listed>,
    /// Its counts.
    pub counts: Ptr<Counts>,
    /// Room for a row for each piece of a sum of several, padded to whole quads.
    pub partials: Ptr<[f32; 4]>,
    /// Pieces beyond it are dropped, which may happen only to a list that is void. Nothing keeps a
    /// [`Section`] from running into the next, so each must have room for all that it can get.
    pub capacity: u32,
}

/// A part of the list that is filled from its start.
#[derive(Clone, Copy)]
pub struct Section {
    /// Counts its pieces.
    pub len: Ptr<u32>,
    /// The place of its first.
    pub start: u32,
}

/// Terms that a lane wants listed.
#[derive(Clone, Copy)]
pub struct Work {
    /// The first.
    pub start: u32,
    /// Their number, which is zero if the lane has none.
    pub len: u32,
    /// Whether they are one sum. If not, there are at most [`TERMS`].
    pub is_one_sum: bool,
    /// See [`Listed::line`].
    pub line: u32,
}

impl Pieces {
    /// The most pieces that sums of more than [`TERMS`] terms have, if all have `terms` together.
    pub fn most_split(terms: usize) -> usize {
        terms / (TERMS as usize / 2)
    }

    /// The list as one section.
    #[inline(always)]
    pub fn whole(&self) -> Section {
        Section { len: self.counts.cast().at(offset_of!(Counts, len) / 4), start: 0 }
    }

    /// Lists each lane's work, on rows of `width` columns in slot `slot < 2^24`. The whole warp calls it.
    #[inline(always)]
    pub unsafe fn add<W: Warp>(&self, warp: W, to: Section, (slot, width): (u32, u32), work: Work) {
        let count = work.len.div_ceil(TERMS);
        let (before, total) = warp.prefix_sum(count);
        // SAFETY: the counts are used only atomically, and each piece has one writer.
        unsafe {
            let mut first = 0;
            if warp.lane() == 0 && total > 0 {
                first = to.len.fetch_add(total).wrapping_add(to.start);
            }
            let first = warp.shuffle(first, 0).wrapping_add(before);
            let write = |at: u32, piece: Piece, rest: [u32; 4]| {
                if at < self.capacity {
                    self.list.at(at).store16(piece);
                    field!(self.list.at(at), partials).store16(rest);
                }
            };
            if count == 1 {
                let (slot_and_len, count) = (slot << 8 | work.len, work.is_one_sum.into());
                write(
                    first,
                    Piece { start: work.start, slot_and_len, index: 0, count },
                    [0, work.line, 0, 0],
                );
            }
            let (mut long, mut partials) = (warp.ballot(count > 1), 0);
            if count > 1 {
                partials =
                    field!(self.counts, quads).fetch_add(count.wrapping_mul(width.div_ceil(4)));
            }
            while long != 0 {
                let of = |own: u32| warp.shuffle(own, long.trailing_zeros());
                let (first, start, len) = (of(first), of(work.start), of(work.len));
                let (count, rest) = (len.div_ceil(TERMS), [of(partials), of(work.line), 0, 0]);
                for index in Steps::new(warp.lane(), count, W::LANES) {
                    let slot_and_len = slot << 8 | TERMS.min(len - index * TERMS);
                    let piece = Piece { start: start + index * TERMS, slot_and_len, index, count };
                    write(first.wrapping_add(index), piece, rest);
                }
                long &= long - 1;
            }
        }
    }

    /// The partial sum of piece `index` of the sum that piece number `at` belongs to.
    #[inline(always)]
    pub unsafe fn partial(&self, at: u32, index: u32, width: u32) -> Ptr<f32> {
        // SAFETY: the caller's piece is listed.
        let first = unsafe { field!(self.list.at(at), partials).get() };
        self.partials.at(first + index * width.div_ceil(4)).cast()
    }

    /// Counts this warp's arrival at piece number `at`. If it is the last of `expected`, it sees all
    /// that the others wrote before, and gets true. The whole warp calls it.
    #[inline(always)]
    pub unsafe fn is_last_at(&self, warp: impl Warp, at: u32, expected: u32) -> bool {
        warp.sync();
        // SAFETY: the caller's piece is listed, and its count is used only atomically.
        let is_last = warp.lane() == 0
            && unsafe { field!(self.list.at(at), arrived).increment_release() } + 1 == expected;
        if is_last {
            fence();
        }
        warp.sync();
        warp.any(is_last)
    }
}
