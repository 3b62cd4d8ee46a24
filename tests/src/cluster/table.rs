//! A sharded table against a single one.

use std::sync::mpsc;
use std::time::Duration;

use rayon::prelude::*;
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::{Cluster, Path, ShardedTable};
use warpstore::embedding::{
    Bags, Ctr, CtrOptimizer, Distinct, Keys, Merge, Optimizer, Precision, Push, Table, TableConfig,
};
use warpstore::{Buffer, Device, Error, FaultKind, Stream, bf16};

use super::{clusters, direct, placed};
use crate::support::{Rng, assert_fault, delay};

on_each_device!(
    mixed_dims_and_shared_spaces_give_the_unsharded_bits,
    callers_are_summed_in_their_order,
    faults_name_the_callers_position,
    empty_calls_and_idle_shards_count_steps,
    bad_calls_change_nothing,
    a_minimum_count_and_a_memory_limit_hold_on_each_shard,
);
on_cpu_and_gpu!(
    every_optimizer_gives_the_unsharded_bits,
    a_large_batch_behind_slow_work_gives_the_unsharded_bits,
    a_checkpoint_of_two_shards_continues_on_three,
);
on_gpu!(the_cpu_and_a_gpu_share_a_table);

/// A batch of five samples, with hot keys, rare keys, key 0 and slots of any length.
pub struct Batch {
    keys: Vec<u64>,
    lengths: Vec<usize>,
    offsets: Vec<u32>,
    elements: usize,
}

impl Batch {
    pub fn new(rng: &mut Rng, config: &TableConfig, most: usize) -> Self {
        let lengths: Vec<usize> =
            config.slots.iter().map(|_| rng.below(most + 1) * rng.below(5).min(1)).collect();
        let (mut keys, mut offsets) = (Vec::new(), vec![0]);
        for &len in &lengths {
            offsets.extend((1..=5).map(|bag| (keys.len() + len * bag * bag / 25) as u32));
            keys.extend((0..len).map(|at| rng.below(if at % 2 == 0 { 2 } else { most }) as u64));
        }
        let elements = lengths.iter().enumerate().map(|(slot, len)| len * config.width(slot)).sum();
        Self { keys, lengths, offsets, elements }
    }

    pub fn keys(&self) -> Keys<'_> {
        Keys::new(&self.keys, &self.lengths)
    }

    /// Small whole numbers, whose sum does not depend on its order.
    pub fn exact_gradients(&self, rng: &mut Rng) -> Vec<f32> {
        (0..self.elements).map(|_| rng.below(4) as f32).collect()
    }
}

