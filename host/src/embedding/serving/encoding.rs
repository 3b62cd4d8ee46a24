//! The ways in which a serving table keeps its vectors.

use warpstore_kernels::embedding::quantized::Codes;

use crate::embedding::config::Precision;

/// How a [`ServingTable`](super::ServingTable) keeps its vectors. The three scalars of a `ctr` row
/// are always `f32`.
///
/// With integers, each vector has a scale of its own, which takes 8 bytes. Its levels are evenly
/// spaced from its lowest coordinate to its highest, and a coordinate becomes the nearest level. So a
/// constant vector is exact. One with a NaN or an infinity reads as NaN throughout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// Exactly as saved.
    #[default]
    F32,
    /// The nearest IEEE half. Finite values saturate at 65,504.
    F16,
    /// The nearest 16 bits with the range of `f32`.
    Bf16,
    /// One of 256 levels.
    Int8,
    /// One of 16 levels.
    Int4,
}

impl Encoding {
    /// That of vectors without codes.
    pub(super) fn precision(self) -> Precision {
        match self {
            Self::F16 => Precision::F16,
            Self::Bf16 => Precision::Bf16,
            Self::F32 | Self::Int8 | Self::Int4 => Precision::F32,
        }
    }

    pub(super) fn codes(self) -> Codes {
        match self {
            Self::Int8 => Codes(8),
            Self::Int4 => Codes(4),
            Self::F32 | Self::F16 | Self::Bf16 => Codes::NONE,
        }
    }
}
