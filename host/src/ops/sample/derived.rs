//! What the host works out from a type's edges, so that kernels need not read whole rows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use warpstore_kernels::graph::NONE;
use warpstore_kernels::hash::splitmix64;

use super::request::Digest;
use crate::device::{for_each_task, map_tasks};
use crate::ops::ragged::{cut, row_groups, rows_in};

/// The edges that one task works on.
const CHUNK: usize = 1 << 16;

/// Each row's running totals of its finite weights, scaled to end at about 2^62. A positive weight
/// adds at least 1.
pub fn running_totals(offsets: &[u64], weights: &[f32]) -> Vec<u64> {
    let mut sums = vec![0; weights.len()];
    for_each_row(offsets, &mut sums, |start, sums| {
        let weights = weights[start..][..sums.len()].iter().map(|&weight| f64::from(weight));
        let (scale, mut total) = ((1_u64 << 62) as f64 / weights.clone().sum::<f64>(), 0);
        for (sum, weight) in sums.iter_mut().zip(weights) {
            total += if weight > 0.0 { ((weight * scale) as u64).max(1) } else { 0 };
            *sum = total;
        }
    });
    sums
}

/// Leaves each row with its distinct neighbours in ascending order, filled up with [`NONE`].
pub fn sort_rows(offsets: &[u64], neighbors: &mut [u32]) {
    for_each_row(offsets, neighbors, |_, row| {
        row.sort_unstable();
        let mut distinct = 0;
        for at in 0..row.len() {
            if distinct == 0 || row[distinct - 1] != row[at] {
                row[distinct] = row[at];
                distinct += 1;
            }
        }
        row[distinct..].fill(NONE);
    });
}

/// Each sorted row's running totals of its neighbours' weights, of which `totals` are the running
/// totals. A neighbour beyond those weighs nothing.
pub fn neighbor_totals(offsets: &[u64], sorted: &[u32], totals: &[u64]) -> Vec<u64> {
    let before = |vertex: usize| vertex.checked_sub(1).map_or(0, |earlier| totals[earlier]);
    let weight = |vertex: usize| totals.get(vertex).map_or(0, |total| total - before(vertex));
    let mut sums = vec![0; sorted.len()];
    for_each_row(offsets, &mut sums, |start, sums| {
        let mut total = 0;
        for (sum, &vertex) in sums.iter_mut().zip(&sorted[start..]) {
            total += weight(vertex as usize);
            *sum = total;
        }
    });
    sums
}

/// How many edges lead to each of some vertices.
pub struct InDegrees(Vec<AtomicU64>);

impl InDegrees {
    /// Zeros for the vertices below `len`.
    pub fn new(len: usize) -> Self {
        Self(Vec::from_iter((0..len).map(|_| AtomicU64::new(0))))
    }

    pub fn count(&mut self, neighbors: &[u32]) {
        for_each_task(neighbors.chunks(CHUNK), |chunk| {
            let counters = chunk.iter().filter_map(|&vertex| self.0.get(vertex as usize));
            counters.for_each(|counter| _ = counter.fetch_add(1, Relaxed));
        });
    }

    pub fn into_vec(self) -> Vec<u64> {
        self.0.into_iter().map(AtomicU64::into_inner).collect()
    }
}

/// The digest of the edges as pairs of vertices.
pub fn digest(offsets: &[u64], neighbors: &[u32]) -> Digest {
    let of_chunk = |start: usize| {
        let mut sum = Digest::default();
        for (row, edges) in rows_in(offsets, start..neighbors.len().min(start + CHUNK)) {
            for edge in edges {
                let pair = (row as u64) << 32 | u64::from(neighbors[edge]);
                sum = sum.add(Digest([pair, pair.rotate_left(32)].map(splitmix64)));
            }
        }
        sum
    };
    let chunks = map_tasks((0..neighbors.len()).step_by(CHUNK), of_chunk);
    chunks.into_iter().fold(Digest::default(), Digest::add)
}

/// Gives `work` the start and the values of each row, in parallel.
fn for_each_row<T: Send>(
    offsets: &[u64],
    mut values: &mut [T],
    work: impl Fn(usize, &mut [T]) + Sync,
) {
    let len = |rows: &[u64]| (rows[rows.len() - 1] - rows[0]) as usize;
    let groups = row_groups(offsets, CHUNK).map(|rows| (rows, cut(&mut values, len(rows))));
    for_each_task(Vec::from_iter(groups).into_iter(), |(rows, mut values)| {
        rows.windows(2).for_each(|row| work(row[0] as usize, cut(&mut values, len(row))));
    });
}
