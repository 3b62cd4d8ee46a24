//! The memory of a list of pieces, which pooling and merging both use.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::pieces::{Counts, Listed, Pieces};

use crate::Result;
use crate::device::{Call, Scratch};
use crate::error::ensure_at_most;

/// The words of a list's [`Counts`].
pub const COUNT_WORDS: usize = size_of::<Counts>() / 4;

#[derive(Default)]
pub struct PieceList {
    list: Scratch<Listed>,
    partials: Scratch<[f32; 4]>,
    /// The pieces and the quads of partial sums that there is room for.
    room: (usize, usize),
}

impl PieceList {
    /// Makes room for so many pieces, and for the partial sums of terms that have `quads` together.
    pub fn reserve(&mut self, call: &Call, pieces: usize, quads: usize) -> Result<()> {
        let quads = Pieces::most_split(quads);
        ensure_at_most("the size of a batch's partial sums", quads, u32::MAX as usize)?;
        self.list.reserve(call, pieces)?;
        self.partials.reserve(call, quads)?;
        self.room = (pieces, quads);
        Ok(())
    }

    /// The list as it was last reserved, for kernels of `call`.
    pub fn view(&mut self, call: &Call, counts: Ptr<u32>) -> Result<Pieces> {
        Ok(Pieces {
            list: self.list.span_mut(call, self.room.0)?.ptr(),
            counts: counts.cast(),
            partials: self.partials.span_mut(call, self.room.1)?.ptr(),
            capacity: self.room.0 as u32,
        })
    }

    pub fn bytes(&self) -> usize {
        self.list.bytes() + self.partials.bytes()
    }
}
