//! CUDA events.

use std::ptr::null_mut;
use std::sync::Arc;

use cust::sys;

use super::Gpu;
use super::driver::{is_ready, warn_on_drop};
use super::pool::beside_captures;
use crate::Result;

/// An event that is recorded once. It may outlive its stream.
pub struct Event {
    gpu: Arc<Gpu>,
    pub(super) raw: sys::CUevent,
}

// SAFETY: an event may be used from any thread on which its context is current.
unsafe impl Send for Event {}
// SAFETY: as for `Send`; the driver API is thread-safe.
unsafe impl Sync for Event {}

impl Event {
    /// An event that fires when the work now queued on `stream` is done.
    ///
    /// # Safety
    /// `stream` must be a live stream of `gpu`.
    pub(super) unsafe fn record(gpu: &Arc<Gpu>, stream: sys::CUstream) -> Result<Self> {
        let _context = gpu.enter()?;
        let (mut raw, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: the pointer outlives the call.
        unsafe { driver!(cuEventCreate(&mut raw, flags))? };
        let event = Self { gpu: gpu.clone(), raw };
        // SAFETY: the event is live, and our caller vouches for the stream.
        unsafe { driver!(cuEventRecord(raw, stream)) }.map(|()| event)
    }

    pub fn has_fired(&self) -> Result<bool> {
        let _context = self.gpu.enter()?;
        // SAFETY: the event is live.
        let query = || unsafe { driver_code!(cuEventQuery(self.raw)) };
        beside_captures(|| is_ready("cuEventQuery", query()))
    }

    pub fn synchronize(&self) -> Result<()> {
        let _context = self.gpu.enter()?;
        // SAFETY: the event is live.
        beside_captures(|| unsafe { driver!(cuEventSynchronize(self.raw)) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        warn_on_drop(|| {
            let _context = self.gpu.enter()?;
            // SAFETY: the event is ours. The driver keeps it until it has fired.
            unsafe { driver!(cuEventDestroy_v2(self.raw)) }
        });
    }
}
