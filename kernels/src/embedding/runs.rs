//! Turns entries that are sorted by row into [pieces](super::pieces) of work.
//!
//! A *run* is the entries of one row. A piece is some whole runs of [`FEW`] entries or fewer, or
//! part of one longer run.

use super::batch::Batch;
use super::columns::sum_team_shift;
use super::pieces::{Pieces, Work};
use super::row::Row;
use super::sections::Sections;
use super::sum::{FEW, TERMS};
use super::table::TableView;
use crate::memory::Stale;
use crate::{Kernel, Ptr, Steps, Warp, entry, field, unroll};

/// The most runs in a piece.
pub const RUNS: u32 = 32;
/// Sorted entries in one task of [`ListRuns`].
pub const CHUNK: u32 = 256;
/// The short runs of a piece start within so much work, in which an entry counts as one.
const WORK: u32 = TERMS - FEW;

/// Starts a push: advances the clocks, and lists the pieces. A frozen key space takes no part.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListRuns {
    /// The table.
    pub table: TableView,
    /// A slot for each group.
    pub groups: Batch,
    /// A row for each entry. Within a group, those of one real row are adjacent.
    pub rows: Ptr<Row>,
    /// Receives the pieces.
    pub pieces: Pieces,
    /// The list's sections, which share the chunks evenly.
    pub sections: Sections,
    /// The counts of an earlier push.
    pub stale: Stale,
    /// The decay rates of the table's Adam, or zeros.
    pub betas: [f64; 2],
    /// The number of key spaces, or zero if none has Adam.
    pub clocks: u32,
    /// The [tiles](crate::sort::Segments::tiles) of [`CHUNK`] entries.
    pub chunks: u32,
    /// How many runs each team should get of a piece, at least one.
    pub rounds: u32,
}

impl ListRuns {
    /// The work that a run counts as beside its entries.
    #[inline(always)]
    fn work_of_run(team_shift: u32, rounds: u32) -> u32 {
        let runs = ((32 >> team_shift) * rounds).clamp(1, RUNS);
        WORK.div_ceil(runs) - 1
    }

    /// The most pieces that start in so many of the chunks, if there are `total` entries, no group has
    /// more than `longest`, and no row's [`sum_team_shift`] exceeds `team_shift`.
    pub fn most_pieces(
        chunks: u32,
        (total, longest): (u32, u32),
        team_shift: u32,
        rounds: u32,
    ) -> usize {
        let entries = (total as usize).min(chunks as usize * CHUNK as usize);
        let work = entries * (1 + Self::work_of_run(team_shift, rounds) as usize);
        let of_long_runs = 2 * entries / FEW as usize + entries / TERMS as usize;
        // The last run may go on far beyond the chunks.
        let beyond = (longest.min(total - entries as u32) / TERMS + 2) as usize;
        entries.min(work.div_ceil(WORK as usize) + of_long_runs + chunks as usize) + beyond
    }
}

