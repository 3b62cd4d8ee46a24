//! Lends candle's memory to warpstore for the length of a call.
//!
//! In both functions `device` and `stream` are those of one bridge. So on the CPU a call is over
//! when it returns, and on a GPU candle frees and reuses memory only after the work queued here.

use bytemuck::Pod;
#[cfg(feature = "cuda")]
use candle_core::cuda::cudarc::driver::{DevicePtr, DevicePtrMut};
use candle_core::{Device, Storage, Tensor, WithDType};
use warpstore::{Buffer, Input, Stream, bf16, f16};

use crate::{Error, Result};

/// A type that moves between buffers and tensors: `u8`, `u32`, `i32`, `i64`, `u64`, `bf16`, `f16`,
/// `f32` or `f64`.
///
/// candle has no `u64`, so a tensor holds the same bits as `i64`.
pub trait Element: Pod + sealed::Stored {}

mod sealed {
    #[cfg(feature = "cuda")]
    use candle_core::cuda::CudaDType;
    #[cfg(feature = "cuda")]
    use candle_core::cuda::cudarc::driver::{DeviceRepr, ValidAsZeroBits};

    /// `As` is the tensor's type. It has the size and alignment of `Self`, and takes any bits.
    pub trait Stored {
        #[cfg(not(feature = "cuda"))]
        type As: candle_core::WithDType;
        #[cfg(feature = "cuda")]
        type As: candle_core::WithDType + CudaDType + DeviceRepr + ValidAsZeroBits;
    }
}

macro_rules! elements {
    ($($element:ty => $stored:ty),+) => {$(
        impl sealed::Stored for $element {
            type As = $stored;
        }
        impl Element for $element {}
    )+};
}
elements!(u8 => u8, u32 => u32, i32 => i32, i64 => i64, u64 => i64, f32 => f32, f64 => f64);
elements!(bf16 => bf16, f16 => f16);

/// Evaluates `$work`, a `Result`, with `$T` as the type that rows of `$dtype` have.
macro_rules! with_row_type {
    ($dtype:expr, $T:ident => $work:expr) => {
        match $dtype {
            candle_core::DType::F32 => {
                type $T = f32;
                $work
            }
            candle_core::DType::BF16 => {
                type $T = warpstore::bf16;
                $work
            }
            candle_core::DType::F16 => {
                type $T = warpstore::f16;
                $work
            }
            other => Err($crate::Error::RowType(other)),
        }
    };
}
pub(crate) use with_row_type;

/// New storage of `len` elements, which `fill` writes on `stream`.
pub(crate) fn write<T: Element, R>(
    device: &Device,
    stream: &Stream,
    len: usize,
    fill: impl FnOnce(&mut Buffer<T>) -> warpstore::Result<R>,
) -> Result<(Storage, R)> {
    let lend = |address| {
        // SAFETY: both callers below pass `len` zeroed elements that nothing else knows of yet,
        // and that outlive the buffer and its queued work.
        fill(&mut unsafe { Buffer::from_raw(stream, address, len) }?)
    };
    match device {
        Device::Cpu => {
            let mut values = vec![T::As::from_f64(0.0); len];
            let result = lend(values.as_mut_ptr().expose_provenance())?;
            Ok((Storage::Cpu(T::As::to_cpu_storage_owned(values)), result))
        }
        #[cfg(feature = "cuda")]
        Device::Cuda(gpu) => {
            let (mut values, queue) = (gpu.alloc_zeros::<T::As>(len)?, gpu.cuda_stream());
            let (address, record_write) = values.device_ptr_mut(&queue);
            let result = lend(address as usize)?;
            drop(record_write);
            let storage = candle_core::CudaStorage::wrap_cuda_slice(values, gpu.clone());
            Ok((Storage::Cuda(storage), result))
        }
        other => Err(Error::UnsupportedDevice(other.location())),
    }
}

/// Gives `consume` the elements of each tensor in row-major order, to read on `stream`.
pub(crate) fn read<T: Element, R>(
    device: &Device,
    stream: &Stream,
    tensors: &[&Tensor],
    consume: impl FnOnce(&[Input<'_, T>]) -> Result<R>,
) -> Result<R> {
    let contiguous = |tensor: &&Tensor| {
        if !tensor.device().same_device(device) {
            return Err(Error::ForeignTensor(tensor.device().location()));
        }
        if tensor.dtype() != T::As::DTYPE {
            return Err(Error::DType { expected: T::As::DTYPE, found: tensor.dtype() });
        }
        Ok(tensor.contiguous()?)
    };
    let tensors = tensors.iter().map(contiguous).collect::<Result<Vec<_>>>()?;
    let locked: Vec<_> = tensors.iter().map(Tensor::storage_and_layout).collect();
    #[cfg(feature = "cuda")]
    let queue = device.as_cuda_device().ok().map(|gpu| gpu.cuda_stream());
    #[cfg(feature = "cuda")]
    let mut record_reads = Vec::new();
    let mut buffers = Vec::new();
    for (storage, _) in &locked {
        let (address, len) = match &**storage {
            Storage::Cpu(storage) => {
                let values = storage.as_slice::<T::As>()?;
                (values.as_ptr().expose_provenance(), values.len())
            }
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => {
                let values = storage.as_cuda_slice::<T::As>()?;
                let (address, record) = values.device_ptr(queue.as_ref().expect("it is a GPU"));
                record_reads.push(record);
                (address as usize, values.len())
            }
            _ => return Err(Error::UnsupportedDevice(device.location())),
        };
        // SAFETY: this is the tensor's whole storage, which stays alive and locked against writers
        // for longer than the buffer lives. `consume` can only read it.
        buffers.push(unsafe { Buffer::from_raw(stream, address, len) }?);
    }
    let inputs = buffers.iter().zip(&locked).map(|(buffer, (_, layout))| {
        let start = layout.start_offset();
        buffer.slice(start..start + layout.shape().elem_count())
    });
    consume(&inputs.collect::<warpstore::Result<Vec<_>>>()?)
}
