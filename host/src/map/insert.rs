//! Inserting: making room, adding keys, and settling repeated ones.

use warpstore_kernels::Ptr;
use warpstore_kernels::map::Keys;
use warpstore_kernels::map::insert::{Claim, FlagNew};
use warpstore_kernels::map::update::{Gate, Miss, Winner};
use warpstore_kernels::map::values::Values;

use super::raw::RawMap;
use crate::{Result, Stream};

/// Which new keys get in when not all fit.
struct Quota {
    ranks: Ptr<u32>,
    room: u32,
}

impl RawMap {
    /// # Safety
    /// There must be one of the map's values for each key, all obtained on `stream`.
    pub unsafe fn insert(&mut self, stream: &Stream, keys: Keys, values: Values) -> Result<()> {
        let _span = tracing::debug_span!("map_insert", keys = keys.len).entered();
        self.write(stream)?;
        // Once keys are in, nothing may fail for lack of memory.
        self.first_set(stream, keys)?;
        // SAFETY: the caller's contract.
        let quota = unsafe { self.make_room(stream, keys)? };
        let table = self.write(stream)?;
        self.offered += u64::from(keys.len);
        let gate = Gate { word: table.len.at(1_u32), ticket: self.offered };
        let Quota { ranks, room } = *quota.as_ref().unwrap_or(&Quota { ranks: Ptr::NULL, room: 0 });
        // SAFETY: the caller's contract; the new keys, or the quota of them, fit.
        unsafe {
            stream.launch(Claim { table, keys, values, gate, ranks, room }, keys.len as usize)?;
            let gate = if quota.is_some() { Gate::OPEN } else { gate };
            let election = self.elect(stream, keys, Winner::Last, gate)?;
            self.update(stream, election, values, Ptr::NULL, Miss::Refused)?;
        }
        if quota.is_some() { self.check(stream) } else { Ok(()) }
    }

    /// Grows the table as far as the batch needs and the limit allows. It waits only if the batch
    /// may not fit, and then only exact counts decide, so that timing changes no result.
    ///
    /// # Safety
    /// The keys must have been obtained on `stream`.
    unsafe fn make_room(&mut self, stream: &Stream, keys: Keys) -> Result<Option<Quota>> {
        let (shape, batch) = (self.storage.shape, keys.len as usize);
        if self.len_bound() + batch <= shape.capacity() {
            return Ok(None);
        }
        let len = self.fetch_len(stream)?;
        self.note_len(len);
        if len + batch <= shape.capacity() {
            return Ok(None);
        }
        let (table, mut new) = (self.read(stream)?, [0]);
        let ranks = self.words.get(stream, batch / 2 + 1)?.cast::<u32>();
        // SAFETY: the caller's contract; there is a rank for each key, and one more.
        unsafe {
            let election = self.elect(stream, keys, Winner::First, Gate::OPEN)?;
            stream.launch(FlagNew { table, election, flags: ranks }, batch)?;
            self.scanner.scan(stream, ranks, keys.len)?;
            stream.download(ranks.at(batch), &mut new)?;
        }
        let needed = len + new[0] as usize;
        if needed > shape.capacity() {
            // At least doubling keeps the cost of all rehashes linear.
            let grown = shape.roomy_for(needed.max(shape.slots));
            self.storage.grow(stream, grown.within(self.memory_limit))?;
        }
        let capacity = self.storage.shape.capacity();
        Ok((needed > capacity).then(|| Quota { ranks, room: (capacity - len) as u32 }))
    }
}
