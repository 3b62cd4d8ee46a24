//! Checkpoints at any number of shards: their memory limits, their key counts, and merges on ranks.

use std::path::Path;

use warpstore::checkpoint::{Checkpoint, LayerKind, Save, Writer};
use warpstore::cluster::{Cluster, ShardedTable, owner};
use warpstore::embedding::{Keys, Optimizer, Table, TableConfig, TableOf, Trainable};
use warpstore::{Device, Error, Result, Stream};

use super::direct;
use super::ranks::{on_ranks, run_on_ranks};
use crate::checkpoint::{blank, manifest, parts, summary, write_manifest};
use crate::files::Scratch;
use crate::tables::assert_error;

on_each_device!(
    the_total_limit_carries_over,
    a_limit_without_a_shard_count_carries_over,
    a_resumed_run_equals_a_straight_one,
    pieces_get_the_room_that_they_need,
    another_limit_is_kept_or_refused,
    every_load_counts_the_keys,
);
on_ranks!(ranks_load_alike: 3 or 2, ranks_merge_all_or_none: 2 or 2);

/// What a key counts against the limit.
const COST: usize = 4 + 44;

/// Each shard has room for this many keys.
fn config(keys: usize) -> TableConfig {
    let mut config = TableConfig::plain([1], Optimizer::Sgd, 1.0);
    config.memory_limit = Some(keys * COST);
    config
}

fn room(config: &TableConfig) -> usize {
    config.memory_limit.unwrap().div_ceil(COST)
}

/// A training pull, in which the limit may refuse keys.
fn offer(stream: &Stream, table: &mut TableOf<impl Trainable>, keys: std::ops::Range<u64>) {
    let keys = Vec::from_iter(keys);
    drop(table.pull(stream, Keys::even(&keys), &mut vec![0.0_f32; keys.len()]).unwrap());
    assert!(matches!(table.check(stream), Ok(()) | Err(Error::Faults(_))));
}

/// Saves four shards with room for 30 keys each, which were offered `keys`.
fn four_shards(stream: &Stream, folder: &Path, keys: u64) -> (ShardedTable, Checkpoint) {
    let mut table = ShardedTable::new(&direct(stream, 4), config(30)).unwrap();
    offer(stream, &mut table, 0..keys);
    Writer::open(folder).unwrap().save(stream, &table).unwrap();
    (table, Checkpoint::open(folder).unwrap())
}

/// The keys of the fullest shard, if there were this many.
fn fullest(stream: &Stream, table: &ShardedTable, shards: usize) -> usize {
    let keys = table.export(stream).unwrap().remove(0).keys;
    let len = |shard| keys.iter().filter(|&&key| owner(0, key, shards) == shard).count();
    (0..shards).map(len).max().unwrap()
}

/// The checkpoint with a field of its table's description changed.
fn edited(folder: &Path, field: &str, value: Option<u64>) -> Checkpoint {
    let mut text = manifest(folder);
    let table = text["checkpoint"]["contents"]["table"].as_object_mut().unwrap();
    table.remove(field).unwrap();
    table.extend(value.map(|value| (field.to_owned(), value.into())));
    write_manifest(folder, text);
    Checkpoint::open(folder).unwrap()
}

fn the_total_limit_carries_over(stream: &Stream) {
    for offered in [20, 300] {
        let scratch = Scratch::new();
        let (table, saved) = four_shards(stream, &scratch.path(""), offered);
        assert_eq!(saved.table().unwrap().shards, Some(4));
        let (single, expected) = (saved.load_table(stream).unwrap(), summary(stream, &table));
        assert_eq!((summary(stream, &single), single.config()), (expected, &config(120)));
        for shards in [1, 2, 3, 4, 5] {
            let mut loaded = ShardedTable::load(&direct(stream, shards), &saved).unwrap();
            assert_eq!(summary(stream, &loaded), expected);
            let needed = fullest(stream, &table, shards);
            assert_eq!(loaded.config(), &config(needed.max(120 / shards)), "{shards} shards");
            let mut writer = Writer::open(scratch.path("")).unwrap();
            let layer = writer.save_as(stream, &mut loaded, Save::Increment).unwrap();
            assert_eq!((layer.kind, layer.rows), (LayerKind::Increment, 0));
            offer(stream, &mut loaded, 1000..1400);
            assert_eq!(loaded.len(stream).unwrap(), shards * room(loaded.config()));
        }
    }
}

