//! Tables that evict by themselves.

use std::collections::BTreeSet;

use warpstore::Stream;
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{
    Bags, Distinct, Eviction, Keys, Pulled, Push, Table, TableConfig, TableOf, Trainable,
};

use super::model::{Batch, Id, Model, Pull, agree, bounded, key, whole_numbers};
use crate::cluster::placed;
use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::{Step, configs, keys_of, on_each_store};

on_each_device!(
    one_dim_follows_the_model,
    several_dims_follow_the_model,
    a_minimum_count_and_a_frozen_space_follow_the_model,
    a_cached_table_follows_the_model,
    a_pending_push_keeps_its_rows,
);
on_cpu_and_gpu!(
    a_new_key_can_displace_old_favourites,
    a_resumed_run_has_the_same_bits,
    memory_stays_flat,
);

const BOTH: [Eviction; 2] = [Eviction::LeastRecent, Eviction::LeastFrequent];

fn one_dim_follows_the_model(stream: &Stream) {
    BOTH.into_iter().for_each(|eviction| compare(stream, &bounded(&[4, 4], eviction, 150)));
}

fn several_dims_follow_the_model(stream: &Stream) {
    BOTH.into_iter().for_each(|eviction| compare(stream, &bounded(&[3, 40, 0], eviction, 300)));
}

fn a_minimum_count_and_a_frozen_space_follow_the_model(stream: &Stream) {
    let mut config = bounded(&[2, 2, 1], Eviction::LeastFrequent, 130);
    (config.min_count, config.spaces[2].frozen) = (2, true);
    compare(stream, &config);
}

fn a_cached_table_follows_the_model(stream: &Stream) {
    let mut config = bounded(&[4, 9], Eviction::LeastFrequent, 200);
    config.device_memory = Some(8 << 10);
    compare(stream, &config);
}

/// Runs the same calls on the model and on a single and a sharded table.
fn compare(stream: &Stream, config: &TableConfig) {
    let steps = if stream.device().to_string() == "lockstep" { 60 } else { 600 };
    let mut single = Table::new(stream, config.clone()).unwrap();
    Run::new(stream, &mut single, 1).go(steps);
    let mut config = config.clone();
    config.memory_limit = config.memory_limit.map(|limit| limit / 3);
    let mut sharded = ShardedTable::new(&placed(stream, &[0, 1, 5]), config).unwrap();
    Run::new(stream, &mut sharded, 3).go(steps);
}

struct Run<'a> {
    stream: &'a Stream,
    table: &'a mut TableOf<dyn Trainable>,
    model: Model,
    /// Each with its gradient as the table takes it, and for each position.
    pending: Vec<(Pulled, Vec<f32>, Pull, Vec<f32>)>,
    rng: Rng,
    step: usize,
}

impl<'a> Run<'a> {
    fn new(stream: &'a Stream, table: &'a mut TableOf<dyn Trainable>, shards: usize) -> Self {
        let model = Model::new(table.config(), shards);
        Self { stream, table, model, pending: Vec::new(), rng: Rng::new(5), step: 0 }
    }

    fn go(mut self, steps: usize) {
        for step in 0..steps {
            self.step = step;
            match self.rng.below(12) {
                0..5 if self.pending.len() < 3 => self.pull(),
                5 => self.assign(),
                6 => self.import(),
                7 => self.erase(),
                8 => drop(self.pending.pop()),
                _ => self.push(),
            }
            if step % 10 == 9 {
                self.model.assert_matches(self.stream, self.table);
            }
        }
        assert!(self.model.evicted > steps / 4, "only {} rows went", self.model.evicted);
    }

    /// A few keys are always popular, and the others drift. Now and then the batch is too large.
    fn batch(&mut self, has_keys: impl Fn(usize) -> bool) -> Batch {
        let (rng, first) = (&mut self.rng, 5 + 4 * self.step);
        let (most, span) = if rng.below(30) == 0 { (400, 300) } else { (24, 20) };
        let slot = |slot| {
            let len = if has_keys(slot) { rng.below(most) } else { 0 };
            let number = |_| if rng.below(5) == 0 { rng.below(5) } else { first + rng.below(span) };
            (0..len).map(number).map(key).collect()
        };
        Batch::new((0..self.model.config.slots.len()).map(slot))
    }

    /// As [`batch`](Run::batch), without the frozen spaces once they have some rows.
    fn batch_to_set(&mut self, only: Option<usize>) -> Batch {
        let (spaces, is_early) = (self.model.config.spaces.clone(), self.model.rows.len() < 60);
        self.batch(|at| only.is_none_or(|only| only == at) && (is_early || !spaces[at].frozen))
    }

