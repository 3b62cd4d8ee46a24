//! The table itself, and what is neither a pull nor a push.

use std::fmt;
use std::sync::Arc;

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::erase::{Erase, Locate, Phase};
use warpstore_kernels::embedding::table::Clock;

use super::admission::AdmissionScratch;
use super::batch::{Kind, Spares};
use super::capture::Capture;
use super::config::ensure_non_negative;
use super::push::PushScratch;
use super::storage::Storage;
use super::tier::Seal;
use super::waiting::Waiting;
use super::{Keys, Pulled, TableConfig};
use crate::device::lock;
use crate::{Device, Error, Input, Result, Stream};

/// An embedding table: trainable rows on a device, keyed by any `u64`.
///
/// A training step is a pull, the model's forward and backward pass, and a push. With device
/// buffers, calls only queue work on the stream. What only the device can see going wrong, such as
/// a gradient that is not finite, skips that element and is returned by [`check`](Table::check).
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
pub struct Table {
    pub(super) config: TableConfig,
    pub(super) storage: Storage,
    pub(super) spares: Arc<Spares>,
    pub(super) scratch: TableScratch,
    /// Calls that may have freed rows.
    pub(super) erasures: u64,
    pub(super) capture: Option<Capture>,
    /// Present if keys need a minimum count.
    pub(super) waiting: Option<Box<Waiting>>,
    /// Present if the table holds the passes of a host tier.
    pub(super) seal: Option<Seal>,
}

/// Scratch that only lives for the length of a call that changes the table.
#[derive(Default)]
pub(super) struct TableScratch {
    pub admission: AdmissionScratch,
    pub push: PushScratch,
}

/// A table's size and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Keys stored.
    pub len: usize,
    /// Rows that have memory, of all dims together.
    pub capacity: usize,
    /// Pushes so far.
    pub steps: u64,
    /// Slots in the index.
    pub index_slots: usize,
    /// Device memory for values and optimizer state.
    pub row_bytes: usize,
    /// Device memory for the index and the stacks of free rows.
    pub index_bytes: usize,
    /// Device memory that is kept for batches, apart from that of live pulls.
    pub scratch_bytes: usize,
}

impl Table {
    /// An empty table on the stream's device.
    pub fn new(stream: &Stream, config: TableConfig) -> Result<Self> {
        stream.refuse_capture("creating a table")?;
        config.validate()?;
        let storage = Storage::new(stream, &config)?;
        Ok(Self {
            waiting: Waiting::new(stream, &config)?,
            seal: None,
            config,
            storage,
            spares: Arc::default(),
            scratch: TableScratch::default(),
            erasures: 0,
            capture: None,
        })
    }

    /// The settings, with the current learning rates.
    pub fn config(&self) -> &TableConfig {
        &self.config
    }

    /// The table's device.
    pub fn device(&self) -> &Device {
        self.storage.device()
    }

    /// Sets the learning rate of later pushes, captured ones included. Key spaces that have a
    /// rate of their own keep it. For `ctr` it sets the rate of both the weight and the vector.
    pub fn set_learning_rate(&mut self, stream: &Stream, rate: f32) -> Result<()> {
        self.change_rate(stream, rate, |config| config.accessor.set_learning_rate(rate))
    }

    /// Gives one key space a learning rate of its own.
    pub fn set_space_learning_rate(
        &mut self,
        stream: &Stream,
        space: usize,
        rate: f32,
    ) -> Result<()> {
        self.config.ensure_space(space)?;
        self.change_rate(stream, rate, |config| config.spaces[space].learning_rate = Some(rate))
    }

    fn change_rate(
        &mut self,
        stream: &Stream,
        rate: f32,
        change: impl FnOnce(&mut TableConfig),
    ) -> Result<()> {
        self.enter_uncaptured(stream, "a change of learning rate")?;
        ensure_non_negative("learning rate", rate)?;
        change(&mut self.config);
        self.storage.configure(stream, &self.config)
    }

    /// Removes keys, ignoring those that are absent. Their rows are reused.
    pub fn erase(&mut self, stream: &Stream, keys: Keys<'_>) -> Result<()> {
        let _span = tracing::debug_span!("erase", keys = keys.values.len()).entered();
        self.enter_whole(stream, "erase")?;
        let batch = self.lay_out(&keys, Kind::Positions)?;
        self.erase_batch(stream, batch, keys.values)
    }

