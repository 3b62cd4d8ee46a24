//! How a batch divides into pooling tasks, and what a warp keeps of its own.

use crate::arch::math::anew;
use crate::embedding::bags::{Bags, SlotBags};
use crate::embedding::batch::{Slot, Tasks};
use crate::embedding::columns::{quad_team_shift, sum_team_shift};
use crate::embedding::index::Index;
use crate::embedding::lookup::Lookup;
use crate::embedding::pieces::Pieces;
use crate::embedding::row::{Numbers, Shape};
use crate::embedding::sum::{TERMS, Terms};
use crate::embedding::table::{Arrays, Space};
use crate::{Local, Ptr, Team, Warp};

/// The most elements that a task copies. It adds up twice as many.
const ELEMENTS: u32 = 4096;

/// Divides a slot whose rows have `width` columns into tasks, all but their [`first`](Tasks::first).
/// They have about `grain` positions, from 4 to [`TERMS`], or fewer if the rows are wide.
#[inline(always)]
pub fn plan_tasks(slot: &mut Slot, width: u32, grain: u32) {
    let size = slot.len.div_ceil(slot.lines.max(1)).max(1);
    let (positions, elements) = match size {
        1 => (grain, ELEMENTS),
        _ if size.wrapping_mul(slot.lines) == slot.len => (grain, 2 * ELEMENTS),
        // Bags that differ in their size need room to spare, or many tasks take a second window.
        _ => (grain / 4 * 3, 4 * ELEMENTS),
    };
    let bags = ((elements / width.max(1)).min(positions) / size).max(1);
    let count = slot.lines.div_ceil(bags.max(1)).max((slot.len > 0).into());
    slot.bag_size = if slot.mode.is_pooled() { slot.len / slot.lines.max(1) } else { 1 };
    slot.tasks = Tasks { first: 0, count, bags, share: slot.len.div_ceil(count.max(1)) };
}

/// The most tasks that so many slots with so many positions and lines have, if no row is wider than `widest`.
pub fn most_tasks(
    (slots, positions, lines): (usize, usize, usize),
    widest: u32,
    grain: u32,
) -> u32 {
    let least = (ELEMENTS / widest.max(1)).clamp(1, grain / 4 * 3) as usize;
    // Rounding down the bags in a task at most halves them, and rounding up their size adds one.
    (lines.min((2 * (positions + lines)).div_ceil(least)) + slots) as u32
}

/// What all forms of pooling take.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pooling {
    /// The bags, which have been checked.
    pub bags: Bags,
    /// The pieces of the long ones.
    pub pieces: Pieces,
    /// Null, or a flag for each piece and each task: whether it met a pending row, and so is not done.
    pub unfinished: Ptr<u8>,
    /// Zeros for the widest row and a quad more, aligned to 16 bytes. They stand for a missing row.
    pub zeros: Ptr<u8>,
    /// The columns of the widest row.
    pub widest: u32,
    /// Whether a GPU works at several places of the batch at once. Long bags mostly read and short
    /// ones mostly write, so slots of both kinds are quicker together. Alike ones only share the caches.
    pub mixes_slots: bool,
}

impl Pooling {
    const OPEN: u32 = Terms::WORDS + TERMS + 4;
    const CONTEXT: u32 = Self::OPEN + TERMS / 4;
    const WINDOW: u32 = Self::CONTEXT + (size_of::<Context>() as u32 / 4).next_multiple_of(4);
    const TOTAL: u32 = Self::WINDOW + (size_of::<Window>() as u32 / 4).next_multiple_of(4);

    #[inline(always)]
    pub(super) fn scratch_words(&self) -> u32 {
        Self::TOTAL + self.widest
    }

    /// The zeros that stand for a padding key, which does not count in a mean.
    #[inline(always)]
    pub(super) fn padding(&self) -> Ptr<u8> {
        self.zeros.at(anew(16))
    }
}

/// What stays the same throughout a task.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Context {
    pub slot: Slot,
    pub space: Space,
    pub arrays: Arrays,
    pub index: Index,
    /// The number of the task's piece, if it is one.
    pub piece: u32,
    /// Its bags, unless it is a piece.
    pub first: u32,
    pub last: u32,
    /// Not zero if the long bags have been listed as pieces.
    pub has_pieces: u32,
    pub bags: SlotBags,
}

