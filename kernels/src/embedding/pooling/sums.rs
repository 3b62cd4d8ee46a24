//! Adds up the rows of a window, and writes the output.

use super::task::{Context, Kind, NO_PIECE, Task, Window};
use crate::embedding::batch::Mode;
use crate::embedding::columns::{Columns, NARROW, Part};
use crate::embedding::pieces::Piece;
use crate::embedding::sum::FEW;
use crate::{Steps, Warp, field, unroll};

impl<W: Warp, const ALIGNED: bool, const BITS: u32> Task<'_, W, ALIGNED, BITS> {
    /// Writes the window's bags or, if it is part of one, adds it to the total.
    #[inline(always)]
    pub unsafe fn add_up(&self) {
        // SAFETY: the window's rows and bounds are listed.
        unsafe {
            let Window { kind, len, count, .. } = self.window();
            let mut has_several = len > count;
            let is_unclear = !has_several && self.context().bags.has_several_sizes();
            for bag in Steps::new(self.warp.lane(), if is_unclear { count } else { 0 }, W::LANES) {
                has_several |= self.range(bag).1 - self.range(bag).0 > 1;
            }
            let has_several = self.warp.any(has_several);
            if !has_several {
                self.spread();
            }
            match self.context().space.shape.dim {
                _ if kind == Kind::Kept => {}
                _ if !ALIGNED => self.add_up_in::<5>(has_several),
                ..=NARROW => self.add_up_in::<4>(has_several),
                _ => self.add_up_in::<8>(has_several),
            }
        }
    }

    /// Likewise, with `EACH` columns for a lane.
    #[inline(always)]
    unsafe fn add_up_in<const EACH: usize>(&self, has_several: bool) {
        // SAFETY: our caller has the same obligation.
        unsafe { if has_several { self.sum::<EACH>() } else { self.copy::<EACH>() } }
    }

    /// The terms of one of the window's bags.
    #[inline(always)]
    unsafe fn range(&self, bag: u32) -> (u32, u32) {
        // SAFETY: the bounds of the caller's bag are listed.
        unsafe {
            let Window { start, line, .. } = self.window();
            let [first, end] =
                self.bounds(line - self.context().first + bag).cast::<[u32; 2]>().get();
            (first - start, end - start)
        }
    }

    #[inline(always)]
    unsafe fn sum<const EACH: usize>(&self) {
        // SAFETY: the bags' terms are listed, and the output has a line for each bag.
        unsafe {
            let (shape, mut first) = (self.context().space.shape, 0);
            let (team, terms) = (self.team(shape), self.terms(shape));
            while first < self.window().count.max(1) {
                // The teams take a bag each, up to the first that needs them all.
                let (Window { len, count, .. }, bag) = (self.window(), first + team.index());
                let own = if bag < count { self.range(bag) } else { (0, 0) };
                let long = self.warp.ballot(count == 0 || own.1 - own.0 > FEW);
                let teams = long.trailing_zeros().min(W::LANES) >> team.size().trailing_zeros();
                let (is_shared, is_active) =
                    (teams == 0, team.index() < teams.max(1) && bag < count.max(1));
                let summed = match (is_shared, count) {
                    (true, 0) => (0, len),
                    (true, _) => self.range(first),
                    (false, _) => (own.0, if is_active { own.1 } else { 0 }),
                };
                first += teams.max(1);
                for columns in Columns::<EACH>::share(team, shape.width()) {
                    let mut sum = terms.sum(team, columns, summed, is_shared);
                    let Window { kind, line, .. } = self.window();
                    if is_active && kind == Kind::Bags {
                        if self.context().slot.mode == Mode::MEAN {
                            let scale = self.keep_scale(
                                line + bag,
                                self.keys_in(self.range(bag)),
                                team.lane() == 0,
                            );
                            sum = columns.scale(sum, scale, terms.counters);
                        }
                        columns.store(self.output(line + bag), sum);
                    } else if is_active {
                        let before = if kind == Kind::Opening {
                            Part::default()
                        } else {
                            columns.read(self.total())
                        };
                        columns.write(self.total(), columns.map(|i| before[i] + sum[i]));
                    }
                }
            }
        }
    }

    /// Readies bags of one key or none to be copied.
    #[inline(always)]
    unsafe fn spread(&self) {
        // SAFETY: the terms are listed, and there are at most `TERMS` bags.
        unsafe {
            let (Context { space, bags, .. }, Window { len, line, count, .. }) =
                (self.context(), self.window());
            let terms = self.terms(space.shape);
            // Each bag gets the term of its own number. Terms only move up, so the last go first.
            for round in (0..if len < count { count.div_ceil(W::LANES) } else { 0 }).rev() {
                let (bag, mut term) =
                    (round * W::LANES + self.warp.lane(), (self.pooling.zeros, 0.0));
                let (start, end) = if bag < count { self.range(bag) } else { (0, 0) };
                if start < end {
                    term = (terms.addresses().read(start), terms.scales().read(start));
                }
                self.warp.sync();
                terms.addresses().write(bag, term.0);
                terms.scales().write(bag, term.1);
                self.warp.sync();
            }
            for bag in Steps::new(
                self.warp.lane(),
                if bags.scales.is_null() { 0 } else { count },
                W::LANES,
            ) {
                self.keep_scale(line + bag, 1, true);
            }
        }
    }

    /// Writes bags of one key or none.
    #[inline(always)]
    unsafe fn copy<const EACH: usize>(&self) {
        // SAFETY: the terms are listed, and the output has a line for each bag.
        unsafe {
            let (Context { slot, space, .. }, Window { line, count, .. }) =
                (self.context(), self.window());
            let (team, terms) = (self.team(space.shape), self.terms(space.shape));
            for columns in Columns::<EACH>::share(team, space.shape.width()) {
                terms.copy(team, columns, count, (self.output(line), slot.stride));
            }
        }
    }

    /// Writes a bag whose total has all its windows. If they are only a piece of it, the last piece to
    /// be done writes the bag.
    #[inline(always)]
    pub unsafe fn finish(&self, line: u32, mut keys: u32) {
        let (warp, pieces, mut parts) = (self.warp, &self.pooling.pieces, 0);
        // SAFETY: the bag has a partial sum for each piece, and only the last warp reads the others'.
        unsafe {
            warp.sync();
            let Context { slot, space, piece: at, .. } = self.context();
            let width = space.shape.width();
            if at != NO_PIECE {
                let Piece { index, count, .. } = pieces.list.at(at).load16();
                let counted = field!(pieces.list.at(at - index), keys);
                for column in Steps::new(warp.lane(), width, W::LANES) {
                    pieces.partial(at, index, width).write(column, self.total().read(column));
                }
                if warp.lane() == 0 {
                    counted.fetch_add(keys);
                }
                if !pieces.is_last_at(warp, at - index, count) {
                    return;
                }
                (keys, parts) = (counted.load(), count);
            }
            let scale = if slot.mode == Mode::MEAN {
                self.keep_scale(line, keys, warp.lane() == 0)
            } else {
                1.0
            };
            for column in Steps::new(warp.lane(), width, W::LANES) {
                let mut sum = if parts == 0 { self.total().read(column) } else { 0.0 };
                for first in Steps::new(0, parts, 8) {
                    let mut partials = [0.0; 8];
                    unroll!(k < 8 => {
                        if first + (k as u32) < parts {
                            partials[k] = pieces.partial(at, first + k as u32, width).read(column);
                        }
                    });
                    unroll!(k < 8 => { sum += partials[k] });
                }
                self.output(line).set(
                    column,
                    if column < self.pooling.bags.counters { sum } else { sum * scale },
                );
            }
        }
    }

    /// The terms in a range that count in a mean.
    #[inline(always)]
    pub unsafe fn keys_in(&self, (start, end): (u32, u32)) -> u32 {
        // SAFETY: the caller's terms are listed.
        unsafe {
            let Context { slot, space, .. } = self.context();
            if slot.mode != Mode::MEAN || space.has_padding == 0 {
                return end - start;
            }
            let (addresses, padding) =
                (self.terms(space.shape).addresses(), self.pooling.padding().address());
            Steps::new(start, end, 1)
                .fold(0, |keys, term| keys + u32::from(addresses.read(term).address() != padding))
        }
    }

    /// What a mean multiplies the sum of a bag of so many keys by. One lane keeps it for the push.
    #[inline(always)]
    unsafe fn keep_scale(&self, line: u32, keys: u32, is_keeper: bool) -> f32 {
        let scale = 1.0 / keys.max(1) as f32;
        // SAFETY: there is a scale for each bag.
        unsafe {
            let scales = self.context().bags.scales;
            if is_keeper && !scales.is_null() {
                scales.write(line, scale);
            }
        }
        scale
    }
}
