//! Allocations, and the ordering of their uses across streams.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::account::Charge;
use super::cpu::HostBlock;
use super::{Device, Stream, lock};
use crate::Result;

/// Sectors and cache lines start at multiples of this.
const ALIGNMENT: usize = 128;

/// One allocation.
///
/// It remembers which streams used it, and makes a new stream wait for them only when one turns
/// up. Work on a single stream therefore costs no events.
pub struct Memory {
    pub address: usize,
    device: Device,
    owner: Owner,
    _charge: Charge,
    users: Mutex<Users>,
    captured: AtomicBool,
}

enum Owner {
    Host {
        _block: HostBlock,
    },
    #[cfg(feature = "cuda")]
    Pool,
    Nobody,
}

struct Users {
    writer: Stream,
    /// The other streams that have read since.
    readers: Vec<Stream>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

impl Memory {
    /// Uninitialised memory, ready in the order of `stream`, which must not be capturing.
    pub fn allocate(stream: &Stream, bytes: usize) -> Result<Arc<Self>> {
        if bytes == 0 {
            return Ok(Self::borrowed(stream, ALIGNMENT));
        }
        stream.device().account.begin_allocation(bytes)?;
        #[cfg(feature = "cuda")]
        if let Some(queue) = &stream.0.cuda {
            return Ok(Self::new(stream, queue.allocate(bytes)?, bytes, Owner::Pool));
        }
        let mut block = HostBlock::EMPTY;
        block.grow(bytes.saturating_add(ALIGNMENT))?;
        let address = block.address().next_multiple_of(ALIGNMENT);
        #[cfg(feature = "lockstep")]
        if stream.device().has_blocks() {
            // SAFETY: the block has `bytes` bytes from `address` on.
            unsafe {
                stream.fill(
                    warpstore_kernels::Ptr::<u8>::new(address),
                    bytes,
                    super::lockstep::JUNK,
                )?
            };
        }
        Ok(Self::new(stream, address, bytes, Owner::Host { _block: block }))
    }

    /// Memory that someone else frees, and that was last written on `stream`.
    pub fn borrowed(stream: &Stream, address: usize) -> Arc<Self> {
        Self::new(stream, address, 0, Owner::Nobody)
    }

    fn new(stream: &Stream, address: usize, bytes: usize, owner: Owner) -> Arc<Self> {
        let users = Mutex::new(Users { writer: stream.clone(), readers: Vec::new() });
        Arc::new(Self {
            address,
            device: stream.device().clone(),
            owner,
            _charge: stream.device().account.charge(bytes),
            users,
            captured: false.into(),
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether a recording uses this memory, and so may change it behind the host's back.
    pub fn is_captured(&self) -> bool {
        self.captured.load(Relaxed)
    }

    /// Orders `stream` after the last write and, for a write, after the reads since.
    pub fn acquire(self: &Arc<Self>, stream: &Stream, access: Access) -> Result<()> {
        stream.device().ensure_same(&self.device)?;
        if let Some(tape) = lock(&stream.0.tape).as_mut() {
            self.captured.store(true, Relaxed);
            tape.keep(self);
            return Ok(());
        }
        lock(&self.users).admit(stream, access)
    }

    /// Waits for every use so far.
    pub fn wait_until_unused(&self) -> Result<()> {
        let users = lock(&self.users);
        users.readers.iter().chain([&users.writer]).try_for_each(Stream::synchronize)
    }

    /// The stream of the last write.
    pub fn writer(&self) -> Stream {
        lock(&self.users).writer.clone()
    }
}

impl Users {
    fn admit(&mut self, stream: &Stream, access: Access) -> Result<()> {
        if !stream.device().is_cuda() {
            return Ok(());
        }
        if !self.writer.is(stream) && !self.readers.iter().any(|reader| reader.is(stream)) {
            wait_for(stream, &self.writer)?;
            // A program may make a stream for each read. Those that only this list holds can get
            // no more work, so they are forgotten once they are idle.
            self.readers.retain(|reader| {
                Arc::strong_count(&reader.0) > 1 || !matches!(reader.is_idle(), Ok(true))
            });
            self.readers.push(stream.clone());
        }
        if access == Access::Write && !self.readers.is_empty() {
            for other in self.readers.iter().chain([&self.writer]).filter(|other| !other.is(stream))
            {
                wait_for(stream, other)?;
            }
            self.readers.clear();
            self.writer = stream.clone();
        }
        Ok(())
    }
}

/// Makes `stream` wait for everything that is queued on `other`.
fn wait_for(_stream: &Stream, _other: &Stream) -> Result<()> {
    #[cfg(feature = "cuda")]
    _stream.cuda().wait_for(_other.cuda())?;
    Ok(())
}

impl Memory {
    fn release(&self) -> Result<()> {
        let mut users = lock(&self.users);
        let last = users.writer.clone();
        // The owner of borrowed memory frees it in the order of its own stream, so that waits too.
        users.admit(&last, Access::Write)?;
        match self.owner {
            #[cfg(feature = "cuda")]
            // SAFETY: the pool allocated it, and `last` now follows every use.
            Owner::Pool => unsafe { last.cuda().free(self.address) },
            Owner::Host { .. } | Owner::Nobody => Ok(()),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            tracing::warn!(%error, "device memory could not be released");
        }
    }
}
