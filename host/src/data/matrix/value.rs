//! Turns the numbers of a file into those that the caller asks for.

use std::fmt::Display;

use bytemuck::Pod;
use half::{bf16, f16};
use safetensors::Dtype;

use crate::data::error::Cause;

/// A type that a [`MatrixFile`](super::MatrixFile) can be read as: `f64`, `f32`, `f16`, `bf16`,
/// `u64`, `i64`, `i32` or `u8`.
pub trait MatrixValue: Pod + Send + Sync + sealed::Convert {}

mod sealed {
    pub trait Convert: Sized {
        const NAME: &'static str;

        /// The nearest float, or the equal integer. `None` if there is none.
        fn from_float(value: f64) -> Option<Self>;

        /// Likewise.
        fn from_integer(value: i128) -> Option<Self>;
    }
}

macro_rules! floats {
    ($($type:ident: $round:expr),+) => {$(
        impl MatrixValue for $type {}

        impl sealed::Convert for $type {
            const NAME: &'static str = stringify!($type);

            #[inline]
            fn from_float(value: f64) -> Option<Self> {
                let rounded: Self = $round(value);
                (rounded.is_finite() || !value.is_finite()).then_some(rounded)
            }

            #[inline]
            fn from_integer(value: i128) -> Option<Self> {
                Self::from_float(value as f64)
            }
        }
    )+};
}
floats!(
    f64: std::convert::identity,
    f32: |value| value as f32,
    f16: |value| f16::from_f32(round_to_odd(value)),
    bf16: |value| bf16::from_f32(round_to_odd(value))
);

macro_rules! integers {
    ($($type:ident),+) => {$(
        impl MatrixValue for $type {}

        impl sealed::Convert for $type {
            const NAME: &'static str = stringify!($type);

            #[inline]
            fn from_float(value: f64) -> Option<Self> {
                Self::from_integer(value as i128).filter(|_| value.fract() == 0.0)
            }

            #[inline]
            fn from_integer(value: i128) -> Option<Self> {
                value.try_into().ok()
            }
        }
    )+};
}
integers!(u64, i64, i32, u8);

/// Of the two `f32`s around an inexact value, the one whose last bit is set. Rounding that to 16
/// bits is the same as rounding `value` itself, which is not so for the nearest `f32`.
#[inline]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    let towards_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(towards_zero | 1)
}

/// A value that the caller's type cannot hold.
pub struct Misfit {
    /// Its index among those that were converted.
    pub at: usize,
    pub value: String,
}

/// Converts values in this machine's byte order, and writes them so many elements apart.
pub type Converter<T> = fn(&[u8], &mut [T], usize) -> Result<(), Misfit>;

/// The converter from a file's type.
pub fn converter<T: MatrixValue>(dtype: Dtype) -> Result<Converter<T>, Cause> {
    macro_rules! from {
        ($type:ty, $method:ident) => {
            |from, to, step| convert(from, to, step, |value: $type| T::$method(value.into()))
        };
    }
    Ok(match dtype {
        Dtype::BOOL | Dtype::U8 => from!(u8, from_integer),
        Dtype::U16 => from!(u16, from_integer),
        Dtype::U32 => from!(u32, from_integer),
        Dtype::U64 => from!(u64, from_integer),
        Dtype::I8 => from!(i8, from_integer),
        Dtype::I16 => from!(i16, from_integer),
        Dtype::I32 => from!(i32, from_integer),
        Dtype::I64 => from!(i64, from_integer),
        Dtype::F16 => from!(f16, from_float),
        Dtype::BF16 => from!(bf16, from_float),
        Dtype::F32 => from!(f32, from_float),
        Dtype::F64 => from!(f64, from_float),
        other => return Err(Cause::MatrixType { found: format!("values of type {other}") }),
    })
}

fn convert<S: Pod + Display, T>(
    from: &[u8],
    to: &mut [T],
    step: usize,
    fit: impl Fn(S) -> Option<T>,
) -> Result<(), Misfit> {
    let values = from.chunks_exact(size_of::<S>()).map(bytemuck::pod_read_unaligned::<S>);
    for (at, (value, place)) in values.zip(to.iter_mut().step_by(step)).enumerate() {
        *place = fit(value).ok_or_else(|| Misfit { at, value: value.to_string() })?;
    }
    Ok(())
}
