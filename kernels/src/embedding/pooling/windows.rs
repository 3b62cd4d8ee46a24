//! Takes a warp through its tasks, and through the windows of each.

use core::mem::offset_of;

use super::rows::Finder;
use super::task::{Context, Kind, NO_PIECE, Task, Window};
use crate::arch::math::anew;
use crate::embedding::bags::{LONG, Verdict};
use crate::embedding::pieces::Piece;
use crate::embedding::row::{Row, quad};
use crate::embedding::sum::TERMS;
use crate::embedding::table::Space;
use crate::{Steps, Warp, field, unroll};

/// Which tasks a launch does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tasks {
    All,
    Unfinished,
}

/// Goes through `0..count` at three places at once, with four tasks, a block's, from each in turn.
#[inline(always)]
fn mixed(turn: u32, count: u32) -> u32 {
    let (each, block) = (count / 12 * 4, turn / 4);
    if turn < 3 * each { block % 3 * each + block / 3 * 4 + turn % 4 } else { turn }
}

impl<W: Warp, const ALIGNED: bool, const BITS: u32> Task<'_, W, ALIGNED, BITS> {
    /// Writes the lookup's outputs.
    #[inline(always)]
    pub unsafe fn run(
        &self,
        which: Tasks,
        finder: Finder<impl Fn(u32, &Space, u32, Option<u64>) -> Row>,
    ) {
        let (batch, unfinished) = (&self.lookup.batch, self.pooling.unfinished);
        // SAFETY: the host's wrapper sizes each array as its field says, and the pieces are listed.
        unsafe {
            let last = field!(batch.slots.at(batch.slot_count - 1), tasks).get();
            let count = self.pieces() + last.first + last.count;
            for turn in self.warp.tasks(count) {
                let number = || {
                    if W::LANES > 1 && self.pooling.mixes_slots {
                        mixed(anew(turn), anew(count))
                    } else {
                        turn
                    }
                };
                if which == Tasks::Unfinished && unfinished.read(number()) == 0 {
                    continue;
                }
                let (mut window, mut is_done) = (self.begin(number()), true);
                // Windows of every kind share this loop, so that each stage is compiled once.
                while self.fill(window) {
                    is_done &= self.list_rows(&finder);
                    if is_done {
                        self.add_up();
                    }
                    window = self.leave(is_done);
                }
                if which == Tasks::All && !unfinished.is_null() && self.warp.lane() == 0 {
                    unfinished.write(number(), (!is_done).into());
                }
            }
        }
    }

    /// The number of pieces, which come before the other tasks.
    #[inline(always)]
    unsafe fn pieces(&self) -> u32 {
        // SAFETY: the check of the bags has written the counts.
        let counts = unsafe { self.pooling.pieces.counts.get() };
        if counts.is_void == 0 { counts.len } else { 0 }
    }

    /// Sets up a task. Returns the positions that it takes before its bags, which may be none.
    #[inline(always)]
    unsafe fn begin(&self, number: u32) -> Window {
        let Self { warp, pooling, lookup, .. } = *self;
        let (batch, table) = (&lookup.batch, &lookup.table);
        let mut window =
            Window { kind: Kind::Bags, start: 0, len: 0, end: 0, line: 0, count: 0, keys: 0 };
        // SAFETY: the task exists, and the first slot starts at the first task.
        unsafe {
            let (own, is_piece) = number.overflowing_sub(self.pieces());
            let slot_index = if is_piece {
                let listed = pooling.pieces.list.at(number);
                let piece: Piece = listed.load16();
                (window.kind, window.line) = (Kind::Opening, field!(listed, line).get());
                (window.start, window.end) = (piece.start, piece.start + piece.size());
                piece.slot()
            } else {
                let starts = |slot: u32| field!(batch.slots.at(slot), tasks).get().first <= own;
                warp.partition_point(batch.slot_count, starts) - 1
            };
            let slot = batch.slots.at(slot_index);
            let space = table.spaces.at(field!(slot, space).get());
            let arrays = field!(table.pools.at(field!(space, pool).get()), arrays);
            warp.sync();
            warp.fetch(self.in_context(offset_of!(Context, slot)), slot);
            warp.fetch(self.in_context(offset_of!(Context, space)), space);
            warp.fetch(self.in_context(offset_of!(Context, arrays)), arrays);
            warp.fetch(self.in_context(offset_of!(Context, index)), field!(table.header, index));
            let (slot, mut last) = (slot.get(), 0);
            let (bags, own) =
                (pooling.bags.of_slot(slot_index, &slot), own.wrapping_sub(slot.tasks.first));
            if !is_piece {
                (window.line, last) =
                    (own * slot.tasks.bags, slot.lines.min((own + 1) * slot.tasks.bags));
                if bags.verdict == Verdict::Bad {
                    let cut = |task: u32| slot.start + (task * slot.tasks.share).min(slot.len);
                    (window.kind, window.start, window.end) = (Kind::Kept, cut(own), cut(own + 1));
                }
            }
            let has_pieces = (pooling.pieces.counts.get().is_void == 0).into();
            let words = [if is_piece { number } else { NO_PIECE }, window.line, last, has_pieces];
            if warp.lane() == 0 {
                self.in_context(offset_of!(Context, piece)).set(words);
                self.in_context(offset_of!(Context, bags)).set(bags);
            }
            warp.sync();
            self.list_bounds();
        }
        window
    }

    /// Lists where the task's bags start, and their end.
    #[inline(always)]
    unsafe fn list_bounds(&self) {
        // SAFETY: the bags exist, and a task has at most `TERMS`.
        unsafe {
            let Context { slot, bags, first, last, .. } = self.context();
            for base in Steps::new(first + self.warp.lane(), last + 1, 4 * W::LANES) {
                let line = |k: usize| last.min(base + k as u32 * W::LANES);
                let starts = match bags.verdict {
                    Verdict::Even => quad(|k| slot.start + line(k) * slot.bag_size),
                    _ => quad(|k| bags.start_of(line(k))),
                };
                unroll!(k < 4 => {
                    if base + k as u32 * W::LANES <= last {
                        self.bounds(line(k) - first).set(starts[k]);
                    }
                });
            }
            self.warp.sync();
        }
    }

    /// Fills a window with the positions that remain of it, or else with the next bags. Returns
    /// false at the end of the task.
    #[inline(always)]
    unsafe fn fill(&self, mut window: Window) -> bool {
        // SAFETY: the task's bounds are listed. A window lies in the slot, because its bags are valid.
        unsafe {
            let Context { bags, first, last, has_pieces, .. } = self.context();
            while window.start == window.end && window.count == 0 {
                let (line, is_bad) = (window.line, bags.verdict == Verdict::Bad);
                if line >= last {
                    return false;
                }
                let (bounds, most) =
                    (self.bounds(line - first), if is_bad { 1 } else { last - line });
                if is_bad {
                    self.warp.share(
                        bounds.cast::<[u32; 2]>(),
                        bags.range(line).unwrap_or((0, 0)).into(),
                    );
                }
                let start = bounds.get();
                let fits = |bag: u32| bounds.read(bag + 1) - start <= TERMS;
                let count =
                    if fits(most - 1) { most } else { self.warp.partition_point(most, fits) };
                let (kind, end) =
                    (if count > 0 { Kind::Bags } else { Kind::Opening }, bounds.read(count.max(1)));
                if has_pieces != 0 && end - start > LONG {
                    window.line += 1;
                } else {
                    window = Window { kind, start, len: 0, end, line, count, keys: 0 };
                }
            }
            self.set_window(Window { len: (window.end - window.start).min(TERMS), ..window });
        }
        true
    }

    /// Returns what remains after the current window. If that ends a bag of several, it writes the bag.
    #[inline(always)]
    unsafe fn leave(&self, is_done: bool) -> Window {
        // SAFETY: the window's rows are listed, and have been added to the total if the task is done.
        unsafe {
            let mut window = self.window();
            (window.start, window.line) = (window.start + window.len, window.line + window.count);
            if let Kind::Opening | Kind::Further = window.kind {
                window.kind = Kind::Further;
                window.keys += self.keys_in((0, window.len));
                if is_done && window.start == window.end {
                    self.finish(window.line, window.keys);
                }
                window.line += u32::from(window.start == window.end);
            }
            Window { count: 0, ..window }
        }
    }
}
