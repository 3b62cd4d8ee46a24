//! The pulls, pushes and edits of a local table, with the moves and evictions that they bring about.

use warpstore_kernels::embedding::batch::{Mode, Slot};
use warpstore_kernels::embedding::evict::Rank;

use super::admission::Prepared;
use super::cache::Cache;
use super::editor::PreparedEdit;
use super::evictor::Victims;
use super::store::Local;
use crate::device::{Call, Span};
use crate::embedding::batch::{BatchPool, Lease};
use crate::embedding::work::{Edit, EditRequest, StagedEdit, Step};
use crate::ops::rows::evict::{InUse, Shortlist};
use crate::ops::rows::{Batch, Direct, Intent, KeyedRows, find, refind};
use crate::{Error, Input, Result};

/// A pull for which there is room, once its victims are gone.
pub struct PreparedPull<'a> {
    given: Option<Span<'a, u64>>,
    admission: Prepared<'a>,
    victims: Option<Victims>,
}

/// A push for which there is room.
pub struct PreparedPush<'a> {
    /// The keys that have had no pull, if they are in several batches, as one.
    joined: Option<Lease>,
    admission: Option<PreparedPull<'a>>,
}

impl Local {
    /// The keys are `given` unless the batch has kept some.
    pub(crate) fn prepare_pull<'a>(
        &mut self,
        call: &Call,
        batch: &Batch,
        given: Option<Span<'a, u64>>,
    ) -> Result<PreparedPull<'a>> {
        self.prepare_beside(call, (batch, given), &[])
    }

    /// Likewise, in a push that has redeemed the batches that were `pulled`.
    fn prepare_beside<'a>(
        &mut self,
        call: &Call,
        (batch, given): (&Batch, Option<Span<'a, u64>>),
        pulled: &[&Batch],
    ) -> Result<PreparedPull<'a>> {
        let waits_in_a_mean = |(_, slot): (usize, &Slot)| {
            slot.mode == Mode::MEAN && self.config().min_count_of(slot.space as usize) > 1
        };
        if self.pass().is_some() && batch.layout().used().any(waits_in_a_mean) {
            let reason = "in a pass, a mean would leave out the keys that wait for a minimum count";
            return Err(Error::invalid("pooling", reason));
        }
        self.move_rows(|cache, rows, _| cache.refill(call, rows, (batch, given)))?;
        let admission =
            self.admission.prepare(call, (&mut self.rows, &mut self.growth), batch, given)?;
        let pulled = pulled.iter().map(|batch| InUse::Pulled(batch));
        let victims = self.choose_victims(call, pulled.chain([InUse::Arriving(batch, given)]))?;
        Ok(PreparedPull { given, admission, victims })
    }

    /// Starts bringing in the rows of keys whose slots are given as (key space, length).
    pub(crate) fn prefetch(
        &mut self,
        call: &Call,
        slots: impl Iterator<Item = (usize, usize)>,
        keys: Span<u64>,
    ) -> Result<()> {
        self.move_rows(|cache, rows, batches| cache.prefetch(call, (rows, batches), (slots, keys)))
    }

    /// Lets the cache, if there is one, move rows. That erases no key, so live handles can wait for
    /// their pushes to find their rows again.
    fn move_rows(
        &mut self,
        work: impl FnOnce(&mut Cache, &mut KeyedRows, &BatchPool) -> Result<()>,
    ) -> Result<()> {
        let Some(cache) = &mut self.cache else { return Ok(()) };
        let was_refreshed = self.refreshed == self.rows.pools().numbering();
        let moved = work(cache, &mut self.rows, &self.batches);
        if was_refreshed {
            self.refreshed = self.rows.pools().numbering();
        }
        moved
    }

    pub(crate) fn pull(
        &mut self,
        call: &Call,
        batch: &mut Batch,
        PreparedPull { given, mut admission, victims }: PreparedPull,
        direct: Direct,
    ) -> Result<()> {
        if let Some(victims) = victims {
            self.evict(call, victims)?;
            let own = (&mut self.rows, &mut self.growth);
            admission = self.admission.prepare(call, own, batch, given)?;
        }
        self.admission.run(call, &mut self.rows, batch, admission, direct)
    }

    pub(crate) fn sort_ahead(&mut self, call: &Call, batch: &Batch) -> Result<()> {
        self.merger.sort_ahead(call, self.rows.pools(), batch)
    }

    pub(crate) fn prepare_push<'c>(&mut self, step: &mut Step<'c, '_>) -> Result<PreparedPush<'c>> {
        let (call, mut prepared) = (step.call, PreparedPush { joined: None, admission: None });
        let unpulled = || step.parts.iter().filter(|part| step.creates_rows && part.keys.is_some());
        let pulled = step.parts.iter().filter(|part| step.creates_rows && part.keys.is_none());
        let pulled = &Vec::from_iter(pulled.map(|part| &*part.batch));
        if unpulled().count() > 1 {
            // Admitted together, the keys fare as they would in one batch.
            let slots = unpulled().flat_map(|part| part.batch.layout().lengths());
            let joined = prepared.joined.insert(self.batch(call, slots, Intent::Edit)?);
            joined.keep_keys(call, unpulled().filter_map(|part| part.keys))?;
            prepared.admission = Some(self.prepare_beside(call, (joined, None), pulled)?);
        } else if let Some(only) = unpulled().next() {
            prepared.admission =
                Some(self.prepare_beside(call, (&only.batch, only.keys), pulled)?);
        }
        let merge = step.merge;
        self.merger.prepare(call, self.rows.pools(), &step.gradients(), merge).map(|()| prepared)
    }

    pub(crate) fn push(
        &mut self,
        step: &mut Step,
        PreparedPush { joined, mut admission }: PreparedPush,
    ) -> Result<()> {
        let (call, is_pass) = (step.call, self.pass().is_some());
        if let Some(mut joined) = joined {
            admission
                .take()
                .map_or(Ok(()), |own| self.pull(call, &mut joined, own, Direct::default()))?;
        }
        // Keys come first, since making room for them may move the rows of the pulls.
        let (keyed, pulled): (Vec<_>, Vec<_>) =
            step.parts.iter_mut().partition(|part| part.keys.is_some());
        for part in keyed.into_iter().chain(pulled) {
            match (part.keys, admission.take_if(|_| part.keys.is_some())) {
                (_, Some(own)) => self.pull(call, &mut part.batch, own, Direct::default())?,
                (Some(keys), None) => {
                    find(call, &self.rows, &mut part.batch, Some(keys), Direct::default())?
                }
                (None, None) => refind(call, &self.rows, &mut part.batch, is_pass)?,
            }
        }
        let batch_size = step.batch_size.unwrap_or(1) as f32;
        self.merger.apply(call, &mut self.rows, &mut step.gradients(), batch_size)
    }

    pub(crate) fn prepare_edit<'a>(
        &mut self,
        call: &Call,
        batch: &Batch,
        keys: Span<'a, u64>,
        edit: StagedEdit<'a>,
    ) -> Result<(PreparedEdit<'a>, Option<Victims>)> {
        self.require_all_rows("setting rows")?;
        if let Edit::Erase = edit {
            self.reserve_erase(call, keys.len())?;
        } else if let Some(waiting) = self.admission.waiting_to_erase(call) {
            self.editor.reserve_erase(call, waiting, keys.len())?;
        }
        let prepared =
            self.editor.prepare(call, (&mut self.rows, &mut self.growth), (batch, keys), edit)?;
        if let Edit::Erase = edit {
            return Ok((prepared, None));
        }
        Ok((prepared, self.choose_victims(call, [InUse::Arriving(batch, Some(keys))].into_iter())?))
    }

    pub(crate) fn edit(
        &mut self,
        call: &Call,
        batch: &mut Batch,
        (mut prepared, victims): (PreparedEdit, Option<Victims>),
    ) -> Result<()> {
        let keys = prepared.keys;
        if let Edit::Erase = prepared.edit {
            return self.erase(call, batch, keys);
        }
        if let Some(victims) = victims {
            self.evict(call, victims)?;
            let own = (&mut self.rows, &mut self.growth);
            prepared = self.editor.prepare(call, own, (batch, keys), prepared.edit)?;
        }
        self.editor.run(call, &mut self.rows, batch, prepared)?;
        // A key that has been given a row waits no longer.
        let waiting = self.admission.waiting_to_erase(call);
        waiting.map_or(Ok(()), |waiting| self.editor.erase(call, waiting, batch, keys))
    }

    /// Both steps of an edit, on a batch that has not been sent.
    pub(in crate::embedding) fn edit_now(
        &mut self,
        call: &Call,
        batch: &mut Batch,
        keys: Input<u64>,
        edit: EditRequest,
    ) -> Result<()> {
        batch.send(call)?;
        let prepared = self.prepare_edit(call, batch, call.input(keys)?, edit.stage(call)?)?;
        self.edit(call, batch, prepared)
    }

    /// Allocates for erasing up to `len` keys at a time.
    fn reserve_erase(&mut self, call: &Call, len: usize) -> Result<()> {
        let waiting = self.admission.waiting_mut().map(|waiting| &mut waiting.rows);
        let mut members = [&mut self.rows].into_iter().chain(waiting);
        members.try_for_each(|rows| self.editor.reserve_erase(call, rows, len))
    }

    /// Removes keys with their counts, so that they wait from the start if they come again.
    fn erase(&mut self, call: &Call, batch: &Batch, keys: Span<u64>) -> Result<()> {
        let waiting = self.admission.waiting_mut().map(|waiting| &mut waiting.rows);
        let mut members = [&mut self.rows].into_iter().chain(waiting);
        members.try_for_each(|rows| self.editor.erase(call, rows, batch, keys))
    }
}

