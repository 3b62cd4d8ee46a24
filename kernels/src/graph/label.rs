//! Numbers items in the order of their first appearance.
//!
//! Each item has a cell, which ends up with the lowest position that the item has. [`Number`]
//! counts those first positions, and the other positions then copy their label from theirs.

use bytemuck::{Pod, Zeroable};

use super::column::{Column, Len};
use super::report;
use super::sum::{Sum, Terms};
use crate::fault::{FaultKind, Faults};
use crate::first::{FirstSet, VACANT};
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Warp, entry, unroll};

/// Set in a word that holds not a label but the position that has it.
const PENDING: u32 = 1 << 31;

/// A cell for each item. It holds `base + label` once the item has a label, and otherwise the
/// lowest `base + floor + position` offered to it.
///
/// Cells only ever fall, so a lower `base` makes them all as good as vacant without a fill.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Marks {
    /// The cells. Null if nothing is to be marked.
    pub cells: Ptr<u32>,
    /// What earlier calls left in the cells is above any value that this call offers.
    pub base: u32,
    /// More than any label that a cell is given.
    pub floor: u32,
    /// More than `floor` plus any position.
    pub span: u64,
    /// If given, a zero for each position, which is set unless the position is its item's first.
    /// That spares [`Number`] most cells, which pays when they are too many for the cache.
    pub repeats: Ptr<u8>,
}

impl Marks {
    /// Notes that the item with this cell occurs at `position`.
    #[inline(always)]
    pub unsafe fn offer(self, cell: u32, position: u32) {
        if self.cells.is_null() {
            return;
        }
        let (zero, own) = (self.base + self.floor, self.base + self.floor + position);
        // SAFETY: the caller's cell exists. One within this call's span holds a label, which is
        // below `own`, or an earlier offer of this round. Of two offers one loses, and only once.
        unsafe {
            if self.repeats.is_null() {
                self.cells.at(cell).fetch_min(own);
            } else {
                let other = self.cells.at(cell).fetch_min(own);
                if u64::from(other - self.base) < self.span {
                    self.repeats.write(other.max(own) - zero, 1);
                }
            }
        }
    }
}

/// Offers the positions whose cell lies in a window that fits the cache. A few such passes cost
/// less than one in which most offers go to memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OfferWindow {
    /// Each position's cell.
    pub cells: Ptr<u32>,
    /// The number of positions.
    pub len: Len,
    /// The cells.
    pub marks: Marks,
    /// The window's first cell.
    pub first: u32,
    /// The cells in the window.
    pub width: u32,
}

impl Kernel for OfferWindow {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: only positions below the length are read and offered.
        unsafe {
            let len = self.len.get();
            for tile in warp.tiles(len.div_ceil(4)) {
                let position = |i: usize| 4 * tile + i as u32 * W::LANES + warp.lane();
                let mut cells = [0; 4];
                unroll!(i < 4 => { cells[i] = self.cells.once().read(position(i).min(len - 1)); });
                unroll!(i < 4 => {
                    if position(i) < len && cells[i].wrapping_sub(self.first) < self.width {
                        self.marks.offer(cells[i], position(i));
                    }
                });
            }
        }
    }
}

/// Finds each id's cell in a hash set, and leaves the id's first position there.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Claim {
    /// `len` ids.
    pub ids: Column,
    /// A vacant set.
    pub set: FirstSet,
    /// Receives `len` cells.
    pub cells: Ptr<u32>,
    /// The status words of the sum that follows. Zeroing them here saves a launch.
    pub status: Ptr<u64>,
    /// The number of status words.
    pub status_len: u32,
    /// The number of ids.
    pub len: u32,
}

impl Kernel for Claim {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the set holds only positions below `len`.
        unsafe {
            warp.items(self.status_len).for_each(|at| self.status.write(at, 0));
            for at in warp.items(self.len) {
                let id = self.ids.read(at);
                let same = |other| self.ids.read(other) == id;
                self.cells.write(at, self.set.claim(splitmix64(id), at, same).0);
            }
        }
    }
}

/// As [`Claim`], where an id is the index of its own cell. With no `cells`, it vacates them again.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ClaimDirect {
    /// `len` ids. One that is out of range is taken as 0.
    pub ids: Column,
    /// An array that is not empty.
    pub set: FirstSet,
    /// Receives `len` cells.
    pub cells: Ptr<u32>,
    /// If given, the log for the ids that are out of range.
    pub faults: Faults,
    /// The position of the first id.
    pub start: u32,
    /// The number of ids.
    pub len: u32,
}

