//! Prefix sums that compute their terms and use their results in one launch.

use warpstore_kernels::Entry;
use warpstore_kernels::graph::sum::{Sum, Terms};

use crate::Result;
use crate::device::{Call, SpanMut, for_each_task, map_tasks};

/// The status words of a sum of at most `bound` terms.
pub fn status_words<T: Terms>(bound: usize) -> usize {
    bound / T::TILE as usize + 2
}

/// # Safety
/// There must be at most `bound` terms, and their arrays must be as their fields describe, on the
/// call's stream.
pub unsafe fn sum<T: Terms>(call: &Call, terms: T, bound: usize) -> Result<()>
where
    Sum<T>: Entry,
{
    let status = call.zeros(status_words::<T>(bound))?;
    // SAFETY: these are the zeros, and our caller vouches for the terms and their bound.
    unsafe { sum_with(call, terms, bound, status) }
}

/// # Safety
/// As for [`sum`], and `status` must be [`status_words`] zeros.
pub unsafe fn sum_with<T: Terms>(
    call: &Call,
    terms: T,
    bound: usize,
    mut status: SpanMut<u64>,
) -> Result<()>
where
    Sum<T>: Entry,
{
    if call.device().has_blocks() {
        let (kernel, blocks) = (Sum { terms, status: status.ptr() }, bound as u32 / T::TILE + 1);
        // SAFETY: the blocks cover the bound. Our caller vouches for the terms and the status.
        return unsafe { call.stream().launch_blocks(kernel, blocks) };
    }
    // SAFETY: our caller vouches for the terms' arrays, which are freed in stream order.
    call.stream().run_on_host(move || unsafe { sum_on_host(&terms) });
    Ok(())
}

/// The CPU's form of [`Sum`]: finds the terms of all chunks in parallel, then emits them so.
///
/// # Safety
/// The terms' arrays must be as their fields describe, in host memory.
unsafe fn sum_on_host<T: Terms>(terms: &T) {
    const CHUNK: u32 = 1 << 14;
    // SAFETY: every index is below the count, and our caller vouches for the arrays.
    unsafe {
        let len = terms.count();
        let chunk = |index: u32| index * CHUNK..len.min((index + 1) * CHUNK);
        let found: Vec<Vec<_>> = map_tasks(0..len.div_ceil(CHUNK), |index| {
            chunk(index).map(|at| terms.term(at, terms.key(at))).collect()
        });
        let mut total = terms.start();
        let starts: Vec<u32> = (found.iter())
            .map(|chunk| {
                let end = chunk.iter().fold(total, |sum, (term, _)| sum.wrapping_add(*term));
                std::mem::replace(&mut total, end)
            })
            .collect();
        for_each_task(found.into_iter().zip(starts).enumerate(), |(index, (found, mut before))| {
            for (at, (term, state)) in chunk(index as u32).zip(found) {
                terms.emit(at, before, state);
                before = before.wrapping_add(term);
            }
        });
        terms.finish(total);
    }
}
