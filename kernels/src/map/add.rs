//! Adds to entries that exist, or to the rows of a pool, in an order that no timing changes.
//!
//! [`FindRepeats`] labels each *repeat*, a position whose key has appeared before, with that key's
//! first position. A stable sort by label then lines up each key's repeats in their order.
//! [`SumRuns`] sums every full run of [`RUN`] of them, so that a hot key is shared among many lanes.
//! Only then do targets change: [`AddFirsts`] adds each key's first value, and [`AddRepeats`] its
//! runs and the values after them.

use core::ops::Range;

use super::Keys;
use super::choose::Choice;
use super::update::Targets;
use super::values::{Transfer, Unit};
use crate::{Kernel, Ptr, Team, Warp, entry};

/// How many repeats of a key are summed by themselves. The rounding of float sums depends on it.
pub const RUN: u32 = 256;

/// The type of each element of a value.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Number {
    /// A 32-bit integer, which wraps.
    Int32,
    /// A 64-bit integer, which wraps.
    Int64,
    /// An `f32`.
    F32,
    /// An `f64`.
    F64,
}

impl Number {
    /// Its size.
    #[inline(always)]
    pub fn unit(self) -> Unit {
        match self {
            Self::Int32 | Self::F32 => Unit::Bytes4,
            Self::Int64 | Self::F64 => Unit::Bytes8,
        }
    }

    /// The bits of an element.
    #[inline(always)]
    unsafe fn read(self, from: Ptr<u8>) -> u64 {
        // SAFETY: the caller passes the address of an element.
        unsafe {
            match self.unit() {
                Unit::Bytes4 => from.cast::<u32>().get().into(),
                _ => from.cast().get(),
            }
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: Ptr<u8>, bits: u64) {
        // SAFETY: the caller passes the address of an element that belongs to its lane.
        unsafe {
            match self.unit() {
                Unit::Bytes4 => to.cast().set(bits as u32),
                _ => to.cast().set(bits),
            }
        }
    }

    /// Machines differ in the NaN that a sum gives, so each is replaced by one NaN.
    #[inline(always)]
    fn add(self, a: u64, b: u64) -> u64 {
        match self {
            Self::Int32 | Self::Int64 => a.wrapping_add(b),
            Self::F32 => match f32::from_bits(a as u32) + f32::from_bits(b as u32) {
                sum if sum.is_nan() => f32::NAN.to_bits().into(),
                sum => sum.to_bits().into(),
            },
            Self::F64 => match f64::from_bits(a) + f64::from_bits(b) {
                sum if sum.is_nan() => f64::NAN.to_bits(),
                sum => sum.to_bits(),
            },
        }
    }
}

/// The values to add, one for each key.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Addends {
    /// The values.
    pub data: Ptr<u8>,
    /// Their size, in the unit of `number`.
    pub transfer: Transfer,
    /// The type of their elements.
    pub number: Number,
}

/// Labels each repeat with the first position of its key, and the other positions with the length
/// of the batch, which sorts them last.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FindRepeats {
    /// The first position of each key.
    pub firsts: Choice,
    /// Gets a label for each key.
    pub labels: Ptr<u32>,
    /// Is set to 1 if there is a repeat, and otherwise left as it is.
    pub any: Ptr<u32>,
}

impl Kernel for FindRepeats {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (firsts, mut any) = (self.firsts, false);
        // SAFETY: every position is in the batch, and the flag is stored atomically.
        unsafe {
            for position in warp.items(firsts.keys.len) {
                let is_first = firsts.is_chosen(position);
                let label = if is_first { firsts.keys.len } else { firsts.chosen_for(position) };
                self.labels.write(position, label);
                any |= !is_first;
            }
            if warp.any(any) && warp.lane() == 0 {
                self.any.store(1);
            }
        }
    }
}

/// Adds the value at the first position of each key, and reports the misses of all positions.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AddFirsts {
    /// Where the values go.
    pub targets: Targets,
    /// The batch.
    pub keys: Keys,
    /// The labels of [`FindRepeats`], by position.
    pub labels: Ptr<u32>,
    /// The values.
    pub addends: Addends,
}

impl Kernel for AddFirsts {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { targets, keys, labels, addends: Addends { data, transfer, number } } = *self;
        // SAFETY: only positions in the batch get a destination, and no two the same one.
        unsafe {
            for tile in warp.tiles(keys.len) {
                let (position, mut to) = (tile + warp.lane(), Ptr::NULL);
                if position < keys.len {
                    if targets.pool.is_null() {
                        targets.map.look_ahead::<W>(keys, position);
                    }
                    let target = targets.require(keys, position, transfer);
                    to = if labels.read(position) == keys.len { target } else { Ptr::NULL };
                }
                transfer.for_each_unit(warp, transfer.nth(data, position), to, |from, to| {
                    number.write(to, number.add(number.read(to), number.read(from)));
                });
            }
        }
    }
}

/// The positions of a batch, in the order of their labels.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Repeats {
    /// `len` sorted labels.
    pub labels: Ptr<u32>,
    /// The position that had each.
    pub positions: Ptr<u32>,
    /// The values, by position.
    pub addends: Addends,
    /// Room for a value for each multiple of [`RUN`] below `len`. A run covers exactly one such
    /// index, and has its sum there.
    pub sums: Ptr<u8>,
    /// The length of the batch.
    pub len: u32,
}

