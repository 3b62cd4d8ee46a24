//! The element types of arrays, and which of them stand for each of warpstore's.

use bytemuck::Pod;
use warpstore::{bf16, f16};

/// An element type that NumPy or torch has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DType {
    Bool,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

use DType::*;

impl DType {
    /// In the order of their numbers.
    pub const ALL: [Self; 10] = [Bool, U8, I32, U32, I64, U64, F16, Bf16, F32, F64];

    /// Its name in both libraries.
    pub fn name(self) -> &'static str {
        match self {
            Bool => "bool",
            U8 => "uint8",
            I32 => "int32",
            U32 => "uint32",
            I64 => "int64",
            U64 => "uint64",
            F16 => "float16",
            Bf16 => "bfloat16",
            F32 => "float32",
            F64 => "float64",
        }
    }
}

/// A type of warpstore's that arrays can hold.
///
/// # Safety
/// The types in `NUMPY`, `TORCH` and `SAME` must have its size.
pub unsafe trait Element: Pod + Send + Sync {
    /// The type of a new array, and of a new tensor. torch computes little with unsigned integers,
    /// so its tensors hold the same bits as signed ones.
    const NUMPY: DType;
    const TORCH: DType;
    /// The types that are read in place, and those that are converted first.
    const SAME: &[DType];
    const CONVERTED: &[DType];

    /// An integer of a list or of a wider array, if it fits.
    fn from_integer(_value: i128) -> Option<Self> {
        None
    }
}

macro_rules! elements {
    ($($type:ty: $numpy:ident, $torch:ident, $same:expr, $converted:expr $(, $fit:expr)?;)+) => {$(
        // SAFETY: each line below names types of one size, but for the converted ones.
        unsafe impl Element for $type {
            const NUMPY: DType = $numpy;
            const TORCH: DType = $torch;
            const SAME: &[DType] = &$same;
            const CONVERTED: &[DType] = &$converted;
            $(fn from_integer(value: i128) -> Option<Self> {
                $fit(value)
            })?
        }
    )+};
}

elements! {
    u8: U8, U8, [U8, Bool], [], fit;
    u32: U32, I32, [I32, U32], [I64, U64], fit;
    u64: U64, I64, [I64, U64], [I32, U32], fit_key;
    i32: I32, I32, [I32], [], fit;
    i64: I64, I64, [I64], [I32, U32], fit;
    f32: F32, F32, [F32], [F64, F16, Bf16];
    f16: F16, F16, [F16], [];
    bf16: Bf16, Bf16, [Bf16], [];
}

fn fit<T: TryFrom<i128>>(value: i128) -> Option<T> {
    value.try_into().ok()
}

/// A negative id is the key with the same 64 bits.
fn fit_key(value: i128) -> Option<u64> {
    fit(value).or(fit(value).map(i64::cast_unsigned))
}
