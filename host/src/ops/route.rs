//! A caller's side of a sharded table: lists a batch's distinct keys by shard, and holds their rows.
//!
//! Those rows make up pools without an index. So pooling and merging run the kernels of an unsharded
//! table, and give its bits.

use warpstore_kernels::cluster::partition::{
    Claim, Count, CountRepeats, Partition, Place, Positions,
};
use warpstore_kernels::cluster::restore::{AlignedRestore, Repack, Restore, Segment, Segments};
use warpstore_kernels::embedding::row::{Format, Row};
use warpstore_kernels::embedding::table::Space;
use warpstore_kernels::{Ptr, field};

use super::merge::{Gradients, Merge, Merger};
use super::rows::{Batch, Direct, Intent, Pools, RowFormat, SlotMode, Stamp, pool_found};
use super::scan::Scanner;
use super::unique::{set_cells, vacant_set};
use crate::device::{CachedUpload, Call, Scratch, Span, SpanMut};
use crate::error::ensure_at_most;
use crate::{MAX_BATCH, Result};

/// What every batch of a sharded table has in common.
pub struct Routing {
    pub shards: usize,
    /// The key space of each of the table's slots.
    pub slots: Vec<usize>,
    /// Whether the shards need to know how often each key occurs.
    pub counts_repeats: bool,
}

/// The rows of the distinct keys of one batch at a time.
pub struct RoutedRows {
    /// Dropped first, when it waits for the kernels that use the rows below.
    pools: Pools,
    routing: Routing,
    words: Scratch<u32>,
    scanner: Scanner,
    tiles_before: CachedUpload<u32>,
    /// The route whose leaders and places are in `words`.
    partitioned: Option<Stamp>,
    /// The rows in the order of the pools, and in travelling order if that is another.
    pooled: (Scratch<f32>, usize),
    sent: (Scratch<f32>, usize),
    stored: Scratch<u8>,
    segments: CachedUpload<Segment>,
    /// The address that the device has for each pool.
    addresses: Vec<usize>,
    merger: Merger,
}

/// The distinct keys of a batch, by shard and then by slot.
pub struct RoutedKeys<'a> {
    /// The keys of each slot of each shard.
    pub counts: Vec<usize>,
    pub keys: Span<'a, u64>,
    /// For each key its occurrences beyond one, or nothing if the table does not count them.
    pub repeats: Span<'a, u32>,
    /// A row for each key.
    pub rows: SpanMut<'a, f32>,
    /// For each key, whether its shard has it.
    pub stored: SpanMut<'a, u8>,
}

impl RoutedRows {
    pub fn new(
        call: &Call,
        (format, dims): (RowFormat, &[usize]),
        settings: impl Iterator<Item = Space>,
        routing: Routing,
    ) -> Result<Self> {
        assert!(routing.shards > 0 && !routing.slots.is_empty());
        let format = RowFormat { numbers: Format::F32, has_usage: false, ..format };
        let mut pools = Pools::new(call, format, (dims, 0), 0)?;
        // SAFETY: the pools are lent out only for pooling and to read their faults, and merged only
        // by `forward`. None of those kernels uses state.
        unsafe { pools.forgo_state() };
        pools.configure(call, settings)?;
        Ok(Self {
            addresses: vec![0; pools.count()],
            pools,
            merger: Merger::new(routing.slots.len(), [0.0; 2]),
            routing,
            words: Scratch::default(),
            scanner: Scanner::default(),
            tiles_before: CachedUpload::default(),
            partitioned: None,
            pooled: Default::default(),
            sent: Default::default(),
            stored: Scratch::default(),
            segments: CachedUpload::default(),
        })
    }

    /// As [`Pools::configure`].
    pub fn configure(&mut self, call: &Call, settings: impl Iterator<Item = Space>) -> Result<()> {
        self.pools.configure(call, settings)
    }

    pub fn pools(&self) -> &Pools {
        &self.pools
    }

