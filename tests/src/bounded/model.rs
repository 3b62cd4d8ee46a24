//! A plain model of a table that tracks usage, and may evict by itself.
//!
//! Its rows start at 0.5 and are trained by SGD, so that small whole gradients give exact results.

use std::collections::{BTreeMap, BTreeSet};

use warpstore::cluster::owner;
use warpstore::embedding::{
    Eviction, Export, Initializer, Keys, Optimizer, Rows, Store, TableConfig, TableOf,
};
use warpstore::{Error, Result, Stream};

use crate::support::Rng;

/// A key space, which has one slot, and a key.
pub type Id = (usize, u64);

/// The settings that the model stands for.
pub fn config(dims: &[usize]) -> TableConfig {
    let mut config = TableConfig::plain(dims.iter().copied(), Optimizer::Sgd, 1.0);
    config.track_usage = true;
    config.spaces.iter_mut().for_each(|it| it.initializer = Some(Initializer::Constant(0.5)));
    config
}

/// With a limit of so many rows of the first dim, and nothing else that eviction needs.
pub fn bounded(dims: &[usize], eviction: Eviction, rows: usize) -> TableConfig {
    let mut config = config(dims);
    (config.memory_limit, config.eviction) = (Some(rows * cost(dims[0])), Some(eviction));
    config.track_usage = false;
    config
}

/// What a key counts against the limit.
pub fn cost(dim: usize) -> usize {
    4 * dim + 16 + 44
}