/// Makes every kind of call on a table of either type, and returns the bits of every output.
macro_rules! exercise {
    ($table:expr, $stream:expr, $most:expr) => {{
        let (mut table, stream, rng) = ($table, $stream, &mut Rng::new(6));
        let (config, mut seen) = (table.config().clone(), Vec::<u64>::new());
        let mut see = |floats: &[f32]| seen.extend(floats.iter().map(|x| u64::from(x.to_bits())));
        let columns: usize = (0..config.slots.len()).map(|slot| config.width(slot)).sum();
        let junk = |len: usize| vec![f32::NAN; len];
        let gradients =
            |rng: &mut Rng, len| Vec::from_iter(rng.floats(len).iter().map(|x| x + 0.7));
        for round in 0..2 {
            let [a, b, c] = [(); 3].map(|()| Batch::new(rng, &config, $most));
            let (mut rows, sent) = (junk(a.elements), gradients(rng, a.elements));
            let pulled = table.pull(stream, a.keys(), &mut rows).unwrap();
            table.apply(stream, Push::new().pulled(pulled, &sent).batch_size(2)).unwrap();
            see(&rows);

            // One push of a pooled pull, a de-duplicated one and bare keys, after another step.
            let (weights, mut pooled) = (rng.floats(b.keys.len()), junk(5 * columns));
            let bags = [Bags::sum(&b.offsets), Bags::mean(&b.offsets).as_matrix()][round];
            let first = table.pull_pooled(stream, b.keys(), bags.weighted(&weights), &mut pooled);
            let (mut restore, mut counts) = (vec![0; a.keys.len()], vec![0; a.lengths.len()]);
            let output = Distinct::new(&mut rows, &mut restore, &mut counts);
            let second = table.pull_distinct(stream, a.keys(), output).unwrap();
            table.apply(stream, Push::new().keys(a.keys(), &sent).batch_size(3)).unwrap();
            let (of_bags, of_keys) = (gradients(rng, pooled.len()), gradients(rng, c.elements));
            let mut of_weights = junk(weights.len());
            let push = Push::new().weighted(first.unwrap(), &of_bags, &mut of_weights);
            let push = push.pulled(second, &sent).keys(c.keys(), &of_keys).batch_size(5);
            table.apply(stream, push).unwrap();
            see(&[&pooled[..], &rows, &of_weights].concat());
            see(&Vec::from_iter(restore.iter().chain(&counts).map(|&word| word as f32)));

            // A push to keys of which some were erased since their pull.
            let pulled = table.pull(stream, a.keys(), &mut rows).unwrap();
            let third = Vec::from_iter(c.keys.iter().map(|key| key / 3 * 3 + 2));
            table.erase(stream, Keys::new(&third, &c.lengths)).unwrap();
            table.set_learning_rate(stream, 0.03).unwrap();
            table.apply(stream, Push::new().pulled(pulled, &sent).batch_size(1)).unwrap();

            let (mut short, mut found) = (vec![bf16::NAN; c.elements], vec![9; c.keys.len()]);
            table.lookup_found(stream, c.keys(), &mut short, &mut found).unwrap();
            table.lookup_pooled(stream, b.keys(), Bags::mean(&b.offsets), &mut pooled).unwrap();
            see(&Vec::from_iter(short.iter().map(|x| x.to_f32())));
            see(&Vec::from_iter(found.iter().map(|&flag| f32::from(flag))));
            see(&pooled);
            if round == 0 {
                table.assign(stream, c.keys(), &of_keys).unwrap();
            }
        }
        for rows in table.export(stream).unwrap() {
            see(&[rows.values, rows.state].concat());
        }
        (table.len(stream).unwrap(), table.digest(stream).unwrap(), seen)
    }};
}

fn assert_unsharded_bits(stream: &Stream, config: &TableConfig, most: usize, all: &[Cluster]) {
    let expected = exercise!(Table::new(stream, config.clone()).unwrap(), stream, most);
    assert!(expected.0 > most / 4);
    for cluster in all {
        let table = ShardedTable::new(cluster, config.clone()).unwrap();
        let found = exercise!(table, cluster.callers().last().unwrap(), most);
        let first = found.2.iter().zip(&expected.2).position(|(a, b)| a != b);
        assert_eq!(first, None, "an output differs on {cluster:?} with {config:?}");
        assert_eq!((found.0, found.1), (expected.0, expected.1), "{cluster:?} with {config:?}");
    }
}

fn ctr(optimizer: CtrOptimizer) -> Ctr {
    let mut ctr = Ctr::new(optimizer);
    ctr.vector_threshold = 1.0;
    ctr
}

fn every_optimizer_gives_the_unsharded_bits(stream: &Stream) {
    use CtrOptimizer::*;
    let plain =
        [Optimizer::Sgd, Optimizer::adagrad(), Optimizer::rowwise_adagrad(), Optimizer::adam()];
    let plain = plain.map(|optimizer| TableConfig::plain([20; 3], optimizer, 0.1));
    let clicks = [Adagrad, CoordinateAdagrad, AdagradV2, Adam, SharedAdam];
    let clicks = clicks.map(|optimizer| TableConfig::ctr([8; 3], ctr(optimizer)));
    let mut counted = plain[3].clone();
    (counted.precision, counted.track_usage) = (Precision::Bf16, true);
    let all = clusters(stream);
    for config in plain.iter().chain(&clicks).chain([&counted]) {
        assert_unsharded_bits(stream, config, 300, &all);
    }
}

