//! The element types of ids and of feature values.

use bytemuck::Pod;

mod sealed {
    pub trait Sealed {}
}

/// The type of a node feature's values: `u8` for text, or a 32-bit or 64-bit number.
pub trait Value: Pod + Send + Sync + sealed::Sealed {}

/// The type of node ids in a caller's arrays: `i32`, `i64` or `u64`.
pub trait Id: Value {
    /// The largest id.
    const MAX: u64;
}

macro_rules! implement {
    (Value: $($value:ty),+; Id: $($id:ty),+) => {
        $(impl sealed::Sealed for $value {} impl Value for $value {})+
        $(impl Id for $id { const MAX: u64 = <$id>::MAX as u64; })+
    };
}
implement!(Value: u8, i32, i64, u64, f32, f64; Id: i32, i64, u64);
