//! The count of a device's allocations and of the bytes that they hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::Result;

#[derive(Default)]
pub(super) struct Account {
    pub allocations: AtomicU64,
    pub bytes: AtomicUsize,
    #[cfg(feature = "lockstep")]
    pub failures: super::failures::Failures,
}

/// Bytes that count towards an account until this is dropped.
pub(super) struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Account {
    /// Comes before each request for `_bytes` more.
    pub fn begin_allocation(&self, _bytes: usize) -> Result<()> {
        let _number = self.allocations.fetch_add(1, Relaxed);
        #[cfg(feature = "lockstep")]
        if self.failures.refuses_allocation(_number) {
            return Err(crate::Error::OutOfMemory { bytes: _bytes });
        }
        Ok(())
    }

    /// Whether a test has made these the accounts of two devices whose link corrupts data.
    pub fn has_bad_link_to(&self, _other: &Self) -> bool {
        #[cfg(feature = "lockstep")]
        return !std::ptr::eq(self, _other)
            && (self.failures.corrupts_copies() || _other.failures.corrupts_copies());
        #[cfg(not(feature = "lockstep"))]
        false
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.bytes.fetch_add(bytes, Relaxed);
        Charge { account: self.clone(), bytes }
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        self.account.bytes.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.bytes.fetch_sub(self.bytes, Relaxed);
    }
}
