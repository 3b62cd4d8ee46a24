//! Makes the next version of the table, while other launches read the current one.

use bytemuck::{Pod, Zeroable};

use super::sight::{DEAD, Sight, insert};
use crate::embedding::index::{Entry, Index};
use crate::embedding::quantized::Codes;
use crate::embedding::row::{Row, Shape};
use crate::slots::NO_SLOT;
use crate::{Kernel, Ptr, Warp, entry, field};

/// Writes rows to places that no reader knows of.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Encode {
    /// The columns of `len` rows.
    pub from: Ptr<f32>,
    /// The place of each.
    pub to: Ptr<Ptr<u8>>,
    /// Their shape.
    pub shape: Shape,
    /// How their vectors are kept.
    pub codes: Codes,
    /// The number of rows.
    pub len: u32,
}

impl Kernel for Encode {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            let from = self.from.at(u64::from(at) * u64::from(self.shape.width()));
            // SAFETY: the host's wrapper gives each row its columns and a place of its own.
            unsafe { self.codes.encode(self.shape, from, self.to.read(at)) }
        }
    }
}

/// What a [`Replace`] did for one key.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Outcome {
    /// The slots of its old entry and of its new one, or `NO_SLOT`.
    pub slots: [u64; 2],
    /// The row of its old entry, or [`Row::MISSING`].
    pub old_row: Row,
    /// One if its new entry took a vacant slot.
    pub was_vacant: u16,
    /// One if another position has the same key.
    pub is_repeated: u16,
}

/// The launches of a [`Replace`], in order. An erasure has only the first.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Phase {
    /// Hides the keys' entries.
    Hide,
    /// Adds their new ones.
    Insert,
    /// Looks for keys that now have two.
    Check,
}

/// One phase of giving keys other rows, or none, in the next version.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Replace {
    /// The index, which has room for the keys.
    pub index: Index,
    /// `len` keys.
    pub keys: Ptr<u64>,
    /// Their new rows, which the first phase does not read.
    pub rows: Ptr<Row>,
    /// Receives `len` outcomes.
    pub outcomes: Ptr<Outcome>,
    /// The key space.
    pub space: u32,
    /// The number of keys.
    pub len: u32,
    /// The next version.
    pub next: Sight,
    /// The phase.
    pub phase: Phase,
    /// Whether the index holds the current version too. Otherwise the change needs no [`Settle`].
    pub is_shared: bool,
}

impl Kernel for Replace {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { index, space, next, is_shared, .. } = *self;
        let (old_bits, new_bits) =
            if is_shared { (next.bit(), next.other().bit()) } else { (DEAD, 0) };
        for first in warp.tiles(self.len) {
            let at = first + warp.lane();
            let outcome = self.outcomes.at(at);
            // SAFETY: the host's wrapper sizes each array as its field says. Other launches use the
            // slots only atomically, and see no change in their own version.
            unsafe {
                let key = (at < self.len).then(|| self.keys.read(at));
                let sought = key.filter(|_| !matches!(self.phase, Phase::Insert));
                let (slot, row) = next.probe(warp, index, space, sought);
                let Some(key) = key else { continue };
                match self.phase {
                    Phase::Hide => {
                        if slot != NO_SLOT {
                            let tag = index.slots().slot(slot);
                            tag.store(tag.load() | old_bits);
                        }
                        outcome.set(Outcome {
                            slots: [slot, NO_SLOT],
                            old_row: row,
                            ..Outcome::zeroed()
                        });
                    }
                    Phase::Insert => {
                        let entry = Entry { row: self.rows.read(at), space, key };
                        let (slot, was_vacant) = insert(index, entry, new_bits);
                        outcome.cast::<u64>().write(1_u32, slot);
                        field!(outcome, was_vacant).set(was_vacant.into());
                    }
                    Phase::Check => {
                        field!(outcome, is_repeated).set((row != self.rows.read(at)).into())
                    }
                }
            }
        }
    }
}

/// Makes one version the same as the other in some slots. No launch may be reading the former.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Settle {
    /// The index.
    pub index: Index,
    /// `len` slots that are not vacant.
    pub slots: Ptr<u64>,
    /// Their number.
    pub len: u32,
    /// The version that stays.
    pub kept: Sight,
}

impl Kernel for Settle {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: the slots exist, and lanes that have the same one store the same word.
            unsafe {
                let slot = self.index.slots().slot(self.slots.read(at));
                let tag = slot.load();
                slot.store(if tag & self.kept.bit() == 0 { tag & !DEAD } else { tag | DEAD });
            }
        }
    }
}

/// Copies one version's entries in a range of slots to an index that nobody reads yet.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyIndex {
    /// The old index.
    pub from: Index,
    /// The new one, which has room.
    pub to: Index,
    /// The first slot.
    pub start: u64,
    /// The number of slots.
    pub len: u32,
    /// The version.
    pub sight: Sight,
}

impl Kernel for CopyIndex {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: the range lies in the old index, and the new one has room.
            unsafe {
                if let Some(entry) = self.sight.entry_at(self.from, self.start + u64::from(at)) {
                    insert(self.to, entry, 0);
                }
            }
        }
    }
}

// A load launches one of these, so no update has to wait for the driver's compiler.
entry!(serve:
    serving_encode => Encode,
    serving_replace => Replace,
    serving_settle => Settle,
    serving_copy_index => CopyIndex,
);
