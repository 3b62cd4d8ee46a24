//! A long run of mixed steps against a plain model. `WARPSTORE_SOAK_STEPS` sets its length.
//!
//! Gradients are small integers under SGD at rate 1, so every comparison is exact.

use std::collections::{BTreeMap, BTreeSet};

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::embedding::{
    Bags, Eviction, Initializer, Keys, Optimizer, Pulled, Push, Table, TableConfig,
};
use warpstore::graph::{EdgeList, GraphTable, Hop, HostGraph, Sampling};
use warpstore::{Buffer, Stream};

use crate::files::Scratch;
use crate::support::Rng;

on_cpu_and_gpu!(mixed_steps_agree_with_the_model_in_flat_memory);

/// A slot and a key space for each.
const DIMS: [usize; 3] = [8, 3, 8];
/// Each space's keys widen to this many over the first half of the run.
const KEYS: usize = 6000;
const LARGEST_SLOT: usize = 1500;
const NODES: usize = 500;

fn mixed_steps_agree_with_the_model_in_flat_memory(stream: &Stream) {
    let steps = std::env::var("WARPSTORE_SOAK_STEPS").map_or(6000, |steps| steps.parse().unwrap());
    let mut soak = Soak::new(stream);
    for step in 0..steps / 2 {
        soak.span = 10 + (KEYS - 10) * step / (steps / 2);
        soak.step();
    }
    soak.span = KEYS;
    soak.table.reserve(stream, &[KEYS + LARGEST_SLOT; 3]).unwrap();
    soak.erase();
    let settled = soak.memory();
    for step in steps / 2..steps {
        soak.step();
        if step % (steps / 10).max(1) == 0 || step + 1 == steps {
            // A reader that overlaps more others than any before keeps a few words of its own.
            let held = soak.memory();
            assert!(held <= settled + 2048, "{settled} bytes became {held} by step {step}");
            soak.model.assert_matches(stream, &soak.table);
            eprintln!("step {step}: {} keys, {held} bytes", soak.model.rows.len());
        }
    }
    eprintln!("{steps} steps: {:?}", soak.done);
    assert_eq!(soak.done.len(), 9, "too few steps for one of each kind");
    drop(soak);
    assert_eq!(stream.device().allocated_bytes(), 0);
}

/// Keys as (slot, key), in the order of their positions.
struct Batch(Vec<(usize, u64)>);

impl Batch {
    fn random(rng: &mut Rng, span: usize) -> Self {
        let most = if rng.below(200) == 0 { LARGEST_SLOT } else { 40 };
        let mut keys = Vec::new();
        for slot in 0..DIMS.len() {
            for _ in 0..rng.below(most + 1) {
                let span = if rng.below(4) == 0 { 3 } else { span };
                keys.push((slot, key(rng.below(span))));
            }
        }
        Self(keys)
    }

    fn with_keys<T>(&self, call: impl FnOnce(Keys) -> T) -> T {
        let keys: Vec<u64> = self.0.iter().map(|&(_, key)| key).collect();
        let lengths = [0, 1, 2].map(|slot| self.0.iter().filter(|id| id.0 == slot).count());
        call(Keys::new(&keys, &lengths))
    }

    fn elements(&self) -> usize {
        self.0.iter().map(|&(slot, _)| DIMS[slot]).sum()
    }
}

