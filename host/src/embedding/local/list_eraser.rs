//! Erasing any number of keys that are listed on the host.

use rayon::prelude::*;

use super::store::Local;
use crate::device::Call;
use crate::embedding::batch::Lease;
use crate::ops::rows::{Intent, SlotMode};
use crate::{Buffer, Result};

/// The most keys that one erase is given, which bounds its scratch.
const CHUNK: usize = 1 << 22;

/// Keys to erase, and all the memory that it takes.
pub struct ListEraser {
    /// (key space, key), in order of space.
    keys: Vec<(u32, u64)>,
    batch: Lease,
    staged: Buffer<u64>,
}

impl ListEraser {
    pub fn prepare(call: &Call, table: &mut Local, mut keys: Vec<(u32, u64)>) -> Result<Self> {
        keys.par_sort_unstable_by_key(|&(space, _)| space);
        let (first, spaces) = (&keys[..keys.len().min(CHUNK)], table.config().spaces.len());
        table.reserve_erase(call, first.len())?;
        let batch = table.batch(call, slots(first, spaces), Intent::Edit)?;
        Ok(Self { staged: Buffer::zeroed(call.stream(), first.len())?, keys, batch })
    }

    pub fn erase(mut self, call: &Call, table: &mut Local) -> Result<()> {
        for chunk in self.keys.chunks(CHUNK) {
            let widths = table.rows().pools().widths();
            self.batch.lay_out(
                widths,
                slots(chunk, widths.len()),
                SlotMode::Positions,
                Intent::Edit,
            )?;
            self.batch.send(call)?;
            let keys: Vec<u64> = chunk.iter().map(|&(_, key)| key).collect();
            let mut staged = self.staged.span_mut(call)?.slice(0..keys.len());
            call.copy_input((&keys).into(), staged.reborrow())?;
            table.erase(call, &self.batch, staged.as_span())?;
        }
        Ok(())
    }
}

/// A slot for every key space, so that no chunk needs more memory than the first.
fn slots(keys: &[(u32, u64)], spaces: usize) -> impl Iterator<Item = (usize, usize)> {
    let before = |space: usize| keys.partition_point(|&(own, _)| (own as usize) < space);
    (0..spaces).map(move |space| (space, before(space + 1) - before(space)))
}
