//! A cached table gives the bits of a resident one, whatever is done to it.

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{
    Bags, Distinct, Eviction, Keys, Optimizer, Pulled, Push, Table, TableConfig, TableOf, Trainable,
};
use warpstore::{Buffer, Stream};

use super::cached;
use crate::cluster::placed;
use crate::support::Rng;
use crate::tables::{Step, configs, train};

on_each_device!(
    any_calls_give_the_bits_of_a_resident_table,
    shards_give_them_too,
    large_batches_move_beside_a_push,
    bad_bags_fare_as_in_a_resident_table,
    a_checkpoint_moves_between_both_kinds,
);

type AnyTable = TableOf<dyn Trainable>;

/// Makes seeded calls of every kind, and returns all that the table answers.
fn transcript(stream: &Stream, table: &mut AnyTable, seed: u64, calls: usize) -> Vec<String> {
    let (config, mut rng) = (table.config().clone(), Rng::new(seed));
    let (mut said, mut pending) = (Vec::new(), Vec::<(Pulled, Vec<f32>)>::new());
    let mut next = Step::random(&config, seed, 6, 150);
    for call in 0..calls as u64 {
        let each = 2 * (1 + rng.below(12));
        let step =
            std::mem::replace(&mut next, Step::random(&config, seed << 32 | call, each, 150));
        let (keys, slots) = (Keys::new(&step.keys, &step.lengths), step.lengths.len());
        let mut rows = vec![0.0_f32; step.gradients.len()];
        let pairs = vec![2; step.keys.len() / 2];
        let (bags, pooled_len) = (Bags::from_lengths(&pairs), rows.len() / 2);
        let pulled = match rng.below(12) {
            0..3 => Some(table.pull(stream, keys, &mut rows).unwrap()),
            3..5 => Some(table.pull_pooled(stream, keys, bags, &mut rows[..pooled_len]).unwrap()),
            5 => {
                let (mut restore, mut counts) = (vec![0; step.keys.len()], vec![0; slots]);
                let output = Distinct::new(&mut rows, &mut restore, &mut counts);
                Some(table.pull_distinct(stream, keys, output).unwrap())
            }
            6 => said_of(&mut said, table.lookup(stream, keys, &mut rows)),
            7 => {
                said_of(&mut said, table.lookup_pooled(stream, keys, bags, &mut rows[..pooled_len]))
            }
            8 => said_of(&mut said, table.assign(stream, keys, &step.gradients)),
            9 => said_of(&mut said, table.erase(stream, keys)),
            10 if config.track_usage => {
                said_of(&mut said, table.evict(stream, Eviction::LeastRecent, 90))
            }
            _ => {
                let push = pending.pop().into_iter().collect::<Vec<_>>();
                let (handles, gradients): (Vec<_>, Vec<_>) = push.into_iter().unzip();
                let parts = handles.into_iter().zip(&gradients);
                let push = parts.fold(Push::new(), |push, (pulled, own)| push.pulled(pulled, own));
                said_of(
                    &mut said,
                    table.apply(stream, push.keys(keys, &step.gradients).batch_size(2)),
                )
            }
        };
        said.push(format!("{rows:?}"));
        pending.extend(pulled.map(|pulled| {
            let gradients =
                step.gradients[..pulled.gradient_len()].iter().map(|g| g.abs()).collect();
            (pulled, gradients)
        }));
        if rng.below(3) > 0 {
            table.prefetch(stream, Keys::new(&next.keys, &next.lengths)).unwrap();
        }
        while !pending.is_empty() && rng.below(4) > 0 {
            let (pulled, gradients) = pending.swap_remove(rng.below(pending.len()));
            table.apply(stream, Push::new().pulled(pulled, &gradients).batch_size(2)).unwrap();
        }
    }
    said_of(&mut said, table.check(stream));
    said_of(&mut said, table.export(stream));
    said_of(&mut said, table.waiting_keys(stream));
    said
}

fn said_of(said: &mut Vec<String>, answer: impl std::fmt::Debug) -> Option<Pulled> {
    said.push(format!("{answer:?}"));
    None
}

/// Every kind of row, some with a minimum count and some with a limit that dims compete for.
fn varied_configs() -> Vec<TableConfig> {
    let mut configs = configs();
    for (index, config) in configs.iter_mut().enumerate() {
        config.min_count = 1 + u32::from(index % 4 == 1);
        config.memory_limit = (index % 3 == 0).then_some(14_000);
        config.spaces[3].frozen = index == 4;
    }
    for (index, eviction) in [(0, Eviction::LeastRecent), (3, Eviction::LeastFrequent)] {
        let mut config = configs[index].clone();
        (config.eviction, config.memory_limit) = (Some(eviction), Some(30_000));
        configs.push(config);
    }
    configs
}

