//! Where a call runs, and how it takes its arrays and makes its results.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyRange, PyTuple};
use warpstore::{Input, Stream};

use super::dtype::{DType, Element};
use super::lent::{Fresh, Lent, OnCpu};
use super::torch::Torch;
use super::view::View;
use crate::device::Device;
use crate::error::{Exception, Result, invalid};

/// A device and a stream on it. A call with tensors runs on torch's current stream, and gives
/// tensors. Any other runs on the device's own, and gives NumPy arrays.
pub struct Site {
    device: Device,
    stream: Stream,
    torch: Option<&'static Torch>,
}

impl Site {
    /// The site of a call on `device` whose main argument is `sample`.
    pub fn like(device: Device, sample: &Bound<'_, PyAny>) -> Result<Self> {
        match Torch::of(sample)? {
            Some(_) => Self::torch(sample.py(), device),
            None => Self::numpy(device),
        }
    }

    pub fn numpy(device: Device) -> Result<Self> {
        Ok(Self { device, stream: device.stream()?, torch: None })
    }

    pub fn torch(py: Python<'_>, device: Device) -> Result<Self> {
        let torch = Torch::get(py)?;
        Ok(Self { device, stream: torch.current_stream(py, device)?, torch: Some(torch) })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The elements of an array, of a list, or of a tensor on the site's device. They are copied only
    /// if they have a related dtype, or strides with gaps. Errors call them `what`.
    pub fn read<T: Element>(&self, what: &str, value: &Bound<'_, PyAny>) -> Result<Lent<T>> {
        let py = value.py();
        if value.is_instance_of::<PyList>()
            || value.is_instance_of::<PyTuple>()
            || value.is_instance_of::<PyRange>()
        {
            return self.read_list(what, value);
        }
        let mut view = View::new(what, value)?;
        self.ensure_reaches(what, &view)?;
        match view.dtype {
            Some(dtype) if T::SAME.contains(&dtype) => {
                if !view.is_plain {
                    view = view.converted(what, dtype)?;
                }
            }
            // NumPy and torch would wrap around.
            Some(dtype @ (DType::I64 | DType::U64))
                if T::CONVERTED.contains(&dtype) && view.device == Device::Cpu =>
            {
                let wide = self.read::<u64>(what, value)?;
                let values = wide.on_host().unwrap_or_default().iter();
                let values = narrowed(what, values.map(|value| value.cast_signed().into()))?;
                return Ok(Lent::copied(py, values, view.shape));
            }
            Some(DType::I64 | DType::U64) if T::CONVERTED.contains(&DType::I64) => {
                view = view.saturated(what)?.converted(what, T::TORCH)?;
            }
            Some(dtype) if T::CONVERTED.contains(&dtype) => {
                view = view.converted(what, T::TORCH)?;
            }
            _ => return Err(wrong_dtype::<T>(what, value)?.into()),
        }
        let may_be_negative = (view.dtype, T::NUMPY) == (Some(DType::I32), DType::U32);
        let lent = Lent::new(what, view, &self.stream, OnCpu::Slice)?;
        let signed = lent.on_host().filter(|_| may_be_negative).map(bytemuck::cast_slice::<T, i32>);
        match signed.and_then(|values| values.iter().copied().min()) {
            Some(least @ ..0) => Err(out_of_range(what, least.into())),
            _ => Ok(lent),
        }
    }

    /// A new array or tensor, for a call to write.
    pub fn empty<T: Element>(&self, py: Python<'_>, shape: &[usize]) -> Result<Fresh<T>> {
        let shape = PyTuple::new(py, shape)?;
        let array = match self.torch {
            None => py.import("numpy")?.call_method1("empty", (shape, T::NUMPY.name()))?,
            Some(torch) => torch.empty(shape, self.device, T::TORCH)?,
        };
        let view = View::new("the output", &array)?;
        self.ensure_reaches("the output", &view)?;
        let on_cpu = if self.torch.is_some() { OnCpu::Buffer } else { OnCpu::Slice };
        Lent::new("the output", view, &self.stream, on_cpu).map(Fresh)
    }

    /// A new array or tensor with a copy of `values`.
    pub fn copy<T: Element>(
        &self,
        py: Python<'_>,
        shape: &[usize],
        values: Input<'_, T>,
    ) -> Result<Py<PyAny>> {
        let mut copy = self.empty(py, shape)?;
        py.detach(|| copy.output().copy_from(&self.stream, values))?;
        Ok(copy.finish())
    }

    fn read_list<T: Element>(&self, what: &str, list: &Bound<'_, PyAny>) -> Result<Lent<T>> {
        let py = list.py();
        if T::from_integer(0).is_none() {
            let array = py.import("numpy")?.call_method1("asarray", (list, T::NUMPY.name()))?;
            return self.read(what, &array);
        }
        // NumPy would make floats of a list with both small and very large integers.
        let values: Vec<i128> = list.extract().map_err(|error| {
            PyTypeError::new_err(format!("{what} must be a flat list of integers ({error})"))
        })?;
        let shape = vec![values.len()];
        Ok(Lent::copied(py, narrowed(what, values.into_iter())?, shape))
    }

    fn ensure_reaches(&self, what: &str, view: &View<'_>) -> Result<()> {
        let (found, expected) = (view.device, self.device);
        if view.torch.is_some() && found != expected {
            return Err(invalid(format!("{what} is on device {found}, but must be on {expected}")));
        }
        if found != Device::Cpu && self.torch.is_none() {
            let message = format!("{what} is on device {found}, but the call's ids are no tensor");
            return Err(invalid(message));
        }
        Ok(())
    }
}

fn narrowed<T: Element>(what: &str, values: impl Iterator<Item = i128>) -> Result<Vec<T>> {
    values.map(|value| T::from_integer(value).ok_or_else(|| out_of_range(what, value))).collect()
}

fn out_of_range(what: &str, value: i128) -> Exception {
    invalid(format!("{what} holds {value}, which is out of range"))
}

fn wrong_dtype<T: Element>(what: &str, value: &Bound<'_, PyAny>) -> PyResult<PyErr> {
    let allowed: Vec<_> = T::SAME.iter().chain(T::CONVERTED).map(|dtype| dtype.name()).collect();
    let (found, allowed) = (value.getattr("dtype")?, allowed.join(", "));
    Ok(PyTypeError::new_err(format!("{what} has dtype {found}, but must have one of {allowed}")))
}