    /// Lists the distinct keys of a batch, which are `given` unless it has kept some, and makes room
    /// for their rows. If its rows have been found before, only positions that got one take part.
    /// It waits for the numbers of keys.
    ///
    /// # Panics
    /// Unless the batch has the table's slots, once or several times over.
    pub fn route(
        &mut self,
        call: &Call,
        batch: &mut Batch,
        given: Option<Span<u64>>,
    ) -> Result<()> {
        let (layout, Routing { shards, slots, .. }) = (batch.layout(), &self.routing);
        self.pools.assert_fits(layout);
        let spaces = layout.lengths().map(|(space, _)| space);
        assert!(
            layout.slots().len().is_multiple_of(slots.len())
                && spaces.zip(slots.iter().cycle()).all(|(a, &b)| a == b)
        );
        let (len, threads) = (layout.len(), layout.threads());
        let (counters, starts) = (shards * layout.tiles() as usize, shards * slots.len() + 1);
        ensure_at_most("the number of shards times that of keys / 32", counters, MAX_BATCH)?;
        let mut tiles_before = Ptr::NULL;
        if layout.slots().len() > slots.len() {
            // A shard takes its keys slot by slot, whichever pull they come from.
            let (count, mut tiles) = (layout.slots().len(), 0);
            let mut list = vec![0; count];
            for at in (0..slots.len()).flat_map(|slot| (slot..count).step_by(slots.len())) {
                list[at] = tiles;
                tiles += layout.slots()[at].len.div_ceil(32);
            }
            tiles_before = self.tiles_before.send(call, &list)?.ptr();
        }
        self.partitioned = None;
        let mut words =
            self.words.span_mut(call, 2 * len + set_cells(len) + counters + 1 + starts)?;
        let (leaders, places) = (words.take(len).ptr(), words.take(len).ptr());
        let (set, mut counters) =
            (vacant_set(call, words.take(set_cells(len)))?, words.take(counters + 1));
        let positions = Positions {
            spaces: self.pools.read(call)?.spaces,
            batch: batch.view(call)?,
            keys: batch.keys(call, given)?.ptr(),
            bags: batch.bags(call, 0)?,
            mask: batch.old_rows(call)?.map_or(Ptr::NULL, |rows| rows.ptr()),
            tiles_before,
            kept_keys: batch.keys_to_keep(call)?,
        };
        let repeats = batch.repeats(call)?.map_or(Ptr::NULL, |repeats| repeats.ptr());
        let route = &mut batch.route;
        (route.numbering, route.has_gaps) = (Stamp::default(), true);
        route.starts.clear();
        route.starts.resize(starts, 0);
        let partition = Partition {
            positions,
            set,
            leaders,
            places,
            counters: counters.ptr(),
            distinct: route.keys.span_mut(call, len)?.ptr(),
            starts: words.ptr(),
            shards: *shards as u32,
            slots: slots.len() as u32,
        };
        let mut counted =
            route.repeats.span_mut(call, if self.routing.counts_repeats { len } else { 0 })?;
        call.fill(counted.reborrow(), 0)?;
        if len > 0 {
            let stream = call.stream();
            let count_repeats = CountRepeats {
                leaders,
                places,
                given: repeats,
                repeats: counted.ptr(),
                len: len as u32,
            };
            // SAFETY: the batch has the table's slots, the set is vacant, and every array has the
            // length that `Partition` states. The launches come in their order, around the scan.
            unsafe {
                stream.launch(Claim(partition), threads)?;
                stream.launch(Count(partition), threads)?;
                self.scanner.scan(call, counters)?;
                stream.launch(Place(partition), threads)?;
                stream.launch(count_repeats, counted.len())?;
            }
            call.download_into(words.as_span(), &mut route.starts)?;
        }
        self.partitioned = Some(route.numbering);
        self.make_room(call, batch)
    }

