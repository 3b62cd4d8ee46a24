//! Shrinks, eviction and admission after a minimum count.

use std::collections::BTreeMap;

use warpstore::Stream;
use warpstore::checkpoint::{Save, Writer};
use warpstore::embedding::{
    Ctr, Eviction, Initializer, Keys, Optimizer, Push, Shrink, Table, TableConfig,
};

use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::{Step, assert_error, keys_of, show};

on_each_device!(
    a_shrink_decays_and_then_judges,
    eviction_follows_a_plain_model,
    an_evicted_keys_gradient_reaches_no_other,
    admission_follows_a_plain_model,
    ageing_refuses_what_it_cannot_do,
);
on_cpu_and_gpu!(a_key_pushed_daily_survives, freed_rows_are_reused);

/// SGD at rate 1 from 1, so that a row is one minus its gradients' sum.
fn counting(dims: &[usize]) -> TableConfig {
    let mut config = TableConfig::plain(dims.iter().copied(), Optimizer::Sgd, 1.0);
    config.spaces.iter_mut().for_each(|space| space.initializer = Some(Initializer::Constant(1.0)));
    config.track_usage = true;
    config
}

fn stored(stream: &Stream, table: &Table) -> Vec<(usize, u64)> {
    let spaces = table.export(stream).unwrap().into_iter().enumerate();
    spaces.flat_map(|(space, rows)| rows.keys.into_iter().map(move |key| (space, key))).collect()
}

fn a_shrink_decays_and_then_judges(stream: &Stream) {
    let mut table = Table::new(stream, TableConfig::ctr([2], Ctr::default())).unwrap();
    show(stream, &mut table, &[(1, 40.0, 40.0)]);
    table.end_day(stream).unwrap();
    show(stream, &mut table, &[(2, 12.0, 12.0), (3, 10.0, 10.0), (4, 8.0, 8.0)]);
    table.end_day(stream).unwrap();
    let mut expected = table.export(stream).unwrap().swap_remove(0);
    // Key 1 is two days old, key 3 ends exactly at the bar, and key 4 below it.
    let shrink = Shrink { decay: 0.5, min_score: 5.0, max_unseen_days: 1 };
    assert_eq!(table.shrink(stream, shrink).unwrap(), 2);
    let rows = table.export(stream).unwrap().swap_remove(0);
    expected.values[5..7].fill(6.0);
    expected.values[10..12].fill(5.0);
    assert_eq!((&rows.keys[..], &rows.values[..]), (&[2, 3][..], &expected.values[5..15]));
    assert_eq!((&rows.state[..], &rows.tags[..]), (&expected.state[3..9], &expected.tags[3..9]));
    assert_eq!(rows.tags[2], 1, "the vector stays although the score is now below its threshold");
}

fn a_key_pushed_daily_survives(stream: &Stream) {
    let scratch = Scratch::new();
    let mut table = Table::new(stream, TableConfig::ctr([2], Ctr::default())).unwrap();
    let mut writer = Writer::open(scratch.path("model")).unwrap();
    show(stream, &mut table, &[(2, 100.0, 100.0)]);
    for day in 1..=40 {
        show(stream, &mut table, &[(1, 1.0, 1.0)]);
        writer.save_as(stream, &mut table, Save::EndOfDay).unwrap();
        table.shrink(stream, Shrink::default()).unwrap();
        assert_eq!(keys_of(stream, &table), if day <= 30 { &[1, 2][..] } else { &[1] });
    }
}

fn eviction_follows_a_plain_model(stream: &Stream) {
    for eviction in [Eviction::LeastRecent, Eviction::LeastFrequent] {
        let mut config = TableConfig::plain([1, 4], Optimizer::adagrad(), 0.1);
        config.track_usage = true;
        let (mut table, mut rng) = (Table::new(stream, config.clone()).unwrap(), Rng::new(2));
        // The key's occurrences, and the latest push that had it.
        let mut model = BTreeMap::<(usize, u64), (u64, u64)>::new();
        for number in 1..=9 {
            let step = Step::random(&config, number, 20, 30);
            step.run(stream, &mut table);
            for (position, &key) in step.keys.iter().enumerate() {
                let (count, latest) = model.entry((position / 20, key)).or_default();
                (*count, *latest) = (*count + 1, number);
            }
            if number % 3 == 0 {
                let mut order = Vec::from_iter(model.iter().map(|(&key, &(count, latest))| {
                    (if eviction == Eviction::LeastRecent { latest } else { count }, key)
                }));
                order.sort_unstable();
                let excess = 1 + rng.below(order.len());
                order[..excess].iter().for_each(|(_, key)| _ = model.remove(key));
                assert_eq!(table.evict(stream, eviction, model.len()).unwrap(), excess);
                assert_eq!(stored(stream, &table), Vec::from_iter(model.keys().copied()));
                assert_eq!(table.evict(stream, eviction, model.len()).unwrap(), 0);
            }
        }
    }
}

