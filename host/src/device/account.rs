//! The count of a device's allocations and of the bytes that they hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::Result;

#[derive(Default)]
pub(super) struct Account {
    pub allocations: AtomicU64,
    pub bytes: AtomicUsize,
    /// The numbers of the allocations that a test wants to fail.
    #[cfg(feature = "lockstep")]
    pub refused: std::sync::Mutex<std::ops::Range<u64>>,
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
        if super::lock(&self.refused).contains(&_number) {
            return Err(crate::Error::OutOfMemory { bytes: _bytes });
        }
        Ok(())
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

    pub fn raise_to(&mut self, bytes: usize) {
        self.account.bytes.fetch_add(bytes - self.bytes, Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.bytes.fetch_sub(self.bytes, Relaxed);
    }
}
