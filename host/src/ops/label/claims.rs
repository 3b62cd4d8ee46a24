//! Gives each id of several lists a cell, which ends up with the id's first position.

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::Ptr;
use warpstore_kernels::first::FirstSet;
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::label::{Claim, ClaimDirect};

use super::findings::Log;
use super::ids::check_ids;
use crate::device::{Call, Span, SpanMut};
use crate::ops::limits::batch_len;
use crate::ops::unique::{set_cells, vacant_set};
use crate::{MAX_BATCH, Result};

/// The cells of some lists. Positions are counted through all of them.
pub struct Claims<'a> {
    pub set: FirstSet,
    /// The cell of each position.
    pub cells: SpanMut<'a, u32>,
}

/// Whether `len` ids below `limit` get a set with a cell for each id, at the index of that id.
pub fn is_direct(call: &Call, len: usize, limit: u64) -> bool {
    // A GPU clears a few million cells in the time of a launch or two.
    let few = if call.device().has_blocks() { len.saturating_mul(256).min(1 << 22) } else { 0 };
    (1..=len.saturating_mul(4).max(few).min(MAX_BATCH) as u64).contains(&limit)
}

impl<'a> Claims<'a> {
    /// Also records each id that is not below `limit`, except in the first `checked` lists. In a
    /// [direct](is_direct) set such an id counts as 0.
    pub fn new<T: Pod>(
        call: &'a Call,
        lists: &[Span<T>],
        checked: usize,
        limit: u64,
        log: Log,
    ) -> Result<Self> {
        let len = batch_len("the number of ids", lists.iter().map(Span::len).sum())? as usize;
        let is_direct = is_direct(call, len, limit);
        let set_len = if is_direct { limit as usize } else { set_cells(len) };
        let mut cells = call.temporary(set_len + len)?;
        let set = vacant_set(call, cells.take(set_len))?;
        if is_direct {
            let mut start = 0;
            for (list, ids) in lists.iter().enumerate() {
                let faults = if list < checked { Zeroable::zeroed() } else { log.raw() };
                let (ids, len) = (Column::of(ids.ptr()), ids.len() as u32);
                let claim =
                    ClaimDirect { ids, set, cells: cells.ptr().at(start), faults, start, len };
                // SAFETY: each position has a cell, the set is not empty, and the log is borrowed.
                unsafe { call.stream().launch(claim, len as usize)? };
                start += len;
            }
        } else {
            lists[checked..].iter().try_for_each(|&ids| check_ids(call, log, ids, None, limit))?;
            let claim = Claim {
                ids: Column::of(joined(call, lists, len)?.ptr()),
                set,
                cells: cells.ptr(),
                status: Ptr::NULL,
                status_len: 0,
                len: len as u32,
            };
            // SAFETY: there are `len` ids and cells, and the set is vacant and has room for them.
            unsafe { call.stream().launch(claim, len)? };
        }
        Ok(Self { set, cells })
    }
}

/// The `len` ids of the lists in one array, through which a hash set compares them.
fn joined<'a, T: Pod>(call: &'a Call, lists: &[Span<'a, T>], len: usize) -> Result<Span<'a, T>> {
    if let Some(&only) = lists.iter().find(|ids| ids.len() == len) {
        return Ok(only);
    }
    let mut all = call.temporary(len)?;
    let mut rest = all.reborrow();
    lists.iter().try_for_each(|&ids| call.copy(ids, rest.take(ids.len())))?;
    Ok(all.into_span())
}
