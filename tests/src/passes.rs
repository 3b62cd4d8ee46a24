//! The host tier and its passes.

use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::embedding::{
    Bags, HostTier, Initializer, Keys, Optimizer, PassKeys, Table, TableConfig,
};
use warpstore::{Device, FaultKind, Stream};

use crate::files::Scratch;
use crate::support::assert_fault;
use crate::tables::{Step, assert_error, configs};

on_each_device!(
    the_latest_rate_holds_wherever_it_was_set,
    a_handle_may_be_pushed_in_a_later_pass,
    passes_give_the_resident_bits,
    a_step_too_large_for_a_pass_gives_the_resident_bits,
    admitted_batches_give_the_resident_bits,
    a_minimum_count_cannot_be_bypassed,
    a_pass_has_fixed_keys,
    the_life_cycle_is_enforced,
    memory_moves_between_dims,
    a_check_adds_up_the_faults_of_both_tables,
);
on_cpu_and_gpu!(a_pass_larger_than_the_staging_memory);

fn tier(stream: &Stream, config: &TableConfig, memory: usize) -> (HostTier, Table) {
    let whole = Table::new(&Device::cpu().stream().unwrap(), config.clone()).unwrap();
    HostTier::new(stream, whole, memory).unwrap()
}

fn keys(tier: &HostTier, keys: &[u64], lengths: &[usize]) -> PassKeys {
    let mut pass = tier.pass_keys();
    assert!(pass.add(keys, lengths).unwrap());
    pass
}

#[track_caller]
fn assert_same(tier: &HostTier, stream: &Stream, resident: &Table) {
    let (cpu, whole) = tier.whole().unwrap();
    assert_eq!(whole.config(), resident.config());
    assert_eq!(whole.stats(cpu).unwrap().steps, resident.stats(stream).unwrap().steps);
    assert_eq!(whole.waiting_keys(cpu).unwrap(), resident.waiting_keys(stream).unwrap());
    assert_eq!(whole.digest(cpu).unwrap(), resident.digest(stream).unwrap(), "{resident:?}");
}

fn passes_give_the_resident_bits(stream: &Stream) {
    for config in configs() {
        let mut resident = Table::new(stream, config.clone()).unwrap();
        let (mut tier, mut table) = tier(stream, &config, 1 << 20);
        for pass in 0..2 {
            let steps = [0, 1].map(|step| Step::random(&config, 2 * pass + step, 8, 30));
            let mut keys = tier.pass_keys();
            assert!(steps.iter().all(|step| keys.add(&step.keys, &step.lengths).unwrap()));
            tier.begin_pass(stream, &mut table, &keys).unwrap();
            for step in steps {
                assert_eq!(step.run(stream, &mut table), step.run(stream, &mut resident));
            }
            table.set_learning_rate(stream, 0.03).unwrap();
            resident.set_learning_rate(stream, 0.03).unwrap();
            tier.end_pass(stream, &mut table).unwrap();
        }
        assert_same(&tier, stream, &resident);
    }
}

fn a_step_too_large_for_a_pass_gives_the_resident_bits(stream: &Stream) {
    for config in [0, 2, 5].map(|index| configs().swap_remove(index)) {
        let mut resident = Table::new(stream, config.clone()).unwrap();
        let (mut tier, mut table) = tier(stream, &config, 1500);
        for step in (0..2).map(|seed| Step::random(&config, seed, 40, 12)) {
            let (batch, mut keys) = ((&step.keys[..], &step.lengths[..]), tier.pass_keys());
            assert!(!keys.add(batch.0, batch.1).unwrap() && keys.is_empty());
            tier.push_in_passes(stream, &mut table, batch, (&step.gradients).into(), 2).unwrap();
            step.run(stream, &mut resident);
        }
        assert_same(&tier, stream, &resident);
    }
}

fn with_min_count(mut config: TableConfig) -> TableConfig {
    config.min_count = 3;
    config.spaces.iter_mut().for_each(|space| space.padding_key = Some(0));
    config
}

