//! Turns entries sorted by row into pieces of work of bounded size.
//!
//! A *run* is the entries of one row. A long run is cut at offsets counted from its own start, so
//! a key's sum depends on nothing but its own gradients and their order.

use bytemuck::{Pod, Zeroable};

use super::gradients::Group;
use super::row::{Row, quad};
use super::table::TableView;
use crate::arch::math::sqrt_f64;
use crate::sort::{Pairs, Segments, TILE};
use crate::{Kernel, Ptr, Steps, Warp, entry, field, unroll};

/// The most rows that one team adds up in one go.
pub const PIECE: u32 = 32;
/// Sorted entries in one task of [`ListPieces`].
pub const CHUNK: u32 = 128;

/// Consecutive sorted entries of one row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    /// The index of the first in sorted order.
    pub start: u32,
    /// The first entry of the whole run.
    pub origin: u32,
    /// The row.
    pub row: Row,
    group_and_len: u32,
}

impl Piece {
    /// A piece of `len <= PIECE` entries of group number `group < 2^24`.
    #[inline(always)]
    pub fn new(start: u32, origin: u32, row: Row, group: u32, len: u32) -> Self {
        Self { start, origin, row, group_and_len: group << 8 | len }
    }

    /// The number of its group.
    #[inline(always)]
    pub fn group(self) -> u32 {
        self.group_and_len >> 8
    }

    /// The number of its entries.
    #[inline(always)]
    pub fn size(self) -> u32 {
        self.group_and_len & 0xff
    }
}

/// A piece of a long run. The pieces of one run are adjacent in their list.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Split {
    /// The piece.
    pub piece: Piece,
    /// Its index in the run.
    pub index: u32,
    /// The pieces of the run.
    pub count: u32,
    /// Finished children of the node of the merge tree whose second child starts here.
    pub arrived: u32,
    /// Keeps the size a multiple of 16.
    pub unused: u32,
}

/// Starts a push: advances the clock and empties the lists of pieces.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Begin {
    /// The table.
    pub table: TableView,
    /// Adam's decay rates, or zeros.
    pub betas: [f64; 2],
}

impl Kernel for Begin {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: each word has one writer.
        unsafe {
            for pool in warp.items(self.table.pool_count) {
                field!(self.table.pools.at(pool), whole_pieces).set(0);
                field!(self.table.pools.at(pool), split_pieces).set(0);
            }
            if warp.is_first() {
                let mut clock = field!(self.table.header, clock).get();
                clock.steps += 1;
                clock.powers = [clock.powers[0] * self.betas[0], clock.powers[1] * self.betas[1]];
                clock.correction =
                    (sqrt_f64(1.0 - clock.powers[1]) / (1.0 - clock.powers[0])) as f32;
                field!(self.table.header, clock).set(clock);
            }
        }
    }
}

/// Lists the pieces of every run. Their order in the lists comes from a race.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListPieces {
    /// The table.
    pub table: TableView,
    /// Rows in sorted order, and their entries.
    pub sorted: Pairs,
    /// The sort's segments, one for each group.
    pub segments: Segments,
    /// The groups.
    pub groups: Ptr<Group>,
    /// Receives the short runs: room for one for each entry.
    pub whole: Ptr<Piece>,
    /// Receives the pieces of long runs: room for one for every `PIECE / 2` entries.
    pub split: Ptr<Split>,
    /// The sort's tiles.
    pub tiles: u32,
}

