//! The parts of a local table, put together.

use std::sync::Arc;

use warpstore_kernels::embedding::batch::{Mode, Slot};
use warpstore_kernels::embedding::evict::Rank;
use warpstore_kernels::embedding::table::Clock;

use super::admission::{Admission, Pass, Prepared, Waiting};
use super::cache::Cache;
use super::editor::{Editor, PreparedEdit};
use super::evictor::Victims;
use super::growth::Growth;
use super::origin::TakenUp;
use super::settings::{RateLog, Settings, new_rows};
use crate::device::{Call, Span};
use crate::embedding::batch::{BatchPool, Lease};
use crate::embedding::config::{RateChange, TableConfig};
use crate::embedding::work::{Edit, EditRequest, StagedEdit, Step};
use crate::ops::merge::Merger;
use crate::ops::rows::evict::{InUse, Shortlist};
use crate::ops::rows::{
    Ageing, Batch, Direct, Intent, KeyedRows, RecordedStep, SlotMode, Stamp, age, find, refind,
};
use crate::{Error, Input, Result, Stream};

/// The [`Store`](crate::embedding::Store) of a [`Table`](crate::embedding::Table): an index and rows
/// on one device.
pub struct Local {
    pub(super) settings: Settings,
    pub(super) rows: KeyedRows,
    pub(super) growth: Growth,
    pub(super) admission: Admission,
    pub(super) editor: Editor,
    cache: Option<Cache>,
    pub(super) merger: Merger,
    pub(super) batches: Arc<BatchPool>,
    /// The numbering that the batches of live handles have been brought up to.
    pub(super) refreshed: Stamp,
    /// The stream of the latest capture, with the batches that its replays overwrite.
    capture: Option<(Stream, Arc<BatchPool>)>,
    pub(super) taken_up: Option<TakenUp>,
}

/// What a call needs of a table. An operation's name is for the error.
#[derive(Clone, Copy)]
pub enum Scope {
    /// It can be part of a captured step.
    Capturable,
    Uncaptured(&'static str),
    /// It cannot be captured, and needs more than the keys of a pass.
    AllRows(&'static str),
}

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
    pub(crate) fn new(call: &Call, config: TableConfig) -> Result<Self> {
        let config = config.settled()?;
        let rows = new_rows(call, &config)?;
        Ok(Self {
            growth: Growth::of_table(&rows, &config),
            admission: Waiting::new(call, &config)?
                .map_or(Admission::Always, Admission::AfterCount),
            editor: Editor::default(),
            cache: Cache::new(call, &config)?,
            merger: Merger::new(config.slots.len(), config.accessor.betas()),
            batches: BatchPool::new(rows.pools().widths()),
            refreshed: rows.pools().numbering(),
            capture: None,
            taken_up: None,
            settings: Settings::new(config),
            rows,
        })
    }

    pub(crate) fn config(&self) -> &TableConfig {
        self.settings.config()
    }

    pub(crate) fn rows(&self) -> &KeyedRows {
        &self.rows
    }

    pub(in crate::embedding) fn rows_mut(&mut self) -> &mut KeyedRows {
        &mut self.rows
    }

    /// The rows, and then the waiting keys if there is a minimum count.
    pub(super) fn members(&self) -> impl Iterator<Item = (&KeyedRows, &Growth)> {
        let waiting = self.admission.waiting().map(|own| (&own.rows, &own.growth));
        [(&self.rows, &self.growth)].into_iter().chain(waiting)
    }

    pub(super) fn members_mut(&mut self) -> impl Iterator<Item = (&mut KeyedRows, &mut Growth)> {
        let waiting = self.admission.waiting_mut().map(|own| (&mut own.rows, &mut own.growth));
        [(&mut self.rows, &mut self.growth)].into_iter().chain(waiting)
    }

    /// Waits for the number of keys.
    pub(crate) fn len(&self, call: &Call) -> Result<usize> {
        Ok(self.rows.lengths(call)?.iter().sum())
    }

    pub(in crate::embedding) fn scratch_bytes(&self) -> usize {
        let admission = self.growth.scratch_bytes()
            + self.admission.scratch_bytes()
            + self.cache.as_ref().map_or(0, Cache::scratch_bytes);
        self.batches.spare_bytes() + admission + self.editor.scratch_bytes() + self.merger.bytes()
    }

    /// Fails unless a call may start: the stream must be of this device, and must be the capturing
    /// one exactly while this table is being captured.
    pub(crate) fn admits(&self, stream: &Stream, scope: Scope) -> Result<()> {
        if let Scope::Uncaptured(operation) | Scope::AllRows(operation) = scope {
            stream.refuse_capture(operation)?;
        }
        self.rows.pools().device().ensure_same(stream.device())?;
        match self.capture() {
            None => stream.refuse_capture("a call on another table")?,
            Some((capturing, _)) if capturing.is(stream) => {}
            Some(_) => return Err(Error::NotCapturable { operation: "a call on another stream" }),
        }
        if let Scope::AllRows(operation) = scope {
            self.require_all_rows(operation)
        } else {
            Ok(())
        }
    }

    fn require_all_rows(&self, operation: &str) -> Result<()> {
        if self.pass().is_none() {
            return Ok(());
        }
        Err(Error::invalid(
            "table",
            format!("it holds only a pass, and {operation} needs the whole table"),
        ))
    }

    pub(crate) fn batches(&self) -> &Arc<BatchPool> {
        self.capture().map_or(&self.batches, |(_, batches)| batches)
    }

    /// A batch of positions on the device, with slots given as (key space, length).
    pub(crate) fn batch(
        &self,
        call: &Call,
        slots: impl Iterator<Item = (usize, usize)>,
        intent: Intent,
    ) -> Result<Lease> {
        let mut batch = self.batches().lease(slots, SlotMode::Positions, intent)?;
        batch.send(call).map(|()| batch)
    }

    /// As [`Writes::refresh`](crate::embedding::Writes::refresh). A pass creates no rows, so its
    /// handles wait until they are pushed.
    pub(in crate::embedding) fn refresh_pending(&mut self, call: &Call) -> Result<()> {
        if self.refreshed != self.rows.pools().numbering() && self.pass().is_none() {
            let refind = |batch: &mut Batch| refind(call, &self.rows, batch, false);
            self.batches.with_pending(|pending| pending.into_iter().try_for_each(refind))?;
            self.refreshed = self.rows.pools().numbering();
        }
        Ok(())
    }

    pub(in crate::embedding) fn change_rate(
        &mut self,
        call: &Call,
        change: RateChange,
    ) -> Result<()> {
        self.settings.change_rate(change);
        self.rows.configure(call, self.settings.config().kernel_spaces())
    }

    /// The keys that are stored must fit it.
    pub(super) fn set_memory_limit(&mut self, call: &Call, limit: Option<usize>) -> Result<()> {
        self.settings.set_memory_limit(limit);
        self.growth.set_limit(call, &mut self.rows, limit)
    }

    pub(in crate::embedding) fn set_clock(&mut self, call: &Call, clock: Clock) -> Result<()> {
        self.rows.set_clock(call, clock)
    }

    /// Makes room for this many more keys in each key space.
    pub(crate) fn reserve(&mut self, call: &Call, more: &[usize]) -> Result<()> {
        let more = self.rows.pools().by_pool(more.iter().copied().enumerate());
        self.growth.reserve(call, &mut self.rows, &more)
    }

    /// Changes every row of a `ctr` table. It allocates nothing.
    pub(crate) fn age(&mut self, stream: &Stream, ageing: Ageing) -> Result<()> {
        age(stream, &mut self.rows, ageing)
    }
}

/// Pulls, pushes and edits.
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

/// Captured steps.
impl Local {
    /// A capture is over once its stream no longer records, however it has ended.
    fn capture(&self) -> Option<&(Stream, Arc<BatchPool>)> {
        self.capture.as_ref().filter(|(stream, _)| stream.is_capturing())
    }

