//! Long lists on the host that need not be stored. Any thread can read any stretch of them.

use std::ops::Range;

use bytemuck::Pod;

use super::ragged::rows_in;
use crate::device::{for_each_task, zeroed_vec};

/// The values that are read at a time. They stay in the first-level cache.
pub const BLOCK: usize = 512;
/// The values that one task writes.
const CHUNK: usize = 1 << 16;

pub trait Sequence<T: Pod + Send>: Sync {
    fn len(&self) -> usize;

    /// Fills `block`, which has at most [`BLOCK`] places, with the values from `start` on.
    fn read(&self, start: usize, block: &mut [T]);

    /// Gives `each` the start and the values of the blocks of `range`, in order.
    fn for_each_block(&self, range: Range<usize>, mut each: impl FnMut(usize, &[T])) {
        let mut block = [T::zeroed(); BLOCK];
        for start in range.clone().step_by(BLOCK) {
            let block = &mut block[..BLOCK.min(range.end - start)];
            self.read(start, block);
            each(start, block);
        }
    }

    /// Writes all values, in parallel.
    fn write_to(&self, values: &mut [T]) {
        for_each_task(values.chunks_mut(CHUNK).enumerate(), |(chunk, values)| {
            let starts = (chunk * CHUNK..).step_by(BLOCK);
            values.chunks_mut(BLOCK).zip(starts).for_each(|(block, at)| self.read(at, block));
        });
    }

    fn to_vec(&self) -> Vec<T> {
        let mut values = zeroed_vec(self.len());
        self.write_to(&mut values);
        values
    }
}

/// A sequence of this length, which the function reads.
struct Reader<F>(usize, F);

impl<T: Pod + Send, F: Fn(usize, &mut [T]) + Sync> Sequence<T> for Reader<F> {
    fn len(&self) -> usize {
        self.0
    }

    fn read(&self, start: usize, block: &mut [T]) {
        self.1(start, block);
    }
}

pub fn stored<T: Pod + Send + Sync>(values: &[T]) -> impl Sequence<T> {
    Reader(values.len(), |start, block: &mut [T]| {
        block.copy_from_slice(&values[start..][..block.len()]);
    })
}

/// The same values. If `store` holds, they are read once and kept.
pub fn stored_if<T: Pod + Send + Sync>(store: bool, values: impl Sequence<T>) -> impl Sequence<T> {
    let kept = store.then(|| values.to_vec());
    Reader(values.len(), move |start, block: &mut [T]| match &kept {
        Some(kept) => stored(kept).read(start, block),
        None => values.read(start, block),
    })
}

/// `value(0)`, `value(1)` and so on.
pub fn generated<T: Pod + Send>(len: usize, value: impl Fn(usize) -> T + Sync) -> impl Sequence<T> {
    Reader(len, move |start, block: &mut [T]| {
        block.iter_mut().zip(start..).for_each(|(to, at)| *to = value(at));
    })
}

/// What `convert` makes of each block of `values`.
pub fn converted<T: Pod + Send, U: Pod + Send>(
    values: &impl Sequence<T>,
    convert: impl Fn(&[T], &mut [U]) + Sync,
) -> impl Sequence<U> {
    Reader(values.len(), move |start, block: &mut [U]| {
        values.for_each_block(start..start + block.len(), |_, values| convert(values, block));
    })
}

/// The rows that `offsets` describes, each of which is the start of `row(index)`.
pub fn joined<'a, T: Pod + Send>(
    offsets: &[u64],
    row: impl Fn(usize) -> &'a [T] + Sync,
) -> impl Sequence<T> {
    by_row(offsets, move |index, skipped, to: &mut [T]| {
        to.copy_from_slice(&row(index)[skipped..][..to.len()]);
    })
}

/// Each of `values`, as often as its row in `offsets` is long.
pub fn repeated<T: Pod + Send + Sync>(offsets: &[u64], values: &[T]) -> impl Sequence<T> {
    by_row(offsets, |index, _, to: &mut [T]| to.fill(values[index]))
}

/// `read` gets a row's index and a place in that row, and writes the values from there on.
fn by_row<T: Pod + Send>(
    offsets: &[u64],
    read: impl Fn(usize, usize, &mut [T]) + Sync,
) -> impl Sequence<T> {
    Reader(offsets.last().map_or(0, |&end| end as usize), move |start, block: &mut [T]| {
        for (index, range) in rows_in(offsets, start..start + block.len()) {
            let to = &mut block[range.start - start..range.end - start];
            read(index, range.start - offsets[index] as usize, to);
        }
    })
}
