//! The parts of a graph that shards hold.

use rayon::prelude::*;

use super::graph::{HostGraph, HostNodes};
use crate::Result;
use crate::ops::sample::{HostEdges, InDegrees, NegativeNodes};

impl HostGraph {
    /// The nodes that an edge type's negative samples are drawn from.
    pub(crate) fn negative_nodes(&self, edge_type: usize) -> NegativeNodes {
        let own = &self.schema().edge_types()[edge_type];
        let len = self.node_sets()[own.neighbor_type].len;
        NegativeNodes { len, include_rows: own.node_type == own.neighbor_type }
    }

    /// How many edges of this type lead to each of those nodes.
    pub(crate) fn in_degrees(&self, edge_type: usize) -> Vec<u64> {
        let mut degrees = InDegrees::new(self.negative_nodes(edge_type).len);
        degrees.count(&self.edges()[edge_type].columns().neighbors);
        degrees.into_vec()
    }

    /// The id of each row of an edge type.
    pub(crate) fn row_ids(&self, edge_type: usize) -> &[u64] {
        self.node_sets()[self.schema().edge_types()[edge_type].node_type].dictionary.ids()
    }

    /// The edges of one type, of which only the nodes whose ids `keeps` accepts have theirs.
    pub(crate) fn edges_of_part(
        &self,
        edge_type: usize,
        keeps: impl Fn(u64) -> bool + Sync,
    ) -> Result<HostEdges> {
        let (all, ids) = (&self.edges()[edge_type], self.row_ids(edge_type));
        HostEdges::new(all.vertices(), all.targets(), all.columns().only(|row| keeps(ids[row])))
    }

    /// The same edges among other vertices, which have every id that these have.
    pub(crate) fn renumbered(&self, sets: Vec<HostNodes>) -> Result<Self> {
        let old = self.node_sets();
        let edges = self.schema().edge_types().iter().zip(self.edges()).map(|(own, edges)| {
            let (rows, targets) =
                (&sets[own.node_type].dictionary, &sets[own.neighbor_type].dictionary);
            let old_row = |row: usize| old[own.node_type].dictionary.find(rows.ids()[row]);
            let source = |row| old_row(row).map(|row| (edges.columns(), row as usize));
            let mut columns = edges.columns().with_rows(rows.ids().len(), source);
            let new_vertex = |&id| targets.find(id).expect("the new vertices have every id");
            let new: Vec<u32> =
                old[own.neighbor_type].dictionary.ids().par_iter().map(new_vertex).collect();
            columns.neighbors.par_iter_mut().for_each(|vertex| *vertex = new[*vertex as usize]);
            HostEdges::new(rows.ids().len(), targets.ids().len(), columns)
        });
        let edges = edges.collect::<Result<_>>()?;
        Ok(Self::from_parts(self.schema().clone(), sets, edges))
    }
}
