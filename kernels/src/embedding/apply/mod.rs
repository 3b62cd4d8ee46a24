//! Merges each row's gradients and runs the optimizer once, in one launch for all dims.
//!
//! A warp takes one [piece](super::runs) after another. It first lists the piece's gradients in its
//! scratch, so that no load of one waits for an index. The pieces of a long run meet in a tree of
//! fixed shape: the warp that finishes a node's last child adds the children up, in their order.
//! Which warp that is varies, but the sum does not.

mod list;
mod scratch;
mod tree;

pub use scratch::merged_words;
use scratch::{Context, Run, Scratch};

use super::accessor::{Accessor, Ctr, Held, PerSpace, Plain, Update};
use super::columns::{Columns, NARROW, quad_team_shift, sum_team_shift};
use super::gradients::Entries;
use super::pieces::Pieces;
use super::row::{Row, Shape};
use super::sections::Sections;
use super::sum::{TERMS, Terms};
use super::table::TableView;
use crate::fault::FaultKind;
use crate::sort::Pairs;
use crate::{Entry, Kernel, Steps, Team, Warp, entry, field};

/// The widest row that is [small](Apply).
pub const SMALL_DIM: u32 = 256;

/// Applies the pieces of a push.
///
/// With `SMALL`, all rows [have quads](Shape::has_quads), at most [`SMALL_DIM`] columns, and gradients
/// that start at a quad's boundary. Then a GPU's lane holds its part of a row in registers.
/// `ROW_WISE` promises what [`Accessor::is_row_wise`] says, which saves registers.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Apply<A, const SMALL: bool, const ROW_WISE: bool = false> {
    /// The table.
    pub table: TableView,
    /// The entries.
    pub entries: Entries,
    /// The entries' rows in sorted order, and the entries.
    pub sorted: Pairs,
    /// The pieces.
    pub pieces: Pieces,
    /// Their sections.
    pub sections: Sections,
    /// The largest [`merged_words`] of the table's shapes.
    pub merged_words: u32,
    /// The accessor.
    pub accessor: A,
}

impl<A: Accessor, const SMALL: bool, const ROW_WISE: bool> Kernel for Apply<A, SMALL, ROW_WISE>
where
    Self: Entry,
{
    const WAVES: u32 = 1;

    #[inline(always)]
    fn scratch_words(&self, lanes: u32) -> u32 {
        Scratch::WORDS + if SMALL && lanes > 1 { 0 } else { self.merged_words }
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let scratch = Scratch(warp.scratch(self.scratch_words(W::LANES)));
        // SAFETY: the list holds the counted pieces, and each goes to one warp.
        unsafe {
            let (mut number, len) =
                (warp.index(), self.sections.add_up(warp, scratch.before_sections()));
            while number < len {
                self.apply(
                    warp,
                    scratch,
                    self.sections.place(warp, scratch.before_sections(), number),
                );
                // Pieces differ in their cost, so each goes to whichever warp is free.
                let mut taken = 0;
                if len > warp.count() && warp.lane() == 0 {
                    taken = field!(self.pieces.counts, taken).fetch_add(1);
                }
                number = warp.count() + warp.shuffle(taken, 0);
            }
        }
    }
}

/// The run that a team works on while the others work on theirs.
#[derive(Clone, Copy)]
struct Round {
    index: u32,
    row: Row,
    /// Its terms. All teams share those of a long run.
    range: (u32, u32),
    /// False for a team without a row.
    active: bool,
}

impl Round {
    /// That in which the first team has run number `first` of `runs`.
    #[inline(always)]
    unsafe fn new(team: Team<impl Warp>, scratch: Scratch, (first, runs): (u32, u32)) -> Self {
        let index = (first + team.index()).min(runs - 1);
        // SAFETY: the caller's runs are listed.
        let (run, is_shared): (Run, _) =
            unsafe { (scratch.runs().at(index).load16(), scratch.context().piece.count > 0) };
        let active = (first + team.index() < runs) & run.row.exists();
        Self {
            index,
            row: run.row,
            range: (run.start, if active | is_shared { run.end } else { 0 }),
            active,
        }
    }
}

impl<A: Accessor, const SMALL: bool, const ROW_WISE: bool> Apply<A, SMALL, ROW_WISE> {
    /// Does piece number `at`.
    #[inline(always)]
    unsafe fn apply<W: Warp>(&self, warp: W, scratch: Scratch, at: u32) {
        // SAFETY: the piece is listed, and `SMALL` says that a team covers its rows.
        unsafe {
            let (terms, runs, has_quads) = self.list(warp, scratch, at);
            let shape = Shape { head: A::HEAD, ..scratch.context().space.shape };
            let team =
                warp.team(if SMALL { quad_team_shift(shape.dim) } else { sum_team_shift(shape) });
            if !SMALL || W::LANES == 1 {
                let has_quads = SMALL || shape.has_quads() && has_quads;
                for first in Steps::new(0, runs, team.count()) {
                    let round = Round::new(team, scratch, (first, runs));
                    if self.merge(team, scratch, (terms, round.range), has_quads) {
                        self.update(team, scratch, round, None);
                    }
                }
            } else if shape.dim <= NARROW {
                self.apply_held::<W, 4>(team, scratch, terms, runs);
            } else {
                self.apply_held::<W, 8>(team, scratch, terms, runs);
            }
        }
    }

