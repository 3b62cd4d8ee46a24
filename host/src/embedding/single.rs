//! The table whose rows are all on one device, and its captured steps.

use std::sync::Arc;

use super::batch::BatchPool;
use super::config::TableConfig;
use super::local::{Local, Scope};
use super::store::sealed::{Parts, PartsMut, Reads, Writes};
use super::store::{Store, Trainable};
use super::table::TableOf;
use super::work::{EditRequest, Step};
use crate::device::{Call, Span};
use crate::ops::rows::{Batch, Direct, GivenBags, RecordedStep, find};
use crate::{Device, Error, Fault, Input, Result, Stream};

/// An embedding table: trainable rows on one device, keyed by any `u64`. [`TableOf`] has its methods.
///
/// ```
/// use warpstore::Device;
/// use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
///
/// let stream = Device::auto()?.stream()?;
/// // Two slots, users and items, with vectors of 4 and 2.
/// let mut table = Table::new(&stream, TableConfig::plain([4, 2], Optimizer::Sgd, 0.5))?;
///
/// let keys = Keys::new(&[5, 5, 900], &[1, 2]); // user 5; items 5 and 900
/// let mut before = [0.0_f32; 4 + 2 * 2];
/// let pulled = table.pull(&stream, keys, &mut before)?;
/// table.push(&stream, pulled, &[1.0; 8])?;
///
/// let mut after = [0.0_f32; 8];
/// table.lookup(&stream, keys, &mut after)?;
/// assert_eq!(after, before.map(|weight| weight - 0.5));
/// assert_eq!(table.len(&stream)?, 3);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub type Table = TableOf<Local>;

/// A recorded step: on a GPU, a CUDA graph. See [`Table::capture`].
pub struct CapturedStep(RecordedStep);

impl Table {
    /// An empty table on the stream's device.
    pub fn new(stream: &Stream, config: TableConfig) -> Result<Self> {
        Ok(Self { store: Local::new(&Call::uncaptured(stream, "creating a table")?, config)? })
    }

    /// The table's device.
    pub fn device(&self) -> &Device {
        self.store.rows().pools().device()
    }

    /// Records, without running them, the calls that `step` makes with the table and the stream
    /// that it is given, and any other kernels that it queues on that stream.
    ///
    /// Pulls, lookups, pushes and assignments with device buffers can be recorded, and a pull
    /// must be pushed within the same step. A replay reads and writes the same buffers, which the
    /// recording keeps alive: refill them between replays.
    ///
    /// ```
    /// use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
    /// use warpstore::{Buffer, Device};
    ///
    /// let stream = Device::auto()?.stream()?;
    /// let mut table = Table::new(&stream, TableConfig::plain([8], Optimizer::adam(), 0.01))?;
    /// let mut keys = Buffer::<u64>::zeroed(&stream, 2)?;
    /// let mut rows = Buffer::<f32>::zeroed(&stream, 2 * 8)?;
    /// let step = table.capture(&stream, |table, stream| {
    ///     let pulled = table.pull(stream, Keys::even(&keys), &mut rows)?;
    ///     table.push(stream, pulled, &rows) // the gradient of half the squared norm
    /// })?;
    /// for batch in [[1, 2], [2, 3]] {
    ///     keys.copy_from(&stream, &batch)?;
    ///     table.replay(&stream, &step)?;
    /// }
    /// assert_eq!(table.len(&stream)?, 3);
    /// # Ok::<(), warpstore::Error>(())
    /// ```
    pub fn capture(
        &mut self,
        stream: &Stream,
        step: impl FnOnce(&mut Table, &Stream) -> Result<()>,
    ) -> Result<CapturedStep> {
        if self.config().device_memory.is_some() {
            return Err(Error::NotCapturable { operation: "a table with `device_memory`" });
        }
        self.call_mut(stream, Scope::Uncaptured("a capture"), |store, call| store.refresh(&call))?;
        let recorded = RecordedStep::record(
            stream,
            self,
            |table| table.store.rows_mut(),
            |table, stream| {
                table.store.begin_capture(stream);
                step(table, stream)
            },
        );
        self.store.end_capture();
        recorded.map(CapturedStep)
    }

    /// Queues a recorded step with one launch. If another thread is using one of its buffers, the
    /// two calls take turns.
    ///
    /// A replay cannot grow the table as it runs, so this first makes room as if every key of the
    /// step were new, and fails if the memory limit does not allow that.
    pub fn replay(&mut self, stream: &Stream, step: &CapturedStep) -> Result<()> {
        let _span = tracing::debug_span!("replay").entered();
        self.call_mut(stream, Scope::Uncaptured("a replay"), |store, call| store.refresh(&call))?;
        self.store.replay(stream, &step.0)
    }
}

impl Store for Local {}
impl Trainable for Local {}

impl Parts for Local {
    fn config(&self) -> &TableConfig {
        self.config()
    }

    fn parts(&self, stream: &Stream) -> Vec<(Stream, &Local)> {
        vec![(stream.clone(), self)]
    }
}

impl PartsMut for Local {
    fn parts_mut(&mut self, stream: &Stream) -> Vec<(Stream, &mut Local)> {
        vec![(stream.clone(), self)]
    }
}

impl Reads for Local {
    fn begin<'a>(&self, stream: &'a Stream, scope: Scope) -> Result<Call<'a>> {
        self.admits(stream, scope).map(|()| Call::new(stream))
    }

    fn batches(&self, _stream: &Stream) -> Result<Arc<BatchPool>> {
        Ok(self.batches().clone())
    }

    fn check_bags(&self, call: &Call, batch: &mut Batch, bags: GivenBags) -> Result<()> {
        batch.check_bags(call, self.rows().pools(), bags)
    }

    fn find(&self, call: &Call, batch: &mut Batch, keys: Span<u64>, direct: Direct) -> Result<()> {
        find(call, self.rows(), batch, Some(keys), direct)
    }

    fn take_faults(&self, call: &Call) -> Result<Vec<Fault>> {
        self.rows().pools().faults().take(call.stream())
    }
}

impl Writes for Local {
    fn refresh(&mut self, call: &Call) -> Result<()> {
        self.refresh_pending(call)
    }

    fn find_or_create(
        &mut self,
        call: &Call,
        batch: &mut Batch,
        keys: Span<u64>,
        direct: Direct,
    ) -> Result<()> {
        let prepared = self.prepare_pull(call, batch, Some(keys))?;
        self.pull(call, batch, prepared, direct)
    }

    fn prefetch(&mut self, call: &Call, batch: &mut Batch, keys: Span<u64>) -> Result<()> {
        self.prefetch(call, batch.layout().lengths(), keys)
    }

    fn sort_ahead(&mut self, call: &Call, batch: &Batch) -> Result<()> {
        self.sort_ahead(call, batch)
    }

    fn apply(&mut self, steps: &mut [Step]) -> Result<()> {
        let [step] = steps else {
            return Err(Error::invalid(
                "step",
                "it needs one push or more, each of another caller",
            ));
        };
        let prepared = self.prepare_push(step)?;
        self.push(step, prepared)
    }

    fn edit(
        &mut self,
        call: &Call,
        batch: &mut Batch,
        keys: Input<u64>,
        edit: EditRequest,
    ) -> Result<()> {
        self.edit_now(call, batch, keys, edit)
    }
}
