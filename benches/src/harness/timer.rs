//! The clock of a device: CUDA events on a GPU, and the wall clock on the CPU.

use std::time::{Duration, Instant};

use anyhow::Result;
use warpstore::Stream;

/// Adds up the timed parts of one run.
pub struct Timer {
    stream: Stream,
    #[cfg(feature = "cuda")]
    events: Option<events::Pair>,
    elapsed: Duration,
}

impl Timer {
    pub(super) fn new(stream: &Stream) -> Result<Self> {
        stream.synchronize()?;
        Ok(Self {
            stream: stream.clone(),
            #[cfg(feature = "cuda")]
            events: stream.as_raw().map(events::Pair::new).transpose()?,
            elapsed: Duration::ZERO,
        })
    }

    /// Times `call` and the work that it queues. The device is idle when it starts, so the cost
    /// of launching counts too.
    pub fn time<T>(&mut self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.stream.synchronize()?;
        #[cfg(feature = "cuda")]
        if let Some(events) = &self.events {
            events.start()?;
            let value = call()?;
            self.elapsed += events.stop()?;
            return Ok(value);
        }
        let start = Instant::now();
        let value = call()?;
        self.elapsed += start.elapsed();
        Ok(value)
    }

    pub(super) fn take(&mut self) -> Duration {
        std::mem::take(&mut self.elapsed)
    }
}

#[cfg(feature = "cuda")]
mod events {
    use std::ptr::null_mut;
    use std::time::Duration;

    use anyhow::{Result, ensure};
    use cust::sys;

    /// Two events on a stream that outlives them, and whose context is current on this thread.
    pub struct Pair {
        stream: sys::CUstream,
        start: sys::CUevent,
        stop: sys::CUevent,
    }

    fn checked(status: sys::CUresult) -> Result<()> {
        ensure!(status as u32 == 0, "timing by CUDA events failed with code {}", status as u32);
        Ok(())
    }

    impl Pair {
        pub fn new(stream: *mut std::ffi::c_void) -> Result<Self> {
            let mut pair = Self { stream: stream.cast(), start: null_mut(), stop: null_mut() };
            for event in [&mut pair.start, &mut pair.stop] {
                // SAFETY: the pointer outlives the call.
                checked(unsafe { sys::cuEventCreate(event, 0) })?;
            }
            Ok(pair)
        }

        pub fn start(&self) -> Result<()> {
            // SAFETY: the event and the stream are live.
            checked(unsafe { sys::cuEventRecord(self.start, self.stream) })
        }

        pub fn stop(&self) -> Result<Duration> {
            let mut milliseconds = 0.0;
            // SAFETY: the events and the stream are live, and the pointer outlives the call.
            unsafe {
                checked(sys::cuEventRecord(self.stop, self.stream))?;
                checked(sys::cuEventSynchronize(self.stop))?;
                checked(sys::cuEventElapsedTime(&mut milliseconds, self.start, self.stop))?;
            }
            Ok(Duration::from_secs_f32(milliseconds / 1e3))
        }
    }

    impl Drop for Pair {
        fn drop(&mut self) {
            for event in [self.start, self.stop].into_iter().filter(|event| !event.is_null()) {
                // SAFETY: the event is ours, and is not used again.
                unsafe { sys::cuEventDestroy_v2(event) };
            }
        }
    }
}
