//! Tables larger than the device: every row stays in host memory, and passes lend some out.
//!
//! A pass's rows lie on the device in the order of its keys. So the device neither gathers nor
//! scatters: the host does, into page-locked memory, while the previous piece is on the bus.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::lookup::{AlignedLookup, Lookup};
use warpstore_kernels::embedding::pass::{Place, ReportOutsiders};
use warpstore_kernels::embedding::row::Row;

use super::admission::Purpose;
use super::batch::{Kind, Layout};
use super::pass_keys::SpaceKeys;
use super::{Keys, PassKeys, Push, Table, TableConfig};
use crate::device::{Scratch, Staging};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Error, Input, MAX_BATCH, Result, Stream};

/// A whole table in host memory, of which one pass's keys at a time are on a device.
///
/// Training in passes gives the same bits as training with every row on that device.
///
/// ```
/// use warpstore::Device;
/// use warpstore::embedding::{HostTier, Keys, Optimizer, Table, TableConfig};
///
/// let config = TableConfig::plain([2], Optimizer::adam(), 0.01);
/// let whole = Table::new(&Device::cpu().stream()?, config)?;
/// let stream = Device::auto()?.stream()?;
/// let (mut tier, mut table) = HostTier::new(&stream, whole, 1 << 20)?;
/// for batch in [[1, 2], [2, 3]] {
///     let mut keys = tier.pass_keys();
///     assert!(keys.add(&batch, &[2])?);
///     tier.begin_pass(&stream, &mut table, &keys)?;
///     let pulled = table.pull(&stream, Keys::even(&batch), &mut [0.0_f32; 4])?;
///     table.push(&stream, pulled, &[1.0; 4])?;
///     tier.end_pass(&stream, &mut table)?;
/// }
/// let (cpu, whole) = tier.whole()?;
/// assert_eq!(whole.len(cpu)?, 3);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct HostTier {
    whole: Table,
    cpu: Stream,
    /// Its address identifies the device's table.
    token: Arc<()>,
    device_memory: usize,
    staging: Staging,
    keys: Scratch<u64>,
    /// For each pool, the host row of each device row of the latest pass.
    lent: Vec<Vec<Row>>,
    is_open: bool,
}

/// Marks a table that holds a pass: its keys are fixed.
pub(super) struct Seal {
    tier: Arc<()>,
    /// Whether a training pull of another key is a fault.
    is_strict: bool,
}

impl HostTier {
    /// Takes over `whole`, a table on the CPU. Returns the tier, and the table on the stream's
    /// device that its passes fill.
    ///
    /// `device_memory` bounds that table as a [memory limit](super::TableConfig::memory_limit)
    /// does. `whole` can have neither a limit nor a minimum count.
    pub fn new(stream: &Stream, whole: Table, device_memory: usize) -> Result<(Self, Table)> {
        ensure_tierable(&whole)?;
        let needed = whole.storage.pools.iter().map(|pool| pool.cost()).max().unwrap_or(0);
        if needed > device_memory {
            return Err(Error::MemoryLimit { needed, limit: device_memory });
        }
        let mut tier = Self {
            cpu: whole.device().stream()?,
            token: Arc::default(),
            device_memory,
            staging: Staging::new(stream.device())?,
            keys: Scratch::default(),
            lent: Vec::new(),
            is_open: false,
            whole,
        };
        let table = tier.device_table(stream)?;
        Ok((tier, table))
    }

    /// The whole table and a stream for it, for saving or reading. Fails while a pass is open.
    pub fn whole(&self) -> Result<(&Stream, &Table)> {
        self.ensure_closed()?;
        Ok((&self.cpu, &self.whole))
    }

    /// Likewise, for ageing, loading or changing the learning rate.
    pub fn whole_mut(&mut self) -> Result<(&Stream, &mut Table)> {
        self.ensure_closed()?;
        Ok((&self.cpu, &mut self.whole))
    }

