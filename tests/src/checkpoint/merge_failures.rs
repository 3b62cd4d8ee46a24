//! A merge either succeeds, or changes nothing.

use std::ops::Range;

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Keys, Optimizer, Table, TableConfig, TableOf, Trainable};
use warpstore::{Error, Stream};

use super::spans::at_span;
use super::{blank, load, merge, numbers, parts, set, summary};
use crate::files::Scratch;
use crate::out_of_memory::at_each_allocation;
use crate::tables::{assert_error, keys_of};

on_each_device!(
    memory_runs_out_on_one_table,
    the_limit_counts_only_the_result,
    a_file_that_goes_bad_midway_is_made_up_for,
);
on_cpu_and_gpu!(memory_runs_out_on_shards);

/// What a key of dim 1 and one of dim 9 count against a limit.
const COSTS: [usize; 2] = [4 + 44, 36 + 44];

/// Room for 100 keys of the first dim, or 60 of the second.
fn limited() -> TableConfig {
    let mut config = TableConfig::plain([1, 9], Optimizer::Sgd, 1.0);
    config.memory_limit = Some(100 * COSTS[0]);
    config
}

/// Gives the table exactly these keys in each key space.
fn refill(stream: &Stream, table: &mut Table, keys: [Range<u64>; 2]) {
    let all = Vec::from_iter((0..300).chain(0..300));
    table.erase(stream, Keys::even(&all)).unwrap();
    let lengths = keys.clone().map(Iterator::count);
    let values = Vec::from_iter((0..lengths[0] + 9 * lengths[1]).map(|at| at as f32));
    let keys = Vec::from_iter(keys.into_iter().flatten());
    table.assign(stream, Keys::new(&keys, &lengths), &values).unwrap();
}

/// Pairs of an earlier and a later checkpoint of one folder, in which one dim takes the room of
/// the other: by an increment that also has waiting keys, and by a full save.
fn saves(stream: &Stream, scratch: &Scratch) -> [[Checkpoint; 2]; 2] {
    [(Save::Increment, 2), (Save::Full, 1)].map(|(save, min_count)| {
        let (folder, mut config) = (scratch.path(&format!("{save:?}")), limited());
        config.min_count = min_count;
        let mut table = Table::new(stream, config).unwrap();
        let mut writer = Writer::open(&folder).unwrap();
        [[0..80, 0..5], [70..85, 0..45]].map(|keys| {
            let waiting = [200 + keys[0].end, 200 + keys[1].end];
            refill(stream, &mut table, keys);
            drop(table.pull(stream, Keys::even(&waiting), &mut [0.0_f32; 10]).unwrap());
            writer.save_as(stream, &mut table, save).unwrap();
            Checkpoint::open(&folder).unwrap()
        })
    })
}

/// The table's summary, and the keys that it then admits, which show that its limit holds.
fn state(stream: &Stream, mut table: TableOf<impl Trainable>) -> ((u64, usize, usize), usize) {
    let before = summary(stream, &table);
    for first in [1000, 1010, 1020] {
        let keys = Vec::from_iter((first..first + 10).chain(first..first + 10));
        drop(table.pull(stream, Keys::new(&keys, &[0, 20]), &mut [0.0_f32; 180]).unwrap());
    }
    _ = table.check(stream);
    (before, table.len(stream).unwrap())
}

fn memory_runs_out_on_one_table(stream: &Stream) {
    let scratch = Scratch::new();
    for [earlier, later] in saves(stream, &scratch) {
        let (subject, state) =
            (|| earlier.load_table(stream).unwrap(), |table| state(stream, table));
        at_each_allocation("a merge", stream, subject, state, |table| {
            later.merge_into(stream, table)
        });

        let mut table = subject();
        later.merge_into(stream, &mut table).unwrap();
        assert_eq!(state(table), state(later.load_table(stream).unwrap()));
    }
}

fn memory_runs_out_on_shards(stream: &Stream) {
    let scratch = Scratch::new();
    for [earlier, later] in saves(stream, &scratch) {
        let mut config = earlier.table().unwrap().config.clone();
        config.memory_limit = Some(60 * COSTS[0]);
        let subject = || {
            let cluster = Cluster::new(&vec![stream.device().clone(); 2]).unwrap();
            ShardedTable::load_as(&cluster, &earlier, config.clone()).unwrap()
        };
        let state = |table| state(stream, table);
        at_each_allocation("a merge", stream, subject, state, |table| {
            later.merge_into(stream, table)
        });
    }
}

fn the_limit_counts_only_the_result(stream: &Stream) {
    let (scratch, mut unlimited) = (Scratch::new(), limited());
    unlimited.memory_limit = None;
    let mut trainer = Table::new(stream, unlimited).unwrap();
    let mut writer = Writer::open(scratch.path("")).unwrap();
    let mut save = |save, keys| {
        refill(stream, &mut trainer, keys);
        writer.save_as(stream, &mut trainer, save).unwrap();
        (Checkpoint::open(scratch.path("")).unwrap(), summary(stream, &trainer))
    };
    let mut server = Table::new(stream, limited()).unwrap();
    // Each of these fills the server.
    for keys in [[0..100, 0..0], [100..200, 0..0], [0..0, 0..60]] {
        let (saved, expected) = save(Save::Full, keys);
        saved.merge_into(stream, &mut server).unwrap();
        assert_eq!(summary(stream, &server), expected);
    }

    let before = summary(stream, &server);
    match save(Save::Increment, [0..1, 0..60]).0.merge_into(stream, &mut server) {
        Err(Error::MemoryLimit { needed, limit }) => assert_eq!((needed, limit), (4848, 4800)),
        other => panic!("{other:?}"),
    }
    assert_eq!(summary(stream, &server), before);

    // The layers in between are too large, and write some new keys twice.
    save(Save::Increment, [0..200, 0..60]);
    let (saved, expected) = save(Save::Increment, [5..55, 0..30]);
    saved.merge_into(stream, &mut server).unwrap();
    assert_eq!(summary(stream, &server), expected);
    assert_eq!(summary(stream, &saved.load_table_as(stream, limited()).unwrap()), expected);
    let stats = server.stats(stream).unwrap();
    assert_eq!(stats.capacity, stats.len);
}

fn a_file_that_goes_bad_midway_is_made_up_for(stream: &Stream) {
    let (scratch, mut trainer) = (Scratch::new(), numbers(stream, 3));
    let (folder, mut writer) = (scratch.path(""), Writer::open(scratch.path("")).unwrap());
    writer.save(stream, &trainer).unwrap();
    let mut server = load(stream, &folder);
    trainer.erase(stream, Keys::even(&[0])).unwrap();
    set(stream, &mut trainer, 7, 7.0);
    writer.save_as(stream, &mut trainer, Save::Increment).unwrap();

    let (saved, files) = (Checkpoint::open(&folder).unwrap(), parts(&folder));
    let whole = Vec::from_iter(files.iter().map(|path| std::fs::read(path).unwrap()));
    let damage = files.clone();
    let merged =
        at_span("apply_layers", move || blank(&damage), || saved.merge_into(stream, &mut server));
    assert_error(merged, "damaged");
    files.iter().zip(whole).for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    merge(stream, &folder, &mut server);
    assert_eq!(keys_of(stream, &server), [1, 2, 7]);
}
