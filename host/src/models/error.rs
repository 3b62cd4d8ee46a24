//! Why feeding a model can fail.

use crate::Error;
use crate::data::DataError;

/// Why a pass stopped. The model keeps what it learned from the batches before.
#[derive(Debug, thiserror::Error)]
pub enum EpochError {
    /// The data could not be read.
    #[error(transparent)]
    Data(#[from] DataError),
    /// The table or the device failed.
    #[error(transparent)]
    Device(#[from] Error),
}

/// A failure of the table or the device, as the error type of a caller's closure.
pub(super) fn failed<E: From<EpochError>>(error: Error) -> E {
    EpochError::Device(error).into()
}