fn mixed_dims_and_shared_spaces_give_the_unsharded_bits(stream: &Stream) {
    let mut plain = TableConfig::plain([40, 3, 0, 40], Optimizer::rowwise_adagrad(), 0.1);
    (plain.slots, plain.spaces[1].padding_key) = (vec![0, 1, 2, 0, 3], Some(1));
    let mut clicks = TableConfig::ctr([4, 1], ctr(CtrOptimizer::Adagrad));
    (clicks.slots, clicks.precision) = (vec![0, 1, 0, 0], Precision::F16);
    for config in [plain, clicks] {
        assert_unsharded_bits(stream, &config, 90, &clusters(stream));
    }
}

fn a_large_batch_behind_slow_work_gives_the_unsharded_bits(stream: &Stream) {
    let (config, rng) = (TableConfig::plain([16; 2], Optimizer::adam(), 0.1), &mut Rng::new(1));
    let batches = [9000, 40_000, 20_000].map(|most| Batch::new(rng, &config, most));
    macro_rules! train {
        ($table:expr) => {{
            let mut table = $table.unwrap();
            for batch in &batches {
                let mut rows = Buffer::<f32>::zeroed(stream, batch.elements).unwrap();
                delay(stream);
                let keys = Buffer::from_slice(stream, &batch.keys).unwrap();
                let pulled = table.pull(stream, Keys::new(&keys, &batch.lengths), &mut rows);
                delay(stream);
                table.push(stream, pulled.unwrap(), &rows).unwrap();
            }
            table.digest(stream).unwrap()
        }};
    }
    let expected = train!(Table::new(stream, config.clone()));
    for cluster in clusters(stream) {
        assert_eq!(train!(ShardedTable::new(&cluster, config.clone())), expected, "{cluster:?}");
    }
}

fn callers_are_summed_in_their_order(stream: &Stream) {
    let (cluster, rng) = (placed(stream, &[0, 1, 5]), &mut Rng::new(2));
    let mut config = TableConfig::ctr([4, 2], ctr(CtrOptimizer::Adam));
    config.slots = vec![0, 1, 0];
    let mut table = ShardedTable::new(&cluster, config.clone()).unwrap();
    let mut whole = Table::new(stream, config.clone()).unwrap();
    for _ in 0..3 {
        let batches = [40, 0, 70].map(|most| Batch::new(rng, &config, most));
        let gradients = batches.each_ref().map(|batch| batch.exact_gradients(rng));
        let (mut pushes, mut together) = (Vec::new(), Push::new().batch_size(4));
        for ((caller, batch), gradients) in cluster.callers().iter().zip(&batches).zip(&gradients) {
            let pulled = table.pull(caller, batch.keys(), &mut gradients.clone()).unwrap();
            pushes.push((caller, Push::new().pulled(pulled, gradients).batch_size(4)));
            together = together.keys(batch.keys(), gradients);
        }
        table.apply_all(pushes.into_iter().rev()).unwrap();
        whole.apply(stream, together).unwrap();
        assert_eq!(table.digest(stream).unwrap(), whole.digest(stream).unwrap());
    }

    // Only the first two cancel before they swallow the third.
    let mut table =
        ShardedTable::new(&cluster, TableConfig::plain([1], Optimizer::Sgd, 1.0)).unwrap();
    table.assign(stream, Keys::even(&[7]), &[0.0]).unwrap();
    let pushes = [&[1e30], &[-1e30], &[1.0]].map(|g| Push::new().keys(Keys::even(&[7]), g));
    table.apply_all(cluster.callers().iter().zip(pushes).rev()).unwrap();
    let mut row = [0.0_f32];
    table.lookup(stream, Keys::even(&[7]), &mut row).unwrap();
    assert_eq!(row, [-1.0]);
}

