//! Puts each vertex's edges in the order of their times.

use rayon::prelude::*;

use crate::device::for_each_task;
use crate::ops::ragged::{cut, row_groups};
use crate::ops::sample::EdgeColumns;

/// The edges of one task. A longer row is sorted by several threads.
const CHUNK: usize = 1 << 16;

/// The edges of consecutive rows.
struct Edges<'a> {
    times: &'a mut [i64],
    neighbors: &'a mut [u32],
    weights: Option<&'a mut [f32]>,
    edge_ids: Option<&'a mut [u64]>,
}

/// Edges of the same time keep their order. Without times, nothing changes.
pub fn sort_by_time(columns: &mut EdgeColumns) {
    let EdgeColumns { offsets, neighbors, weights, edge_ids, times: Some(times) } = columns else {
        return;
    };
    let (weights, edge_ids) = (weights.as_deref_mut(), edge_ids.as_deref_mut());
    let mut rest = Edges { times, neighbors, weights, edge_ids };
    let groups = row_groups(offsets, CHUNK);
    let tasks = Vec::from_iter(groups.map(|rows| (rows, rest.cut(rows[rows.len() - 1] - rows[0]))));
    for_each_task(tasks.into_iter(), |(offsets, mut rest)| {
        let mut order = Vec::new();
        offsets.windows(2).for_each(|pair| rest.cut(pair[1] - pair[0]).sort(&mut order));
    });
}

impl Edges<'_> {
    /// Takes the first `len` edges off.
    fn cut(&mut self, len: u64) -> Self {
        let len = len as usize;
        Self {
            times: cut(&mut self.times, len),
            neighbors: cut(&mut self.neighbors, len),
            weights: self.weights.as_mut().map(|weights| cut(weights, len)),
            edge_ids: self.edge_ids.as_mut().map(|edge_ids| cut(edge_ids, len)),
        }
    }

    /// Sorts one row. `order` is scratch.
    fn sort(self, order: &mut Vec<(i64, usize)>) {
        if self.times.is_sorted() {
            return;
        }
        if self.times.len() > CHUNK {
            self.times.par_iter().copied().zip(0..self.times.len()).collect_into_vec(order);
            order.par_sort_unstable();
        } else {
            order.clear();
            order.extend(self.times.iter().copied().zip(0..));
            order.sort_unstable();
        }
        reorder(self.times, order);
        reorder(self.neighbors, order);
        self.weights.into_iter().for_each(|weights| reorder(weights, order));
        self.edge_ids.into_iter().for_each(|edge_ids| reorder(edge_ids, order));
    }
}

fn reorder<T: Copy + Send + Sync>(values: &mut [T], order: &[(i64, usize)]) {
    let given = values.to_vec();
    for_each_task(values.chunks_mut(CHUNK).zip(order.chunks(CHUNK)), |(values, order)| {
        values.iter_mut().zip(order).for_each(|(value, &(_, from))| *value = given[from]);
    });
}
