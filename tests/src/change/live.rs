//! Giving a live table other settings.

use std::path::Path;
use std::time::Duration;

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{
    Keys, Optimizer, Push, SpaceConfig, Table, TableConfig, TableOf, Trainable,
};
use warpstore::{Buffer, Device, Error, FaultKind, Stream};

use super::{named, rows, saved};
use crate::checkpoint::summary;
use crate::cluster::placed;
use crate::cluster::ranks::{on_ranks, run_on_ranks};
use crate::out_of_memory::at_each_allocation;
use crate::support::assert_fault;
use crate::tables::{assert_error, configs, keys_of, on_each_store, train, trained};

on_each_device!(
    a_gained_space_is_like_one_that_was_never_used,
    a_live_change_equals_a_load,
    earlier_handles_and_captures_are_refused,
    a_refusal_changes_nothing,
    a_follower_goes_on_following,
);
on_cpu_and_gpu!(the_same_settings_keep_every_bit, running_out_of_memory_changes_nothing);
on_ranks!(ranks_change_together: 2 or 2);

/// Another optimizer in one space, usage, admission and a new space.
fn changed(config: &TableConfig) -> TableConfig {
    let mut config = config.clone();
    (config.track_usage, config.spaces[1].optimizer) = (true, Some(Optimizer::adagrad()));
    let slot = config.add_space(SpaceConfig::named("country", 4));
    config.spaces[config.slots[slot]].min_count = Some(2);
    config
}

fn a_gained_space_is_like_one_that_was_never_used(stream: &Stream) {
    let (old, mut new) = (named(Optimizer::adagrad()), named(Optimizer::adagrad()));
    new.add_space(SpaceConfig::new(8));
    new.slots.push(1);
    let mut expected = Table::new(stream, new.clone()).unwrap();
    let early = |table: &mut TableOf<dyn Trainable>| {
        let push = Push::new().keys(Keys::even(&[1, 2, 3]).only(&[0, 1, 2]), &[0.5; 11]);
        table.apply(stream, push).unwrap();
    };
    early(&mut expected);
    train(stream, &mut expected, 0..2);
    on_each_store(stream, &old, |table| {
        early(table);
        table.reconfigure(stream, new.clone()).unwrap();
        train(stream, table, 0..2);
        assert_eq!((table.config(), rows(stream, table)), (&new, rows(stream, &expected)));
    });
}

fn the_same_settings_keep_every_bit(stream: &Stream) {
    for mut config in configs() {
        config.min_count = 2;
        let mut table = trained(stream, &config, 3);
        table.reconfigure(stream, config.clone()).unwrap();
        train(stream, &mut table, 3..5);
        assert_eq!(summary(stream, &table), summary(stream, &trained(stream, &config, 5)));
    }
}

fn a_live_change_equals_a_load(stream: &Stream) {
    let old = named(Optimizer::adam());
    let (checkpoint, _folder) = saved(stream, &trained(stream, &old, 2));
    let mut loaded = checkpoint.load_table_as(stream, changed(&old)).unwrap();
    train(stream, &mut loaded, 2..4);
    on_each_store(stream, &old, |table| {
        train(stream, table, 0..2);
        table.reconfigure(stream, changed(&old)).unwrap();
        train(stream, table, 2..4);
        assert_eq!(summary(stream, table), summary(stream, &loaded));
    });
}

fn earlier_handles_and_captures_are_refused(stream: &Stream) {
    let config = TableConfig::plain([1], Optimizer::Sgd, 0.1);
    on_each_store(stream, &config, |table| {
        table.apply(stream, Push::new().keys(Keys::even(&[1, 2]), &[1.0, f32::NAN])).unwrap();
        let pulled = table.pull(stream, Keys::even(&[1]), &mut [0.0_f32]).unwrap();
        table.reconfigure(stream, config.clone()).unwrap();
        assert_error(table.push(stream, pulled, &[1.0]), "change of settings");
        assert_fault(table.check(stream), FaultKind::NonFinite, 1, 1);
        table.check(stream).unwrap();
    });
    let (mut table, keys) =
        (Table::new(stream, config.clone()).unwrap(), Buffer::from_slice(stream, &[1]).unwrap());
    let gradients = Buffer::from_slice(stream, &[1.0_f32]).unwrap();
    let step = table.capture(stream, |table, stream| {
        table.apply(stream, Push::new().keys(Keys::even(&keys), &gradients))
    });
    table.reconfigure(stream, config).unwrap();
    assert_error(table.replay(stream, &step.unwrap()), "change of settings");
}

