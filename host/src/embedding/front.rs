//! A caller's end of a sharded table: its pulls.
//!
//! A front is a table without an index. For the length of a call, its rows are the distinct keys
//! of the batch, as the shards sent them. So pooling and merging run the kernels of an unsharded
//! table, and give its bits.

use warpstore_kernels::cluster::partition::{Claim, Count, Partition, Place, Positions};
use warpstore_kernels::cluster::restore::{AlignedRestore, Repack, Restore, Segment, Segments};
use warpstore_kernels::embedding::pooling::PoolBags;
use warpstore_kernels::embedding::row::{Format, Numbers, Row};
use warpstore_kernels::first::FirstSet;
use warpstore_kernels::{Ptr, field};

use super::batch::Route;
use super::pull::{Outputs, deduplicate};
use super::{Element, Keys, Precision, Pulled, Table, TableConfig};
use crate::device::{CachedUpload, Scratch};
use crate::error::ensure_at_most;
use crate::primitives::Scanner;
use crate::{MAX_BATCH, Result, Stream};

pub(crate) struct Front {
    pub(super) table: Table,
    pub(super) shards: usize,
    words: Scratch<u32>,
    scanner: Scanner,
    /// The rows in the order of the pools, and in travelling order if that is another.
    pooled: Scratch<f32>,
    sent: Scratch<f32>,
    stored: Scratch<u8>,
    segments: CachedUpload<Segment>,
    /// The address that the device has for each pool.
    addresses: Vec<usize>,
}

/// The distinct keys of a call, by shard and then by slot, and room for their rows.
pub(crate) struct Parcel {
    /// The keys of each slot of each shard.
    pub counts: Vec<usize>,
    pub keys: Ptr<u64>,
    pub rows: Ptr<f32>,
    /// Null, or room for a found flag for each key.
    pub stored: Ptr<u8>,
    repack: Repack,
}

impl Parcel {
    /// Makes the rows that the shards sent the front's rows.
    pub(super) fn unpack(&self, stream: &Stream) -> Result<()> {
        self.repack(stream, false)
    }

    /// The reverse.
    pub(super) fn pack(&self, stream: &Stream) -> Result<()> {
        self.repack(stream, true)
    }

    fn repack(&self, stream: &Stream, is_leaving: bool) -> Result<()> {
        let threads = if self.repack.segments.len > 0 { self.repack.len as usize } else { 0 };
        // SAFETY: `Front::parcel` sized both arrays for the segments, and a parcel is used only
        // within the call that made it.
        unsafe { stream.launch(Repack { is_leaving, ..self.repack }, threads) }
    }
}

impl Front {
    pub fn new(stream: &Stream, config: &TableConfig, shards: usize) -> Result<Self> {
        let mut config = config.clone();
        (config.precision, config.memory_limit) = (Precision::F32, None);
        (config.track_usage, config.min_count) = (false, 1);
        let mut table = Table::new(stream, config)?;
        table.storage.pools.iter_mut().for_each(|pool| pool.shape.state_words = 0);
        table.storage.configure(stream, &table.config)?;
        Ok(Self {
            addresses: vec![0; table.storage.pools.len()],
            table,
            shards,
            words: Scratch::default(),
            scanner: Scanner::default(),
            pooled: Scratch::default(),
            sent: Scratch::default(),
            stored: Scratch::default(),
            segments: CachedUpload::default(),
        })
    }

