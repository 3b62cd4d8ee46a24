//! Moves a pool's rows to its start, so that the memory behind them can be given back.

use super::index::Tag;
use super::row::Row;
use super::table::TableView;
use crate::{Kernel, Ptr, Warp, entry, field};

/// Moves each row that lies beyond the pool's length into a free row before that. The host
/// then declares the free stack empty.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CompactRows {
    /// The table.
    pub table: TableView,
    /// A zero, which counts the places taken from the free stack.
    pub taken: Ptr<u32>,
    /// The pool.
    pub pool: u32,
}

impl Kernel for CompactRows {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (table, pool) = (self.table, self.pool);
        // SAFETY: the stack has exactly as many rows below the length as there are rows to move,
        // and the counter gives each to one lane. A lane changes only its own slot.
        unsafe {
            let (index, arrays) = (table.index(), table.arrays(pool));
            let ways = table.ways(pool);
            let end = ways.rows() + field!(table.pools.at(pool), live).get();
            warp.for_each_long(
                index.len,
                #[inline(always)]
                |slot| {
                    let entry = index.entry(slot);
                    if !entry.is_occupied() || (ways.rows()..end).contains(&entry.row.0) {
                        return;
                    }
                    let space = table.spaces.read(entry.space);
                    if space.pool != pool {
                        return;
                    }
                    let (shape, from, mut to) = (space.shape, entry.row, ways.counted(entry.row));
                    while to.0 >= end {
                        to = Row(arrays.free.read(self.taken.fetch_add(1)));
                    }
                    if from.0 < ways.rows() {
                        return field!(ways.occupants.at(from.0), spare).set(to);
                    }
                    let copy = |from: Ptr<u32>, to: Ptr<u32>, words: u32| {
                        (0..words).for_each(|word| to.write(word, from.read(word)))
                    };
                    let values = |row| arrays.values(shape, row).cast();
                    let state = |row| arrays.state(shape, row).cast();
                    copy(values(from), values(to), shape.value_bytes() / 4);
                    copy(state(from), state(to), shape.state_words);
                    index.set_row((slot, Tag(index.slots().slot(slot).get())), to);
                },
            );
        }
    }
}

entry!(erase: embedding_compact_rows => CompactRows);
