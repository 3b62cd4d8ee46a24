//! Merges each row's gradients and runs the optimizer once, in one launch for all dims.
//!
//! A warp takes one [piece](super::runs) after another. It first lists the piece's gradients in its
//! scratch, so that no load of one waits for an index. The pieces of a long run meet in a tree of
//! fixed shape: the warp that finishes a node's last child adds the children up, in their order.
//! Which warp that is varies, but the sum does not.

use bytemuck::{Pod, Zeroable};

use super::accessor::{Accessor, Ctr, Plain, Update};
use super::gradients::Entries;
use super::pieces::{Piece, Pieces};
use super::row::{Format, Row, Shape, quad};
use super::runs::RUNS;
use super::sum::{Columns, TERMS, Terms, sum_team_shift};
use super::table::{Arrays, TableView};
use crate::fault::FaultKind;
use crate::hash::Random;
use crate::sort::Pairs;
use crate::{Kernel, Local, Ptr, Steps, Team, Warp, entry, field, unroll};

/// Applies the pieces of a push. With `ALIGNED`, all rows [have quads](Shape::has_quads) and every
/// gradient row starts at a quad's boundary. `ROW_WISE` promises what [`Accessor::is_row_wise`] says.
/// Both save registers.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Apply<A, const ALIGNED: bool, const ROW_WISE: bool = false> {
    /// The table.
    pub table: TableView,
    /// The entries.
    pub entries: Entries,
    /// The entries' rows in sorted order, and the entries.
    pub sorted: Pairs,
    /// The pieces.
    pub pieces: Pieces,
    /// The largest [`merged_words`] of the table's shapes.
    pub merged_words: u32,
    /// TEMP
    pub knobs: u32,
    /// The accessor.
    pub accessor: A,
}

/// Unused words before a merged row, which put its vector on a 16-byte boundary.
#[inline(always)]
fn lead(shape: Shape) -> u32 {
    shape.head.wrapping_neg() % 4
}

#[inline(always)]
fn team_words(shape: Shape) -> u32 {
    (lead(shape) + shape.width() + 3) & !3
}

/// The scratch in which the teams of a 32-lane warp hold a merged row each.
pub fn merged_words(shape: Shape) -> u32 {
    (32 >> sum_team_shift(shape)) * team_words(shape)
}

/// A run of the current piece.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    row: Row,
    /// Its first entry.
    entry: u32,
    /// Its terms.
    start: u32,
    end: u32,
}

/// The layout of a warp's scratch.
#[derive(Clone, Copy)]
struct Scratch(Local<u32>);

impl Scratch {
    const WORDS: u32 = Terms::WORDS + 6 * RUNS;

    #[inline(always)]
    fn runs(self) -> Local<Run> {
        self.0.at(Terms::WORDS).cast()
    }

    /// For each run, the random numbers that round its row.
    #[inline(always)]
    fn noise(self) -> Local<Random> {
        self.runs().at(RUNS).cast()
    }

    #[inline(always)]
    fn merged(self) -> Local<f32> {
        self.0.at(Self::WORDS).cast()
    }
}

impl<A: Accessor, const ALIGNED: bool, const ROW_WISE: bool> Kernel for Apply<A, ALIGNED, ROW_WISE>
where
    Self: crate::Entry,
{
    const WAVES: u32 = 1;

    fn scratch_words(&self, _lanes: u32) -> u32 {
        Scratch::WORDS + self.merged_words
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let scratch = Scratch(warp.scratch(Scratch::WORDS + self.merged_words));
        // SAFETY: the list holds the counted pieces, and each goes to one warp.
        unsafe {
            let (mut at, len) = (warp.index(), field!(self.pieces.counts, len).get());
            while at < len {
                self.apply(warp, scratch, at);
                // Pieces differ in their cost, so each goes to whichever warp is free.
                if len > warp.count() && warp.lane() == 0 {
                    at = field!(self.pieces.counts, taken).fetch_add(1);
                }
                at = warp.count() + warp.shuffle(at, 0);
            }
        }
    }
}

