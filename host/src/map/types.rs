//! The types that maps take and report.

use bytemuck::Pod;
use warpstore_kernels::map::add::Number;

/// A key: `u32`, `i32`, `u64` or `i64`. Every value is allowed.
pub trait Key: Pod + sealed::Key {}

/// A value that can be added to: a 32- or 64-bit integer, which wraps, a float, or an array of
/// these, which is added element by element.
pub trait Addend: Pod + sealed::Addend {}

pub(super) mod sealed {
    pub trait Key {}

    pub trait Addend {
        const NUMBER: super::Number;
    }
}

macro_rules! keys {
    ($($t:ty),+) => {$(
        impl Key for $t {}
        impl sealed::Key for $t {}
    )+};
}
keys!(u32, i32, u64, i64);

macro_rules! addends {
    ($($t:ty => $number:ident),+) => {$(
        impl Addend for $t {}
        impl sealed::Addend for $t {
            const NUMBER: Number = Number::$number;
        }
    )+};
}
addends!(u32 => Int32, i32 => Int32, u64 => Int64, i64 => Int64, f32 => F32, f64 => F64);

impl<T: Addend, const N: usize> Addend for [T; N] {}
impl<T: Addend, const N: usize> sealed::Addend for [T; N] {
    const NUMBER: Number = T::NUMBER;
}

/// How full a map is, and how well its keys are spread.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// The number of entries.
    pub len: usize,
    /// The entries that fit without growing.
    pub capacity: usize,
    /// The share of slots in use, at most 0.6.
    pub load: f64,
    /// The device memory of the slots, which is what the memory limit bounds.
    pub bytes: usize,
    /// The device memory that is kept for the work of a batch.
    pub scratch_bytes: usize,
    /// How many slots the lookup of an entry passes before its own, on average.
    pub mean_displacement: f64,
    /// The most that it passes. This can differ from run to run.
    pub longest_displacement: usize,
}