    /// Applies runs whose rows a team covers with `EACH` columns for a lane. It reads each row while it
    /// adds up the gradients.
    #[inline(always)]
    unsafe fn apply_held<W: Warp, const EACH: usize>(
        &self,
        team: Team<W>,
        scratch: Scratch,
        mut terms: Terms,
        runs: u32,
    ) {
        // SAFETY: the terms are listed, and an active team's row is real. It is written only after
        // every piece of its run has read it.
        unsafe {
            let Context { space, piece, .. } = scratch.context();
            let shape = Shape { head: 0, ..space.shape };
            let columns = Columns::<EACH>::first(team, shape.dim);
            for first in Steps::new(0, runs, team.count()) {
                let (mut round, arrays) =
                    (Round::new(team, scratch, (first, runs)), scratch.context().arrays);
                let (mut held, mut bits, mut level) =
                    (Held { quads: EACH / 4, ..Held::default() }, [0; 8], 0);
                if A::READS_ROWS && round.active {
                    bits = columns.load_bits(shape.vector(arrays.values(shape, round.row)), 0);
                    if ROW_WISE && shape.state_words > 0 {
                        held.state = arrays.state(shape, round.row).get();
                    }
                }
                loop {
                    held.gradient = terms.sum(team, columns, round.range, piece.count > 0);
                    if piece.count <= 1 << level {
                        break;
                    }
                    if team.index() == 0 {
                        columns.share_with_others(self.partial(scratch, level), held.gradient);
                    }
                    (terms, round.range) =
                        (Terms::new(scratch.0), (0, self.meet(team.warp, scratch, level)));
                    if round.range.1 == 0 {
                        return;
                    }
                    level += TERMS.ilog2();
                }
                held.weights = columns.widen(bits, shape.format, 0);
                self.update(team, scratch, round, Some(held));
            }
        }
    }

    /// Adds up the terms of each team's run in its scratch. Returns false if the piece is part of a run
    /// that another warp will complete.
    #[inline(always)]
    unsafe fn merge<W: Warp>(
        &self,
        team: Team<W>,
        scratch: Scratch,
        (mut terms, mut range): (Terms, (u32, u32)),
        has_quads: bool,
    ) -> bool {
        let (warp, mut level) = (team.warp, 0);
        // SAFETY: the terms are listed, and each team has room for a merged row.
        unsafe {
            let Context { space, piece, .. } = scratch.context();
            let shape = Shape { head: A::HEAD, ..space.shape };
            let merged = scratch.merged(team, shape);
            loop {
                warp.sync();
                if has_quads && W::LANES == 1 {
                    for columns in Columns::<8>::share(team, shape.width()) {
                        columns.write(merged, terms.sum(team, columns, range, piece.count > 0));
                    }
                } else if has_quads {
                    for columns in Columns::<4>::share(team, shape.width()) {
                        columns.write(merged, terms.sum(team, columns, range, piece.count > 0));
                    }
                } else {
                    for columns in Columns::<5>::share(team, shape.width()) {
                        columns.write(merged, terms.sum(team, columns, range, piece.count > 0));
                    }
                }
                warp.sync();
                if piece.count <= 1 << level {
                    return true;
                }
                let partial = self.partial(scratch, level);
                for column in Steps::new(warp.lane(), shape.width(), W::LANES) {
                    partial.write(column, merged.read(column));
                }
                (terms, range) = (Terms::new(scratch.0), (0, self.meet(warp, scratch, level)));
                if range.1 == 0 {
                    return false;
                }
                level += TERMS.ilog2();
            }
        }
    }

    /// Runs the optimizer on each active team's run.
    #[inline(always)]
    unsafe fn update<W: Warp>(
        &self,
        team: Team<W>,
        scratch: Scratch,
        Round { index, active, .. }: Round,
        held: Option<Held>,
    ) {
        let Self { table, entries, .. } = self;
        // SAFETY: the run is listed, and its gradient is merged.
        unsafe {
            let Context { space, arrays, piece, space_index, .. } = scratch.context();
            let (shape, run) = (Shape { head: A::HEAD, ..space.shape }, scratch.runs().read(index));
            let (merged, mut finite) = (scratch.merged(team, shape), true);
            let is_finite = |number: f32| (number * self.accessor.gain()).is_finite();
            match held {
                _ if !A::MAY_IGNORE_GRADIENTS => {}
                Some(held) => crate::unroll!(i < 8 => { finite &= is_finite(held.gradient[i]) }),
                None => Steps::new(team.lane(), shape.width(), team.size())
                    .for_each(|column| finite &= is_finite(merged.read(column))),
            }
            let update = Update {
                table,
                entries,
                shape,
                space,
                space_index,
                group_index: piece.slot(),
                entry: run.entry,
                values: arrays.values(shape, run.row),
                state: arrays.state(shape, run.row),
                gradient: merged,
                held,
                holds_state: ROW_WISE,
                noise: scratch.noise().at(index),
                is_aligned: SMALL,
                active,
            };
            let accessor = if ROW_WISE { self.accessor.row_wise() } else { self.accessor };
            if !accessor.update(team, &update, finite) && active && team.lane() == 0 {
                table.faults.record(FaultKind::NonFinite, entries.position(run.entry));
            }
        }
    }
}

entry!(push: embedding_apply_plain_row_wise [registers: 72] => Apply<Plain, true, true>);
entry!(push_per_weight: embedding_apply_plain_small [registers: 96] => Apply<Plain, true>);
entry!(push_unaligned: embedding_apply_plain [registers: 96] => Apply<Plain, false>);
entry!(push_per_space:
    embedding_apply_per_space_small [registers: 96] => Apply<PerSpace, true>,
    embedding_apply_per_space [registers: 104] => Apply<PerSpace, false>,
);
entry!(ctr: embedding_apply_ctr_row_wise [registers: 64] => Apply<Ctr, false, true>);
entry!(ctr_per_weight: embedding_apply_ctr [registers: 96] => Apply<Ctr, false>);