    fn pull(&mut self) {
        let (stream, batch) = (self.stream, self.batch(|_| true));
        let pull = self.model.pull(&batch, self.pending.iter().map(|it| &it.2));
        let (len, slots) = (self.model.elements(&batch), batch.lengths.len());
        let (mut rows, mut expected) = (vec![f32::NAN; len], self.model.read(&batch));
        let (mut gradient, mut by_position) = (vec![1.0; len], vec![1.0; len]);
        let pulled = match self.rng.below(3) {
            0 => self.table.pull(stream, batch.keys(), &mut rows),
            1 => {
                expected = self.model.sums(&batch);
                (rows, gradient) = (vec![f32::NAN; expected.len()], vec![1.0; expected.len()]);
                self.table.pull_pooled(stream, batch.keys(), Bags::sum(&batch.offsets()), &mut rows)
            }
            _ => {
                let mut seen = BTreeSet::new();
                let first = |id: &Id| vec![f32::from(seen.insert(*id)); self.model.dim(id.0)];
                by_position = batch.ids.iter().flat_map(first).collect();
                let (mut restore, mut counts) = (vec![0; batch.ids.len()], vec![0; slots]);
                let output = Distinct::new(&mut rows, &mut restore, &mut counts);
                let pulled = self.table.pull_distinct(stream, batch.keys(), output);
                let start = |slot| {
                    (0..slot).map(|at| batch.lengths[at] * self.model.dim(at)).sum::<usize>()
                };
                let row = |(&(slot, _), at): (&Id, u32)| {
                    let dim = self.model.dim(slot);
                    rows[start(slot) + at as usize * dim..][..dim].to_vec()
                };
                rows = batch.ids.iter().zip(restore).flat_map(row).collect();
                pulled
            }
        };
        if let Some((pulled, pull)) = agree(pulled, pull) {
            assert_eq!(rows, expected);
            self.pending.push((pulled, gradient, pull, by_position));
        }
    }

