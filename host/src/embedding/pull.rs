//! Reading rows: training pulls, which create the missing ones, and inference lookups.

use super::bags::Bags;
use super::batch::{Lease, Pulled};
use super::local::Scope;
use super::request::{Distinct, Element, Keys};
use super::store::{Store, Trainable};
use super::table::TableOf;
use crate::device::{Call, Span};
use crate::error::ensure_len;
use crate::ops::rows::{Batch, Direct, Intent, RowsOut, SlotMode};
use crate::{Output, Result, Stream};

/// # Training pulls
///
/// A key that the table lacks gets a new row. At the memory limit new keys are admitted in
/// first-appearance order; the others pull zeros, get no push, and are reported by the next
/// [`check`](TableOf::check). A table with an [`eviction`](super::TableConfig::eviction) first makes room.
impl<S: Trainable + ?Sized> TableOf<S> {
    /// Writes one row for each position: for each slot a row-major `[keys, width]` matrix, one
    /// after another.
    pub fn pull<'a, T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<Pulled> {
        self.pull_as(stream, Pull { keys, rows: output.into(), form: Form::Positions(None) })
    }

    /// Writes one row for each bag, or for each key of a slot that stays a [sequence](super::Pooling::Sequence).
    pub fn pull_pooled<'a, T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        bags: Bags<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<Pulled> {
        self.pull_as(stream, Pull { keys, rows: output.into(), form: Form::Pooled(bags) })
    }

    /// Writes one row for each distinct key of each slot. Its push takes one gradient for each of
    /// those rows, and ignores the rest of a slot's part.
    pub fn pull_distinct<'a, T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        output: Distinct<'a, T>,
    ) -> Result<Pulled> {
        self.pull_as(stream, Pull::distinct(keys, output))
    }

    fn pull_as<'a, T: Element>(&mut self, stream: &'a Stream, pull: Pull<'a, T>) -> Result<Pulled> {
        let _span = tracing::debug_span!("pull", keys = pull.keys.values.len()).entered();
        self.call_mut(stream, Scope::Capturable, |store, call| {
            let mut batch = pull.plan(store, &call, Intent::Push)?;
            store.refresh(&call)?;
            let counts_repeats = store.config().counts_occurrences();
            let (keys, direct) = pull.stage(store, &call, &mut batch, counts_repeats)?;
            store.find_or_create(&call, &mut batch, keys, direct)?;
            call.finish().map(|_| batch.into_handle())
        })
    }
}

/// # Inference lookups
///
/// These mirror the pulls but change nothing: a key that the table lacks gives zeros. Several
/// threads may look up at once. One with an output on the host waits and, except among ranks,
/// [checks](TableOf::check).
impl<S: Store + ?Sized> TableOf<S> {
    /// As [`pull`](TableOf::pull).
    pub fn lookup<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        self.lookup_as(stream, Pull { keys, rows: output.into(), form: Form::Positions(None) })
    }

    /// As [`lookup`](TableOf::lookup), and sets `found` to 1 for each position whose key is stored
    /// and to 0 for the others.
    pub fn lookup_found<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        output: impl Into<Output<'a, T>>,
        found: impl Into<Output<'a, u8>>,
    ) -> Result<()> {
        self.lookup_as(
            stream,
            Pull { keys, rows: output.into(), form: Form::Positions(Some(found.into())) },
        )
    }

    /// As [`pull_pooled`](TableOf::pull_pooled).
    pub fn lookup_pooled<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        bags: Bags<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        self.lookup_as(stream, Pull { keys, rows: output.into(), form: Form::Pooled(bags) })
    }

    /// As [`pull_distinct`](TableOf::pull_distinct).
    pub fn lookup_distinct<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        output: Distinct<'a, T>,
    ) -> Result<()> {
        self.lookup_as(stream, Pull::distinct(keys, output))
    }

    fn lookup_as<'a, T: Element>(&self, stream: &'a Stream, pull: Pull<'a, T>) -> Result<()> {
        let _span = tracing::debug_span!("lookup", keys = pull.keys.values.len()).entered();
        let has_waited = self.call(stream, Scope::Capturable, |store, call| {
            let mut batch = pull.plan(store, &call, Intent::Read)?;
            let (keys, direct) = pull.stage(store, &call, &mut batch, false)?;
            store.find(&call, &mut batch, keys, direct)?;
            call.finish()
        })?;
        // Ranks need not agree on whether they have waited.
        if has_waited && self.store.is_one_process() { self.check(stream) } else { Ok(()) }
    }
}

/// The arguments of a pull or a lookup.
struct Pull<'a, T> {
    keys: Keys<'a>,
    rows: Output<'a, T>,
    form: Form<'a>,
}

/// What a row of the output stands for.
enum Form<'a> {
    /// With the found flags, if they are wanted.
    Positions(Option<Output<'a, u8>>),
    Pooled(Bags<'a>),
    Distinct {
        restore: Output<'a, u32>,
        counts: Output<'a, u32>,
    },
}

impl<'a, T: Element> Pull<'a, T> {
    fn distinct(keys: Keys<'a>, Distinct { rows, restore, counts }: Distinct<'a, T>) -> Self {
        Self { keys, rows, form: Form::Distinct { restore, counts } }
    }

    /// Checks every argument, and lays the batch out.
    fn plan(&self, store: &(impl Store + ?Sized), call: &Call, intent: Intent) -> Result<Lease> {
        let (len, spaces) = (self.keys.values.len(), &store.config().slots);
        let batches = store.batches(call.stream())?;
        let batch = match &self.form {
            Form::Positions(found) => {
                ensure_len(
                    "the list of found flags",
                    found.as_ref().map_or(len, Output::len),
                    len,
                )?;
                batches.lease(self.keys.slots(spaces)?, SlotMode::Positions, intent)?
            }
            Form::Pooled(bags) => {
                let (slots, bagging) = bags.plan(self.keys, spaces, self.rows.len())?;
                batches.lease(slots.into_iter(), SlotMode::Bags(bagging), intent)?
            }
            Form::Distinct { restore, counts } => {
                ensure_len("the restore index", restore.len(), len)?;
                ensure_len("the list of counts", counts.len(), spaces.len())?;
                batches.lease(self.keys.slots(spaces)?, SlotMode::Distinct, intent)?
            }
        };
        ensure_len("the output", self.rows.len(), batch.layout().elements()).map(|()| batch)
    }

    /// Puts the arguments in device memory, and does all that comes before rows are found. Returns
    /// the keys and the outputs.
    fn stage<'c>(
        self,
        store: &(impl Store + ?Sized),
        call: &'c Call<'a>,
        batch: &mut Batch,
        counts_repeats: bool,
    ) -> Result<(Span<'c, u64>, Direct<'c>)> {
        let keys = call.input(self.keys.values)?;
        let rows = match batch.layout().may_leave_output() {
            true => call.output_keeping(self.rows)?,
            false => call.output(self.rows)?,
        };
        batch.send(call)?;
        let found = match self.form {
            Form::Positions(found) => found.map(|found| call.output(found)).transpose()?,
            Form::Distinct { restore, counts } => {
                let outputs = (call.output(restore)?, call.output(counts)?);
                batch.deduplicate(call, keys, outputs, counts_repeats).map(|()| None)?
            }
            Form::Pooled(bags) => store.check_bags(call, batch, bags.given).map(|()| None)?,
        };
        Ok((keys, Direct { rows: Some(RowsOut::new(rows, T::PRECISION.format())), found }))
    }
}
