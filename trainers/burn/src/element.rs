//! The types of elements that both libraries have.

use burn::tensor::{Float, Int, kind};
use warpstore::{bf16, f16};

/// A type that moves between buffers and tensors: `u8`, `u32`, `i32`, `u64`, `i64`, `bf16`, `f16`,
/// `f32` or `f64`.
pub trait Element: bytemuck::Pod + burn::tensor::Element + sealed::Sealed {
    /// The kind of tensor that holds it: [`Int`] or [`Float`].
    type Kind: kind::Autodiff;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($kind:ty: $($element:ty),+) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            type Kind = $kind;
        }
    )+};
}
elements!(Int: u8, u32, i32, u64, i64);
elements!(Float: bf16, f16, f32, f64);

/// Evaluates a `Result` with `$row` as the type that `$dtype` names, if rows can have that type.
macro_rules! with_row_type {
    ($dtype:expr, $row:ident => $result:expr) => {
        match $dtype {
            burn::tensor::DType::F32 => {
                type $row = f32;
                $result
            }
            burn::tensor::DType::BF16 => {
                type $row = warpstore::bf16;
                $result
            }
            burn::tensor::DType::F16 => {
                type $row = warpstore::f16;
                $result
            }
            other => Err($crate::Error::RowType(other)),
        }
    };
}
pub(crate) use with_row_type;
