//! Streams: queues of device work.

use std::any::Any;
use std::fmt;
use std::mem::discriminant;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use warpstore_kernels::memory::WriteSmall;
use warpstore_kernels::{BlockKernel, Kernel, Ptr};

use super::backend::Backend;
use super::cpu::HostBlock;
#[cfg(feature = "cuda")]
use super::cuda;
#[cfg(feature = "lockstep")]
use super::lockstep;
use super::mark::Mark;
use super::{Device, cpu, lock};
use crate::{Error, Result};

/// A queue of work on a device. Clones refer to the same queue.
///
/// On a GPU a call returns once its work is queued. Tables and buffers remember the streams that
/// used them and order a later use on another stream after that work, so results are those of the
/// order of the calls. On the CPU a call is complete when it returns.
pub struct Stream(pub(super) Arc<Shared>);

/// A stream as memory remembers it. It does not count as one that may get more work.
pub(super) struct Remembered(Arc<Shared>);

pub(super) struct Shared {
    device: Device,
    /// Present while the stream's work is being recorded instead of run.
    pub tape: Mutex<Option<Tape>>,
    queue: Queue,
    /// The number of its [`Stream`] values.
    holders: AtomicUsize,
}

enum Queue {
    /// Work runs at once.
    None,
    #[cfg(feature = "lockstep")]
    Lockstep(lockstep::Queue),
    #[cfg(feature = "cuda")]
    Cuda(cuda::Queue),
}

/// What a capturing stream has collected.
pub(super) struct Tape {
    /// Runs what must happen now, such as allocations.
    pub immediate: Stream,
    /// The memory that the work uses, which itself knows of streams.
    pub used: Vec<Arc<dyn Any + Send + Sync>>,
    pub host_work: Vec<Arc<dyn Fn() + Send + Sync>>,
}

impl Device {
    /// A new stream on this device.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(0)
    }

    /// One whose kernels a GPU starts before the waiting blocks of other streams' kernels.
    pub(crate) fn urgent_stream(&self) -> Result<Stream> {
        self.stream_with(-1)
    }

    fn stream_with(&self, _priority: i32) -> Result<Stream> {
        let queue = match &self.backend {
            Backend::Cpu => Queue::None,
            #[cfg(feature = "lockstep")]
            Backend::Lockstep => Queue::Lockstep(lockstep::Queue::default()),
            #[cfg(feature = "cuda")]
            Backend::Cuda(gpu) => Queue::Cuda(cuda::Queue::new(gpu, _priority)?),
        };
        Ok(Stream::with(self, queue))
    }
}

impl Clone for Stream {
    fn clone(&self) -> Self {
        Self::holding(&self.0)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.0.holders.fetch_sub(1, SeqCst);
    }
}

impl Remembered {
    pub fn new(stream: &Stream) -> Self {
        Self(stream.0.clone())
    }

    pub fn stream(&self) -> Stream {
        Stream::holding(&self.0)
    }

    pub fn is(&self, other: &Stream) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether it is idle, and nobody is left to give it work.
    pub fn is_finished(&self) -> bool {
        self.0.holders.load(SeqCst) == 0 && matches!(self.stream().is_idle(), Ok(true))
    }
}

impl Stream {
    fn with(device: &Device, queue: Queue) -> Self {
        let (tape, holders) = (Mutex::new(None), AtomicUsize::new(1));
        Self(Arc::new(Shared { device: device.clone(), tape, queue, holders }))
    }

    fn holding(shared: &Arc<Shared>) -> Self {
        shared.holders.fetch_add(1, SeqCst);
        Self(shared.clone())
    }

    /// Borrows a `CUstream` of another library, so that warpstore's work is queued with its own.
    ///
    /// # Safety
    /// `raw` must be a stream of the primary context of `device`, and must stay valid until this
    /// value, its clones, and every buffer and table that was used with it are dropped. While
    /// warpstore uses it, the other library must not be capturing it.
    #[cfg(feature = "cuda")]
    pub unsafe fn from_raw(device: &Device, raw: *mut std::ffi::c_void) -> Result<Self> {
        let gpu =
            device.gpu().ok_or_else(|| Error::invalid("stream", "only a GPU has raw streams"))?;
        Ok(Self::with(device, Queue::Cuda(cuda::Queue::borrowed(gpu, raw.cast()))))
    }

