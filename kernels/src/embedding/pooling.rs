//! Finds the rows of each bag and sums them, in one launch.
//!
//! A warp's task is some consecutive bags of one slot, or one piece of a [long](LONG) bag. It goes
//! through them in *windows* of up to [`TERMS`] positions: it finds a window's rows, lists them in
//! its scratch, and [adds them up](super::sum). A bag of several windows is the sum of theirs in
//! their order, whichever warps did them.

use super::bags::{Bags, LONG, SlotBags, Verdict};
use super::batch::{Mode, Slot};
use super::index::fold;
use super::lookup::Lookup;
use super::pieces::{Piece, Pieces};
use super::row::{Numbers, Row, Shape, quad};
use super::sum::{Columns, FEW, Part, TERMS, Terms, sum_team_shift};
use super::table::Space;
use crate::{Local, Ptr, Steps, Team, Warp, field, unroll};

/// The bags in a task. Tasks have about `grain` positions, or fewer if the rows are wide.
#[inline(always)]
fn bags_in_task(slot: &Slot, width: u32, grain: u32) -> u32 {
    let size = slot.len.div_ceil(slot.lines.max(1)).max(1);
    let (grain, elements) = (grain & 0xff, grain >> 8);
    let elements = if size == 1 { elements } else { 2 * elements };
    ((elements / width.max(1)).min(grain) / size).clamp(1, TERMS)
}

/// The tasks of a slot whose rows have `width` columns. See [`Pooling::grain`].
#[inline(always)]
pub fn tasks_of(slot: &Slot, width: u32, grain: u32) -> u32 {
    slot.lines.div_ceil(bags_in_task(slot, width, grain)).max((slot.len > 0).into())
}

/// The most tasks that so many slots with so many positions and lines have, if no row is wider than `widest`.
pub fn most_tasks(
    (slots, positions, lines): (usize, usize, usize),
    widest: u32,
    grain: u32,
) -> u32 {
    let least = ((grain >> 8) / widest.max(1)).clamp(1, grain & 0xff) as usize;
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
    /// The positions that a task should have, at most [`TERMS`].
    pub grain: u32,
    /// The columns of the widest row.
    pub widest: u32,
    /// TEMP
    pub knobs: u32,
}

/// Which tasks a launch does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tasks {
    All,
    Unfinished,
}

/// A warp and its task's slot.
struct Task<'a, W, const ALIGNED: bool> {
    team: Team<W>,
    pooling: &'a Pooling,
    lookup: &'a Lookup,
    slot: Slot,
    space: Space,
    bags: SlotBags,
    terms: Terms,
    /// Where each of the task's bags starts, and the end.
    bounds: Local<u32>,
    /// The sum of a bag's earlier windows.
    total: Local<f32>,
}

/// What is to become of the positions of a window.
#[derive(Clone, Copy, PartialEq)]
enum Window {
    /// They are kept for the push, in a bad slot, whose bags may overlap or leave gaps.
    Kept,
    /// They are whole bags.
    Bags,
    /// They are part of one bag.
    Part,
}

impl Pooling {
    const WORDS: u32 = Terms::WORDS + TERMS + 4;

    #[inline(always)]
    pub(super) fn scratch_words(&self) -> u32 {
        Self::WORDS + self.widest
    }

