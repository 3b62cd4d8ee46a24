//! Merges each row's gradients and runs the optimizer once, in one launch for each pool.
//!
//! A team adds up one piece in its scratch. The pieces of a long run meet in a tree of fixed
//! shape: the team that finishes a node's last child adds the children up, in their order. Which
//! team that is varies, but the sum does not.

use bytemuck::Zeroable;

use super::accessor::{Accessor, Ctr, Plain, Update};
use super::gradients::Entries;
use super::pieces::{PIECE, Piece, Split};
use super::row::{Shape, quad, team_shift};
use super::table::TableView;
use crate::arch::atomic::fence;
use crate::fault::FaultKind;
use crate::{Kernel, Local, Ptr, Steps, Team, Warp, entry, field, unroll};

/// Applies the pieces of one pool. With `ALIGNED`, rows have no head and every gradient row is a
/// multiple of 16 bytes at such a boundary. `ROW_WISE` promises what [`Accessor::is_row_wise`] says,
/// which saves registers.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Apply<A, const ALIGNED: bool, const ROW_WISE: bool = false> {
    /// The table.
    pub table: TableView,
    /// The entries.
    pub entries: Entries,
    /// The entries in sorted order. Null if every piece has one entry.
    pub order: Ptr<u32>,
    /// The pool's short runs.
    pub whole: Ptr<Piece>,
    /// The pool's pieces of long runs.
    pub split: Ptr<Split>,
    /// A row of partial sums for each of `split`, aligned like the gradients.
    pub partials: Ptr<f32>,
    /// The pool's shape.
    pub shape: Shape,
    /// The pool.
    pub pool: u32,
    /// The accessor.
    pub accessor: A,
}

impl<A: Accessor, const ALIGNED: bool, const ROW_WISE: bool> Apply<A, ALIGNED, ROW_WISE> {
    /// Columns that a lane adds up at a time. Five let a team cover a head and a power of two.
    const EACH: u32 = if ALIGNED { 4 } else { 5 };
    /// Unused words before a merged row, which put its vector on a 16-byte boundary.
    const LEAD: u32 = (4 - A::HEAD % 4) % 4;

    /// The log2 of the team size.
    #[inline(always)]
    pub fn team_shift(&self) -> u32 {
        team_shift(self.shape.width(), Self::EACH)
    }

    #[inline(always)]
    fn team_words(&self) -> u32 {
        (Self::LEAD + self.shape.width() + 3) & !3
    }
}

impl<A: Accessor, const ALIGNED: bool, const ROW_WISE: bool> Kernel for Apply<A, ALIGNED, ROW_WISE>
where
    Self: crate::Entry,
{
    fn scratch_words(&self, lanes: u32) -> u32 {
        (lanes >> self.team_shift()).max(1) * self.team_words()
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { table, entries, shape, .. } = *self;
        let team = warp.team(self.team_shift());
        let scratch = warp.scratch(team.count() * self.team_words()).cast::<f32>();
        let merged = scratch.at(team.index() * self.team_words() + Self::LEAD);
        // SAFETY: the lists hold the counted pieces, each row is in one run, and a team without a
        // piece touches only group 0 and its own scratch.
        unsafe {
            let (pool, arrays) = (table.pools.at(self.pool), table.arrays(self.pool));
            let (wholes, splits) =
                (field!(pool, whole_pieces).get(), field!(pool, split_pieces).get());
            let tasks = |pieces: u32| (pieces + team.count() - 1) >> team.count().trailing_zeros();
            // Long runs go first, since they take longest.
            for task in warp.tasks(tasks(splits) + tasks(wholes)) {
                let is_split = task < tasks(splits);
                let at =
                    (task - if is_split { 0 } else { tasks(splits) }) * team.count() + team.index();
                let mut active = at < if is_split { splits } else { wholes };
                let list = if is_split { self.split.at(at).cast() } else { self.whole.at(at) };
                let piece: Piece = if active { list.load16() } else { Piece::zeroed() };
                let group = entries.groups.read(piece.group());
                let (values, state) =
                    (arrays.values(shape, piece.row), arrays.state(shape, piece.row));
                if W::LANES == 1 && !is_split && at + 8 < wholes {
                    let ahead = self.whole.read(at + 8);
                    self.prefetch(
                        team,
                        arrays.values(shape, ahead.row),
                        arrays.state(shape, ahead.row),
                    );
                    entries
                        .gradient(&entries.groups.read(ahead.group()), shape.width(), ahead.origin)
                        .0
                        .prefetch();
                } else if active && !is_split && A::READS_ROWS {
                    self.prefetch(team, values, state);
                }

                warp.sync();
                let entry = |i| {
                    if i == 0 && !is_split {
                        piece.origin
                    } else {
                        self.order.read(piece.start + i)
                    }
                };
                if entries.dense.is_null() {
                    self.add_up(team, piece.size(), merged, entry, |entry| entries.source(entry));
                } else {
                    let rows = entries.dense_rows(&group, shape.width());
                    self.add_up(team, piece.size(), merged, entry, |entry| (rows(entry), 1.0));
                }
                warp.sync();
                if is_split {
                    active = self.combine(team, at, active, merged);
                    if !warp.any(active) {
                        continue;
                    }
                }

                let mut finite = true;
                let columns = if A::MAY_IGNORE_GRADIENTS { shape.width() } else { 0 };
                for column in Steps::new(team.lane(), columns, team.size()) {
                    finite &= (merged.read(column) * self.accessor.gain()).is_finite();
                }
                let update = Update {
                    table: &table,
                    entries: &entries,
                    shape,
                    space_index: group.space,
                    group_index: piece.group(),
                    entry: piece.origin,
                    values,
                    state,
                    gradient: merged,
                    active,
                };
                let accessor = if ROW_WISE { self.accessor.row_wise() } else { self.accessor };
                if !accessor.update(team, &update, finite) && active && team.lane() == 0 {
                    table.faults.record(FaultKind::NonFinite, entries.position(piece.origin));
                }
            }
        }
    }
}

