//! Readies edges and dense rows for [pooling](crate::embedding::pooling).
//!
//! The edges of one node are a bag. The end that they share is their *owner*, and the rows to add up
//! are those of their *other* ends.

use crate::embedding::row::{Numbers, Row};
use crate::fault::{FaultKind, Faults};
use crate::{Kernel, Ptr, Warp, entry};

/// Makes bags of edges that are ordered by owner. Whatever the edges hold, the bags tile them and
/// every row is either real or missing.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct GroupEdges {
    /// `len` sorted owners. One that is out of range may lie anywhere.
    pub owners: Ptr<u32>,
    /// `len` other ends.
    pub others: Ptr<u32>,
    /// For each owner the place of its other end, which is also the position of its faults.
    pub origins: Ptr<u32>,
    /// Receives where the edges of each owner start, and `len`.
    pub offsets: Ptr<u32>,
    /// Receives each edge's other end.
    pub rows: Ptr<Row>,
    /// Null, or receives a copy of the owners.
    pub kept_owners: Ptr<u32>,
    /// Null, or receives for each edge one over the number of edges that its other end has.
    pub shares: Ptr<f32>,
    /// With `shares`, the offsets of the same edges when they are grouped by their other ends.
    pub other_offsets: Ptr<u32>,
    /// The log, or null.
    pub faults: Faults,
    /// The number of edges.
    pub len: u32,
    /// What the owners should be below.
    pub owner_count: u32,
    /// What the other ends should be below.
    pub other_count: u32,
}

impl Kernel for GroupEdges {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: the host's wrapper sizes each array as its field says, the origins are below `len`,
        // and only a real row is looked for in `other_offsets`.
        unsafe {
            for owner in warp.items(self.owner_count + 1) {
                // A binary search never ends earlier for a larger owner, even in a list that is out of order.
                let start = self.owners.partition_point(self.len, |own| own.get() < owner);
                self.offsets.write(owner, if owner < self.owner_count { start } else { self.len });
            }
            for at in warp.items(self.len) {
                let origin = self.origins.read(at);
                let (owner, other) = (self.owners.read(at), self.others.read(origin));
                let is_real = owner < self.owner_count && other < self.other_count;
                if !is_real {
                    super::report(self.faults, FaultKind::IdOutOfRange, origin);
                }
                self.rows.write(at, if is_real { Row(other) } else { Row::MISSING });
                if !self.kept_owners.is_null() {
                    self.kept_owners.write(at, owner);
                }
                if !self.shares.is_null() {
                    let start = |node: u32| self.other_offsets.read(node);
                    let edges = if is_real { start(other + 1) - start(other) } else { 0 };
                    self.shares.write(at, 1.0 / edges.max(1) as f32);
                }
            }
        }
    }
}

/// Copies the first columns of a matrix to one whose rows have another length.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyColumns {
    /// `rows` rows, `from_stride` numbers apart.
    pub from: Numbers,
    /// Receives them, `to_stride` numbers apart.
    pub to: Numbers,
    /// At least `columns`.
    pub from_stride: u32,
    /// At least `columns`.
    pub to_stride: u32,
    /// The number of rows.
    pub rows: u32,
    /// The columns to copy.
    pub columns: u32,
}

impl Kernel for CopyColumns {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for row in warp.tasks(self.rows) {
            let from = self.from.skip(u64::from(row) * u64::from(self.from_stride));
            let to = self.to.skip(u64::from(row) * u64::from(self.to_stride));
            for column in crate::Steps::new(warp.lane(), self.columns, W::LANES) {
                // SAFETY: both matrices have this row and column, and one lane writes it.
                unsafe { to.set(column, from.get(column)) }
            }
        }
    }
}

entry!(aggregate: graph_group_edges => GroupEdges, graph_copy_columns => CopyColumns);
