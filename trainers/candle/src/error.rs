//! The adapter's errors.

use candle_core::{DType, DeviceLocation};

/// The result of a call of the adapter.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It converts to candle's error, so `?` works in a candle model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// candle failed.
    #[error(transparent)]
    Candle(#[from] candle_core::Error),

    /// warpstore failed.
    #[error(transparent)]
    Store(#[from] warpstore::Error),

    /// The device is neither the CPU nor, in a build with the `cuda` feature, an NVIDIA GPU.
    #[error("{0:?} is not supported: use the CPU, or CUDA with this crate's `cuda` feature")]
    UnsupportedDevice(DeviceLocation),

    /// A tensor was not made on the bridge's candle device or a clone of it.
    #[error("a tensor on {0:?} is not on the bridge's own candle device")]
    ForeignTensor(DeviceLocation),

    /// A tensor has the wrong element type.
    #[error("a tensor holds {found:?}, but {expected:?} is required")]
    DType {
        /// The type that the call takes.
        expected: DType,
        /// The tensor's.
        found: DType,
    },

    /// Rows cannot have this element type.
    #[error("rows cannot be {0:?}: use F32, BF16 or F16")]
    RowType(DType),

    /// The table's accessor takes more than gradients.
    #[error("a layer needs the `plain` accessor, since a backward pass has no shows and clicks")]
    NotPlain,

    /// Rows of different widths do not form a matrix.
    #[error("slots have widths {0} and {1}, which only a pooled call can put in one tensor")]
    UnevenWidths(usize, usize),

    /// A block has no such edge type.
    #[error("edge type {found} is not among the block's {count}")]
    EdgeType {
        /// The type that was asked for.
        found: usize,
        /// The number of types.
        count: usize,
    },

    /// A block's edges name a node type that it does not have.
    #[error("node type {found} is not among the block's {count}")]
    NodeType {
        /// The type that the edges name.
        found: usize,
        /// The number of types.
        count: usize,
    },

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

impl From<Error> for candle_core::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Candle(error) => error,
            other => Self::wrap(other),
        }
    }
}