    /// The `CUstream`, for queueing other kernels between warpstore's. It belongs to the device's
    /// primary context, which warpstore does not leave current. `None` on the CPU.
    pub fn as_raw(&self) -> Option<*mut std::ffi::c_void> {
        #[cfg(feature = "cuda")]
        return self.cuda().map(|queue| queue.raw().cast());
        #[cfg(not(feature = "cuda"))]
        None
    }

    /// The stream's device.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Waits until all queued work is done.
    pub fn synchronize(&self) -> Result<()> {
        self.refuse_capture("waiting for the device")?;
        match &self.0.queue {
            Queue::None => {}
            #[cfg(feature = "lockstep")]
            Queue::Lockstep(queue) => queue.synchronize(),
            #[cfg(feature = "cuda")]
            Queue::Cuda(queue) => queue.synchronize()?,
        }
        Ok(())
    }

    /// Whether all queued work is done.
    pub fn is_idle(&self) -> Result<bool> {
        self.refuse_capture("asking for the device's progress")?;
        match &self.0.queue {
            Queue::None => Ok(true),
            #[cfg(feature = "lockstep")]
            Queue::Lockstep(queue) => Ok(queue.is_idle()),
            #[cfg(feature = "cuda")]
            Queue::Cuda(queue) => queue.is_idle(),
        }
    }

    /// Makes later work here wait for what is queued on `other`, which may be of any device.
    pub(crate) fn follow(&self, other: &Stream) -> Result<()> {
        if discriminant(&self.0.queue) != discriminant(&other.0.queue) {
            return other.synchronize();
        }
        if self.is(other) { Ok(()) } else { self.follow_mark(&other.mark()?) }
    }

    /// Makes later work here wait for a mark, which may be of any device.
    pub(super) fn follow_mark(&self, mark: &Mark) -> Result<()> {
        match (&self.0.queue, mark) {
            #[cfg(feature = "lockstep")]
            _ if self.device().account.failures.skips_waits() => Ok(()),
            #[cfg(feature = "lockstep")]
            (Queue::Lockstep(queue), Mark::Lockstep(position)) => {
                queue.wait_for(position.clone());
                Ok(())
            }
            #[cfg(feature = "cuda")]
            (Queue::Cuda(queue), Mark::Cuda(event)) => queue.wait_for(event),
            (_, mark) => mark.wait(),
        }
    }

    /// The end of the work that is queued so far. If the driver has no event to spare, this waits
    /// instead, so that it fails only if the stream has.
    pub(crate) fn mark(&self) -> Result<Mark> {
        match &self.0.queue {
            Queue::None => self.synchronize().map(|()| Mark::Reached),
            #[cfg(feature = "lockstep")]
            Queue::Lockstep(queue) => Ok(Mark::Lockstep(queue.end())),
            #[cfg(feature = "cuda")]
            Queue::Cuda(queue) => match queue.record() {
                Ok(event) => Ok(Mark::Cuda(Arc::new(event))),
                Err(_) => self.synchronize().map(|()| Mark::Reached),
            },
        }
    }

    /// Whether `other` is this stream or a clone of it.
    pub(crate) fn is(&self, other: &Stream) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// This stream or, during a capture, one whose work really runs.
    pub(super) fn immediate(&self) -> Stream {
        lock(&self.0.tape).as_ref().map_or(self, |tape| &tape.immediate).clone()
    }

    /// Whether the stream's work is being recorded instead of run.
    pub(crate) fn is_capturing(&self) -> bool {
        lock(&self.0.tape).is_some()
    }

    /// Fails during a capture. For operations whose host side a replay would not repeat.
    pub(crate) fn refuse_capture(&self, operation: &'static str) -> Result<()> {
        if self.is_capturing() { Err(Error::NotCapturable { operation }) } else { Ok(()) }
    }

