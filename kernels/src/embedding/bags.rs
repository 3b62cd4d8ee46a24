//! How the positions of each slot divide into bags, and the check of their offsets.
//!
//! Each bag makes one *line* of its slot's output. In a sequence, each position is a bag.

use super::batch::{Batch, Mode, Slot};
use super::pieces::{Pieces, Work};
use super::row::quad;
use super::sum::TERMS;
use super::table::TableView;
use crate::fault::FaultKind;
use crate::memory::Stale;
use crate::{Kernel, Ptr, Steps, Warp, entry, field, unroll};

/// A bag of more keys is shared among warps. That does not change its sum.
pub const LONG: u32 = 4 * TERMS;

/// What [`CheckBags`] finds out about a slot. A later variant overrides an earlier one.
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
    fn is_valid(&self, line: u32, (start, end): (u32, u32)) -> bool {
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

/// Gives each slot its [`Verdict`], records a fault for each bad bag, and lists the pieces of the
/// [`LONG`] ones.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CheckBags {
    /// The table.
    pub table: TableView,
    /// The slots.
    pub batch: Batch,
    /// The bags, whose verdicts are zero.
    pub bags: Bags,
    /// Null, or receives a copy of the offsets of pooled slots.
    pub kept_offsets: Ptr<u32>,
    /// Receives the pieces. It is void if any slot is bad.
    pub pieces: Pieces,
    /// The verdicts and counts of an earlier batch.
    pub stale: Stale,
    /// The bags of each slot that is not left out.
    pub samples: u32,
    /// The bags of all slots.
    pub count: u32,
}

impl CheckBags {
    const CHUNK: u32 = 256;

    /// The number of tasks, each of which is a warp's.
    #[inline(always)]
    pub fn tasks(&self) -> u32 {
        self.count / self.samples.max(1) * self.samples.div_ceil(Self::CHUNK)
    }
}

impl Kernel for CheckBags {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (batch, chunks) = (self.batch, self.samples.div_ceil(Self::CHUNK).max(1));
        // SAFETY: the host's wrapper sizes each array as its field says. Verdicts, and an offset that
        // two slots share, are written atomically.
        unsafe {
            self.stale.clear(warp);
            for task in warp.tasks(self.tasks()) {
                let (first_bag, first) =
                    (task / chunks * self.samples, task % chunks * Self::CHUNK);
                let starts = |slot: u32| field!(batch.slots.at(slot), first_bag).get() <= first_bag;
                let index = warp.partition_point(batch.slot_count, starts) - 1;
                let slot = batch.slots.read(index);
                let bags = self.bags.judged(&slot, Verdict::Uneven);
                let (size, mut verdict) = (slot.bag_size, Verdict::Even as u32);
                let end =
                    if slot.mode.is_pooled() { self.samples.min(first + Self::CHUNK) } else { 0 };
                for base in Steps::new(first, end, 4 * W::LANES) {
                    let line = |k: usize| base + k as u32 * W::LANES + warp.lane();
                    let ranges = quad(|k| {
                        (
                            bags.start_of(line(k).min(end - 1)),
                            bags.start_of(line(k).min(end - 1) + 1),
                        )
                    });
                    let (mut bad, mut long) = (0, 0);
                    unroll!(k < 4 => {
                        let (start, stop) = ranges[k];
                        if line(k) < end {
                            self.keep(first_bag + line(k), start);
                            if line(k) + 1 == self.samples {
                                self.keep(first_bag + self.samples, stop);
                            }
                            let is_valid = bags.is_valid(line(k), ranges[k]);
                            verdict |= u32::from(stop.wrapping_sub(start) != size);
                            bad |= u32::from(!is_valid) << k;
                            long |= u32::from(is_valid & (stop.wrapping_sub(start) > LONG)) << k;
                        }
                    });
                    if !warp.any(bad | long != 0) {
                        continue;
                    }
                    for k in 0..4 {
                        let mut work = Work { start: 0, len: 0, is_one_sum: true, line: line(k) };
                        if bad >> k & 1 != 0 {
                            self.table.faults.record(FaultKind::BadOffset, first_bag + line(k));
                            verdict = Verdict::Bad as u32;
                        } else if long >> k & 1 != 0 {
                            work.start = bags.start_of(line(k));
                            work.len = bags.start_of(line(k) + 1) - work.start;
                        }
                        self.pieces.add(
                            warp,
                            self.pieces.whole(),
                            (index, self.table.spaces.read(slot.space).shape.width()),
                            work,
                        );
                    }
                }
                // A sequence has fewer lines than keys if the output has no room for all.
                if slot.mode == Mode::SEQUENCE && slot.lines < slot.len && first + warp.lane() == 0
                {
                    self.table.faults.record(FaultKind::BadOffset, first_bag);
                    verdict = Verdict::Bad as u32;
                }
                let (is_bad, is_uneven) =
                    (warp.any(verdict >= Verdict::Bad as u32), warp.any(verdict != 0));
                let verdict = if is_bad { Verdict::Bad as u32 } else { is_uneven.into() };
                if warp.lane() == 0 && is_uneven && self.bags.verdicts.at(index).load() < verdict {
                    self.bags.verdicts.at(index).fetch_max(verdict);
                    field!(self.pieces.counts, is_void).fetch_max(is_bad.into());
                }
            }
        }
    }
}

impl CheckBags {
    #[inline(always)]
    unsafe fn keep(&self, bag: u32, offset: u32) {
        if !self.kept_offsets.is_null() {
            // SAFETY: the copy is as long as the offsets.
            unsafe { self.kept_offsets.at(bag).store(offset) }
        }
    }
}

entry!(bags: embedding_check_bags => CheckBags);
