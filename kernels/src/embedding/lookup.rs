//! Finds the row of each key and copies it out, in one launch.

use super::batch::{Batch, TILE, Tile};
use super::gather::gather;
use super::row::{Numbers, Row};
use super::table::{Space, TableView};
use crate::{Kernel, Ptr, Warp, entry};

/// Looks up every position. Each output may be null.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Lookup {
    /// The table.
    pub table: TableView,
    /// The slots.
    pub batch: Batch,
    /// A key for each position.
    pub keys: Ptr<u64>,
    /// Receives a copy of the keys.
    pub kept_keys: Ptr<u64>,
    /// Receives each position's row.
    pub rows: Ptr<Row>,
    /// Receives 1 for each position whose key is stored, else 0.
    pub found: Ptr<u8>,
    /// Receives the rows' values, laid out as the slots say.
    pub output: Numbers,
    /// Null, or a flag for each position whose key gets no row even if it is new.
    pub barred: Ptr<u8>,
}

/// A [`Lookup`] without an output, or whose output [`is_aligned`](super::gather::is_aligned).
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AlignedLookup(pub Lookup);

impl Kernel for Lookup {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper has sized the arrays for the batch.
        unsafe { self.find_all::<W, false>(warp) }
    }
}

impl Kernel for AlignedLookup {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper has sized the arrays for the batch, and checked their alignment.
        unsafe { self.0.find_all::<W, true>(warp) }
    }
}

impl Lookup {
    #[inline(always)]
    unsafe fn find_all<W: Warp, const ALIGNED: bool>(&self, warp: W) {
        // SAFETY: the caller's arrays are sized for the batch, and aligned if `ALIGNED` says so.
        unsafe {
            self.sweep::<W, ALIGNED>(
                warp,
                #[inline(always)]
                |tile, _, _, key| {
                    key.map_or(Row::MISSING, |key| self.table.index().find(tile.slot.space, key).1)
                },
            );
        }
    }

    /// Writes the outputs, with the rows that `find(tile, space, position, key)` gives. The whole
    /// warp calls `find`, some lanes without a key. A round with a pending row is not copied out.
    #[inline(always)]
    pub(super) unsafe fn sweep<W: Warp, const ALIGNED: bool>(
        &self,
        warp: W,
        find: impl Fn(&Tile, &Space, u32, Option<u64>) -> Row,
    ) {
        // SAFETY: our caller has the same obligation, and a real row lies in its pool.
        unsafe {
            self.sweep_with(
                warp,
                find,
                #[inline(always)]
                |space, row| self.table.arrays(space.pool).values(space.shape, row),
                #[inline(always)]
                |tile, space, first, row| {
                    self.copy_out::<W, ALIGNED>(warp, tile, space, first, row)
                },
            );
        }
    }

    /// Likewise for rows that lie at `values(space, row)`, and are written by a `copy_out` like
    /// [that of a pool's rows](Self::copy_out).
    #[inline(always)]
    pub(super) unsafe fn sweep_with<W: Warp>(
        &self,
        warp: W,
        find: impl Fn(&Tile, &Space, u32, Option<u64>) -> Row,
        values: impl Fn(&Space, Row) -> Ptr<u8>,
        copy_out: impl Fn(&Tile, &Space, u32, Row),
    ) {
        // SAFETY: the host's wrapper sizes each array as its field says; a tile's positions lie in the
        // batch.
        unsafe {
            self.batch.for_each_tile(
                warp,
                #[inline(always)]
                |tile| {
                    let space = self.table.spaces.read(tile.slot.space);
                    // A CPU core hides its cache misses by taking the tile in three sweeps.
                    if W::LANES == 1 {
                        let index = self.table.index();
                        for position in tile.start..tile.end.min(tile.filled_end) {
                            index.prefetch(tile.slot.space, self.keys.read(position));
                        }
                    }
                    let mut rows = [Row::MISSING; TILE as usize];
                    let held = |first: u32| if W::LANES == 1 { (first % TILE) as usize } else { 0 };
                    for first in tile.rounds::<W>() {
                        let position = first + warp.lane();
                        let key = tile.has_key(position).then(|| self.keys.read(position));
                        let is_padding = key.is_some_and(|key| space.is_padding(key));
                        if let Some(key) = key
                            && !self.kept_keys.is_null()
                        {
                            self.kept_keys.once().write(position, key);
                        }
                        let row = find(tile, &space, position, key.filter(|_| !is_padding));
                        let row = if is_padding { Row::PADDING } else { row };
                        if position < tile.end {
                            self.record(position, row);
                        }
                        if W::LANES == 1 && row.exists() && !self.output.start.is_null() {
                            values(&space, row).prefetch();
                        }
                        rows[held(first)] = row;
                    }
                    for first in tile.rounds::<W>() {
                        let row = rows[held(first)];
                        if !warp.any(row == Row::PENDING) {
                            copy_out(tile, &space, first, row);
                        }
                    }
                },
            );
        }
    }

    /// Writes a position's row and found flag.
    #[inline(always)]
    pub(super) unsafe fn record(&self, position: u32, row: Row) {
        // SAFETY: the caller's position lies in the batch.
        unsafe {
            if !self.rows.is_null() {
                self.rows.write(position, row);
            }
            if !self.found.is_null() {
                self.found.write(position, row.exists().into());
            }
        }
    }

    /// Whether a position's key gets no row even if it is new.
    #[inline(always)]
    pub(super) unsafe fn is_barred(&self, position: u32) -> bool {
        // SAFETY: the caller's position lies in the batch.
        !self.barred.is_null() && unsafe { self.barred.read(position) } != 0
    }

    /// Writes the output of the round that starts at position `first`.
    #[inline(always)]
    pub(super) unsafe fn copy_out<W: Warp, const ALIGNED: bool>(
        &self,
        warp: W,
        tile: &Tile,
        space: &Space,
        first: u32,
        row: Row,
    ) {
        if let Some((to, count)) = self.round_output::<W>(tile, first) {
            // SAFETY: the output has a row for each position of the slot.
            unsafe {
                gather::<W, ALIGNED>(
                    warp,
                    self.table.arrays(space.pool),
                    space.shape,
                    row,
                    count,
                    to,
                )
            }
        }
    }

    /// If there is an output, where that round's rows go, and their number.
    #[inline(always)]
    pub(super) fn round_output<W: Warp>(&self, tile: &Tile, first: u32) -> Option<(Numbers, u32)> {
        if self.output.start.is_null() {
            return None;
        }
        let to = self.output.skip(tile.slot.offset_of(first - tile.slot.start));
        Some((to, (tile.end - first).min(W::LANES)))
    }
}

entry!(pull_unaligned: embedding_lookup [registers: 64] => Lookup);
entry!(pull: embedding_lookup_aligned => AlignedLookup);
