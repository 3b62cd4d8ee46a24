//! Sums the rows of each bag.

use super::batch::{Batch, Slot};
use super::row::{Numbers, Quad, Row, quad, team_shift};
use super::table::TableView;
use crate::fault::FaultKind;
use crate::{Kernel, Ptr, Steps, Warp, entry, field, unroll};

/// How the positions of each slot divide into bags.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bags {
    /// `slots * samples + 1` positions, unchecked. Null means that the pull was not pooled.
    pub offsets: Ptr<u32>,
    /// Null, or a weight for each position.
    pub weights: Ptr<f32>,
    /// Null for a sum. For a mean, one over the size of each bag, which the pooling writes.
    pub scales: Ptr<f32>,
    /// Bags in each slot.
    pub samples: u32,
    /// Leading columns that count events, and that no weight or mean scales.
    pub counters: u32,
}

impl Bags {
    /// The positions of a bag, unless its offsets decrease, leave the slot, or leave a gap at
    /// either end of the slot.
    #[inline(always)]
    unsafe fn range(&self, slot_index: u32, slot: &Slot, sample: u32) -> Option<(u32, u32)> {
        let bag = slot_index * self.samples + sample;
        // SAFETY: the caller's bag exists.
        let (start, end) = unsafe { (self.offsets.read(bag), self.offsets.read(bag + 1)) };
        let slot_end = slot.start + slot.len;
        let inside = slot.start <= start && start <= end && end <= slot_end;
        let flush =
            (sample > 0 || start == slot.start) && (sample + 1 < self.samples || end == slot_end);
        (inside && flush).then_some((start, end))
    }

    /// The sample whose valid bag holds `position`.
    #[inline(always)]
    pub unsafe fn sample_of(&self, slot_index: u32, slot: &Slot, position: u32) -> Option<u32> {
        let ends = self.offsets.at(slot_index * self.samples + 1);
        // SAFETY: the slot has `samples` bags.
        unsafe {
            // Bags of one size are common, and then the first guess is right.
            let mut sample = (((position - slot.start) as f32 + 0.5)
                * (self.samples as f32 / slot.len as f32)) as u32;
            if sample >= self.samples
                || ends.read(sample) <= position
                || self.offsets.read(slot_index * self.samples + sample) > position
            {
                sample = ends.partition_point(self.samples, |end| end.get() <= position);
            }
            let (start, end) = if sample < self.samples {
                self.range(slot_index, slot, sample)?
            } else {
                return None;
            };
            (start <= position && position < end).then_some(sample)
        }
    }
}

/// The bags in one pooling task of a slot with `keys` keys: one for each team of a 32-lane warp, or
/// more if they are so short that finding the task would cost more than summing them.
#[inline(always)]
pub fn bags_in_task(width: u32, keys: u32, samples: u32) -> u32 {
    let each = if keys / 4 <= samples { 8 } else { 1 };
    each * (32 >> team_shift(width, 4))
}

/// Writes one output row for each bag. A bag with bad offsets gives zeros and a fault.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PoolBags {
    /// The table.
    pub table: TableView,
    /// The slots.
    pub batch: Batch,
    /// The bags.
    pub bags: Bags,
    /// A row for each position.
    pub rows: Ptr<Row>,
    /// Receives the sums, laid out as the slots say.
    pub output: Numbers,
    /// The tasks of all slots.
    pub tasks: u32,
}

impl Kernel for PoolBags {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { table, batch, bags, .. } = *self;
        for task in warp.tasks(self.tasks) {
            // SAFETY: `range` admits only positions of the slot.
            unsafe {
                let starts = |slot: u32| field!(batch.slots.at(slot), first_task).get() <= task;
                let slot_index = warp.partition_point(batch.slot_count, starts) - 1;
                let slot = batch.slots.read(slot_index);
                let space = table.spaces.read(slot.space);
                let (shape, arrays) = (space.shape, table.arrays(space.pool));
                let team = warp.team(shape.team_shift());
                let size = bags_in_task(shape.width(), slot.len, bags.samples);
                let first = (task - slot.first_task) * size;
                let last = bags.samples.min(first + size);
                for sample in Steps::new(first + team.index(), last, team.count()) {
                    let bag = slot_index * bags.samples + sample;
                    let range = bags.range(slot_index, &slot, sample);
                    if range.is_none() && team.lane() == 0 {
                        table.faults.record(FaultKind::BadOffset, bag);
                    }
                    let (start, end) = range.unwrap_or((0, 0));
                    for at in Quad::share(team, shape.width()) {
                        let scaled = |i: usize, by: f32| {
                            if at.first + (i as u32) < bags.counters { 1.0 } else { by }
                        };
                        let (mut sum, mut size) = ([0.0; 4], 0);
                        for position in Steps::new(start, end, 4) {
                            let rows = quad(|k| {
                                if position + (k as u32) < end {
                                    self.rows.read(position + k as u32)
                                } else {
                                    Row::PADDING
                                }
                            });
                            let mut terms = [[0.0; 4]; 4];
                            unroll!(k < 4 => {
                                size += u32::from(rows[k] != Row::PADDING);
                                if rows[k].exists() {
                                    terms[k] = shape.columns(arrays.values(shape, rows[k]), at);
                                }
                            });
                            unroll!(k < 4 => {
                                if rows[k].exists() && !bags.weights.is_null() {
                                    let weight = bags.weights.read(position + k as u32);
                                    terms[k] = quad(|i| terms[k][i] * scaled(i, weight));
                                }
                            });
                            sum = quad(|i| {
                                sum[i] + ((terms[0][i] + terms[1][i]) + (terms[2][i] + terms[3][i]))
                            });
                        }
                        if !bags.scales.is_null() {
                            let scale = 1.0 / size.max(1) as f32;
                            sum = quad(|i| sum[i] * scaled(i, scale));
                            if at.first == 0 {
                                bags.scales.write(bag, scale);
                            }
                        }
                        self.output.skip(slot.offset_of(sample)).store(at, sum);
                    }
                }
            }
        }
    }
}

entry!(pool: embedding_pool => PoolBags);