    /// Pushes some of the pending pulls, and up to two batches that have had none, as one step.
    fn push(&mut self) {
        let batches = Vec::from_iter((0..self.rng.below(3)).map(|_| self.batch(|_| true)));
        let lengths = Vec::from_iter(batches.iter().map(|batch| self.model.elements(batch)));
        let gradients =
            Vec::from_iter(lengths.into_iter().map(|len| whole_numbers(&mut self.rng, len)));
        let slot = |at| batches.iter().flat_map(|it| &it.ids).filter(move |id| id.0 == at);
        let slots = (0..self.model.config.slots.len()).map(|at| slot(at).map(|id| id.1).collect());
        let fits = self.model.pull(&Batch::new(slots), self.pending.iter().map(|it| &it.2));

        let kept = self.rng.below(self.pending.len() + 1);
        let (mut handles, mut given, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for (pulled, gradient, pull, by_position) in self.pending.drain(kept..) {
            handles.push(pulled);
            given.push(gradient);
            parts.push((pull, by_position));
        }
        let pulls = handles.into_iter().zip(&given);
        let push = pulls.fold(Push::new(), |push, (pulled, it)| push.pulled(pulled, it));
        let push =
            batches.iter().zip(&gradients).fold(push, |push, (b, it)| push.keys(b.keys(), it));
        if let Some(((), joined)) = agree(self.table.apply(self.stream, push), fits) {
            parts.extend(batches.into_iter().map(|batch| joined.with(batch)).zip(gradients));
            self.model.push(parts.iter().map(|(pull, gradient)| (pull, gradient)));
        }
    }

    fn assign(&mut self) {
        let batch = self.batch_to_set(None);
        let values = whole_numbers(&mut self.rng, self.model.elements(&batch));
        let fits = self.model.assign(&batch, &values, self.pending.iter().map(|it| &it.2));
        agree(self.table.assign(self.stream, batch.keys(), &values), fits);
    }

    fn import(&mut self) {
        let space = self.rng.below(self.model.config.slots.len());
        let batch = self.batch_to_set(Some(space));
        let values = whole_numbers(&mut self.rng, self.model.elements(&batch));
        let (rows, fits) = self.model.import(&batch, &values, self.pending.iter().map(|it| &it.2));
        agree(self.table.import(self.stream, space, &rows), fits);
    }

    fn erase(&mut self) {
        let batch = self.batch(|slot| slot == 0);
        self.model.erase(&batch);
        self.table.erase(self.stream, batch.keys()).unwrap();
    }
}

fn touch(stream: &Stream, table: &mut TableOf<impl Trainable + ?Sized>, keys: &[u64]) {
    table.apply(stream, Push::new().keys(Keys::even(keys), &vec![0.0; keys.len()])).unwrap();
}

fn a_pending_push_keeps_its_rows(stream: &Stream) {
    for eviction in BOTH {
        on_each_store(stream, &bounded(&[1], eviction, 16), |table| {
            let pulled = table.pull(stream, Keys::even(&[1, 2]), &mut [0.0_f32; 2]).unwrap();
            drop(table.pull(stream, Keys::even(&[3]), &mut [0.0_f32]).unwrap());
            (1..12).for_each(|at| touch(stream, table, &Vec::from_iter(10 * at..10 * at + 10)));
            table.push(stream, pulled, &[1.0, 2.0]).unwrap();
            let mut rows = [f32::NAN; 3];
            table.lookup(stream, Keys::even(&[1, 2, 3]), &mut rows).unwrap();
            assert_eq!(rows, [-0.5, -1.5, 0.0]);
        });
    }
}

fn a_new_key_can_displace_old_favourites(stream: &Stream) {
    let mut table = Table::new(stream, bounded(&[1], Eviction::LeastFrequent, 64)).unwrap();
    let (old, new) = (Vec::from_iter(0..60), Vec::from_iter(1000..1032));
    (0..20).for_each(|_| touch(stream, &mut table, &old));
    (0..2000).for_each(|_| touch(stream, &mut table, &[0]));
    for (round, keys) in new.chunks(2).cycle().take(400).enumerate() {
        touch(stream, &mut table, keys);
        touch(stream, &mut table, &[5000 + round as u64]);
    }
    let keys = keys_of(stream, &table);
    assert!(new.iter().all(|key| keys.contains(key)) && keys.contains(&0), "{keys:?}");
}

fn a_resumed_run_has_the_same_bits(stream: &Stream) {
    for (eviction, min_count) in BOTH.into_iter().zip([2, 1]) {
        let mut config = configs().swap_remove(0);
        (config.memory_limit, config.eviction) = (Some(40_000), Some(eviction));
        config.min_count = min_count;
        let cluster = &placed(stream, &[0, 1]);
        let load = |saved: &Checkpoint| saved.load_table(stream).unwrap();
        resume(stream, || Table::new(stream, config.clone()).unwrap(), load);
        let load = |saved: &Checkpoint| ShardedTable::load(cluster, saved).unwrap();
        resume(stream, || ShardedTable::new(cluster, config.clone()).unwrap(), load);
    }
}

fn resume<S: Trainable>(
    stream: &Stream,
    new: impl Fn() -> TableOf<S>,
    load: impl Fn(&Checkpoint) -> TableOf<S>,
) {
    let (folder, mut straight, mut resumed) = (Scratch::new(), new(), new());
    let mut writer = Writer::open(folder.path("model")).unwrap();
    for seed in 0..60 {
        let step = Step::random(straight.config(), seed, 30, 500);
        assert_eq!(step.run(stream, &mut straight), step.run(stream, &mut resumed));
        if seed % 7 == 6 {
            let save = if seed == 6 { Save::Full } else { Save::Increment };
            writer.save_as(stream, &mut resumed, save).unwrap();
            resumed = load(&Checkpoint::open(folder.path("model")).unwrap());
        }
    }
    assert_eq!(resumed.digest(stream).unwrap(), straight.digest(stream).unwrap());
    assert!(resumed.len(stream).unwrap() < 1000, "nothing was evicted");
}

/// The keys move from one dim to another and back, so each must give its memory to the other.
fn memory_stays_flat(stream: &Stream) {
    let config = bounded(&[64, 8], Eviction::LeastRecent, 50_000);
    let (limit, mut table) = (config.memory_limit.unwrap(), Table::new(stream, config).unwrap());
    let mut rows = warpstore::Buffer::<f32>::zeroed(stream, 10_000 * 64).unwrap();
    for step in 0..75 {
        let (slot, keys) =
            (step / 25 % 2, Vec::from_iter((0..10_000).map(|at| key(10_000 * step + at))));
        let len = keys.len() * table.config().width(slot);
        let pulled = table.pull(stream, Keys::slot(slot, &keys), rows.slice_mut(0..len).unwrap());
        table.push(stream, pulled.unwrap(), rows.slice(0..len).unwrap()).unwrap();
        let stats = table.stats(stream).unwrap();
        // A GPU maps each of the six arrays in whole pages, and the index may be rebuilt late.
        let slack = limit / 8 + if stream.device().is_cuda() { 12 << 20 } else { 0 };
        assert!(stats.row_bytes + stats.index_bytes <= limit + slack, "step {step}: {stats:?}");
    }
    assert!((46_000..=50_000).contains(&table.len(stream).unwrap()));
}
