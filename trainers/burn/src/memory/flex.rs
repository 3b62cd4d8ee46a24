//! The memory of tensors on the CPU.

use burn::backend::{BackendTensor, DispatchTensor, DispatchTensorKind};
use burn::tensor::{Device, Shape, Tensor, TensorData};

use super::Loan;
use crate::{Element, Result};

/// A new tensor, whose address `fill` gets first.
pub(super) fn write<const D: usize, T: Element, R>(
    shape: Shape,
    fill: impl FnOnce(usize) -> Result<R>,
) -> Result<(Tensor<D, T::Kind>, R)> {
    let mut values = vec![T::zeroed(); shape.num_elements()];
    let result = fill(values.as_mut_ptr().expose_provenance())?;
    Ok((Tensor::from_data(TensorData::new(values, shape), (&Device::flex(), T::dtype())), result))
}

/// The elements of a tensor of `T`, unless it is on another device.
pub(super) fn lend<T: Element>(tensor: DispatchTensor) -> Option<Loan> {
    let DispatchTensorKind::Flex(BackendTensor::Float(tensor) | BackendTensor::Int(tensor)) =
        tensor.kind
    else {
        return None;
    };
    // The elements are on the heap, where a move of the tensor leaves them.
    let tensor = if tensor.is_contiguous() { tensor } else { tensor.to_contiguous() };
    let values = tensor.as_slice::<T>()?;
    let (address, len) = (values.as_ptr().expose_provenance(), values.len());
    Some(Loan { address, len, _owner: Box::new(tensor) })
}
