//! Ranks on the CPU that talk by some means of the caller's.

use std::slice;

use super::{Transfer, Transport};
use crate::{Error, Result, Stream};

/// A way to move bytes between processes, for [`Cluster::with_messenger`](crate::cluster::Cluster::with_messenger).
pub trait Messenger: Send {
    /// What errors call it.
    fn name(&self) -> &'static str;

    /// Sends each of `sends` to its rank, fills each of `receives` from its rank, and waits for all.
    ///
    /// What one rank sends another matches, in order and size, what that one receives. No message is
    /// empty or to the rank itself. It should give up if a rank does not answer, and say why.
    fn exchange(
        &mut self,
        sends: &[(usize, &[u8])],
        receives: &mut [(usize, &mut [u8])],
    ) -> Result<(), String>;
}

/// A messenger as the transport of a rank on the CPU.
pub struct Messages<M> {
    pub messenger: M,
    pub rank: usize,
    pub ranks: usize,
}

impl<M: Messenger> Transport for Messages<M> {
    fn name(&self) -> &'static str {
        self.messenger.name()
    }

    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.ranks
    }

    unsafe fn exchange(
        &mut self,
        stream: &Stream,
        sends: &[Transfer],
        receives: &[Transfer],
    ) -> Result<()> {
        stream.synchronize()?;
        // SAFETY: the ranges are host memory that our caller has obtained on this idle stream.
        let read = |part: &Transfer| unsafe { slice::from_raw_parts(part.start.raw(), part.bytes) };
        let sends: Vec<_> = sends.iter().map(|part| (part.peer, read(part))).collect();
        // SAFETY: likewise, and a range that is received overlaps no other. It is cleared, since it
        // may never have been written.
        let clear = |part: &Transfer| unsafe {
            part.start.raw().write_bytes(0, part.bytes);
            slice::from_raw_parts_mut(part.start.raw(), part.bytes)
        };
        let mut receives: Vec<_> = receives.iter().map(|part| (part.peer, clear(part))).collect();
        let library = self.name();
        (self.messenger.exchange(&sends, &mut receives))
            .map_err(|reason| Error::Transport { library, reason })
    }

    fn close(&mut self) {}
}
