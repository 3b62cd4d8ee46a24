//! A lookup that creates the rows that it misses.
//!
//! One position of each new key wins its slot in the index and creates the row, so a new key costs
//! one random sector. The key's other positions cannot tell when that row is complete, and are
//! left for a second launch, which ends at once if there are none.

use super::accessor::{Accessor, Ctr, Plain};
use super::index::{Index, Probe, fold};
use super::lookup::Lookup;
use super::row::{Numbers, Row, team_shift};
use super::table::Space;
use super::usage::Usage;
use crate::fault::FaultKind;
use crate::first::{FirstSet, VACANT};
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Steps, Warp, entry, field};

/// What the two launches share.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Admission {
    /// The lookup, with `rows` given. The host has made room for its new keys.
    pub lookup: Lookup,
    /// Null, or for each pool the position from which no row is created.
    pub cutoffs: Ptr<u32>,
}

/// The first launch. `ALIGNED` is as for an [`AlignedLookup`](super::lookup::AlignedLookup).
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Admit<A, const ALIGNED: bool> {
    /// The batch.
    pub admission: Admission,
    /// Null, unless the caller overwrites the values next. Then it receives for each position
    /// whether it created its row. New rows get no values, and any position that creates none
    /// counts as unresolved, which tells the caller that keys may repeat. Without it, a frozen
    /// key space gets no rows.
    pub created: Ptr<u8>,
    /// Whether a row's state ends with a [`Usage`].
    pub has_usage: bool,
    /// The accessor.
    pub accessor: A,
}

impl<A: Accessor, const ALIGNED: bool> Kernel for Admit<A, ALIGNED>
where
    Self: crate::Entry,
{
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper has sized the arrays for the batch, and made room for its new
        // keys.
        unsafe {
            let launch = self.begin(warp);
            self.admission.lookup.sweep::<W, ALIGNED>(
                warp,
                #[inline(always)]
                |tile, space, position, key| {
                    let (row, is_new) =
                        self.find(warp, launch, (tile.slot.space, space), position, key);
                    if !self.created.is_null() && position < tile.end {
                        self.created.write(position, is_new.into());
                    }
                    row
                },
            );
            self.count_offers(warp);
        }
    }
}

impl<A: Accessor, const ALIGNED: bool> Admit<A, ALIGNED> {
    /// Returns the number of the launch. Every warp calls it.
    #[inline(always)]
    pub(super) unsafe fn begin(&self, warp: impl Warp) -> u32 {
        let header = self.admission.lookup.table.header;
        // SAFETY: no lane writes the number that all read.
        unsafe {
            let launch = field!(header, next_launch).get();
            if warp.is_first() {
                field!(header, launch).set(launch);
            }
            launch
        }
    }

    /// Counts the positions that ask for a row. Every warp calls it.
    #[inline(always)]
    pub(super) unsafe fn count_offers(&self, warp: impl Warp) {
        let Lookup { table, batch, .. } = self.admission.lookup;
        for index in warp.items(batch.slot_count) {
            // SAFETY: the slots' key spaces exist, and the counts are used only atomically.
            unsafe {
                let slot = batch.slots.read(index);
                let pool = table.pools.at(field!(table.spaces.at(slot.space), pool).get());
                field!(pool, offered).fetch_add(slot.offered.into());
            }
        }
    }

    /// The row of a position's key in a key space, and whether this lane created it. The whole warp
    /// calls it, some lanes without a key.
    #[inline(always)]
    pub(super) unsafe fn find<W: Warp>(
        &self,
        warp: W,
        launch: u32,
        space: (u32, &Space),
        position: u32,
        key: Option<u64>,
    ) -> (Row, bool) {
        let table = self.admission.lookup.table;
        // SAFETY: the host has made room, and the mark of unresolved positions is used only atomically.
        unsafe {
            let mut probe = table.index().probe(warp, space.0, key, Some(launch));
            let is_frozen =
                || self.created.is_null() && field!(table.spaces.at(space.0), is_frozen).get() != 0;
            if probe.row == Row::PENDING
                && (is_frozen() || self.admission.lookup.is_barred(position))
            {
                probe.row = Row::MISSING;
            }
            let mut row = probe.row;
            let (mut is_unresolved, mut created) =
                (!self.created.is_null() && row.exists(), Row::MISSING);
            if warp.any(row == Row::PENDING) {
                created = self.create(warp, space, position, key.unwrap_or(0), probe);
                row = if created.exists() { created } else { row };
                is_unresolved |= row == Row::PENDING;
            }
            let unresolved = field!(table.header, unresolved);
            if warp.any(is_unresolved)
                && warp.lane() == 0
                && unresolved.load() != launch.wrapping_add(1)
            {
                unresolved.store(launch.wrapping_add(1));
            }
            (row, created.exists())
        }
    }

