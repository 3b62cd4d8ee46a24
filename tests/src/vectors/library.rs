//! The library's side: saved rows without a load, and files of vectors for any table.

use std::fs::File;

use serde_json::json;
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::data::{ImportError, VectorColumns, VectorFiles, VectorWriter};
use warpstore::embedding::{Keys, Optimizer, Push, Rows, Table, TableConfig};
use warpstore::{Error, Stream};

use super::by_key;
use crate::files::{Scratch, parquet};
use crate::support::Rng;

on_each_device!(saved_rows_are_those_of_a_load, a_file_sets_rows_with_fresh_state_or_none);

fn config() -> TableConfig {
    TableConfig::plain([3, 1], Optimizer::adam(), 0.1)
}

fn saved_rows_are_those_of_a_load(stream: &Stream) {
    let (scratch, rng, mut config) = (Scratch::new(), &mut Rng::new(1), config());
    config.min_count = 2;
    let mut table = Table::new(stream, config).unwrap();
    let mut writer = Writer::open(scratch.path("m")).unwrap();
    // Enough for some layers to be folded.
    for _ in 0..36 {
        let keys = Vec::from_iter((0..30).map(|_| rng.below(40) as u64));
        let pulled = table.pull(stream, Keys::even(&keys[..20]), &mut [0.0_f32; 40]).unwrap();
        table.push(stream, pulled, &rng.floats(40)).unwrap();
        table.erase(stream, Keys::even(&keys[24..])).unwrap();
        writer.save_as(stream, &mut table, Save::Increment).unwrap();

        let (saved, expected) =
            (Checkpoint::open(scratch.path("m")).unwrap(), table.export(stream).unwrap());
        let mut all = vec![Rows::default(); 2];
        let gather = |space: usize, rows: Rows| {
            all[space].keys.extend(rows.keys);
            all[space].values.extend(rows.values);
            Ok(())
        };
        saved.for_each_rows(gather).unwrap();
        assert_eq!(all[0].keys.len(), expected[0].keys.len());
        let mut expected = by_key(&expected);
        assert_eq!(by_key(&all), expected);
        expected.retain(|(_, key), _| keys.contains(key));
        assert_eq!(by_key(&[0, 1].map(|space| saved.find_rows(space, &keys).unwrap())), expected);
    }
}

fn a_file_sets_rows_with_fresh_state_or_none(stream: &Stream) {
    let (scratch, keys) = (Scratch::new(), [1, u64::MAX, 0, 7]);
    let (mut old, values) = (Table::new(stream, config()).unwrap(), Rng::new(2).floats(8));
    old.assign(stream, Keys::even(&keys), &values).unwrap();
    let (path, rows) = (scratch.path("v"), old.export(stream).unwrap());
    let file = File::create(&path).unwrap();
    let mut writer = VectorWriter::new(file, old.config(), &VectorColumns::default()).unwrap();
    assert!(writer.write(0, rows[1].clone()).is_err() && writer.write(2, Rows::default()).is_err());
    rows.iter().enumerate().for_each(|(space, rows)| writer.write(space, rows.clone()).unwrap());
    writer.finish(&json!({"by": "me"})).unwrap();
    let files = VectorFiles::open(&[&path]).unwrap();
    assert_eq!((files.rows(), &files.metadata().next().unwrap()["by"]), (4, &json!("me")));

    let cluster = Cluster::new(&vec![stream.device().clone(); 2]).unwrap();
    let (caller, mut new) = (&cluster.callers()[0], ShardedTable::new(&cluster, config()).unwrap());
    new.apply(caller, Push::new().keys(Keys::even(&[1, 9]), &[1.0; 4])).unwrap();
    let before = new.export(caller).unwrap();
    let fields = "optional int64 space; optional int64 key; repeated double vector;";
    let again = scratch.write("again", parquet(fields, &["1,5,0.5", "1,7,0.5"], 1));
    let refused = VectorFiles::open(&[&path, &again]).unwrap().load_into(caller, &mut new, None);
    assert!(matches!(refused, Err(ImportError::Data(error)) if error.line == Some(2)));
    assert_eq!(new.export(caller).unwrap(), before);
    files.load_into(caller, &mut new, None).unwrap();
    let after = new.export(caller).unwrap();
    assert_eq!((&after[0], &after[1].keys[..]), (&rows[0], &[0, 7, 9][..]));

    assert_eq!(files.load_table(stream, &config(), None).unwrap().export(stream).unwrap(), rows);
    let mut tight = config();
    tight.memory_limit = Some(200);
    assert!(files.load_table(stream, &tight, None).is_err());
    let mut tight = Table::new(stream, tight).unwrap();
    let refused = files.load_into(stream, &mut tight, None);
    assert!(matches!(refused, Err(ImportError::Table(Error::MemoryLimit { .. }))));
    assert!(tight.is_empty(stream).unwrap());
}
