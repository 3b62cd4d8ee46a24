//! The libraries that move bytes between processes. Both are loaded at run time.

#[cfg(any(feature = "mpi", feature = "nccl"))]
mod library;
#[cfg(feature = "mpi")]
pub mod mpi;
#[cfg(feature = "nccl")]
pub mod nccl;

use warpstore_kernels::Ptr;

use crate::{Result, Stream};

pub trait Transport: Send {
    fn name(&self) -> &'static str;
    fn rank(&self) -> usize;
    fn ranks(&self) -> usize;

    /// Sends and receives in the order of `stream`, and waits for both, but not past the timeout.
    /// After an error it must not be called again.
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

/// What a launcher such as `mpirun` has told this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// The number of processes that it started.
    pub ranks: usize,
    /// The number of this process among those on its machine, by which it can pick a GPU.
    pub local_rank: usize,
}

impl Launch {
    /// `None` unless this process is one of several that an MPI launcher started. It needs no
    /// feature, so that a build without MPI can refuse to run as unconnected copies.
    pub fn detect() -> Option<Self> {
        let number =
            |names: [&str; 2]| names.iter().find_map(|n| std::env::var(n).ok()?.parse().ok());
        let ranks = number(["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"]).filter(|&ranks| ranks > 1)?;
        let local_rank = number(["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"]).unwrap_or(0);
        Some(Self { ranks, local_rank })
    }
}
