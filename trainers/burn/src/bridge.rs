//! One device, as burn and as warpstore know it.

use burn::tensor::{Device, Tensor, kind};
use warpstore::{Buffer, Input, Stream};

use crate::memory::Memory;
use crate::{Element, Result};

/// A burn device and a warpstore stream, whose calls take effect in the order that they are made.
///
/// Clones are cheap and share both.
///
/// ```
/// use warpstore_burn::Bridge;
///
/// let bridge = Bridge::auto()?;
/// let doubled = bridge.tensor(&[1.0_f32, 2.0])? * 2.0;
/// assert_eq!(bridge.buffer::<f32, _>(doubled)?.to_vec(bridge.stream())?, [2.0, 4.0]);
/// # Ok::<(), warpstore_burn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Bridge {
    device: Device,
    memory: Memory,
    stream: Stream,
}

impl Bridge {
    /// Joins warpstore to `device`, which is `flex` or CUDA.
    pub fn new(device: &Device) -> Result<Self> {
        let (memory, ours) = Memory::of(device)?;
        Ok(Self { device: device.clone(), memory, stream: ours.stream()? })
    }

    /// The first GPU if this build and this machine have one, and otherwise `flex`, with autodiff.
    pub fn auto() -> Result<Self> {
        #[cfg(feature = "cuda")]
        if warpstore::Device::auto()?.is_cuda() {
            return Self::new(&Device::cuda(0).autodiff());
        }
        Self::new(&Device::flex().autodiff())
    }

    /// The device for tensors and modules.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The stream for tables and buffers.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Copies a buffer, within the device, or a host slice to a new one-dimensional tensor of the
    /// same element type.
    pub fn tensor<'a, T: Element>(
        &self,
        values: impl Into<Input<'a, T>>,
    ) -> Result<Tensor<1, T::Kind>> {
        let values = values.into();
        let copy = |buffer: &mut Buffer<T>| Ok(buffer.copy_from(&self.stream, values)?);
        let (tensor, ()) = self.write([values.len()], copy)?;
        Ok(if self.device.is_autodiff() { self.with_autodiff(tensor) } else { tensor })
    }

    /// Copies a tensor's elements, in row-major order and within the device, to a new buffer.
    pub fn buffer<T: Element, const D: usize>(
        &self,
        tensor: Tensor<D, T::Kind>,
    ) -> Result<Buffer<T>> {
        self.read([tensor], |elements: &[Buffer<T>]| {
            let mut copy = Buffer::zeroed(&self.stream, elements[0].len())?;
            copy.copy_from(&self.stream, &elements[0])?;
            Ok(copy)
        })
    }

    /// See [`Memory::write`].
    pub(crate) fn write<const D: usize, T: Element, R>(
        &self,
        shape: [usize; D],
        fill: impl FnOnce(&mut Buffer<T>) -> Result<R>,
    ) -> Result<(Tensor<D, T::Kind>, R)> {
        self.memory.write(&self.stream, shape, fill)
    }

    /// See [`Memory::read`].
    pub(crate) fn read<const D: usize, T: Element, R>(
        &self,
        tensors: impl IntoIterator<Item = Tensor<D, T::Kind>>,
        consume: impl FnOnce(&[Buffer<T>]) -> Result<R>,
    ) -> Result<R> {
        self.memory.read(&self.stream, tensors, consume)
    }

    /// A new tensor of `shape`, without autodiff, which `compute` writes from a matrix.
    pub(crate) fn map<T: Element, U: Element, const D: usize>(
        &self,
        input: Tensor<2, T::Kind>,
        shape: [usize; D],
        compute: impl FnOnce(&Stream, &Buffer<T>, &mut Buffer<U>) -> warpstore::Result<()>,
    ) -> Result<Tensor<D, U::Kind>> {
        self.read([input], |input| {
            Ok(self.write(shape, |output| Ok(compute(&self.stream, &input[0], output)?))?.0)
        })
    }

    /// burn refuses to combine tensors whose ways of checkpointing differ, so this takes the device's.
    pub(crate) fn with_autodiff<const D: usize, K: kind::Autodiff>(
        &self,
        tensor: Tensor<D, K>,
    ) -> Tensor<D, K> {
        match self.device.gradient_checkpointing_strategy() {
            Some(strategy) => tensor.autodiff().with_gradient_checkpointing_strategy(strategy),
            None => tensor.autodiff(),
        }
    }
}
