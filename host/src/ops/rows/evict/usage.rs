//! Sparing the rows that are in use, and forgetting old uses.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::evict::{Discount, Spare};

use crate::Result;
use crate::device::{Call, Span};
use crate::ops::rows::batch::Batch;
use crate::ops::rows::keyed::KeyedRows;
use crate::ops::rows::sweep::Selection;

/// A batch whose rows must stay.
#[derive(Clone, Copy)]
pub enum InUse<'a> {
    /// Its rows are about to be found. Its keys are given, unless it has kept some.
    Arriving(&'a Batch, Option<Span<'a, u64>>),
    /// It awaits its push, which reaches only the positions that have a row.
    Pulled(&'a Batch),
}

/// Takes the rows of a batch out of a selection.
pub fn spare(call: &Call, rows: &KeyedRows, selection: &mut Selection, batch: InUse) -> Result<()> {
    let (batch, given, found) = match batch {
        InUse::Arriving(batch, given) => (batch, given, None),
        InUse::Pulled(batch) => (batch, None, batch.old_rows(call)?),
    };
    let spare = Spare {
        table: rows.read(call)?,
        batch: batch.view(call)?,
        keys: batch.keys(call, given)?.ptr(),
        rows: found.map_or(Ptr::NULL, |rows| rows.ptr()),
        skip_mask: selection.mask_mut(call, rows)?,
    };
    // SAFETY: the keys and the rows have an element for each position. The mask has a byte for each
    // index slot, and those come in whole buckets of four.
    unsafe { call.stream().launch(spare, batch.layout().threads()) }
}

/// Lowers the occurrences of every row that could be evicted. It allocates nothing.
pub fn discount(call: &Call, rows: &mut KeyedRows, occurrences: u64) -> Result<()> {
    assert!(rows.pools().format().tracks_usage());
    let discount = Discount { table: rows.write(call)?, occurrences };
    // SAFETY: the rows have a usage, and this stream may write them.
    unsafe { call.stream().launch(discount, rows.index_slots()) }
}