    /// Queues a kernel for which `threads` GPU threads would each have one item. The launch may
    /// be smaller, so kernels loop. Zero threads launch nothing. It can be part of a captured step.
    ///
    /// A GPU compiles the kernel's PTX module when the first of its kernels is launched.
    /// `docs/kernels.md` shows how to write one.
    ///
    /// # Safety
    /// The kernel must be sound with these arguments. Each pointer must come from
    /// [`Buffer::as_ptr`](super::Buffer::as_ptr) or, if the kernel writes through it,
    /// [`Buffer::as_mut_ptr`](super::Buffer::as_mut_ptr), for this stream. From then until this
    /// call returns, the buffer must stay borrowed and no other thread may replay a step that uses it.
    /// [`Input::with_ptr`](super::Input::with_ptr) and [`Output::with_ptr`](super::Output::with_ptr)
    /// give pointers too, and see to both of these within their closures.
    pub unsafe fn launch<K: Kernel>(&self, kernel: K, threads: usize) -> Result<()> {
        if threads == 0 {
            return Ok(());
        }
        match &self.0.queue {
            // SAFETY: our caller vouches for the arguments, whose memory is freed in stream order.
            Queue::None => self.run_on_host(move || unsafe { cpu::run(&kernel, threads) }),
            #[cfg(feature = "lockstep")]
            Queue::Lockstep(_) => {
                // SAFETY: likewise.
                self.run_on_host(move || unsafe { lockstep::run(&kernel, threads) })
            }
            #[cfg(feature = "cuda")]
            // SAFETY: likewise.
            Queue::Cuda(queue) => unsafe { queue.launch(&kernel, threads)? },
        }
        Ok(())
    }

    /// Queues exactly `blocks` blocks of a kernel, on a device that [has blocks](Device::has_blocks).
    ///
    /// # Safety
    /// As for [`launch`](Stream::launch).
    pub(crate) unsafe fn launch_blocks<K: BlockKernel>(
        &self,
        _kernel: K,
        blocks: u32,
    ) -> Result<()> {
        match &self.0.queue {
            _ if blocks == 0 => {}
            Queue::None => unreachable!("the CPU back end has its own form of {}", K::NAME),
            #[cfg(feature = "lockstep")]
            Queue::Lockstep(_) => {
                // SAFETY: our caller vouches for the arguments, whose memory is freed in stream order.
                self.run_on_host(move || unsafe { lockstep::run_blocks(&_kernel, blocks) })
            }
            #[cfg(feature = "cuda")]
            // SAFETY: likewise.
            Queue::Cuda(queue) => unsafe { queue.launch_blocks(&_kernel, blocks)? },
        }
        Ok(())
    }

    /// Runs the CPU form of an operation in the stream's order, or records it during a capture.
    pub(crate) fn run_on_host(&self, work: impl Fn() + Send + Sync + 'static) {
        if let Some(tape) = lock(&self.0.tape).as_mut() {
            return tape.host_work.push(Arc::new(work));
        }
        match &self.0.queue {
            #[cfg(feature = "lockstep")]
            Queue::Lockstep(queue) => queue.push(work),
            _ => work(),
        }
    }

    /// Frees a block once the work that is queued so far is done.
    pub(super) fn free_in_order(&self, _block: HostBlock) {
        #[cfg(feature = "lockstep")]
        if let (Queue::Lockstep(queue), mut block) = (&self.0.queue, _block) {
            queue.push(move || block.spoil_from(0));
        }
    }

    /// Sets every byte of `len` elements.
    ///
    /// # Safety
    /// `to` must address `len` elements that this stream may write.
    pub(crate) unsafe fn fill<T: Pod>(&self, to: Ptr<T>, len: usize, byte: u8) -> Result<()> {
        let (to, bytes) = (to.cast::<u8>(), len * size_of::<T>());
        match &self.0.queue {
            _ if bytes == 0 => {}
            #[cfg(feature = "cuda")]
            // SAFETY: our caller vouches for the range, which is freed in stream order.
            Queue::Cuda(queue) => unsafe { queue.fill(to.address(), bytes, byte)? },
            // SAFETY: likewise.
            _ => self.run_on_host(move || unsafe { to.raw().write_bytes(byte, bytes) }),
        }
        Ok(())
    }