impl Repeats {
    /// Gives a team each multiple of `step` at which there is a repeat, with its label.
    #[inline(always)]
    unsafe fn for_each<W: Warp>(self, warp: W, step: u32, visit: impl Fn(Team<W>, u32, u32)) {
        let (team, count) = (warp.team(self.addends.transfer.team_shift), self.len.div_ceil(step));
        for task in warp.tasks(count.div_ceil(team.count().max(1))) {
            let index = (task * team.count() + team.index()) * step;
            // SAFETY: the index is in the batch.
            let label = if index < self.len { unsafe { self.labels.read(index) } } else { return };
            if label == self.len {
                return;
            }
            visit(team, index, label);
        }
    }

    /// Whether a whole run of this label starts at `index`, given that one repeat does.
    #[inline(always)]
    unsafe fn has_run(self, index: u32, label: u32) -> bool {
        // SAFETY: the run's end is in the batch.
        index + RUN <= self.len && unsafe { self.labels.read(index + RUN - 1) } == label
    }

    /// Visits the offset of each element of a value that belongs to this lane of its team.
    #[inline(always)]
    fn for_each_element(self, team: Team<impl Warp>, visit: impl Fn(u64)) {
        let Transfer { bytes, unit, .. } = self.addends.transfer;
        let mut offset = u64::from(team.lane()) * unit.bytes();
        while offset < bytes {
            visit(offset);
            offset += u64::from(team.size()) * unit.bytes();
        }
    }

    /// One element of the value at a sorted index.
    #[inline(always)]
    unsafe fn element(self, index: u32, offset: u64) -> u64 {
        let Addends { data, transfer, number } = self.addends;
        // SAFETY: the caller's index is in the batch, and its offset within a value.
        unsafe { number.read(transfer.nth(data, self.positions.read(index)).at(offset)) }
    }

    /// Adds that element of the values at `indices` to `sum`, one after another.
    #[inline(always)]
    unsafe fn add_elements(self, sum: u64, indices: Range<u32>, offset: u64) -> u64 {
        // SAFETY: the caller's indices are in the batch, and its offset within a value.
        let elements = indices.map(|index| unsafe { self.element(index, offset) });
        elements.fold(sum, |sum, element| self.addends.number.add(sum, element))
    }

    /// The sum of the run that starts at `index`.
    #[inline(always)]
    fn sum_of_run(self, index: u32) -> Ptr<u8> {
        self.addends.transfer.nth(self.sums, index.div_ceil(RUN))
    }
}

/// Sums each full run. A key's runs are counted from its first repeat, so its sum does not depend
/// on the other keys of the batch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SumRuns(pub Repeats);

impl Kernel for SumRuns {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let repeats = self.0;
        // SAFETY: a run lies within the batch, and only the team of the one multiple that it covers
        // writes its sum.
        unsafe {
            repeats.for_each(warp, RUN, |team, index, label| {
                let first = repeats.labels.partition_point(index, |other| other.get() < label);
                let start = index - (index - first) % RUN;
                if repeats.has_run(start, label) {
                    repeats.for_each_element(team, |offset| {
                        let sum = repeats.element(start, offset);
                        let sum = repeats.add_elements(sum, start + 1..start + RUN, offset);
                        repeats.addends.number.write(repeats.sum_of_run(start).at(offset), sum);
                    });
                }
            });
        }
    }
}

/// Adds each key's runs to its target, and then the repeats that are left.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AddRepeats {
    /// Where the values go.
    pub targets: Targets,
    /// The batch.
    pub keys: Keys,
    /// Its repeats, whose runs have been summed.
    pub repeats: Repeats,
}

impl Kernel for AddRepeats {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Self { targets, keys, repeats } = *self;
        let Addends { transfer, number, .. } = repeats.addends;
        // SAFETY: a label is a position of the batch, and the searches end within it. Only the team
        // of a key's first repeat writes its target, each lane its own elements.
        unsafe {
            repeats.for_each(warp, 1, |team, first, label| {
                if first > 0 && repeats.labels.read(first - 1) == label {
                    return;
                }
                let to = targets.find(keys.read(label), transfer);
                if to.is_null() {
                    return;
                }
                // Most keys have few repeats, and a short search stays in the cache.
                let rest = repeats.len - first;
                let most = if repeats.has_run(first, label) { rest } else { rest.min(RUN) };
                let count = repeats.labels.at(first).partition_point(most, |at| at.get() == label);
                repeats.for_each_element(team, |offset| {
                    let mut sum = number.read(to.at(offset));
                    for run in 0..count / RUN {
                        let run = repeats.sum_of_run(first + run * RUN);
                        sum = number.add(sum, number.read(run.at(offset)));
                    }
                    let left = first + count / RUN * RUN..first + count;
                    number.write(to.at(offset), repeats.add_elements(sum, left, offset));
                });
            });
        }
    }
}

entry!(map:
    map_find_repeats => FindRepeats,
    map_sum_runs => SumRuns,
    map_add_firsts => AddFirsts,
    map_add_repeats => AddRepeats,
);