impl<A: Accessor, const ALIGNED: bool, const ROW_WISE: bool> Apply<A, ALIGNED, ROW_WISE> {
    /// Starts fetching a row, so that it arrives while its gradients do.
    #[inline(always)]
    unsafe fn prefetch<W: Warp>(&self, team: Team<W>, values: Ptr<u8>, state: Ptr<f32>) {
        let line = if W::LANES == 1 { 64 } else { 32 };
        // SAFETY: the offsets lie within the row.
        unsafe {
            for offset in
                Steps::new(line * team.lane(), self.shape.value_bytes(), line * team.size())
            {
                values.at(offset).prefetch();
            }
            for offset in
                Steps::new(line * team.lane(), 4 * self.shape.state_words, line * team.size())
            {
                state.cast::<u8>().at(offset).prefetch();
            }
        }
    }

    /// Sets `sum` to the sum of the rows `locate(name(i))` for `i < count`, four in flight.
    #[inline(always)]
    unsafe fn add_up<W: Warp>(
        &self,
        team: Team<W>,
        count: u32,
        sum: Local<f32>,
        name: impl Fn(u32) -> u32,
        locate: impl Fn(u32) -> (Ptr<f32>, f32),
    ) {
        let width = self.shape.width();
        let names = |first: u32| {
            quad(|k| if first + (k as u32) < count { name(first + k as u32) } else { 0 })
        };
        for base in Steps::new(
            if ALIGNED { 4 * team.lane() } else { team.lane() },
            width,
            Self::EACH * team.size(),
        ) {
            let column = |i: usize| base + i as u32 * if ALIGNED { 1 } else { team.size() };
            let (mut total, mut next) = ([0.0_f32; 5], names(0));
            // SAFETY: only columns below `width` are touched.
            unsafe {
                for first in Steps::new(0, count, 4) {
                    let has = |k: usize| first + (k as u32) < count;
                    let sources = quad(|k| if has(k) { locate(next[k]) } else { (Ptr::NULL, 0.0) });
                    let mut rows = [[0.0; 5]; 4];
                    unroll!(k < 4 => {
                        if has(k) && ALIGNED {
                            let [a, b, c, d] = sources[k].0.at(base).load16();
                            rows[k] = [a, b, c, d, 0.0];
                        }
                        unroll!(i < 5 => {
                            if !ALIGNED && has(k) && column(i) < width {
                                rows[k][i] = sources[k].0.read(column(i));
                            }
                        });
                    });
                    next = names(first + 4);
                    unroll!(i < 5 => {
                        let term = quad(|k| rows[k][i] * if column(i) < A::COUNTERS { 1.0 } else { sources[k].1 });
                        total[i] += (term[0] + term[1]) + (term[2] + term[3]);
                    });
                }
                if ALIGNED {
                    sum.at(base).store16(quad(|i| total[i]));
                }
                unroll!(i < 5 => {
                    if !ALIGNED && column(i) < width {
                        sum.write(column(i), total[i]);
                    }
                });
            }
        }
    }

    /// Carries the sum of piece `at` up its run's tree for as long as this team is the last to
    /// arrive. Returns whether `sum` has become that of the whole run.
    #[inline(always)]
    unsafe fn combine<W: Warp>(
        &self,
        team: Team<W>,
        at: u32,
        mut active: bool,
        sum: Local<f32>,
    ) -> bool {
        let (warp, width) = (team.warp, self.shape.width());
        let partial = |piece: u32| self.partials.at(u64::from(piece) * u64::from(width));
        // SAFETY: a node's partial sum lies at its first piece. The fences publish it before the
        // count does, and only the last team to arrive reads it.
        unsafe {
            let split = self.split.at(at);
            let (mut index, count) = if active {
                (field!(split, index).get(), field!(split, count).get())
            } else {
                (0, 0)
            };
            let run = at - index;
            // A child covers `1 << level` pieces.
            let mut level = 0;
            while warp.any(active && count > 1 << level) {
                let first = index & !((PIECE << level) - 1);
                let children = ((count - first + (1 << level) - 1) >> level).min(PIECE);
                let meets = active && children > 1;
                for column in Steps::new(team.lane(), if meets { width } else { 0 }, team.size()) {
                    partial(run + index).write(column, sum.read(column));
                }
                fence();
                warp.sync();
                let counter = field!(self.split.at(run + first + (1 << level)), arrived);
                let arrived = team.broadcast(if meets && team.lane() == 0 {
                    counter.fetch_add(1) + 1
                } else {
                    0
                });
                let is_last = meets && arrived == children;
                if warp.any(is_last) {
                    fence();
                    warp.sync();
                    if is_last {
                        self.add_up(
                            team,
                            children,
                            sum,
                            |child| run + first + (child << level),
                            |piece| (partial(piece), 1.0),
                        );
                    }
                    warp.sync();
                }
                active &= is_last || !meets;
                index = first;
                level += PIECE.ilog2();
            }
        }
        active
    }
}

entry!(push: embedding_apply_plain_row_wise [registers: 72] => Apply<Plain, true, true>);
entry!(push_per_weight: embedding_apply_plain_aligned [registers: 72] => Apply<Plain, true>);
entry!(push_unaligned: embedding_apply_plain [registers: 80] => Apply<Plain, false>);
entry!(ctr: embedding_apply_ctr_row_wise [registers: 72] => Apply<Ctr, false, true>);
entry!(ctr_per_weight: embedding_apply_ctr [registers: 96] => Apply<Ctr, false>);
