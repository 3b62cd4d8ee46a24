//! Groups the entries of a push by row, by a sort or by finding each row's first entry.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::apply::{Apply, merged_words};
use warpstore_kernels::embedding::batch::{Batch, TILE};
use warpstore_kernels::embedding::distinct::Elect;
use warpstore_kernels::embedding::gradients::Entries;
use warpstore_kernels::embedding::row::Row;
use warpstore_kernels::embedding::runs::{CHUNK, ListRuns};
use warpstore_kernels::embedding::sections::{MOST_SECTIONS, SECTION_WORDS, Sections};
use warpstore_kernels::embedding::table::TableView;
use warpstore_kernels::embedding::unsorted::KeepLeaders;
use warpstore_kernels::embedding::usage::{Touch, Use};
use warpstore_kernels::sort::Pairs;

use super::apply::{Action, ListedPush};
use super::entries::{EntryList, Gradients};
use crate::Result;
use crate::device::{Call, Counters, Scratch};
use crate::ops::pieces::{COUNT_WORDS, PieceList};
use crate::ops::rows::{self, FirstPositions, KeyedRows, Pools, Stamp, beside_moves, touch};
use crate::ops::sort::{Extent, Sorter};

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
    /// What the sorter holds, if that was sorted ahead of its push.
    ahead: Option<SortedRows>,
    counters: Counters,
    pieces: PieceList,
    /// The sums of an atomic merge.
    sums: Scratch<f32>,
    firsts: FirstPositions,
    leaders: Scratch<Row>,
}

/// Identifies the rows of one pull, as they were when they were sorted.
#[derive(PartialEq)]
struct SortedRows {
    batch: Stamp,
    numbering: Stamp,
    extent: Extent,
}

impl SortedRows {
    fn new(pools: &Pools, batch: &rows::Batch, extent: Extent) -> Self {
        Self { batch: batch.layout_stamp(), numbering: pools.numbering(), extent }
    }
}

impl Merger {
    pub fn new(slot_count: usize, betas: [f64; 2]) -> Self {
        Self {
            slot_count: slot_count as u32,
            betas,
            method: Merge::default(),
            list: EntryList::default(),
            sorter: Sorter::default(),
            ahead: None,
            counters: Counters::default(),
            pieces: PieceList::default(),
            sums: Scratch::default(),
            firsts: FirstPositions::default(),
            leaders: Scratch::default(),
        }
    }

    /// Sorts the rows of a pull, for a push of it alone that comes next. It does nothing if that push
    /// would first have to find the rows again, or to join slots.
    pub fn sort_ahead(&mut self, call: &Call, pools: &Pools, batch: &rows::Batch) -> Result<()> {
        self.ahead = None;
        self.list.group([batch.layout()].into_iter(), false)?;
        if !self.list.is_direct || !batch.is_current(pools) {
            return Ok(());
        }
        let (view, extent) = (batch.view(call)?, self.list.extent);
        let keys = (view.segments(), extent, batch.rows(call, pools)?.ptr().cast());
        // SAFETY: the stream may read the batch's slots and rows, and the extent is that of its layout.
        unsafe { self.sorter.sort_segments(call, keys, row_bits(call, pools))? };
        self.ahead = Some(SortedRows::new(pools, batch, extent));
        Ok(())
    }

    /// Must come before a replay, whose recorded pushes use the same scratch.
    pub fn forget_sort(&mut self) {
        self.ahead = None;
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
        self.list.plan(call, pools, pulls, method == Merge::Atomic)?;
        let (extent, len) = (self.list.extent, self.list.extent.total as usize);
        // Scratch that grows loses its contents.
        self.ahead.take_if(|ahead| ahead.extent != extent);
        let pieces = self.section_room() * sections(extent) as usize;
        self.pieces.reserve(
            call,
            pieces,
            if method == Merge::Deterministic { self.list.quads } else { 0 },
        )?;
        self.counters.reserve(call, counter_words(extent))?;
        if method == Merge::Deterministic {
            return self.sorter.reserve(call, extent, row_bits(call, pools));
        }
        self.sums.reserve(call, self.sum_len())?;
        self.leaders.reserve(call, len)?;
        self.firsts.reserve(call, len)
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
        beside_moves(rows, |rows| self.update(call, rows, pulls, batch_size))
    }

