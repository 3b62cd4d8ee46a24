//! How the positions of each slot divide into bags.
//!
//! Each bag makes one *line* of its slot's output. In a sequence, each position is a bag.

use super::batch::{Mode, Slot};
use super::row::quad;
use super::sum::TERMS;
use crate::{Ptr, Steps};

/// A bag of more keys is shared among warps. That does not change its sum.
pub const LONG: u32 = 4 * TERMS;

/// What the [check](super::check_bags) finds out about a slot. A later variant overrides an earlier one.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Verdict {
    /// Its bags have one size, so nothing needs to read their offsets.
    Even,
    /// They have several.
    Uneven,
    /// Some have bad offsets. The others may overlap, and need not cover the slot.
    Bad,
}

/// The bags of a batch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bags {
    /// A position for each bag and one more, unchecked. Null means that the pull was not pooled.
    pub offsets: Ptr<u32>,
    /// A [`Verdict`] for each slot.
    pub verdicts: Ptr<u32>,
    /// Null, or a weight for each position.
    pub weights: Ptr<f32>,
    /// Null, or a word for each bag. For a mean, the pooling writes one over the number of its keys.
    pub scales: Ptr<f32>,
    /// Null, or a word for each position. Unless its slot is even, the pooling writes its line.
    pub lines: Ptr<u32>,
    /// Leading columns that count events, and that no weight or mean scales.
    pub counters: u32,
}

/// The bags of one slot.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SlotBags {
    /// Null for a sequence.
    offsets: Ptr<u32>,
    weights: Ptr<f32>,
    /// Null unless the slot is averaged and a push follows.
    pub scales: Ptr<f32>,
    /// Null if the slot is even or no push follows.
    pub lines: Ptr<u32>,
    /// The verdict.
    pub verdict: Verdict,
    start: u32,
    len: u32,
    count: u32,
    /// That of every bag, if the slot is even.
    size: u64,
}

impl Bags {
    /// No bags, and so no weights.
    pub fn none(counters: u32) -> Self {
        let (words, numbers) = (Ptr::NULL, Ptr::NULL);
        Self {
            offsets: words,
            verdicts: words,
            weights: numbers,
            scales: numbers,
            lines: words,
            counters,
        }
    }

    /// The bags of slot number `index`, which have been checked.
    #[inline(always)]
    pub unsafe fn of_slot(&self, index: u32, slot: &Slot) -> SlotBags {
        // SAFETY: a pooled batch has a verdict for each slot.
        let word = if self.offsets.is_null() { 0 } else { unsafe { self.verdicts.read(index) } };
        let verdict = match word {
            0 => Verdict::Even,
            1 => Verdict::Uneven,
            _ => Verdict::Bad,
        };
        self.judged(slot, verdict)
    }

    /// The `samples` bags that the offsets give a slot, even if it is a sequence.
    #[inline(always)]
    pub(super) fn unchecked(&self, slot: &Slot, samples: u32) -> SlotBags {
        let offsets = self.offsets.at(slot.first_bag);
        SlotBags { offsets, count: samples, ..self.judged(slot, Verdict::Uneven) }
    }

    #[inline(always)]
    fn judged(&self, slot: &Slot, verdict: Verdict) -> SlotBags {
        let is_mean = slot.mode == Mode::MEAN && !self.scales.is_null();
        SlotBags {
            offsets: if slot.mode.is_pooled() {
                self.offsets.at(slot.first_bag)
            } else {
                Ptr::NULL
            },
            weights: self.weights,
            scales: if is_mean { self.scales.at(slot.first_bag) } else { Ptr::NULL },
            lines: if verdict == Verdict::Even { Ptr::NULL } else { self.lines },
            verdict,
            start: slot.start,
            len: slot.len,
            count: slot.lines,
            size: slot.bag_size.into(),
        }
    }
}

impl SlotBags {
    /// Whether the bags may differ in their size.
    #[inline(always)]
    pub fn has_several_sizes(&self) -> bool {
        self.verdict != Verdict::Even
    }

    /// Where bag `line` starts, unchecked. The line after the last gives the end.
    #[inline(always)]
    pub unsafe fn start_of(&self, line: u32) -> u32 {
        // SAFETY: there is an offset for each bag, and one more.
        if self.offsets.is_null() { self.start + line } else { unsafe { self.offsets.read(line) } }
    }

    /// Whether these offsets of a bag neither decrease, nor leave the slot, nor leave a gap at either
    /// end of the slot.
    #[inline(always)]
    pub(super) fn is_valid(&self, line: u32, (start, end): (u32, u32)) -> bool {
        let slot_end = self.start + self.len;
        let is_inside = (self.start <= start) & (start <= end) & (end <= slot_end);
        let is_flush =
            ((line > 0) | (start == self.start)) & ((line + 1 < self.count) | (end == slot_end));
        is_inside & (is_flush | self.offsets.is_null())
    }

    /// The positions of a bag, unless its offsets are bad.
    #[inline(always)]
    pub unsafe fn range(&self, line: u32) -> Option<(u32, u32)> {
        // SAFETY: the caller's bag exists.
        let range = unsafe { (self.start_of(line), self.start_of(line + 1)) };
        self.is_valid(line, range).then_some(range)
    }

    /// The valid bag that a position of a bad slot counts as part of. The binary search steps over a
    /// few bad bags wherever it meets them. It may miss a bag that lies out of order, and a position
    /// that it misses has no row in any bag.
    #[inline(always)]
    pub unsafe fn search(&self, position: u32) -> Option<u32> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low + (high - low) / 2;
            // SAFETY: the slot has `count` bags.
            let valid = |line: u32| Some((line, unsafe { self.range(line) }?));
            match Steps::new(middle, high.min(middle + 16), 1).find_map(valid) {
                Some((line, (_, end))) if end <= position => low = line + 1,
                Some((line, (start, _))) if start <= position => return Some(line),
                _ => high = middle,
            }
        }
        None
    }

    /// Whether a position belongs to no valid bag.
    #[inline(always)]
    pub unsafe fn leaves_out(&self, position: u32) -> bool {
        // SAFETY: our caller has the same obligation.
        self.verdict == Verdict::Bad && unsafe { self.search(position) }.is_none()
    }

    /// The lines of those of four pooled positions that `have` a real row. Their loads overlap.
    #[inline(always)]
    pub unsafe fn lines(&self, positions: [u32; 4], have: [bool; 4]) -> [u32; 4] {
        let skipped = quad(|k| positions[k].wrapping_sub(self.start));
        if !self.lines.is_null() {
            // SAFETY: the pooling has written the position's line.
            quad(|k| if have[k] { unsafe { self.lines.read(positions[k]) } } else { 0 })
        } else if self.offsets.is_null() || self.len == self.count {
            skipped
        } else {
            quad(|k| skipped[k] / (self.size as u32).max(1))
        }
    }

    /// Whether any [scale](Self::scale) may differ from one.
    #[inline(always)]
    pub fn is_scaled(&self) -> bool {
        !self.weights.is_null() || !self.scales.is_null()
    }

    /// What the pooling multiplied the row of a position in this line by.
    #[inline(always)]
    pub unsafe fn scale(&self, position: u32, line: u32) -> f32 {
        // SAFETY: the caller's position and line exist, and have been pooled.
        let read = |of: Ptr<f32>, at: u32| if of.is_null() { 1.0 } else { unsafe { of.read(at) } };
        read(self.weights, position) * read(self.scales, line)
    }
}
