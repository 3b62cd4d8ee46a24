//! Finding the positions of a batch that hold the same key or row.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::batch::{Batch, TILE};
use warpstore_kernels::embedding::distinct::{Compact, Elect, Flag, Leaders};

use crate::Result;
use crate::device::{Call, Scratch, Span, SpanMut};
use crate::error::ensure_len;
use crate::ops::scan::Scanner;
use crate::ops::unique::{set_cells, set_in};

/// The scratch that picks one of each group of equal positions.
#[derive(Default)]
pub struct FirstPositions(Scratch<u32>);

impl FirstPositions {
    pub(in crate::ops) fn reserve(&mut self, call: &Call, len: usize) -> Result<()> {
        self.0.reserve(call, len + set_cells(len))
    }

    /// Room for `len` positions, of which the first leads. A kernel must vacate the set.
    pub(in crate::ops) fn unvacated(&mut self, call: &Call, len: usize) -> Result<Leaders> {
        let mut set = self.0.span_mut(call, len + set_cells(len))?;
        Ok(Leaders { cells: set.take(len).ptr(), set: set_in(set), flip: 0 })
    }

    /// Likewise, with a vacant set.
    pub(in crate::ops) fn vacant(&mut self, call: &Call, len: usize) -> Result<Leaders> {
        let end = len + set_cells(len);
        call.fill(self.0.span_mut(call, end)?.slice(len..end), 0xff)?;
        self.unvacated(call, len)
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

/// The scratch that lists each slot's distinct keys.
#[derive(Default)]
pub(super) struct Deduplicator {
    firsts: FirstPositions,
    ranks: Scratch<u32>,
    scanner: Scanner,
}

/// The distinct keys, the restore index, each slot's count, and each distinct key's repeats.
type Outputs<'a> = (SpanMut<'a, u64>, SpanMut<'a, u32>, SpanMut<'a, u32>, Option<SpanMut<'a, u32>>);

impl Deduplicator {
    /// # Safety
    /// `batch` must be the slots of a layout, sent on the call's stream, with a key at every position.
    pub unsafe fn run(
        &mut self,
        call: &Call,
        batch: Batch,
        keys: Span<u64>,
        outputs: Outputs,
    ) -> Result<()> {
        let ((mut distinct, mut restore, mut counts, repeats), len) = (outputs, batch.len as usize);
        ensure_len("the list of keys", keys.len(), len)?;
        ensure_len("the list of distinct keys", distinct.len(), len)?;
        ensure_len("the restore index", restore.len(), len)?;
        ensure_len("the list of counts", counts.len(), batch.slot_count as usize)?;
        let zeroed = |mut repeats: SpanMut<u32>| {
            ensure_len("the list of repeats", repeats.len(), len)?;
            call.fill(repeats.reborrow(), 0).map(|()| repeats.ptr())
        };
        let repeats = repeats.map_or(Ok(Ptr::NULL), zeroed)?;
        let (stream, keys, threads) =
            (call.stream(), keys.ptr(), batch.tiles as usize * TILE as usize);
        let (leaders, mut ranks) =
            (self.firsts.vacant(call, len)?, self.ranks.span_mut(call, len + 1)?);
        // SAFETY: the keys, the leaders and the ranks have an element for each position, and every
        // position takes part in the election before its leader is read.
        unsafe {
            stream.launch(Elect { batch, rows: Ptr::NULL, keys, leaders }, threads)?;
            stream.launch(Flag { leaders, flags: ranks.ptr(), len: batch.len }, len)?;
        }
        self.scanner.scan(call, ranks.reborrow())?;
        let (distinct, restore, counts) = (distinct.ptr(), restore.ptr(), counts.ptr());
        let compact = Compact {
            batch,
            leaders,
            ranks: ranks.ptr(),
            keys,
            distinct,
            restore,
            counts,
            repeats,
        };
        // SAFETY: the ranks are the prefix sums of that election, and the outputs' lengths are checked.
        unsafe { stream.launch(compact, threads.max(1)) }
    }

    pub fn bytes(&self) -> usize {
        self.firsts.bytes() + self.ranks.bytes()
    }
}