    /// Writes the lookup's outputs, with the rows that `find(space_index, space, position, key)` gives.
    /// The whole warp calls `find`, some lanes without a key. With `ALIGNED`, all rows
    /// [have quads](Shape::has_quads) and the output starts at a quad's boundary.
    #[inline(always)]
    pub(super) unsafe fn run<W: Warp, const ALIGNED: bool>(
        &self,
        warp: W,
        (lookup, which): (&Lookup, Tasks),
        find: impl Fn(u32, &Space, u32, Option<u64>) -> Row,
    ) {
        let (batch, scratch) = (lookup.batch, warp.scratch(self.scratch_words()));
        // SAFETY: the host's wrapper sizes each array as its field says, and the pieces are listed.
        unsafe {
            let counts = self.pieces.counts.get();
            let pieces = if counts.is_void == 0 { counts.len } else { 0 };
            let last = batch.slots.read(batch.slot_count - 1);
            let width = lookup.table.spaces.read(last.space).shape.width();
            for number in warp.tasks(pieces + last.first_task + tasks_of(&last, width, self.grain))
            {
                if which == Tasks::Unfinished && self.unfinished.read(number) == 0 {
                    continue;
                }
                let piece = (number < pieces).then_some(number);
                let index = match piece {
                    Some(at) => self.pieces.list.at(at).load16::<Piece>().slot(),
                    None => {
                        let starts = |slot: u32| {
                            field!(batch.slots.at(slot), first_task).get() <= number - pieces
                        };
                        warp.partition_point(batch.slot_count, starts) - 1
                    }
                };
                let slot = batch.slots.read(index);
                let space = lookup.table.spaces.read(slot.space);
                let shape =
                    Shape { head: if ALIGNED { 0 } else { space.shape.head }, ..space.shape };
                let task = Task::<W, ALIGNED> {
                    team: warp.team(if ALIGNED {
                        shape.team_shift()
                    } else {
                        sum_team_shift(shape)
                    }),
                    pooling: self,
                    lookup,
                    slot,
                    space: Space { shape, ..space },
                    bags: self.bags.of_slot(index, &slot),
                    terms: Terms {
                        head: shape.head,
                        format: shape.format,
                        is_scaled: !self.bags.weights.is_null(),
                        counters: self.bags.counters,
                        ..Terms::new(scratch)
                    },
                    bounds: scratch.at(Terms::WORDS),
                    total: scratch.at(Self::WORDS).cast(),
                };
                let own = number.wrapping_sub(pieces + slot.first_task);
                let is_done = task.run(piece, own, counts.is_void == 0, &find);
                if which == Tasks::All && !self.unfinished.is_null() && warp.lane() == 0 {
                    self.unfinished.write(number, (!is_done).into());
                }
            }
        }
    }
}

