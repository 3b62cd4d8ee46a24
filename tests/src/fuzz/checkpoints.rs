//! Checkpoints whose checksums are put right after the damage, so that the loader reads on.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::embedding::{Keys, Optimizer, Push, Table, TableConfig};
use warpstore::graph::{EdgeList, EdgeSet, GraphTable, Hop, HostGraph, Method, Sampling, TextIds};
use warpstore::{Device, Error};

use super::{fuzz, mutate};
use crate::checkpoint::summary;
use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::{Step, configs, train, trained};

fn checksum(bytes: &[u8]) -> Value {
    json!(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(bytes)))
}

/// Copies a checkpoint with damage to its manifest, or to the header or the arrays of one part.
fn damaged_copy(rng: &mut Rng, from: &Path) -> Scratch {
    let copy = Scratch::new();
    let mut manifest: Value =
        serde_json::from_slice(&fs::read(from.join("manifest.json")).unwrap()).unwrap();
    let layers = manifest["checkpoint"]["layers"].as_array_mut().unwrap();
    let lists = layers.iter_mut().flat_map(|layer| layer.as_object_mut().unwrap());
    let lists = lists.filter(|(name, _)| ["parts", "erasures"].contains(&name.as_str()));
    let parts: Vec<_> = lists.flat_map(|(_, list)| list.as_array_mut().unwrap()).collect();
    let victim = (rng.below(3) > 0).then(|| rng.below(parts.len()));
    for (index, part) in parts.into_iter().enumerate() {
        let name = part["name"].as_str().unwrap().to_owned();
        let mut bytes = fs::read(from.join(&name)).unwrap();
        if victim == Some(index) {
            bytes = damaged_part(rng, &bytes);
            (part["bytes"], part["xxh3"]) = (json!(bytes.len()), checksum(&bytes));
        }
        copy.write(&name, bytes);
    }
    if victim.is_none() {
        mutate::json(rng, &mut manifest["checkpoint"]);
    }
    manifest["xxh3"] = checksum(manifest["checkpoint"].to_string().as_bytes());
    copy.write("manifest.json", manifest.to_string());
    copy
}

fn damaged_part(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let (length, rest) = bytes.split_first_chunk().unwrap();
    let (header, arrays) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let (mut header, mut arrays) = (header.to_vec(), arrays.to_vec());
    match rng.below(5) {
        0 => mutate::edit(rng, &mut header),
        1 => {
            let mut value = serde_json::from_slice(&header).unwrap();
            mutate::json(rng, &mut value);
            header = value.to_string().into();
        }
        _ => (0..=rng.below(4)).for_each(|_| mutate::word(rng, &mut arrays)),
    }
    let length = if rng.below(50) == 0 { rng.next() >> rng.below(64) } else { header.len() as u64 };
    [&length.to_le_bytes()[..], &header, &arrays].concat()
}

/// A refusal must name a file of the checkpoint, or its memory limit.
fn accepted<T>(result: warpstore::Result<T>) -> Option<T> {
    result
        .inspect_err(|error| {
            assert!(
                matches!(error, Error::Checkpoint { .. } | Error::MemoryLimit { .. }),
                "{error}"
            )
        })
        .ok()
}

#[test]
fn tables() {
    let (scratch, stream) = (Scratch::new(), &Device::cpu().stream().unwrap());
    let folders = [0, 2, 5].map(|index| {
        let (folder, mut table) =
            (scratch.path(&index.to_string()), trained(stream, &configs()[index], 1));
        let mut writer = Writer::open(&folder).unwrap();
        writer.save(stream, &table).unwrap();
        train(stream, &mut table, 1..2);
        table.erase(stream, Keys::even(&(0..40).collect::<Vec<_>>())).unwrap();
        writer.save_as(stream, &mut table, Save::Increment).unwrap();
        folder
    });
    fuzz("fuzz::checkpoints::tables", |rng| {
        let folder = mutate::pick(rng, &folders);
        let copy = damaged_copy(rng, folder);
        let loaded = Checkpoint::open(copy.path("")).and_then(|saved| saved.load_table(stream));
        let Some(mut table) = accepted(loaded) else { return false };
        let Step { keys, gradients, .. } = Step::random(table.config(), 0, 12, 40);
        table.apply(stream, Push::new().keys(Keys::even(&keys), &gradients).batch_size(2)).unwrap();
        // Damaged values may overflow, and a damaged limit may refuse keys.
        assert!(matches!(table.check(stream), Ok(()) | Err(Error::Faults(_))));
        let exported: usize =
            table.export(stream).unwrap().iter().map(|rows| rows.keys.len()).sum();
        assert_eq!(exported, table.len(stream).unwrap());
        true
    });
}