    pub(in crate::embedding) fn begin_capture(&mut self, stream: &Stream) {
        self.capture = Some((stream.clone(), BatchPool::new(self.rows.pools().widths())));
    }

    pub(in crate::embedding) fn end_capture(&mut self) {
        self.capture = None;
    }

    pub(in crate::embedding) fn replay(
        &mut self,
        stream: &Stream,
        step: &RecordedStep,
    ) -> Result<()> {
        let offered = step.offered(&self.rows)?;
        self.growth.make_room_for_all(&Call::new(stream), &mut self.rows, offered)?;
        step.replay(stream, &mut self.rows)
    }
}

/// Waiting keys and passes.
impl Local {
    pub(in crate::embedding) fn waiting(&self) -> Option<&KeyedRows> {
        self.admission.waiting().map(|waiting| &waiting.rows)
    }

    pub(in crate::embedding) fn fresh_waiting(&self, call: &Call) -> Result<Option<Box<Waiting>>> {
        Waiting::new(call, self.config())
    }

    pub(in crate::embedding) fn replace_waiting(&mut self, waiting: Option<Box<Waiting>>) {
        if let Some(waiting) = waiting {
            self.admission = Admission::AfterCount(waiting);
        }
    }

    pub(in crate::embedding) fn pass(&self) -> Option<Pass> {
        self.admission.pass()
    }

    pub(in crate::embedding) fn set_pass(&mut self, pass: Pass) {
        self.admission = Admission::FixedKeys(pass);
    }

    /// Refuses the push of every handle that is live now.
    pub(in crate::embedding) fn disown_pending(&mut self) {
        self.batches = BatchPool::new(self.rows.pools().widths());
    }

    pub(in crate::embedding) fn rate_log(&self) -> RateLog {
        self.settings.rate_log()
    }

    /// Makes those of another table's changes of rate that are later than this one's.
    pub(in crate::embedding) fn follow_rates(
        &mut self,
        call: &Call,
        log: &Arc<RateLog>,
    ) -> Result<()> {
        if !self.settings.follow_rates(log) {
            return Ok(());
        }
        self.rows.configure(call, self.settings.config().kernel_spaces())
    }

    /// Takes every learning rate of a table whose other settings are the same.
    pub(in crate::embedding) fn copy_rates(&mut self, call: &Call, from: &Self) -> Result<()> {
        self.settings.copy_rates(from.config());
        self.rows.configure(call, self.settings.config().kernel_spaces())
    }
}
