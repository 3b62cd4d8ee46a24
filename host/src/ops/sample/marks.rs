//! The cells in which a mini-batch labels vertices.

use warpstore_kernels::Ptr;
use warpstore_kernels::graph::label::Marks;

use crate::device::Call;
use crate::{Buffer, Result};

/// The [`Marks`] of a graph's vertices, kept between calls so that they are seldom filled.
#[derive(Default)]
pub struct MarkTable {
    cells: Option<Buffer<u32>>,
    /// No cell holds less.
    lowest: u32,
}

impl MarkTable {
    /// `len` marks that are as good as vacant, for up to `labels` labels and `positions` positions.
    pub(super) fn begin(
        &mut self,
        call: &Call,
        len: usize,
        labels: u32,
        positions: u32,
    ) -> Result<Marks> {
        let span = labels + positions;
        let (mut buffer, is_spent) = match self.cells.take() {
            Some(cells) if cells.len() >= len => (cells, self.lowest < span),
            _ => (Buffer::uninit(call.stream(), len + len / 16)?, true),
        };
        let mut cells = buffer.span_mut(call)?;
        if is_spent {
            call.fill(cells.reborrow(), 0xff)?;
            self.lowest = u32::MAX;
        }
        self.lowest -= span;
        let (cells, base) = (cells.ptr(), self.lowest);
        self.cells = Some(buffer);
        Ok(Marks { cells, base, floor: labels, span: span.into(), repeats: Ptr::NULL })
    }

    pub fn bytes(&self) -> usize {
        self.cells.as_ref().map_or(0, |cells| 4 * cells.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn marks_are_filled_again_when_their_values_run_out() {
        let (stream, mut table) = (Device::cpu().stream().unwrap(), MarkTable::default());
        for call in 0..10 {
            let marks = table.begin(&Call::new(&stream), 4, 1 << 29, 1 << 29).unwrap();
            // SAFETY: there are four cells, in host memory.
            let found = unsafe {
                marks.offer(2, (1 << 29) - 1 - call % 2);
                marks.cells.read(2_u32)
            };
            assert_eq!(found - marks.base - marks.floor, (1 << 29) - 1 - call % 2);
        }
    }
}
