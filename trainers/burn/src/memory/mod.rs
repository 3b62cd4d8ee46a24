//! Lends burn's memory to warpstore for the length of a call.
//!
//! The libraries share no stream, so they take turns: burn's work is done before a loan begins,
//! and warpstore's before it ends.

#[cfg(feature = "cuda")]
mod cuda;
mod flex;

use std::any::Any;
use std::mem::ManuallyDrop;

use burn::backend::DispatchDevice;
use burn::tensor::{Device, Shape, Tensor};
use warpstore::{Buffer, Stream};

use crate::{Element, Error, Result};

/// A device of burn's whose memory warpstore can use.
#[derive(Clone, Debug)]
pub(crate) enum Memory {
    Flex,
    #[cfg(feature = "cuda")]
    Cuda(cuda::Gpu),
}

/// The aligned elements of a tensor in row-major order, which stay in place while `_owner` lives.
struct Loan {
    address: usize,
    len: usize,
    _owner: Box<dyn Any>,
}

impl Memory {
    /// The memory of `device`, and the same device as warpstore knows it.
    pub fn of(device: &Device) -> Result<(Self, warpstore::Device)> {
        match device.clone().without_autodiff().as_dispatch() {
            DispatchDevice::Flex(_) => Ok((Self::Flex, warpstore::Device::cpu())),
            #[cfg(feature = "cuda")]
            DispatchDevice::Cube(cube @ burn_cubecl::CubeDevice::Cuda(gpu)) => {
                let ours = warpstore::Device::cuda(gpu.index.try_into().unwrap_or(u32::MAX))?;
                Ok((Self::Cuda(cuda::Gpu::new(cube)), ours))
            }
            _ => Err(Error::UnsupportedDevice(Box::new(device.clone()))),
        }
    }

    /// A new tensor, without autodiff, all of which `fill` writes on `stream`.
    pub fn write<const D: usize, T: Element, R>(
        &self,
        stream: &Stream,
        shape: [usize; D],
        fill: impl FnOnce(&mut Buffer<T>) -> Result<R>,
    ) -> Result<(Tensor<D, T::Kind>, R)> {
        let shape = Shape::new(shape);
        let len = shape.num_elements();
        let lend = |address| {
            let turn = Turn(stream);
            // SAFETY: both back ends pass `len` aligned elements that nothing else is using, and
            // keep them until this closure has waited for the stream. Any bits are a valid `T`.
            let result = fill(&mut unsafe { Buffer::from_raw(stream, address, len) }?)?;
            turn.end().map(|()| result)
        };
        match self {
            Self::Flex => flex::write::<D, T, R>(shape, lend),
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) => gpu.write::<D, T, R>(shape, lend),
        }
    }

    /// Gives `consume` the elements of each tensor in row-major order, to read on `stream`.
    pub fn read<const D: usize, T: Element, R>(
        &self,
        stream: &Stream,
        tensors: impl IntoIterator<Item = Tensor<D, T::Kind>>,
        consume: impl FnOnce(&[Buffer<T>]) -> Result<R>,
    ) -> Result<R> {
        let loans = tensors.into_iter().map(|tensor| self.lend::<D, T>(tensor));
        let loans = loans.collect::<Result<Vec<_>>>()?;
        #[cfg(feature = "cuda")]
        if let Self::Cuda(gpu) = self {
            gpu.wait()?;
        }
        let turn = Turn(stream);
        // SAFETY: burn has finished writing the elements, and changes in place only a tensor that
        // has one owner. The loans outlive the turn, and `consume` can only read.
        let borrow = |loan: &Loan| unsafe { Buffer::from_raw(stream, loan.address, loan.len) };
        let result = consume(&loans.iter().map(borrow).collect::<warpstore::Result<Vec<_>>>()?)?;
        turn.end().map(|()| result)
    }

    fn lend<const D: usize, T: Element>(&self, tensor: Tensor<D, T::Kind>) -> Result<Loan> {
        if tensor.dtype() != T::dtype() {
            return Err(Error::DType { expected: T::dtype(), found: tensor.dtype() });
        }
        let device = tensor.device();
        let tensor = tensor.without_autodiff().into_dispatch();
        let loan = match self {
            Self::Flex => flex::lend::<T>(tensor),
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) => gpu.lend(tensor)?,
        };
        loan.ok_or_else(|| Error::ForeignTensor(Box::new(device)))
    }
}

/// warpstore's turn with burn's memory. It waits for the stream even if the call fails or panics.
struct Turn<'a>(&'a Stream);

impl Turn<'_> {
    fn end(self) -> Result<()> {
        Ok(ManuallyDrop::new(self).0.synchronize()?)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // The call is already reporting a failure.
        let _ = self.0.synchronize();
    }
}
