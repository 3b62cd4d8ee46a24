//! What the hash map and the embedding table's index share: bounds on their lengths, and the end of
//! an erase.

use warpstore_kernels::holes::{CloseHoles, Erasable, Phase};
use warpstore_kernels::{Entry, Ptr};

use crate::device::{Call, PinnedWords, SpanMut};
use crate::{Device, Result};

/// Upper bounds on lengths that only the device knows exactly.
///
/// The host counts the keys that it has *offered*. Kernels report the *surplus*, which is how many
/// of them took no place or have lost it, through memory that nobody waits for.
///
/// Its owner waits for those kernels before dropping it.
pub struct LengthBounds {
    offered: Vec<u64>,
    /// The latest surpluses that the host has worked out itself.
    noted: Vec<u64>,
    reported: PinnedWords,
}

impl LengthBounds {
    /// `count` lengths of zero.
    pub fn new(device: &Device, count: usize) -> Result<Self> {
        let reported = PinnedWords::new(device, count)?;
        Ok(Self { offered: vec![0; count], noted: vec![0; count], reported })
    }

    /// No less than length `which` once all queued work is done. Does not wait.
    pub fn get(&self, which: usize) -> usize {
        (self.offered[which] - self.noted[which].max(self.reported.get(which))) as usize
    }

    /// Counts keys that the next kernel may add.
    pub(super) fn offer(&mut self, which: usize, keys: usize) {
        self.offered[which] += keys as u64;
    }

    /// The keys offered so far.
    pub(super) fn offered(&self, which: usize) -> u64 {
        self.offered[which]
    }

    /// Notes that the length, which is within its bound, is `len` once the queued work is done.
    pub(super) fn note(&mut self, which: usize, len: usize) {
        self.noted[which] = self.offered[which] - len as u64;
    }

    /// Where kernels store the surpluses.
    pub(super) fn reports(&self) -> Ptr<u64> {
        self.reported.ptr()
    }
}

/// Closes the holes that an erase has marked.
///
/// # Safety
/// The call's stream must be free to write `index`. `holes` must hold each of its marked slots
/// once, and otherwise `NO_SLOT`.
pub(super) unsafe fn close_holes<I: Erasable<B>, const B: u64>(
    call: &Call,
    index: I,
    mut holes: SpanMut<u64>,
) -> Result<()>
where
    CloseHoles<I, B>: Entry,
{
    for phase in Phase::ALL {
        let kernel = CloseHoles { index, holes: holes.ptr(), len: holes.len() as u32, phase };
        // SAFETY: our caller vouches for the index and the holes, and the phases come in order.
        unsafe { call.stream().launch(kernel, holes.len())? };
    }
    Ok(())
}
