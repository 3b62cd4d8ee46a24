//! Counts the keys of a batch that the model knows nothing of.

use warpstore_kernels::{Kernel, Ptr, Warp, entry};

/// Adds up the positions that are not padding, and those of them whose row is all zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CountUnseen {
    /// `len` keys, of which 0 is padding.
    pub keys: Ptr<u64>,
    /// `width` numbers for each key.
    pub rows: Ptr<f32>,
    /// The two totals.
    pub counts: Ptr<u64>,
    /// Positions in the batch.
    pub len: u32,
    /// Numbers in a row.
    pub width: u32,
}

impl Kernel for CountUnseen {
    const WAVES: u32 = 1;

    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        let (mut keys, mut unseen) = (0, 0);
        // SAFETY: only positions below `len` are read, and `counts` is only added to atomically.
        unsafe {
            for first in warp.tiles(self.len) {
                let position = first + warp.lane();
                let is_key = position < self.len && self.keys.read(position) != 0;
                let row = self.rows.at(position as usize * self.width as usize);
                let is_unseen = is_key && (0..self.width).all(|column| row.read(column) == 0.0);
                keys += warp.ballot(is_key).count_ones();
                unseen += warp.ballot(is_unseen).count_ones();
            }
            if warp.lane() == 0 {
                self.counts.fetch_add(keys.into());
                self.counts.at(1_u32).fetch_add(unseen.into());
            }
        }
    }
}

entry!(fm: count_unseen => CountUnseen);
