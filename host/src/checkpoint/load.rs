//! Loading tables.

use foldhash::HashSet;

use super::Checkpoint;
use super::layers::Layers;
use super::limit::SavedLimit;
use super::part::Extent;
use super::pieces::Pieces;
use super::source::{DistinctKeys, KeyBlock, RowSource};
use super::transfer::{Holding, Totals, transfer};
use crate::device::Call;
use crate::embedding::{
    Changes, Conversion, Parts, PartsMut, Rows, Scope, Table, TableConfig, TableOf, Trainable,
    clock,
};
use crate::{Result, Stream};

const SCOPE: Scope = Scope::AllRows("a load");

/// # Loading tables
///
/// A load streams the rows in bounded memory, and checks each file before it uses it.
///
/// A [memory limit](TableConfig::memory_limit) applies to each shard. So the loaded shards share
/// the saved shards' total equally, and all get more if one needs more for its keys.
impl Checkpoint {
    /// The saved table, on the stream's device.
    pub fn load_table(&self, stream: &Stream) -> Result<Table> {
        self.load_table_as(stream, self.table()?.config.clone())
    }

    /// Likewise with other settings. All may differ but the accessor and the dims.
    ///
    /// - A key space finds its rows by its name or, if either side has none, by its number. One that
    ///   finds none starts empty.
    /// - Saved spaces may be left out if all of the table's are found by name, as those of
    ///   [`TableConfig::only_spaces`] are.
    /// - Under another kind of optimizer a space's state starts fresh, and so does Adam's step count.
    /// - Usage that was not tracked starts as that of a new row. A space without a minimum count
    ///   forgets its waiting keys.
    ///
    /// If the memory limit or the size of a row is not the saved one, the limit is taken as it is. The
    /// load then fails with [`Error::MemoryLimit`](crate::Error::MemoryLimit) unless all keys fit.
    pub fn load_table_as(&self, stream: &Stream, config: TableConfig) -> Result<Table> {
        self.load_into(stream, Table::new(stream, config)?)
    }

    /// The saved table as one shard on each of `streams`, however many it was saved from.
    ///
    /// `owner` is given a key space and a key, and returns the index of the key's shard. A key is
    /// left out if there is no such shard, so each of several processes can load its own. Then each
    /// shard keeps the saved memory limit, unless one needs more.
    pub fn load_shards(
        &self,
        streams: &[Stream],
        owner: impl Fn(usize, u64) -> usize,
    ) -> Result<Vec<Table>> {
        self.load_shards_as(streams, &self.table()?.config, owner)
    }

    /// Likewise with other settings, as in [`load_table_as`](Checkpoint::load_table_as).
    pub fn load_shards_as(
        &self,
        streams: &[Stream],
        config: &TableConfig,
        owner: impl Fn(usize, u64) -> usize,
    ) -> Result<Vec<Table>> {
        let shards = streams.iter().map(|stream| Table::new(stream, config.clone()));
        let mut shards = shards.collect::<Result<Vec<_>>>()?;
        if let Some(stream) = streams.first() {
            let mut pieces = Pieces::new(streams.iter().zip(&mut shards).collect(), SCOPE, &owner)?;
            self.load(&mut pieces, stream, Forecast::by_reading_keys)?;
        }
        Ok(shards)
    }

    /// Fills a new table.
    pub(crate) fn load_into<S: Trainable>(
        &self,
        stream: &Stream,
        mut table: TableOf<S>,
    ) -> Result<TableOf<S>> {
        table.call_mut(stream, SCOPE, |store, _| {
            self.load(store, stream, Forecast::by_equal_shares)
        })?;
        Ok(table)
    }

    /// A table that fails to load is dropped, so unlike a merge this reads the rows only once.
    fn load<S: PartsMut>(
        &self,
        store: &mut S,
        stream: &Stream,
        forecast: fn(&Converted, &S, usize) -> Result<Forecast>,
    ) -> Result<()> {
        let _span = tracing::info_span!("load", folder = %self.folder.display()).entered();
        let saved = self.table()?;
        let conversion = Conversion::by_name(&saved.config, store.config())
            .map_err(|reason| self.unsuitable(reason))?;
        self.ensure_shared(store)?;
        let inherited = SavedLimit::inherited_by(store.config(), saved, &conversion);
        let mut clocks = conversion.clocks(&saved.clocks());
        if self.is_for_serving() {
            // Adam's state was not saved, and a fresh one needs its bias corrected.
            clocks.spaces.fill(clock(0, [1.0; 2]));
        }
        for (stream, part) in store.parts_mut(stream) {
            part.set_clocks(&Call::new(&stream), &clocks)?;
        }
        let mut parts = store.row_sinks(stream);
        if inherited.is_some() {
            // It depends on how the keys fall, which is known only afterwards.
            parts.iter_mut().try_for_each(|part| part.set_memory_limit(None))?;
        }
        let (parts, layers) = (parts.len(), Layers::open(self, 0)?);
        let source = Converted { layers, conversion: &conversion, steps: saved.steps };
        let Forecast { changes, left_out } = forecast(&source, store, parts)?;
        transfer(&source, store, stream, changes)?;

        let held = Totals::of(store, stream)?;
        if conversion.keeps_every_space() {
            self.ensure_key_count(held.keys + left_out.keys)?;
        }
        let is_whole = left_out.keys + left_out.waiting_keys == 0;
        if let Some(saved) = inherited {
            let limit = if is_whole {
                saved.shared_among(store.part_count(), &held)
            } else {
                saved.for_some(&held)
            };
            store
                .row_sinks(stream)
                .iter_mut()
                .try_for_each(|part| part.set_memory_limit(Some(limit)))?;
        }
        let is_copy = is_whole && conversion.changes_nothing();
        self.note_origin(store, stream, if is_copy { Holding::Exactly } else { Holding::Less });
        store.gather("end a load", &[]).map(drop)
    }
}