    /// `keys` has the length of the layout.
    pub(super) fn erase_batch(
        &mut self,
        stream: &Stream,
        mut pulled: Pulled,
        keys: Input<'_, u64>,
    ) -> Result<()> {
        let work = &mut pulled.work;
        let (batch, found, keys) = (work.batch(stream)?, work.keys(stream)?, keys.stage(stream)?);
        let locate = Locate { table: self.storage.read(stream)?, batch, keys: keys.ptr, found };
        // SAFETY: the keys and the slots have the batch's length.
        unsafe {
            stream.launch(locate, work.layout.threads())?;
            self.vacate(stream, found, batch.len)
        }
    }

    /// Erases the entries in some index slots.
    ///
    /// # Safety
    /// `slots` must address `len` occupied slots or `NO_SLOT`s, obtained for writing on `stream`.
    pub(super) unsafe fn vacate(
        &mut self,
        stream: &Stream,
        slots: Ptr<u64>,
        len: u32,
    ) -> Result<()> {
        self.storage.grow_free_stacks(stream)?;
        let table = self.storage.write(stream)?;
        self.erasures += 1;
        for phase in [Phase::Prepare, Phase::Mark, Phase::Elect, Phase::Repair] {
            // SAFETY: the caller's contract, and the free stacks have room.
            unsafe { stream.launch(Erase { table, slots, len, phase }, len as usize)? };
        }
        Ok(())
    }

    /// Waits for the table's queued work, and returns the faults since the last report as
    /// [`Error::Faults`]. Everything else that those calls were asked to do has been done.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        self.enter_uncaptured(stream, "check")?;
        self.storage.read(stream)?;
        self.storage.faults.check(stream)
    }

    /// The number of keys. Waits and [checks](Table::check).
    pub fn len(&self, stream: &Stream) -> Result<usize> {
        Ok(self.stats(stream)?.len)
    }

    /// Whether there are no keys. Waits and [checks](Table::check).
    pub fn is_empty(&self, stream: &Stream) -> Result<bool> {
        Ok(self.len(stream)? == 0)
    }

    /// The table's size and memory. Waits and [checks](Table::check).
    pub fn stats(&self, stream: &Stream) -> Result<Stats> {
        self.check(stream)?;
        let (storage, pools) = (&self.storage, &self.storage.pools);
        let spare_bytes: usize = lock(&self.spares).iter().map(|work| work.bytes()).sum();
        Ok(Stats {
            len: storage.counts(stream)?.iter().map(|pool| pool.live as usize).sum(),
            capacity: pools.iter().map(|pool| pool.capacity).sum(),
            steps: storage.clock(stream)?.steps,
            index_slots: storage.index_slots(),
            row_bytes: pools.iter().map(|pool| pool.bytes().0).sum(),
            index_bytes: 16 * storage.index_slots()
                + pools.iter().map(|pool| pool.bytes().1).sum::<usize>(),
            scratch_bytes: spare_bytes + self.scratch.admission.bytes() + self.scratch.push.bytes(),
        })
    }

    /// Waits for the count of pushes and Adam's powers.
    pub(crate) fn clock(&self, stream: &Stream) -> Result<Clock> {
        self.enter_whole(stream, "a save")?;
        self.storage.clock(stream)
    }

    pub(crate) fn set_clock(&mut self, stream: &Stream, clock: Clock) -> Result<()> {
        self.enter_whole(stream, "a load")?;
        self.storage.set_clock(stream, clock)
    }

    /// Starts a call that cannot be captured, and that needs more than the keys of a pass.
    pub(super) fn enter_whole(&self, stream: &Stream, operation: &'static str) -> Result<()> {
        self.enter_uncaptured(stream, operation)?;
        self.ensure_whole(operation)
    }

    pub(super) fn ensure_whole(&self, operation: &str) -> Result<()> {
        if self.seal.is_none() {
            return Ok(());
        }
        let reason = format!("it holds only a pass, and {operation} needs the whole table");
        Err(Error::invalid("table", reason))
    }

    /// Starts every call: the stream must be of this device, and must be the capturing one exactly
    /// while this table is being captured.
    pub(super) fn enter(&self, stream: &Stream) -> Result<()> {
        self.device().ensure_same(stream.device())?;
        match &self.capture {
            None => stream.refuse_capture("a call on another table"),
            Some(capture) if capture.stream.is(stream) => Ok(()),
            Some(_) => Err(Error::NotCapturable { operation: "a call on another stream" }),
        }
    }

    /// Starts a call that cannot be captured.
    pub(super) fn enter_uncaptured(&self, stream: &Stream, operation: &'static str) -> Result<()> {
        stream.refuse_capture(operation)?;
        self.enter(stream)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("device", self.device())
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
