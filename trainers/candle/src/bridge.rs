//! One device, as candle and as warpstore know it.

use candle_core::op::BackpropOp;
use candle_core::{Device, Storage, Tensor};
use warpstore::{Buffer, Input, Stream};

use crate::memory::{self, Element};
use crate::{Error, Result};

/// A candle device and a warpstore stream whose work runs in the order of the calls.
///
/// Clones are cheap and share both.
///
/// ```
/// use warpstore_candle::Bridge;
///
/// let bridge = Bridge::auto()?;
/// let doubled = (bridge.tensor(&[1.0_f32, 2.0])? * 2.0)?;
/// assert_eq!(bridge.buffer::<f32>(&doubled)?.to_vec(bridge.stream())?, [2.0, 4.0]);
/// # Ok::<(), warpstore_candle::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Bridge {
    device: Device,
    stream: Stream,
}

impl Bridge {
    /// Joins warpstore to `device`. A GPU's stream then stays open until the process ends.
    pub fn new(device: &Device) -> Result<Self> {
        let stream = match device {
            Device::Cpu => warpstore::Device::cpu().stream()?,
            #[cfg(feature = "cuda")]
            Device::Cuda(gpu) => share_stream(gpu)?,
            other => return Err(Error::UnsupportedDevice(other.location())),
        };
        Ok(Self { device: device.clone(), stream })
    }

    /// The first GPU if this build and this machine have one, and otherwise the CPU.
    pub fn auto() -> Result<Self> {
        if warpstore::Device::auto()?.is_cuda() && cfg!(feature = "cuda") {
            return Self::new(&Device::new_cuda_with_stream(0)?);
        }
        Self::new(&Device::Cpu)
    }

    /// The device for tensors.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The stream for tables and buffers.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Copies a buffer, within the device, or a host slice to a new one-dimensional tensor.
    pub fn tensor<'a, T: Element>(&self, values: impl Into<Input<'a, T>>) -> Result<Tensor> {
        let values = values.into();
        let (storage, ()) = memory::write(&self.device, &self.stream, values.len(), |buffer| {
            buffer.copy_from(&self.stream, values)
        })?;
        Ok(Tensor::from_storage(storage, values.len(), BackpropOp::none(), false))
    }

    /// Copies a tensor's elements, in row-major order and within the device, to a new buffer.
    pub fn buffer<T: Element>(&self, tensor: &Tensor) -> Result<Buffer<T>> {
        let mut copy = Buffer::zeroed(&self.stream, tensor.elem_count())?;
        memory::read(&self.device, &self.stream, &[tensor], |buffers| {
            Ok(copy.copy_from(&self.stream, buffers[0])?)
        })?;
        Ok(copy)
    }

    /// New storage of `len` elements, which `work` makes of the elements of `tensor`.
    pub(crate) fn map<T: Element, U: Element>(
        &self,
        tensor: &Tensor,
        len: usize,
        work: impl FnOnce(Input<'_, T>, &mut Buffer<U>) -> warpstore::Result<()>,
    ) -> Result<Storage> {
        let Self { device, stream } = self;
        memory::read(device, stream, &[tensor], |inputs| {
            Ok(memory::write(device, stream, len, |output| work(inputs[0], output))?.0)
        })
    }
}

#[cfg(feature = "cuda")]
fn share_stream(gpu: &candle_core::CudaDevice) -> Result<Stream> {
    /// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
    const LEGACY: usize = 1;
    const PER_THREAD: usize = 2;

    let shared = gpu.cuda_stream();
    let device = warpstore::Device::cuda(shared.context().ordinal() as u32)?;
    // The per-thread handle names another stream on each thread, whereas a `Stream` may move
    // between threads. The legacy stream is one queue, which the driver orders with all of those.
    let raw = match shared.cu_stream() {
        raw if raw.addr() == PER_THREAD => std::ptr::without_provenance_mut(LEGACY),
        raw => raw.cast(),
    };
    // Tables and buffers remember the stream, and may outlive the bridge and candle's device.
    std::mem::forget(shared);
    // SAFETY: candle opens the primary context, and the stream is never destroyed. candle has no
    // call that starts a capture.
    Ok(unsafe { Stream::from_raw(&device, raw) }?)
}