impl<A: Accessor, const ALIGNED: bool, const ROW_WISE: bool> Apply<A, ALIGNED, ROW_WISE> {
    /// Does piece number `at`.
    #[inline(always)]
    unsafe fn apply<W: Warp>(&self, warp: W, scratch: Scratch, at: u32) {
        let Self { table, entries, .. } = self;
        // SAFETY: each row is in one run, and a team without a run touches only its own scratch.
        unsafe {
            let piece: Piece = self.pieces.list.at(at).load16();
            let space_index = field!(entries.groups.at(piece.slot()), space).get();
            let space = table.spaces.read(space_index);
            let (shape, arrays) =
                (Shape { head: A::HEAD, ..space.shape }, table.arrays(space.pool));
            let team = warp.team(if ALIGNED { shape.team_shift() } else { sum_team_shift(shape) });
            let merged = scratch.merged().at(team.index() * team_words(shape) + lead(shape));
            let mut terms = Terms {
                format: entries.gradients.format,
                counters: A::COUNTERS,
                ..Terms::new(scratch.0)
            };
            let (runs, has_quads) = self.list(warp, scratch, piece, &mut terms);
            let has_quads = ALIGNED || A::HEAD == 0 && shape.has_quads() && has_quads;
            if piece.count <= 1 {
                self.prefetch(team, scratch, runs, (shape, arrays));
            }
            if shape.format != Format::F32 {
                let steps = field!(table.header, clock).get().steps;
                for index in Steps::new(warp.lane(), runs, W::LANES) {
                    let key = entries.keys.read(scratch.runs().read(index).entry);
                    scratch.noise().write(index, table.random_for(space_index, key).branch(steps));
                }
            }

            for first in Steps::new(0, runs, team.count()) {
                let index = (first + team.index()).min(runs - 1);
                let run: Run = scratch.runs().at(index).load16();
                let active = first + team.index() < runs && run.row.exists();
                let is_shared = piece.count > 0;
                let mut range = (run.start, if active || is_shared { run.end } else { 0 });
                let mut node = Node { index: piece.index, level: 0 };
                loop {
                    warp.sync();
                    if has_quads {
                        for columns in Columns::<true>::share(team, shape.width()) {
                            columns.write(merged, terms.sum(team, columns, range, is_shared));
                        }
                    } else {
                        for columns in Columns::<false>::share(team, shape.width()) {
                            columns.write(merged, terms.sum(team, columns, range, is_shared));
                        }
                    }
                    warp.sync();
                    if piece.count <= 1 << node.level {
                        break;
                    }
                    terms = Terms::new(scratch.0);
                    range = (0, self.meet(warp, (at, &mut node), (merged, shape.width()), terms));
                    if range.1 == 0 {
                        return;
                    }
                }

                let mut finite = true;
                let columns = if A::MAY_IGNORE_GRADIENTS { shape.width() } else { 0 };
                for column in Steps::new(team.lane(), columns, team.size()) {
                    finite &= (merged.read(column) * self.accessor.gain()).is_finite();
                }
                let update = Update {
                    table,
                    entries,
                    shape,
                    space_index,
                    group_index: piece.slot(),
                    entry: run.entry,
                    values: arrays.values(shape, run.row),
                    state: arrays.state(shape, run.row),
                    gradient: merged,
                    noise: scratch.noise().at(index),
                    is_aligned: ALIGNED,
                    active,
                };
                let accessor = if ROW_WISE { self.accessor.row_wise() } else { self.accessor };
                if !accessor.update(team, &update, finite) && active && team.lane() == 0 {
                    table.faults.record(FaultKind::NonFinite, entries.position(run.entry));
                }
            }
        }
    }

    /// Lists a piece's gradients and runs. Returns the number of runs, and whether every gradient
    /// starts at a quad's boundary.
    #[inline(always)]
    unsafe fn list<W: Warp>(
        &self,
        warp: W,
        scratch: Scratch,
        piece: Piece,
        terms: &mut Terms,
    ) -> (u32, bool) {
        let (sorted, len, runs) = (self.sorted, piece.size(), scratch.runs());
        let (mut count, mut address_bits) = (0, 0);
        // SAFETY: a piece has at most `TERMS` entries and `RUNS` runs, and an entry with a real row
        // has a gradient.
        unsafe {
            let gradients = self.entries.of_group(piece.slot());
            terms.is_scaled = gradients.is_scaled();
            warp.sync();
            for base in Steps::new(0, len, 4 * W::LANES) {
                let term = |k: usize| base + k as u32 * W::LANES + warp.lane();
                let at = quad(|k| piece.start + term(k).min(len - 1));
                let entries = quad(|k| sorted.origin(at[k]));
                let rows = quad(|k| {
                    Row(sorted.keys.read(if piece.count > 0 { piece.start } else { at[k] }))
                });
                let sources = gradients.find(quad(|k| {
                    Some(entries[k]).filter(|_| (term(k) < len) & rows[k].exists())
                }));
                unroll!(k < 4 => {
                    if term(k) < len {
                        terms.addresses().write(term(k), sources[k].0);
                        terms.scales().write(term(k), sources[k].1);
                        address_bits |= sources[k].0.address() as u32;
                        if W::LANES == 1 {
                            sources[k].0.prefetch();
                        }
                    }
                    if piece.count == 0 && base + (k as u32) * W::LANES < len {
                        let before = Row(sorted.keys.read(at[k].max(piece.start + 1) - 1));
                        let is_head = (term(k) < len) & ((term(k) == 0) | (rows[k] != before));
                        let ballot = warp.ballot(is_head);
                        if is_head {
                            let run = Run { row: rows[k], entry: entries[k], start: term(k), end: len };
                            runs.at(count + warp.rank(ballot)).store16(run);
                        }
                        count += ballot.count_ones();
                    }
                });
                if piece.count > 0 && term(0) == 0 {
                    let entry = sorted.origin(piece.start - piece.index * TERMS);
                    runs.store16(Run { row: rows[0], entry, start: 0, end: len });
                }
            }
            warp.sync();
            // A run ends where the next one starts.
            for next in Steps::new(warp.lane() + 1, count, W::LANES) {
                let words = runs.at(next).cast::<u32>();
                runs.at(next - 1).cast::<u32>().write(3_u32, words.read(2_u32));
            }
            warp.sync();
        }
        (count.max(1), ALIGNED || !warp.any(address_bits % (4 * terms.format.bytes()) != 0))
    }