fn faults_name_the_callers_position(stream: &Stream) {
    let config = TableConfig::plain([1], Optimizer::Sgd, 1.0);
    let mut table = ShardedTable::new(&direct(stream, 3), config).unwrap();
    let (keys, mut rows) = (Keys::even(&[4, 5, 6, 5]), [0.0_f32; 4]);
    table.assign(stream, keys, &rows).unwrap();
    table.apply(stream, Push::new().keys(keys, &[1.0, 1.0, f32::NAN, 1.0])).unwrap();
    assert_fault(table.check(stream), FaultKind::NonFinite, 1, 2);
    table.apply(stream, Push::new().keys(keys, &[1.0; 4]).merge(Merge::AlreadyMerged)).unwrap();
    assert_fault(table.lookup(stream, keys, &mut rows), FaultKind::DuplicateKey, 1, 3);
    assert_eq!(rows, [-2.0, -3.0, -1.0, -3.0]);

    // The second bag does not end with the slot, so its keys get no gradient.
    let offsets = Buffer::from_slice(stream, &[0_u32, 1, 3]).unwrap();
    let pulled = table.pull_pooled(stream, keys, Bags::sum(&offsets), &mut [0.0_f32; 2]).unwrap();
    table.apply(stream, Push::new().pulled(pulled, &[1.0; 2]).merge(Merge::Atomic)).unwrap();
    assert_fault(table.lookup(stream, keys, &mut rows), FaultKind::BadOffset, 1, 1);
    assert_eq!(rows, [-3.0, -3.0, -1.0, -3.0]);
}

fn empty_calls_and_idle_shards_count_steps(stream: &Stream) {
    let config = TableConfig::plain([2, 3], Optimizer::adam(), 0.1);
    let mut table = ShardedTable::new(&direct(stream, 2), config).unwrap();
    let (none, mut rows) = (Keys::even(&[]), [0.0_f32; 0]);
    let pulled = table.pull(stream, none, &mut rows).unwrap();
    table.push(stream, pulled, &rows).unwrap();
    table.lookup(stream, none, &mut rows).unwrap();
    table.assign(stream, none, &rows).unwrap();
    table.erase(stream, none).unwrap();
    table.apply(stream, Push::new()).unwrap();
    table.apply(stream, Push::new().keys(Keys::new(&[9], &[1, 0]), &[1.0; 2])).unwrap();
    assert_eq!(table.len(stream).unwrap(), 1);
    assert!(table.shards().all(|(stream, shard)| shard.stats(stream).unwrap().steps == 3));
}

fn bad_calls_change_nothing(stream: &Stream) {
    let (cluster, config) = (direct(stream, 2), TableConfig::plain([2], Optimizer::Sgd, 1.0));
    let (mut table, callers) = (ShardedTable::new(&cluster, config).unwrap(), cluster.callers());
    let (keys, mut rows) = (Keys::even(&[1, 2]), [0.0_f32; 4]);
    let pulled = table.pull(&callers[0], keys, &mut rows).unwrap();
    let before = table.digest(stream).unwrap();
    let push = |size| Push::new().keys(Keys::even(&[3]), &[1.0; 2]).batch_size(size);
    for (result, what) in [
        (table.push(&callers[1], pulled, &[1.0; 4]), "pull"),
        (table.apply_all([(&callers[0], push(1)), (&callers[0], push(1))]), "step"),
        (table.apply_all([(&callers[0], push(1)), (&callers[1], push(2))]), "batch size"),
    ] {
        assert!(matches!(result, Err(Error::Invalid { what: found, .. }) if found == what));
    }
    let short = table.pull(stream, Keys::even(&[3]), &mut rows).map(drop);
    for result in [short, table.assign(stream, Keys::even(&[3]), &rows)] {
        assert!(matches!(result, Err(Error::Length { expected: 2, found: 4, .. })));
    }
    assert_eq!(table.digest(stream).unwrap(), before);
}

fn a_minimum_count_and_a_memory_limit_hold_on_each_shard(stream: &Stream) {
    let mut config = TableConfig::plain([1], Optimizer::Sgd, 1.0);
    (config.min_count, config.memory_limit) = (3, Some(10 * (4 + 44)));
    let mut table = ShardedTable::new(&direct(stream, 3), config).unwrap();
    let (keys, mut rows) = (Vec::from_iter((0..200).map(|at| at % 100)), [0.0_f32; 200]);
    drop(table.pull(stream, Keys::even(&keys), &mut rows).unwrap());
    assert_eq!(table.len(stream).unwrap(), 0);
    drop(table.pull(stream, Keys::even(&keys), &mut rows).unwrap());
    let Err(Error::Faults(faults)) = table.check(stream) else { panic!("no key was refused") };
    assert_eq!((faults.len(), faults[0].kind, faults[0].count), (1, FaultKind::NoRoom, 70));
    assert_eq!(table.len(stream).unwrap(), 30);
    assert_eq!(rows.iter().filter(|&&value| value != 0.0).count(), 60);
}