impl Kernel for ClaimDirect {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len` and `cell < set.len`.
            unsafe {
                let id = self.ids.read(at);
                let mut cell = id as u32;
                if id >= self.set.len.into() {
                    report(self.faults, FaultKind::IdOutOfRange, at);
                    cell = 0;
                }
                let (mark, position) = (self.set.cells.at(cell), self.start + at);
                if self.cells.is_null() {
                    mark.store(VACANT);
                    continue;
                }
                self.cells.write(at, cell);
                // Reading first spares a hot id's cell a queue of atomics.
                if position < mark.load() {
                    mark.fetch_min(position);
                }
            }
        }
    }
}

/// Gives each position that is its item's first the next label.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Number {
    /// Each position's cell, to which it has been offered. Becomes its label, or a reference to
    /// an earlier position for [`Resolve`] or [`Publish`].
    pub labels: Ptr<u32>,
    /// The number of positions.
    pub len: Len,
    /// The cells.
    pub marks: Marks,
    /// The labels given so far.
    pub before: Len,
    /// Receives the new number of labels.
    pub after: Ptr<u32>,
    /// If given, receives the cell of each new label.
    pub cells: Ptr<u32>,
    /// Whether the cells take their labels, for further positions to find.
    pub keeps: bool,
}

impl Terms for Number {
    const FLAGS: bool = true;
    type State = (u32, u32);

    #[inline(always)]
    unsafe fn count(&self) -> u32 {
        // SAFETY: the host's wrapper gives `len` a live counter, if any.
        unsafe { self.len.get() }
    }

    #[inline(always)]
    unsafe fn start(&self) -> u32 {
        // SAFETY: the host's wrapper gives `before` a live counter, which this launch does not write.
        unsafe { self.before.get() }
    }

    #[inline(always)]
    unsafe fn key(&self, at: u32) -> u64 {
        let repeats = self.marks.repeats;
        // SAFETY: the sum keeps `at` below the count, for which the host's wrapper sized both arrays.
        unsafe {
            let known_first = !repeats.is_null() && repeats.read(at) == 0;
            u64::from(known_first) << 32 | u64::from(self.labels.read(at))
        }
    }

    #[inline(always)]
    unsafe fn term(&self, at: u32, key: u64) -> (u32, (u32, u32)) {
        let (Marks { cells, base, floor, .. }, cell) = (self.marks, key as u32);
        let mut mark = base + floor + at;
        if key >> 32 == 0 {
            // SAFETY: the cell exists. It may be taking its label meanwhile; either value will do.
            mark = unsafe { cells.at(cell).load() };
        }
        ((mark - base == floor + at).into(), (cell, mark - base))
    }

    #[inline(always)]
    unsafe fn emit(&self, at: u32, label: u32, (cell, mark): (u32, u32)) {
        let Marks { cells, base, floor, .. } = self.marks;
        let is_first = mark == floor + at;
        let found = if mark < floor { mark } else { PENDING | (mark - floor) };
        // SAFETY: `at` is a position, and there is room for a label for each distinct cell.
        unsafe {
            self.labels.write(at, if is_first { label } else { found });
            if is_first && !self.cells.is_null() {
                self.cells.write(label, cell);
            }
            if is_first && self.keeps {
                // As good as a store, and measurably faster.
                cells.at(cell).fetch_min(base + label);
            }
        }
    }

    #[inline(always)]
    unsafe fn finish(&self, total: u32) {
        // SAFETY: the host's wrapper gives `after` a word, and the sum finishes once.
        unsafe { self.after.set(total) }
    }
}

/// Replaces the references that [`Number`] left by labels.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Resolve {
    /// `len` words.
    pub labels: Ptr<u32>,
    /// The number of positions.
    pub len: Len,
}

impl Resolve {
    /// Resolves one position. Returns its label if it had one already.
    #[inline(always)]
    pub unsafe fn at(&self, at: u32) -> Option<u32> {
        // SAFETY: a reference is to a first position, which nobody writes here.
        unsafe {
            let word = self.labels.read(at);
            if word >= PENDING {
                self.labels.write(at, self.labels.read(word - PENDING));
            }
            (word < PENDING).then_some(word)
        }
    }
}

impl Kernel for Resolve {
    const WAVES: u32 = 2;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: each position is below the length.
        unsafe { warp.items(self.len.get()).for_each(|at| _ = self.at(at)) }
    }
}

/// Writes the results of a [`Number`] that started with no labels, and checks them. It takes the
/// positions of one list.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Publish {
    /// A word for each position up to the list's end.
    pub labels: Ptr<u32>,
    /// `len` ids.
    pub ids: Column,
    /// Receives the label of each.
    pub index: Column,
    /// Receives each label's id.
    pub nodes: Column,
    /// The log for what follows.
    pub faults: Faults,
    /// The position of the first id.
    pub start: u32,
    /// The number of ids.
    pub len: u32,
    /// The leading positions whose ids must be distinct.
    pub distinct: u32,
    /// Whether every further id must be one of those.
    pub closed: bool,
    /// Whether the cells were the caller's, and so may not have been vacant. Then `start` is 0.
    pub may_be_dirty: bool,
}

impl Kernel for Publish {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            let position = self.start + at;
            // SAFETY: a reference is to an earlier position, and there is room for every label.
            unsafe {
                let (word, mut first) = (self.labels.read(position), position);
                if word < PENDING {
                    self.nodes.write(word, self.ids.read(at));
                    self.index.write(at, word.into());
                } else {
                    first = word - PENDING;
                    self.index.write(at, self.labels.read(first).into());
                }
                if self.may_be_dirty && self.ids.read(first) != self.ids.read(at) {
                    report(self.faults, FaultKind::DirtyBuffer, position);
                } else if position < self.distinct && first != position {
                    report(self.faults, FaultKind::DuplicateKey, position);
                } else if self.closed && first >= self.distinct {
                    report(self.faults, FaultKind::MissingNode, position - self.distinct);
                }
            }
        }
    }
}

entry!(label:
    graph_offer_window => OfferWindow,
    graph_claim => Claim,
    graph_number => Sum<Number>,
    graph_resolve => Resolve,
);
entry!(relabel: graph_claim_direct => ClaimDirect, graph_publish => Publish);
