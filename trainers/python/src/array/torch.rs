//! What is needed of torch, found only once the program has imported it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use warpstore::Stream;

use super::dtype::DType;
use crate::device::Device;
use crate::error::{Error, Result};

pub struct Torch {
    module: Py<PyAny>,
    pub tensor: Py<PyAny>,
    pub strided: Py<PyAny>,
    empty: Py<PyAny>,
    /// The keywords of `empty` for each device and dtype so far.
    keywords: Mutex<BTreeMap<(Device, DType), Py<PyDict>>>,
    /// Absent from builds without CUDA. `torch.cuda.current_stream` takes several microseconds, so
    /// Triton's launches use this too.
    raw_stream: Option<Py<PyAny>>,
    /// In the order of [`DType::ALL`].
    dtypes: Vec<Py<PyAny>>,
}

static TORCH: PyOnceLock<Torch> = PyOnceLock::new();

impl Torch {
    /// Imports torch.
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        TORCH.get_or_try_init(py, || {
            let module = py.import("torch")?;
            let get = |name| module.getattr(name).map(Bound::unbind);
            Ok(Self {
                tensor: get("Tensor")?,
                strided: get("strided")?,
                empty: get("empty")?,
                keywords: Mutex::default(),
                raw_stream: module
                    .getattr("_C")?
                    .getattr_opt("_cuda_getCurrentRawStream")?
                    .map(Bound::unbind),
                dtypes: DType::ALL
                    .iter()
                    .map(|dtype| get(dtype.name()))
                    .collect::<PyResult<_>>()?,
                module: module.into_any().unbind(),
            })
        })
    }

    /// torch, if the program has imported it.
    pub fn imported(py: Python<'_>) -> PyResult<Option<&'static Self>> {
        if TORCH.get(py).is_none() {
            let imported = py.import("sys")?.getattr("modules")?.call_method1("get", ("torch",))?;
            if imported.is_none() {
                return Ok(None);
            }
        }
        Self::get(py).map(Some)
    }

    /// torch, if `value` is one of its tensors.
    pub fn of(value: &Bound<'_, PyAny>) -> PyResult<Option<&'static Self>> {
        let Some(torch) = Self::imported(value.py())? else { return Ok(None) };
        Ok(value.is_instance(torch.tensor.bind(value.py()))?.then_some(torch))
    }

    /// `torch.cuda`, if the program has used a GPU through it.
    pub fn cuda_in_use(py: Python<'_>) -> PyResult<Option<Bound<'_, PyAny>>> {
        let Some(torch) = Self::imported(py)? else { return Ok(None) };
        let cuda = torch.module.bind(py).getattr("cuda")?;
        Ok(cuda.call_method0("is_initialized")?.is_truthy()?.then_some(cuda))
    }

    pub fn empty<'py>(
        &self,
        shape: Bound<'py, PyTuple>,
        device: Device,
        dtype: DType,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = shape.py();
        let known = self.keywords.lock().get(&(device, dtype)).map(|known| known.bind(py).clone());
        let keywords = match known {
            Some(keywords) => keywords,
            None => {
                let keywords = PyDict::new(py);
                let parsed = self.module.call_method1(py, "device", (device.to_string(),))?;
                keywords.set_item(intern!(py, "device"), parsed)?;
                keywords.set_item(intern!(py, "dtype"), self.dtype(dtype))?;
                self.keywords.lock().insert((device, dtype), keywords.clone().unbind());
                keywords
            }
        };
        // A mode of torch's may change the keywords that it is given.
        self.empty.bind(py).call((shape,), Some(&keywords.copy()?))
    }

    pub fn dtype(&self, dtype: DType) -> &Py<PyAny> {
        &self.dtypes[dtype as usize]
    }

    pub fn known_dtype(&self, dtype: &Bound<'_, PyAny>) -> Option<DType> {
        DType::ALL.into_iter().find(|&known| dtype.is(self.dtype(known)))
    }

    /// The stream on which this thread's torch calls queue their work.
    pub fn current_stream(&self, py: Python<'_>, device: Device) -> Result<Stream> {
        let Device::Cuda(ordinal) = device else { return device.stream() };
        let raw_stream = self
            .raw_stream
            .as_ref()
            .ok_or_else(|| Error::new_err("this build of torch has no CUDA"))?;
        let address: usize = raw_stream.bind(py).call1((ordinal,))?.extract()?;
        // The default stream cannot capture.
        if address != 0 {
            let cuda = self.module.bind(py).getattr(intern!(py, "cuda"))?;
            if cuda.call_method0(intern!(py, "is_current_stream_capturing"))?.is_truthy()? {
                return Err(Error::new_err("warpstore cannot be captured in a CUDA graph").into());
            }
        }
        // SAFETY: torch works in the primary context, and never destroys its streams. The manual
        // asks the same of an `ExternalStream`. This one is not capturing.
        unsafe { device.borrow_stream(address) }
    }
}
