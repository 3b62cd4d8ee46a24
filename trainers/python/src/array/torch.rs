//! What is needed of torch, found only once the program has imported it.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use warpstore::Stream;

use super::dtype::DType;
use crate::device::Device;
use crate::error::{Error, Result};

pub struct Torch {
    module: Py<PyAny>,
    pub tensor: Py<PyAny>,
    pub strided: Py<PyAny>,
    pub empty: Py<PyAny>,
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
                dtypes: DType::ALL
                    .iter()
                    .map(|dtype| get(dtype.name()))
                    .collect::<PyResult<_>>()?,
                module: module.into_any().unbind(),
            })
        })
    }

    /// torch, if `value` is one of its tensors.
    pub fn of(value: &Bound<'_, PyAny>) -> PyResult<Option<&'static Self>> {
        let py = value.py();
        if TORCH.get(py).is_none() {
            let imported = py.import("sys")?.getattr("modules")?.call_method1("get", ("torch",))?;
            if imported.is_none() {
                return Ok(None);
            }
        }
        let torch = Self::get(py)?;
        Ok(value.is_instance(torch.tensor.bind(py))?.then_some(torch))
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
        let module = self.module.bind(py);
        let cuda = module.getattr(intern!(py, "cuda"))?;
        if cuda.call_method0(intern!(py, "is_current_stream_capturing"))?.is_truthy()? {
            return Err(Error::new_err("warpstore cannot be captured in a CUDA graph").into());
        }
        // `torch.cuda.current_stream` takes several microseconds. Triton's launches use this too.
        let address = (module.getattr(intern!(py, "_C"))?)
            .call_method1(intern!(py, "_cuda_getCurrentRawStream"), (ordinal,))?;
        // SAFETY: torch works in the primary context, and never destroys its streams. The manual
        // asks the same of an `ExternalStream`. This one is not capturing.
        unsafe { device.borrow_stream(address.extract()?) }
    }
}
