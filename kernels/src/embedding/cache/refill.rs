//! Brings the rows of a batch into the ways.
//!
//! [`ListUncached`] lists the keys that have no way, and [`ChooseWays`] gives each the least recently
//! used of its set. [`ExchangeRows`] moves the rows, and [`Redirect`] tells the index where the former
//! occupants went.
//!
//! A read of host memory at a random place costs an address translation, which takes longer than
//! moving a row. So a row that leaves takes the place of the one that comes, and each kernel goes
//! through its part of host memory in the order of addresses.

use bytemuck::{Pod, Zeroable};

use crate::embedding::batch::Batch;
use crate::embedding::index::{Entry, fold};
use crate::embedding::row::Row;
use crate::embedding::table::TableView;
use crate::embedding::ways::Occupant;
use crate::first::FirstSet;
use crate::hash::splitmix64;
use crate::sort::{Pairs, Segment};
use crate::{Kernel, Ptr, Steps, Team, Warp, entry, field};

/// The bits of a key's place in the order of the index.
pub const INDEX_ORDER_BITS: u32 = 9;
/// The bits of a row's place in the order of the pools.
pub const ROW_ORDER_BITS: u32 = 18;

/// The keys that want a way. Each list has room for every position of the batch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Refill {
    /// The table.
    pub table: TableView,
    /// The length of the lists, as the segment of a sort.
    pub segment: Ptr<Segment>,
    /// At first each key. Then the key that it displaces, with its new row, or a missing row.
    pub entries: Ptr<Entry>,
    /// What becomes of each key's row.
    pub exchanges: Ptr<Exchange>,
    /// Each entry's place in the order of the index.
    pub index_order: Ptr<u32>,
    /// Each exchange's place in the order of the pools.
    pub row_order: Ptr<u32>,
    /// The number of this round. No way that has been used in it is taken.
    pub round: u32,
}

/// A row that moves into a way.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Exchange {
    /// The way, or [`Row::MISSING`] if the row stays where it is.
    pub way: Row,
    /// The row on the host.
    pub from: Row,
    /// Its key space.
    pub space: u32,
    /// Not zero if the way's row takes its place.
    pub displaces: u32,
}

impl Refill {
    #[inline(always)]
    unsafe fn len(&self) -> Ptr<u32> {
        // SAFETY: the segment is live.
        unsafe { field!(self.segment, len) }
    }

    #[inline(always)]
    unsafe fn list(&self, at: u32, entry: Entry) {
        // SAFETY: the caller's place is in the lists, and is its own.
        unsafe {
            let slots = self.table.index().slots();
            self.entries.at(at).store16(entry);
            self.index_order
                .write(at, slots.region(fold(entry.space, entry.key), 1 << INDEX_ORDER_BITS));
        }
    }
}

/// Notes the use of the ways that a batch's keys have, and lists each of the other keys once.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListUncached {
    /// Its length is zero.
    pub refill: Refill,
    /// The slots.
    pub batch: Batch,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// Vacant, with room for every position.
    pub set: FirstSet,
}

impl Kernel for ListUncached {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { refill, batch, keys, set } = *self;
        // SAFETY: the host's wrapper sizes each array as its field says; the set holds only positions
        // of the batch, and the counter gives each place to one lane.
        unsafe {
            batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let (space, settings) =
                        (tile.slot.space, refill.table.spaces.read(tile.slot.space));
                    let ways = refill.table.ways(settings.pool);
                    for first in tile.rounds::<W>() {
                        let position = first + warp.lane();
                        let key = if tile.has_key(position) { keys.read(position) } else { 0 };
                        let same =
                            |other| keys.read(other) == key && batch.in_space_of(&tile.slot, other);
                        let is_listed = tile.has_key(position)
                            && ways.sets > 0
                            && !settings.is_padding(key)
                            && !ways.set_of(space, key).find_for(Some(refill.round)).exists()
                            && set.claim(splitmix64(fold(space, key)), position, same).1;
                        let at = warp.take(refill.len(), is_listed);
                        if is_listed {
                            refill.list(at, Entry { row: Row::MISSING, space, key });
                        }
                    }
                },
            );
        }
    }
}

/// Finds each listed key in the index, takes a way for it, and enters that in the index.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ChooseWays {
    /// The keys.
    pub refill: Refill,
    /// The order in which to take them.
    pub order: Pairs,
    /// Whether a pull of this round awaits its push. Then the rows that it left on the host stay there.
    pub is_beside_pull: bool,
    /// Counts the rows that get a way.
    pub fetched: Ptr<u64>,
}