impl Kernel for ListPieces {
    fn scratch_words(&self, _lanes: u32) -> u32 {
        CHUNK + 1
    }

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (rows, heads) = (self.sorted.keys, warp.scratch(CHUNK + 1));
        for task in warp.tasks(self.tiles * (TILE / CHUNK)) {
            // SAFETY: indices stay within the segment, and the lists have room for every run.
            unsafe {
                let tile = self.segments.tile(warp, task / (TILE / CHUNK));
                let start = tile.start + task % (TILE / CHUNK) * CHUNK;
                let end = (start + CHUNK).min(tile.start + tile.len);

                // The runs that start in this chunk, followed by the end of the last one.
                let mut runs = 0;
                warp.sync();
                for base in Steps::new(start, end, 4 * W::LANES) {
                    let at = |k: usize| base + k as u32 * W::LANES + warp.lane();
                    let is_head = quad(|k| {
                        let (this, previous) =
                            (at(k).min(end - 1), at(k).min(end).max(tile.segment.start + 1) - 1);
                        (at(k) < end)
                            & ((at(k) == tile.segment.start)
                                | (rows.read(this) != rows.read(previous)))
                    });
                    unroll!(k < 4 => {
                        let ballot = warp.ballot(is_head[k]);
                        if is_head[k] {
                            heads.write(runs + warp.rank(ballot), at(k));
                        }
                        runs += ballot.count_ones();
                    });
                }
                if runs == 0 {
                    continue;
                }
                let last_end = self.end_of_run(warp, end, tile.segment.start + tile.segment.len);
                if warp.lane() == 0 {
                    heads.write(runs, last_end);
                }
                warp.sync();

                let run = |index: u32| {
                    let start =
                        if index < runs { heads.read(index) } else { return (0, 0, Row::MISSING) };
                    let row = Row(rows.read(start));
                    (start, if row.exists() { heads.read(index + 1) - start } else { 0 }, row)
                };
                let is_short = |len: u32| (1..=PIECE).contains(&len);
                let group = self.groups.read(tile.segment_index);
                let pool =
                    self.table.pools.at(field!(self.table.spaces.at(group.space), pool).get());
                let mut shorts = 0;
                for base in Steps::new(0, runs, W::LANES) {
                    shorts += warp.ballot(is_short(run(base + warp.lane()).1)).count_ones();
                }
                let reserve = |counter: Ptr<u32>, n| {
                    warp.shuffle(
                        if warp.lane() == 0 && n > 0 { counter.fetch_add(n) } else { 0 },
                        0,
                    )
                };
                let mut next = group.whole_base + reserve(field!(pool, whole_pieces), shorts);

                for base in Steps::new(0, runs, W::LANES) {
                    let (start, len, row) = run(base + warp.lane());
                    let origin = if len > 0 { self.sorted.origins.read(start) } else { 0 };
                    let ballot = warp.ballot(is_short(len));
                    if is_short(len) {
                        self.whole.at(next + warp.rank(ballot)).store16(Piece::new(
                            start,
                            origin,
                            row,
                            tile.segment_index,
                            len,
                        ));
                    }
                    next += ballot.count_ones();

                    let mut long = warp.ballot(len > PIECE);
                    while long != 0 {
                        let lane = long.trailing_zeros();
                        long &= long - 1;
                        let ((start, len, row), origin) =
                            (run(base + lane), warp.shuffle(origin, lane));
                        let count = len.div_ceil(PIECE);
                        let first = group.split_base + reserve(field!(pool, split_pieces), count);
                        for index in Steps::new(warp.lane(), count, W::LANES) {
                            let (to, skipped) = (self.split.at(first + index), index * PIECE);
                            to.store16(Piece::new(
                                start + skipped,
                                origin,
                                row,
                                tile.segment_index,
                                PIECE.min(len - skipped),
                            ));
                            field!(to, index).store16([index, count, 0, 0]);
                        }
                    }
                }
            }
        }
    }
}

impl ListPieces {
    /// The end of the run that includes `end - 1`, by a search that first widens and then narrows.
    #[inline(always)]
    unsafe fn end_of_run<W: Warp>(&self, warp: W, mut end: u32, limit: u32) -> u32 {
        let shift = W::LANES.ilog2().max(1);
        // SAFETY: only indices below `limit` are read.
        unsafe {
            let row = self.sorted.keys.read(end - 1);
            let (mut step, mut widening) = (1_u64, true);
            while step > 0 {
                let at = u64::from(end) + u64::from(warp.lane() + 1) * step - 1;
                let same =
                    warp.ballot(at < limit.into() && self.sorted.keys.read(at) == row).count_ones();
                end += same * step as u32;
                widening &= same == W::LANES;
                step = if widening { step << shift } else { step >> shift };
            }
        }
        end
    }
}

entry!(merge: embedding_begin => Begin, embedding_list_pieces => ListPieces);
