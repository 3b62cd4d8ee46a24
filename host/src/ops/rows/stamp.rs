//! Identities that are never reused.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Marks one state of something, so that what was derived from it can be checked later. A later
/// stamp is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

impl Default for Stamp {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}
