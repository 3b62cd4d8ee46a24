//! The store of a serving table, and its lookups.

use std::sync::Arc;

use super::encoding::Encoding;
use super::rows::AllRows;
use crate::device::{Call, PerStream, Span};
use crate::embedding::batch::BatchPool;
use crate::embedding::config::TableConfig;
use crate::embedding::local::{Local, Scope};
use crate::embedding::rows::Rows;
use crate::embedding::store::sealed::{Parts, Reads, Whole};
use crate::embedding::store::{Stats, Store};
use crate::embedding::table::TableOf;
use crate::ops::rows::serving::{Draft, ServedRows};
use crate::ops::rows::{Batch, Direct, GivenBags, Pools};
use crate::{Device, Fault, Result, Stream};

/// A table for inference: read-only, without optimizer state, and with vectors in any [`Encoding`].
/// [`TableOf`] has its lookups.
///
/// [`Checkpoint::load_serving`](crate::checkpoint::Checkpoint::load_serving) makes one, and
/// [`follow`](ServingTable::follow) makes one that keeps up with a trainer. An update appears all at
/// once, so each call sees one version, and no call waits for an update.
pub type ServingTable = TableOf<ReadOnly>;

/// The [`Store`] of a [`ServingTable`].
pub struct ReadOnly {
    /// Dropped first, when it waits for the kernels that use the fields below.
    rows: ServedRows<Provenance>,
    /// Has the settings, and takes the faults. It never gets a row.
    empty: Local,
    encoding: Encoding,
    /// No stream waits for another's.
    batches: PerStream<BatchPool>,
}

/// Where a version's rows came from. Only checkpoints give the ids a meaning.
#[derive(Clone, Default)]
pub struct Provenance {
    /// The number of loads and updates so far.
    pub version: u64,
    /// The checkpoint's latest save, and its latest that wrote a file.
    pub saves: [Option<u64>; 2],
    pub steps: u64,
    pub metadata: serde_json::Value,
}

impl ServingTable {
    /// A table without rows, for those of a table with the `saved` settings.
    pub(crate) fn empty(stream: &Stream, saved: &TableConfig, encoding: Encoding) -> Result<Self> {
        let call = &Call::uncaptured(stream, "creating a table")?;
        // Lookups follow the stream that wrote the settings, so that is one which stays idle.
        let idle = call.device().stream()?;
        let mut empty = Local::new(&Call::new(&idle), saved.for_serving(encoding))?;
        empty.rows_mut().keep_faults_apart();
        let rows =
            ServedRows::new(call, empty.rows().pools(), encoding.codes(), Provenance::default())?;
        Ok(Self { store: ReadOnly { rows, empty, encoding, batches: Default::default() } })
    }

    /// The table's device.
    pub fn device(&self) -> &Device {
        self.store.pools().device()
    }

    /// How it keeps its vectors.
    pub fn encoding(&self) -> Encoding {
        self.store.encoding
    }

    /// The number of the version that lookups see now: 1 after the load, and one more with each update.
    /// If it is the same before and after some lookups, they all saw that version.
    pub fn version(&self) -> u64 {
        self.store.rows.current().note.version
    }

    /// The [metadata](crate::checkpoint::Checkpoint::metadata) that was saved with that version.
    pub fn metadata(&self) -> serde_json::Value {
        self.store.rows.current().note.metadata.clone()
    }

    /// Starts an update once no other thread is making one. Also returns where the rows are from.
    pub(crate) fn draft(&self) -> (Draft<'_, Provenance>, Provenance) {
        let draft = self.store.rows.draft();
        (draft, self.store.rows.current().note.clone())
    }
}

impl ReadOnly {
    fn pools(&self) -> &Pools {
        self.empty.rows().pools()
    }

    fn all_rows<'a>(&'a self, stream: &'a Stream) -> AllRows<'a, Provenance> {
        AllRows { stream, empty: &self.empty, version: self.rows.current() }
    }
}

impl Store for ReadOnly {}

impl Parts for ReadOnly {
    fn config(&self) -> &TableConfig {
        self.empty.config()
    }

    fn parts(&self, _stream: &Stream) -> Vec<(Stream, &Local)> {
        Vec::new()
    }

    fn whole(&self) -> Option<&dyn Whole> {
        Some(self)
    }
}

impl Reads for ReadOnly {
    fn begin<'a>(&self, stream: &'a Stream, scope: Scope) -> Result<Call<'a>> {
        self.empty.begin(stream, scope)
    }

    fn batches(&self, stream: &Stream) -> Result<Arc<BatchPool>> {
        self.batches.get(stream, || Ok(BatchPool::new(self.pools().widths())))
    }

    fn check_bags(&self, call: &Call, batch: &mut Batch, bags: GivenBags) -> Result<()> {
        self.empty.check_bags(call, batch, bags)
    }

    fn find(&self, call: &Call, batch: &mut Batch, keys: Span<u64>, direct: Direct) -> Result<()> {
        self.rows.current().find(call, self.pools(), batch, keys, direct)
    }

    fn take_faults(&self, call: &Call) -> Result<Vec<Fault>> {
        self.empty.take_faults(call)
    }
}

impl Whole for ReadOnly {
    fn stats(&self) -> Stats {
        let version = self.rows.current();
        let ((capacity, row_bytes), index_slots) = (version.row_memory(), version.index_slots());
        let own = self.batches.all().into_iter().map(|own| own.spare_bytes());
        Stats {
            host_bytes: 0,
            rows_fetched: 0,
            len: version.len(),
            capacity,
            steps: version.note.steps,
            index_slots,
            row_bytes,
            index_bytes: 16 * index_slots,
            scratch_bytes: own.sum::<usize>() + self.empty.batches().spare_bytes(),
        }
    }

    fn digest(&self, stream: &Stream) -> Result<u64> {
        self.rows.current().digest(&Call::new(stream), self.pools())
    }

    fn for_each_sorted(
        &self,
        stream: &Stream,
        wanted: (Option<usize>, usize),
        each: &mut dyn FnMut(usize, &mut Rows) -> Result<()>,
    ) -> Result<()> {
        self.all_rows(stream).for_each_sorted(wanted, |space, mut rows| each(space, &mut rows))
    }

    fn for_each_rows(
        &self,
        stream: &Stream,
        bytes: usize,
        each: &mut dyn FnMut(usize, Rows) -> Result<()>,
    ) -> Result<()> {
        self.all_rows(stream).for_each(bytes, each)
    }
}
