//! Gives rows to the new keys that a [`Lookup`] collected. Without any, both launches end at once.

use super::accessor::{Accessor, Ctr, Plain};
use super::batch::Tile;
use super::lookup::Lookup;
use super::row::Row;
use super::table::Space;
use crate::fault::FaultKind;
use crate::first::VACANT;
use crate::{Kernel, Ptr, Steps, Warp, entry, field};

/// Creates a row at the first position of each new key. The host has made room.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Create<A> {
    /// The lookup that went before, with `rows` given.
    pub lookup: Lookup,
    /// Null, or for each pool the position from which new keys are refused.
    pub cutoffs: Ptr<u32>,
    /// Whether the caller is about to overwrite the values of all these rows.
    pub skip_values: u32,
    /// The accessor.
    pub accessor: A,
}

impl<A: Accessor> Kernel for Create<A>
where
    Self: crate::Entry,
{
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Lookup { table, batch, .. } = self.lookup;
        // SAFETY: the fields' contracts.
        unsafe {
            for index in warp.items(batch.slot_count) {
                let slot = batch.slots.read(index);
                let pool = table.pools.at(field!(table.spaces.at(slot.space), pool).get());
                field!(pool, offered).fetch_add(slot.len.into());
            }
            let missed = field!(table.header, missed).get();
            if warp.is_first() {
                field!(table.header, created).set(missed);
            }
            if missed != 0 {
                batch.for_each_tile(
                    warp,
                    #[inline(always)]
                    |tile| {
                        let space = table.spaces.read(tile.slot.space);
                        for first in tile.rounds::<W>() {
                            self.create(warp, tile, &space, first + warp.lane());
                        }
                    },
                );
            }
        }
    }
}

impl<A: Accessor> Create<A> {
    #[inline(always)]
    unsafe fn create<W: Warp>(&self, warp: W, tile: &Tile, space: &Space, position: u32) {
        let Lookup { table, keys, rows, misses, .. } = self.lookup;
        // SAFETY: only positions of the tile are touched, and a new row belongs to this warp.
        unsafe {
            let mut leads = false;
            if position < tile.end && rows.read(position) == Row::PENDING {
                let leader = misses.set.cells.read(misses.cells.read(position));
                misses.leaders.write(position, leader);
                leads = leader == position;
            }
            if leads && !self.cutoffs.is_null() && position >= self.cutoffs.read(space.pool) {
                table.faults.record(FaultKind::NoRoom, position);
                misses.created.write(position, Row::MISSING);
                leads = false;
            }
            if !warp.any(leads) {
                return;
            }

            let (pool, arrays) = (table.pools.at(space.pool), table.arrays(space.pool));
            let ordinal = warp.take(field!(pool, live), leads);
            let (mut row, mut key) = (Row::MISSING, 0);
            if leads {
                let high_water = field!(pool, high_water).get();
                row = Row(if ordinal < high_water {
                    arrays.free.read(high_water - 1 - ordinal)
                } else {
                    ordinal
                });
                key = keys.read(position);
                table.index().insert(tile.slot.space, key, row);
                misses.created.write(position, row);
            }

            let team = warp.team(space.shape.team_shift());
            for lane in Steps::new(team.index(), W::LANES, team.count()) {
                let (row, key) = (Row(warp.shuffle(row.0, lane)), warp.shuffle64(key, lane));
                if !row.exists() {
                    continue;
                }
                if self.skip_values == 0 {
                    let random = table.random_for(tile.slot.space, key);
                    self.accessor.initialise(team, space, arrays.values(space.shape, row), random);
                }
                for word in Steps::new(team.lane(), space.shape.state_words, team.size()) {
                    let initial = self.accessor.initial_state(space.shape, word);
                    arrays.state(space.shape, row).cast::<u32>().write(word, initial);
                }
            }
        }
    }
}

/// Hands the new rows to every position of their keys, copies the rounds that the lookup left,
/// and reports the pools' lengths to the host.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Resolve(pub Lookup);

impl Kernel for Resolve {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Lookup { table, batch, rows, misses, .. } = self.0;
        // SAFETY: the lookup's contracts; only positions of a tile are touched.
        unsafe {
            for pool in warp.items(table.pool_count) {
                field!(table.pools.at(pool), new_keys).set(0);
                table.report(pool);
            }
            if field!(table.header, created).get() == 0 {
                return;
            }
            if warp.is_first() {
                field!(table.header, missed).set(0);
            }
            batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for first in tile.rounds::<W>() {
                        let position = first + warp.lane();
                        let mut row =
                            if position < tile.end { rows.read(position) } else { Row::MISSING };
                        if !warp.any(row == Row::PENDING) {
                            continue;
                        }
                        if row == Row::PENDING {
                            let leader = misses.leaders.read(position);
                            row = misses.created.read(leader);
                            rows.write(position, row);
                            if leader == position {
                                misses.set.cells.write(misses.cells.read(position), VACANT);
                            }
                        }
                        self.0.copy_out(
                            warp,
                            tile,
                            &table.spaces.read(tile.slot.space),
                            first,
                            row,
                        );
                    }
                },
            );
        }
    }
}

entry!(
    embedding_create_plain => Create<Plain>,
    embedding_create_ctr => Create<Ctr>,
    embedding_resolve [registers: 64] => Resolve,
);