impl<W: Warp, const ALIGNED: bool> Task<'_, W, ALIGNED> {
    /// Does a piece, or else the slot's task number `own`. Returns false if a row was pending.
    ///
    /// It is one loop over windows of every kind, so that `find` is compiled once.
    #[inline(always)]
    unsafe fn run(
        &self,
        piece: Option<u32>,
        own: u32,
        has_pieces: bool,
        find: &impl Fn(u32, &Space, u32, Option<u64>) -> Row,
    ) -> bool {
        let (warp, slot, bounds) = (self.team.warp, &self.slot, self.bounds);
        let (width, is_bad) = (self.space.shape.width(), self.bags.verdict == Verdict::Bad);
        // SAFETY: a window lies in the slot, because its bags are valid.
        unsafe {
            // The bags `line..last` remain. Before them come the positions `start..end`, if any.
            let size = bags_in_task(slot, width, self.pooling.grain);
            let (mut first, mut last) = (own.wrapping_mul(size), 0);
            let (mut kind, mut start, mut end) = (Window::Bags, 0, 0);
            warp.sync();
            if let Some(at) = piece {
                let listed = self.pooling.pieces.list.at(at);
                let piece: Piece = listed.load16();
                (kind, start, end) = (Window::Part, piece.start, piece.start + piece.size());
                first = field!(listed, line).get();
            } else {
                last = slot.lines.min(first + size);
                self.list_bounds(first, last);
                if is_bad {
                    let share = slot.len.div_ceil(tasks_of(slot, width, self.pooling.grain).max(1));
                    let cut = |task: u32| slot.start + task.saturating_mul(share).min(slot.len);
                    (kind, start, end) = (Window::Kept, cut(own), cut(own + 1));
                }
            }
            let (mut line, mut keys, mut is_first, mut is_done) = (first, 0, true, true);
            loop {
                let mut count = 0;
                if start == end {
                    if line >= last {
                        return is_done;
                    }
                    warp.sync();
                    if is_bad && warp.lane() == 0 {
                        let (start, end) = self.bags.range(line).unwrap_or((0, 0));
                        bounds.at(line - first).cast().set([start, end]);
                    }
                    warp.sync();
                    let (own, most) =
                        (bounds.at(line - first), if is_bad { 1 } else { last - line });
                    start = own.get();
                    let fits = |bag: u32| own.read(bag + 1) - start <= TERMS;
                    count = if fits(most - 1) { most } else { warp.partition_point(most, fits) };
                    (kind, end) = (
                        if count > 0 { Window::Bags } else { Window::Part },
                        own.read(count.max(1)),
                    );
                    (keys, is_first) = (0, true);
                    if has_pieces && end - start > LONG {
                        (start, line) = (end, line + 1);
                        continue;
                    }
                }
                let (len, own) = ((end - start).min(TERMS), bounds.at(line - first));
                let line_of = |position: u32| match kind {
                    Window::Kept => self.bags.search(position),
                    _ => Some(line + own.at(1_u32).partition_point(count, |end| end <= position)),
                };
                is_done &= self.list_rows((start, len), kind == Window::Kept, line_of, find);
                if is_done && kind != Window::Kept {
                    self.add_up(own, (line, count), (start, len), is_first);
                }
                (start, line, is_first) = (start + len, line + count, false);
                if kind == Window::Part {
                    keys += self.keys_in((0, len));
                    if is_done && start == end {
                        self.finish(piece, line, keys);
                    }
                    line += u32::from(start == end);
                }
            }
        }
    }

    /// Lists where the bags `first..last` start, and their end.
    #[inline(always)]
    unsafe fn list_bounds(&self, first: u32, last: u32) {
        let (warp, size) = (self.team.warp, self.bags.size());
        for base in Steps::new(first, last + 1, 4 * W::LANES) {
            let line = |k: usize| base + k as u32 * W::LANES + warp.lane();
            // SAFETY: the bags exist, and a task has at most `TERMS`.
            unsafe {
                let starts = match self.bags.verdict {
                    Verdict::Even => {
                        quad(|k| self.slot.start.wrapping_add(line(k).wrapping_mul(size)))
                    }
                    _ => quad(|k| self.bags.start_of(line(k).min(last))),
                };
                unroll!(k < 4 => { if line(k) <= last { self.bounds.write(line(k) - first, starts[k]) } });
            }
        }
    }

    /// Finds and lists the rows of a window, and keeps what the push needs. Returns false if a row is
    /// pending.
    #[inline(always)]
    unsafe fn list_rows(
        &self,
        (start, len): (u32, u32),
        is_kept: bool,
        line_of: impl Fn(u32) -> Option<u32>,
        find: &impl Fn(u32, &Space, u32, Option<u64>) -> Row,
    ) -> bool {
        let (warp, lookup, space) = (self.team.warp, self.lookup, &self.space);
        // Each key waits in the place of its row's address.
        let (keys, weights) = (self.terms.addresses().cast::<u64>(), self.pooling.bags.weights);
        let (keeps, mut is_pending) = (is_kept || self.bags.verdict != Verdict::Bad, false);
        // SAFETY: the window lies in the slot, and only one window keeps each position.
        unsafe {
            warp.sync();
            for base in
                Steps::new(warp.lane(), if lookup.keys.is_null() { 0 } else { len }, 4 * W::LANES)
            {
                let term = |k: usize| base + k as u32 * W::LANES;
                let loaded = quad(|k| lookup.keys.once().read(start + term(k).min(len - 1)));
                let slots = lookup.table.index().slots();
                unroll!(k < 4 => {
                    if term(k) < len {
                        if W::LANES == 1 || k > 0 && self.pooling.knobs & 1 == 0 {
                            slots.slot(slots.home(fold(self.slot.space, loaded[k]))).prefetch();
                        }
                        keys.write(term(k), loaded[k]);
                        if keeps && !lookup.kept_keys.is_null() {
                            lookup.kept_keys.once().write(start + term(k), loaded[k]);
                        }
                    }
                });
            }
            for base in Steps::new(0, len, W::LANES) {
                let (term, position) = (base + warp.lane(), start + base + warp.lane());
                let mut key = (term < len).then(|| keys.read(term));
                let weight =
                    if key.is_some() && !weights.is_null() { weights.read(position) } else { 0.0 };
                if key.is_some() && keeps && (is_kept || !self.bags.lines.is_null()) {
                    match line_of(position) {
                        Some(line) if !self.bags.lines.is_null() => {
                            self.bags.lines.write(position, line)
                        }
                        Some(_) => {}
                        None => key = None,
                    }
                }
                let is_padding =
                    !lookup.keys.is_null() && key.is_some_and(|key| space.is_padding(key));
                let row = find(self.slot.space, space, position, key.filter(|_| !is_padding));
                let row = if is_padding { Row::PADDING } else { row };
                is_pending |= row == Row::PENDING;
                if term < len {
                    if keeps && !lookup.rows.is_null() {
                        lookup.rows.write(position, row);
                    }
                    let values = lookup.table.arrays(space.pool).values(space.shape, row);
                    if W::LANES == 1 && row.exists() {
                        values.prefetch();
                    }
                    let none = if row == Row::PADDING { Terms::PADDING } else { Terms::ZEROS };
                    self.terms.addresses().write(term, if row.exists() { values } else { none });
                    self.terms.scales().write(term, if row.exists() { weight } else { 0.0 });
                }
            }
            warp.sync();
        }
        !warp.any(is_pending)
    }

    /// Writes the `count` bags of a window from `line` on. If there are none, adds the window to the total.
    #[inline(always)]
    unsafe fn add_up(
        &self,
        bounds: Local<u32>,
        (line, count): (u32, u32),
        (start, len): (u32, u32),
        is_first: bool,
    ) {
        let (team, warp, width) = (self.team, self.team.warp, self.space.shape.width());
        // SAFETY: the bags' terms are listed, and the output has a line for each bag.
        unsafe {
            let range = |bag: u32| (bounds.read(bag) - start, bounds.read(bag + 1) - start);
            let mut has_several = len > count;
            for bag in Steps::new(warp.lane(), if has_several { 0 } else { count }, W::LANES) {
                has_several |= range(bag).1 - range(bag).0 > 1;
            }
            if !warp.any(has_several) {
                return self.copy(line, count, range);
            }
            let mut first = 0;
            while first < count.max(1) {
                // The teams take a bag each, up to the first that needs them all.
                let bag = first + team.index();
                let own = if bag < count { range(bag) } else { (0, 0) };
                let long = warp.ballot(count == 0 || own.1 - own.0 > FEW);
                let teams = long.trailing_zeros().min(W::LANES) >> team.size().trailing_zeros();
                let (is_shared, is_active) =
                    (teams == 0, team.index() < teams.max(1) && bag < count.max(1));
                let terms = match (is_shared, count) {
                    (true, 0) => (0, len),
                    (true, _) => range(first),
                    (false, _) => (own.0, if is_active { own.1 } else { 0 }),
                };
                let scale = if is_active && count > 0 {
                    self.keep_scale(line + bag, self.keys_in(own))
                } else {
                    1.0
                };
                for columns in Columns::<ALIGNED>::share(team, width) {
                    let sum = self.terms.sum(team, columns, terms, is_shared);
                    if is_active && count > 0 {
                        self.store(line + bag, columns, sum, scale);
                    } else if is_active {
                        let before = if is_first { [0.0; 5] } else { columns.read(self.total) };
                        columns.write(self.total, columns.map(|i| before[i] + sum[i]));
                    }
                }
                first += teams.max(1);
            }
        }
    }

    /// Writes bags of one key or none. A team has the rows of several in flight.
    #[inline(always)]
    unsafe fn copy(&self, line: u32, count: u32, range: impl Fn(u32) -> (u32, u32)) {
        let (team, depth) = (self.team, if ALIGNED { 8 } else { 4 });
        // SAFETY: the bags' terms are listed, and the output has a line for each bag.
        unsafe {
            for bag in Steps::new(
                team.warp.lane(),
                if self.bags.scales.is_null() { 0 } else { count },
                W::LANES,
            ) {
                self.bags.scales.write(line + bag, 1.0);
            }
            for first in Steps::new(team.index(), count, depth * team.count()) {
                let bag = |k: usize| first + k as u32 * team.count();
                let term = |k: usize| {
                    Some(range(bag(k).min(count - 1)))
                        .filter(|own| (bag(k) < count) & (own.0 < own.1))
                        .map(|own| own.0)
                };
                for columns in Columns::<ALIGNED>::share(team, self.space.shape.width()) {
                    let store = |skipped: usize, loaded| {
                        let rows = self.terms.values(columns, loaded);
                        unroll!(k < 4 => {
                            if bag(skipped + k) < count {
                                // A sum starts at zero, which turns a negative zero into a positive one.
                                columns.store(self.output(line + bag(skipped + k)), columns.map(|i| rows[k][i] + 0.0));
                            }
                        });
                    };
                    let earlier = self.terms.load(columns, quad(term));
                    if ALIGNED {
                        let later = self.terms.load(columns, quad(|k| term(4 + k)));
                        store(0, earlier);
                        store(4, later);
                    } else {
                        store(0, earlier);
                    }
                }
            }
        }
    }

    /// Writes a bag whose total has all its windows. If they are only a piece of it, the last piece to
    /// be done writes the bag.
    #[inline(always)]
    unsafe fn finish(&self, piece: Option<u32>, line: u32, mut keys: u32) {
        let (warp, pieces, width) =
            (self.team.warp, &self.pooling.pieces, self.space.shape.width());
        let (all, mut parts) = (warp.team(W::LANES.ilog2()), 0);
        // SAFETY: the bag has a partial sum for each piece, and only the last warp reads the others'.
        unsafe {
            warp.sync();
            if let Some(at) = piece {
                let Piece { index, count, .. } = pieces.list.at(at).load16();
                let counted = field!(pieces.list.at(at - index), keys);
                for column in Steps::new(warp.lane(), width, W::LANES) {
                    pieces.partial(at, index, width).write(column, self.total.read(column));
                }
                if warp.lane() == 0 {
                    counted.fetch_add(keys);
                }
                if !pieces.is_last_at(warp, at - index, count) {
                    return;
                }
                (keys, parts) = (counted.load(), count);
            }
            let scale = self.keep_scale(line, keys);
            for column in Steps::new(all.lane(), width, all.size()) {
                let mut sum = if parts == 0 { self.total.read(column) } else { 0.0 };
                for first in Steps::new(0, parts, 8) {
                    let mut partials = [0.0; 8];
                    unroll!(k < 8 => {
                        if first + (k as u32) < parts {
                            partials[k] = pieces.partial(piece.unwrap_or(0), first + k as u32, width).read(column);
                        }
                    });
                    sum = partials.into_iter().fold(sum, |sum, partial| sum + partial);
                }
                self.output(line)
                    .set(column, if column < self.terms.counters { sum } else { sum * scale });
            }
        }
    }

    /// The terms in a range that count in a mean.
    #[inline(always)]
    unsafe fn keys_in(&self, (start, end): (u32, u32)) -> u32 {
        if self.slot.mode != Mode::MEAN || self.space.has_padding == 0 {
            return end - start;
        }
        // SAFETY: the caller's terms are listed.
        let is_key = |term: u32| {
            unsafe { self.terms.addresses().read(term) }.address() != Terms::PADDING.address()
        };
        Steps::new(start, end, 1).fold(0, |keys, term| keys + u32::from(is_key(term)))
    }

    /// What the sum of a bag of so many keys is multiplied by, which the push needs too.
    #[inline(always)]
    unsafe fn keep_scale(&self, line: u32, keys: u32) -> f32 {
        if self.slot.mode != Mode::MEAN {
            return 1.0;
        }
        let scale = 1.0 / keys.max(1) as f32;
        if !self.bags.scales.is_null() && self.team.lane() == 0 {
            // SAFETY: there is a scale for each bag, and the teams of a warp that write one agree.
            unsafe { self.bags.scales.write(line, scale) };
        }
        scale
    }

    #[inline(always)]
    unsafe fn store(&self, line: u32, columns: Columns<ALIGNED>, sum: Part, scale: f32) {
        // SAFETY: the output has the caller's line.
        unsafe { columns.store(self.output(line), columns.scale(sum, scale, self.terms.counters)) }
    }

    #[inline(always)]
    fn output(&self, line: u32) -> Numbers {
        self.lookup.output.skip(self.slot.offset_of(line))
    }
}
