//! Tables of every kind, and seeded training for them.

use warpstore::Stream;
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{
    Accessor, Ctr, CtrOptimizer, Keys, Optimizer, Precision, Push, Store, Table, TableConfig,
    TableOf, Trainable,
};

use crate::support::Rng;

/// Both accessors, each optimizer and each precision, with mixed dims and a shared key space.
pub fn configs() -> Vec<TableConfig> {
    use CtrOptimizer::{Adagrad, AdagradV2, Adam, CoordinateAdagrad, SharedAdam};
    const DIMS: [usize; 4] = [3, 0, 8, 3];
    let plain =
        [Optimizer::adam(), Optimizer::Sgd, Optimizer::adagrad(), Optimizer::rowwise_adagrad()];
    let plain = plain.map(|optimizer| TableConfig::plain(DIMS, optimizer, 0.1));
    let ctr = [Adagrad, Adam, CoordinateAdagrad, AdagradV2, SharedAdam].map(|optimizer| {
        let mut ctr = Ctr::new(optimizer);
        (ctr.vector_threshold, ctr.initial_range) = (1.0, 0.01);
        TableConfig::ctr(DIMS, ctr)
    });
    let mut configs: Vec<_> = plain.into_iter().chain(ctr).collect();
    for (index, config) in configs.iter_mut().enumerate() {
        (config.seed, config.slots) = (index as u64, vec![0, 1, 2, 3, 2]);
        config.precision = [Precision::F32, Precision::Bf16, Precision::F16][index % 3];
        config.track_usage = index == 2;
    }
    configs
}

/// Keys and gradients for one step, with equally many keys in each slot.
pub struct Step {
    pub keys: Vec<u64>,
    pub lengths: Vec<usize>,
    pub gradients: Vec<f32>,
}

impl Step {
    /// `each` keys below `span` for each slot.
    pub fn random(config: &TableConfig, seed: u64, each: usize, span: usize) -> Self {
        let (mut rng, slots) = (Rng::new(seed), config.slots.len());
        let keys = (0..slots * each).map(|_| rng.below(span) as u64).collect();
        let mut gradients = Vec::new();
        for slot in (0..slots).flat_map(|slot| std::iter::repeat_n(slot, each)) {
            let mut row = rng.floats(config.width(slot));
            if matches!(config.accessor, Accessor::Ctr(_)) {
                (row[0], row[1]) = (1.0, f32::from(row[1] > 0.0));
            }
            gradients.extend(row);
        }
        Self { keys, lengths: vec![each; slots], gradients }
    }

    /// Pulls and pushes, and returns the bits that were pulled.
    pub fn run(&self, stream: &Stream, table: &mut TableOf<impl Trainable + ?Sized>) -> Vec<u32> {
        let mut rows = vec![f32::NAN; self.gradients.len()];
        let pulled = table.pull(stream, Keys::new(&self.keys, &self.lengths), &mut rows).unwrap();
        table.apply(stream, Push::new().pulled(pulled, &self.gradients).batch_size(2)).unwrap();
        rows.into_iter().map(f32::to_bits).collect()
    }

    /// The positions whose key `keep` accepts.
    pub fn filter(&self, config: &TableConfig, keep: impl Fn(u64) -> bool) -> Self {
        let mut part = Self { keys: vec![], lengths: vec![], gradients: vec![] };
        let (mut keys, mut gradients) = (self.keys.iter(), &self.gradients[..]);
        for (slot, &len) in self.lengths.iter().enumerate() {
            let before = part.keys.len();
            for &key in keys.by_ref().take(len) {
                let row = gradients.split_off(..config.width(slot)).unwrap();
                if keep(key) {
                    part.keys.push(key);
                    part.gradients.extend(row);
                }
            }
            part.lengths.push(part.keys.len() - before);
        }
        part
    }
}

/// Runs the small random steps with these seeds.
pub fn train(
    stream: &Stream,
    table: &mut TableOf<impl Trainable + ?Sized>,
    seeds: std::ops::Range<u64>,
) {
    seeds.for_each(|seed| _ = Step::random(table.config(), seed, 12, 40).run(stream, table));
}

pub fn trained(stream: &Stream, config: &TableConfig, steps: u64) -> Table {
    let mut table = Table::new(stream, config.clone()).unwrap();
    train(stream, &mut table, 0..steps);
    table
}

/// Pushes `(key, shows, clicks)` to a `ctr` table of one slot.
pub fn show(
    stream: &Stream,
    table: &mut TableOf<impl Trainable + ?Sized>,
    events: &[(u64, f32, f32)],
) {
    let (keys, width): (Vec<_>, _) =
        (events.iter().map(|e| e.0).collect(), table.config().width(0));
    let row = |&(_, shows, clicks): &(u64, f32, f32)| {
        [shows, clicks].into_iter().chain(std::iter::repeat_n(0.5, width - 2))
    };
    let gradients: Vec<_> = events.iter().flat_map(row).collect();
    table.apply(stream, Push::new().keys(Keys::even(&keys), &gradients).batch_size(1)).unwrap();
}

/// The keys of key space 0, ascending.
pub fn keys_of(stream: &Stream, table: &TableOf<impl Store + ?Sized>) -> Vec<u64> {
    table.export(stream).unwrap().swap_remove(0).keys
}

/// Asserts that `result` is an error whose message has `cause`.
#[track_caller]
pub fn assert_error<T, E: std::fmt::Display>(result: Result<T, E>, cause: &str) {
    let Err(error) = result else { panic!("expected an error with `{cause}`") };
    assert!(error.to_string().contains(cause), "expected `{cause}` in: {error}");
}

/// Runs `test` on an empty table with each kind of store: a single one, a lone shard, and three
/// shards of which one is behind a relay.
pub fn on_each_store(
    stream: &Stream,
    config: &TableConfig,
    test: impl Fn(&mut TableOf<dyn Trainable>),
) {
    test(&mut Table::new(stream, config.clone()).unwrap());
    for places in [&[0][..], &[0, 1, 5]] {
        test(
            &mut ShardedTable::new(&crate::cluster::placed(stream, places), config.clone())
                .unwrap(),
        );
    }
}
