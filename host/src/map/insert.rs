//! Inserting: making room, adding keys, and settling repeated ones.

use warpstore_kernels::Ptr;
use warpstore_kernels::map::Keys;
use warpstore_kernels::map::insert::{Claim, FlagNew};
use warpstore_kernels::map::update::{Gate, Miss, Winner};
use warpstore_kernels::map::values::Values;

use super::raw::{RawMap, election_cells};
use super::regional::Plan;
use crate::{Result, Stream};

/// Which new keys get in when not all fit.
#[derive(Clone, Copy)]
struct Quota {
    ranks: Ptr<u32>,
    claims: u32,
}

impl RawMap {
    /// # Safety
    /// There must be one of the map's values for each key, all obtained on `stream`.
    pub unsafe fn insert(&mut self, stream: &Stream, keys: Keys, values: Values) -> Result<()> {
        let _span = tracing::debug_span!("map_insert", keys = keys.len).entered();
        self.write(stream)?;
        // SAFETY: the caller's contract.
        let quota = unsafe { self.make_room(stream, keys)? };
        let plan = Plan::new(stream.device(), self.storage.shape, keys, values);
        let plan = plan.filter(|_| quota.is_none());
        // The election reuses this scratch, so nothing fails for lack of memory once keys are in.
        let words = plan.map_or(0, Plan::words).max(election_cells(keys) as usize);
        let (table, scratch) = (self.write(stream)?, self.cells.get(stream, words)?);
        self.offered += u64::from(keys.len);
        let gate = Gate { word: table.len.at(1_u32), ticket: self.offered };
        // SAFETY: the caller's contract; the new keys, or the quota of them, fit.
        unsafe {
            if let Some(plan) = plan {
                plan.claim(stream, (table, gate), (keys, values), scratch)?;
            } else {
                let Quota { ranks, claims } =
                    quota.unwrap_or(Quota { ranks: Ptr::NULL, claims: keys.len });
                stream.launch(
                    Claim { table, keys, values, gate, ranks, claims },
                    keys.len as usize,
                )?;
            }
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
        Ok((needed > capacity).then(|| Quota { ranks, claims: (capacity - len) as u32 }))
    }
}
