//! Rows without an index: a pool for each shape, and the table's description on the device.

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::embedding::accessor::Optimizer;
use warpstore_kernels::embedding::gather::is_aligned;
use warpstore_kernels::embedding::row::{Numbers, Row, Shape};
use warpstore_kernels::embedding::table::{
    self as kernel, Arrays, Clock, Header, Space, TableView,
};
use warpstore_kernels::embedding::ways::WAYS;
use warpstore_kernels::hash::Random;
use warpstore_kernels::{Ptr, field};

use super::format::{RowFormat, SpaceRows, row_bytes};
use super::layout::{Layout, Widths};
use super::stamp::Stamp;
use super::ways::WayMemory;
use crate::device::{Call, FaultLog, Region, Span};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Buffer, Device, Result, Stream};

/// The row numbers above this are markers.
const MAX_ROWS: usize = Row::PENDING.0 as usize;

/// The most rows of one pool that a cached table keeps on the device.
pub const MAX_WAYS: usize = 1 << 30;

/// The rows of a table.
pub struct Pools {
    /// Every use acquires this, so it orders the uses of all that kernels reach through it.
    header: Buffer<Header>,
    spaces: Buffer<Space>,
    clocks: Buffer<Clock>,
    counts: Buffer<kernel::Pool>,
    /// As long as the widest row, and a quad more.
    zeros: Buffer<f32>,
    faults: FaultLog,
    random: Random,
    format: RowFormat,
    widths: Widths,
    /// For each key space, the optimizer that has shaped its rows.
    optimizers: Vec<[u32; 5]>,
    is_per_space: bool,
    has_adam: bool,
    pools: Vec<Pool>,
    /// Changes whenever a row number that was found may no longer be its key's.
    numbering: Stamp,
    /// Present if the rows are in host memory.
    ways: Option<WayMemory>,
}

/// The memory of a table.
#[derive(Clone, Copy)]
pub struct Footprint {
    /// On the device, for values and state.
    pub rows: usize,
    /// On the device, for finding rows and free rows.
    pub index: usize,
    pub host: usize,
}

struct Pool {
    shape: Shape,
    /// Rows that have memory.
    capacity: usize,
    /// The rows before those, which are the ways of a cached table.
    first: usize,
    values: Region,
    state: Region,
    free: Region,
}

impl Pools {
    /// Empty pools for these key spaces, which may be given as dims. A GPU gives memory back in pieces of `piece_bytes`.
    pub fn new(
        call: &Call,
        format: RowFormat,
        (spaces, seed): (&[impl Into<SpaceRows> + Copy], u64),
        piece_bytes: usize,
    ) -> Result<Self> {
        ensure_at_most("the number of key spaces", spaces.len(), 1 << 16)?;
        let describe = |SpaceRows { dim, optimizer }| {
            let own = format.with_optimizer(optimizer);
            (own.shape(dim), own.optimizer_words())
        };
        let (shapes, optimizers): (Vec<_>, _) =
            spaces.iter().map(|&space| describe(space.into())).unzip();
        let (stream, mut distinct) = (call.stream(), shapes.clone());
        let order = |shape: &Shape| (shape.dim, shape.state_words);
        distinct.sort_unstable_by_key(order);
        distinct.dedup_by_key(|shape| order(shape));
        let pool_of = |shape| distinct.partition_point(|own| order(own) < order(shape));
        let region = || Region::new(call.device(), piece_bytes);
        let pool = |&shape| {
            let (values, state, free) = (region(), region(), region());
            Pool { shape, capacity: 0, first: 0, values, state, free }
        };
        let clock = Clock { powers: [1.0; 2], ..Clock::zeroed() };
        let header = Header { clock, next_launch: 1, ..Header::zeroed() };
        Ok(Self {
            header: Buffer::from_slice(stream, &[header])?,
            spaces: Buffer::zeroed(stream, shapes.len())?,
            clocks: Buffer::from_slice(stream, &vec![clock; shapes.len()])?,
            counts: Buffer::zeroed(stream, distinct.len())?,
            zeros: Buffer::zeroed(
                stream,
                distinct.last().map_or(0, |shape| shape.width() as usize) + 4,
            )?,
            faults: FaultLog::new(stream)?,
            random: Random::new(seed),
            format,
            widths: Widths::new(shapes.iter().map(|shape| (shape.width(), pool_of(shape)))),
            optimizers,
            is_per_space: false,
            has_adam: false,
            pools: distinct.iter().map(pool).collect(),
            numbering: Stamp::default(),
            ways: None,
        })
    }

