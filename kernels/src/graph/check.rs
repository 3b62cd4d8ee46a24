//! Checks of a caller's ids and counts.

use super::column::Column;
use crate::fault::{FaultKind, Faults};
use crate::{Kernel, Ptr, Warp, entry};

/// Reports the ids from `limit` on, and those that differ from `expected` if that is given.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CheckIds {
    /// `len` ids.
    pub ids: Column,
    /// `len` ids, or none.
    pub expected: Column,
    /// The log.
    pub faults: Faults,
    /// The first id that is out of range.
    pub limit: u64,
    /// The number of ids.
    pub len: u32,
}

impl Kernel for CheckIds {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for at in warp.items(self.len) {
            // SAFETY: `at < len`.
            unsafe {
                let id = self.ids.read(at);
                if id >= self.limit {
                    self.faults.record(FaultKind::IdOutOfRange, at);
                } else if self.expected.is_given() && id != self.expected.read(at) {
                    self.faults.record(FaultKind::MisplacedNode, at);
                }
            }
        }
    }
}

/// Repeats each row's number as often as its count says, and checks the counts.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Repeat {
    /// The `rows + 1` wrapping prefix sums of the `i32` counts.
    pub starts: Ptr<u32>,
    /// Receives `len` row numbers.
    pub to: Column,
    /// The log.
    pub faults: Faults,
    /// The number of counts.
    pub rows: u32,
    /// What the counts must add up to.
    pub len: u32,
}

impl Kernel for Repeat {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let ends = self.starts.at(1u32);
        // SAFETY: the search stays within `starts` whatever it holds.
        unsafe {
            for row in warp.items(self.rows) {
                let (start, end) = (self.starts.read(row), ends.read(row));
                let short = row + 1 == self.rows && end != self.len;
                if start <= self.len && (end < start || end > self.len || short) {
                    self.faults.record(FaultKind::BadCount, row);
                }
            }
            for at in warp.items(self.len) {
                self.to.write(at, ends.partition_point(self.rows, |end| end.get() <= at).into());
            }
        }
    }
}

entry!(relabel: graph_check_ids => CheckIds, graph_repeat => Repeat);