/// Version 0.1.0 did not record the number of shards.
fn a_limit_without_a_shard_count_carries_over(stream: &Stream) {
    let scratch = Scratch::new();
    let (table, _) = four_shards(stream, &scratch.path(""), 110);
    assert!((91..120).contains(&table.len(stream).unwrap()));
    let saved = edited(&scratch.path(""), "shards", None);
    for (shards, keys) in [(1, 120), (2, 60), (4, 30), (8, 30)] {
        let loaded = ShardedTable::load(&direct(stream, shards), &saved).unwrap();
        assert_eq!(summary(stream, &loaded), summary(stream, &table));
        assert_eq!(loaded.config(), &config(keys), "{shards} shards");
    }
}

fn a_resumed_run_equals_a_straight_one(stream: &Stream) {
    let scratch = Scratch::new();
    let (mut straight, saved) = four_shards(stream, &scratch.path(""), 100);
    let mut resumed = ShardedTable::load(straight.cluster(), &saved).unwrap();
    for table in [&mut straight, &mut resumed] {
        offer(stream, table, 90..200);
    }
    assert_eq!(straight.len(stream).unwrap(), 120);
    assert_eq!(summary(stream, &resumed), summary(stream, &straight));
}

fn pieces_get_the_room_that_they_need(stream: &Stream) {
    let scratch = Scratch::new();
    let (_, saved) = four_shards(stream, &scratch.path(""), 60);
    let load = |count, owner: &dyn Fn(u64) -> usize| {
        let pieces = saved.load_shards(&vec![stream.clone(); count], |_, key| owner(key)).unwrap();
        let describe = |piece: &Table| (piece.len(stream).unwrap(), room(piece.config()));
        Vec::from_iter(pieces.iter().map(describe))
    };
    assert_eq!(load(2, &|key| key as usize % 2), [(30, 60); 2]);
    assert_eq!(load(3, &|key| (key >= 50).into()), [(50, 50), (10, 50), (0, 50)]);
    // The other keys are another process's.
    assert_eq!(load(1, &|key| key as usize % 4), [(15, 30)]);
    assert_eq!(load(1, &|key| key as usize / 40), [(40, 40)]);
}

#[track_caller]
fn assert_over_limit<T>(result: Result<T>, keys: usize) {
    match result.map(drop) {
        Err(Error::MemoryLimit { needed, limit }) => {
            assert!(needed > limit && limit == keys * COST)
        }
        other => panic!("{other:?}"),
    }
}

fn another_limit_is_kept_or_refused(stream: &Stream) {
    let scratch = Scratch::new();
    let (table, saved) = four_shards(stream, &scratch.path(""), 300);
    let (cluster, needed) = (direct(stream, 7), fullest(stream, &table, 7));
    assert!(7 * (needed - 1) > 120, "the shards are so uneven that the total is no guide");
    let loaded = ShardedTable::load_as(&cluster, &saved, config(needed)).unwrap();
    assert_eq!((loaded.len(stream).unwrap(), loaded.config()), (120, &config(needed)));
    assert_over_limit(ShardedTable::load_as(&cluster, &saved, config(needed - 1)), needed - 1);
    assert_over_limit(saved.load_table_as(stream, config(119)), 119);
    let streams = std::slice::from_ref(stream);
    assert_over_limit(saved.load_shards_as(streams, &config(119), |_, _| 0), 119);

    let mut faster = saved.table().unwrap().config.clone();
    faster.spaces[0].learning_rate = Some(2.0);
    assert_eq!(room(saved.load_table_as(stream, faster).unwrap().config()), 120);
}

