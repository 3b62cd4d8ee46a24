//! Whole rows on the host.

use std::borrow::Cow;

use bytemuck::Pod;
use warpstore_kernels::embedding::row::Shape;

use crate::Result;
use crate::device::{for_each_task, sort_in_tasks, zeroed_vec};
use crate::error::ensure_len;
use crate::ops::rows::{Pools, RowFormat};

/// Whole rows of one key space, on the host. Each list is a row-major matrix with a row for each key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    /// The keys.
    pub keys: Vec<u64>,
    /// What a pull shows. Vectors that are stored in 16 bits are widened exactly.
    pub values: Vec<f32>,
    /// The state that each [`Optimizer`](super::Optimizer) describes. For `ctr`: the score since the last
    /// delta save, then the [state](super::CtrOptimizer) of the weight, then that of the vector.
    pub state: Vec<f32>,
    /// For `ctr`: the slot of the latest push (all ones before the first), the days without a
    /// push, and 1 if the vector exists. None for `plain`, unless it tracks usage: then the key's
    /// occurrences in pushes and the step of its latest use, each as a low and a high word. The top
    /// bit of the step is set if that use was a creation or an assignment after the step's push.
    pub tags: Vec<u32>,
}

/// The columns of each list in [`Rows`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowLayout {
    pub values: usize,
    pub state: usize,
    pub tags: usize,
}

impl RowLayout {
    pub fn of(format: RowFormat, dim: usize) -> Self {
        Self::of_shape(format, format.shape(dim))
    }

    pub fn of_space(pools: &Pools, space: usize) -> Self {
        Self::of_shape(pools.format(), pools.shape(pools.pool_of(space)))
    }

    fn of_shape(format: RowFormat, shape: Shape) -> Self {
        let tags = format.tag_words();
        Self { values: shape.width() as usize, state: shape.state_words as usize - tags, tags }
    }

    /// Only the values.
    pub fn without_state(self) -> Self {
        Self { state: 0, tags: 0, ..self }
    }

    /// The size of a row in [`Rows`], with its key.
    pub fn bytes(self) -> usize {
        8 + 4 * (self.values + self.state + self.tags)
    }
}

impl Rows {
    /// Appends row `at` of `from`.
    pub(crate) fn push(&mut self, from: &Rows, at: usize, layout: RowLayout) {
        self.keys.push(from.keys[at]);
        self.values.extend(&from.values[at * layout.values..][..layout.values]);
        self.state.extend(&from.state[at * layout.state..][..layout.state]);
        self.tags.extend(&from.tags[at * layout.tags..][..layout.tags]);
    }

    /// Puts the last row in place of row `at`.
    pub(crate) fn swap_remove(&mut self, at: usize, layout: RowLayout) {
        fn remove<T: Copy>(matrix: &mut Vec<T>, at: usize, columns: usize) {
            let last = matrix.len() - columns;
            matrix.copy_within(last.., at * columns);
            matrix.truncate(last);
        }
        self.keys.swap_remove(at);
        remove(&mut self.values, at, layout.values);
        remove(&mut self.state, at, layout.state);
        remove(&mut self.tags, at, layout.tags);
    }

    /// Each row's state followed by its tags, as the device holds them.
    pub(super) fn state_words(&self, layout: RowLayout) -> Result<Cow<'_, [u32]>> {
        let (len, state) = (self.keys.len(), bytemuck::cast_slice(&self.state));
        ensure_len("the state", state.len(), len * layout.state)?;
        ensure_len("the list of tags", self.tags.len(), len * layout.tags)?;
        if layout.tags == 0 {
            return Ok(Cow::Borrowed(state));
        }
        let mut words = Vec::with_capacity(state.len() + self.tags.len());
        for (row, tags) in self.tags.chunks(layout.tags).enumerate() {
            words.extend_from_slice(&state[row * layout.state..][..layout.state]);
            words.extend_from_slice(tags);
        }
        Ok(Cow::Owned(words))
    }

    /// Makes it `len` rows of arbitrary contents. Its memory is kept if that is enough.
    pub(super) fn reshape(&mut self, len: usize, layout: RowLayout) {
        fn reshape<T: Pod>(list: &mut Vec<T>, len: usize) {
            if list.capacity() < len {
                *list = zeroed_vec(len)
            } else {
                list.resize(len, T::zeroed())
            }
        }
        reshape(&mut self.keys, len);
        reshape(&mut self.values, len * layout.values);
        reshape(&mut self.state, len * layout.state);
        reshape(&mut self.tags, len * layout.tags);
    }

    /// Makes it the rows of some lists, in ascending order of key.
    pub(super) fn interleave(&mut self, lists: &[Rows], layout: RowLayout) {
        let places = |(list, rows): (usize, &Rows)| {
            Vec::from_iter(rows.keys.iter().enumerate().map(|(at, &key)| (key, list, at)))
        };
        let mut order = Vec::from_iter(lists.iter().enumerate().flat_map(places));
        sort_in_tasks(&mut order, |&place| place);
        self.reshape(order.len(), layout);
        gather(&mut self.keys, &order, |list| &lists[list].keys);
        gather(&mut self.values, &order, |list| &lists[list].values);
        gather(&mut self.state, &order, |list| &lists[list].state);
        gather(&mut self.tags, &order, |list| &lists[list].tags);
    }
}

/// Fills a matrix with the rows of others, which are given as (key, matrix, row).
fn gather<'a, T: Pod + Send + Sync>(
    matrix: &mut [T],
    order: &[(u64, usize, usize)],
    from: impl Fn(usize) -> &'a [T] + Sync,
) {
    const ROWS_IN_A_TASK: usize = 1 << 12;
    let Some(columns @ 1..) = matrix.len().checked_div(order.len()) else { return };
    let tasks = matrix.chunks_mut(ROWS_IN_A_TASK * columns).zip(order.chunks(ROWS_IN_A_TASK));
    for_each_task(tasks, |(rows, order)| {
        for (row, &(_, list, at)) in rows.chunks_mut(columns).zip(order) {
            row.copy_from_slice(&from(list)[at * columns..][..columns]);
        }
    });
}