    /// An empty set of keys for a pass.
    pub fn pass_keys(&self) -> PassKeys {
        let Table { config, storage, .. } = &self.whole;
        let describe = |(space, &pool): (_, &usize)| {
            let space = config.accessor.space(space, storage.pools[pool].shape, pool);
            let padding = (space.has_padding != 0).then_some(space.padding);
            SpaceKeys { padding, cost: storage.pools[pool].cost(), ..SpaceKeys::default() }
        };
        let mut spaces: Vec<_> = config.spaces.iter().zip(&storage.pool_of).map(describe).collect();
        for (slot, &space) in config.slots.iter().enumerate() {
            spaces[space].slots.push(slot);
        }
        PassKeys { spaces, slots: config.slots.len(), device_memory: self.device_memory }
    }

    /// Copies the rows of `keys` to `table`, first creating those that are missing. Until the
    /// pass ends, a training pull of any other key gives zeros and is reported as
    /// [`OutsidePass`](crate::FaultKind::OutsidePass).
    pub fn begin_pass(
        &mut self,
        stream: &Stream,
        table: &mut Table,
        keys: &PassKeys,
    ) -> Result<()> {
        self.begin(stream, table, &keys.lists())
    }

    /// As [`begin_pass`](HostTier::begin_pass) for lookups: missing keys are left out.
    pub fn begin_inference_pass(
        &mut self,
        stream: &Stream,
        table: &mut Table,
        keys: &PassKeys,
    ) -> Result<()> {
        ensure_len("the list of key spaces", keys.spaces.len(), self.whole.config.spaces.len())?;
        let (mut stored, mut rows) = (Vec::new(), Vec::new());
        for (space, keys) in keys.lists().into_iter().enumerate() {
            rows.resize(keys.len(), Row::MISSING);
            self.locate(space, keys, &mut rows, false)?;
            let found = keys.par_iter().zip(&rows).filter(|(_, row)| row.exists());
            stored.push(found.map(|(&key, _)| key).collect::<Vec<_>>());
        }
        self.begin(stream, table, &stored.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    /// Copies the rows back and empties `table`. Then [checks](Table::check) it.
    pub fn end_pass(&mut self, stream: &Stream, table: &mut Table) -> Result<()> {
        self.end(stream, table)?;
        table.check(stream)
    }

    /// One optimizer step on a batch that has too many keys for one pass, made of as many passes
    /// as it takes. It equals a [push by keys](Push::keys) with this [batch size](Push::batch_size).
    /// Pull such a batch from the [whole table](HostTier::whole_mut).
    pub fn push_in_passes(
        &mut self,
        stream: &Stream,
        table: &mut Table,
        (keys, lengths): (&[u64], &[usize]),
        gradients: Input<'_, f32>,
        batch_size: usize,
    ) -> Result<()> {
        self.ensure_ready(stream, table)?;
        let mut all = self.pass_keys();
        all.add_unbounded(keys, lengths)?;
        let keys = Keys::new(keys, lengths);
        let elements = table.lay_out(&keys, Kind::Positions)?.gradient_len();
        ensure_len("the gradient", gradients.len(), elements)?;
        gradients.ensure_usable(stream)?;
        let clock = self.whole.storage.clock(&self.cpu)?;
        for lists in all.split() {
            self.whole.storage.set_clock(&self.cpu, clock)?;
            self.begin(stream, table, &lists)?;
            table.seal = Some(Seal { tier: self.token.clone(), is_strict: false });
            let push = Push::new().keys(keys, gradients).batch_size(batch_size);
            let pushed = table.apply(stream, push);
            table.seal = Some(self.seal());
            self.end(stream, table).and(pushed)?;
        }
        table.check(stream)
    }

    fn begin(&mut self, stream: &Stream, table: &mut Table, lists: &[&[u64]]) -> Result<()> {
        let lengths: Vec<usize> = lists.iter().map(|keys| keys.len()).collect();
        let _span =
            tracing::info_span!("begin_pass", keys = lengths.iter().sum::<usize>()).entered();
        self.ensure_ready(stream, table)?;
        self.make_room(stream, table, &lengths)?;
        let begun = self.lend(stream, table, lists);
        self.is_open = begun.is_ok();
        begun.or_else(|error| table.empty(stream).and(Err(error)))
    }

    fn make_room(&mut self, stream: &Stream, table: &mut Table, lengths: &[usize]) -> Result<()> {
        if !have_same_storage(table, &self.whole) {
            *table = self.device_table(stream)?;
        }
        if let Err(error) = table.reserve(stream, lengths) {
            // Earlier passes may have spent the memory on other dims.
            let Error::MemoryLimit { .. } = error else { return Err(error) };
            table.check(stream)?;
            *table = self.device_table(stream)?;
            table.reserve(stream, lengths)?;
        }
        table.config = self.device_config();
        table.storage.configure(stream, &table.config)
    }

    /// Fills `table`, which is empty, has room and has the shapes of the whole table.
    fn lend(&mut self, stream: &Stream, table: &mut Table, lists: &[&[u64]]) -> Result<()> {
        let mut lent = std::mem::take(&mut self.lent);
        lent.resize(table.storage.pools.len(), Vec::new());
        // The lists keep their old contents, which spares filling them.
        let mut lengths = vec![0; lent.len()];
        let view = table.storage.write(stream)?;
        for (space, &keys) in lists.iter().enumerate() {
            let pool = table.storage.pool_of[space];
            let (rows, first) = (&mut lent[pool], lengths[pool]);
            lengths[pool] += keys.len();
            rows.resize(rows.len().max(lengths[pool]), Row::MISSING);
            self.find_or_create(space, keys, &mut rows[first..lengths[pool]])?;
            let place = Place {
                table: view,
                keys: self.keys.get(stream, keys.len())?,
                space: space as u32,
                first: Row(first as u32),
                len: keys.len() as u32,
            };
            // SAFETY: the scratch has room for the keys, which are distinct, and the table for
            // their entries. The staging memory has room for the range that it asks for.
            unsafe {
                self.staging.upload(stream, place.keys.cast(), (keys.len(), 8), |range, to| {
                    let to = std::slice::from_raw_parts_mut(to.cast::<u64>().raw(), range.len());
                    let pieces = to.par_chunks_mut(1 << 14).zip(keys[range].par_chunks(1 << 14));
                    pieces.for_each(|(to, from)| to.copy_from_slice(from));
                })?;
                stream.launch(place, keys.len())?;
            }
        }
        lent.iter_mut().zip(lengths).for_each(|(rows, len)| rows.truncate(len));
        self.lent = lent;
        for array in self.arrays(stream, table)? {
            let rows = &self.lent[array.pool];
            // SAFETY: the device has room for these rows, which are real on the host.
            unsafe {
                self.staging.upload(
                    stream,
                    array.device,
                    (rows.len(), array.size),
                    |range, to| array.pair_up(&rows[range], to, |row, staged| (row, staged)),
                )?
            };
        }
        table.storage.set_lengths(stream, self.lent.iter().map(Vec::len))?;
        table.storage.set_clock(stream, self.whole.storage.clock(&self.cpu)?)?;
        table.erasures += 1;
        Ok(())
    }

    fn end(&mut self, stream: &Stream, table: &mut Table) -> Result<()> {
        let _span = tracing::info_span!("end_pass").entered();
        if !self.is_open {
            return Err(Error::invalid("pass", "none is open"));
        }
        self.ensure_own(stream, table)?;
        let clock = table.storage.clock(stream)?;
        // Only a push changes the rows of a pass.
        if clock.steps != self.whole.storage.clock(&self.cpu)?.steps {
            for array in self.arrays(stream, table)? {
                let (rows, from) = (&self.lent[array.pool], array.device);
                // SAFETY: neither table has gained or lost a row since the pass began, and the
                // rows are distinct.
                unsafe {
                    self.staging.download(
                        stream,
                        from,
                        (rows.len(), array.size),
                        |range, from| {
                            array.pair_up(&rows[range], from, |row, staged| (staged, row))
                        },
                    )?
                };
            }
            self.whole.storage.set_clock(&self.cpu, clock)?;
        }
        // The learning rates may have changed.
        self.whole.config = TableConfig { memory_limit: None, ..table.config.clone() };
        self.whole.storage.configure(&self.cpu, &self.whole.config)?;
        self.is_open = false;
        table.empty(stream)
    }

    fn find_or_create(&mut self, space: usize, keys: &[u64], rows: &mut [Row]) -> Result<()> {
        self.locate(space, keys, rows, false)?;
        if rows.par_chunks(1 << 14).all(|rows| rows.iter().all(|row| row.exists())) {
            return Ok(());
        }
        let missing = keys.par_iter().zip(&*rows).filter(|(_, row)| !row.exists());
        let missing: Vec<u64> = missing.map(|(&key, _)| key).collect();
        let mut created = vec![Row::MISSING; missing.len()];
        self.locate(space, &missing, &mut created, true)?;
        if !created.iter().all(|row| row.exists()) {
            return Err(Error::invalid("pass keys", "they were collected for another table"));
        }
        rows.iter_mut().filter(|row| !row.exists()).zip(created).for_each(|(row, new)| *row = new);
        Ok(())
    }

    /// Sets `rows` to the host rows of `keys`.
    fn locate(&mut self, space: usize, keys: &[u64], rows: &mut [Row], create: bool) -> Result<()> {
        ensure_at_most("the number of a pass's keys in one space", keys.len(), MAX_BATCH)?;
        ensure_len("the list of rows", rows.len(), keys.len())?;
        let (whole, cpu) = (&mut self.whole, &self.cpu);
        let work =
            &mut whole.lay_out_slots([(space, keys.len())].into_iter(), Kind::Positions).work;
        let (view, keys) = (whole.storage.write(cpu)?, Input::from(keys).stage(cpu)?);
        let rows = Ptr::from_raw(rows.as_mut_ptr());
        let lookup = Lookup { rows, ..work.lookup(cpu, view, keys.ptr)? };
        // SAFETY: the table is on the CPU, where a launch is done when it returns, and both slices
        // have the layout's length.
        unsafe {
            match create {
                true => whole.admit(cpu, lookup, &work.layout, Purpose::Training),
                false => cpu.launch(lookup, work.layout.threads()),
            }
        }
    }

    /// The values and the state of each pool.
    fn arrays(&self, stream: &Stream, table: &mut Table) -> Result<Vec<Array>> {
        table.storage.write(stream)?;
        let pools = self.whole.storage.pools.iter().zip(&table.storage.pools).enumerate();
        let arrays = pools.flat_map(|(pool, (host, device))| {
            let (shape, host, device) = (host.shape, host.arrays(), device.arrays());
            let array = |host, device, size: u32| Array { pool, host, device, size: size as usize };
            [
                array(host.values, device.values, shape.value_bytes()),
                array(host.state.cast(), device.state.cast(), 4 * shape.state_words),
            ]
        });
        Ok(arrays.collect())
    }

    fn device_config(&self) -> TableConfig {
        TableConfig { memory_limit: Some(self.device_memory), ..self.whole.config.clone() }
    }

    /// A new table for passes. The tier accepts no earlier one.
    fn device_table(&mut self, stream: &Stream) -> Result<Table> {
        let mut table = Table::new(stream, self.device_config())?;
        self.token = Arc::default();
        table.seal = Some(self.seal());
        Ok(table)
    }

    fn seal(&self) -> Seal {
        Seal { tier: self.token.clone(), is_strict: true }
    }

    fn ensure_closed(&self) -> Result<()> {
        if self.is_open { Err(Error::invalid("pass", "one is open; end it first")) } else { Ok(()) }
    }

    fn ensure_own(&self, stream: &Stream, table: &Table) -> Result<()> {
        table.enter_uncaptured(stream, "a pass")?;
        match &table.seal {
            Some(seal) if Arc::ptr_eq(&seal.tier, &self.token) => Ok(()),
            _ => Err(Error::invalid("table", "it is not the one that came with this host tier")),
        }
    }

    /// `whole_mut` lets the whole table be replaced, so it is checked before each pass.
    fn ensure_ready(&self, stream: &Stream, table: &Table) -> Result<()> {
        self.ensure_closed()?;
        self.ensure_own(stream, table)?;
        ensure_tierable(&self.whole)
    }
}

fn ensure_tierable(whole: &Table) -> Result<()> {
    let reason = match () {
        () if whole.device().is_cuda() => "the whole table must be on the CPU",
        () if whole.seal.is_some() => "the table of a pass cannot be a whole table",
        () if whole.config.memory_limit.is_some() => "the whole table cannot have a memory limit",
        () if whole.config.min_count > 1 => "passes cannot admit keys after a minimum count",
        () => return Ok(()),
    };
    Err(Error::invalid("host tier", reason))
}

/// Whether each table could take the other's settings.
fn have_same_storage(a: &Table, b: &Table) -> bool {
    let shapes = |Table { config, storage, .. }: &Table| -> Vec<[u32; 4]> {
        (0..config.spaces.len()).map(|space| bytemuck::cast(storage.shape(space))).collect()
    };
    a.config.seed == b.config.seed && shapes(a) == shapes(b)
}

/// One array of rows, on both sides.
struct Array {
    pool: usize,
    host: Ptr<u8>,
    device: Ptr<u8>,
    /// Bytes in a row.
    size: usize,
}

impl Array {
    /// Copies between each of the host's `rows` and consecutive rows from `staged` on. Given the
    /// two addresses, `direction` returns the source and the target.
    ///
    /// # Safety
    /// The rows must be real and distinct, and `staged` must have room for them.
    unsafe fn pair_up(
        &self,
        rows: &[Row],
        staged: Ptr<u8>,
        direction: impl Fn(Ptr<u8>, Ptr<u8>) -> (Ptr<u8>, Ptr<u8>) + Sync,
    ) {
        const TASK_BYTES: usize = 128 << 10;
        /// Cache lines that are asked for ahead of their use.
        const AHEAD: usize = 48;
        let lines: Range<usize> = 0..self.size.min(512);
        let (each, ahead) = (TASK_BYTES / self.size.max(64) + 1, AHEAD / lines.len().div_ceil(64));
        let address = |row: &Row| self.host.at(row.0 as usize * self.size);
        rows.par_chunks(each).enumerate().for_each(|(task, rows)| {
            for (at, row) in rows.iter().enumerate() {
                let (from, to) = direction(address(row), staged.at((task * each + at) * self.size));
                // SAFETY: the caller's contract.
                unsafe {
                    if let Some(next) = rows.get(at + ahead).map(address) {
                        let offsets = lines.clone().step_by(64).chain([lines.end - 1]);
                        offsets.for_each(|offset| next.at(offset).prefetch());
                    }
                    to.raw().copy_from_nonoverlapping(from.raw(), self.size);
                }
            }
        });
    }
}

impl Table {
    /// Stands in for [`admit`](Table::admit) in a table that holds a pass.
    ///
    /// # Safety
    /// As for `admit`.
    pub(super) unsafe fn find_in_pass(
        &self,
        stream: &Stream,
        lookup: Lookup,
        layout: &Layout,
    ) -> Result<()> {
        let Lookup { table, batch, rows, .. } = lookup;
        let is_strict = self.seal.as_ref().is_some_and(|seal| seal.is_strict);
        let reported = if is_strict { layout.threads() } else { 0 };
        // SAFETY: the caller's contract.
        unsafe {
            match self.storage.is_aligned(lookup.output) {
                true => stream.launch(AlignedLookup(lookup), layout.threads())?,
                false => stream.launch(lookup, layout.threads())?,
            }
            stream.launch(ReportOutsiders { table, batch, rows }, reported)
        }
    }

    /// Forgets every key, and keeps the memory.
    fn empty(&mut self, stream: &Stream) -> Result<()> {
        self.erasures += 1;
        self.storage.clear_index(stream)?;
        self.storage.set_lengths(stream, std::iter::repeat(0))
    }
}

impl std::fmt::Debug for HostTier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostTier").field("whole", &self.whole).finish_non_exhaustive()
    }
}
