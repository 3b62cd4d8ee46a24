//! The format as others read it, and a checkpoint of version 1, which must load for ever.

use std::fs;

use safetensors::{Dtype, SafeTensors};
use warpstore::checkpoint::{Checkpoint, LayerKind, Save, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Accessor, Ctr, Optimizer, Precision, Rows, Table, TableConfig};
use warpstore::graph::Csr;
use warpstore::{Device, Stream};
use warpstore_kernels::hash::splitmix64;

use super::{files, load, manifest, merge, parts, write_manifest};
use crate::files::Scratch;
use crate::serving::contents;

on_each_device!(version_1_loads, rows_that_are_not_finite_keep_their_bits);

fn assert_serves(stream: &Stream, saved: &Checkpoint, table: &warpstore::embedding::Table) {
    let server = saved.load_serving(stream, Default::default()).unwrap();
    assert_eq!(contents(stream, &server), contents(stream, table));
}

fn version_1_loads(stream: &Stream) {
    let folder = kept!("v1-plain": "manifest.json", "part-6d6abd889348f634-000-00000.safetensors", "part-6d6abd889348f634-000-00001.safetensors", "part-da4e912b4b089842-000-00000.safetensors");
    let saved = Checkpoint::open(folder.path("")).unwrap();
    assert_eq!(saved.metadata()["note"], "kept");
    assert_eq!(saved.layers()[1].kind, LayerKind::Increment);
    let info = saved.table().unwrap();
    assert_eq!((info.steps, info.powers), (3, [0.9 * 0.9 * 0.9, 0.999 * 0.999 * 0.999]));
    let accessor = Accessor::Plain { optimizer: Optimizer::adam(), learning_rate: 0.1 };
    assert_eq!((info.config.accessor, info.config.precision), (accessor, Precision::Bf16));
    let table = saved.load_table(stream).unwrap();
    let rows = Rows {
        keys: vec![1, u64::MAX],
        values: vec![0.95703125, 0.95703125, 0.92578125, 0.92578125],
        state: vec![-0.10999999, -0.10999999, 0.0049990006, 0.0049990006, 0.1, 0.1, 0.001, 0.001],
        tags: vec![2, 0, 3, 0, 1, 0, 2, 0],
    };
    assert_eq!(table.export(stream).unwrap(), [rows]);
    assert_eq!(table.waiting_keys(stream).unwrap(), 1);
    assert_serves(stream, &saved, &table);

    let folder = kept!("v1-ctr": "manifest.json", "part-3583dcd5ac17f282-000-00000.safetensors");
    let mut table = load(stream, folder.path(""));
    assert_eq!(table.config().accessor, Accessor::Ctr(Ctr::default()));
    let (values, state, tags) = (vec![9.0, 2.0, 0.5, -1.5], vec![1.0, 2.0, 3.0], vec![1, 4, 1]);
    assert_eq!(table.export(stream).unwrap(), [Rows { keys: vec![5], values, state, tags }]);
    assert_serves(stream, &Checkpoint::open(folder.path("")).unwrap(), &table);
    let increment =
        Writer::open(folder.path("")).unwrap().save_as(stream, &mut table, Save::Increment);
    assert_eq!(increment.unwrap().rows, 0, "fingerprints are as they were");

    let folder = kept!("v1-graph": "manifest.json", "part-4da33e1e7c730b62-000-00000.safetensors");
    let graph = Checkpoint::open(folder.path("")).unwrap().load_graph().unwrap();
    let csr = Csr {
        nodes: Some(vec![9, 4, u64::MAX]),
        offsets: vec![0, 2, 3, 3],
        neighbors: vec![4, u64::MAX, 9],
        weights: Some(vec![0.5, 0.0, 2.0]),
        edge_ids: Some(vec![70, 71, 72]),
    };
    assert_eq!(graph.to_csr(0).unwrap(), csr);
}

