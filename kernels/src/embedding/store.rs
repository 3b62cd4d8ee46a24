//! Overwrites rows with given values.

use super::accessor::{Accessor, Ctr, Plain};
use super::batch::{Batch, Tile};
use super::distinct::{Elect, Leaders};
use super::row::{Numbers, Quad, Row, Shape, quad};
use super::table::{Arrays, Space, TableView};
use crate::fault::FaultKind;
use crate::{Kernel, Ptr, Steps, Warp, entry, unroll};

/// Holds an election by row, unless the admission before it showed that every key is new and distinct.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ElectIfNeeded {
    /// The table.
    pub table: TableView,
    /// The election.
    pub elect: Elect,
}

impl Kernel for ElectIfNeeded {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper gives a live table, and the arrays that `Elect` needs.
        unsafe {
            if self.table.has_unresolved() {
                self.elect.run(warp);
            }
        }
    }
}

/// What becomes of a given row with a number that is not finite.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum NonFinite {
    /// It is skipped and recorded. If its key is new, the row starts as a pull would start it.
    Skip,
    /// It is stored, because it comes from a checkpoint.
    Keep,
}

/// Overwrites rows. Of the positions that have the same row, the leader's values stay.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Store<A> {
    /// The table.
    pub table: TableView,
    /// The slots.
    pub batch: Batch,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// A row for each position.
    pub rows: Ptr<Row>,
    /// For each position, whether it created its row, which then has no values yet.
    pub created: Ptr<u8>,
    /// The result of [`ElectIfNeeded`].
    pub leaders: Leaders,
    /// The values, laid out as the slots say.
    pub values: Ptr<f32>,
    /// Null, or the state of each position, in which case all rows have one shape.
    pub state: Ptr<u32>,
    /// What to do with numbers that are not finite.
    pub non_finite: NonFinite,
    /// The accessor.
    pub accessor: A,
}

impl<A: Accessor> Kernel for Store<A>
where
    Self: crate::Entry,
{
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper sizes each array as its field says. A row is written by its leader
        // or, only if the leader's numbers are skipped, by its one creator.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let space = self.table.spaces.read(tile.slot.space);
                    let (shape, arrays) = (space.shape, self.table.arrays(space.pool));
                    for first in tile.rounds::<W>() {
                        let position = first + warp.lane();
                        let row = if position < tile.end {
                            self.rows.read(position)
                        } else {
                            Row::MISSING
                        };
                        let repeats = row.exists() && self.table.has_unresolved();
                        let leader = if repeats { self.leaders.of(position) } else { position };
                        let leads = row.exists() && leader == position;
                        let given = self.values.at(tile.slot.offset_of(position - tile.slot.start));
                        let mut is_stored = leads && self.is_fit(&space, position, given, A::HEAD);
                        let own = if is_stored { row } else { Row::MISSING };
                        is_stored &= self.store_vectors(warp, tile, (arrays, shape), first, own);
                        if is_stored {
                            self.store_rest((arrays, shape), position, given, row);
                            continue;
                        }
                        if leads {
                            self.table.faults.record(FaultKind::NonFinite, position);
                        }
                        if row.exists()
                            && self.created.read(position) != 0
                            && (leads
                                || !self.is_fit(&space, leader, self.given(leader), shape.width()))
                        {
                            let random =
                                self.table.random_for(tile.slot.space, self.keys.read(position));
                            self.accessor.initialise(
                                warp.team(0),
                                &space,
                                arrays.values(shape, row),
                                random,
                            );
                        }
                    }
                },
            );
        }
    }
}

impl<A: Accessor> Store<A> {
    /// The values of any position.
    #[inline(always)]
    unsafe fn given(&self, position: u32) -> Ptr<f32> {
        // SAFETY: the position lies in the batch.
        let slot = unsafe { self.batch.slot_of(position).get() };
        self.values.at(slot.offset_of(position - slot.start))
    }

