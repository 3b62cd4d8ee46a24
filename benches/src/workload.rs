//! Seeded inputs, made in parallel.

use anyhow::Result;
use bytemuck::Pod;
use rayon::prelude::*;
use warpstore::{Buffer, Stream};
pub use warpstore_kernels::hash::{Random, reduce, splitmix64};

use crate::harness::BATCHES;

/// `item(0), item(1), ...`, `len` of them.
pub fn generate<T: Send>(len: usize, item: impl Fn(u64) -> T + Sync) -> Vec<T> {
    (0..len).into_par_iter().map(|at| item(at as u64)).collect()
}

/// One device buffer for each of the [`BATCHES`], with `item(batch, position)` as its elements.
pub fn batches<T: Pod + Send>(
    stream: &Stream,
    len: usize,
    item: impl Fn(u64, u64) -> T + Sync,
) -> Result<Vec<Buffer<T>>> {
    (0..BATCHES as u64)
        .map(|batch| Ok(Buffer::from_slice(stream, &generate(len, |at| item(batch, at)))?))
        .collect()
}

/// A device buffer of `len` elements that repeats `pattern`. Only the pattern leaves the host.
pub fn tiled<T: Pod>(stream: &Stream, len: usize, pattern: &[T]) -> Result<Buffer<T>> {
    let (pattern, mut buffer) =
        (Buffer::from_slice(stream, pattern)?, Buffer::zeroed(stream, len)?);
    let address = buffer.as_raw(stream)?;
    for start in (0..len).step_by(pattern.len()) {
        let part = pattern.len().min(len - start);
        // SAFETY: the part lies within the buffer, which outlives it and is used on this stream.
        let mut to = unsafe { Buffer::from_raw(stream, address + start * size_of::<T>(), part)? };
        to.copy_from(stream, pattern.slice(0..part)?)?;
    }
    Ok(buffer)
}

/// Sixteen positions from all over `0..len`, the first and the last included, for checking a result.
pub fn sample(len: usize) -> impl Iterator<Item = usize> {
    (0..16).map(move |part| part * (len - 1) / 15)
}

/// 64 random bits for a position of a batch.
pub fn bits(batch: u64, position: u64) -> u64 {
    Random::new(batch).branch(position).bits(0)
}

/// Turns random bits into a number that is uniform in `0..1`.
pub fn unit(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1_u64 << 53) as f64
}

/// Turns random bits into a number that is uniform in `0..n`.
pub fn uniform(bits: u64, n: usize) -> u64 {
    reduce(bits, n as u64)
}

/// Turns random bits into a rank in `0..n` that follows a power law with exponent 1.05.
pub fn zipf(bits: u64, n: usize) -> u64 {
    let rank = (((n as f64 + 1.0).powf(-0.05) - 1.0) * unit(bits) + 1.0).powi(-20);
    (rank as u64).clamp(1, n as u64) - 1
}