fn a_checkpoint_of_two_shards_continues_on_three(stream: &Stream) {
    let (config, rng) = (TableConfig::plain([4, 7], Optimizer::adam(), 0.1), &mut Rng::new(3));
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::open(&folder).unwrap();
    let mut whole = Table::new(stream, config.clone()).unwrap();
    let mut table = ShardedTable::new(&direct(stream, 2), config.clone()).unwrap();
    for step in 1..=5 {
        let batch = Batch::new(rng, &config, 200);
        let gradients = rng.floats(batch.elements);
        whole.apply(stream, Push::new().keys(batch.keys(), &gradients)).unwrap();
        table.apply(stream, Push::new().keys(batch.keys(), &gradients)).unwrap();
        table.save(stream, Some(&mut writer), Save::Increment).unwrap();
        if step == 3 {
            let checkpoint = Checkpoint::open(&folder).unwrap();
            table = ShardedTable::load(&direct(stream, 3), &checkpoint).unwrap();
        }
    }
    let loaded = Checkpoint::open(&folder).unwrap().load_table(stream).unwrap();
    assert_eq!(table.digest(stream).unwrap(), whole.digest(stream).unwrap());
    assert_eq!(loaded.digest(stream).unwrap(), whole.digest(stream).unwrap());
}

fn the_cpu_and_a_gpu_share_a_table(stream: &Stream) {
    let cluster = Cluster::new(&[stream.device().clone(), Device::cpu()]).unwrap();
    assert_eq!(cluster.path(0, 1), Some(Path::Staged));
    let mut table =
        ShardedTable::new(&cluster, TableConfig::plain([1], Optimizer::Sgd, 1.0)).unwrap();
    let (keys, mut rows) = (Vec::from_iter(0..5000), vec![0.0_f32; 5000]);
    let numbers = Vec::from_iter(keys.iter().map(|&key| key as f32));
    table.assign(stream, Keys::even(&keys), &rows).unwrap();
    let push = |caller| (caller, Push::new().keys(Keys::even(&keys), &numbers));
    table.apply_all(cluster.callers().iter().map(push)).unwrap();
    for caller in cluster.callers() {
        table.lookup(caller, Keys::even(&keys), &mut rows).unwrap();
        assert!(rows.iter().zip(&numbers).all(|(row, number)| *row == -2.0 * number));
    }
}

/// A worker that waits for its kernel must not start another task, which would want its locks.
#[test]
fn rayon_workers_share_a_cluster() {
    let work = || {
        let (stream, keys) = (&Device::cpu().stream().unwrap(), Vec::from_iter(0..20_000));
        let (cluster, config) = (direct(stream, 3), TableConfig::plain([1], Optimizer::Sgd, 1.0));
        let numbers = Vec::from_iter(keys.iter().map(|&key| key as f32));
        let mut shared = ShardedTable::new(&cluster, config.clone()).unwrap();
        shared.assign(stream, Keys::even(&keys), &numbers).unwrap();
        let task = |task: usize| {
            let mut rows = vec![0.0_f32; keys.len()];
            shared.lookup(stream, Keys::even(&keys), &mut rows).unwrap();
            assert!(rows == numbers);
            if task == 0 {
                let push = |caller| (caller, Push::new().keys(Keys::even(&keys), &numbers));
                let mut own = ShardedTable::new(&cluster, config.clone()).unwrap();
                own.apply_all(cluster.callers().iter().map(push)).unwrap();
            }
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
        (0..30).for_each(|_| pool.install(|| (0..8).into_par_iter().for_each(task)));

        // A thread outside the pool must not need a worker, since all may be waiting for it.
        std::thread::scope(|scope| {
            scope.spawn(|| (0..20).for_each(task));
            (0..20.max(rayon::current_num_threads())).into_par_iter().for_each(task);
        });
    };
    let (done, finished) = mpsc::channel();
    std::thread::spawn(move || {
        work();
        done.send(())
    });
    finished.recv_timeout(Duration::from_secs(300)).expect("a deadlock or a panic");
}
