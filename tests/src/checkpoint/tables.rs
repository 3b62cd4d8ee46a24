//! What each kind of save keeps.

use warpstore::checkpoint::{Checkpoint, LayerKind, Save, Writer};
use warpstore::embedding::{Ctr, Keys, Optimizer, Serving, Table, TableConfig};
use warpstore::{Device, Stream};

use super::{files, load};
use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::{Step, assert_error, configs, keys_of, show, train, trained};

on_each_device!(
    every_kind_of_table_resumes_bit_for_bit,
    extreme_keys_and_empty_tables_survive,
    an_increment_holds_only_what_changed,
    base_and_delta_follow_the_scores,
    waiting_keys_keep_their_counts,
);
on_cpu_and_gpu!(two_shards_load_on_three, increments_equal_the_table, a_large_table_spans_parts,);

fn every_kind_of_table_resumes_bit_for_bit(stream: &Stream) {
    let (scratch, cpu) = (Scratch::new(), Device::cpu().stream().unwrap());
    let mut writer = Writer::open(scratch.path("model")).unwrap();
    for config in configs() {
        let mut table = trained(stream, &config, 2);
        table.set_space_learning_rate(stream, 2, 0.123).unwrap();
        writer.save(stream, &table).unwrap();
        assert_eq!(files(scratch.path("model"), ".safetensors").len(), 1);
        let on_cpu = load(&cpu, scratch.path("model"));
        assert_eq!(on_cpu.export(&cpu).unwrap(), table.export(stream).unwrap());
        writer.save(&cpu, &on_cpu).unwrap();

        let mut loaded = load(stream, scratch.path("model"));
        assert_eq!(loaded.config(), table.config());
        train(stream, &mut table, 2..3);
        train(stream, &mut loaded, 2..3);
        assert_eq!(loaded.digest(stream).unwrap(), table.digest(stream).unwrap(), "{config:?}");
    }
}

fn extreme_keys_and_empty_tables_survive(stream: &Stream) {
    let (scratch, max) = (Scratch::new(), u64::MAX);
    let mut table = Table::new(stream, TableConfig::plain([1], Optimizer::Sgd, 1.0)).unwrap();
    let mut writer = Writer::open(scratch.path("a/b")).unwrap();
    writer.save(stream, &table).unwrap();
    assert!(load(stream, scratch.path("a/b")).is_empty(stream).unwrap());

    let keys = [0, 1, 1 << 63, max - 3, max - 2, max - 1, max];
    let values = [-0.0, f32::MIN_POSITIVE, f32::MIN, 1e-45, f32::MAX, 0.1, -1e-40];
    table.assign(stream, Keys::even(&keys), &values).unwrap();
    writer.save_as(stream, &mut table, Save::Increment).unwrap();
    let rows = load(stream, scratch.path("a/b")).export(stream).unwrap().swap_remove(0);
    assert_eq!(rows.keys, keys);
    assert!(rows.values.into_iter().map(f32::to_bits).eq(values.map(f32::to_bits)));
}

fn two_shards_load_on_three(stream: &Stream) {
    let (scratch, config) = (Scratch::new(), &configs()[0]);
    let run = |shards: &mut [Table], seeds: std::ops::Range<u64>| {
        let count = shards.len() as u64;
        for step in seeds.map(|seed| Step::random(config, seed, 12, 40)) {
            for (index, shard) in (0..).zip(&mut *shards) {
                step.filter(config, |key| key % count == index).run(stream, shard);
            }
        }
    };
    let mut writer = Writer::open(scratch.path("model")).unwrap();
    let mut save = |shards: &mut [Table], save| {
        writer.save_shards(&mut Vec::from_iter(shards.iter_mut().map(|t| (stream, t))), save)
    };
    let mut two = [(); 2].map(|()| Table::new(stream, config.clone()).unwrap());
    run(&mut two, 0..3);
    save(&mut two, Save::Full).unwrap();
    let streams = [(); 3].map(|()| stream.clone());
    let saved = Checkpoint::open(scratch.path("model")).unwrap();
    let mut three = saved.load_shards(&streams, |_, key| (key % 3) as usize).unwrap();
    run(&mut three, 3..5);
    assert_eq!(save(&mut three, Save::Increment).unwrap().kind, LayerKind::Increment);
    let straight = trained(stream, config, 5).export(stream).unwrap();
    assert_eq!(load(stream, scratch.path("model")).export(stream).unwrap(), straight);

    train(stream, &mut three[1], 5..6);
    assert_error(save(&mut three, Save::Full), "number of pushes");
}