    /// Puts the rows of new pools in host memory, behind so many sets of ways for each.
    pub fn keep_on_host(&mut self, call: &Call, sets: &[usize]) -> Result<()> {
        assert!(self.ways.is_none() && self.pools.iter().all(|pool| pool.capacity == 0));
        ensure_len("the list of pools", sets.len(), self.count())?;
        sets.iter().try_for_each(|&sets| {
            ensure_at_most("the number of sets", sets, MAX_WAYS / WAYS as usize)
        })?;
        let (table, mut memory) = (self.write(call)?, WayMemory::new(call, sets.iter().sum())?);
        for (pool, ways) in memory.divide(call, sets)?.into_iter().enumerate() {
            let first = ways.rows() as usize;
            self.resize(call, pool, |Pool { shape, values, state, free, .. }| {
                *free = free.continued_on_host(0);
                [values, state].into_iter().zip(row_bytes(*shape)).try_for_each(
                    |(region, bytes)| {
                        *region = region.continued_on_host(first * bytes);
                        region.grow(call.stream(), first * bytes)
                    },
                )
            })?;
            self.pools[pool].first = first;
            // SAFETY: the pool exists, this stream may write its counts, and its ways have memory.
            unsafe { call.stream().write_small(&[ways], field!(table.pools.at(pool), ways))? };
        }
        self.ways = Some(memory);
        Ok(())
    }

    /// Sends the settings of the key spaces, whose shapes, pools and optimizers it fills in.
    pub fn configure(&mut self, call: &Call, settings: impl Iterator<Item = Space>) -> Result<()> {
        let complete = |(space, (index, &optimizer)): (Space, (usize, &[u32; 5]))| {
            let pool = self.pool_of(index);
            Space { shape: self.shape(pool), pool: pool as u32, optimizer, ..space }
        };
        let spaces = Vec::from_iter(settings.zip(self.optimizers.iter().enumerate()).map(complete));
        ensure_len("the list of key spaces", spaces.len(), self.widths.len())?;
        self.is_per_space = spaces.iter().any(|space| {
            space.optimizer != self.format.optimizer_words()
                || space.decoupled_decay != 0.0
                || space.clip_value.min(space.clip_norm).is_finite()
        });
        self.has_adam = spaces.iter().any(|space| space.optimizer[0] == Optimizer::Adam as u32);
        self.header.span_mut(call)?;
        call.write_small(&spaces, self.spaces.span_mut(call)?)
    }

    /// Whether a push needs the kernel that takes all its rules from each key space.
    pub(in crate::ops) fn is_per_space(&self) -> bool {
        self.is_per_space
    }

    /// The key spaces whose clocks a push advances: all, unless none has Adam.
    pub(in crate::ops) fn running_clocks(&self) -> usize {
        if self.has_adam { self.clocks.len() } else { 0 }
    }

    pub fn device(&self) -> &Device {
        self.header.device()
    }

    pub fn format(&self) -> RowFormat {
        self.format
    }

    pub fn widths(&self) -> &Widths {
        &self.widths
    }

    pub fn faults(&self) -> &FaultLog {
        &self.faults
    }

    pub(super) fn faults_mut(&mut self) -> &mut FaultLog {
        &mut self.faults
    }

    pub fn numbering(&self) -> Stamp {
        self.numbering
    }

    /// The number of pools.
    pub fn count(&self) -> usize {
        self.pools.len()
    }

    pub fn pool_of(&self, space: usize) -> usize {
        self.widths.pool_of(space)
    }

    pub fn shape(&self, pool: usize) -> Shape {
        self.pools[pool].shape
    }

    /// The rows of a pool that have memory.
    pub fn capacity(&self, pool: usize) -> usize {
        self.pools[pool].capacity
    }

    /// What the numbers of a pool's rows are below.
    pub(in crate::ops) fn row_numbers(&self, pool: usize) -> usize {
        self.pools[pool].first + self.capacity(pool)
    }

    /// Whether the rows are in host memory.
    pub fn is_on_host(&self) -> bool {
        self.ways.is_some()
    }

    /// Uninitialised scratch that grows with the table, and so lies where its rows do.
    pub(super) fn sweep_scratch<T: Pod>(&self, stream: &Stream, len: usize) -> Result<Buffer<T>> {
        if self.is_on_host() {
            Buffer::uninit_on_host(stream, len)
        } else {
            Buffer::uninit(stream, len)
        }
    }

    /// Waits for the number of rows that have come to the device from the host.
    pub fn fetched(&self, call: &Call) -> Result<u64> {
        self.ways.as_ref().map_or(Ok(0), |ways| ways.fetched(call))
    }