fn a_refusal_changes_nothing(stream: &Stream) {
    let config = named(Optimizer::Sgd);
    type Change = fn(&mut TableConfig);
    let cases: [(Change, _); 5] = [
        (|it| it.spaces[1].dim = 5, "the dim of key space `item` was 4, but would be 5"),
        (|it| it.spaces.swap(0, 1), "`user` would be left out or moved"),
        (|it| *it = it.only_spaces(&[0, 1]).unwrap(), "`tag` would be left out"),
        (|it| it.spaces[2].padding_key = Some(3), "3 has a row in key space `tag`"),
        (|it| it.memory_limit = Some(50), "memory limit"),
    ];
    on_each_store(stream, &config, |table| {
        table.assign(stream, Keys::even(&[1, 2, 3]), &[0.5; 11]).unwrap();
        let pulled = table.pull(stream, Keys::slot(0, &[1]), &mut [0.0_f32; 4]).unwrap();
        let before = rows(stream, table);
        for (change, cause) in cases {
            let mut new = config.clone();
            change(&mut new);
            assert_error(table.reconfigure(stream, new), cause);
        }
        assert_eq!((table.config(), rows(stream, table)), (&config, before));
        table.push(stream, pulled, &[1.0; 4]).unwrap();
    });
}

fn a_follower_goes_on_following(stream: &Stream) {
    let (config, folder) = (named(Optimizer::adam()), tempfile::tempdir().unwrap());
    let (mut trainer, mut writer) = (trained(stream, &config, 1), Writer::open(&folder).unwrap());
    writer.save(stream, &trainer).unwrap();
    let mut server = Checkpoint::open(&folder).unwrap().load_table(stream).unwrap();
    trainer.reconfigure(stream, changed(&config)).unwrap();
    let first = keys_of(stream, &trainer)[0];
    train(stream, &mut trainer, 1..2);
    trainer.erase(stream, Keys::slot(0, &[first])).unwrap();
    writer.save_as(stream, &mut trainer, Save::Increment).unwrap();
    let latest = Checkpoint::open(&folder).unwrap();
    assert_error(latest.merge_into(stream, &mut server), "the optimizer of key space `item`");
    server.reconfigure(stream, latest.table().unwrap().config.clone()).unwrap();
    latest.merge_into(stream, &mut server).unwrap();
    assert_eq!(summary(stream, &server), summary(stream, &trainer));
}

fn running_out_of_memory_changes_nothing(stream: &Stream) {
    fn state(stream: &Stream, table: &mut TableOf<dyn Trainable>) -> (u64, usize, usize) {
        train(stream, table, 1..2);
        summary(stream, table)
    }
    let (config, cluster) = (named(Optimizer::adam()), placed(stream, &[0, 1]));
    at_each_allocation(
        "reconfigure",
        stream,
        || trained(stream, &config, 1),
        |mut table| state(stream, &mut table),
        |table| table.reconfigure(stream, changed(&config)),
    );
    // Every shard, and every caller, must get its memory before any changes.
    let mut table = ShardedTable::new(&cluster, config.clone()).unwrap();
    train(stream, &mut table, 0..1);
    let (before, device) = (summary(stream, &table), stream.device());
    for allowed in (0..).step_by(3) {
        device.refuse_allocations(device.allocations() + allowed..1 << 40);
        let result = table.reconfigure(stream, changed(&config));
        device.refuse_allocations(0..0);
        match result {
            Err(Error::OutOfMemory { .. }) => assert_eq!(summary(stream, &table), before),
            other => {
                other.unwrap();
                break;
            }
        }
    }
    assert_eq!(*table.config(), changed(&config));
}

fn ranks_change_together(device: &Device, _folder: &Path) {
    let (cluster, config) =
        (Cluster::mpi(device, Duration::from_secs(60)).unwrap(), named(Optimizer::adam()));
    let (stream, rank) = (&cluster.callers()[0], cluster.rank());
    let run = |table: &mut TableOf<dyn Trainable>, has_keys: bool| {
        let step = |table: &mut TableOf<dyn Trainable>, seed| {
            let step = crate::tables::Step::random(table.config(), seed, 12, 40);
            step.filter(table.config(), |_| has_keys).run(stream, table);
        };
        step(table, 0);
        table.reconfigure(stream, changed(&config)).unwrap();
        table.set_frozen(stream, 2, true).unwrap();
        table.set_rate_factor(stream, 0.5).unwrap();
        table.set_adam_steps(stream, 0, 7).unwrap();
        step(table, 1);
        summary(stream, table)
    };
    let mut table = ShardedTable::new(&cluster, config.clone()).unwrap();
    let expected = run(&mut Table::new(stream, config.clone()).unwrap(), true);
    assert_eq!(run(&mut table, rank == 0), expected);
    let mut own = table.config().clone();
    own.seed = rank as u64;
    assert_error(table.reconfigure(stream, own), "its new settings");
    // Only the rank that has the key can object.
    let mut padded = table.config().clone();
    padded.spaces[0].padding_key = Some(keys_of(stream, &trained(stream, &config, 1))[0]);
    assert_error(table.reconfigure(stream, padded), "has a row");
    assert_eq!(summary(stream, &table), expected);
}
