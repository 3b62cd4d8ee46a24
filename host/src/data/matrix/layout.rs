//! Where a file keeps a matrix's values, and in what form.

use safetensors::Dtype;

use crate::data::error::Cause;

/// What a header says of one array.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The offset of the first value.
    pub start: u64,
    pub rows: usize,
    /// At least 1.
    pub width: usize,
    pub dtype: Dtype,
    pub is_big_endian: bool,
    /// Whether the values lie column after column, which NumPy calls Fortran order.
    pub is_by_column: bool,
}

impl Layout {
    /// Little-endian values, row after row. An array of one dimension is a single column.
    pub fn new(start: u64, shape: &[usize], dtype: Dtype) -> Result<Self, Cause> {
        let (rows, width) = match *shape {
            [rows] => (rows, 1),
            [rows, width] if width > 0 => (rows, width),
            _ => return Err(Cause::MatrixShape { shape: shape.into() }),
        };
        Ok(Self { start, rows, width, dtype, is_big_endian: false, is_by_column: false })
    }

    pub fn value_bytes(&self) -> usize {
        self.dtype.bitsize() / 8
    }

    /// The offset past the last value, or the largest there is.
    pub fn end(&self) -> u64 {
        let values = (self.rows as u64).saturating_mul(self.width as u64);
        self.start.saturating_add(values.saturating_mul(self.value_bytes() as u64))
    }
}

/// Fails unless the file has the size that its header implies.
pub fn ensure_size(found: u64, expected: u64) -> Result<(), Cause> {
    match found {
        _ if found < expected => Err(Cause::Truncated { found, expected }),
        _ if found > expected => Err(Cause::TrailingBytes { found, expected }),
        _ => Ok(()),
    }
}

pub fn bad_header(reason: impl ToString) -> Cause {
    Cause::MatrixHeader { reason: reason.to_string() }
}