fn an_increment_holds_only_what_changed(stream: &Stream) {
    let scratch = Scratch::new();
    let mut table = Table::new(stream, TableConfig::plain([1], Optimizer::Sgd, 1.0)).unwrap();
    let save = |table: &mut Table| {
        let mut writer = Writer::open(scratch.path("model")).unwrap();
        let info = writer.save_as(stream, table, Save::Increment).unwrap();
        let loaded = load(stream, scratch.path("model"));
        assert_eq!(loaded.export(stream).unwrap(), table.export(stream).unwrap());
        (info.kind, info.rows, info.files)
    };
    table.assign(stream, Keys::even(&[1, 2, 3]), &[1.0, 2.0, 3.0]).unwrap();
    assert_eq!(save(&mut table), (LayerKind::Full, 3, 1));
    assert_eq!(save(&mut table), (LayerKind::Increment, 0, 0));
    table.assign(stream, Keys::even(&[1, 2]), &[1.0, 5.0]).unwrap();
    table.erase(stream, Keys::even(&[3])).unwrap();
    assert_eq!(save(&mut table), (LayerKind::Increment, 1, 2));
    assert_eq!(save(&mut table), (LayerKind::Increment, 0, 0));
    // Both rows return to what the first layer has.
    table.assign(stream, Keys::even(&[2, 3]), &[2.0, 3.0]).unwrap();
    assert_eq!(save(&mut table), (LayerKind::Increment, 2, 1));
    let mut other = Table::new(stream, TableConfig::plain([2], Optimizer::Sgd, 1.0)).unwrap();
    assert_eq!(save(&mut other), (LayerKind::Full, 0, 0));
}

fn increments_equal_the_table(stream: &Stream) {
    for (seed, mut config) in (0..).zip(configs()) {
        let (scratch, mut rng) = (Scratch::new(), Rng::new(seed));
        config.min_count = 1 + seed as u32 % 2;
        let mut table = Table::new(stream, config.clone()).unwrap();
        let mut writer = Writer::open(scratch.path("model")).unwrap();
        for _ in 0..6 {
            for _ in 0..rng.below(4) {
                let step = Step::random(&config, rng.next(), 1 + rng.below(20), 30);
                match rng.below(3) {
                    0 => table.erase(stream, Keys::even(&step.keys)).unwrap(),
                    _ => _ = step.run(stream, &mut table),
                }
            }
            writer.save_as(stream, &mut table, Save::Increment).unwrap();
            let loaded = load(stream, scratch.path("model"));
            assert_eq!(loaded.export(stream).unwrap(), table.export(stream).unwrap());
            assert_eq!(loaded.waiting_keys(stream).unwrap(), table.waiting_keys(stream).unwrap());
        }
    }
}

fn a_large_table_spans_parts(stream: &Stream) {
    // More index slots than one sweep takes, and more rows than one part does.
    let (scratch, keys) = (Scratch::new(), Vec::from_iter(0..1_800_000));
    let mut table = Table::new(stream, TableConfig::plain([2], Optimizer::Sgd, 0.1)).unwrap();
    let values = Rng::new(1).floats(2 * keys.len());
    table.assign(stream, Keys::even(&keys), &values).unwrap();
    let mut writer = Writer::open(scratch.path("model")).unwrap();
    assert!(writer.save(stream, &table).unwrap().files > 1);
    table.erase(stream, Keys::even(&keys[..1000])).unwrap();
    table.assign(stream, Keys::even(&keys[5000..6000]), &[9.0; 2000]).unwrap();
    assert_eq!(writer.save_as(stream, &mut table, Save::Increment).unwrap().rows, 1000);
    let loaded = load(stream, scratch.path("model"));
    assert_eq!(loaded.digest(stream).unwrap(), table.digest(stream).unwrap());
}