impl Kernel for ListRuns {
    fn scratch_words(&self, _lanes: u32) -> u32 {
        2 * (CHUNK + 1)
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let heads = warp.scratch(2 * (CHUNK + 1));
        let firsts = heads.at(CHUNK + 1);
        // SAFETY: indices stay within the group, the list has room for every piece, and each word
        // of the clocks has one writer.
        unsafe {
            self.stale.clear(warp);
            if warp.is_first() {
                let clock = field!(self.table.header, clock);
                clock.set(clock.get().after_push(self.betas));
            }
            for index in warp.items(self.clocks) {
                let (space, clock) = (self.table.spaces.at(index), self.table.clocks.at(index));
                let next = clock.get().after_push(field!(space, betas).get());
                if field!(space, is_frozen).get() == 0 {
                    clock.set(next);
                }
            }
            for chunk in warp.tasks(self.chunks) {
                let tile = self.groups.segments().tile::<CHUNK>(warp, chunk);
                let (group, end) = (tile.segment, tile.start + tile.len);
                let space = field!(self.groups.slots.at(tile.segment_index), space).get();
                let shape = field!(self.table.spaces.at(space), shape).get();
                if field!(self.table.spaces.at(space), is_frozen).get() != 0 {
                    continue;
                }

                // The runs that start in this chunk, followed by the end of the last one.
                let mut runs = 0;
                warp.sync();
                for base in Steps::new(tile.start, end, 8 * W::LANES) {
                    let at = |k: usize| base + k as u32 * W::LANES + warp.lane();
                    let mut pairs = [[Row::MISSING; 2]; 8];
                    unroll!(k < 8 => {
                        let this = at(k).min(end - 1);
                        pairs[k] = [self.rows.read(this.max(group.start + 1) - 1), self.rows.read(this)];
                    });
                    unroll!(k < 8 => {
                        let is_head = (at(k) < end) & ((at(k) == group.start) | (pairs[k][0] != pairs[k][1]));
                        let ballot = warp.ballot(is_head);
                        if is_head {
                            heads.write(runs + warp.rank(ballot), at(k));
                        }
                        runs += ballot.count_ones();
                    });
                }
                if runs == 0 {
                    continue;
                }
                let last_end = self.end_of_run(warp, end, group.start + group.len);
                if warp.lane() == 0 {
                    heads.write(runs, last_end);
                }
                warp.sync();

                // The runs that start a piece, followed by the number of runs.
                let (each, mut count) = (Self::work_of_run(sum_team_shift(shape), self.rounds), 0);
                let is_long = |run: u32| heads.read(run + 1) - heads.read(run) > FEW;
                let portion = |run: u32| (heads.read(run) - tile.start + run * each) / WORK;
                for base in Steps::new(0, runs, W::LANES) {
                    let run = base + warp.lane();
                    let is_first = run < runs
                        && (run == 0
                            || is_long(run)
                                | is_long(run - 1)
                                | (portion(run) != portion(run - 1)));
                    let ballot = warp.ballot(is_first);
                    if is_first {
                        firsts.write(count + warp.rank(ballot), run);
                    }
                    count += ballot.count_ones();
                }
                if warp.lane() == 0 {
                    firsts.write(count, runs);
                }
                warp.sync();

                let section = self
                    .sections
                    .get(chunk / self.chunks.div_ceil(self.sections.count.max(1)).max(1));
                for base in Steps::new(0, count, W::LANES) {
                    let mut work = Work { start: 0, len: 0, is_one_sum: false, line: 0 };
                    if base + warp.lane() < count {
                        let [run, next] = firsts.at(base + warp.lane()).cast::<[u32; 2]>().get();
                        (work.start, work.is_one_sum) = (heads.read(run), is_long(run));
                        if !work.is_one_sum || self.rows.read(work.start).exists() {
                            work.len = heads.read(next) - work.start;
                        }
                    }
                    self.pieces.add(warp, section, (tile.segment_index, shape.width()), work);
                }
            }
        }
    }
}

impl ListRuns {
    /// The end of the run that includes `end - 1`, by a search that first widens and then narrows.
    /// Entries without a row need not be adjacent, so their run ends at `end`.
    #[inline(always)]
    unsafe fn end_of_run<W: Warp>(&self, warp: W, mut end: u32, limit: u32) -> u32 {
        let shift = W::LANES.ilog2().max(1);
        // SAFETY: only indices below `limit` are read.
        unsafe {
            let row = self.rows.read(end - 1);
            let (mut step, mut widening) = (u64::from(row.exists()), true);
            while step > 0 {
                let at = u64::from(end) + u64::from(warp.lane() + 1) * step - 1;
                let same = warp.ballot(at < limit.into() && self.rows.read(at) == row).count_ones();
                end += same * step as u32;
                widening &= same == W::LANES;
                step = if widening { step << shift } else { step >> shift };
            }
        }
        end
    }
}

entry!(merge: embedding_list_runs => ListRuns);