/// Spreads numbers over all 64 bits, from `u64::MAX` and 0 on.
pub fn key(number: usize) -> u64 {
    number.checked_sub(1).map_or(u64::MAX, |n| (n as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// The table must refuse a call exactly if the model has no room for it.
#[track_caller]
pub fn agree<A, B>(table: Result<A>, model: Option<B>) -> Option<(A, B)> {
    match model {
        Some(model) => return Some((table.unwrap(), model)),
        None => {
            assert!(matches!(table, Err(Error::MemoryLimit { needed, limit }) if needed > limit))
        }
    }
    None
}

pub fn whole_numbers(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.below(5) as f32 - 2.0).collect()
}

/// Keys in the order of their positions, and so of their key spaces.
#[derive(Clone)]
pub struct Batch {
    pub ids: Vec<Id>,
    pub keys: Vec<u64>,
    pub lengths: Vec<usize>,
}

impl Batch {
    pub fn new(slots: impl IntoIterator<Item = Vec<u64>>) -> Self {
        let slots = Vec::from_iter(slots);
        let ids =
            slots.iter().enumerate().flat_map(|(at, keys)| keys.iter().map(move |&k| (at, k)));
        let lengths = slots.iter().map(Vec::len).collect();
        Self { ids: ids.collect(), keys: slots.concat(), lengths }
    }

    pub fn keys(&self) -> Keys<'_> {
        Keys::new(&self.keys, &self.lengths)
    }

    /// The offsets that make each slot one bag.
    pub fn offsets(&self) -> Vec<u32> {
        let before = |slot| self.lengths[..slot].iter().sum::<usize>() as u32;
        (0..=self.lengths.len()).map(before).collect()
    }
}

#[derive(Clone)]
pub struct Row {
    pub values: Vec<f32>,
    occurrences: u64,
    /// Twice the step of a push, or one more for a creation or an assignment after it.
    latest_use: u64,
    /// Tells the row from earlier ones of its key.
    serial: u64,
}

/// A batch that awaits its push, and the latest row that there was after its pull.
pub struct Pull(pub Batch, u64);

impl Pull {
    /// A part of this pull.
    pub fn with(&self, batch: Batch) -> Self {
        Self(batch, self.1)
    }
}

pub struct Model {
    pub config: TableConfig,
    pub rows: BTreeMap<Id, Row>,
    /// How many rows it has evicted by itself.
    pub evicted: usize,
    shards: usize,
    waiting: BTreeMap<Id, u32>,
    steps: u64,
    serial: u64,
}

impl Model {
    pub fn new(config: &TableConfig, shards: usize) -> Self {
        let (config, rows, waiting) = (config.clone(), BTreeMap::new(), BTreeMap::new());
        Self { config, rows, evicted: 0, shards, waiting, steps: 0, serial: 0 }
    }

    pub fn reconfigure(&mut self, config: TableConfig) {
        self.waiting.retain(|_, _| config.min_count > 1);
        self.config = config;
    }

    pub fn dim(&self, space: usize) -> usize {
        self.config.spaces[space].dim
    }

    /// The length of a batch's rows.
    pub fn elements(&self, batch: &Batch) -> usize {
        batch.ids.iter().map(|id| self.dim(id.0)).sum()
    }

    pub fn read(&self, batch: &Batch) -> Vec<f32> {
        let row =
            |id: &Id| self.rows.get(id).map_or(vec![0.0; self.dim(id.0)], |it| it.values.clone());
        batch.ids.iter().flat_map(row).collect()
    }

    /// The sum of each slot's rows.
    pub fn sums(&self, batch: &Batch) -> Vec<f32> {
        let mut sums = Vec::from_iter((0..batch.lengths.len()).map(|at| vec![0.0; self.dim(at)]));
        for (id, row) in batch.ids.iter().filter_map(|id| self.rows.get_key_value(id)) {
            sums[id.0].iter_mut().zip(&row.values).for_each(|(sum, value)| *sum += value);
        }
        sums.concat()
    }

    /// A training pull. It is none, and changes nothing, if no eviction can make room for it.
    pub fn pull<'a>(
        &mut self,
        batch: &Batch,
        pending: impl IntoIterator<Item = &'a Pull>,
    ) -> Option<Pull> {
        let mut counts = BTreeMap::new();
        for id in batch.ids.iter().filter(|id| !self.rows.contains_key(id) && !self.is_frozen(id)) {
            *counts.entry(*id).or_insert(self.waiting.get(id).copied().unwrap_or(0)) += 1;
        }
        let admitted = counts.iter().filter(|&(_, &count)| count >= self.config.min_count);
        self.create(admitted.map(|(&id, _)| id).collect(), batch, pending)?;
        self.waiting.extend(counts.into_iter().filter(|(id, _)| !self.rows.contains_key(id)));
        Some(Pull(batch.clone(), self.serial))
    }

    /// Likewise, an assignment.
    pub fn assign<'a>(
        &mut self,
        batch: &Batch,
        mut values: &[f32],
        pending: impl IntoIterator<Item = &'a Pull>,
    ) -> Option<()> {
        let new = batch.ids.iter().copied().filter(|id| !self.rows.contains_key(id)).collect();
        self.create(new, batch, pending)?;
        for id in &batch.ids {
            let row = self.rows.get_mut(id).unwrap();
            row.values = values.split_off(..row.values.len()).unwrap().to_vec();
            row.latest_use = 2 * self.steps + 1;
        }
        Some(())
    }

    /// Likewise, an import of rows that have never been used. Returns them.
    pub fn import<'a>(
        &mut self,
        batch: &Batch,
        values: &[f32],
        pending: impl IntoIterator<Item = &'a Pull>,
    ) -> (Rows, Option<()>) {
        let done = self.assign(batch, values, pending);
        for id in batch.ids.iter().filter(|_| done.is_some()) {
            let row = self.rows.get_mut(id).unwrap();
            (row.occurrences, row.latest_use) = (0, 1);
        }
        let (keys, tags) = (batch.keys.clone(), vec![0; 4 * batch.keys.len()]);
        (Rows { keys, values: values.to_vec(), state: Vec::new(), tags }, done)
    }

    /// One step, with a gradient for each position of each pull.
    pub fn push<'a>(&mut self, pulls: impl IntoIterator<Item = (&'a Pull, &'a Vec<f32>)>) {
        self.steps += 1;
        let rate = self.config.rate_factor * self.config.gradient_scale;
        for (Pull(batch, serial), gradients) in pulls {
            let mut gradients = &gradients[..];
            for id in &batch.ids {
                let (gradient, is_frozen) =
                    (gradients.split_off(..self.dim(id.0)), self.is_frozen(id));
                let row = self.rows.get_mut(id).filter(|row| row.serial <= *serial && !is_frozen);
                let Some(row) = row else { continue };
                row.values.iter_mut().zip(gradient.unwrap()).for_each(|(it, by)| *it -= rate * by);
                (row.occurrences, row.latest_use) = (row.occurrences + 1, 2 * self.steps);
            }
        }
    }

    pub fn erase(&mut self, batch: &Batch) {
        for id in &batch.ids {
            self.rows.remove(id);
            self.waiting.remove(id);
        }
    }

    /// An eviction on request.
    pub fn evict(&mut self, eviction: Eviction, keep: usize) -> usize {
        let going = self.ranked(eviction).into_iter().take(self.rows.len().saturating_sub(keep));
        going.filter_map(|(_, id)| self.rows.remove(&id)).count()
    }

    /// Compares every row and its usage with what the table streams.
    #[track_caller]
    pub fn assert_matches(&self, stream: &Stream, table: &TableOf<impl Store + ?Sized>) {
        self.assert_shards_match(stream, table, |_| true);
        assert_eq!(table.waiting_keys(stream).unwrap(), self.waiting.len());
    }

    /// Likewise, for a process that has some of the shards.
    #[track_caller]
    pub fn assert_shards_match(
        &self,
        stream: &Stream,
        table: &TableOf<impl Store + ?Sized>,
        has_shard: impl Fn(usize) -> bool,
    ) {
        let mut rows = self.rows.iter().filter(|(id, _)| has_shard(self.shard(id)));
        let compare = |space: usize, found: &Rows| {
            for (at, &key) in found.keys.iter().enumerate() {
                let (id, row) = rows.next().expect("the table has more keys");
                let (dim, tags) = (self.dim(space), &found.tags[4 * at..]);
                assert_eq!(
                    ((space, key), &found.values[at * dim..][..dim]),
                    (*id, &row.values[..])
                );
                let usage = [row.occurrences, row.latest_use / 2].map(|number| number as u32);
                assert_eq!([tags[0], tags[2]], usage, "the usage of {id:?}");
            }
            Ok(())
        };
        table.export_each(stream, Export::all(), compare).unwrap();
        assert!(rows.next().is_none(), "the table has fewer keys");
    }

    fn is_frozen(&self, id: &Id) -> bool {
        self.config.spaces[id.0].frozen
    }

    fn shard(&self, id: &Id) -> usize {
        owner(id.0, id.1, self.shards)
    }

    /// The rows that can be evicted, in that order, with their quantities.
    fn ranked(&self, eviction: Eviction) -> Vec<(u64, Id)> {
        let quantity = |row: &Row| match eviction {
            Eviction::LeastRecent => row.latest_use,
            Eviction::LeastFrequent => row.occurrences,
        };
        let rows = self.rows.iter().filter(|(id, _)| !self.is_frozen(id));
        let mut ranked = Vec::from_iter(rows.map(|(&id, row)| (quantity(row), id)));
        ranked.sort_unstable();
        ranked
    }

    fn create<'a>(
        &mut self,
        new: BTreeSet<Id>,
        batch: &Batch,
        pending: impl IntoIterator<Item = &'a Pull>,
    ) -> Option<()> {
        if let Some(eviction) = self.config.eviction.filter(|_| !new.is_empty()) {
            let mut spared = BTreeSet::from_iter(&batch.ids);
            for Pull(batch, serial) in pending {
                let has_row = |id: &&Id| self.rows.get(id).is_some_and(|row| row.serial <= *serial);
                spared.extend(batch.ids.iter().filter(has_row));
            }
            let victims =
                (0..self.shards).map(|shard| self.victims(eviction, shard, &new, &spared));
            for victims in victims.collect::<Option<Vec<_>>>()? {
                self.evicted += victims.iter().filter_map(|(_, id)| self.rows.remove(id)).count();
                if let (Eviction::LeastFrequent, Some(&(occurrences, last))) =
                    (eviction, victims.last())
                {
                    self.discount(self.shard(&last), occurrences);
                }
            }
        }
        for id in new {
            self.serial += 1;
            let (values, latest_use) = (vec![0.5; self.dim(id.0)], 2 * self.steps + 1);
            self.rows.insert(id, Row { values, occurrences: 0, latest_use, serial: self.serial });
            self.waiting.remove(&id);
        }
        Some(())
    }

    /// What a shard evicts for some new keys, if it can make room for them.
    fn victims(
        &self,
        eviction: Eviction,
        shard: usize,
        new: &BTreeSet<Id>,
        spared: &BTreeSet<&Id>,
    ) -> Option<Vec<(u64, Id)>> {
        let (limit, is_own) =
            (self.config.memory_limit.unwrap(), |id: &Id| self.shard(id) == shard);
        let all = self.rows.keys().chain(new).filter(|id| is_own(id));
        let (mut bytes, mut victims) = (all.map(|id| cost(self.dim(id.0))).sum::<usize>(), vec![]);
        if bytes <= limit {
            return Some(victims);
        }
        let frozen = self.rows.keys().filter(|id| is_own(id) && self.is_frozen(id));
        let free = (limit - frozen.map(|id| cost(self.dim(id.0))).sum::<usize>()) / 16;
        for (quantity, id) in self.ranked(eviction) {
            if bytes > limit - free && is_own(&id) && !spared.contains(&id) {
                bytes -= cost(self.dim(id.0));
                victims.push((quantity, id));
            }
        }
        (bytes <= limit).then_some(victims)
    }

    fn discount(&mut self, shard: usize, occurrences: u64) {
        let ids = self.rows.keys().filter(|id| self.shard(id) == shard && !self.is_frozen(id));
        for id in Vec::from_iter(ids.copied()) {
            let row = self.rows.get_mut(&id).unwrap();
            row.occurrences = row.occurrences.saturating_sub(occurrences);
        }
    }
}