/// Eviction.
impl Local {
    /// Allocates all that [`erase_listed`](Local::erase_listed) needs, until the table next grows.
    pub(in crate::embedding) fn grow_free_stacks(&mut self, call: &Call) -> Result<()> {
        self.members_mut().try_for_each(|(rows, _)| rows.grow_free_stacks(call))
    }

    /// Removes the keys of a list whose ranks are up to `last`, with their counts.
    pub(in crate::embedding) fn erase_listed(
        &mut self,
        call: &Call,
        list: &mut Shortlist,
        last: Rank,
    ) -> Result<()> {
        self.members_mut().try_for_each(|(rows, _)| list.erase(call, rows, last))
    }

    /// The rows that must go if the batch that was just prepared has passed the memory limit.
    fn choose_victims<'a>(
        &mut self,
        call: &Call,
        in_use: impl Iterator<Item = InUse<'a>>,
    ) -> Result<Option<Victims>> {
        let (eviction, own) = (self.settings.config().eviction, (&mut self.rows, &mut self.growth));
        let victims = Victims::choose(call, own, eviction, (in_use, &self.batches))?;
        victims.map(|victims| self.grow_free_stacks(call).map(|()| victims)).transpose()
    }

    fn evict(&mut self, call: &Call, mut victims: Victims) -> Result<()> {
        self.erase_listed(call, &mut victims.list, victims.last)?;
        victims.settle(call, &mut self.rows, &self.growth)
    }
}