fn admitted_batches_give_the_resident_bits(stream: &Stream) {
    for config in [0, 2, 5].map(|index| with_min_count(configs().swap_remove(index))) {
        let mut resident = Table::new(stream, config.clone()).unwrap();
        let (mut tier, mut table) = tier(stream, &config, 1 << 20);
        let mut admit = |tier: &mut HostTier, seed| {
            let mut step = Step::random(&config, seed, 8, 15);
            let pulled = step.run(stream, &mut resident);
            tier.admit(&mut step.keys, &step.lengths).unwrap();
            (step, pulled)
        };
        let (steps, mut keys) = ([0, 1, 2].map(|seed| admit(&mut tier, seed)), tier.pass_keys());
        assert!(steps.iter().all(|(step, _)| keys.add(&step.keys, &step.lengths).unwrap()));
        tier.begin_pass(stream, &mut table, &keys).unwrap();
        for (step, pulled) in steps {
            assert_eq!(step.run(stream, &mut table), pulled);
        }
        tier.end_pass(stream, &mut table).unwrap();

        let (step, _) = admit(&mut tier, 3);
        let batch = (&step.keys[..], &step.lengths[..]);
        tier.push_in_passes(stream, &mut table, batch, (&step.gradients).into(), 2).unwrap();
        tier.check(stream, &table).unwrap();
        assert!(resident.waiting_keys(stream).unwrap() > 0 && !resident.is_empty(stream).unwrap());
        assert_same(&tier, stream, &resident);
    }
}

fn a_minimum_count_cannot_be_bypassed(stream: &Stream) {
    let config = with_min_count(TableConfig::plain([1], Optimizer::Sgd, 1.0));
    let ((mut tier, mut table), mut rows) = (tier(stream, &config, 1000), [0.0_f32]);
    let pushed = tier.push_in_passes(stream, &mut table, (&[7], &[1]), (&[1.0]).into(), 1);
    assert_error(pushed, "only `admit`");
    tier.begin_pass(stream, &mut table, &keys(&tier, &[7], &[1])).unwrap();
    drop(table.pull(stream, Keys::even(&[7]), &mut rows).unwrap());
    assert_fault(table.check(stream), FaultKind::OutsidePass, 1, 0);
    let (padding, mean) = (Keys::even(&[0]), || Bags::mean(&[0, 1]));
    assert_error(table.pull_pooled(stream, padding, mean(), &mut rows), "a mean");
    table.lookup_pooled(stream, padding, mean(), &mut rows).unwrap();
    tier.end_pass(stream, &mut table).unwrap();
    assert_same(&tier, stream, &Table::new(stream, config).unwrap());
}

fn a_pass_larger_than_the_staging_memory(stream: &Stream) {
    let config = TableConfig::plain([33], Optimizer::adam(), 0.1);
    let mut resident = Table::new(stream, config.clone()).unwrap();
    let (mut tier, mut table) = tier(stream, &config, 1 << 30);
    for step in (0..2).map(|seed| Step::random(&config, seed, 150_000, 400_000)) {
        tier.begin_pass(stream, &mut table, &keys(&tier, &step.keys, &step.lengths)).unwrap();
        assert!(step.run(stream, &mut table) == step.run(stream, &mut resident));
        tier.end_pass(stream, &mut table).unwrap();
    }
    assert_same(&tier, stream, &resident);
}

fn a_pass_has_fixed_keys(stream: &Stream) {
    let (mut tier, mut table) = tier(stream, &TableConfig::plain([1], Optimizer::Sgd, 1.0), 1000);
    let (cpu, whole) = tier.whole_mut().unwrap();
    whole.assign(cpu, Keys::even(&[1, 2, 3]), &[1.0, 2.0, 3.0]).unwrap();
    tier.begin_pass(stream, &mut table, &keys(&tier, &[1], &[1])).unwrap();
    let mut rows = [9.0_f32; 2];
    table.lookup(stream, Keys::even(&[1, 2]), &mut rows).unwrap();
    let pulled = table.pull(stream, Keys::even(&[1, 2]), &mut rows).unwrap();
    assert_eq!(rows, [1.0, 0.0]);
    tier.end_pass(stream, &mut table).unwrap();
    assert_fault(table.check(stream), FaultKind::OutsidePass, 1, 1);

    // Key 3 now has the row that key 1 had at the pull.
    tier.begin_inference_pass(stream, &mut table, &keys(&tier, &[3, 4], &[2])).unwrap();
    table.push(stream, pulled, &[5.0, 5.0]).unwrap();
    assert_fault(table.check(stream), FaultKind::OutsidePass, 1, 0);
    assert_eq!(table.len(stream).unwrap(), 1);
    tier.end_pass(stream, &mut table).unwrap();
    let (cpu, whole) = tier.whole().unwrap();
    assert_eq!(whole.export(cpu).unwrap()[0].values, [1.0, 2.0, 3.0]);
}