fn base_and_delta_follow_the_scores(stream: &Stream) {
    let (scratch, rules) = (Scratch::new(), Serving { max_unseen_days: 1, ..Serving::default() });
    let mut table = Table::new(stream, TableConfig::ctr([0], Ctr::default())).unwrap();
    let delta_scores = |table: &Table| -> Vec<f32> {
        table.export(stream).unwrap()[0].state.iter().step_by(3).copied().collect()
    };
    let mut days = Writer::open(scratch.path("days")).unwrap();
    show(stream, &mut table, &[(4, 5.0, 5.0)]);
    for _ in 0..2 {
        days.save_as(stream, &mut table, Save::EndOfDay).unwrap();
    }
    assert_eq!(table.export(stream).unwrap()[0].tags[1], 2);
    assert_eq!(load(stream, scratch.path("days")).export(stream).unwrap()[0].tags[1], 1);

    // Key 1 scores too low, and key 4 has been away too long.
    show(stream, &mut table, &[(1, 1.0, 1.0), (2, 2.0, 2.0), (3, 3.0, 3.0)]);
    assert_error(days.save_as(stream, &mut table, Save::Base(rules)), "holds a full checkpoint");
    assert_eq!(delta_scores(&table), [1.0, 2.0, 3.0, 5.0]);
    let mut serving = Writer::open(scratch.path("serving")).unwrap();
    serving.save_as(stream, &mut table, Save::Base(rules)).unwrap();
    let mut server = load(stream, scratch.path("serving"));
    assert_eq!((keys_of(stream, &server), delta_scores(&server)), (vec![2, 3], vec![0.0; 2]));
    assert_eq!(delta_scores(&table), [1.0, 0.0, 0.0, 5.0]);

    // Key 2 gains too little for a delta.
    show(stream, &mut table, &[(1, 1.0, 1.0), (2, 1.0, 0.0), (3, 1.0, 1.0)]);
    assert_eq!(serving.save_as(stream, &mut table, Save::Delta(rules)).unwrap().rows, 2);
    assert_eq!(delta_scores(&table), [0.0, 0.1, 0.0, 5.0]);
    let saved = Checkpoint::open(scratch.path("serving")).unwrap();
    assert!(saved.is_for_serving());
    saved.merge_into(stream, &mut server).unwrap();
    assert_eq!(keys_of(stream, &server), [1, 2, 3]);
    assert_eq!(delta_scores(&server), [2.0, 0.0, 1.0]);

    let mut plain = trained(stream, &configs()[0], 1);
    assert_error(saved.merge_into(stream, &mut plain), "rows differ");
    assert_error(serving.save_as(stream, &mut plain, Save::Delta(rules)), "the accessor was ctr");
    assert_error(days.save_as(stream, &mut plain, Save::EndOfDay), "only `ctr`");
    assert_eq!(keys_of(stream, &load(stream, scratch.path("days"))), [4]);
}

fn waiting_keys_keep_their_counts(stream: &Stream) {
    let (scratch, mut config) = (Scratch::new(), configs().swap_remove(4));
    config.min_count = 3;
    let mut table = trained(stream, &config, 2);
    assert!(table.waiting_keys(stream).unwrap() > 0);
    Writer::open(scratch.path("model")).unwrap().save(stream, &table).unwrap();
    let mut loaded = load(stream, scratch.path("model"));
    train(stream, &mut table, 2..4);
    train(stream, &mut loaded, 2..4);
    assert!(table.len(stream).unwrap() > 0);
    assert_eq!(loaded.export(stream).unwrap(), table.export(stream).unwrap());
}
