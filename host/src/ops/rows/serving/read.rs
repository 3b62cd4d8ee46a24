//! Reading one version.

use warpstore_kernels::embedding::index::Entry;
use warpstore_kernels::embedding::pooling::PoolServed;
use warpstore_kernels::embedding::serving::{Digest, List, ServedLookup};

use super::memory::{STEP_SLOTS, steps};
use super::version::Version;
use crate::Result;
use crate::device::{Call, Span};
use crate::ops::rows::find::{Pooler, is_pooled, lookup};
use crate::ops::rows::{Batch, Direct, Pools};

/// Each method takes the pools that describe the rows.
impl<Note> Version<Note> {
    /// As [`find`](crate::ops::rows::find), for a batch that is only read.
    pub fn find(
        &self,
        call: &Call,
        pools: &Pools,
        batch: &mut Batch,
        keys: Span<u64>,
        direct: Direct,
    ) -> Result<()> {
        let (table, served, stream) = (self.read(call, pools)?, self.memory.served, call.stream());
        // SAFETY: the lookup is launched next, and keeps no row. `lookup` has checked its arrays
        // against the layout and the layout against the table. The bags are checked, the zeros cover
        // a row, and an aligned kernel gets only aligned rows and outputs.
        unsafe {
            let lookup = lookup(call, (table, pools), batch, Some(keys), direct)?;
            assert!(lookup.rows.is_null(), "a read-only table has no pushes");
            if !is_pooled(batch, lookup) {
                return stream.launch(ServedLookup { lookup, served }, batch.layout().threads());
            }
            let Pooler { mut pooling, threads, is_aligned } =
                Pooler::new(call, pools, batch, lookup)?;
            pooling.zeros = self.description.zeros.as_ptr(stream)?;
            macro_rules! pool {
                ($bits:literal) => {
                    match (is_aligned, served.sight) {
                        (true, sight) => stream
                            .launch(PoolServed::<$bits, true> { lookup, pooling, sight }, threads),
                        (false, sight) => stream
                            .launch(PoolServed::<$bits, false> { lookup, pooling, sight }, threads),
                    }
                };
            }
            match served.codes.0 {
                0 => pool!(0),
                4 => pool!(4),
                _ => pool!(8),
            }
        }
    }

    /// The wrapping sum of a hash of every key with its values.
    pub fn digest(&self, call: &Call, pools: &Pools) -> Result<u64> {
        let (table, served, mut sum) =
            (self.read(call, pools)?, self.memory.served, call.zeros(1)?);
        for range in steps(self.memory.index.view) {
            let (start, len) = (range.start as u64, range.len() as u32);
            // SAFETY: the range lies in the index, and the sum is one word.
            unsafe {
                call.stream()
                    .launch(Digest { table, served, sum: sum.ptr(), start, len }, range.len())?
            };
        }
        Ok(call.download(sum.as_span())?[0])
    }

    /// Gives `each` the entries, a bounded number at a time and in no fixed order.
    pub fn for_each_entries(
        &self,
        call: &Call,
        pools: &Pools,
        mut each: impl FnMut(Vec<Entry>) -> Result<()>,
    ) -> Result<()> {
        self.read(call, pools)?;
        let (index, sight) = (self.memory.index.view, self.memory.served.sight);
        let mut entries = call.temporary(self.index_slots().min(STEP_SLOTS))?;
        for range in steps(index) {
            let mut count = call.zeros(1)?.cast::<u32>();
            let (start, len) = (range.start as u64, range.len() as u32);
            let list =
                List { index, entries: entries.ptr(), count: count.ptr(), start, len, sight };
            // SAFETY: the range lies in the index, the list has room for it all, and the count is zero.
            unsafe { call.stream().launch(list, range.len())? };
            let found = call.download(count.as_span())?[0] as usize;
            each(call.download(entries.as_span().slice(0..found))?)?;
        }
        Ok(())
    }
}