/// Version 0.1.0 let training and `assign` make such rows.
fn rows_that_are_not_finite_keep_their_bits(stream: &Stream) {
    let scratch = kept!("v1-ctr": "manifest.json", "part-3583dcd5ac17f282-000-00000.safetensors");
    let (folder, again) = (scratch.path(""), Scratch::new());
    let (infinity, quiet, signalling) = (f32::INFINITY.to_bits(), 0xffc0_1234, 0x7f80_0001);
    let values = [infinity, quiet, signalling, signalling | 1 << 31];
    let state = [quiet, infinity | 1 << 31, signalling];

    let mut bytes = fs::read(&parts(&folder)[0]).unwrap();
    let (header, tensors) = SafeTensors::read_metadata(&bytes).unwrap();
    let name = |field| tensors.tensors().into_keys().find(|name| name.ends_with(field)).unwrap();
    for (field, words) in [(".values", &values[..]), (".state", &state)] {
        let (start, end) = tensors.info(&name(field)).unwrap().data_offsets;
        bytes[8 + header..][start..end].copy_from_slice(bytemuck::cast_slice(words));
    }
    let mut edited = manifest(&folder);
    let checksum = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&bytes));
    edited["checkpoint"]["layers"][0]["parts"][0]["xxh3"] = checksum.into();
    fs::write(&parts(&folder)[0], bytes).unwrap();
    write_manifest(&folder, edited);

    let assert_kept = |rows: warpstore::Result<Vec<Rows>>| {
        let rows = rows.unwrap().remove(0);
        assert_eq!(bytemuck::cast_slice::<f32, u32>(&rows.values), values);
        assert_eq!(bytemuck::cast_slice::<f32, u32>(&rows.state), state);
    };
    let table = load(stream, &folder);
    assert_kept(table.export(stream));
    Writer::open(again.path("")).unwrap().save(stream, &table).unwrap();
    let cluster = Cluster::new(&vec![stream.device().clone(); 2]).unwrap();
    let saved = Checkpoint::open(again.path("")).unwrap();
    assert_kept(ShardedTable::load(&cluster, &saved).unwrap().export(stream));
    let mut server = ShardedTable::new(&cluster, table.config().clone()).unwrap();
    merge(stream, &folder, &mut server);
    assert_kept(server.export(stream));
}

#[test]
fn parts_are_safetensors_with_the_documented_fingerprints() {
    let (scratch, stream) = (Scratch::new(), &Device::cpu().stream().unwrap());
    let mut table = Table::new(stream, TableConfig::ctr([1, 1], Ctr::default())).unwrap();
    let (values, state, tags) = (vec![9.0, 2.0, 0.5, -1.5], vec![1.0, 2.0, 3.0], vec![1, 4, 1]);
    let rows = Rows { keys: vec![u64::MAX], values, state, tags };
    table.import(stream, 1, &rows).unwrap();
    Writer::open(scratch.path("")).unwrap().save(stream, &table).unwrap();

    let floats = rows.values.iter().chain(&rows.state).map(|float| float.to_bits());
    let words = (0_u64..).zip(floats.chain(rows.tags.clone()));
    let terms = words.map(|(index, word)| splitmix64(index << 32 | u64::from(word)));
    let fingerprint = terms.fold(0, u64::wrapping_add).to_le_bytes();
    let expected: [(_, _, &[usize], &[u8]); 5] = [
        ("1.keys", Dtype::U64, &[1], &[0xff; 8]),
        ("1.fingerprints", Dtype::U64, &[1], &fingerprint),
        ("1.values", Dtype::F32, &[1, 4], bytemuck::cast_slice(&rows.values)),
        ("1.state", Dtype::F32, &[1, 3], bytemuck::cast_slice(&rows.state)),
        ("1.tags", Dtype::U32, &[1, 3], bytemuck::cast_slice(&rows.tags)),
    ];
    let bytes = fs::read(&files(scratch.path(""), ".safetensors")[0]).unwrap();
    let part = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(part.len(), expected.len());
    for (name, dtype, shape, data) in expected {
        let tensor = part.tensor(name).unwrap();
        assert_eq!((tensor.dtype(), tensor.shape(), tensor.data()), (dtype, shape, data), "{name}");
    }
}
