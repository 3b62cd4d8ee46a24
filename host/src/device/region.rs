//! Memory that grows and shrinks without a copy.

use warpstore_kernels::Ptr;

use super::account::Charge;
use super::cpu::HostBlock;
#[cfg(feature = "cuda")]
use super::cuda;
use super::{Device, Stream};
use crate::Result;

/// Uninitialised memory that changes its size without ever holding two copies of its contents.
///
/// It does not order streams. Its owner passes one that follows every use, and waits for the device
/// before dropping it.
pub(crate) struct Region {
    device: Device,
    host: HostBlock,
    #[cfg(feature = "cuda")]
    mapped: Option<cuda::Mapping>,
    piece_bytes: usize,
    bytes: usize,
    /// If present, only so many of the first bytes are device memory.
    device_bytes: Option<usize>,
    held: Charge,
}

impl Region {
    /// An empty region. A GPU can give memory back in pieces of at most `piece_bytes`, or a page.
    pub fn new(device: &Device, piece_bytes: usize) -> Self {
        Self::with(device, piece_bytes, None)
    }

    /// An empty region like this one, whose bytes after the first `device_bytes` will be in host memory.
    /// Kernels reach both parts alike. Only they and fills may use it.
    pub fn continued_on_host(&self, device_bytes: usize) -> Self {
        Self::with(&self.device, self.piece_bytes, Some(device_bytes))
    }

    fn with(device: &Device, piece_bytes: usize, device_bytes: Option<usize>) -> Self {
        Self {
            device: device.clone(),
            host: HostBlock::EMPTY,
            #[cfg(feature = "cuda")]
            mapped: device.gpu().map(|gpu| cuda::Mapping::new(gpu, piece_bytes, device_bytes)),
            piece_bytes,
            bytes: 0,
            device_bytes,
            held: device.account.charge(0),
        }
    }

    /// Grows to at least `bytes`. The address may change, and then the call has waited for `stream`.
    pub fn grow(&mut self, stream: &Stream, bytes: usize) -> Result<()> {
        if bytes <= self.bytes() {
            return Ok(());
        }
        self.device.account.begin_allocation(bytes - self.bytes())?;
        self.resize(stream, bytes)
    }

    /// Gives back what it can beyond `bytes`. The address may change likewise.
    pub fn shrink(&mut self, stream: &Stream, bytes: usize) -> Result<()> {
        if bytes < self.bytes() { self.resize(stream, bytes) } else { Ok(()) }
    }

    fn resize(&mut self, stream: &Stream, bytes: usize) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some(mapping) = &mut self.mapped {
            let resized = mapping.resize(bytes, || stream.synchronize());
            let bytes = mapping.bytes();
            self.note_size(bytes);
            return resized;
        }
        stream.synchronize()?;
        self.host.resize(&self.device, bytes)?;
        self.note_size(bytes);
        Ok(())
    }

    fn note_size(&mut self, bytes: usize) {
        self.bytes = bytes;
        self.held.set(bytes.min(self.device_bytes.unwrap_or(bytes)));
    }

    pub fn ptr<T>(&self) -> Ptr<T> {
        #[cfg(feature = "cuda")]
        if let Some(mapping) = &self.mapped {
            return Ptr::new(mapping.address());
        }
        Ptr::new(self.host.address())
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The part of that which is device memory.
    pub fn device_bytes(&self) -> usize {
        self.held.bytes()
    }
}