    pub(super) fn ways(&mut self) -> Option<&mut WayMemory> {
        self.ways.as_mut()
    }

    /// Whether each key space's rows have the same bytes in both.
    pub fn has_shapes_of(&self, other: &Pools) -> bool {
        let shapes = |of: &Pools| {
            Vec::from_iter(of.pools.iter().map(|pool| bytemuck::cast::<_, [u32; 4]>(pool.shape)))
        };
        self.widths == other.widths && shapes(self) == shapes(other)
    }

    /// Adds up amounts, given as (key space, amount), for each pool.
    pub fn by_pool(&self, amounts: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
        let mut sums = vec![0_usize; self.count()];
        for (space, amount) in amounts {
            sums[self.pool_of(space)] = sums[self.pool_of(space)].saturating_add(amount);
        }
        sums
    }

    /// The memory held.
    pub fn bytes(&self) -> Footprint {
        let mut all =
            Footprint { index: self.ways.as_ref().map_or(0, WayMemory::bytes), rows: 0, host: 0 };
        for Pool { values, state, free, .. } in &self.pools {
            all.rows += values.device_bytes() + state.device_bytes();
            all.index += free.device_bytes();
            all.host += [values, state, free]
                .map(|own| own.bytes() - own.device_bytes())
                .iter()
                .sum::<usize>();
        }
        all
    }

    /// Waits for the count of pushes and Adam's powers.
    pub fn clock(&self, call: &Call) -> Result<Clock> {
        Ok(call.download(self.header.span(call)?)?[0].clock)
    }

    /// Waits for the clock of each key space. Only those of spaces under Adam have a meaning.
    pub fn space_clocks(&self, call: &Call) -> Result<Vec<Clock>> {
        self.header.span(call)?;
        call.download(self.clocks.span(call)?)
    }

    /// Sets the table's clock, and leaves those of the key spaces.
    pub fn set_clock(&mut self, call: &Call, clock: Clock) -> Result<()> {
        let header = self.header.span_mut(call)?.ptr();
        // SAFETY: the field lies in the header, which this stream may write.
        unsafe { call.stream().write_small(&[clock], field!(header, clock)) }
    }

    /// Whether every queued change is done.
    pub fn is_settled(&self) -> Result<bool> {
        self.header.writer().is_idle()
    }

    /// Waits until no queued work uses the table.
    pub(super) fn wait_until_unused(&self) -> Result<()> {
        self.header.wait_until_unused()?;
        self.ways.as_ref().map_or(Ok(()), WayMemory::wait_for_moves)
    }

    /// # Panics
    /// Unless the layout was made for rows of these widths.
    pub(in crate::ops) fn assert_fits(&self, layout: &Layout) {
        assert!(self.widths == *layout.widths(), "the batch is another table's");
    }

    /// # Panics
    /// Unless the layout's key spaces exist here, which is enough for kernels that write no output.
    pub(in crate::ops) fn assert_has_spaces(&self, layout: &Layout) {
        assert!(layout.widths().len() <= self.widths.len(), "the batch is another table's");
    }

    /// Whether the kernels for aligned outputs can write rows of every dim to `output`.
    pub(in crate::ops) fn is_aligned(&self, output: Numbers) -> bool {
        output.start.is_null() || self.pools.iter().all(|pool| is_aligned(pool.shape, output))
    }

    /// The table, for kernels of `call` that only read it. They may not report lengths.
    pub(in crate::ops) fn read(&self, call: &Call) -> Result<TableView> {
        let stream = call.stream();
        self.ways.as_ref().map_or(Ok(()), |ways| ways.follow_moves(stream))?;
        let header = self.header.as_ptr(stream)?;
        Ok(TableView {
            header,
            spaces: self.spaces.as_ptr(stream)?,
            clocks: self.clocks.as_ptr(stream)?,
            pools: self.counts.as_ptr(stream)?,
            reports: Ptr::NULL,
            faults: self.faults.sink(stream)?,
            random: self.random,
            pool_count: self.pools.len() as u32,
        })
    }

    /// Likewise, for kernels that change it.
    pub(in crate::ops) fn write(&mut self, call: &Call) -> Result<TableView> {
        self.header.as_mut_ptr(call.stream())?;
        self.counts.as_mut_ptr(call.stream())?;
        self.read(call)
    }

    /// Zeros for the widest row and a quad more.
    pub(super) fn zeros<'s>(&'s self, call: &'s Call) -> Result<Span<'s, f32>> {
        self.zeros.span(call)
    }

