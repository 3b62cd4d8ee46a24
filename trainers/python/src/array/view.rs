//! What an array or a tensor says about its memory.

use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::dtype::DType;
use super::torch::Torch;
use crate::device::Device;
use crate::error::{Result, invalid};

pub struct View<'py> {
    pub object: Bound<'py, PyAny>,
    /// Present for a tensor.
    pub torch: Option<&'static Torch>,
    pub dtype: Option<DType>,
    pub device: Device,
    pub shape: Vec<usize>,
    pub address: usize,
    /// Whether the elements lie at `address` in row-major order.
    pub is_plain: bool,
}

/// The element type of an array or a tensor, if it is a known one.
pub fn dtype_of(value: &Bound<'_, PyAny>) -> Result<Option<DType>> {
    if let Ok(array) = value.cast::<PyUntypedArray>() {
        return Ok(numpy_dtype(array));
    }
    let Some(torch) = Torch::of(value)? else { return Ok(None) };
    Ok(torch.known_dtype(&value.getattr(intern!(value.py(), "dtype"))?))
}

impl<'py> View<'py> {
    /// Errors call the value `what`.
    pub fn new(what: &str, value: &Bound<'py, PyAny>) -> Result<Self> {
        if let Ok(array) = value.cast::<PyUntypedArray>() {
            return Ok(Self::of_array(array));
        }
        if let Some(torch) = Torch::of(value)? {
            return Self::of_tensor(what, value, torch);
        }
        let found = value.get_type().name()?;
        let message = format!("{what} must be a NumPy array or a torch tensor, not {found}");
        Err(PyTypeError::new_err(message).into())
    }

    /// A copy with elements of `dtype` in row-major order.
    pub fn converted(&self, what: &str, dtype: DType) -> Result<Self> {
        let py = self.object.py();
        let copy = match self.torch {
            None => self.object.call_method1(intern!(py, "astype"), (dtype.name(), "C"))?,
            Some(torch) => (self.object.call_method1(intern!(py, "to"), (torch.dtype(dtype),))?)
                .call_method0(intern!(py, "resolve_neg"))?
                .call_method0(intern!(py, "contiguous"))?,
        };
        Self::new(what, &copy)
    }

    /// A copy of a tensor of 64-bit integers. Those that do not fit a `u32` get the low bits of
    /// `u32::MAX`, which the device reports as a fault.
    pub fn saturated(&self, what: &str) -> Result<Self> {
        let py = self.object.py();
        let mut signed = self.object.clone();
        if self.dtype == Some(DType::U64) {
            signed = signed.call_method1("view", (Torch::get(py)?.dtype(DType::I64),))?;
        }
        Self::new(what, &signed.call_method1(intern!(py, "clamp"), (-1, u32::MAX))?)
    }

    fn of_array(array: &Bound<'py, PyUntypedArray>) -> Self {
        Self {
            object: array.clone().into_any(),
            torch: None,
            dtype: numpy_dtype(array),
            device: Device::Cpu,
            shape: array.shape().to_vec(),
            // SAFETY: the array is live, and this thread is attached to the interpreter.
            address: unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }
                .expose_provenance(),
            is_plain: array.is_c_contiguous() && array.is_aligned(),
        }
    }

    fn of_tensor(what: &str, tensor: &Bound<'py, PyAny>, torch: &'static Torch) -> Result<Self> {
        let py = tensor.py();
        let layout = tensor.getattr(intern!(py, "layout"))?;
        if !layout.is(&torch.strided) {
            return Err(invalid(format!("{what} has layout {layout}, but must be strided")));
        }
        let device = if tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
            Device::Cuda(tensor.call_method0(intern!(py, "get_device"))?.extract()?)
        } else if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            Device::Cpu
        } else {
            let device = tensor.getattr("device")?;
            return Err(invalid(format!("{what} is on device {device}, which is not supported")));
        };
        Ok(Self {
            object: tensor.clone(),
            torch: Some(torch),
            dtype: torch.known_dtype(&tensor.getattr(intern!(py, "dtype"))?),
            device,
            shape: (tensor.getattr(intern!(py, "shape"))?.cast::<PyTuple>()?.iter_borrowed())
                .map(|len| len.extract())
                .collect::<PyResult<_>>()?,
            address: tensor.call_method0(intern!(py, "data_ptr"))?.extract()?,
            is_plain: tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()?
                && !tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()?,
        })
    }
}

fn numpy_dtype(array: &Bound<'_, PyUntypedArray>) -> Option<DType> {
    let dtype = array.dtype();
    let known = match (dtype.kind(), dtype.itemsize()) {
        (b'b', 1) => DType::Bool,
        (b'u', 1) => DType::U8,
        (b'i', 4) => DType::I32,
        (b'u', 4) => DType::U32,
        (b'i', 8) => DType::I64,
        (b'u', 8) => DType::U64,
        (b'f', 2) => DType::F16,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        _ => return None,
    };
    (dtype.is_native_byteorder() != Some(false)).then_some(known)
}