/// The rows of a checkpoint, in the lists and the layout of the table that loads it.
struct Converted<'a> {
    layers: Layers<'a>,
    conversion: &'a Conversion<'a>,
    steps: u64,
}

impl Converted<'_> {
    /// Each saved list that is taken over, with the table's list.
    fn lists(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.layers.layouts().len())
            .filter_map(|list| Some((list, self.conversion.list(list)?)))
    }

    fn for_each_keys(
        &self,
        extent: Extent,
        mut each: impl FnMut(KeyBlock) -> Result<()>,
    ) -> Result<()> {
        self.layers.for_each_keys(extent, |block| match self.conversion.list(block.list) {
            Some(list) => each(KeyBlock { list, ..block }),
            None => Ok(()),
        })
    }
}

impl RowSource for Converted<'_> {
    fn erased(&self, list: usize) -> HashSet<u64> {
        let saved = self.lists().find(|&(_, own)| own == list);
        saved.map_or_else(HashSet::default, |(saved, _)| self.layers.erased(saved))
    }

    fn verify(&self, each: impl FnMut(KeyBlock) -> Result<()>) -> Result<()> {
        self.for_each_keys(Extent::All, each)
    }

    fn for_each_rows(&self, mut each: impl FnMut(usize, Rows) -> Result<()>) -> Result<()> {
        self.layers.for_each_rows(|list, rows| {
            let converted = self
                .conversion
                .rows(list, rows, self.steps)
                .map_err(|reason| self.layers.checkpoint.unsuitable(reason))?;
            converted.map_or(Ok(()), |(list, rows)| each(list, rows))
        })
    }
}

/// Where a checkpoint's keys will go.
struct Forecast {
    /// The room to reserve in each part of this process. A part that gets more keys grows.
    changes: Vec<Changes>,
    left_out: LeftOut,
}

/// The keys that no part in any process takes.
#[derive(Default)]
struct LeftOut {
    keys: usize,
    waiting_keys: usize,
}

impl Forecast {
    /// For a store that spreads all keys by their hash, and has `parts` in this process.
    fn by_equal_shares(source: &Converted, store: &impl Parts, parts: usize) -> Result<Self> {
        // A share varies by about its square root. Room for that must not break a limit.
        let has_margin = store.part_count() > 1 && store.config().memory_limit.is_none();
        let mut changes = Changes::none(store.config().list_layouts().len());
        for (saved, list) in source.lists() {
            let share = source.layers.fewest_keys(saved) / store.part_count();
            changes.lists[list].added = share + if has_margin { 5 * share.isqrt() } else { 0 };
        }
        Ok(Self { changes: vec![changes; parts], left_out: LeftOut::default() })
    }

    /// For a store whose rule is unknown.
    fn by_reading_keys(source: &Converted, store: &impl Parts, parts: usize) -> Result<Self> {
        let (spaces, lists) = (store.config().spaces.len(), store.config().list_layouts().len());
        let mut distinct = DistinctKeys::new(lists);
        let (mut changes, mut left_out) = (vec![Changes::none(lists); parts], LeftOut::default());
        source.for_each_keys(Extent::Keys, |block| {
            let mut unowned = Vec::new();
            for &key in &block.keys {
                match store.part_of(block.list % spaces, key) {
                    Some(part) if block.is_in_oldest_layer => {
                        changes[part].lists[block.list].added += 1
                    }
                    Some(_) => {}
                    None => unowned.push(key),
                }
            }
            let count =
                if block.list < spaces { &mut left_out.keys } else { &mut left_out.waiting_keys };
            *count += distinct.count(&block, unowned.into_iter());
            Ok(())
        })?;
        Ok(Self { changes, left_out })
    }
}
