//! Exclusive prefix sums.

use warpstore_kernels::scan::Scan;

use crate::device::{Call, Scratch, SpanMut};
use crate::error::ensure_at_most;
use crate::{MAX_BATCH, Result};

/// The scratch of a prefix sum.
#[derive(Default)]
pub struct Scanner {
    status: Scratch<u64>,
}

impl Scanner {
    /// Replaces each value by the wrapping sum of those before it. So the last, which may hold
    /// anything, becomes the total of the others.
    pub fn scan(&mut self, call: &Call, mut values: SpanMut<u32>) -> Result<()> {
        let Some(len) = values.len().checked_sub(1) else { return Ok(()) };
        ensure_at_most("the length of a prefix sum", len, MAX_BATCH)?;
        let (values, len) = (values.ptr(), len as u32);
        if !call.device().has_blocks() {
            call.stream().run_on_host(move || {
                let mut sum = 0_u32;
                // SAFETY: the span has `len + 1` words, which this stream may write.
                unsafe {
                    for at in 0..len {
                        sum = sum.wrapping_add(values.at(at).raw().replace(sum));
                    }
                    values.write(len, sum);
                }
            });
            return Ok(());
        }
        let blocks = len / Scan::TILE + 1;
        let mut status = self.status.span_mut(call, blocks as usize + 1)?;
        call.fill(status.reborrow(), 0)?;
        // SAFETY: the span has `len + 1` words, and the status a zero for each block and one more.
        unsafe { call.stream().launch_blocks(Scan { values, status: status.ptr(), len }, blocks) }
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
            for len in [0, 1, 2047, 2048, 2049, 80_000] {
                let values: Vec<u32> = (0..=len).map(|i| splitmix64(i) as u32).collect();
                let expected: Vec<u32> = values
                    .iter()
                    .scan(0_u32, |sum, &v| Some(std::mem::replace(sum, sum.wrapping_add(v))))
                    .collect();
                let mut buffer = Buffer::from_slice(&stream, &values).unwrap();
                let call = Call::new(&stream);
                scanner.scan(&call, buffer.span_mut(&call).unwrap()).unwrap();
                assert!(buffer.to_vec(&stream).unwrap() == expected, "{len} values on {stream:?}");
            }
        }
    }
}
