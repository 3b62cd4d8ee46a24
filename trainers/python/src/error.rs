//! warpstore's errors as Python's exceptions.

use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::{CastError, CastIntoError, create_exception};

create_exception!(warpstore, Error, PyRuntimeError, "A device, a rank or a file has failed.");
create_exception!(warpstore, CheckpointError, Error, "A checkpoint cannot be read or written.");
create_exception!(warpstore, DataError, Error, "A data file cannot be read.");
create_exception!(
    warpstore,
    FaultError,
    Error,
    "The device skipped some elements of earlier calls, and did the rest of their work."
);

/// The result of a function that calls both Python and warpstore.
pub type Result<T> = std::result::Result<T, Exception>;

/// An exception, which either side's errors convert to, also without the GIL.
pub struct Exception(PyErr);

impl Exception {
    pub fn is_lack_of_memory(&self, py: Python<'_>) -> bool {
        self.0.is_instance_of::<PyMemoryError>(py)
    }
}

/// A `ValueError`.
pub fn invalid(message: impl Into<String>) -> Exception {
    PyValueError::new_err(message.into()).into()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("Error", py.get_type::<Error>())?;
    module.add("CheckpointError", py.get_type::<CheckpointError>())?;
    module.add("DataError", py.get_type::<DataError>())?;
    module.add("FaultError", py.get_type::<FaultError>())
}

impl From<warpstore::Error> for Exception {
    fn from(error: warpstore::Error) -> Self {
        use warpstore::Error::*;
        let message = error.to_string();
        Self(match error {
            Length { .. } | TooLarge { .. } | Invalid { .. } | WrongDevice { .. } => {
                PyValueError::new_err(message)
            }
            OutOfMemory { .. } | MemoryLimit { .. } => PyMemoryError::new_err(message),
            Checkpoint { .. } => CheckpointError::new_err(message),
            Faults(_) => FaultError::new_err(message),
            _ => Error::new_err(message),
        })
    }
}

impl From<warpstore::data::DataError> for Exception {
    fn from(error: warpstore::data::DataError) -> Self {
        Self(DataError::new_err(error.to_string()))
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<CastError<'_, '_>> for Exception {
    fn from(error: CastError<'_, '_>) -> Self {
        Self(error.into())
    }
}

impl From<CastIntoError<'_>> for Exception {
    fn from(error: CastIntoError<'_>) -> Self {
        Self(error.into())
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        exception.0
    }
}
