//! Recording how often and how recently rows are used.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::usage::{Touch, Use};

use super::batch::Batch;
use super::keyed::KeyedRows;
use crate::Result;
use crate::device::Call;

/// Records a use of a batch's rows, which are current. Does nothing unless the table tracks usage.
pub fn touch(call: &Call, rows: &mut KeyedRows, batch: &Batch, kind: Use) -> Result<()> {
    if !rows.pools().format().tracks_usage() {
        return Ok(());
    }
    let touch = Touch {
        table: rows.write(call)?,
        batch: batch.view(call)?,
        rows: batch.rows(call, rows.pools())?.ptr(),
        repeats: batch.repeats(call)?.map_or(Ptr::NULL, |repeats| repeats.ptr()),
        kind,
        is_sorted: false,
    };
    // SAFETY: the rows are real and have a usage, and the repeats have an element for each position.
    unsafe { call.stream().launch(touch, batch.layout().threads()) }
}
