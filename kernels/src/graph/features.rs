//! Copies the rows of a batch's nodes out of a matrix.

use bytemuck::Pod;

use super::NONE;
use super::dictionary::Dictionary;
use crate::{Kernel, Ptr, Steps, Warp, entry, unroll};

/// The units that a warp copies in one task, unless a single row has more.
const TASK_UNITS: u32 = 512;
/// The bits after the point in [`Tasks::inverse`]. They make it exact for the units of a task.
const POINT: u32 = 20;

/// What a lane copies at a time.
pub trait Unit: Pod + Send + Sync {
    /// Reads one in a single access.
    #[inline(always)]
    unsafe fn read(from: Ptr<Self>) -> Self {
        // SAFETY: the caller's unit is live and aligned.
        unsafe { from.get() }
    }

    /// Writes one without pushing the rows that other nodes share out of the cache.
    #[inline(always)]
    unsafe fn write(self, to: Ptr<Self>) {
        // SAFETY: the caller's unit is live and aligned.
        unsafe { to.once().set(self) }
    }
}

impl Unit for u8 {}
impl Unit for u16 {}
impl Unit for u32 {}
impl Unit for u64 {}

/// It must be aligned to its size.
impl Unit for [u32; 4] {
    #[inline(always)]
    unsafe fn read(from: Ptr<Self>) -> Self {
        // SAFETY: the caller's unit is live and aligned.
        unsafe { from.load16() }
    }

    #[inline(always)]
    unsafe fn write(self, to: Ptr<Self>) {
        // SAFETY: the caller's unit is live and aligned.
        unsafe { to.once().store16(self) }
    }
}

/// How the rows of a result are dealt to warps.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tasks {
    /// The rows of the result.
    len: u32,
    /// The units in each.
    width: u32,
    /// The rows of a task, from 1 to 32.
    rows: u32,
    /// The number of tasks.
    count: u32,
    /// Multiplying a unit's place in its task by this gives its row, without a division.
    inverse: u32,
}

impl Tasks {
    /// For `len` rows of `width` units. Both are below 2^30, and `width` is not zero.
    pub fn new(len: u32, width: u32) -> Self {
        let rows = (TASK_UNITS / width).clamp(1, 32);
        let inverse = if rows > 1 { (1_u32 << POINT).div_ceil(width) } else { 0 };
        Self { len, width, rows, count: len.div_ceil(rows), inverse }
    }

    /// The threads that give each task a warp.
    pub fn threads(self) -> usize {
        32 * self.count as usize
    }
}

/// Looks up each id and copies its row. The row of an unknown id, and the end of a row that is
/// wider in the result than in the matrix, are zeros.
///
/// A task's rows are one run of the result, so all lanes are busy whatever the width.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct GatherRows<U> {
    /// The ids that have a row.
    pub dictionary: Dictionary,
    /// `width` units for each vertex of the dictionary.
    pub matrix: Ptr<U>,
    /// An id for each row of the result.
    pub ids: Ptr<u64>,
    /// The result, whose size `tasks` gives.
    pub to: Ptr<U>,
    /// The units in a row of the matrix, which are no more than in one of the result.
    pub width: u32,
    /// The shape of the result.
    pub tasks: Tasks,
}

impl<U: Unit> GatherRows<U> {
    #[inline(always)]
    fn row(&self, vertex: u32) -> Ptr<U> {
        self.matrix.at(u64::from(vertex) * u64::from(self.width))
    }

    /// Copies `rows` rows with all lanes. Each of the first lanes has the `vertex` of one.
    #[inline(always)]
    unsafe fn copy_together<W: Warp>(&self, warp: W, vertex: u32, rows: u32, to: Ptr<U>) {
        let Tasks { width, inverse, .. } = self.tasks;
        let units = rows * width;
        for first in Steps::new(0, units, 8 * W::LANES) {
            let place = |i: usize| first + i as u32 * W::LANES + warp.lane();
            let mut values = [U::zeroed(); 8];
            unroll!(i < 8 => {
                let row = (place(i) * inverse) >> POINT;
                let (vertex, column) = (warp.shuffle(vertex, row), place(i) - row * width);
                if place(i) < units && vertex != NONE && column < self.width {
                    // SAFETY: the vertex has a row, and the column lies in it.
                    values[i] = unsafe { U::read(self.row(vertex).at(column)) };
                }
            });
            unroll!(i < 8 => {
                if place(i) < units {
                    // SAFETY: the place lies in the caller's rows.
                    unsafe { values[i].write(to.at(place(i))) };
                }
            });
        }
    }

    /// Copies one row on the CPU.
    #[inline(always)]
    unsafe fn copy_alone(&self, vertex: u32, to: Ptr<U>) {
        let copied = if vertex == NONE { 0 } else { self.width };
        // SAFETY: a vertex has a row, which is no wider than the caller's.
        unsafe {
            if copied > 0 {
                to.raw().copy_from_nonoverlapping(self.row(vertex).raw(), copied as usize);
            }
            to.at(copied).raw().write_bytes(0, (self.tasks.width - copied) as usize);
        }
    }
}

impl<U: Unit> Kernel for GatherRows<U>
where
    Self: crate::Entry,
{
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let Tasks { len, width, rows, count, .. } = self.tasks;
        let to = |row: u32| self.to.at(u64::from(row) * u64::from(width));
        for task in warp.tasks(count) {
            let (first, rows) = (task * rows, rows.min(len - task * rows));
            // SAFETY: the task's rows are rows of the result, each of which has an id.
            unsafe {
                let find = |row: u32| self.dictionary.find(self.ids.read(row));
                if W::LANES == 1 {
                    (first..first + rows).for_each(|row| self.copy_alone(find(row), to(row)));
                } else {
                    let vertex = if warp.lane() < rows { find(first + warp.lane()) } else { NONE };
                    self.copy_together(warp, vertex, rows, to(first));
                }
            }
        }
    }
}

entry!(features:
    graph_gather_1 => GatherRows<u8>,
    graph_gather_2 => GatherRows<u16>,
    graph_gather_4 => GatherRows<u32>,
    graph_gather_8 => GatherRows<u64>,
    graph_gather_16 => GatherRows<[u32; 4]>,
);
