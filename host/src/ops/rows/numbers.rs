//! Rows that a caller gives or gets, in any format.

use bytemuck::Pod;
use warpstore_kernels::embedding::row::{Format, Numbers};

use super::layout::Layout;
use crate::Result;
use crate::device::{Span, SpanMut};
use crate::error::ensure_len;

/// Rows to be read.
#[derive(Clone, Copy)]
pub struct RowsIn<'a> {
    bytes: Span<'a, u8>,
    format: Format,
}

/// Room for rows.
pub struct RowsOut<'a> {
    bytes: SpanMut<'a, u8>,
    format: Format,
}

impl<'a> RowsIn<'a> {
    /// # Panics
    /// Unless a `T` has the size and alignment of a number in this format.
    pub fn new<T: Pod>(elements: Span<'a, T>, format: Format) -> Self {
        assert_holds::<T>(format);
        Self { bytes: elements.cast(), format }
    }

    pub(in crate::ops) fn format(self) -> Format {
        self.format
    }

    pub(in crate::ops) fn address(self) -> usize {
        self.bytes.ptr().address()
    }

    pub(in crate::ops) fn numbers(self, layout: &Layout) -> Result<Numbers> {
        ensure_len(
            "the gradient",
            self.bytes.len() / self.format.bytes() as usize,
            layout.elements(),
        )?;
        Ok(Numbers { start: self.bytes.ptr(), format: self.format })
    }
}

impl<'a> RowsOut<'a> {
    /// # Panics
    /// Unless a `T` has the size and alignment of a number in this format.
    pub fn new<T: Pod>(elements: SpanMut<'a, T>, format: Format) -> Self {
        assert_holds::<T>(format);
        Self { bytes: elements.cast(), format }
    }

    pub(super) fn numbers(mut self, layout: &Layout) -> Result<Numbers> {
        ensure_len(
            "the output",
            self.bytes.len() / self.format.bytes() as usize,
            layout.elements(),
        )?;
        Ok(Numbers { start: self.bytes.ptr(), format: self.format })
    }
}

fn assert_holds<T>(format: Format) {
    assert!(size_of::<T>() == format.bytes() as usize && align_of::<T>() == size_of::<T>());
}