fn the_life_cycle_is_enforced(stream: &Stream) {
    let (scratch, mut config) = (Scratch::new(), TableConfig::plain([1], Optimizer::Sgd, 1.0));
    let ((mut tier, mut table), (_, mut foreign)) =
        (tier(stream, &config, 1000), tier(stream, &config, 1000));
    let none = tier.pass_keys();
    assert_error(tier.end_pass(stream, &mut table), "none is open");
    tier.begin_pass(stream, &mut table, &none).unwrap();
    assert_error(tier.begin_pass(stream, &mut table, &none), "one is open");
    assert_error(tier.whole(), "one is open");
    assert_error(tier.admit(&mut [1], &[1]), "one is open");
    assert_error(tier.end_pass(stream, &mut foreign), "not the one");
    assert_error(Writer::open(scratch.path("")).unwrap().save(stream, &table), "only a pass");
    assert_error(table.erase(stream, Keys::even(&[1])), "only a pass");
    assert_error(table.assign(stream, Keys::even(&[1]), &[1.0]), "only a pass");
    tier.end_pass(stream, &mut table).unwrap();
    assert_error(tier.pass_keys().add(&[1, 2], &[3]), "length");
    assert_error(tier.admit(&mut [1, 2], &[3]), "length");

    let whole = |config| Table::new(&Device::cpu().stream().unwrap(), config).unwrap();
    assert_error(HostTier::new(stream, whole(config.clone()), 10), "memory limit is 10");
    config.min_count = 2;
    assert_error(HostTier::new(stream, whole(config), 1000), "needs a padding key");
}

fn memory_moves_between_dims(stream: &Stream) {
    let config = TableConfig::plain([1, 2], Optimizer::Sgd, 1.0);
    let (mut tier, mut table) = tier(stream, &config, 4 * 52);
    for lengths in [[4, 0], [0, 4], [2, 2]] {
        let mut pass = keys(&tier, &[1, 2, 3, 4], &lengths);
        assert!(!pass.add(&[5], &[1, 0]).unwrap());
        tier.begin_pass(stream, &mut table, &pass).unwrap();
        let stats = table.stats(stream).unwrap();
        assert_eq!((stats.len, stats.capacity), (4, 4));
        tier.end_pass(stream, &mut table).unwrap();
    }
}

