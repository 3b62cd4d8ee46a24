//! The clock of a device: CUDA events on a GPU, and the wall clock on the CPU.

use std::time::{Duration, Instant};

use anyhow::Result;
use warpstore::Stream;

#[cfg(feature = "cuda")]
use crate::cuda::Events;

/// Adds up the timed parts of one run.
pub struct Timer {
    stream: Stream,
    #[cfg(feature = "cuda")]
    events: Option<Events>,
    elapsed: Duration,
}

impl Timer {
    pub(super) fn new(stream: &Stream) -> Result<Self> {
        stream.synchronize()?;
        Ok(Self {
            stream: stream.clone(),
            #[cfg(feature = "cuda")]
            events: stream.device().is_cuda().then(|| Events::new(stream)).transpose()?,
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
