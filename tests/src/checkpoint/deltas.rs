//! Deltas record the keys that the table has lost.

use warpstore::Stream;
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Ctr, Keys, Serving, Shrink, Table, TableConfig};

use super::load;
use crate::files::Scratch;
use crate::tables::{keys_of, show};

on_each_device!(erased_keys_leave_the_folder_and_the_server, shards_agree_on_what_is_erased);

fn erased_keys_leave_the_folder_and_the_server(stream: &Stream) {
    let (scratch, rules) = (Scratch::new(), Serving::default());
    let mut table = Table::new(stream, TableConfig::ctr([0], Ctr::default())).unwrap();
    show(stream, &mut table, &[(1, 9.0, 9.0), (2, 2.0, 2.0), (3, 9.0, 9.0), (4, 4.0, 4.0)]);
    let mut writer = Writer::open(scratch.path("")).unwrap();
    writer.save_as(stream, &mut table, Save::Base(rules)).unwrap();
    drop(writer);
    let mut server = load(stream, scratch.path(""));
    let mut delta = |table: &mut Table| {
        let mut writer = Writer::open(scratch.path("")).unwrap();
        let info = writer.save_as(stream, table, Save::Delta(rules)).unwrap();
        Checkpoint::open(scratch.path("")).unwrap().merge_into(stream, &mut server).unwrap();
        assert_eq!(keys_of(stream, &load(stream, scratch.path(""))), keys_of(stream, &server));
        (info.rows, info.files, keys_of(stream, &server))
    };

    show(stream, &mut table, &[(5, 9.0, 9.0)]);
    table.erase(stream, Keys::even(&[1])).unwrap();
    assert_eq!(delta(&mut table), (1, 2, vec![2, 3, 4, 5]));
    assert_eq!(delta(&mut table), (0, 0, vec![2, 3, 4, 5]), "an erasure is recorded once");
    // Key 2 is erased. Key 4 is no longer worth serving, but the table has it.
    assert_eq!(table.shrink(stream, Shrink { decay: 0.25, ..Shrink::default() }).unwrap(), 1);
    assert_eq!(delta(&mut table), (0, 1, vec![3, 4, 5]));
    // Key 5 came with a delta, and key 1 returns.
    table.erase(stream, Keys::even(&[5])).unwrap();
    show(stream, &mut table, &[(1, 9.0, 9.0)]);
    assert_eq!(delta(&mut table), (1, 2, vec![1, 3, 4]));
}

fn shards_agree_on_what_is_erased(stream: &Stream) {
    let (scratch, rules) = (Scratch::new(), Serving { min_score: 0.0, ..Serving::default() });
    let mut config = TableConfig::ctr([0, 0], Ctr::default());
    config.min_count = 2;
    let cluster = Cluster::new(&vec![stream.device().clone(); 3]).unwrap();
    let mut table = ShardedTable::new(&cluster, config).unwrap();
    // Both key spaces have the keys from 1 to 10.
    let keys = Vec::from_iter((1..=10).chain(1..=10));
    table.assign(stream, Keys::even(&keys), &[1.0; 60]).unwrap();
    let mut writer = Writer::open(scratch.path("")).unwrap();
    table.save(stream, Some(&mut writer), Save::Base(rules)).unwrap();
    table.erase(stream, Keys::even(&[1, 2, 3, 8, 9, 10])).unwrap();
    table.save(stream, Some(&mut writer), Save::Delta(rules)).unwrap();
    let loaded = load(stream, scratch.path("")).export(stream).unwrap();
    assert_eq!([&loaded[0].keys, &loaded[1].keys], [&keys[3..10], &keys[..7]]);
}
