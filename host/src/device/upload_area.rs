//! The page-locked memory that a device's uploads pass through, and who has which part of it.

use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Mutex;

use warpstore_kernels::Ptr;

use super::lock;
use super::mark::Mark;
use crate::Result;

/// Memory that is lent in parts, each until the copies that read it are done.
pub(super) struct UploadArea {
    start: Ptr<u8>,
    bytes: usize,
    /// Oldest first.
    leases: Mutex<Vec<Lease>>,
    _memory: Box<dyn Send + Sync>,
}

// The boxed owner is only ever dropped, so a panic cannot leave it half changed.
impl UnwindSafe for UploadArea {}
impl RefUnwindSafe for UploadArea {}

struct Lease {
    range: Range<usize>,
    /// Tells streams apart without keeping them alive, since they keep the area alive.
    stream: usize,
    /// Follows the copies. None while the host is still filling the part.
    end: Option<Mark>,
}

impl UploadArea {
    /// An area of the `bytes` at `start`, which `memory` owns.
    pub fn new(start: Ptr<u8>, bytes: usize, memory: impl Send + Sync + 'static) -> Self {
        Self { start, bytes, leases: Mutex::default(), _memory: Box::new(memory) }
    }

    /// Lends `bytes` that nothing else uses, until [`release`](UploadArea::release).
    ///
    /// If there is no room, it waits for earlier copies of `stream`, and gives none once those are
    /// done. Another stream may be held up by something that this thread has yet to do.
    pub fn claim(&self, stream: usize, bytes: usize) -> Result<Option<Ptr<u8>>> {
        loop {
            let mut leases = lock(&self.leases);
            leases.retain(|lease| !lease.end.as_ref().is_some_and(Mark::is_reached));
            if let Some(range) = self.gap(&leases, bytes) {
                let part = self.start.at(range.start);
                leases.push(Lease { range, stream, end: None });
                return Ok(Some(part));
            }
            let mut own = leases.iter().filter(|lease| lease.stream == stream);
            let Some(oldest) = own.find_map(|lease| lease.end.clone()) else { return Ok(None) };
            drop(leases);
            oldest.wait()?;
        }
    }

    /// Lets others have a part once `end` is reached.
    pub fn release(&self, part: Ptr<u8>, end: Mark) {
        let (mut leases, start) = (lock(&self.leases), part.address() - self.start.address());
        let lease = leases.iter_mut().find(|lease| lease.range.start == start);
        lease.expect("the part has been claimed").end = Some(end);
    }

    /// The lowest free range, which is the likeliest to be in a cache.
    fn gap(&self, leases: &[Lease], bytes: usize) -> Option<Range<usize>> {
        const PAGE: usize = 4096;
        let bytes = bytes.next_multiple_of(PAGE);
        let mut taken = Vec::from_iter(leases.iter().map(|lease| lease.range.clone()));
        taken.sort_unstable_by_key(|range| range.start);
        let starts = [0].into_iter().chain(taken.iter().map(|range| range.end));
        let ends = taken.iter().map(|range| range.start).chain([self.bytes]);
        let (start, _) = starts.zip(ends).find(|(start, end)| end - start >= bytes)?;
        Some(start..start + bytes)
    }
}

impl Drop for UploadArea {
    fn drop(&mut self) {
        let leases = lock(&self.leases);
        if let Err(error) = leases.iter().flat_map(|lease| &lease.end).try_for_each(Mark::wait) {
            tracing::warn!(%error, "an upload could not be waited for");
        }
    }
}
