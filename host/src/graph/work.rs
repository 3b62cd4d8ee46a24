//! The temporary memory of one call, and the launches that several calls share.

use bytemuck::Pod;
use rayon::prelude::*;
use warpstore_kernels::first::FirstSet;
use warpstore_kernels::graph::sum::{Sum, Terms};
use warpstore_kernels::{Entry, Ptr};

use crate::error::ensure_at_most;
use crate::{Buffer, Input, MAX_BATCH, Result, Stream};

/// One fill of this many words serves the prefix sums of a typical call.
const ZERO_WORDS: usize = 8192;

/// Every pointer that it hands out is for its stream, and valid until it is dropped. It may be
/// dropped as soon as the kernels are queued.
pub struct Work<'a> {
    pub stream: &'a Stream,
    held: Vec<Buffer<u8>>,
    zeros: Ptr<u64>,
    zeros_left: usize,
}

impl<'a> Work<'a> {
    /// No graph operation can be captured: their sizes and their random state are the host's.
    pub fn new(stream: &'a Stream) -> Result<Self> {
        stream.refuse_capture("a graph operation")?;
        Ok(Self { stream, held: Vec::new(), zeros: Ptr::NULL, zeros_left: 0 })
    }

    /// `len` elements of arbitrary contents.
    pub fn temporary<T>(&mut self, len: usize) -> Result<Ptr<T>> {
        let (buffer, start) = output::<u8>(self.stream, len.saturating_mul(size_of::<T>()))?;
        self.held.push(buffer);
        Ok(start.cast())
    }

