//! Groups the entries of a push by row, by a sort or by finding each row's first entry.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::batch::{Batch, Slot};
use warpstore_kernels::embedding::distinct::Elect;
use warpstore_kernels::embedding::pieces::{Begin, CHUNK, ListPieces, Piece, Split};
use warpstore_kernels::embedding::table::TableView;
use warpstore_kernels::embedding::unsorted::ListLeaders;
use warpstore_kernels::embedding::usage::Use;
use warpstore_kernels::sort::{Pairs, Segments, TILE};

use super::entries::{EntryList, Gradients, Share};
use super::pieces::{Action, Pieces, PoolPieces};
use crate::Result;
use crate::device::{CachedUpload, Call, Scratch, Span};
use crate::ops::rows::{FirstPositions, KeyedRows, Pools, touch};
use crate::ops::sort::Sorter;

/// How a push adds up the gradients of a key that occurs several times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Merge {
    /// In a fixed order, so that every run gives the same bits.
    #[default]
    Deterministic,
    /// By atomic additions, whose order and last bits vary. It needs scratch as large as the
    /// gradients of every position.
    Atomic,
    /// Not at all: the rows are already merged. If a key occurs again anyway, its first row is
    /// applied and the others are reported as [`DuplicateKey`](crate::FaultKind::DuplicateKey).
    AlreadyMerged,
}

/// The scratch of a table's pushes.
///
/// A push is [prepared](Merger::prepare), which makes every allocation, and then applied.
pub struct Merger {
    /// The table's number of slots.
    slot_count: u32,
    /// Adam's decay rates, or zeros.
    betas: [f64; 2],
    method: Merge,
    list: EntryList,
    sorter: Sorter,
    whole: Scratch<Piece>,
    split: Scratch<Split>,
    /// The partial sums of long runs, or the sums of an atomic merge.
    sums: Scratch<f32>,
    firsts: FirstPositions,
    groups: CachedUpload<Slot>,
}

impl Merger {
    pub fn new(slot_count: usize, betas: [f64; 2]) -> Self {
        Self {
            slot_count: slot_count as u32,
            betas,
            method: Merge::default(),
            list: EntryList::default(),
            sorter: Sorter::default(),
            whole: Scratch::default(),
            split: Scratch::default(),
            sums: Scratch::default(),
            firsts: FirstPositions::default(),
            groups: CachedUpload::default(),
        }
    }

    /// Plans a push and allocates for it. The pools must have their final size, but the pulls need
    /// no rows yet.
    pub fn prepare(
        &mut self,
        call: &Call,
        pools: &Pools,
        pulls: &[Gradients],
        method: Merge,
    ) -> Result<()> {
        self.method = method;
        self.list.plan(call, pools, pulls)?;
        let (layout, (sums, splits)) = (&self.list.layout, self.sizes(pools));
        self.whole.reserve(call, layout.len())?;
        self.sums.reserve(call, sums)?;
        if method == Merge::Deterministic {
            self.split.reserve(call, splits)?;
            let lengths = layout.slots().iter().map(|group| group.len);
            self.sorter.reserve(call, lengths, row_bits(call, pools))
        } else {
            self.groups.send(call, layout.slots())?;
            self.firsts.reserve(call, layout.len())
        }
    }

    /// Runs the optimizer on the prepared pulls, whose rows are current, and counts a step and the
    /// rows' use.
    pub fn apply(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        pulls: &mut [Gradients],
        batch_size: f32,
    ) -> Result<()> {
        // The pieces of a sort count positions, each of which must then stand for one occurrence.
        let mut pieces_count =
            rows.pools().format().tracks_usage() && self.method == Merge::Deterministic;
        for pull in pulls.iter() {
            pieces_count = pieces_count && pull.batch.repeats(call)?.is_none();
        }
        if !pieces_count {
            pulls.iter().try_for_each(|pull| touch(call, rows, pull.batch, Use::Pushed))?;
        }
        let (table, action) = (rows.write(call)?, (Action::Update, batch_size));
        // SAFETY: the stream may write the table, whose accessor has shaped its pools. The pieces
        // count only if they come from a sort and the rows have a usage.
        unsafe { self.run(call, (table, rows.pools()), pulls, action, pieces_count) }
    }

    /// Replaces the values of each row of the prepared pulls by its merged gradient.
    ///
    /// # Panics
    /// Unless the pools hold `f32`.
    pub(in crate::ops) fn forward(
        &mut self,
        call: &Call,
        pools: &mut Pools,
        pulls: &mut [Gradients],
        batch_size: f32,
    ) -> Result<()> {
        assert!(pools.format().numbers.bytes() == 4);
        let table = pools.write(call)?;
        // SAFETY: the stream may write the table, whose rows have their accessor's columns in `f32`.
        unsafe { self.run(call, (table, pools), pulls, (Action::Forward, batch_size), false) }
    }

