//! Failures that tests can inject into any device.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Device, lock};

#[derive(Default)]
pub(super) struct Failures {
    refused: Mutex<Range<u64>>,
    corrupts_copies: AtomicBool,
    skips_waits: AtomicBool,
}

impl Failures {
    pub fn refuses_allocation(&self, number: u64) -> bool {
        lock(&self.refused).contains(&number)
    }

    pub fn corrupts_copies(&self) -> bool {
        self.corrupts_copies.load(Relaxed)
    }

    pub fn skips_waits(&self) -> bool {
        self.skips_waits.load(Relaxed)
    }
}

/// # For tests
///
/// These affect this value and its clones.
impl Device {
    /// The allocations with these [numbers](Device::allocations), counted from 0, run out of memory.
    pub fn refuse_allocations(&self, numbers: Range<u64>) {
        *lock(&self.account.failures.refused) = numbers;
    }

    /// The device counts as having memory of its own, and direct copies between it and any other
    /// lose half of their bytes without an error.
    pub fn corrupt_peer_copies(&self) {
        self.account.failures.corrupts_copies.store(true, Relaxed);
    }

    /// Whether streams leave out their waits for other streams, which shows that a test needs them.
    ///
    /// # Safety
    /// While they do, the work that is queued must be sound in any order among streams: no memory
    /// that it uses may be freed or moved, or be read before it is written.
    pub unsafe fn skip_stream_waits(&self, skips: bool) {
        self.account.failures.skips_waits.store(skips, Relaxed);
    }
}
