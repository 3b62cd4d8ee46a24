//! Sizes as the graph's kernels take them.

use crate::error::ensure_at_most;
use crate::{MAX_BATCH, Result};

/// `len`, unless it is past the limit of a call.
pub fn batch_len(what: &'static str, len: usize) -> Result<u32> {
    ensure_at_most(what, len, MAX_BATCH).map(|()| len as u32)
}

/// The size of a matrix with a row for each of `nodes`, unless it is past the limit of a call.
pub fn matrix_len(nodes: usize, width: u32) -> Result<usize> {
    let len = batch_len("the number of nodes", nodes)? as usize * width as usize;
    batch_len("the size of the result", len).map(|_| len)
}