    /// Starts fetching the rows of all runs, so that they arrive while the gradients do.
    #[inline(always)]
    unsafe fn prefetch<W: Warp>(
        &self,
        team: Team<W>,
        scratch: Scratch,
        runs: u32,
        (shape, arrays): (Shape, Arrays),
    ) {
        let line = if W::LANES == 1 { 64 } else { 32 };
        let fetch = |start: Ptr<u8>, bytes: u32| {
            for offset in Steps::new(line * team.lane(), bytes, line * team.size()) {
                // SAFETY: the offset lies within the row.
                unsafe { start.at(offset).prefetch() };
            }
        };
        for index in Steps::new(
            team.index(),
            if A::READS_ROWS && self.knobs & 1 == 0 { runs } else { 0 },
            team.count(),
        ) {
            // SAFETY: the run is listed.
            let run: Run = unsafe { scratch.runs().at(index).load16() };
            if run.row.exists() {
                fetch(arrays.values(shape, run.row), shape.value_bytes());
                fetch(arrays.state(shape, run.row).cast(), 4 * shape.state_words);
                if self.knobs & 2 != 0 {
                    // SAFETY: TEMP
                    fetch(
                        unsafe { Terms::new(scratch.0).addresses().read(run.start) },
                        shape.width() * self.entries.gradients.format.bytes(),
                    );
                }
            }
        }
    }

    /// Leaves the sum of a node of the tree that piece number `at` is in. If its siblings are all done,
    /// moves up to their parent, lists them, and returns their number. Otherwise returns zero.
    #[inline(always)]
    unsafe fn meet<W: Warp>(
        &self,
        warp: W,
        (at, node): (u32, &mut Node),
        (sum, width): (Local<f32>, u32),
        terms: Terms,
    ) -> u32 {
        let Node { index, level } = *node;
        // SAFETY: a node's partial sum lies at its first piece, and only the last warp to arrive
        // reads those of others.
        unsafe {
            let piece: Piece = self.pieces.list.at(at).load16();
            let first = index >> level >> TERMS.ilog2() << TERMS.ilog2() << level;
            let children = ((piece.count - first + (1 << level) - 1) >> level).min(TERMS);
            let partial = self.pieces.partial(at, index, width);
            for column in Steps::new(warp.lane(), width, W::LANES) {
                partial.write(column, sum.read(column));
            }
            // Siblings count at the second of them, where no other node does.
            let second = at - piece.index + first + (1 << level);
            if children > 1 && !self.pieces.is_last_at(warp, second, children) {
                return 0;
            }
            for child in Steps::new(warp.lane(), children, W::LANES) {
                terms
                    .addresses()
                    .write(child, self.pieces.partial(at, first + (child << level), width).cast());
            }
            *node = Node { index: first, level: level + TERMS.ilog2() };
            children
        }
    }
}

/// A node of a long run's tree, which covers up to `1 << level` pieces from piece `index` on.
#[derive(Clone, Copy)]
struct Node {
    index: u32,
    level: u32,
}

entry!(push: embedding_apply_plain_row_wise [registers: 64] => Apply<Plain, true, true>);
entry!(push_per_weight: embedding_apply_plain_aligned [registers: 80] => Apply<Plain, true>);
entry!(push_unaligned: embedding_apply_plain [registers: 96] => Apply<Plain, false>);
entry!(ctr: embedding_apply_ctr_row_wise [registers: 80] => Apply<Ctr, false, true>);
entry!(ctr_per_weight: embedding_apply_ctr [registers: 96] => Apply<Ctr, false>);
