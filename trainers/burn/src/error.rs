//! The adapter's errors.

use burn::tensor::{DType, Device};

/// The result of a call of the adapter.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// burn could not allocate or compute a tensor.
    #[error(transparent)]
    Burn(Box<dyn std::error::Error + Send + Sync>),

    /// warpstore failed.
    #[error(transparent)]
    Store(#[from] warpstore::Error),

    /// The device is neither `flex` nor, in a build with the `cuda` feature, an NVIDIA GPU.
    #[error("{0:?} is not supported: use `flex`, or CUDA with this crate's `cuda` feature")]
    UnsupportedDevice(Box<Device>),

    /// A tensor is on another device than the bridge.
    #[error("a tensor on {0:?} is not on the bridge's device")]
    ForeignTensor(Box<Device>),

    /// A tensor has the wrong element type.
    #[error("a tensor holds {found:?}, but {expected:?} is required")]
    DType {
        /// The type that the call takes.
        expected: DType,
        /// The tensor's.
        found: DType,
    },

    /// Rows cannot have this element type.
    #[error("rows are F32, BF16 or F16, and cannot be {0:?}")]
    RowType(DType),

    /// The table's accessor takes more than gradients.
    #[error("a layer needs the `plain` accessor, since a backward pass has no shows and clicks")]
    NotPlain,

    /// Rows of different widths do not form a matrix.
    #[error("slots have widths {0} and {1}, which only a pooled call can put in one tensor")]
    UnevenWidths(usize, usize),

    /// The gradients have one for an output whose forward call an earlier step has ended.
    #[error(
        "a gradient belongs to a forward call from before the last step: make one step of all the \
         calls, put the forward call after that step, or detach its output"
    )]
    LateGradient,

    /// A matrix lacks the rows of some of a block's source nodes.
    #[error("the features have {found} rows, but the block has {expected} source nodes")]
    TooFewRows {
        /// The block's source nodes.
        expected: usize,
        /// The matrix's rows.
        found: usize,
    },
}
