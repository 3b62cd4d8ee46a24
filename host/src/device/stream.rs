//! Streams: queues of device work.

use std::fmt;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use warpstore_kernels::memory::Poke;
use warpstore_kernels::{BlockKernel, Kernel, Ptr};

use super::capture::Tape;
#[cfg(feature = "cuda")]
use super::cuda;
use super::{Backend, Device, cpu, lock};
use crate::{Error, Result};

/// A queue of work on a device. Clones refer to the same queue.
///
/// On a GPU a call returns once its work is queued. Tables and buffers remember the streams that
/// used them and order a later use on another stream after that work, so results are those of the
/// order of the calls. On the CPU a call is complete when it returns.
#[derive(Clone)]
pub struct Stream(pub(super) Arc<Queue>);

pub(super) struct Queue {
    pub device: Device,
    /// Present while the stream's work is being recorded instead of run.
    pub tape: Mutex<Option<Tape>>,
    #[cfg(feature = "cuda")]
    pub cuda: Option<cuda::Queue>,
}

impl Stream {
    pub(super) fn new(device: &Device) -> Result<Self> {
        Ok(Self(Arc::new(Queue {
            device: device.clone(),
            tape: Mutex::new(None),
            #[cfg(feature = "cuda")]
            cuda: device.gpu().map(cuda::Queue::new).transpose()?,
        })))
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
        let cuda = Some(cuda::Queue::borrowed(gpu, raw.cast()));
        Ok(Self(Arc::new(Queue { device: device.clone(), tape: Mutex::new(None), cuda })))
    }

    /// The `CUstream`, for queueing other kernels between warpstore's. `None` on the CPU.
    pub fn as_raw(&self) -> Option<*mut std::ffi::c_void> {
        #[cfg(feature = "cuda")]
        return self.0.cuda.as_ref().map(|queue| queue.raw().cast());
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
        #[cfg(feature = "cuda")]
        if let Some(queue) = &self.0.cuda {
            return queue.synchronize();
        }
        Ok(())
    }

    /// Whether all queued work is done.
    pub fn is_idle(&self) -> Result<bool> {
        self.refuse_capture("asking for the device's progress")?;
        #[cfg(feature = "cuda")]
        if let Some(queue) = &self.0.cuda {
            return queue.is_idle();
        }
        Ok(true)
    }

    /// Whether `other` is this stream or a clone of it.
    pub(crate) fn is(&self, other: &Stream) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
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
    /// be smaller, so kernels loop. Zero threads launch nothing.
    ///
    /// # Safety
    /// The kernel's contract must hold, with pointers that were obtained for this stream.
    pub(crate) unsafe fn launch<K: Kernel>(&self, kernel: K, threads: usize) -> Result<()> {
        if threads == 0 {
            return Ok(());
        }
        match &self.device().backend {
            // SAFETY: the caller's contract.
            Backend::Cpu => self.run_on_host(move || unsafe { cpu::run(&kernel, threads) }),
            #[cfg(feature = "lockstep")]
            Backend::Lockstep => {
                // SAFETY: the caller's contract.
                self.run_on_host(move || unsafe { super::lockstep::run(&kernel, threads) })
            }
            #[cfg(feature = "cuda")]
            // SAFETY: the caller's contract.
            Backend::Cuda(_) => return unsafe { self.cuda().launch(&kernel, threads) },
        }
        Ok(())
    }

