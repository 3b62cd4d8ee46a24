//! Lists the nodes of a sample by shard: [`FindOwners`], a stable sort, and [`ListNodes`].

use super::owner;
use crate::graph::column::Column;
use crate::graph::rows::Rows;
use crate::sort::Pairs;
use crate::{Kernel, Ptr, Warp, entry};

/// Writes each row's shard, or `shards` past the last row. The first shard answers for unknown nodes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FindOwners {
    /// The nodes.
    pub rows: Rows,
    /// The id of each vertex.
    pub ids: Column,
    /// The number of vertices.
    pub vertices: u64,
    /// Receives `len` shards.
    pub owners: Ptr<u32>,
    /// At least the number of rows.
    pub len: u32,
    /// At least one.
    pub shards: u32,
}

impl Kernel for FindOwners {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for row in warp.items(self.len) {
            // SAFETY: only rows and vertices that exist are read.
            unsafe {
                let shard = match (row < self.rows.count()).then(|| self.rows.vertex(row)) {
                    Some(vertex) if vertex < self.vertices => {
                        owner(0, self.ids.read(vertex), self.shards)
                    }
                    Some(_) => 0,
                    None => self.shards,
                };
                self.owners.write(row, shard);
            }
        }
    }
}

/// Lists the rows, shard after shard.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ListNodes {
    /// The launch that found the shards.
    pub found: FindOwners,
    /// The shards in ascending order, and their rows.
    pub sorted: Pairs,
    /// Receives the vertices.
    pub vertices: Ptr<u32>,
    /// Receives their positions, on which their draws depend.
    pub positions: Ptr<u32>,
    /// Receives their cut-offs, if they have any.
    pub cutoffs: Ptr<i64>,
    /// Receives each row's index in the list, at the place where the rows have its vertex.
    pub index: Ptr<u32>,
    /// Receives where each shard starts in the list, and its length.
    pub starts: Ptr<u32>,
}

impl Kernel for ListNodes {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let FindOwners { rows, len, shards, .. } = self.found;
        // SAFETY: every array but `starts` has `len` elements, and a row with a shard exists.
        unsafe {
            for shard in warp.items(shards + 1) {
                self.starts
                    .write(shard, self.sorted.keys.partition_point(len, |k| k.get() < shard));
            }
            for at in warp.items(len) {
                let (row, is_owned) =
                    (self.sorted.origins.read(at), self.sorted.keys.read(at) < shards);
                if is_owned {
                    self.index.write(rows.first.get() + row, at);
                    self.vertices.write(at, rows.vertex(row) as u32);
                    self.positions.write(at, rows.position(row));
                    if !rows.cutoffs.is_null() {
                        self.cutoffs.write(at, rows.cutoff(row));
                    }
                }
            }
        }
    }
}

entry!(route_nodes: cluster_find_owners => FindOwners, cluster_list_nodes => ListNodes);
