//! The memory of tensors on an NVIDIA GPU.
//!
//! CubeCL keeps its streams to itself, and they do not follow CUDA's default stream. So there is
//! none to queue on or to wait for an event, and it is the host that waits.

use burn::backend::fusion::custom::{OperationIr, OperationOutput, StreamId};
use burn::backend::fusion::{NoOp, get_client};
use burn::backend::ir::{BackendIr, InitOperationIr};
use burn::backend::{
    BackendTensor, Cube, DispatchKindConversion, DispatchTensor, DispatchTensorKind,
};
use burn::tensor::{Shape, Tensor};
use burn_cubecl::cubecl::cuda::CudaRuntime;
use burn_cubecl::cubecl::future::block_on;
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::ops::numeric::empty_device_contiguous_dtype;
use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{CubeBackend, CubeDevice};
use cubecl_runtime::runtime::Runtime;

use super::Loan;
use crate::{Element, Error, Result};

/// A CUDA device of CubeCL's. Like warpstore, it uses the primary context.
#[derive(Clone, Debug)]
pub(crate) struct Gpu(CubeDevice);

impl Gpu {
    pub(super) fn new(device: &CubeDevice) -> Self {
        Self(device.clone())
    }

    /// Waits for the kernels that burn has launched for this thread, and for those of other
    /// threads that wrote the tensors on loan.
    pub(super) fn wait(&self) -> Result<()> {
        block_on(self.0.client().sync()).map_err(|error| Error::Burn(error.into()))
    }

    /// A new tensor, whose address `fill` gets first.
    pub(super) fn write<const D: usize, T: Element, R>(
        &self,
        shape: Shape,
        fill: impl FnOnce(usize) -> Result<R>,
    ) -> Result<(Tensor<D, T::Kind>, R)> {
        let (device, dtype) = (&self.0, T::dtype());
        let tensor =
            empty_device_contiguous_dtype(device.client(), device.clone(), shape.clone(), dtype);
        let loan = pin(&tensor)?;
        // CubeCL hands out memory that kernels earlier in its stream may still be using.
        self.wait()?;
        let result = fill(loan.address)?;

        // Fusion learns of a finished tensor as it does of one that was uploaded.
        let (fusion, handle) =
            (get_client::<CubeBackend>(device), CubeBackend::float_tensor_handle(tensor));
        let init = InitOperationIr::create(shape, dtype, || fusion.register_tensor_handle(handle));
        let (init, nothing) = (OperationIr::Init(init), NoOp::<CubeBackend>::new());
        let tensor = fusion.register(StreamId::current(), init, nothing).output();
        let tensor: BackendTensor<Cube> = match dtype.is_float() {
            true => BackendTensor::Float(tensor),
            false => BackendTensor::Int(tensor),
        };
        Ok((Tensor::from_dispatch(DispatchTensor::from_backend(tensor)), result))
    }

    /// The elements of a tensor, unless it is on another device. They are ready after a
    /// [`wait`](Self::wait).
    pub(super) fn lend(&self, tensor: DispatchTensor) -> Result<Option<Loan>> {
        // Resolving launches the operations that fusion has been holding back.
        let tensor = match tensor.kind {
            DispatchTensorKind::Cube(BackendTensor::Float(tensor)) => {
                tensor.client.clone().resolve_tensor_float::<CubeBackend>(tensor)
            }
            DispatchTensorKind::Cube(BackendTensor::Int(tensor)) => {
                tensor.client.clone().resolve_tensor_int::<CubeBackend>(tensor)
            }
            _ => return Ok(None),
        };
        (tensor.device == self.0).then(|| pin(&into_contiguous(tensor))).transpose()
    }
}

/// Keeps CubeCL from freeing, moving or overwriting a contiguous tensor's memory.
fn pin(tensor: &CubeTensor) -> Result<Loan> {
    let memory =
        tensor.client.get_resource::<<CudaRuntime as Runtime>::Server>(tensor.handle.clone());
    let memory = memory.map_err(|error| Error::Burn(error.into()))?;
    let (address, len) = (memory.resource().ptr as usize, tensor.meta.shape().num_elements());
    Ok(Loan { address, len, _owner: Box::new((memory, tensor.clone())) })
}
