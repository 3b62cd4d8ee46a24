//! Exclusive prefix sums.

use warpstore_kernels::Ptr;
use warpstore_kernels::scan::Scan;

use crate::device::Scratch;
use crate::{Result, Stream};

/// The scratch of a prefix sum.
#[derive(Default)]
pub(crate) struct Scanner {
    status: Scratch<u64>,
}

impl Scanner {
    /// Replaces each of `len` values by the wrapping sum of those before it, and writes the total
    /// after them.
    ///
    /// # Safety
    /// `values` must address `len + 1` words and have been obtained for writing on `stream`.
    pub unsafe fn scan(&mut self, stream: &Stream, values: Ptr<u32>, len: u32) -> Result<()> {
        if !stream.device().has_blocks() {
            stream.run_on_host(move || {
                let mut sum = 0_u32;
                // SAFETY: the caller's contract.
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
        let status = self.status.get(stream, blocks as usize + 1)?;
        // SAFETY: the caller's contract; `status` has the length that the kernel asks for.
        unsafe {
            stream.fill(status, blocks as usize + 1, 0)?;
            stream.launch_blocks(Scan { values, status, len }, blocks)
        }
    }
}

#[cfg(test)]
mod tests {
    use warpstore_kernels::hash::splitmix64;

    use super::*;
    use crate::Buffer;

    #[test]
    fn sums_match_a_running_total() {
        for stream in crate::primitives::streams() {
            let mut scanner = Scanner::default();
            for len in [0, 1, 2047, 2048, 2049, 80_000] {
                let values: Vec<u32> = (0..=len).map(|i| splitmix64(i) as u32).collect();
                let expected: Vec<u32> = values
                    .iter()
                    .scan(0_u32, |sum, &v| Some(std::mem::replace(sum, sum.wrapping_add(v))))
                    .collect();
                let mut buffer = Buffer::from_slice(&stream, &values).unwrap();
                // SAFETY: the buffer has `len + 1` words.
                unsafe {
                    scanner.scan(&stream, buffer.write(&stream).unwrap(), len as u32).unwrap()
                };
                assert!(buffer.to_vec(&stream).unwrap() == expected, "{len} values on {stream:?}");
            }
        }
    }
}