    /// Whether a position's state and the first `columns` of its values may be stored.
    #[inline(always)]
    unsafe fn is_fit(&self, space: &Space, position: u32, given: Ptr<f32>, columns: u32) -> bool {
        // SAFETY: the position has that many values, and its state starts with that many floats.
        let are_finite =
            |from: Ptr<f32>, len| (0..len).all(|at: u32| unsafe { from.read(at) }.is_finite());
        let (shape, accessor) = (space.shape, self.accessor.of_space(space));
        let floats = accessor.state_words(shape.dim) - accessor.tag_words();
        self.non_finite == NonFinite::Keep
            || are_finite(given, columns)
                && (self.state.is_null()
                    || are_finite(self.state_of(shape, position).cast(), floats))
    }

    #[inline(always)]
    fn state_of(&self, shape: Shape, position: u32) -> Ptr<u32> {
        self.state.at(u64::from(position) * u64::from(shape.state_words))
    }

    /// Stores the vector of each lane's `row`, in the round that starts at position `first`. Returns
    /// false if this lane's was skipped. The whole warp calls it.
    #[inline(always)]
    unsafe fn store_vectors<W: Warp>(
        &self,
        warp: W,
        tile: &Tile,
        (arrays, shape): (Arrays, Shape),
        first: u32,
        row: Row,
    ) -> bool {
        let (team, mut is_stored) = (warp.team(shape.team_shift()), true);
        // A team takes four rows at a time, so that four loads are in flight.
        for base in Steps::new(0, W::LANES, 4 * team.count()) {
            let lanes = quad(|k| base + k as u32 * team.count() + team.index());
            let mut rows = quad(|k| {
                let row = Row(warp.shuffle(row.0, lanes[k]));
                if lanes[k] < W::LANES { row } else { Row::MISSING }
            });
            // SAFETY: a lane with a real row has a position in the tile.
            let load = |at: Quad, rows: [Row; 4]| unsafe {
                let given = |k: usize| {
                    self.values.at(tile.slot.offset_of(first + lanes[k] - tile.slot.start))
                };
                quad(|k| {
                    if rows[k].exists() {
                        Numbers::from(given(k).at(A::HEAD)).load(at)
                    } else {
                        [0.0; 4]
                    }
                })
            };
            let (mut quads, mut unfit) = ([[0.0; 4]; 4], 0_u32);
            for at in Quad::share(team, shape.dim) {
                quads = load(at, rows);
                unroll!(k < 4 => { unfit |= u32::from(!at.are_finite([quads[k]])) << k });
            }
            if self.non_finite == NonFinite::Skip && warp.any(unfit != 0) {
                unroll!(k < 4 => {
                    let is_unfit = team.any(unfit >> k & 1 != 0);
                    rows[k] = if is_unfit { Row::MISSING } else { rows[k] };
                    let own_team = warp.lane().wrapping_sub(base + k as u32 * team.count());
                    let theirs = warp.shuffle(is_unfit.into(), own_team.wrapping_mul(team.size()));
                    is_stored &= own_team >= team.count() || theirs == 0;
                });
            }
            for at in Quad::share(team, shape.dim) {
                // A lane with one quad still has it.
                if shape.dim > 4 * team.size() {
                    quads = load(at, rows);
                }
                unroll!(k < 4 => {
                    if rows[k].exists() {
                        // SAFETY: the row is real, and the quad lies within its vector.
                        unsafe { shape.vector(arrays.values(shape, rows[k])).store(at, quads[k]) };
                    }
                });
            }
        }
        is_stored
    }

    /// Stores a row's head and state.
    #[inline(always)]
    unsafe fn store_rest(
        &self,
        (arrays, shape): (Arrays, Shape),
        position: u32,
        given: Ptr<f32>,
        row: Row,
    ) {
        let (head, state) =
            (arrays.values(shape, row).cast(), arrays.state(shape, row).cast::<u32>());
        // SAFETY: the row is real, and the position has as many columns and words.
        unsafe {
            (0..A::HEAD).for_each(|column| head.write(column, given.read(column)));
            if self.state.is_null() {
                return self.accessor.note_assigned(shape, state);
            }
            let from = self.state_of(shape, position);
            (0..shape.state_words).for_each(|word| state.write(word, from.read(word)));
        }
    }
}

entry!(store: embedding_elect_if_needed => ElectIfNeeded, embedding_store_plain => Store<Plain>);
entry!(store_ctr: embedding_store_ctr => Store<Ctr>);