    /// Points the pools at room for a row for each key of the batch's route.
    fn make_room(&mut self, call: &Call, batch: &Batch) -> Result<()> {
        let (table, starts) = (self.pools.write(call)?, &batch.route.starts);
        self.pools.renumber();
        let (pools, slots) = (&self.pools, &self.routing.slots);
        let runs = || {
            let spaces = slots.iter().cycle().zip(starts.windows(2));
            spaces.map(|(&space, pair)| (space, pair[0], (pair[1] - pair[0]) as usize))
        };
        let lengths = pools.by_pool(runs().map(|(space, _, count)| (space, count)));
        let (mut bases, mut elements) = (Vec::new(), 0);
        for (pool, len) in lengths.iter().enumerate() {
            bases.push(elements);
            elements += (len * pools.shape(pool).width() as usize).next_multiple_of(4);
        }
        let (mut list, mut rows, mut sent) = (Vec::new(), vec![0; bases.len()], 0);
        for (space, place, count) in runs().filter(|&(.., count)| count > 0 && bases.len() > 1) {
            let (pool, width) = (pools.pool_of(space), pools.widths()[space] as usize);
            let pooled = (bases[pool] + rows[pool] * width) as u64;
            list.push(Segment { sent: sent as u64, pooled, place, row: rows[pool] as u32 });
            rows[pool] += count;
            sent += count * width;
        }
        self.segments.send(call, &list)?;
        self.sent.0.reserve(call, sent)?;
        self.stored.reserve(call, batch.layout().len())?;
        let pooled = self.pooled.0.span_mut(call, elements)?.ptr();
        (self.pooled.1, self.sent.1) = (elements, sent);
        for (pool, (base, len)) in bases.into_iter().zip(lengths).enumerate() {
            let values = pooled.at(base).cast::<u8>();
            if self.addresses[pool] != values.address() {
                // SAFETY: the pool exists, and this stream may write its description.
                unsafe {
                    call.stream().write_small(
                        &[values],
                        field!(field!(table.pools.at(pool), arrays), values),
                    )?
                };
                self.addresses[pool] = values.address();
            }
            // SAFETY: the scratch has room for these rows until this function next runs, which
            // renumbers the pools.
            unsafe { self.pools.set_borrowed_capacity(pool, len) };
        }
        // SAFETY: the pools now have a row for each place of the route.
        unsafe { self.pools.set_numbering(batch.route.numbering) };
        Ok(())
    }