impl Kernel for ChooseWays {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (refill, table) = (self.refill, self.refill.table);
        // SAFETY: each key is listed once, so its slot of the index is one lane's, as is a way that it
        // takes. Other lanes' probes read that slot's first word, of which only the row changes.
        unsafe {
            let (index, mut fetched) = (table.index(), 0);
            for at in warp.items(refill.len().get()).map(|at| self.order.origin(at)) {
                let Entry { space, key, .. } = refill.entries.at(at).load16();
                let pool = field!(table.spaces.at(space), pool).get();
                let ways = table.ways(pool);
                let (set, mut taken) = (ways.set_of(space, key), None);
                let (slot, tag) = index.locate(space, key);
                let from = tag.row();
                if from.exists() && !(self.is_beside_pull && set.held().get() == refill.round) {
                    taken = set.take(refill.round);
                }
                let mut exchange = Exchange { way: Row::MISSING, from, space, displaces: 0 };
                let (mut displaced, mut place) = (Entry { row: Row::MISSING, space, key }, 0);
                if let Some((way, former)) = taken {
                    let (occupant, mut spare) = (ways.occupants.at(way.0), from);
                    if !former.is_vacant() {
                        let leaving: Occupant = occupant.load16();
                        displaced = Entry { row: from, space: leaving.space, key: leaving.key };
                        (spare, exchange.displaces) = (leaving.spare, 1);
                    }
                    occupant.store16(Occupant { spare, space, key });
                    index.set_row((slot, tag), way);
                    fetched += 1;
                    (exchange.way, place) = (way, self.place_of(pool, from.0 - ways.rows()));
                } else if !self.is_beside_pull {
                    set.held().store(refill.round);
                }
                refill.exchanges.at(at).store16(exchange);
                refill.row_order.write(at, place);
                refill.list(at, displaced);
            }
            if fetched > 0 {
                self.fetched.fetch_add(fetched);
            }
        }
    }
}

impl ChooseWays {
    /// The place in the order of the pools of a pool's row number `ordinal` on the host.
    #[inline(always)]
    unsafe fn place_of(&self, pool: u32, ordinal: u32) -> u32 {
        let table = self.refill.table;
        let (places, of) = ((1 << ROW_ORDER_BITS) / table.pool_count.max(1), table.pools.at(pool));
        // SAFETY: the caller's pool exists.
        let rows = unsafe { field!(of, live).get().max(field!(of, high_water).get()) };
        pool * places + (u64::from(ordinal) * u64::from(places) / u64::from(rows.max(1))) as u32
    }
}

/// Moves each row into its way, and the way's former row to the place that this leaves.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ExchangeRows {
    /// The exchanges.
    pub refill: Refill,
    /// The order in which to make them.
    pub order: Pairs,
    /// The log2 of the lanes that move one row.
    pub team_shift: u32,
}

impl Kernel for ExchangeRows {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (refill, team) = (self.refill, warp.team(self.team_shift));
        // SAFETY: each way and each row on the host is in one exchange, whose team divides them.
        unsafe {
            let len = refill.len().get();
            for round in warp.tasks(len.div_ceil(team.count().max(1))) {
                let at = round * team.count() + team.index();
                if at >= len {
                    continue;
                }
                let Exchange { way, from, space, displaces } =
                    refill.exchanges.at(self.order.origin(at)).load16();
                if way.exists() {
                    let space = refill.table.spaces.read(space);
                    let (shape, arrays) = (space.shape, refill.table.arrays(space.pool));
                    let values = [way, from].map(|row| arrays.values(shape, row).cast());
                    let state = [way, from].map(|row| arrays.state(shape, row).cast());
                    exchange(team, values, shape.value_bytes() / 4, displaces != 0);
                    exchange(team, state, shape.state_words, displaces != 0);
                }
            }
        }
    }
}

/// Copies `words` from `far` to `near` and, if `is_mutual`, the other way too.
#[inline(always)]
unsafe fn exchange(team: Team<impl Warp>, [near, far]: [Ptr<u32>; 2], words: u32, is_mutual: bool) {
    // SAFETY: the caller's rows have these words, and rows of whole quads lie at their boundaries.
    unsafe {
        if words.is_multiple_of(4) {
            for at in Steps::new(4 * team.lane(), words, 4 * team.size()) {
                let (coming, going): ([u32; 4], [u32; 4]) =
                    (far.at(at).load16(), near.at(at).load16());
                near.at(at).store16(coming);
                if is_mutual {
                    far.at(at).store16(going);
                }
            }
            return;
        }
        for at in Steps::new(team.lane(), words, team.size()) {
            let (coming, going) = (far.read(at), near.read(at));
            near.write(at, coming);
            if is_mutual {
                far.write(at, going);
            }
        }
    }
}

/// Enters the new rows of the displaced keys in the index.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Redirect {
    /// The displaced keys.
    pub refill: Refill,
    /// The order in which to take them.
    pub order: Pairs,
}

impl Kernel for Redirect {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: a displaced key is stored and is listed once, so its slot is one lane's.
        unsafe {
            let index = self.refill.table.index();
            for at in warp.items(self.refill.len().get()) {
                let Entry { row, space, key } =
                    self.refill.entries.at(self.order.origin(at)).load16();
                if row.exists() {
                    index.set_row(index.locate(space, key), row);
                }
            }
        }
    }
}

entry!(cache:
    embedding_list_uncached [registers: 40] => ListUncached,
    embedding_choose_ways => ChooseWays,
    embedding_exchange_rows [registers: 32] => ExchangeRows,
    embedding_redirect => Redirect,
);