    /// Copies `len` elements.
    ///
    /// # Safety
    /// `from` must address `len` elements that this stream may read, and `to` as many others that
    /// it may write, until the copy is done.
    pub(crate) unsafe fn copy<T: Pod>(&self, from: Ptr<T>, to: Ptr<T>, len: usize) -> Result<()> {
        let (from, to, bytes) = (from.cast::<u8>(), to.cast::<u8>(), len * size_of::<T>());
        match &self.0.queue {
            _ if bytes == 0 => {}
            #[cfg(feature = "cuda")]
            // SAFETY: our caller vouches for both ranges.
            Queue::Cuda(queue) => unsafe { queue.copy(from.address(), to.address(), bytes)? },
            // SAFETY: likewise.
            _ => self.run_on_host(move || unsafe {
                to.raw().copy_from_nonoverlapping(from.raw(), bytes)
            }),
        }
        Ok(())
    }

    /// The back end's own form of [`upload`](Stream::upload), which may wait for queued work.
    ///
    /// # Safety
    /// `to` must address as many bytes that this stream may write, and it must not be capturing.
    pub(super) unsafe fn upload_plainly(&self, from: &[u8], to: Ptr<u8>) -> Result<()> {
        // SAFETY: our caller vouches for the target, which is freed in stream order.
        let write = move |from: &[u8]| unsafe { to.raw().copy_from(from.as_ptr(), from.len()) };
        match &self.0.queue {
            _ if from.is_empty() => {}
            Queue::None => write(from),
            #[cfg(feature = "lockstep")]
            Queue::Lockstep(queue) => {
                let staged = from.to_vec();
                queue.push(move || write(&staged));
            }
            #[cfg(feature = "cuda")]
            // SAFETY: our caller vouches for the target.
            Queue::Cuda(queue) => unsafe { queue.upload(from, to.address())? },
        }
        Ok(())
    }

    /// Copies to the host, and waits for it.
    ///
    /// # Safety
    /// `from` must address `to.len()` elements that this stream may read.
    pub(crate) unsafe fn download<T: Pod>(&self, from: Ptr<T>, to: &mut [T]) -> Result<()> {
        self.refuse_capture("a copy to the host")?;
        // Earlier work that panics must not leave a copy queued into a slice that is gone.
        if !self.device().is_cuda() {
            self.synchronize()?;
        }
        // SAFETY: our caller vouches for the source, and `to` stays borrowed until the wait ends.
        unsafe { self.copy(from, Ptr::from_raw(to.as_mut_ptr()), to.len())? };
        self.synchronize()
    }

    /// Writes a few values, of a type aligned to four bytes or more, without waiting. Can be captured.
    ///
    /// # Safety
    /// As for [`upload`](Stream::upload).
    pub(crate) unsafe fn write_small<T: Pod>(&self, from: &[T], to: Ptr<T>) -> Result<()> {
        let chunks = bytemuck::cast_slice::<T, u32>(from).chunks(WriteSmall::WORDS);
        for (index, chunk) in chunks.enumerate() {
            let to = to.cast::<u32>().at(index * WriteSmall::WORDS);
            let mut kernel = WriteSmall { to, len: chunk.len() as u32, words: Default::default() };
            kernel.words.as_flattened_mut()[..chunk.len()].copy_from_slice(chunk);
            // SAFETY: the chunk lies within the range that our caller vouches for.
            unsafe { self.launch(kernel, chunk.len())? };
        }
        Ok(())
    }

    #[cfg(feature = "cuda")]
    pub(super) fn cuda(&self) -> Option<&cuda::Queue> {
        if let Queue::Cuda(queue) = &self.0.queue { Some(queue) } else { None }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({})", self.device())
    }
}