    /// The keys of the batch that room was last made for, and that room.
    pub fn keys<'s>(&'s mut self, call: &'s Call, batch: &'s Batch) -> Result<RoutedKeys<'s>> {
        let route = &batch.route;
        assert!(route.numbering == self.pools.numbering(), "the rows are another batch's");
        self.pools.write(call)?;
        let counts =
            Vec::from_iter(route.starts.windows(2).map(|pair| (pair[1] - pair[0]) as usize));
        let len = counts.iter().sum();
        let (rows, elements) =
            if self.pools.count() > 1 { &mut self.sent } else { &mut self.pooled };
        Ok(RoutedKeys {
            counts,
            keys: route.keys.span(call, len)?,
            repeats: route.repeats.span(call, if self.routing.counts_repeats { len } else { 0 })?,
            rows: rows.span_mut(call, *elements)?,
            stored: self.stored.span_mut(call, len)?,
        })
    }

    /// Moves the rows from travelling order into the pools, or back if they are leaving.
    pub fn repack(&mut self, call: &Call, is_leaving: bool) -> Result<()> {
        self.pools.write(call)?;
        let (segments, len) = (self.segments(call)?, self.sent.1);
        let sent = self.sent.0.span_mut(call, len)?.ptr();
        let pooled = self.pooled.0.span_mut(call, self.pooled.1)?.ptr();
        // SAFETY: `make_room` sized both arrays for the segments. With one pool nothing is sent apart.
        unsafe {
            call.stream()
                .launch(Repack { segments, sent, pooled, len: len as u64, is_leaving }, len)
        }
    }

    /// Gives each position of the batch that was routed last its row, and writes the outputs. If the
    /// shards have said which keys they store, the others get no row.
    pub fn restore(
        &mut self,
        call: &Call,
        batch: &mut Batch,
        knows_stored: bool,
        mut direct: Direct,
    ) -> Result<()> {
        let (numbering, len, threads) =
            (batch.route.numbering, batch.layout().len(), batch.layout().threads());
        assert!(self.partitioned == Some(numbering) && self.pools.numbering() == numbering);
        let pooled = direct.rows.take_if(|_| batch.layout().bagging().is_some());
        let (output, found) = direct.checked(batch.layout())?;
        let words = self.words.span(call, 2 * len)?;
        let restore = Restore {
            table: self.pools.read(call)?,
            batch: batch.view(call)?,
            leaders: words.ptr(),
            places: words.slice(len..2 * len).ptr(),
            segments: self.segments(call)?,
            // SAFETY: the kernel is launched next, and gives each position the row of its place.
            rows: unsafe { batch.rows_mut(call, numbering)? }.ptr(),
            stored: if knows_stored { self.stored.span(call, len)?.ptr() } else { Ptr::NULL },
            found,
            output,
        };
        batch.route.has_gaps = knows_stored;
        // SAFETY: the leaders, the places, the segments and the pools are all of this batch's route,
        // the outputs are checked, and the aligned kernel gets only an aligned one.
        unsafe {
            match self.pools.is_aligned(output) {
                true => call.stream().launch(AlignedRestore(restore), threads)?,
                false => call.stream().launch(restore, threads)?,
            }
        }
        pooled.map_or(Ok(()), |output| pool_found(call, &self.pools, batch, output))
    }

    /// Makes room for the keys that a batch was routed with. Does nothing and returns false if some
    /// of them may have no position with a row, so that it must be routed again. The route `exempt`
    /// may keep such keys, whose rows then hold anything.
    pub fn reuse_route(
        &mut self,
        call: &Call,
        batch: &Batch,
        exempt: Option<Stamp>,
    ) -> Result<bool> {
        if batch.route.has_gaps && exempt != Some(batch.route.numbering) {
            return Ok(false);
        }
        self.pools.assert_fits(batch.layout());
        self.make_room(call, batch).map(|()| true)
    }

    /// Routes the pulls of a push as one batch, `joined`, and numbers their rows anew so that a key
    /// that they share has one. A pull that is `given` keys has had no rows yet.
    pub fn route_together(
        &mut self,
        call: &Call,
        pulls: &mut [Gradients],
        given: &[Option<Span<u64>>],
        joined: &mut Batch,
    ) -> Result<()> {
        let slots = pulls.iter().flat_map(|pull| pull.batch.layout().lengths());
        let none = self.routing.slots.iter().map(|&space| (space, 0)).filter(|_| pulls.is_empty());
        joined.lay_out(
            self.pools.widths(),
            slots.chain(none),
            SlotMode::Positions,
            Intent::Push,
        )?;
        joined.send(call)?;
        for (pull, keys) in pulls.iter_mut().zip(given) {
            keys.iter().try_for_each(|&keys| pull.batch.keep_keys(call, [keys].into_iter()))?;
        }
        let keys =
            pulls.iter().map(|pull| pull.batch.keys(call, None)).collect::<Result<Vec<_>>>()?;
        joined.keep_keys(call, keys.into_iter())?;
        let lengths = Vec::from_iter(pulls.iter().map(|pull| pull.batch.layout().len()));
        if self.routing.counts_repeats {
            let mut repeats = joined.repeats_mut(call)?;
            for (pull, &len) in pulls.iter().zip(&lengths) {
                copy_or_zero(call, pull.batch.repeats(call)?, repeats.take(len))?;
            }
        }
        // SAFETY: the numbering is no table's, so these rows only say which positions take part.
        let mut mask = unsafe { joined.rows_mut(call, Stamp::default())? };
        for (pull, &len) in pulls.iter().zip(&lengths) {
            copy_or_zero::<Row>(call, pull.batch.old_rows(call)?, mask.take(len))?;
        }
        self.route(call, joined, None)?;
        self.restore(call, joined, false, Direct::default())?;
        let (rows, mut start) = (joined.rows(call, &self.pools)?, 0);
        for (pull, len) in pulls.iter_mut().zip(lengths) {
            // SAFETY: the pull gets the rows of its own positions, which are in its key spaces.
            call.copy(rows.slice(start..start + len), unsafe {
                pull.batch.rows_mut(call, joined.route.numbering)?
            })?;
            pull.batch.route.has_gaps = true;
            start += len;
        }
        Ok(())
    }

    /// Replaces each row by its key's merged gradient, in travelling order.
    pub fn merge(
        &mut self,
        call: &Call,
        pulls: &mut [Gradients],
        method: Merge,
        batch_size: f32,
    ) -> Result<()> {
        self.merger.prepare(call, &self.pools, pulls, method)?;
        self.merger.forward(call, &mut self.pools, pulls, batch_size)?;
        self.repack(call, true)
    }

    fn segments(&self, call: &Call) -> Result<Segments> {
        let list = self.segments.sent(call)?;
        Ok(Segments { list: list.ptr(), len: list.len() as u32 })
    }
}

fn copy_or_zero<T: bytemuck::Pod>(
    call: &Call,
    from: Option<Span<T>>,
    to: SpanMut<T>,
) -> Result<()> {
    match from {
        Some(from) => call.copy(from, to),
        None => call.fill(to, 0),
    }
}