    /// [`launch`](Stream::launch), for the benchmarks' own kernels. Not part of the stable API.
    ///
    /// # Safety
    /// The kernel's contract must hold, with pointers from [`Buffer::as_raw`](super::Buffer::as_raw).
    #[doc(hidden)]
    pub unsafe fn launch_kernel<K: Kernel>(&self, kernel: K, threads: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.launch(kernel, threads) }
    }

    /// Queues exactly `blocks` blocks of a kernel, on a device that [has blocks](Device::has_blocks).
    ///
    /// # Safety
    /// As for [`launch`](Stream::launch).
    pub(crate) unsafe fn launch_blocks<K: BlockKernel>(
        &self,
        kernel: K,
        blocks: u32,
    ) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        #[cfg(feature = "cuda")]
        if let Some(queue) = &self.0.cuda {
            // SAFETY: the caller's contract.
            return unsafe { queue.launch_blocks(&kernel, blocks) };
        }
        #[cfg(feature = "lockstep")]
        if self.device().has_blocks() {
            // SAFETY: the caller's contract.
            self.run_on_host(move || unsafe { super::lockstep::run_blocks(&kernel, blocks) });
            return Ok(());
        }
        let _ = kernel;
        unreachable!("the CPU back end has its own form of {}", K::NAME)
    }

    /// Runs the CPU form of an operation, or records it during a capture.
    pub(crate) fn run_on_host(&self, work: impl Fn() + Send + Sync + 'static) {
        if let Some(tape) = lock(&self.0.tape).as_mut() {
            return tape.host_work.push(Box::new(work));
        }
        work();
    }

    /// Sets every byte of `len` elements.
    ///
    /// # Safety
    /// `to` must address `len` elements and have been obtained for writing on this stream.
    pub(crate) unsafe fn fill<T: Pod>(&self, to: Ptr<T>, len: usize, byte: u8) -> Result<()> {
        let (to, bytes) = (to.cast::<u8>(), len * size_of::<T>());
        if bytes == 0 {
            return Ok(());
        }
        #[cfg(feature = "cuda")]
        if let Some(queue) = &self.0.cuda {
            // SAFETY: the caller's contract.
            return unsafe { queue.fill(to.address(), bytes, byte) };
        }
        // SAFETY: the caller's contract.
        self.run_on_host(move || unsafe { to.raw().write_bytes(byte, bytes) });
        Ok(())
    }

    /// Copies `len` elements within the device.
    ///
    /// # Safety
    /// Both pointers must address `len` elements, not overlap, and have been obtained for this stream.
    pub(crate) unsafe fn copy<T: Pod>(&self, from: Ptr<T>, to: Ptr<T>, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        #[cfg(feature = "cuda")]
        if let Some(queue) = &self.0.cuda {
            // SAFETY: the caller's contract.
            return unsafe { queue.copy(from.address(), to.address(), len * size_of::<T>()) };
        }
        // SAFETY: the caller's contract.
        self.run_on_host(move || unsafe { to.raw().copy_from_nonoverlapping(from.raw(), len) });
        Ok(())
    }

    /// Copies from the host. `from` may be reused as soon as this returns.
    ///
    /// # Safety
    /// `to` must address `from.len()` elements and have been obtained for writing on this stream.
    pub(crate) unsafe fn upload<T: Pod>(&self, from: &[T], to: Ptr<T>) -> Result<()> {
        self.refuse_capture("a copy from the host")?;
        // SAFETY: the caller's contract. The driver stages pageable memory before it returns.
        unsafe { self.copy(Ptr::from_raw(from.as_ptr().cast_mut()), to, from.len()) }
    }

    /// Copies to the host, and waits for it.
    ///
    /// # Safety
    /// `from` must address `to.len()` elements and have been obtained on this stream.
    pub(crate) unsafe fn download<T: Pod>(&self, from: Ptr<T>, to: &mut [T]) -> Result<()> {
        self.refuse_capture("a copy to the host")?;
        // SAFETY: the caller's contract; `to` stays borrowed until the copy is done.
        unsafe { self.copy(from, Ptr::from_raw(to.as_mut_ptr()), to.len())? };
        self.synchronize()
    }

    /// Writes a few values, of a type aligned to four bytes or more, without waiting. Can be captured.
    ///
    /// # Safety
    /// As for [`upload`](Stream::upload).
    pub(crate) unsafe fn poke<T: Pod>(&self, from: &[T], to: Ptr<T>) -> Result<()> {
        for (index, chunk) in bytemuck::cast_slice::<T, u32>(from).chunks(Poke::WORDS).enumerate() {
            let to = to.cast::<u32>().at(index * Poke::WORDS);
            let mut kernel = Poke { to, len: chunk.len() as u32, words: Default::default() };
            kernel.words.as_flattened_mut()[..chunk.len()].copy_from_slice(chunk);
            // SAFETY: the chunk lies within the caller's range.
            unsafe { self.launch(kernel, chunk.len())? };
        }
        Ok(())
    }

    #[cfg(feature = "cuda")]
    pub(super) fn cuda(&self) -> &cuda::Queue {
        self.0.cuda.as_ref().expect("a GPU's stream has a CUDA queue")
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({})", self.device())
    }
}