    /// The inputs, one after another.
    pub fn joined<T: Pod>(&mut self, parts: &[Input<'_, T>]) -> Result<Ptr<T>> {
        let start = self.temporary(parts.iter().map(Input::len).sum())?;
        // SAFETY: there is room for all the parts.
        unsafe { join(self.stream, parts, start)? };
        Ok(start)
    }

    /// `words` zeros.
    pub fn zeros(&mut self, words: usize) -> Result<Ptr<u64>> {
        if self.zeros_left < words {
            let len = words.max(ZERO_WORDS);
            let start = self.temporary(len)?;
            // SAFETY: just allocated with this length.
            unsafe { self.stream.fill(start, len, 0)? };
            (self.zeros, self.zeros_left) = (start, len);
        }
        self.zeros_left -= words;
        Ok(self.zeros.at(self.zeros_left))
    }

    /// A vacant set for up to `items` items, at most [`MAX_BATCH`].
    pub fn set(&mut self, items: usize) -> Result<FirstSet> {
        let len = set_cells(items);
        let cells = self.temporary(len)?;
        // SAFETY: just allocated with this length.
        unsafe { self.stream.fill(cells, len, 0xff)? };
        Ok(FirstSet { cells, len: len as u32 })
    }

    /// Runs a prefix sum of at most `bound` terms.
    ///
    /// # Safety
    /// The contract of `terms` must hold.
    pub unsafe fn sum<T: Terms>(&mut self, terms: T, bound: usize) -> Result<()>
    where
        Sum<T>: Entry,
    {
        let status = self.zeros(status_words::<T>(bound))?;
        // SAFETY: the caller's contract.
        unsafe { self.sum_with(Sum { terms, status }, bound) }
    }

    /// As [`sum`](Work::sum), with [`status_words`] zeros from the caller.
    ///
    /// # Safety
    /// The contract of `sum` must hold.
    pub unsafe fn sum_with<T: Terms>(&self, sum: Sum<T>, bound: usize) -> Result<()>
    where
        Sum<T>: Entry,
    {
        if self.stream.device().has_blocks() {
            // SAFETY: the caller's contract.
            return unsafe { self.stream.launch_blocks(sum, bound as u32 / T::TILE + 1) };
        }
        // SAFETY: the caller's contract.
        self.stream.run_on_host(move || unsafe { sum_on_host(&sum.terms) });
        Ok(())
    }

    /// Waits for one value.
    ///
    /// # Safety
    /// `from` must address a value and have been obtained on this stream.
    pub unsafe fn fetch<T: Pod>(&self, from: Ptr<T>) -> Result<T> {
        let mut value = [T::zeroed()];
        // SAFETY: the caller's contract.
        unsafe { self.stream.download(from, &mut value)? };
        Ok(value[0])
    }
}

/// The cells of a set for `items` items. Distinct items fill it to two thirds at most. A small
/// batch takes as long as its longest probe, so it gets more room.
pub fn set_cells(items: usize) -> usize {
    (items + items / 2).max((4 * items).min(1 << 21)) + 1
}

/// The status words of a prefix sum of at most `bound` terms.
pub fn status_words<T: Terms>(bound: usize) -> usize {
    bound / T::TILE as usize + 2
}

/// A result that kernels on `stream` are about to write, and its address.
pub fn output<T: Pod>(stream: &Stream, len: usize) -> Result<(Buffer<T>, Ptr<T>)> {
    let mut buffer = Buffer::uninit(stream, len)?;
    let start = buffer.write(stream)?;
    Ok((buffer, start))
}

/// As [`output`] if the result is `wanted`, and otherwise nothing and a null address.
pub fn output_if<T: Pod>(
    wanted: bool,
    stream: &Stream,
    len: usize,
) -> Result<(Option<Buffer<T>>, Ptr<T>)> {
    if !wanted {
        return Ok((None, Ptr::NULL));
    }
    output(stream, len).map(|(buffer, start)| (Some(buffer), start))
}

/// A new buffer that holds the inputs, one after another.
pub fn concatenate<T: Pod>(stream: &Stream, parts: &[Input<'_, T>]) -> Result<Buffer<T>> {
    let (buffer, start) = output(stream, parts.iter().map(Input::len).sum())?;
    // SAFETY: there is room for all the parts.
    unsafe { join(stream, parts, start)? };
    Ok(buffer)
}

/// `len` as a kernel takes it, unless it is past the limit of a call.
pub fn batch_len(what: &'static str, len: usize) -> Result<u32> {
    ensure_at_most(what, len, MAX_BATCH).map(|()| len as u32)
}

/// The address of a host array, for kernels on the CPU that only read it.
pub fn on_host<T>(values: &[T]) -> Ptr<T> {
    Ptr::from_raw(values.as_ptr().cast_mut())
}

unsafe fn join<T: Pod>(stream: &Stream, parts: &[Input<'_, T>], mut to: Ptr<T>) -> Result<()> {
    for part in parts {
        // SAFETY: the caller has room for all the parts.
        unsafe { part.copy_to(stream, to)? };
        to = to.at(part.len());
    }
    Ok(())
}

/// The CPU's form of [`Sum`]: finds the terms of all chunks in parallel, then emits them so.
unsafe fn sum_on_host<T: Terms>(terms: &T) {
    const CHUNK: u32 = 1 << 14;
    // SAFETY: the caller's contract; every index is below the count.
    unsafe {
        let len = terms.count();
        let chunk = |index: u32| index * CHUNK..len.min((index + 1) * CHUNK);
        let found: Vec<Vec<_>> = (0..len.div_ceil(CHUNK))
            .into_par_iter()
            .map(|index| chunk(index).map(|at| terms.term(at, terms.key(at))).collect())
            .collect();
        let mut total = terms.start();
        let starts: Vec<u32> = (found.iter())
            .map(|chunk| {
                let end = chunk.iter().fold(total, |sum, (term, _)| sum.wrapping_add(*term));
                std::mem::replace(&mut total, end)
            })
            .collect();
        found.into_par_iter().zip(starts).enumerate().for_each(|(index, (found, mut before))| {
            for (at, (term, state)) in chunk(index as u32).zip(found) {
                terms.emit(at, before, state);
                before = before.wrapping_add(term);
            }
        });
        terms.finish(total);
    }
}