    /// Reports the faults that were seen at this end.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        self.table.check(stream)
    }

    /// Each slot's number of keys, which are checked against the table's slots.
    pub fn lengths(&self, keys: &Keys<'_>) -> Result<Vec<usize>> {
        let pulled = self.table.lay_out(keys, Default::default())?;
        Ok(pulled.work.layout.slots.iter().map(|slot| slot.len as usize).collect())
    }

    /// Writes `outputs` from the rows that `fetch` puts in the parcel, on `stream`. Returns the
    /// batch, and whether some output was for the host.
    pub fn pull<T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'_>,
        outputs: Outputs<'_, T>,
        fetch: impl FnOnce(&Parcel) -> Result<()>,
    ) -> Result<(Pulled, bool)> {
        self.table.enter(stream)?;
        let mut pulled = self.table.plan_pull(&keys, &outputs)?;
        let (work, table) = (&mut pulled.work, self.table.storage.write(stream)?);
        let keys = keys.values.stage(stream)?;
        let rows = outputs.rows.map(|rows| rows.stage(stream)).transpose()?;
        let found = outputs.found.map(|found| found.stage(stream)).transpose()?;
        let output = Numbers {
            start: rows.as_ref().map_or(Ptr::NULL, |rows| rows.ptr.cast()),
            format: T::PRECISION.format(),
        };
        let bags = work.bags(stream, self.table.config.accessor.counters())?;
        let mut lookup = work.lookup(stream, table, keys.ptr)?;
        let (batch, numbers, mut waited) = (lookup.batch, work.rows(stream)?, false);

        // SAFETY: `plan_pull` checked every length against the layout that the kernels are given.
        unsafe {
            match outputs.distinct {
                Some((restore, counts)) => {
                    waited = deduplicate(stream, work, &mut lookup, restore, counts)?
                }
                None => lookup.kept_keys = work.keys(stream)?,
            }
            if let Some(given) = outputs.bags {
                given.offsets.copy_to(stream, bags.offsets)?;
                given.weights.map_or(Ok(()), |weights| weights.copy_to(stream, bags.weights))?;
            }
            let positions = Positions {
                spaces: table.spaces,
                batch,
                keys: lookup.keys,
                kept_keys: lookup.kept_keys,
                bags,
                mask: Ptr::NULL,
                tiles_before: Ptr::NULL,
            };
            let partition = self.partition(stream, positions, &mut work.route)?;
            let mut parcel = self.parcel(stream, &mut work.route)?;
            if found.is_some() {
                parcel.stored = self.stored.get(stream, batch.len as usize)?;
            }
            fetch(&parcel)?;
            parcel.unpack(stream)?;

            let mut restore = self.restore(stream, &partition, &parcel, numbers)?;
            restore.found = found.as_ref().map_or(Ptr::NULL, |found| found.ptr);
            if outputs.bags.is_none() {
                restore.output = output;
            }
            match self.table.storage.is_aligned(restore.output) {
                true => stream.launch(AlignedRestore(restore), work.layout.threads())?,
                false => stream.launch(restore, work.layout.threads())?,
            }
            let tasks = work.layout.tasks;
            let pool = PoolBags { table, batch, bags, rows: numbers, output, tasks };
            stream.launch(pool, 32 * tasks as usize)?;
        }
        waited |= rows.map_or(Ok(false), |rows| rows.finish(stream))?;
        waited |= found.map_or(Ok(false), |found| found.finish(stream))?;
        Ok((pulled, waited))
    }

    /// Lists the distinct keys in `route`, and waits for their numbers.
    ///
    /// # Safety
    /// The contract of `positions` must hold on `stream`.
    pub(super) unsafe fn partition(
        &mut self,
        stream: &Stream,
        positions: Positions,
        route: &mut Route,
    ) -> Result<Partition> {
        let (len, tiles) = (positions.batch.len as usize, positions.batch.tiles as usize);
        let (slots, counters) = (self.table.config.slots.len(), self.shards * tiles);
        ensure_at_most("the number of shards times that of keys / 32", counters, MAX_BATCH)?;
        let (cells, starts) = (len + len / 2 + 1, self.shards * slots + 1);
        let words = self.words.get(stream, counters + 1 + cells + 2 * len + starts)?;
        let set = FirstSet { cells: words.at(counters + 1), len: cells as u32 };
        let leaders = set.cells.at(cells);
        let partition = Partition {
            positions,
            set,
            leaders,
            places: leaders.at(len),
            counters: words,
            distinct: route.keys.get(stream, len)?,
            starts: leaders.at(2 * len),
            shards: self.shards as u32,
            slots: slots as u32,
        };
        route.starts.clear();
        route.starts.resize(starts, 0);
        if len > 0 {
            // SAFETY: the caller's contract; the scratch has the lengths that the kernels ask for.
            unsafe {
                stream.fill(set.cells, cells, 0xff)?;
                stream.launch(Claim(partition), 32 * tiles)?;
                stream.launch(Count(partition), 32 * tiles)?;
                self.scanner.scan(stream, words, counters as u32)?;
                stream.launch(Place(partition), 32 * tiles)?;
                stream.download(partition.starts, &mut route.starts)?;
            }
        }
        Ok(partition)
    }

    /// Makes room for a row for each key of `route`, and points the pools at it.
    pub(super) fn parcel(&mut self, stream: &Stream, route: &mut Route) -> Result<Parcel> {
        let view = self.table.storage.write(stream)?;
        let Table { storage, config, .. } = &mut self.table;
        let counts: Vec<usize> =
            route.starts.windows(2).map(|pair| (pair[1] - pair[0]) as usize).collect();
        let pool_of = |at: usize| storage.pool_of[config.slots[at % config.slots.len()]];
        let mut lengths = vec![0; storage.pools.len()];
        counts.iter().enumerate().for_each(|(at, count)| lengths[pool_of(at)] += count);
        let (mut bases, mut elements) = (Vec::new(), 0);
        for (pool, len) in storage.pools.iter().zip(&lengths) {
            bases.push(elements);
            elements += (len * pool.shape.width() as usize).next_multiple_of(4);
        }

        let pooled = self.pooled.get(stream, elements)?;
        let segments = Segments { list: Ptr::NULL, len: 0 };
        let mut repack = Repack { segments, sent: pooled, pooled, len: 0, is_leaving: false };
        if bases.len() > 1 {
            let (mut list, mut rows) = (Vec::new(), vec![0; bases.len()]);
            for (at, &count) in counts.iter().enumerate().filter(|&(_, &count)| count > 0) {
                let pool = pool_of(at);
                let (row, width) = (rows[pool], storage.pools[pool].shape.width() as usize);
                list.push(Segment {
                    sent: repack.len,
                    pooled: (bases[pool] + row * width) as u64,
                    place: route.starts[at],
                    row: row as u32,
                });
                rows[pool] += count;
                repack.len += (count * width) as u64;
            }
            repack.segments =
                Segments { list: self.segments.set(stream, &list)?, len: list.len() as u32 };
            repack.sent = self.sent.get(stream, repack.len as usize)?;
        }

        for (index, pool) in storage.pools.iter_mut().enumerate() {
            let address = pooled.at(bases[index]);
            pool.capacity = lengths[index];
            if self.addresses[index] != address.address() {
                // SAFETY: the pool exists.
                unsafe {
                    let arrays = field!(view.pools.at(index), arrays);
                    stream.write_small(&[address.cast::<u8>()], field!(arrays, values))?;
                }
                self.addresses[index] = address.address();
            }
        }
        let keys = route.keys.get(stream, counts.iter().sum())?;
        Ok(Parcel { counts, keys, rows: repack.sent, stored: Ptr::NULL, repack })
    }

    /// The kernel that writes each position's row to `rows`, as yet without other outputs.
    pub(super) fn restore(
        &self,
        stream: &Stream,
        partition: &Partition,
        parcel: &Parcel,
        rows: Ptr<Row>,
    ) -> Result<Restore> {
        Ok(Restore {
            table: self.table.storage.read(stream)?,
            batch: partition.positions.batch,
            leaders: partition.leaders,
            places: partition.places,
            segments: parcel.repack.segments,
            rows,
            stored: parcel.stored,
            found: Ptr::NULL,
            output: Numbers { start: Ptr::NULL, format: Format::F32 },
        })
    }
}