fn any_calls_give_the_bits_of_a_resident_table(stream: &Stream) {
    for (seed, config) in varied_configs().into_iter().enumerate() {
        let run = |config| {
            let mut table = Table::new(stream, config).unwrap();
            (transcript(stream, &mut table, seed as u64, 60), table.stats(stream).unwrap())
        };
        let (expected, _) = run(config.clone());
        // Less than a batch, a part of the table, and all of it.
        for bytes in [6_000, 24_000, 400_000] {
            let (found, stats) = run(cached(&config, bytes));
            assert!(found == expected, "{bytes} bytes for {config:?}");
            assert!(stats.rows_fetched > 0);
        }
    }
}

fn shards_give_them_too(stream: &Stream) {
    for (seed, config) in varied_configs().into_iter().enumerate().step_by(2) {
        for places in [&[0][..], &[0, 1, 5]] {
            let run = |config| {
                let mut table = ShardedTable::new(&placed(stream, places), config).unwrap();
                transcript(stream, &mut table, seed as u64, 30)
            };
            assert!(run(cached(&config, 8_000)) == run(config.clone()), "{config:?}");
        }
    }
}

/// These are sorted by address. Nothing waits for the device, so a missing order would show.
fn large_batches_move_beside_a_push(stream: &Stream) {
    let config = TableConfig::plain([16, 6], Optimizer::adagrad(), 0.1);
    let steps = Vec::from_iter((0..8).map(|seed| Step::random(&config, seed, 1500, 6000)));
    let keys =
        Vec::from_iter(steps.iter().map(|step| Buffer::from_slice(stream, &step.keys).unwrap()));
    let run = |config| {
        let mut table = Table::new(stream, config).unwrap();
        table.reserve(stream, &[20_000; 2]).unwrap();
        let mut rows = Buffer::<f32>::zeroed(stream, steps[0].gradients.len()).unwrap();
        for (now, next) in keys.iter().zip(keys.iter().cycle().skip(1)) {
            let pulled = table.pull(stream, Keys::even(now), &mut rows).unwrap();
            table.prefetch(stream, Keys::even(next)).unwrap();
            table.push(stream, pulled, &rows).unwrap();
        }
        (rows.to_vec(stream).unwrap(), table.digest(stream).unwrap())
    };
    let expected = run(config.clone());
    for bytes in [200_000, 700_000] {
        assert!(run(cached(&config, bytes)) == expected, "{bytes} bytes");
    }
}

fn bad_bags_fare_as_in_a_resident_table(stream: &Stream) {
    let config = TableConfig::plain([4, 2], Optimizer::Sgd, 0.5);
    let keys = Buffer::from_slice(stream, &[1, 2, 3, 4, 5, 6, 7, 8, 9]).unwrap();
    let run = |config| {
        let mut table = Table::new(stream, config).unwrap();
        let mut said = Vec::new();
        for offsets in [[0, 3, 2, 6, 8], [0, 1, 4, 6, 7], [0, 5, 4, 4, 9], [1, 2, 4, 12, 8]] {
            let (offsets, mut rows) =
                (Buffer::from_slice(stream, &offsets).unwrap(), [0.0_f32; 12]);
            let pulled =
                table.pull_pooled(stream, Keys::in_bags(&keys), Bags::mean(&offsets), &mut rows);
            table.push(stream, pulled.unwrap(), &[1.0; 12]).unwrap();
            said.push(format!("{rows:?} {:?} {:?}", table.check(stream), table.export(stream)));
        }
        said
    };
    assert_eq!(run(cached(&config, 4_000)), run(config));
}

fn a_checkpoint_moves_between_both_kinds(stream: &Stream) {
    let (config, folder) = (configs().swap_remove(0), tempfile::tempdir().unwrap());
    let mut resident = Table::new(stream, config.clone()).unwrap();
    let mut table = Table::new(stream, cached(&config, 12_000)).unwrap();
    let mut writer = Writer::open(&folder).unwrap();
    for seeds in [0..3, 3..5] {
        train(stream, &mut resident, seeds.clone());
        train(stream, &mut table, seeds);
        writer.save_as(stream, &mut table, Save::Increment).unwrap();
    }
    let saved = Checkpoint::open(&folder).unwrap();
    let mut loaded =
        [saved.load_table(stream), saved.load_table_as(stream, cached(&config, 9_000))]
            .map(Result::unwrap);
    assert_eq!(loaded.each_ref().map(|table| table.config().device_memory), [None, Some(9_000)]);
    train(stream, &mut resident, 5..8);
    for table in &mut loaded {
        train(stream, table, 5..8);
        assert_eq!(table.digest(stream).unwrap(), resident.digest(stream).unwrap());
    }
}
