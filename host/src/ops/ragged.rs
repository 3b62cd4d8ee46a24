//! Rows of different lengths, which lie one after another and are found by their offsets.

use std::ops::Range;

use bytemuck::Pod;
use warpstore_kernels::graph::column::{Column, Pad};

use super::limits::{batch_len, matrix_len};
use crate::device::{Call, Span, SpanMut, map_tasks};
use crate::error::ensure_len;
use crate::{Buffer, Error, Result, Stream};

/// Rows on a device, whose offsets are valid.
pub struct RaggedRows<T> {
    offsets: Buffer<u64>,
    values: Buffer<T>,
    width: u32,
}

impl<T: Pod> RaggedRows<T> {
    pub fn new(stream: &Stream, rows: usize, offsets: &[u64], values: &[T]) -> Result<Self> {
        batch_len("the number of nodes", rows)?;
        let longest = check_offsets(offsets, rows, values.len())?;
        Ok(Self {
            width: batch_len("the number of a node's values", longest)?,
            offsets: Buffer::from_slice(stream, offsets)?,
            values: Buffer::from_slice(stream, values)?,
        })
    }

    /// The length of the longest row.
    pub fn width(&self) -> usize {
        self.width as usize
    }

    /// The offsets and the values.
    pub fn spans<'a>(&'a self, call: &'a Call) -> Result<(Span<'a, u64>, Span<'a, T>)> {
        Ok((self.offsets.span(call)?, self.values.span(call)?))
    }

    /// Copies the given rows into a matrix of `width` columns, filled up with zeros. A row that
    /// does not exist is empty.
    pub fn pad(&self, call: &Call, rows: Span<u32>, width: u32, mut to: SpanMut<T>) -> Result<()> {
        ensure_len("the output", to.len(), matrix_len(rows.len(), width)?)?;
        let (offsets, values) = self.spans(call)?;
        let kernel = Pad {
            offsets: Column::of(offsets.ptr()),
            values: Column::of(values.ptr()),
            rows: Column::of(rows.ptr()),
            to: Column::of(to.ptr()),
            stored: offsets.len() as u32 - 1,
            width,
            cells: to.len() as u32,
        };
        // SAFETY: `new` checked the offsets, and the matrix has a row for each of `rows`.
        unsafe { call.stream().launch(kernel, to.len()) }
    }
}

/// Fails unless `offsets` cuts `len` elements into `rows` consecutive rows. Returns the length of
/// the longest.
pub fn check_offsets(offsets: &[u64], rows: usize, len: usize) -> Result<usize> {
    ensure_len("the list of offsets", offsets.len(), rows + 1)?;
    const CHUNK: usize = 1 << 16;
    let longest_from = |start: usize| {
        (start..rows.min(start + CHUNK)).try_fold(0, |longest, at| {
            let fall = || format!("offset {} is below the one before it", at + 1);
            let row = offsets[at + 1].checked_sub(offsets[at]);
            row.map(|row| row.max(longest)).ok_or_else(|| Error::invalid("offsets", fall()))
        })
    };
    let (first, last, mut longest) = (offsets[0], offsets[rows], 0);
    for row in map_tasks((0..rows).step_by(CHUNK), longest_from) {
        longest = longest.max(row?);
    }
    if (first, last) != (0, len as u64) {
        let reason = format!("they run from {first} to {last}, but must run from 0 to {len}");
        return Err(Error::invalid("offsets", reason));
    }
    Ok(longest as usize)
}

/// The rows that have elements in `range`, each with those elements. The offsets are valid.
pub fn rows_in(
    offsets: &[u64],
    range: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let Range { start, end } = range;
    let first = offsets.partition_point(|&offset| offset as usize <= start) - 1;
    let rows = offsets[first..].windows(2).take_while(move |pair| (pair[0] as usize) < end);
    let parts = rows.map(move |pair| start.max(pair[0] as usize)..end.min(pair[1] as usize));
    (first..).zip(parts).filter(|(_, part)| !part.is_empty())
}

/// The valid offsets of consecutive groups of whole rows, for threads to share. A group has up to
/// `len` elements, or is one longer row.
pub fn row_groups(mut offsets: &[u64], len: usize) -> impl Iterator<Item = &[u64]> {
    std::iter::from_fn(move || {
        let rows = offsets.partition_point(|&end| end <= offsets[0] + len as u64).max(2) - 1;
        let group = offsets.get(..=rows)?;
        offsets = &offsets[rows..];
        Some(group)
    })
}

/// Splits off the first `len` elements.
pub fn cut<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    rest.split_off_mut(..len).expect("there are that many")
}

/// 0 and the running totals of `lengths`.
pub fn offsets_of(lengths: impl Iterator<Item = u64>) -> Vec<u64> {
    let totals = lengths.scan(0, |total, len| {
        *total += len;
        Some(*total)
    });
    std::iter::once(0).chain(totals).collect()
}
