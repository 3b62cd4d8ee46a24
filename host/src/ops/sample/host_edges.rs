//! The checked edges of one type in host memory.

use std::ops::Range;

use bytemuck::Pod;
use warpstore_kernels::graph::adjacency::MAX_DEGREE;

use super::derived::digest;
use super::request::EdgeBounds;
use crate::device::map_tasks;
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::limits::batch_len;
use crate::ops::ragged::{check_offsets, offsets_of, rows_in};
use crate::ops::sequence::{Sequence, joined};
use crate::{Error, Result};

/// The edges that one task checks.
const CHUNK: usize = 1 << 16;

/// Checked edges in host memory.
#[derive(Clone)]
pub struct HostEdges {
    columns: EdgeColumns,
    targets: usize,
    bounds: EdgeBounds,
}

/// The arrays of one edge type. The offsets cut the others into a row for each vertex.
#[derive(Clone, Default)]
pub struct EdgeColumns {
    pub offsets: Vec<u64>,
    pub neighbors: Vec<u32>,
    pub weights: Option<Vec<f32>>,
    pub edge_ids: Option<Vec<u64>>,
    pub times: Option<Vec<i64>>,
}

impl EdgeColumns {
    /// The edges of a row.
    pub fn row(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// The same rows, of which only those that `keeps` accepts have their edges.
    pub fn only(&self, keeps: impl Fn(usize) -> bool + Sync) -> Self {
        self.with_rows(self.offsets.len() - 1, |row| keeps(row).then_some((self, row)))
    }

    /// Columns with the same kinds of array as these. Each of their `rows` is empty, or a copy of the
    /// row that `source` names in other such columns.
    pub fn with_rows<'a>(
        &self,
        rows: usize,
        source: impl Fn(usize) -> Option<(&'a Self, usize)> + Sync,
    ) -> Self {
        fn copy<'a, T: Pod + Send + Sync>(
            offsets: &[u64],
            source: &(impl Fn(usize) -> Option<(&'a EdgeColumns, usize)> + Sync),
            array: fn(&EdgeColumns) -> Option<&[T]>,
        ) -> Vec<T> {
            let values = |(from, row): (&'a EdgeColumns, usize)| Some(&array(from)?[from.row(row)]);
            joined(offsets, |row| source(row).and_then(values).unwrap_or_default()).to_vec()
        }
        let degree = |row| source(row).map_or(0, |(from, row)| from.row(row).len() as u64);
        let (offsets, source) = (offsets_of((0..rows).map(degree)), &source);
        Self {
            neighbors: copy(&offsets, source, |from| Some(&from.neighbors)),
            weights: self
                .weights
                .as_ref()
                .map(|_| copy(&offsets, source, |from| from.weights.as_deref())),
            edge_ids: self
                .edge_ids
                .as_ref()
                .map(|_| copy(&offsets, source, |from| from.edge_ids.as_deref())),
            times: self
                .times
                .as_ref()
                .map(|_| copy(&offsets, source, |from| from.times.as_deref())),
            offsets,
        }
    }
}

impl HostEdges {
    /// Fails unless there is a row for each of `vertices`, every neighbour is below `targets`, the
    /// weights are finite and not negative, and the times ascend within each row.
    pub fn new(vertices: usize, targets: usize, columns: EdgeColumns) -> Result<Self> {
        let EdgeColumns { offsets, neighbors, weights, edge_ids, times } = &columns;
        let (len, all_weights) = (neighbors.len(), weights.as_deref().unwrap_or_default());
        batch_len("the number of nodes", vertices)?;
        let limit = batch_len("the number of nodes", targets)?;
        let max_degree = check_offsets(offsets, vertices, len)?;
        ensure_at_most("a node's degree", max_degree, MAX_DEGREE as usize)?;
        ensure_len("the list of weights", weights.as_ref().map_or(len, Vec::len), len)?;
        ensure_len("the list of edge ids", edge_ids.as_ref().map_or(len, Vec::len), len)?;
        ensure_len("the list of times", times.as_ref().map_or(len, Vec::len), len)?;
        if !all(neighbors, |vertex| vertex < limit) {
            return Err(Error::invalid("neighbours", "one is not in the list of ids"));
        }
        let all_eligible = all(all_weights, |weight| weight > 0.0 && weight.is_finite());
        if !all_eligible && !all(all_weights, |weight| weight >= 0.0 && weight.is_finite()) {
            return Err(Error::invalid("weights", "one is negative or not finite"));
        }
        if !rows_ascend(offsets, times.as_deref().unwrap_or_default()) {
            return Err(Error::invalid("times", "those of one node do not ascend"));
        }
        let bounds = EdgeBounds {
            max_degree: max_degree as u32,
            max_edges: len as u64,
            has_weights: weights.is_some(),
            all_eligible,
            has_edge_ids: edge_ids.is_some(),
            has_times: times.is_some(),
            pairs: digest(offsets, neighbors),
        };
        Ok(Self { columns, targets, bounds })
    }

    pub fn bounds(&self) -> EdgeBounds {
        self.bounds
    }

    pub fn columns(&self) -> &EdgeColumns {
        &self.columns
    }

    /// The number of rows.
    pub fn vertices(&self) -> usize {
        self.columns.offsets.len() - 1
    }

    /// The number of vertices that the neighbours' type has.
    pub fn targets(&self) -> usize {
        self.targets
    }
}

/// Chunks without an early exit are checked with vector instructions.
fn all<T: Copy + Sync>(values: &[T], is_good: impl Fn(T) -> bool + Sync) -> bool {
    let all_good = |chunk: &[T]| chunk.iter().fold(true, |all, &own| all & is_good(own));
    !map_tasks(values.chunks(CHUNK), all_good).contains(&false)
}

fn rows_ascend(offsets: &[u64], times: &[i64]) -> bool {
    let ascend = |start: usize| {
        // Chunks overlap by one edge, so that every pair is compared.
        let edges = start..times.len().min(start + CHUNK + 1);
        rows_in(offsets, edges).all(|(_, edges)| times[edges].is_sorted())
    };
    !map_tasks((0..times.len()).step_by(CHUNK), ascend).contains(&false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_that_kernels_could_not_trust_are_refused() {
        let new = |offsets: [u64; 3], neighbor, weight| {
            let (offsets, neighbors) = (offsets.into(), vec![neighbor]);
            let weights = Some(vec![weight]);
            let columns = EdgeColumns { offsets, neighbors, weights, ..EdgeColumns::default() };
            let edges = HostEdges::new(2, 3, columns);
            edges.map(|edges| edges.bounds.all_eligible).map_err(|error| error.to_string())
        };
        assert_eq!([new([0, 1, 1], 2, 0.5), new([0, 0, 1], 0, 0.0)], [Ok(true), Ok(false)]);
        assert!(new([0, 2, 1], 1, 0.5).unwrap_err().contains("offset 2 is below"));
        assert!(new([0, 1, 1], 3, 0.5).unwrap_err().contains("not in the list of ids"));
        assert!(new([0, 1, 1], 1, f32::NAN).unwrap_err().contains("not finite"));
    }

    #[test]
    fn times_may_fall_only_where_a_row_starts() {
        let len = 2 * CHUNK;
        for fall in [1, CHUNK - 1, CHUNK, CHUNK + 1, len - 1] {
            let times = Vec::from_iter((0..len).map(|at| i64::from(at < fall)));
            let ascend = |cut: usize| rows_ascend(&[0, 0, cut as u64, len as u64], &times);
            assert_eq!([fall - 1, fall, fall + 1].map(ascend), [false, true, false]);
        }
    }
}
