//! Joins ranges of an array.

use std::ops::Range;

use bytemuck::Pod;
use warpstore_kernels::memory::{Concat, Run};

use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::error::ensure_at_most;

/// The `ranges` of `from`, one after another.
///
/// # Panics
/// If a range is not within `from`.
pub fn concat<'a, T: Pod>(
    call: &'a Call,
    from: Span<T>,
    ranges: impl Iterator<Item = Range<usize>>,
) -> Result<SpanMut<'a, T>> {
    const { assert!(size_of::<T>() == 4 && align_of::<T>() == 4) };
    let (mut runs, mut total) = (Vec::new(), 0_usize);
    for Range { start, end } in ranges.filter(|range| !range.is_empty()) {
        assert!(end <= from.len());
        runs.push(Run { from: start as u64, to: total as u64 });
        total = total.strict_add(end - start);
    }
    let (len, mut to) = (runs.len(), call.temporary(total)?);
    if len == 0 {
        return Ok(to);
    }
    ensure_at_most("the number of ranges", len, crate::MAX_BATCH)?;
    runs.push(Run { from: 0, to: total as u64 });
    let runs = call.input(&runs)?;
    let concat =
        Concat { runs: runs.ptr(), from: from.ptr().cast(), to: to.ptr().cast(), len: len as u32 };
    // SAFETY: each run lies in `from`, as asserted, and together they tile `to`. The elements are words.
    unsafe { call.stream().launch(concat, 32 * len)? };
    Ok(to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_may_be_empty_long_or_overlapping() {
        let values = Vec::from_iter(0..200_u32);
        for stream in crate::ops::streams() {
            for ranges in [&[][..], &[5..5, 190..200, 0..1, 3..140, 0..0, 100..133]] {
                let call = &Call::new(&stream);
                let joined = concat(call, call.input(&values).unwrap(), ranges.iter().cloned());
                let expected = Vec::from_iter(ranges.iter().cloned().flatten().map(|at| at as u32));
                assert_eq!(call.download(joined.unwrap().as_span()).unwrap(), expected);
            }
        }
    }
}