fn every_load_counts_the_keys(stream: &Stream) {
    let (scratch, cluster) = (Scratch::new(), direct(stream, 2));
    let (mut table, _) = four_shards(stream, &scratch.path(""), 40);
    let mut writer = Writer::open(scratch.path("")).unwrap();
    for value in [1.0, 2.0] {
        table.erase(stream, Keys::even(&[0, 1, 2, 3])).unwrap();
        table.assign(stream, Keys::even(&[4, 5, 40, 41]), &[value; 4]).unwrap();
        table.assign(stream, Keys::even(&[value as u64]), &[value]).unwrap();
        table.save(stream, Some(&mut writer), Save::Increment).unwrap();
    }
    let streams = [stream.clone(), stream.clone()];
    for keys in [38, 39, 40] {
        let saved = edited(&scratch.path(""), "keys", Some(keys));
        let results = [
            saved.load_table(stream).map(drop),
            ShardedTable::load(&cluster, &saved).map(drop),
            saved.load_shards(&streams, |_, key| key as usize % 2).map(drop),
            saved.load_shards(&streams[..1], |_, key| key as usize % 3).map(drop),
            saved.merge_into(stream, &mut ShardedTable::new(&cluster, config(40)).unwrap()),
        ];
        for result in results {
            match keys {
                39 => result.unwrap(),
                _ => assert_error(result, &format!("hold 39 keys, but {keys} were saved")),
            }
        }
    }
}

/// Runs `work` on rank 0 while the other ranks wait.
fn on_first(cluster: &Cluster, work: impl FnOnce()) {
    cluster.any(true).unwrap();
    if cluster.rank() == 0 {
        work();
    }
    cluster.any(true).unwrap();
}

fn ranks_load_alike(device: &Device, folder: &Path) {
    let cluster = Cluster::mpi(device, Cluster::DEFAULT_TIMEOUT).unwrap();
    let (stream, ranks) = (&cluster.callers()[0], cluster.ranks());
    let (own, shared) = (folder.join(cluster.rank().to_string()), folder.join("0"));
    let (table, own) = four_shards(stream, &own, 300);
    assert_error(ShardedTable::load(&cluster, &own), "differs from rank 0 in its checkpoint");

    let saved = Checkpoint::open(&shared).unwrap();
    let loaded = ShardedTable::load(&cluster, &saved).unwrap();
    assert_eq!(summary(stream, &loaded), summary(stream, &table));
    let needed = fullest(stream, &table, ranks);
    assert_eq!(loaded.config(), &config(needed));
    assert_error(ShardedTable::load_as(&cluster, &saved, config(needed - 1)), "memory limit");

    on_first(&cluster, || drop(edited(&shared, "keys", Some(119))));
    let saved = Checkpoint::open(&shared).unwrap();
    assert_error(ShardedTable::load(&cluster, &saved), "hold 120 keys, but 119 were saved");
}

fn ranks_merge_all_or_none(device: &Device, folder: &Path) {
    let cluster = Cluster::mpi(device, Cluster::DEFAULT_TIMEOUT).unwrap();
    let (stream, folder) = (&cluster.callers()[0], folder.join("saved"));
    // Every rank trains alike, and the first saves.
    let mut trainer = Table::new(stream, config(1000)).unwrap();
    let mut save = |erased: &[u64], offered, save| {
        trainer.erase(stream, Keys::even(erased)).unwrap();
        offer(stream, &mut trainer, offered);
        let save =
            || _ = Writer::open(&folder).unwrap().save_as(stream, &mut trainer, save).unwrap();
        on_first(&cluster, save);
        (Checkpoint::open(&folder).unwrap(), summary(stream, &trainer))
    };
    let (first, mut held) = save(&[], 0..20, Save::Full);
    let mut server = ShardedTable::load_as(&cluster, &first, config(50)).unwrap();

    for (start, kind) in [(20, Save::Full), (40, Save::Increment)] {
        let old = parts(&folder);
        let (saved, expected) =
            save(&Vec::from_iter(start - 20..start - 10), start..start + 20, kind);
        if kind == Save::Increment {
            let taken_up = Vec::from_iter(old.into_iter().filter(|path| path.exists()));
            on_first(&cluster, || blank(&taken_up));
        }
        for refused in 0.. {
            if cluster.rank() == 1 {
                device.refuse_allocations(device.allocations() + refused..u64::MAX);
            }
            let merged = saved.merge_into(stream, &mut server);
            device.refuse_allocations(0..0);
            if merged.is_ok() {
                assert!(refused > 0);
                break;
            }
            assert_error(merged, "out of memory");
            assert_eq!(summary(stream, &server), held);
        }
        assert_eq!(summary(stream, &server), expected);
        held = expected;
    }

    let (saved, _) = save(&[], 100..200, Save::Full);
    assert_over_limit(saved.merge_into(stream, &mut server), 50);
    assert_eq!(summary(stream, &server), held);
}
