//! The parts of a local table, put together.

use std::sync::Arc;

use warpstore_kernels::embedding::table::Clock;

use super::admission::{Admission, Pass, Waiting};
use super::cache::Cache;
use super::editor::Editor;
use super::growth::Growth;
use super::origin::TakenUp;
use super::settings::{RateLog, Settings, new_rows};
use crate::device::Call;
use crate::embedding::batch::{BatchPool, Lease};
use crate::embedding::config::TableConfig;
use crate::embedding::rate::RateChange;
use crate::ops::merge::Merger;
use crate::ops::rows::{
    Ageing, Batch, Intent, KeyedRows, RecordedStep, SlotMode, Stamp, age, refind,
};
use crate::{Error, Result, Stream};

/// The [`Store`](crate::embedding::Store) of a [`Table`](crate::embedding::Table): an index and rows
/// on one device.
pub struct Local {
    pub(super) settings: Settings,
    pub(super) rows: KeyedRows,
    pub(super) growth: Growth,
    pub(super) admission: Admission,
    pub(super) editor: Editor,
    pub(super) cache: Option<Cache>,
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

    pub(super) fn require_all_rows(&self, operation: &str) -> Result<()> {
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
        self.merger.forget_sort();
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
