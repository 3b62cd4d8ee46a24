//! What moves bytes between processes: two libraries that are loaded at run time, or the caller's code.

mod launch;
#[cfg(any(feature = "mpi", feature = "nccl"))]
mod library;
pub mod messenger;
#[cfg(feature = "mpi")]
pub mod mpi;
#[cfg(feature = "nccl")]
pub mod nccl;

use warpstore_kernels::Ptr;

pub use self::launch::Launch;
use crate::{Result, Stream};

pub trait Transport: Send {
    fn name(&self) -> &'static str;
    fn rank(&self) -> usize;
    fn ranks(&self) -> usize;

    /// Sends and receives in the order of `stream`, and waits for both, but not past the timeout.
    /// It never touches the ranges once it has returned. After an error it must not be called again.
    ///
    /// # Safety
    /// Each range must have been obtained on `stream`, and what one rank sends to another must
    /// match in order and size what that one receives from it.
    unsafe fn exchange(
        &mut self,
        stream: &Stream,
        sends: &[Transfer],
        receives: &[Transfer],
    ) -> Result<()>;

    /// Ends in good order, which all ranks must do together.
    fn close(&mut self);
}

/// Bytes that go to, or come from, another rank.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub peer: usize,
    pub start: Ptr<u8>,
    pub bytes: usize,
}

impl Transfer {
    /// Consecutive ranges, one for each rank.
    pub fn parts(mut start: Ptr<u8>, sizes: &[usize]) -> Vec<Self> {
        let part = |(peer, &bytes): (usize, &usize)| {
            let part = Self { peer, start, bytes };
            start = start.at(bytes);
            part
        };
        sizes.iter().enumerate().map(part).collect()
    }
}
