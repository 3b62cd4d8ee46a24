//! Judges whole rows, for saves and shrinks.
//!
//! A skip mask has a byte for each index slot. [`Collect`](super::transfer::Collect) passes
//! over the slots whose byte is set.

use super::accessor::{Accessor, Ctr};
use super::index::Entry;
use super::row::Row;
use super::table::{Space, TableView};
use crate::hash::splitmix64;
use crate::{Kernel, Ptr, Warp, entry};

/// A hash of a row's values, widened to `f32`, and perhaps its state. Checkpoints hold it, so it
/// must never change.
#[inline(always)]
unsafe fn fingerprint(table: &TableView, space: &Space, row: Row, with_state: bool) -> u64 {
    let term = |index: u32, word: u32| splitmix64(u64::from(index) << 32 | u64::from(word));
    let (shape, mut sum) = (space.shape, 0_u64);
    // SAFETY: the caller's row is real.
    unsafe {
        let arrays = table.arrays(space.pool);
        let (values, state) = (arrays.values(shape, row), arrays.state(shape, row).cast::<u32>());
        for column in 0..shape.width() {
            sum = sum.wrapping_add(term(column, shape.column(values, column).to_bits()));
        }
        for word in 0..if with_state { shape.state_words } else { 0 } {
            sum = sum.wrapping_add(term(shape.width() + word, state.read(word)));
        }
    }
    sum
}

/// Writes for each entry the hash by which a checkpoint knows whether its row has changed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Measure {
    /// The table.
    pub table: TableView,
    /// `len` current entries.
    pub entries: Ptr<Entry>,
    /// Receives `len` numbers.
    pub numbers: Ptr<u64>,
    /// The number of entries.
    pub len: u32,
    /// Whether the hashes cover the rows' state.
    pub with_state: bool,
}

impl Kernel for Measure {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: the host's wrapper gives `len` entries, each a stored row, and room for their
            // results.
            unsafe {
                let Entry { row, space, .. } = self.entries.read(at);
                let space = self.table.spaces.read(space);
                self.numbers.write(at, fingerprint(&self.table, &space, row, self.with_state));
            }
        }
    }
}

/// Skips each stored key if, and only if, its row has the given fingerprint.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Compare {
    /// The table.
    pub table: TableView,
    /// `len` keys.
    pub keys: Ptr<u64>,
    /// `len` fingerprints, or null if no row matches.
    pub fingerprints: Ptr<u64>,
    /// A byte for each index slot.
    pub skip_mask: Ptr<u8>,
    /// Receives 1 for each key that is stored, else 0.
    pub found: Ptr<u8>,
    /// The key space.
    pub space: u32,
    /// The number of keys.
    pub len: u32,
    /// Whether the fingerprints cover the rows' state.
    pub with_state: bool,
}

impl Kernel for Compare {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper sizes each array as its field says; a key that is found has a slot
        // and a row.
        unsafe {
            let space = self.table.spaces.read(self.space);
            for at in warp.items(self.len) {
                let (slot, row) = self.table.index().find(self.space, self.keys.read(at));
                self.found.write(at, row.exists().into());
                if row.exists() {
                    let matches = !self.fingerprints.is_null()
                        && self.fingerprints.read(at)
                            == fingerprint(&self.table, &space, row, self.with_state);
                    self.skip_mask.write(slot, matches.into());
                }
            }
        }
    }
}

/// What [`Age`] does to each row.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Action {
    /// Skips it unless it meets the thresholds.
    Select,
    /// Clears its delta score if it meets them.
    ClearDelta,
    /// Skips it if it would meet them after a decay.
    Spare,
    /// Decays its shows and clicks, unless it is frozen.
    Decay,
    /// Adds an unseen day, likewise.
    EndDay,
}

/// What a `ctr` row must have.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Thresholds {
    /// The lowest score.
    pub score: f32,
    /// The lowest score since the last delta save.
    pub delta_score: f32,
    /// The most days without a push.
    pub unseen_days: u32,
}

/// Visits every row of a `ctr` table.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Age {
    /// The table.
    pub table: TableView,
    /// A byte for each index slot, if the action skips rows.
    pub skip_mask: Ptr<u8>,
    /// The table's accessor.
    pub ctr: Ctr,
    /// The thresholds.
    pub thresholds: Thresholds,
    /// The factor of a shrink.
    pub decay: f32,
    /// The action.
    pub action: Action,
}

impl Kernel for Age {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: an occupied slot names a real row, which no other slot does.
        unsafe {
            let index = self.table.index();
            warp.for_each_long(
                index.len,
                #[inline(always)]
                |slot| {
                    let entry = index.entry(slot);
                    if entry.is_occupied() {
                        self.visit(slot, entry);
                    }
                },
            );
        }
    }
}

impl Age {
    #[inline(always)]
    unsafe fn visit(&self, slot: u64, entry: Entry) {
        // SAFETY: a `ctr` row begins with its counts, and its state with the delta score.
        unsafe {
            let Space { shape, pool, is_frozen, .. } = self.table.spaces.read(entry.space);
            let arrays = self.table.arrays(pool);
            let counts = arrays.values(shape, entry.row).cast::<[f32; 2]>();
            let delta_score = arrays.state(shape, entry.row);
            let tags = delta_score.at(shape.state_words - self.ctr.tag_words()).cast::<u32>();
            let days = tags.at(Ctr::UNSEEN_DAYS);
            let meets = |[show, click]: [f32; 2]| {
                self.ctr.score(show, click) >= self.thresholds.score
                    && delta_score.get() >= self.thresholds.delta_score
                    && days.get() <= self.thresholds.unseen_days
            };
            let decayed = |[show, click]: [f32; 2]| [show * self.decay, click * self.decay];
            match self.action {
                Action::Select => self.skip_mask.write(slot, (!meets(counts.get())).into()),
                Action::ClearDelta if meets(counts.get()) => delta_score.set(0.0),
                Action::ClearDelta => {}
                Action::Spare => self.skip_mask.write(slot, meets(decayed(counts.get())).into()),
                Action::Decay | Action::EndDay if is_frozen != 0 => {}
                Action::Decay => counts.set(decayed(counts.get())),
                Action::EndDay => days.set(days.get().saturating_add(1)),
            }
        }
    }
}

entry!(sweep: embedding_measure => Measure, embedding_compare => Compare, embedding_age => Age);
