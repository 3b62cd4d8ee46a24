//! What a table that evicts by itself cannot do.

use warpstore::cluster::ShardedTable;
use warpstore::embedding::{
    Ctr, Eviction, HostTier, Keys, Push, Table, TableConfig, TableOf, Trainable,
};
use warpstore::{Buffer, Device, Error, Result, Stream};

use super::model::{bounded, cost};
use crate::cluster::placed;
use crate::out_of_memory::at_each_allocation;
use crate::tables::{Step, assert_error, keys_of};

on_each_device!(
    unsuitable_settings_are_named,
    a_batch_beyond_the_limit_changes_nothing,
    only_lookups_are_captured
);
on_cpu_and_gpu!(running_out_of_memory_evicts_nothing);

fn unsuitable_settings_are_named(stream: &Stream) {
    let mut config = bounded(&[1], Eviction::LeastRecent, 10);
    let whole = Table::new(&Device::cpu().stream().unwrap(), config.clone()).unwrap();
    assert_error(HostTier::new(stream, whole, 1 << 20), "memory limit");
    config.memory_limit = None;
    assert_error(Table::new(stream, config), "`memory_limit`");
    let mut config = TableConfig::ctr([1], Ctr::default());
    (config.memory_limit, config.eviction) = (Some(1 << 20), Some(Eviction::LeastRecent));
    assert_error(Table::new(stream, config), "`shrink`");
}

fn a_batch_beyond_the_limit_changes_nothing(stream: &Stream) {
    let mut table = Table::new(stream, bounded(&[1], Eviction::LeastRecent, 4)).unwrap();
    let held = table.pull(stream, Keys::even(&[1]), &mut [0.0_f32]).unwrap();
    table.assign(stream, Keys::even(&[2, 3]), &[2.0, 3.0]).unwrap();
    let keys = Keys::even(&[4, 5, 6, 7, 7]);
    let refused = table.pull(stream, keys, &mut [0.0_f32; 5]);
    let Err(Error::MemoryLimit { needed, limit }) = refused else { panic!("{refused:?}") };
    assert_eq!((needed, limit, keys_of(stream, &table)), (5 * cost(1), 4 * cost(1), vec![1, 2, 3]));
    drop(held);
    drop(table.pull(stream, keys, &mut [0.0_f32; 5]).unwrap());
    assert_eq!(keys_of(stream, &table), [4, 5, 6, 7]);
}

fn only_lookups_are_captured(stream: &Stream) {
    let mut table = Table::new(stream, bounded(&[1], Eviction::LeastRecent, 4)).unwrap();
    let (keys, mut rows) =
        (Buffer::from_slice(stream, &[7]).unwrap(), Buffer::zeroed(stream, 1).unwrap());
    let pull = table.capture(stream, |table, stream| {
        table.pull::<f32>(stream, Keys::even(&keys), &mut rows).map(drop)
    });
    assert_error(pull, "evicts by itself");
    let step =
        table.capture(stream, |table, stream| table.lookup(stream, Keys::even(&keys), &mut rows));
    table.assign(stream, Keys::even(&[5, 6, 7, 8]), &[5.0, 6.0, 7.0, 8.0]).unwrap();
    table.replay(stream, &step.unwrap()).unwrap();
    assert_eq!(rows.to_vec(stream).unwrap(), [7.0]);
}

fn running_out_of_memory_evicts_nothing(stream: &Stream) {
    let mut config = bounded(&[2, 16], Eviction::LeastFrequent, 400);
    config.min_count = 2;
    // The first keys are all of one dim, so that its memory must go to the other.
    let filling = Vec::from_iter((0..800).map(|at| 1000 + at / 2));
    let step = Step::random(&config, 1, 200, 100);
    let (keys, gradients) = (Keys::even(&step.keys), &step.gradients);
    type Change<'a> = &'a dyn Fn(&mut TableOf<dyn Trainable>) -> Result<()>;
    let changes: [(&str, Change); 3] = [
        ("pull", &|table| table.pull(stream, keys, &mut gradients.clone()).map(drop)),
        ("push", &|it| it.apply(stream, Push::new().keys(keys, gradients).keys(keys, gradients))),
        ("assign", &|table| table.assign(stream, keys, gradients)),
    ];
    let fill = |table: &mut TableOf<dyn Trainable>| {
        table.apply(stream, Push::new().keys(Keys::slot(0, &filling), &[1.0; 1600])).unwrap();
    };
    let state = |table: &mut TableOf<dyn Trainable>| {
        let before = (table.digest(stream).unwrap(), table.waiting_keys(stream).unwrap());
        table.assign(stream, Keys::slot(1, &[7000, 7001]), &[1.0; 32]).unwrap();
        (before, table.digest(stream).unwrap())
    };
    let mut halved = config.clone();
    halved.memory_limit = Some(230 * cost(2));
    for (what, change) in changes {
        let single = || {
            let mut table = Table::new(stream, config.clone()).unwrap();
            fill(&mut table);
            table
        };
        at_each_allocation(what, stream, single, |mut it| state(&mut it), |it| change(it));
        let sharded = || {
            let mut table = ShardedTable::new(&placed(stream, &[0, 5]), halved.clone()).unwrap();
            fill(&mut table);
            table
        };
        at_each_allocation(what, stream, sharded, |mut it| state(&mut it), |it| change(it));
    }
}
