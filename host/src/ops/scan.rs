//! Exclusive prefix sums.

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::scan::Scan;

use crate::device::{Call, Counters, SpanMut};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Input, MAX_BATCH, Result};

/// The scratch of a prefix sum.
#[derive(Default)]
pub struct Scanner {
    status: Counters,
}

impl Scanner {
    /// Replaces each value by the wrapping sum of those before it. So the last, which may hold
    /// anything, becomes the total of the others.
    pub fn scan(&mut self, call: &Call, mut values: SpanMut<u32>) -> Result<()> {
        let Some(len) = values.len().checked_sub(1) else { return Ok(()) };
        // SAFETY: the span has `len + 1` words.
        unsafe { self.run(call, values.ptr(), values.ptr(), len) }
    }

    /// Writes where each run starts, and where the last ends, if they have these 32-bit lengths.
    pub fn offsets<T: Pod>(
        &mut self,
        call: &Call,
        lengths: Input<T>,
        mut to: SpanMut<u32>,
    ) -> Result<()> {
        const { assert!(size_of::<T>() == 4) };
        ensure_len("the list of offsets", to.len(), lengths.len() + 1)?;
        if lengths.on_host().is_some() {
            call.copy_input(lengths, to.reborrow().slice(0..lengths.len()).cast())?;
            return self.scan(call, to);
        }
        let lengths = call.input(lengths)?.cast::<u32>();
        // SAFETY: the spans have those lengths, and a mutable one overlaps no other.
        unsafe { self.run(call, lengths.ptr(), to.ptr(), lengths.len()) }
    }

    /// # Safety
    /// The arrays must be as [`Scan`] describes them, and the call's to use.
    unsafe fn run(
        &mut self,
        call: &Call,
        values: Ptr<u32>,
        sums: Ptr<u32>,
        len: usize,
    ) -> Result<()> {
        ensure_at_most("the length of a prefix sum", len, MAX_BATCH)?;
        let len = len as u32;
        if !call.device().has_blocks() {
            call.stream().run_on_host(move || {
                let mut sum = 0_u32;
                // SAFETY: our caller vouches for both arrays.
                unsafe {
                    for at in 0..len {
                        let value = values.read(at);
                        sums.write(at, sum);
                        sum = sum.wrapping_add(value);
                    }
                    sums.write(len, sum);
                }
            });
            return Ok(());
        }
        let blocks = len / Scan::TILE + 1;
        self.status.start(call, 2 * (blocks as usize + 1), |mut zeros, stale| {
            let scan = Scan { values, sums, status: zeros.ptr().cast(), stale, len };
            // SAFETY: our caller vouches for both arrays, and the status is an aligned zero for each
            // block and one more.
            unsafe { call.stream().launch_blocks(scan, blocks) }
        })
    }
}

#[cfg(test)]
mod tests {
    use warpstore_kernels::hash::splitmix64;

    use super::*;
    use crate::Buffer;

    #[test]
    fn sums_match_a_running_total() {
        for stream in crate::ops::streams() {
            let mut scanner = Scanner::default();
            for len in [0, 1, 2047, 2048, 80_000, 2049, 70_000] {
                let values: Vec<u32> = (0..=len).map(|i| splitmix64(i) as u32).collect();
                let expected: Vec<u32> = values
                    .iter()
                    .scan(0_u32, |sum, &v| Some(std::mem::replace(sum, sum.wrapping_add(v))))
                    .collect();
                let mut buffer = Buffer::from_slice(&stream, &values).unwrap();
                let call = Call::new(&stream);
                let mut offsets = call.temporary(values.len()).unwrap();
                for lengths in
                    [buffer.slice(0..len as usize).unwrap(), values[..len as usize].into()]
                {
                    call.fill(offsets.reborrow(), 0).unwrap();
                    scanner.offsets(&call, lengths, offsets.reborrow()).unwrap();
                    assert!(call.download(offsets.as_span()).unwrap() == expected);
                }
                scanner.scan(&call, buffer.span_mut(&call).unwrap()).unwrap();
                assert!(buffer.to_vec(&stream).unwrap() == expected, "{len} values on {stream:?}");
            }
        }
    }
}
