//! Writes the positions of a sample.

use bytemuck::{Pod, Zeroable};

use super::column::Column;
use super::label::Marks;
use super::report;
use super::rows::HopPlan;
use crate::fault::FaultKind;
use crate::{Kernel, Ptr, Warp, entry};

/// Where sampled edges go. Each array has room for the plan's total.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sink {
    /// Receives each neighbour's entry in `ids`.
    pub neighbors: Column,
    /// The id of each vertex, or none to keep the vertices.
    pub ids: Column,
    /// If given, receives the position of each edge's row. A neighbour must then be a vertex.
    pub rows: Ptr<u32>,
    /// If given, receives the edge ids.
    pub edge_ids: Column,
    /// If given, receives the times.
    pub times: Ptr<i64>,
    /// If given, with `rows`, each neighbour is offered its position.
    pub marks: Marks,
}

impl Sink {
    /// Makes `edge`, which leads from `row` to `neighbor`, position `at` of the sample.
    #[inline(always)]
    pub unsafe fn put(&self, plan: &HopPlan, (at, row, edge): (u32, u32, u64), mut neighbor: u64) {
        // SAFETY: `at` is below the total, and a marked neighbour is a vertex. Vertex 0 exists,
        // since a row has an edge.
        unsafe {
            if !self.rows.is_null() && neighbor >= plan.adjacency.targets {
                report(plan.faults, FaultKind::IdOutOfRange, edge);
                neighbor = 0;
            }
            self.marks.offer(neighbor as u32, at);
            self.neighbors.write(at, self.ids.read(neighbor));
            if !self.rows.is_null() {
                self.rows.write(at, plan.rows.position(row));
            }
            if self.edge_ids.is_given() {
                self.edge_ids.write(at, plan.adjacency.edge_ids.read(edge));
            }
            if !self.times.is_null() {
                self.times.write(at, plan.adjacency.times.at(edge).get());
            }
        }
    }
}

/// Gives each position of a sample the value of its row.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Spread {
    /// A counted plan.
    pub plan: HopPlan,
    /// A value for each row.
    pub values: Column,
    /// Receives one for each position.
    pub to: Column,
}

impl Kernel for Spread {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: each position below the total has a row.
        unsafe {
            for at in warp.items(self.plan.total.get()) {
                self.to.write(at, self.values.read(self.plan.draw_at(at).0));
            }
        }
    }
}

entry!(negatives: graph_spread => Spread);
