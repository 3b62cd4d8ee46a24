//! Checks the offsets of a batch's [bags](super::bags).

use super::bags::{Bags, LONG, Verdict};
use super::batch::Batch;
use super::edges::has_moved_edge;
use super::pieces::{Pieces, Work};
use super::row::quad;
use super::table::TableView;
use crate::fault::FaultKind;
use crate::memory::Stale;
use crate::{Kernel, Ptr, Steps, Warp, entry, field, unroll};

/// Gives each slot its [`Verdict`], records a fault for each bad bag, and lists the pieces of the
/// [`LONG`] ones. A sequence's bags add nothing up, so it is bad only if it has fewer lines than keys.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CheckBags {
    /// The table.
    pub table: TableView,
    /// The slots.
    pub batch: Batch,
    /// The bags, whose verdicts are zero.
    pub bags: Bags,
    /// Null, or receives a copy of the offsets.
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
        self.count / self.samples.max(1) * self.chunks()
    }

    /// The tasks of one slot.
    #[inline(always)]
    fn chunks(&self) -> u32 {
        self.samples.div_ceil(Self::CHUNK).max(1)
    }

    #[inline(always)]
    unsafe fn keep(&self, bag: u32, offset: u32) {
        if !self.kept_offsets.is_null() {
            // SAFETY: the copy is as long as the offsets.
            unsafe { self.kept_offsets.at(bag).store(offset) }
        }
    }
}

impl Kernel for CheckBags {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (batch, chunks) = (self.batch, self.chunks());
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
                let bags = self.bags.unchecked(&slot, self.samples);
                let (size, mut verdict) = (slot.bag_size, Verdict::Even as u32);
                let (end, is_pooled) =
                    (self.samples.min(first + Self::CHUNK), slot.mode.is_pooled());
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
                            long |= u32::from(is_pooled & is_valid & (stop.wrapping_sub(start) > LONG)) << k;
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
                if !is_pooled {
                    let is_cut = slot.lines < slot.len;
                    verdict = if is_cut { Verdict::Bad } else { Verdict::Even } as u32;
                    // A moved edge has been reported with its bag. Otherwise the output is too short.
                    if is_cut
                        && first + warp.lane() == 0
                        && !has_moved_edge(&slot, self.bags.offsets, first_bag + self.samples)
                    {
                        self.table.faults.record(FaultKind::BadOffset, first_bag);
                    }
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

entry!(bags: embedding_check_bags => CheckBags);