    fn update(
        &mut self,
        call: &Call,
        rows: &mut KeyedRows,
        pulls: &mut [Gradients],
        batch_size: f32,
    ) -> Result<()> {
        // A sort counts positions, each of which must then stand for one occurrence.
        let mut sort_counts =
            rows.pools().format().tracks_usage() && self.method == Merge::Deterministic;
        for pull in pulls.iter() {
            sort_counts = sort_counts && pull.batch.repeats(call)?.is_none();
        }
        if !sort_counts {
            pulls.iter().try_for_each(|pull| touch(call, rows, pull.batch, Use::Pushed))?;
        }
        let (table, action) = (rows.write(call)?, (Action::Update, batch_size));
        // SAFETY: the stream may write the table, whose accessor has shaped its pools. The sort
        // counts only if there is one and the rows have a usage.
        unsafe { self.run(call, (table, rows.pools()), pulls, action, sort_counts) }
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
    /// If the sort counts uses, the merge must be deterministic and the rows must have a usage.
    unsafe fn run(
        &mut self,
        call: &Call,
        (table, pools): (TableView, &Pools),
        pulls: &mut [Gradients],
        action: (Action, f32),
        sort_counts: bool,
    ) -> Result<()> {
        let (mut entries, groups) = self.list.build(call, pools, pulls, self.slot_count)?;
        let (stream, extent) = (call.stream(), self.list.extent);
        let is_sorted = self.ahead.take().is_some_and(|ahead| {
            self.list.is_direct && ahead == SortedRows::new(pools, pulls[0].batch, extent)
        });
        // SAFETY: the entries and their groups were listed on this stream, as the extent says.
        let sorted = unsafe {
            match self.method {
                Merge::Deterministic => {
                    let keys = (groups.segments(), extent, entries.rows.cast());
                    let sorted = match is_sorted {
                        true => self.sorter.latest(call, extent)?,
                        false => self.sorter.sort_segments(call, keys, row_bits(call, pools))?,
                    };
                    Pairs { keys: sorted.keys.ptr(), origins: sorted.origins.ptr() }
                }
                _ => self.keep_leaders(call, table, (&mut entries, groups))?,
            }
        };
        let (rows, chunks, rounds) = (sorted.keys.cast(), extent.tiles(CHUNK), rounds(extent));
        let (room, clocks) = (self.section_room() as u32, pools.running_clocks());
        let (pieces, sections) =
            self.counters.start(call, counter_words(extent), |mut zeros, stale| {
                let pieces = self.pieces.view(call, zeros.take(COUNT_WORDS).ptr())?;
                let sections = Sections { lens: zeros.ptr(), count: sections(extent), room };
                let list = ListRuns {
                    table,
                    groups,
                    rows,
                    pieces,
                    sections,
                    stale,
                    betas: self.betas,
                    clocks: clocks as u32,
                    chunks,
                    rounds,
                };
                // SAFETY: the stream may write the table. A sort by all their bits, or else keeping one of
                // each, has made equal rows adjacent. The list is empty, with room for these rounds.
                unsafe { stream.launch(list, clocks.max(32 * chunks.max(1) as usize)) }
                    .map(|()| (pieces, sections))
            })?;
        let shapes = (0..pools.count()).map(|pool| merged_words(pools.shape(pool)));
        let (merged_words, is_small) = (shapes.max().unwrap_or(0), self.list.is_small);
        // SAFETY: the pieces are listed above, and our caller vouches for the table and its usage.
        unsafe {
            let apply =
                Apply { table, entries, sorted, pieces, sections, merged_words, accessor: () };
            let push = ListedPush { apply, is_small, is_per_space: pools.is_per_space() };
            push.finish(stream, pools.format().accessor, action)?;
            let (repeats, kind) = (Ptr::NULL, Use::Applied);
            let touch = Touch { table, batch: groups, rows, repeats, kind, is_sorted: true };
            stream.launch(touch, if sort_counts { (groups.tiles * TILE) as usize } else { 0 })
        }
    }

    /// Stands in for the sort: leaves each row with its first entry. An atomic merge adds the others'
    /// gradients to that one's.
    ///
    /// # Safety
    /// The entries must be those of the prepared push, in these groups, listed on the call's stream.
    unsafe fn keep_leaders(
        &mut self,
        call: &Call,
        table: TableView,
        (entries, groups): (&mut Entries, Batch),
    ) -> Result<Pairs> {
        let (len, sum_len, threads) =
            (groups.len as usize, self.sum_len(), (groups.tiles * TILE) as usize);
        let mut sums = self.sums.span_mut(call, sum_len)?;
        call.fill(sums.reborrow(), 0)?;
        let sums = if self.method == Merge::Atomic { sums.ptr() } else { Ptr::NULL };
        let (leaders, rows) =
            (self.firsts.vacant(call, len)?, self.leaders.span_mut(call, len)?.ptr());
        // SAFETY: the set is vacant, the sums are zeros in the groups' layout, and there is room in
        // both, and in the rows, for every entry.
        unsafe {
            call.stream().launch(
                Elect { batch: groups, rows: entries.rows, keys: Ptr::NULL, leaders },
                threads,
            )?;
            call.stream().launch(
                KeepLeaders { table, groups, entries: *entries, leaders, rows, sums },
                threads,
            )?;
        }
        if !sums.is_null() {
            entries.gradients = sums.into();
        }
        Ok(Pairs { keys: rows.cast(), origins: Ptr::NULL })
    }

    /// The pieces that each section of the planned push's list has room for.
    fn section_room(&self) -> usize {
        let EntryList { extent, team_shift, .. } = self.list;
        let each = extent.tiles(CHUNK).div_ceil(sections(extent));
        ListRuns::most_pieces(each, (extent.total, extent.longest), team_shift, rounds(extent))
    }

    /// The elements of the sums of the planned push.
    fn sum_len(&self) -> usize {
        if self.method == Merge::Atomic { 4 * self.list.quads } else { 0 }
    }

    pub fn bytes(&self) -> usize {
        let unsorted = self.sums.bytes() + self.firsts.bytes() + self.leaders.bytes();
        self.list.bytes() + self.sorter.bytes() + self.pieces.bytes() + unsorted
    }
}

/// The sections of the list of pieces. The gradients of a small push fit the cache in any order.
fn sections(extent: Extent) -> u32 {
    (extent.total >> 14).clamp(1, MOST_SECTIONS)
}

fn counter_words(extent: Extent) -> usize {
    COUNT_WORDS + (sections(extent) * SECTION_WORDS) as usize
}

/// A small push has small pieces, so that they fill a GPU.
fn rounds(extent: Extent) -> u32 {
    (extent.total >> 12).clamp(1, 8)
}

/// The bits that tell rows apart. The markers for "no row" are the two largest numbers of any width,
/// and a replay may come after any growth.
fn row_bits(call: &Call, pools: &Pools) -> u32 {
    let largest = (0..pools.count()).map(|pool| pools.row_numbers(pool) + 1).max().unwrap_or(1);
    if call.stream().is_capturing() { 32 } else { largest.ilog2() + 1 }
}