    /// Waits for the pools' exact counts.
    pub(super) fn counts(&self, call: &Call) -> Result<Vec<kernel::Pool>> {
        call.download(self.counts.span(call)?)
    }

    /// Voids every row number that has been found, and returns the mark of those found from now on.
    pub(in crate::ops) fn renumber(&mut self) -> Stamp {
        self.numbering = Stamp::default();
        self.numbering
    }

    /// Goes back to an earlier numbering.
    ///
    /// # Safety
    /// Every row of that numbering must have memory.
    pub(in crate::ops) unsafe fn set_numbering(&mut self, numbering: Stamp) {
        self.numbering = numbering;
    }

    /// Where a pool's memory is, until it next changes its size.
    pub(super) fn arrays(&self, pool: usize) -> Arrays {
        let Pool { values, state, free, .. } = &self.pools[pool];
        Arrays { values: values.ptr(), state: state.ptr(), free: free.ptr() }
    }

    /// Gives a pool memory for at least `rows` rows.
    pub(super) fn grow(&mut self, call: &Call, pool: usize, rows: usize) -> Result<()> {
        if rows <= self.capacity(pool) {
            return Ok(());
        }
        ensure_at_most("the number of rows of one dim", rows, MAX_ROWS - self.pools[pool].first)?;
        let _span = tracing::debug_span!("grow_pool", dim = self.shape(pool).dim, rows).entered();
        self.resize(call, pool, |Pool { shape, capacity, first, values, state, .. }| {
            let [value_bytes, state_bytes] = row_bytes(*shape);
            let grown = values.grow(call.stream(), (*first + rows) * value_bytes);
            match grown.and_then(|()| state.grow(call.stream(), (*first + rows) * state_bytes)) {
                Ok(()) => *capacity = rows,
                Err(error) => {
                    values.shrink(call.stream(), (*first + *capacity) * value_bytes)?;
                    return Err(error);
                }
            }
            Ok(())
        })
    }

    /// Gives back a pool's memory beyond `rows` rows.
    ///
    /// # Safety
    /// No row beyond those may be in use or on the free stack.
    pub(super) unsafe fn shrink(&mut self, call: &Call, pool: usize, rows: usize) -> Result<()> {
        self.resize(call, pool, |Pool { shape, capacity, first, values, state, free }| {
            *capacity = rows.min(*capacity);
            for (region, bytes) in [values, state].into_iter().zip(row_bytes(*shape)) {
                region.shrink(call.stream(), (*first + *capacity) * bytes)?;
            }
            free.shrink(call.stream(), *capacity * 4)
        })
    }

    /// Gives every pool a free stack that could take all its rows.
    pub(super) fn grow_free_stacks(&mut self, call: &Call) -> Result<()> {
        for pool in 0..self.count() {
            if self.pools[pool].free.bytes() < 4 * self.capacity(pool) {
                self.resize(call, pool, |pool| pool.free.grow(call.stream(), 4 * pool.capacity))?;
            }
        }
        Ok(())
    }

    /// Changes a pool's regions, and tells the device where they are even if only some changed.
    fn resize(
        &mut self,
        call: &Call,
        pool: usize,
        change: impl FnOnce(&mut Pool) -> Result<()>,
    ) -> Result<()> {
        let table = self.write(call)?;
        let changed = change(&mut self.pools[pool]);
        // SAFETY: the pool exists, and this stream may write its counts.
        unsafe {
            call.stream().write_small(&[self.arrays(pool)], field!(table.pools.at(pool), arrays))?
        };
        changed
    }

    /// Drops the rows' state, for pools that only ever borrow values. Comes before `configure`.
    ///
    /// # Safety
    /// No kernel that uses state may be given these pools.
    pub(in crate::ops) unsafe fn forgo_state(&mut self) {
        self.pools.iter_mut().for_each(|pool| pool.shape.state_words = 0);
    }

    /// Says that a pool has this many rows, in memory of which its owner has told the device.
    ///
    /// # Safety
    /// That memory must hold their values whenever a kernel is given a row of the current numbering.
    pub(in crate::ops) unsafe fn set_borrowed_capacity(&mut self, pool: usize, rows: usize) {
        self.pools[pool].capacity = rows;
    }
}

impl Drop for Pools {
    fn drop(&mut self) {
        self.faults.warn_of_unreported("table");
        // The regions do not know which kernels still use them.
        if let Err(error) = self.wait_until_unused() {
            tracing::warn!(%error, "a table was dropped after its device failed");
        }
    }
}
