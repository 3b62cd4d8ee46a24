//! Reading rows: training pulls, which create the missing ones, and inference lookups.

use super::batch::{Lease, Pulled};
use super::local::Scope;
use super::request::{Bags, Distinct, Element, Keys};
use super::store::sealed::RowView;
use super::store::{Store, Trainable};
use super::table::TableOf;
use crate::device::{Call, Span};
use crate::error::ensure_len;
use crate::ops::rows::{Batch, Direct, Intent, RowsOut, SlotMode, pool_bags};
use crate::{Output, Result, Stream};

/// # Training pulls
///
/// A key that the table lacks gets a new row. At the memory limit new keys are admitted in
/// first-appearance order; the others pull zeros, get no push, and are reported by the next
/// [`check`](TableOf::check).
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

    /// Writes one row for each bag.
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
            pull.run(&call, &mut batch, counts_repeats, |batch, keys, direct| {
                store.find_or_create(&call, batch, keys, direct)
            })?;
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
            pull.run(&call, &mut batch, false, |batch, keys, direct| {
                store.find(&call, batch, keys, direct)
            })?;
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
        let mode = match &self.form {
            Form::Positions(found) => {
                let flags = found.as_ref().map_or(len, Output::len);
                ensure_len("the list of found flags", flags, len).map(|()| SlotMode::Positions)?
            }
            Form::Pooled(bags) => SlotMode::Pooled(bags.pooling(len, spaces.len())?),
            Form::Distinct { restore, counts } => {
                ensure_len("the restore index", restore.len(), len)?;
                ensure_len("the list of counts", counts.len(), spaces.len())?;
                SlotMode::Distinct
            }
        };
        let batch = store.batches(call.stream())?.lease(self.keys.slots(spaces)?, mode, intent)?;
        ensure_len("the output", self.rows.len(), batch.layout().elements())?;
        if let Form::Pooled(bags) = &self.form {
            bags.check_offsets(batch.layout())?;
        }
        Ok(batch)
    }

    /// Writes the outputs, with the rows that `find` finds. That is the first step to change anything.
    fn run<'s>(
        self,
        call: &Call<'a>,
        batch: &mut Batch,
        counts_repeats: bool,
        find: impl FnOnce(&mut Batch, Span<u64>, Direct) -> Result<RowView<'s>>,
    ) -> Result<()> {
        let keys = call.input(self.keys.values)?;
        let rows = RowsOut::new(call.output(self.rows)?, T::PRECISION.format());
        batch.send(call)?;
        let found = match self.form {
            Form::Positions(found) => found.map(|found| call.output(found)).transpose()?,
            Form::Distinct { restore, counts } => {
                let outputs = (call.output(restore)?, call.output(counts)?);
                batch.deduplicate(call, keys, outputs, counts_repeats).map(|()| None)?
            }
            Form::Pooled(bags) => {
                batch.keep_bags(call, bags.offsets, bags.weights)?;
                let pools = find(batch, keys, Direct::default())?;
                return pool_bags(call, &pools, batch, rows);
            }
        };
        find(batch, keys, Direct { rows: Some(rows), found }).map(drop)
    }
}
