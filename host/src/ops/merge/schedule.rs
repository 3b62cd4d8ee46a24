//! What a table's pushes depend on beside its settings: the factors, and the clocks of the key spaces.

use warpstore_kernels::embedding::table::{Clock, Factors, SetFactors};

use crate::Result;
use crate::device::Call;
use crate::error::ensure_len;
use crate::ops::rows::{KeyedRows, beside_moves};

/// Sets the factors of every key space, with one launch.
pub fn set_factors(call: &Call, rows: &mut KeyedRows, factors: Factors) -> Result<()> {
    // A schedule calls it in every step, which must not wait for a prefetch.
    let (spaces, len) =
        (beside_moves(rows, |rows| rows.write(call))?.spaces, rows.pools().widths().len());
    // SAFETY: the table has this many spaces, whose uses its header orders.
    unsafe { call.stream().launch(SetFactors { spaces, factors, len: len as u32 }, len) }
}

/// Sets the clock of each key space.
pub fn set_space_clocks(call: &Call, rows: &mut KeyedRows, clocks: &[Clock]) -> Result<()> {
    ensure_len("the list of clocks", clocks.len(), rows.pools().widths().len())?;
    // SAFETY: the table has a clock for each space, whose uses its header orders.
    unsafe { call.stream().write_small(clocks, rows.write(call)?.clocks) }
}