/// [`Context::piece`] of a task that is not one.
pub(super) const NO_PIECE: u32 = u32::MAX;

/// What is to become of the positions of a window.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(super) enum Kind {
    /// They are kept for the push, in a bad slot, whose bags may overlap or leave gaps.
    Kept,
    /// They are whole bags.
    Bags,
    /// They are the first of one bag, or of a piece of it.
    Opening,
    /// They go on from the window before.
    Further,
}

/// Up to [`TERMS`] consecutive positions.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Window {
    pub kind: Kind,
    pub start: u32,
    pub len: u32,
    /// The end of the positions that belong together with these.
    pub end: u32,
    /// Its first bag, or the one that it is part of.
    pub line: u32,
    /// The number of its whole bags.
    pub count: u32,
    /// The keys in the earlier windows of its bag.
    pub keys: u32,
}

/// A warp that is doing tasks. With `ALIGNED`, all rows [have quads](Shape::has_quads) and the output
/// starts at a quad's boundary. `BITS` is that of its [`Terms`].
///
/// What it knows lies in scratch, and each stage reads its own part again. That leaves the registers
/// to the rows in flight.
pub(super) struct Task<'a, W, const ALIGNED: bool, const BITS: u32 = 0> {
    pub warp: W,
    pub pooling: &'a Pooling,
    pub lookup: &'a Lookup,
    pub scratch: Local<u32>,
}

impl<'a, W: Warp, const ALIGNED: bool, const BITS: u32> Task<'a, W, ALIGNED, BITS> {
    #[inline(always)]
    pub fn new(warp: W, pooling: &'a Pooling, lookup: &'a Lookup) -> Self {
        Self { warp, pooling, lookup, scratch: warp.scratch(pooling.scratch_words()) }
    }

    #[inline(always)]
    pub unsafe fn context(&self) -> Context {
        // SAFETY: our caller has a task, which starts by writing its context.
        let mut context: Context = unsafe { self.scratch.anew().at(Pooling::CONTEXT).cast().get() };
        context.space.shape.head = if ALIGNED { 0 } else { context.space.shape.head };
        context
    }

    /// The place of the context's field at `offset`.
    #[inline(always)]
    pub fn in_context<T: Copy>(&self, offset: usize) -> Local<T> {
        self.scratch.anew().at(Pooling::CONTEXT).cast::<u8>().at(offset).cast()
    }

    #[inline(always)]
    pub unsafe fn window(&self) -> Window {
        // SAFETY: our caller has a window, which it has set.
        unsafe { self.scratch.anew().at(Pooling::WINDOW).cast().get() }
    }

    #[inline(always)]
    pub unsafe fn set_window(&self, window: Window) {
        // SAFETY: the scratch has room for it.
        unsafe { self.warp.share(self.scratch.anew().at(Pooling::WINDOW).cast(), window) }
    }

    #[inline(always)]
    pub fn team(&self, shape: Shape) -> Team<W> {
        self.warp.team(if ALIGNED { quad_team_shift(shape.dim) } else { sum_team_shift(shape) })
    }

    /// The window's rows.
    #[inline(always)]
    pub fn terms(&self, Shape { head, format, .. }: Shape) -> Terms<BITS> {
        let Bags { weights, counters, .. } = self.pooling.bags;
        Terms {
            scratch: self.scratch.anew(),
            head,
            format,
            is_scaled: !weights.is_null(),
            counters,
        }
    }

    /// Where each of the task's bags starts, from number `skipped` on, and the end.
    #[inline(always)]
    pub fn bounds(&self, skipped: u32) -> Local<u32> {
        self.scratch.anew().at(Terms::WORDS + skipped)
    }

    /// The terms whose rows a glance did not find.
    #[inline(always)]
    pub fn open_terms(&self) -> Local<u8> {
        self.scratch.anew().at(Pooling::OPEN).cast()
    }

    /// The sum of a bag's windows so far.
    #[inline(always)]
    pub fn total(&self) -> Local<f32> {
        self.scratch.anew().at(Pooling::TOTAL).cast()
    }

    /// A line of the output.
    #[inline(always)]
    pub unsafe fn output(&self, line: u32) -> Numbers {
        // SAFETY: our caller has a task.
        self.lookup.output.skip(unsafe { self.context() }.slot.offset_of(line))
    }
}
