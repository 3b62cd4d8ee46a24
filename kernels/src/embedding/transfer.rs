//! Moves whole rows into and out of a table.

use super::batch::Batch;
use super::distinct::{Elect, Leaders};
use super::index::{Entry, fold};
use super::row::{Numbers, Quad, Row, quad};
use super::table::Table;
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Steps, Warp, entry, unroll};

/// Holds an election by row, unless the admission before it showed that every key is new and distinct.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ElectIfNeeded {
    /// The table.
    pub table: Table,
    /// The election.
    pub elect: Elect,
}

impl Kernel for ElectIfNeeded {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the fields' contracts.
        unsafe {
            if self.table.has_unresolved() {
                self.elect.run(warp);
            }
        }
    }
}

/// Overwrites rows. Of the positions that have the same row, the leader's values stay.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Store {
    /// The table.
    pub table: Table,
    /// The slots.
    pub batch: Batch,
    /// A row for each position.
    pub rows: Ptr<Row>,
    /// The result of [`ElectIfNeeded`].
    pub leaders: Leaders,
    /// The values, laid out as the slots say.
    pub values: Ptr<f32>,
    /// Null, or the state of each position, in which case all rows have one shape.
    pub state: Ptr<u32>,
    /// Without `state`: zero, or which word from the end of the state is set to 1.
    pub marks: u32,
}

impl Kernel for Store {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the fields' contracts; each row has one leader.
        unsafe {
            self.batch.for_each_tile(warp, #[inline(always)] |tile| {
                let space = self.table.spaces.read(tile.slot.space);
                let (shape, arrays) = (space.shape, self.table.arrays(space.pool));
                let team = warp.team(shape.team_shift());
                for first in tile.rounds::<W>() {
                    let position = first + warp.lane();
                    let row = if position < tile.end { self.rows.read(position) } else { Row::MISSING };
                    let row = if row.exists() && (!self.table.has_unresolved() || self.leaders.of(position) == position) { row } else { Row::MISSING };
                    let given = |lane: u32| self.values.at(tile.slot.offset_of(first + lane - tile.slot.start));
                    // A team takes four rows at a time, so that four loads are in flight.
                    for base in Steps::new(0, W::LANES, 4 * team.count()) {
                        let lanes = quad(|k| base + k as u32 * team.count() + team.index());
                        let rows = quad(|k| {
                            let row = Row(warp.shuffle(row.0, lanes[k]));
                            if lanes[k] < W::LANES { row } else { Row::MISSING }
                        });
                        for at in Quad::share(team, shape.dim) {
                            let load = |k: usize| Numbers::from(given(lanes[k]).at(shape.head)).load(at);
                            let quads = quad(|k| if rows[k].exists() { load(k) } else { [0.0; 4] });
                            unroll!(k < 4 => {
                                if rows[k].exists() {
                                    shape.vector(arrays.values(shape, rows[k])).store(at, quads[k]);
                                }
                            });
                        }
                    }
                    if !row.exists() {
                        continue;
                    }
                    for column in 0..shape.head {
                        arrays.values(shape, row).cast::<f32>().write(column, given(warp.lane()).read(column));
                    }
                    let state = arrays.state(shape, row).cast::<u32>();
                    if !self.state.is_null() {
                        let from = self.state.at(u64::from(position) * u64::from(shape.state_words));
                        (0..shape.state_words).for_each(|word| state.write(word, from.read(word)));
                    } else if self.marks != 0 {
                        state.write(shape.state_words - self.marks, 1);
                    }
                }
            });
        }
    }
}

/// Lists the entries in a range of index slots, in no fixed order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Collect {
    /// The table.
    pub table: Table,
    /// Receives the entries: room for `len`.
    pub entries: Ptr<Entry>,
    /// Receives their number; zero before the launch.
    pub count: Ptr<u32>,
    /// Null, or for each slot of the index whether to pass over it.
    pub verdicts: Ptr<u8>,
    /// The first slot.
    pub start: u64,
    /// The number of slots.
    pub len: u32,
}

impl Kernel for Collect {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for first in warp.tiles(self.len) {
            let at = first + warp.lane();
            // SAFETY: the range lies in the index.
            unsafe {
                let entry = self.table.index().entry(self.start + u64::from(at.min(self.len - 1)));
                let occupied = at < self.len
                    && entry.is_occupied()
                    && (self.verdicts.is_null()
                        || self.verdicts.read(self.start + u64::from(at)) == 0);
                let to = warp.take(self.count, occupied);
                if occupied {
                    self.entries.at(to).store16(entry);
                }
            }
        }
    }
}

/// Copies out the values and state of rows of one key space.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ReadRows {
    /// The table.
    pub table: Table,
    /// `len` real rows.
    pub rows: Ptr<Row>,
    /// Receives their values.
    pub values: Ptr<f32>,
    /// Receives their state.
    pub state: Ptr<f32>,
    /// The key space.
    pub space: u32,
    /// The number of rows.
    pub len: u32,
}

impl Kernel for ReadRows {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the fields' contracts.
        unsafe {
            let space = self.table.spaces.read(self.space);
            let (shape, arrays) = (space.shape, self.table.arrays(space.pool));
            let team = warp.team(shape.team_shift());
            for first in warp.tiles(self.len) {
                for at in
                    Steps::new(first + team.index(), self.len.min(first + W::LANES), team.count())
                {
                    let row = self.rows.read(at);
                    let values =
                        Numbers::from(self.values.at(u64::from(at) * u64::from(shape.width())));
                    for part in Quad::share(team, shape.width()) {
                        values.store(part, shape.columns(arrays.values(shape, row), part));
                    }
                    let state =
                        Numbers::from(self.state.at(u64::from(at) * u64::from(shape.state_words)));
                    for part in Quad::share(team, shape.state_words) {
                        state.store(part, Numbers::from(arrays.state(shape, row)).load(part));
                    }
                }
            }
        }
    }
}

/// Adds up a hash of every key with its row. A sum does not depend on the order of the slots.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Digest {
    /// The table.
    pub table: Table,
    /// Receives the sum; zero before the launch.
    pub sum: Ptr<u64>,
}

impl Kernel for Digest {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let mut sum = 0_u64;
        // SAFETY: an occupied slot names a real space and row.
        unsafe {
            let index = self.table.index();
            warp.for_each_long(
                index.len,
                #[inline(always)]
                |slot| {
                    let entry = index.entry(slot);
                    if entry.is_occupied() {
                        let space = self.table.spaces.read(entry.space);
                        let (shape, arrays) = (space.shape, self.table.arrays(space.pool));
                        let mut hash = splitmix64(
                            splitmix64(fold(entry.space, entry.key)) ^ u64::from(entry.space),
                        );
                        for column in 0..shape.width() {
                            hash = splitmix64(
                                hash ^ u64::from(
                                    shape.column(arrays.values(shape, entry.row), column).to_bits(),
                                ),
                            );
                        }
                        for word in 0..shape.state_words {
                            hash = splitmix64(
                                hash ^ u64::from(
                                    arrays.state(shape, entry.row).cast::<u32>().read(word),
                                ),
                            );
                        }
                        sum = sum.wrapping_add(hash);
                    }
                },
            );
            if sum != 0 {
                self.sum.fetch_add(sum);
            }
        }
    }
}

entry!(edit: embedding_elect_if_needed => ElectIfNeeded, embedding_store => Store);
entry!(sweep:
    embedding_collect => Collect,
    embedding_read_rows => ReadRows,
    embedding_digest => Digest,
);
