//! Failures that tests can inject into any device.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::lock;

#[derive(Default)]
pub(super) struct Failures {
    pub refused: Mutex<Range<u64>>,
    pub refuses_page_locks: AtomicBool,
    pub corrupts_copies: AtomicBool,
    pub skips_waits: AtomicBool,
}

impl Failures {
    pub fn refuses_allocation(&self, number: u64) -> bool {
        lock(&self.refused).contains(&number)
    }

    pub fn refuses_page_locks(&self) -> bool {
        self.refuses_page_locks.load(Relaxed)
    }

    pub fn corrupts_copies(&self) -> bool {
        self.corrupts_copies.load(Relaxed)
    }

    pub fn skips_waits(&self) -> bool {
        self.skips_waits.load(Relaxed)
    }
}
