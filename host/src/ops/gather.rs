//! Copies the rows of a batch's nodes out of a matrix.

use bytemuck::Pod;
use warpstore_kernels::Kernel;
use warpstore_kernels::graph::features::{GatherRows, Tasks, Unit};

use super::dictionary::DictionaryView;
use super::limits::batch_len;
use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::error::{ensure_at_most, ensure_len};

/// A row of `width` values for each vertex of a dictionary.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    pub dictionary: DictionaryView<'a>,
    pub values: Span<'a, T>,
    pub width: usize,
}

impl<T: Pod> Matrix<'_, T> {
    /// Writes a row of `width` values for each id, filled up with zeros. An unknown id has none
    /// of its own.
    pub fn gather(
        self,
        call: &Call,
        ids: Span<u64>,
        width: usize,
        mut to: SpanMut<T>,
    ) -> Result<()> {
        ensure_len(
            "the matrix",
            self.values.len(),
            self.dictionary.len().saturating_mul(self.width),
        )?;
        ensure_at_most("the width of the matrix", self.width, width)?;
        ensure_len("the output", to.len(), ids.len().saturating_mul(width))?;
        if to.is_empty() {
            return Ok(());
        }
        let starts = self.values.ptr().address() | to.ptr().address();
        // The largest unit at a multiple of which every row of either array starts.
        match (starts | ((self.width | width) * size_of::<T>())).trailing_zeros() {
            0 => self.gather_units::<u8>(call, ids, width, to),
            1 => self.gather_units::<u16>(call, ids, width, to),
            2 => self.gather_units::<u32>(call, ids, width, to),
            3 => self.gather_units::<u64>(call, ids, width, to),
            _ => self.gather_units::<[u32; 4]>(call, ids, width, to),
        }
    }

    fn gather_units<U: Unit>(
        self,
        call: &Call,
        ids: Span<u64>,
        width: usize,
        mut to: SpanMut<T>,
    ) -> Result<()>
    where
        GatherRows<U>: Kernel,
    {
        let units =
            |width| batch_len("the size of a node's row", width * size_of::<T>() / size_of::<U>());
        let tasks = Tasks::new(batch_len("the number of nodes", ids.len())?, units(width)?);
        let kernel = GatherRows::<U> {
            dictionary: self.dictionary.raw(),
            matrix: self.values.ptr().cast(),
            ids: ids.ptr(),
            to: to.ptr().cast(),
            width: units(self.width)?,
            tasks,
        };
        // SAFETY: `gather` has checked the lengths, and that all rows are whole, aligned units.
        unsafe { call.stream().launch(kernel, tasks.threads()) }
    }
}