    /// # Safety
    /// The stream must be free to write `table`, which is `pools` and has the rows that the action needs.
    /// If the pieces count as uses, the merge must be deterministic and the rows must have a usage.
    unsafe fn run(
        &mut self,
        call: &Call,
        (table, pools): (TableView, &Pools),
        pulls: &mut [Gradients],
        action: (Action, f32),
        pieces_count: bool,
    ) -> Result<()> {
        let entries = self.list.build(call, pools, pulls, self.slot_count)?;
        let (stream, layout, (sums, splits)) =
            (call.stream(), &self.list.layout, self.sizes(pools));
        let (whole, mut sums) =
            (self.whole.span_mut(call, layout.len())?.ptr(), self.sums.span_mut(call, sums)?);
        let (order, split, partials) = (Ptr::NULL, Ptr::NULL, sums.ptr());
        let mut pieces = Pieces { table, entries, order, whole, split, partials };
        // SAFETY: the stream may write the table, which has this many pools.
        let begin = || unsafe { stream.launch(Begin { table, betas: self.betas }, pools.count()) };
        if self.method == Merge::Deterministic {
            // SAFETY: the list has a row for each entry, written on this stream.
            let rows = unsafe { Span::new(entries.rows.cast(), layout.len()) };
            let lengths = layout.slots().iter().map(|group| group.len);
            let sorted = self.sorter.sort(call, rows, lengths, row_bits(call, pools))?;
            (pieces.order, pieces.split) =
                (sorted.origins.ptr(), self.split.span_mut(call, splits)?.ptr());
            let list = ListPieces {
                table,
                sorted: Pairs { keys: sorted.keys.ptr(), origins: pieces.order },
                segments: Segments {
                    list: sorted.segments.ptr(),
                    len: sorted.segments.len() as u32,
                },
                groups: entries.groups,
                whole,
                split: pieces.split,
                tiles: sorted.tiles,
            };
            begin()?;
            // SAFETY: the segments are the groups, sorted by all bits of their rows. The lists are
            // empty, and have room for the pieces of every entry.
            unsafe { stream.launch(list, sorted.tiles as usize * (TILE / CHUNK * 32) as usize)? };
        } else {
            let (slots, slot_count) = (self.groups.sent(call)?.ptr(), layout.slots().len() as u32);
            let (tiles, len) = (layout.tiles(), layout.len() as u32);
            let batch = Batch { slots, filled: Ptr::NULL, slot_count, tiles, len };
            call.fill(sums.reborrow(), 0)?;
            let sums = if self.method == Merge::Atomic { sums.ptr() } else { Ptr::NULL };
            pieces.entries.dense = if sums.is_null() { entries.dense } else { sums };
            let (leaders, counters) =
                (self.firsts.vacant(call, layout.len())?, pools.format().counters());
            // SAFETY: the batch's slots are the groups, the set is vacant with room for every entry,
            // the sums are zeros in the groups' layout, and the list of pieces is empty.
            unsafe {
                stream.launch(
                    Elect { batch, rows: entries.rows, keys: Ptr::NULL, leaders },
                    layout.threads(),
                )?;
                begin()?;
                let list = ListLeaders { table, batch, entries, leaders, whole, sums, counters };
                stream.launch(list, layout.threads())?;
            }
        }
        for (pool, &share) in self.list.shares.iter().enumerate() {
            let share =
                Share { is_unaligned: share.is_unaligned || self.method == Merge::Atomic, ..share };
            let pool = PoolPieces { pool, shape: pools.shape(pool), share };
            // SAFETY: the pieces are listed above, and our caller vouches for the table.
            unsafe {
                pieces.finish(stream, pool, pools.format().accessor, action)?;
                if pieces_count {
                    pieces.touch(stream, pool)?;
                }
            }
        }
        Ok(())
    }

    /// The elements of `sums` and of `split` that the planned push needs.
    fn sizes(&self, pools: &Pools) -> (usize, usize) {
        let splits = self.list.shares.iter().map(|share| share.splits() as usize);
        let partials =
            splits.clone().enumerate().map(|(pool, n)| n * pools.shape(pool).width() as usize);
        match self.method {
            Merge::Deterministic => (partials.max().unwrap_or(0), splits.sum()),
            Merge::Atomic => (self.list.layout.elements(), 0),
            Merge::AlreadyMerged => (0, 0),
        }
    }

    pub fn bytes(&self) -> usize {
        let lists = self.whole.bytes() + self.split.bytes() + self.sums.bytes();
        self.list.bytes() + self.sorter.bytes() + self.firsts.bytes() + lists
    }
}

/// The bits that tell rows apart. The markers for "no row" are the two largest numbers of any width,
/// and a replay may come after any growth.
fn row_bits(call: &Call, pools: &Pools) -> u32 {
    let largest = (0..pools.count()).map(|pool| pools.capacity(pool) + 1).max().unwrap_or(1);
    if call.stream().is_capturing() { 32 } else { largest.ilog2() + 1 }
}
