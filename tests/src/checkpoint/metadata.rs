//! Metadata stays unless it is set.

use std::path::Path;

use serde_json::{Value, json};
use warpstore::Stream;
use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::graph::{EdgeList, HostGraph};

use super::every_kind_of_save;
use crate::files::Scratch;
use crate::tables::{configs, trained};

on_each_device!(every_kind_of_table_save_keeps_it);

/// Each `save` is by a new writer.
fn assert_kept_until_set(folder: &Path, mut save: impl FnMut(&mut Writer)) {
    let mut after = |set: Option<&Value>| {
        let mut writer = Writer::open(folder).unwrap();
        set.into_iter().for_each(|metadata| writer.set_metadata(metadata.clone()));
        save(&mut writer);
        Checkpoint::open(folder).unwrap().metadata().clone()
    };
    assert_eq!(after(None), Value::Null);
    for metadata in [json!({"columns": ["a", "b"], "rate": 0.1}), json!(u64::MAX), Value::Null] {
        assert_eq!(after(Some(&metadata)), metadata);
        Writer::open(folder).unwrap().set_metadata(json!("never saved"));
        assert_eq!(after(None), metadata);
    }
}

fn every_kind_of_table_save_keeps_it(stream: &Stream) {
    let config = &configs()[4];
    let mut table = trained(stream, config, 1);
    let cluster = Cluster::new(&vec![stream.device().clone(); 2]).unwrap();
    let mut sharded = ShardedTable::new(&cluster, config.clone()).unwrap();
    for save in every_kind_of_save() {
        let scratch = Scratch::new();
        assert_kept_until_set(&scratch.path("single"), |writer| {
            writer.save_as(stream, &mut table, save).unwrap();
        });
        assert_kept_until_set(&scratch.path("sharded"), |writer| {
            sharded.save(stream, Some(writer), save).unwrap();
        });
    }
}

#[test]
fn a_graph_save_keeps_it() {
    let (scratch, graph) =
        (Scratch::new(), HostGraph::new(&EdgeList::from_pairs([(1, 2)])).unwrap());
    assert_kept_until_set(&scratch.path(""), |writer| _ = writer.save_graph(&graph).unwrap());
}
