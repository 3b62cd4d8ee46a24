//! Whole rows on the host.

use std::borrow::Cow;

use crate::Result;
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
pub(crate) struct RowLayout {
    pub values: usize,
    pub state: usize,
    pub tags: usize,
}

impl RowLayout {
    pub fn of(format: RowFormat, dim: usize) -> Self {
        let (shape, tags) = (format.shape(dim), format.tag_words());
        Self { values: shape.width() as usize, state: shape.state_words as usize - tags, tags }
    }

    pub fn of_space(pools: &Pools, space: usize) -> Self {
        Self::of(pools.format(), pools.shape(pools.pool_of(space)).dim as usize)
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

    /// Appends state and tags that are given as by [`state_words`](Rows::state_words).
    pub(super) fn extend_state(&mut self, words: &[f32], layout: RowLayout) {
        for row in words.chunks((layout.state + layout.tags).max(1)) {
            self.state.extend(&row[..layout.state]);
            self.tags.extend(row[layout.state..].iter().map(|word| word.to_bits()));
        }
    }
}