fn the_latest_rate_holds_wherever_it_was_set(stream: &Stream) {
    let mut config = TableConfig::plain([1, 1], Optimizer::Sgd, 1.0);
    config.spaces.iter_mut().for_each(|space| space.initializer = Some(Initializer::Constant(0.0)));
    let (mut tier, mut table) = tier(stream, &config, 1000);
    let mut key = 0;
    let mut rates = |tier: &mut HostTier, table: &mut Table| {
        key += 1;
        tier.push_in_passes(stream, table, (&[key; 2], &[1, 1]), (&[-1.0; 2]).into(), 1).unwrap();
        let ((cpu, whole), mut rows) = (tier.whole().unwrap(), [0.0_f32; 2]);
        whole.lookup(cpu, Keys::even(&[key; 2]), &mut rows).unwrap();
        assert_eq!(whole.config().accessor, table.config().accessor);
        rows
    };
    let on_whole = |tier: &mut HostTier, rate| {
        let (cpu, whole) = tier.whole_mut().unwrap();
        whole.set_learning_rate(cpu, rate).unwrap();
    };
    table.set_learning_rate(stream, 2.0).unwrap();
    assert_eq!(rates(&mut tier, &mut table), [2.0, 2.0]);
    table.set_learning_rate(stream, 3.0).unwrap();
    table.set_space_learning_rate(stream, 1, 4.0).unwrap();
    on_whole(&mut tier, 5.0);
    assert_eq!(rates(&mut tier, &mut table), [5.0, 4.0]);
    on_whole(&mut tier, 6.0);
    table.set_learning_rate(stream, 7.0).unwrap();
    assert_eq!(rates(&mut tier, &mut table), [7.0, 4.0]);

    // With no pass in between, for a save or a step on the whole table.
    table.set_space_learning_rate(stream, 1, 8.0).unwrap();
    let (scratch, (cpu, whole)) = (Scratch::new(), tier.whole().unwrap());
    Writer::open(scratch.path("m")).unwrap().save(cpu, whole).unwrap();
    let saved = Checkpoint::open(scratch.path("m")).unwrap().load_table(cpu).unwrap();
    assert_eq!(saved.config().spaces[1].learning_rate, Some(8.0));
    assert_eq!(tier.whole_mut().unwrap().1.config().spaces[1].learning_rate, Some(8.0));

    // A table that replaces the whole one brings its own rates.
    let (cpu, whole) = tier.whole_mut().unwrap();
    *whole = Table::new(cpu, config).unwrap();
    assert_eq!(rates(&mut tier, &mut table), [1.0, 1.0]);
}

fn a_handle_may_be_pushed_in_a_later_pass(stream: &Stream) {
    let (mut tier, mut table) = tier(stream, &TableConfig::plain([1], Optimizer::Sgd, 1.0), 1000);
    let (cpu, whole) = tier.whole_mut().unwrap();
    whole.assign(cpu, Keys::even(&[1, 2]), &[0.0; 2]).unwrap();
    tier.begin_pass(stream, &mut table, &keys(&tier, &[1, 2], &[2])).unwrap();
    let [first, second] =
        [(); 2].map(|()| table.pull(stream, Keys::even(&[1, 2]), &mut [0.0_f32; 2]).unwrap());
    for next in [3, 2] {
        tier.end_pass(stream, &mut table).unwrap();
        tier.begin_pass(stream, &mut table, &keys(&tier, &[next], &[1])).unwrap();
        drop(table.pull(stream, Keys::even(&[next]), &mut [0.0_f32]).unwrap());
    }
    table.push(stream, first, &[-1.0, -2.0]).unwrap();
    tier.end_pass(stream, &mut table).unwrap();
    assert_fault(table.check(stream), FaultKind::OutsidePass, 1, 0);

    let (cpu, whole) = tier.whole_mut().unwrap();
    assert_eq!(whole.export(cpu).unwrap()[0].values[..2], [0.0, 2.0]);
    whole.erase(cpu, Keys::even(&[2])).unwrap();
    tier.begin_pass(stream, &mut table, &keys(&tier, &[1, 2], &[2])).unwrap();
    assert_error(table.push(stream, second, &[-1.0, -2.0]), "before an erase");
}

fn a_check_adds_up_the_faults_of_both_tables(stream: &Stream) {
    let config = TableConfig::plain([1], Optimizer::Sgd, 1.0);
    let ((mut tier, mut table), (_, foreign)) =
        (tier(stream, &config, 1000), tier(stream, &config, 1000));
    let (cpu, whole) = tier.whole_mut().unwrap();
    whole.assign(cpu, Keys::even(&[1, 2, 3]), &[0.0, f32::NAN, 0.0]).unwrap();
    tier.begin_pass(stream, &mut table, &keys(&tier, &[1, 2, 3], &[3])).unwrap();
    let pulled = table.pull(stream, Keys::even(&[1, 2, 3]), &mut [0.0_f32; 3]).unwrap();
    table.push(stream, pulled, &[0.0, 0.0, f32::NAN]).unwrap();
    assert_error(tier.check(stream, &foreign), "not the one");
    assert_fault(tier.check(stream, &table), FaultKind::NonFinite, 2, 1);
    tier.check(stream, &table).unwrap();
}
