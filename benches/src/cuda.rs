//! What the benchmarks ask of the NVIDIA driver themselves: events, and plain copies.
//!
//! warpstore links the driver. Results are taken as integers, since a newer driver has codes that
//! no enum here could list.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use warpstore::{Buffer, Stream};

/// A context, a stream or an event.
type Handle = *mut c_void;

unsafe extern "C" {
    fn cuStreamGetCtx(stream: Handle, context: *mut Handle) -> u32;
    fn cuCtxPushCurrent_v2(context: Handle) -> u32;
    fn cuCtxPopCurrent_v2(context: *mut Handle) -> u32;
    fn cuEventCreate(event: *mut Handle, flags: u32) -> u32;
    fn cuEventRecord(event: Handle, stream: Handle) -> u32;
    fn cuEventSynchronize(event: Handle) -> u32;
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, stop: Handle) -> u32;
    fn cuEventDestroy_v2(event: Handle) -> u32;
    fn cuMemAllocHost_v2(memory: *mut *mut c_void, bytes: usize) -> u32;
    fn cuMemFreeHost(memory: *mut c_void) -> u32;
    fn cuMemcpyAsync(to: usize, from: usize, bytes: usize, stream: Handle) -> u32;
}

/// Calls the driver, and names the call in the error.
macro_rules! driver {
    ($function:ident $arguments:tt) => {
        checked(stringify!($function), $function $arguments)
    };
}

fn checked(operation: &str, code: u32) -> Result<()> {
    ensure!(code == 0, "{operation} failed with CUDA error {code}");
    Ok(())
}

fn raw(stream: &Stream) -> Result<Handle> {
    stream.as_raw().context("the stream is not a GPU's")
}

/// Runs `work` with the stream's context current. Timed calls run without it, as a user's do.
fn in_context<T>(stream: &Stream, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut context = null_mut();
    // SAFETY: the stream is live, and so is its context. The pointer outlives the call.
    unsafe {
        driver!(cuStreamGetCtx(raw(stream)?, &mut context))?;
        driver!(cuCtxPushCurrent_v2(context))?;
    }
    let result = work();
    // SAFETY: this pops the context that was pushed above. The pointer outlives the call.
    unsafe { driver!(cuCtxPopCurrent_v2(&mut context))? };
    result
}

/// Two events that time the work between them on a stream.
pub struct Events {
    stream: Stream,
    start: Handle,
    stop: Handle,
}

impl Events {
    pub fn new(stream: &Stream) -> Result<Self> {
        let mut events = Self { stream: stream.clone(), start: null_mut(), stop: null_mut() };
        // SAFETY: a context is current, and the pointers outlive the calls.
        in_context(stream, || unsafe {
            driver!(cuEventCreate(&mut events.start, 0))?;
            driver!(cuEventCreate(&mut events.stop, 0))
        })?;
        Ok(events)
    }

    pub fn start(&self) -> Result<()> {
        // SAFETY: the event and the stream are live, and of one context.
        unsafe { driver!(cuEventRecord(self.start, raw(&self.stream)?)) }
    }

    /// Waits for the work that was queued since the start, and returns its time.
    pub fn stop(&self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: the events and the stream are live, and the pointer outlives the call.
        unsafe {
            driver!(cuEventRecord(self.stop, raw(&self.stream)?))?;
            driver!(cuEventSynchronize(self.stop))?;
            driver!(cuEventElapsedTime(&mut milliseconds, self.start, self.stop))?;
        }
        Ok(Duration::from_secs_f32(milliseconds / 1e3))
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        for event in [self.start, self.stop].into_iter().filter(|event| !event.is_null()) {
            // SAFETY: the event is ours, and is not used again.
            unsafe { cuEventDestroy_v2(event) };
        }
    }
}

/// Page-locked host memory, and a device buffer of its size.
pub struct PinnedCopy {
    stream: Stream,
    host: *mut c_void,
    device: Buffer<u8>,
}

impl PinnedCopy {
    pub fn new(stream: &Stream, bytes: usize) -> Result<Self> {
        let (device, mut host) = (Buffer::zeroed(stream, bytes)?, null_mut());
        // SAFETY: a context is current, and the pointer outlives the call.
        in_context(stream, || unsafe { driver!(cuMemAllocHost_v2(&mut host, bytes)) })?;
        // SAFETY: that many bytes have just been allocated.
        unsafe { host.cast::<u8>().write_bytes(1, bytes) };
        Ok(Self { stream: stream.clone(), host, device })
    }

    /// Copies everything to the device, and waits.
    pub fn upload(&mut self) -> Result<()> {
        self.copy(|host, device| (host, device))
    }

    /// Copies everything to the host, and waits.
    pub fn download(&mut self) -> Result<()> {
        self.copy(|host, device| (device, host))
    }

    /// `order` turns the addresses on the host and on the device into the source and the target.
    fn copy(&mut self, order: fn(usize, usize) -> (usize, usize)) -> Result<()> {
        let (stream, bytes) = (&self.stream, self.device.len());
        let (from, to) = order(self.host.expose_provenance(), self.device.as_raw(stream)?);
        // SAFETY: both ranges are ours and have this size, and the wait below ends the copy.
        in_context(stream, || unsafe { driver!(cuMemcpyAsync(to, from, bytes, raw(stream)?)) })?;
        Ok(stream.synchronize()?)
    }
}

impl Drop for PinnedCopy {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and every copy has been waited for.
        _ = in_context(&self.stream, || unsafe { driver!(cuMemFreeHost(self.host)) });
    }
}