    /// The whole warp calls it. Returns the row that this lane's key got, if it won the slot.
    #[inline(always)]
    unsafe fn create<W: Warp>(
        &self,
        warp: W,
        (space_index, space): (u32, &Space),
        position: u32,
        key: u64,
        mut probe: Probe,
    ) -> Row {
        let Admission { lookup, cutoffs } = self.admission;
        let (table, shape) = (lookup.table, space.shape);
        // SAFETY: the host has made room, and a new row belongs to this warp.
        unsafe {
            if probe.row == Row::PENDING
                && !cutoffs.is_null()
                && position >= cutoffs.read(space.pool)
            {
                probe.row = Row::MISSING;
            }
            let claimed =
                table.index().claim(warp, probe, space_index, (lookup.keys, position, key));
            let mut row = Row::MISSING;
            if !warp.any(!claimed.is_null()) {
                return row;
            }
            let (pool, arrays) = (table.pools.at(space.pool), table.arrays(space.pool));
            let high_water = field!(pool, high_water).get();
            let ordinal = warp.take(field!(pool, live), !claimed.is_null());
            if !claimed.is_null() {
                row = arrays.spare_row(ordinal, high_water, table.ways(space.pool).rows());
                Index::publish(claimed, space_index, row, field!(table.header, next_launch).get());
            }

            // Read here, the settings of new rows cost the tiles without one no loads.
            let space = &table.spaces.read(space_index);
            if self.created.is_null() {
                let (team, random) =
                    (warp.team(shape.team_shift()), table.random_for(space_index, key));
                // The last go first, so that those which are copied out first are still in the cache.
                for lane in team.turns().map(|lane| W::LANES - 1 - lane) {
                    let (row, random) =
                        (Row(warp.shuffle(row.0, lane)), random.of_lane(warp, lane));
                    if row.exists() {
                        self.accessor.initialise(team, space, arrays.values(shape, row), random);
                    }
                }
            }
            let team = warp.team(team_shift(shape.state_words, 2));
            for lane in team.turns() {
                let row = Row(warp.shuffle(row.0, lane));
                for word in Steps::new(
                    team.lane(),
                    if row.exists() { shape.state_words } else { 0 },
                    team.size(),
                ) {
                    let state = arrays.state(shape, row).cast::<u32>();
                    state.write(word, self.accessor.of_space(space).initial_state(shape, word));
                }
            }
            warp.sync();
            if self.has_usage && row.exists() {
                Usage::of(arrays, shape, row)
                    .note_use_after(field!(table.header, clock).get().steps);
            }
            row
        }
    }
}

/// The second launch. It also reports the pools' lengths to the host.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Resolve {
    /// The batch.
    pub admission: Admission,
    /// A set that is vacated if any position was unresolved. It may have no cells.
    pub vacate: FirstSet,
}

impl Kernel for Resolve {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let lookup = &self.admission.lookup;
        let table = lookup.table;
        // SAFETY: the host's wrapper sizes each array as its field says; only positions of a tile are
        // touched.
        unsafe {
            warp.items(table.pool_count).for_each(|pool| table.report(pool));
            if warp.is_first() {
                field!(table.header, next_launch)
                    .set(field!(table.header, launch).get().wrapping_add(1));
            }
            if !table.has_unresolved() {
                return;
            }
            warp.items(self.vacate.len).for_each(|cell| self.vacate.cells.write(cell, VACANT));
            lookup.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    for first in tile.rounds::<W>() {
                        let position = first + warp.lane();
                        let mut row = if position < tile.end {
                            lookup.rows.read(position)
                        } else {
                            Row::MISSING
                        };
                        if !warp.any(row == Row::PENDING) {
                            continue;
                        }
                        let key = (row == Row::PENDING).then(|| lookup.keys.read(position));
                        let found = table.index().probe(warp, tile.slot.space, key, None).row;
                        if key.is_some() {
                            row = found;
                            lookup.record(position, row);
                            if !row.exists() && !lookup.is_barred(position) {
                                table.faults.record(FaultKind::NoRoom, position);
                            }
                        }
                        lookup.copy_out::<W, false>(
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

/// Counts the distinct new keys of a batch, and changes nothing in the table.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CountNew {
    /// The batch. Its outputs are not written.
    pub lookup: Lookup,
    /// Vacant, and receives the first position of each new key.
    pub set: FirstSet,
    /// A zero for each pool, which receives its count.
    pub counts: Ptr<u32>,
    /// Whether the keys of a frozen key space get no rows.
    pub is_training: bool,
}

impl Kernel for CountNew {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Lookup { table, batch, keys, .. } = self.lookup;
        let output = Numbers { start: Ptr::NULL, ..self.lookup.output };
        let bare = Lookup {
            kept_keys: Ptr::NULL,
            rows: Ptr::NULL,
            found: Ptr::NULL,
            output,
            ..self.lookup
        };
        // SAFETY: the host's wrapper sizes each array as its field says; the set holds only positions
        // of the batch.
        unsafe {
            bare.sweep::<W, true>(
                warp,
                #[inline(always)]
                |tile, space, position, key| {
                    let is_new = key.is_some_and(|key| {
                        let same =
                            |other| keys.read(other) == key && batch.in_space_of(&tile.slot, other);
                        (!self.is_training || space.is_frozen == 0)
                            && !table.row_of((tile.slot.space, space.pool), key).exists()
                            && !bare.is_barred(position)
                            && self
                                .set
                                .claim(splitmix64(fold(tile.slot.space, key)), position, same)
                                .1
                    });
                    warp.take(self.counts.at(space.pool), is_new);
                    Row::MISSING
                },
            );
        }
    }
}

entry!(pull_unaligned: embedding_admit_plain [registers: 64] => Admit<Plain, false>);
// New keys are admitted faster by fewer warps at once, which these registers make it.
entry!(pull:
    embedding_admit_plain_aligned [registers: 72] => Admit<Plain, true>,
    embedding_resolve [registers: 64] => Resolve,
    embedding_count_new => CountNew,
);
entry!(ctr: embedding_admit_ctr [registers: 64] => Admit<Ctr, false>);
