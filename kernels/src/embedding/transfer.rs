//! Reads whole rows out of a table.

use super::index::{Entry, RowHash};
use super::row::{Numbers, Quad, Row};
use super::table::TableView;
use crate::{Kernel, Ptr, Steps, Warp, entry};

/// Lists the entries in a range of index slots, in no fixed order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Collect {
    /// The table.
    pub table: TableView,
    /// Receives the entries: room for `len`.
    pub entries: Ptr<Entry>,
    /// Receives their number; zero before the launch.
    pub count: Ptr<u32>,
    /// Null, or for each slot of the index whether to pass over it.
    pub skip_mask: Ptr<u8>,
    /// The first slot.
    pub start: u64,
    /// The number of slots.
    pub len: u32,
    /// The only key space to list, or [`Collect::ANY_SPACE`].
    pub space: u32,
}

impl Collect {
    /// Stands for every key space.
    pub const ANY_SPACE: u32 = u32::MAX;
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
                    && (self.space == Self::ANY_SPACE || entry.space == self.space)
                    && (self.skip_mask.is_null()
                        || self.skip_mask.read(self.start + u64::from(at)) == 0);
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
    pub table: TableView,
    /// `len` real rows.
    pub rows: Ptr<Row>,
    /// Receives their values.
    pub values: Ptr<f32>,
    /// Receives the first `state_words` of each one's state.
    pub state: Ptr<f32>,
    /// Receives the `tag_words` that follow those.
    pub tags: Ptr<u32>,
    /// See `state`.
    pub state_words: u32,
    /// See `tags`.
    pub tag_words: u32,
    /// The key space.
    pub space: u32,
    /// The number of rows.
    pub len: u32,
}

impl Kernel for ReadRows {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper gives `len` stored rows of this key space, and room for each.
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
                    let from = arrays.state(shape, row);
                    let state =
                        Numbers::from(self.state.at(u64::from(at) * u64::from(self.state_words)));
                    for part in Quad::share(team, self.state_words) {
                        state.store(part, Numbers::from(from).load(part));
                    }
                    let tags = self.tags.at(u64::from(at) * u64::from(self.tag_words));
                    for word in Steps::new(team.lane(), self.tag_words, team.size()) {
                        tags.write(word, from.cast::<u32>().read(self.state_words + word));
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
    pub table: TableView,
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
                        let mut hash = RowHash::of_key(entry);
                        for column in 0..shape.width() {
                            hash.add(
                                shape.column(arrays.values(shape, entry.row), column).to_bits(),
                            );
                        }
                        for word in 0..shape.state_words {
                            hash.add(arrays.state(shape, entry.row).cast::<u32>().read(word));
                        }
                        sum = sum.wrapping_add(hash.0);
                    }
                },
            );
            if sum != 0 {
                self.sum.fetch_add(sum);
            }
        }
    }
}

entry!(sweep:
    embedding_collect => Collect,
    embedding_read_rows => ReadRows,
    embedding_digest => Digest,
);