#[test]
fn merges() {
    let (scratch, stream) = (Scratch::new(), &Device::cpu().stream().unwrap());
    let (folder, mut config) = (scratch.path("model"), configs().swap_remove(2));
    config.min_count = 2;
    let (mut table, mut writer) = (trained(stream, &config, 2), Writer::open(&folder).unwrap());
    writer.save(stream, &table).unwrap();
    let earlier = Checkpoint::open(&folder).unwrap();
    train(stream, &mut table, 2..3);
    table.erase(stream, Keys::even(&(0..40).collect::<Vec<_>>())).unwrap();
    writer.save_as(stream, &mut table, Save::Increment).unwrap();
    fuzz("fuzz::checkpoints::merges", |rng| {
        let (copy, mut server) = (damaged_copy(rng, &folder), earlier.load_table(stream).unwrap());
        if rng.below(2) == 0 {
            train(stream, &mut server, 7..8);
        }
        let before = summary(stream, &server);
        let merged =
            Checkpoint::open(copy.path("")).and_then(|it| it.merge_into(stream, &mut server));
        let is_merged = accepted(merged).is_some();
        let exported = server.export(stream).unwrap().into_iter().map(|rows| rows.keys.len());
        assert_eq!(exported.sum::<usize>(), server.len(stream).unwrap());
        assert!(is_merged || summary(stream, &server) == before);
        is_merged
    });
}

#[test]
fn folds() {
    let (scratch, stream) = (Scratch::new(), &Device::cpu().stream().unwrap());
    let mut table = Table::new(stream, TableConfig::plain([1], Optimizer::Sgd, 1.0)).unwrap();
    let mut writer = Writer::open(scratch.path("")).unwrap();
    // One fold has been made, and the next save makes another. Few layers have files.
    for save in 0..62_u64 {
        if save % 16 == 0 {
            table.assign(stream, Keys::even(&[save, save + 1]), &[1.0; 2]).unwrap();
            table.erase(stream, Keys::even(&[save.wrapping_sub(16)])).unwrap();
        }
        writer.save_as(stream, &mut table, Save::Increment).unwrap();
    }
    assert_eq!(Checkpoint::open(scratch.path("")).unwrap().layers().len(), 32);
    fuzz("fuzz::checkpoints::folds", |rng| {
        let copy = damaged_copy(rng, &scratch.path(""));
        let writer = Writer::open(copy.path(""));
        let saved = writer.and_then(|mut it| it.save_as(stream, &mut table, Save::Increment));
        let loaded = saved.and_then(|_| Checkpoint::open(copy.path(""))?.load_table(stream));
        accepted(loaded).is_some()
    });
}

#[test]
fn graphs() {
    let (scratch, stream) = (Scratch::new(), &Device::cpu().stream().unwrap());
    let mut weighted =
        EdgeList::from_pairs((0..30).map(|edge| (edge % 7 * 1001, edge % 11 * 1001)));
    let plain = weighted.clone();
    (weighted.weights, weighted.edge_ids) = (Some(vec![0.5; 30]), Some((0..30).collect()));
    let graph = HostGraph::with_edge_types(&[("a", (&weighted).into()), ("b", (&plain).into())]);
    Writer::open(scratch.path("graph")).unwrap().save_graph(&graph.unwrap()).unwrap();
    fuzz("fuzz::checkpoints::graphs", |rng| {
        let copy = damaged_copy(rng, &scratch.path("graph"));
        let loaded = Checkpoint::open(copy.path("")).and_then(|saved| saved.load_graph());
        let Some(graph) = accepted(loaded) else { return false };
        let table = GraphTable::new(stream, &graph).unwrap();
        let batch =
            table.mini_batch(stream, graph.nodes(), &[Hop::new(2)], Sampling::new(0)).unwrap();
        assert!(batch.nodes.to_vec(stream).unwrap().starts_with(graph.nodes()));
        let by_weight = Sampling::new(0).method(Method::Weighted);
        if let Ok(sample) = table.sample_neighbors(stream, 0, graph.nodes(), 2, by_weight) {
            assert!(
                sample.counts.to_vec(stream).unwrap().iter().all(|count| (0..=2).contains(count))
            );
        }
        true
    });
}

#[test]
fn typed_graphs() {
    let (scratch, stream) = (Scratch::new(), &Device::cpu().stream().unwrap());
    let list = EdgeList::from_pairs((0..30).map(|edge| (edge % 7 * 1001, edge % 4)));
    let times = Vec::from_iter((0..30).map(|edge| edge * 7 % 11 - 5));
    let graph = HostGraph::builder()
        .nodes("user", &[5])
        .text_nodes("tag", TextIds::from_iter(["a", "b", "", "größe", "unused"]))
        .edges(EdgeSet::new("likes", "user", "tag", &list).times(&times).with_reverse("liked"));
    Writer::open(scratch.path("graph")).unwrap().save_graph(&graph.build().unwrap()).unwrap();
    fuzz("fuzz::checkpoints::typed_graphs", |rng| {
        let copy = damaged_copy(rng, &scratch.path("graph"));
        let loaded = Checkpoint::open(copy.path("")).and_then(|saved| saved.load_graph());
        let Some(graph) = accepted(loaded) else { return false };
        GraphTable::new(stream, &graph).unwrap();
        for (index, own) in graph.schema().edge_types().iter().enumerate() {
            let (csr, times) = (graph.to_csr(index).unwrap(), graph.times(index).unwrap());
            assert!(csr.neighbors.iter().all(|&id| graph.contains_in(own.neighbor_type, id)));
            let mut rows = csr.offsets.windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
            assert!(times.is_none_or(|times| rows.all(|row| times[row].is_sorted())));
        }
        for (index, own) in graph.schema().node_types().iter().enumerate() {
            let has_text = |&id: &u64| own.texts.as_ref().is_none_or(|all| all.text(id).is_some());
            assert!(graph.nodes_of(index).unwrap().iter().all(has_text));
        }
        true
    });
}