fn an_evicted_keys_gradient_reaches_no_other(stream: &Stream) {
    let mut table = Table::new(stream, counting(&[1])).unwrap();
    let pulled = table.pull(stream, Keys::even(&[1, 2]), &mut [0.0_f32; 2]).unwrap();
    table.evict(stream, Eviction::LeastRecent, 1).unwrap();
    table.assign(stream, Keys::even(&[3]), &[7.0]).unwrap();
    table.push(stream, pulled, &[10.0, 20.0]).unwrap();
    let rows = table.export(stream).unwrap().swap_remove(0);
    assert_eq!((rows.keys, rows.values), (vec![2, 3], vec![-19.0, 7.0]));
    assert_eq!(rows.tags, [1, 0, 1, 0, 0, 0, 0, 0]);
}

fn freed_rows_are_reused(stream: &Stream) {
    let mut config = counting(&[1]);
    config.memory_limit = Some(200 * (4 + 16 + 44));
    let mut table = Table::new(stream, config).unwrap();
    for round in 0..20 {
        let keys = Vec::from_iter(100 * round..100 * (round + 1));
        table.apply(stream, Push::new().keys(Keys::even(&keys), &[1.0; 100])).unwrap();
        table.evict(stream, Eviction::LeastRecent, 100).unwrap();
        assert_eq!(keys_of(stream, &table), keys);
    }
}

fn admission_follows_a_plain_model(stream: &Stream) {
    let mut config = counting(&[1, 1]);
    (config.min_count, config.slots, config.spaces[1].padding_key) = (3, vec![0, 1, 0], Some(5));
    let mut table = Table::new(stream, config.clone()).unwrap();
    // The key's occurrences, and its value.
    let mut model = BTreeMap::<(usize, u64), (u32, f32)>::new();
    for number in 1..=6 {
        let mut step = Step::random(&config, number, 15, 25);
        step.gradients.fill(1.0);
        let keys =
            Vec::from_iter(step.keys.iter().enumerate().map(|(at, &key)| (at / 15 % 2, key)));
        for &key in keys.iter().filter(|&&key| key != (1, 5)) {
            model.entry(key).or_insert((0, 1.0)).0 += 1;
        }
        let value = |key| model.get(key).filter(|row| row.0 >= 3).map_or(0.0, |row| row.1);
        let expected = Vec::from_iter(keys.iter().map(value).map(f32::to_bits));
        assert_eq!(step.run(stream, &mut table), expected);
        for key in &keys {
            model.get_mut(key).into_iter().filter(|row| row.0 >= 3).for_each(|row| row.1 -= 1.0);
        }
        let admitted = Vec::from_iter(model.iter().filter(|(_, row)| row.0 >= 3).map(|(k, _)| *k));
        assert_eq!(table.waiting_keys(stream).unwrap(), model.len() - admitted.len());
        assert_eq!(stored(stream, &table), admitted);
    }
    table.forget_waiting_keys(stream).unwrap();
    assert_eq!(table.waiting_keys(stream).unwrap(), 0);
    table.assign(stream, Keys::new(&[99], &[1, 0, 0]), &[2.0]).unwrap();
    assert!(keys_of(stream, &table).contains(&99), "an assignment does not wait");
}

fn ageing_refuses_what_it_cannot_do(stream: &Stream) {
    let mut plain = Table::new(stream, TableConfig::plain([1], Optimizer::Sgd, 1.0)).unwrap();
    assert_error(plain.evict(stream, Eviction::LeastRecent, 0), "track_usage");
    assert_error(plain.shrink(stream, Shrink::default()), "only `ctr`");
    let mut config = TableConfig::ctr([1], Ctr::default());
    let mut ctr = Table::new(stream, config.clone()).unwrap();
    assert_error(ctr.shrink(stream, Shrink { decay: f32::NAN, ..Shrink::default() }), "decay");
    assert_eq!(ctr.shrink(stream, Shrink::default()).unwrap(), 0);
    config.track_usage = true;
    assert_error(Table::new(stream, config), "track_usage");
}