/// Spreads numbers over all 64 bits, from `u64::MAX` and 0 on.
fn key(number: usize) -> u64 {
    number.checked_sub(1).map_or(u64::MAX, |n| (n as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

fn neighbors(node: usize) -> impl Iterator<Item = u64> {
    (1..=node % 9).map(move |step| key((node + step * step) % NODES))
}

#[derive(Default)]
struct Model {
    rows: BTreeMap<(usize, u64), Row>,
    steps: u64,
    serial: u64,
}

struct Row {
    values: Vec<f32>,
    occurrences: u64,
    /// Twice the step of a push, or one more for a creation after it.
    latest_use: u64,
    /// Tells the row from earlier ones of its key.
    serial: u64,
}

impl Model {
    fn create(&mut self, batch: &Batch) {
        for &id in &batch.0 {
            self.serial += 1;
            let (values, latest_use) = (vec![0.5; DIMS[id.0]], 2 * self.steps + 1);
            let fresh = || Row { values, occurrences: 0, latest_use, serial: self.serial };
            self.rows.entry(id).or_insert_with(fresh);
        }
    }

    fn read(&self, batch: &Batch) -> Vec<f32> {
        let row = |id| self.rows.get(id).map_or(&[0.0; 8][..DIMS[id.0]], |row| &row.values);
        batch.0.iter().flat_map(row).copied().collect()
    }

    /// Part of the push with the number `steps`, for a pull that ended at this serial number.
    fn descend(&mut self, (batch, serial): &(Batch, u64), mut gradients: &[f32]) {
        for id in &batch.0 {
            let gradient = gradients.split_off(..DIMS[id.0]).unwrap();
            let Some(row) = self.rows.get_mut(id).filter(|row| row.serial <= *serial) else {
                continue;
            };
            row.values.iter_mut().zip(gradient).for_each(|(value, gradient)| *value -= gradient);
            (row.occurrences, row.latest_use) = (row.occurrences + 1, 2 * self.steps);
        }
    }

    fn evict(&mut self, eviction: Eviction, count: usize) {
        let rank = |row: &Row| match eviction {
            Eviction::LeastRecent => row.latest_use,
            Eviction::LeastFrequent => row.occurrences,
        };
        let mut ranked: Vec<_> = self.rows.iter().map(|(&id, row)| (rank(row), id)).collect();
        ranked.sort_unstable();
        ranked[..count].iter().for_each(|(_, id)| drop(self.rows.remove(id)));
    }

    fn assert_matches(&self, stream: &Stream, table: &Table) {
        for (space, found) in table.export(stream).unwrap().into_iter().enumerate() {
            let rows = self.rows.range((space, 0)..=(space, u64::MAX));
            assert!(found.keys.into_iter().eq(rows.clone().map(|(id, _)| id.1)), "keys differ");
            assert!(found.values.iter().eq(rows.flat_map(|(_, row)| &row.values)), "rows differ");
        }
    }
}

struct Soak {
    /// Each step takes one of these, so the table has to order them.
    streams: [Stream; 2],
    table: Table,
    graph: GraphTable,
    model: Model,
    /// Pulls that wait for their push, across whatever comes between.
    pending: Vec<(Pulled, (Batch, u64))>,
    writer: Writer,
    folder: Scratch,
    rng: Rng,
    span: usize,
    done: BTreeMap<&'static str, usize>,
}

impl Soak {
    fn new(stream: &Stream) -> Self {
        let mut config = TableConfig::plain(DIMS, Optimizer::Sgd, 1.0);
        config.track_usage = true;
        for space in &mut config.spaces {
            space.initializer = Some(Initializer::Constant(0.5));
        }
        let edges = (0..NODES).flat_map(|node| neighbors(node).map(move |to| (key(node), to)));
        let graph = HostGraph::new(&EdgeList::from_pairs(edges)).unwrap();
        let folder = Scratch::new();
        Self {
            streams: [stream.clone(), stream.device().stream().unwrap()],
            table: Table::new(stream, config).unwrap(),
            graph: GraphTable::new(stream, &graph).unwrap(),
            model: Model::default(),
            pending: Vec::new(),
            writer: Writer::open(folder.path("model")).unwrap(),
            folder,
            rng: Rng::new(7),
            span: 0,
            done: BTreeMap::new(),
        }
    }

    fn step(&mut self) {
        if self.rng.below(4) == 0 {
            self.streams.swap(0, 1);
        }
        let (kind, run): (_, fn(&mut Self)) = match self.rng.below(1000) {
            0 => ("save", Self::save),
            1..3 => ("evict", Self::evict),
            3..5 => ("grow", Self::grow),
            5..10 => ("readers", Self::readers),
            10..50 => ("sample", Self::sample),
            50..150 => ("erase", Self::erase),
            150..200 => ("pooled", Self::pooled),
            200..650 if self.pending.len() < 3 => ("pull", Self::pull),
            _ => ("push", Self::push),
        };
        *self.done.entry(kind).or_default() += 1;
        run(self);
    }

    /// The device's memory apart from scratch, which follows the largest batch and is bounded.
    fn memory(&mut self) -> usize {
        self.pending.clear();
        let scratch = self.table.stats(&self.streams[0]).unwrap().scratch_bytes;
        assert!(scratch < 8 << 20, "{scratch} bytes of scratch");
        self.table.device().allocated_bytes() - scratch - self.graph.bytes()
    }

    fn pull(&mut self) {
        let (stream, batch) = (&self.streams[0], Batch::random(&mut self.rng, self.span));
        let mut rows = Buffer::<f32>::zeroed(stream, batch.elements()).unwrap();
        let pulled = batch.with_keys(|keys| self.table.pull(stream, keys, &mut rows)).unwrap();
        self.model.create(&batch);
        // Reading waits for the device, so half of the pulls let the host run ahead instead.
        if self.rng.below(2) == 0 {
            assert_eq!(rows.to_vec(stream).unwrap(), self.model.read(&batch));
        }
        self.pending.push((pulled, (batch, self.model.serial)));
    }

    /// Pushes some of the pending pulls, which may be none, as one step.
    fn push(&mut self) {
        let kept = self.rng.below(self.pending.len().max(1));
        let (pulls, batches): (Vec<_>, Vec<_>) = self.pending.drain(kept..).unzip();
        let mut gradients = Vec::<Vec<f32>>::new();
        self.model.steps += 1;
        for batch in &batches {
            gradients
                .push((0..batch.0.elements()).map(|_| self.rng.below(5) as f32 - 2.0).collect());
            self.model.descend(batch, gradients.last().unwrap());
        }
        let parts = pulls.into_iter().zip(&gradients);
        let push =
            parts.fold(Push::new(), |push, (pulled, gradient)| push.pulled(pulled, gradient));
        self.table.apply(&self.streams[0], push).unwrap();
    }

    /// Looks up each slot's keys as one bag.
    fn pooled(&mut self) {
        let batch = Batch::random(&mut self.rng, self.span);
        let offsets = [0, 1, 2, 3].map(|slot| batch.0.partition_point(|id| id.0 < slot) as u32);
        let (mut found, mut sums) = ([f32::NAN; 19], DIMS.map(|dim| vec![0.0; dim]));
        let (stream, bags) = (&self.streams[0], Bags::sum(&offsets));
        batch.with_keys(|keys| self.table.lookup_pooled(stream, keys, bags, &mut found)).unwrap();
        for (id, row) in batch.0.iter().filter_map(|id| self.model.rows.get_key_value(id)) {
            sums[id.0].iter_mut().zip(&row.values).for_each(|(sum, value)| *sum += value);
        }
        assert_eq!(found[..], sums.concat());
    }

    fn erase(&mut self) {
        let batch = Batch::random(&mut self.rng, self.span);
        batch.with_keys(|keys| self.table.erase(&self.streams[0], keys)).unwrap();
        batch.0.iter().for_each(|id| drop(self.model.rows.remove(id)));
    }

    fn grow(&mut self) {
        let additional = [0; 3].map(|_| self.rng.below(LARGEST_SLOT));
        self.table.reserve(&self.streams[0], &additional).unwrap();
    }

    fn evict(&mut self) {
        let eviction = [Eviction::LeastRecent, Eviction::LeastFrequent][self.rng.below(2)];
        let len = self.model.rows.len();
        let count = self.rng.below(len / 3 + 1);
        assert_eq!(self.table.evict(&self.streams[0], eviction, len - count).unwrap(), count);
        self.model.evict(eviction, count);
    }

    fn save(&mut self) {
        let stream = &self.streams[0];
        let save = if self.rng.below(3) == 0 { Save::Full } else { Save::Increment };
        self.writer.save_as(stream, &mut self.table, save).unwrap();
        let loaded = Checkpoint::open(self.folder.path("model")).unwrap().load_table(stream);
        self.model.assert_matches(stream, &loaded.unwrap());
    }

    fn sample(&mut self) {
        let Self { streams, table, graph, model, rng, .. } = self;
        sample_and_look_up(&streams[0], graph, table, model, rng);
    }

    /// Threads queue lookups on streams of their own. These are read only after a later write.
    fn readers(&mut self) {
        let Self { table, graph, model, rng, span, .. } = self;
        let (table, graph, model, span) = (&*table, &*graph, &*model, *span);
        let read = move |mut rng: Rng| {
            let (stream, batch) = (table.device().stream().unwrap(), Batch::random(&mut rng, span));
            sample_and_look_up(&stream, graph, table, model, &mut rng);
            let mut rows = Buffer::<f32>::zeroed(&stream, batch.elements()).unwrap();
            batch.with_keys(|keys| table.lookup(&stream, keys, &mut rows)).unwrap();
            (rows, model.read(&batch))
        };
        let queued = std::thread::scope(|scope| {
            let rngs = [0; 3].map(|_| Rng::new(rng.next()));
            rngs.map(|rng| scope.spawn(move || read(rng))).map(|thread| thread.join().unwrap())
        });
        self.push();
        for (rows, expected) in queued {
            assert_eq!(rows.to_vec(&self.streams[0]).unwrap(), expected);
        }
    }
}

fn sample_and_look_up(
    stream: &Stream,
    graph: &GraphTable,
    table: &Table,
    model: &Model,
    rng: &mut Rng,
) {
    let starts: BTreeSet<usize> = (0..=rng.below(20)).map(|_| rng.below(NODES)).collect();
    let keys: Vec<u64> = starts.iter().copied().map(key).collect();
    let batch = graph.mini_batch(stream, &keys, &[Hop::new(4)], Sampling::new(rng.next())).unwrap();
    let mut rows = vec![f32::NAN; batch.nodes.len() * DIMS[0]];
    table.lookup(stream, Keys::new(&batch.nodes, &[batch.nodes.len(), 0, 0]), &mut rows).unwrap();

    let (nodes, edges) = (batch.nodes.to_vec(stream).unwrap(), &batch.blocks[0].edges[0]);
    let mut sampled = vec![BTreeSet::new(); starts.len()];
    for (src, dst) in
        edges.src.to_vec(stream).unwrap().iter().zip(edges.dst.to_vec(stream).unwrap())
    {
        assert!(sampled[dst as usize].insert(nodes[*src as usize]), "an edge is repeated");
    }
    for (&start, sampled) in starts.iter().zip(sampled) {
        let all: BTreeSet<u64> = neighbors(start).collect();
        assert!(sampled.is_subset(&all) && sampled.len() == all.len().min(4), "node {start}");
    }
    assert_eq!(rows, model.read(&Batch(nodes.into_iter().map(|node| (0, node)).collect())));
}
