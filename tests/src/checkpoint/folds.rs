//! Many increments or deltas: their layers are folded, and load as they would have.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use warpstore::checkpoint::{Checkpoint, LayerKind, Save, Writer};
use warpstore::embedding::{Ctr, Keys, Optimizer, Rows, Serving, Table, TableConfig};
use warpstore::{Error, Stream};

use super::{cpu, load, manifest, numbers, parts, set, snapshot, too_deep, write_manifest};
use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::{Step, assert_error, configs, show};

on_each_device!(folded_deltas_hold_the_rows_as_they_were_saved);
on_cpu_and_gpu!(folded_increments_equal_the_table);

const MAX_LAYERS: usize = 32;

fn folded_increments_equal_the_table(stream: &Stream) {
    for (seed, index) in [(0, 0), (1, 2), (2, 5)] {
        let (scratch, mut rng) = (Scratch::new(), Rng::new(seed));
        let mut config = configs().swap_remove(index);
        config.min_count = 1 + seed as u32;
        let mut table = Table::new(stream, config.clone()).unwrap();
        let mut writer = Writer::open(scratch.path("")).unwrap();
        for _ in 0..100 {
            for _ in 0..rng.below(3) {
                let step = Step::random(&config, rng.next(), 1 + rng.below(4), 30);
                match rng.below(3) {
                    0 => table.erase(stream, Keys::even(&step.keys)).unwrap(),
                    _ => _ = step.run(stream, &mut table),
                }
            }
            writer.save_as(stream, &mut table, Save::Increment).unwrap();
            let saved = Checkpoint::open(scratch.path("")).unwrap();
            let loaded = saved.load_table(stream).unwrap();
            assert!(saved.layers().len() <= MAX_LAYERS);
            assert_eq!(loaded.export(stream).unwrap(), table.export(stream).unwrap());
            assert_eq!(loaded.waiting_keys(stream).unwrap(), table.waiting_keys(stream).unwrap());
        }
        let unchanged = writer.save_as(stream, &mut table, Save::Increment).unwrap();
        assert_eq!(unchanged.files, 0, "folds keep the fingerprints");
    }
}

/// The shows, clicks and delta score of each key of a `ctr` table without vectors.
fn scores(stream: &Stream, table: &Table) -> BTreeMap<u64, [f32; 3]> {
    let Rows { keys, values, state, .. } = table.export(stream).unwrap().remove(0);
    let rows = values.chunks(3).zip(state.chunks(3)).map(|(row, state)| [row[0], row[1], state[0]]);
    keys.into_iter().zip(rows).collect()
}

fn folded_deltas_hold_the_rows_as_they_were_saved(stream: &Stream) {
    let (scratch, mut rng) = (Scratch::new(), Rng::new(3));
    let rules = Serving { min_score: 0.0, min_delta_score: 1.5, ..Serving::default() };
    let mut table = Table::new(stream, TableConfig::ctr([0], Ctr::default())).unwrap();
    let (mut writer, mut model) = (Writer::open(scratch.path("")).unwrap(), BTreeMap::new());
    for save in 0..100 {
        // One click is too little for a delta, so the table's rows run ahead of the folder's.
        let mut key = || 1 + rng.below(15) as u64;
        show(stream, &mut table, &[(key(), 1.0, 1.0), (key(), 1.0, 1.0)]);
        if save % 3 == 0 {
            table.erase(stream, Keys::even(&[key()])).unwrap();
        }
        let rows = scores(stream, &table);
        model.retain(|key, _| rows.contains_key(key));
        model.extend(rows.into_iter().filter(|(_, row)| row[2] >= rules.min_delta_score));
        writer.save_as(stream, &mut table, Save::Delta(rules)).unwrap();

        let layers = Checkpoint::open(scratch.path("")).unwrap().layers();
        assert!(layers.len() <= MAX_LAYERS && layers.iter().all(|it| it.kind == LayerKind::Delta));
        if layers.len() < 5 || save % 10 == 9 {
            assert_eq!(scores(stream, &load(stream, scratch.path(""))), model, "save {save}");
        }
    }
    assert!(!model.is_empty() && model != scores(stream, &table));
}

#[test]
fn a_save_s_work_does_not_grow_with_the_number_of_saves() {
    let stream = &cpu();
    let rules = Serving { min_score: 0.0, ..Serving::default() };
    for (first, later) in [(Save::Full, Save::Increment), (Save::Base(rules), Save::Delta(rules))] {
        let (scratch, size) = (Scratch::new(), |path| fs::metadata(path).unwrap().len());
        let mut table = Table::new(stream, TableConfig::ctr([0], Ctr::default())).unwrap();
        show(stream, &mut table, &Vec::from_iter((1..100).map(|key| (key, 1.0, 1.0))));
        let mut writer = Writer::open(scratch.path("")).unwrap();
        writer.save_as(stream, &mut table, first).unwrap();
        let base = parts(scratch.path("")).remove(0);
        let (mut seen, mut saved, mut written) = (BTreeSet::from([base.clone()]), 0, 0);
        for count in 1..=500 {
            show(stream, &mut table, &[(1000 + count, 1.0, 1.0)]);
            let info = writer.save_as(stream, &mut table, later).unwrap();
            assert_eq!((info.rows, info.files), (1, 1));
            let parts = parts(scratch.path(""));
            assert!(parts.len() <= MAX_LAYERS && parts.contains(&base));
            assert!(count >= MAX_LAYERS as u64 || parts.len() as u64 == count + 1);
            assert!(size(scratch.path("manifest.json")) < 8000);
            assert_eq!(size(scratch.path("warpstore-writer.lock")), 0);
            saved += info.bytes;
            written +=
                parts.into_iter().filter(|it| seen.insert(it.clone())).map(size).sum::<u64>();
        }
        assert!(written < 2 * saved, "{written} bytes were written to save {saved}");
        assert_eq!(load(stream, scratch.path("")).len(stream).unwrap(), 599);
    }
}

/// A folder whose next increment folds, and its table.
fn about_to_fold(stream: &Stream) -> (Scratch, Writer, Table) {
    let (scratch, mut table) = (Scratch::new(), numbers(stream, 3));
    let mut writer = Writer::open(scratch.path("")).unwrap();
    for key in 0..MAX_LAYERS as u64 {
        set(stream, &mut table, key, 1.0);
        writer.save_as(stream, &mut table, Save::Increment).unwrap();
    }
    (scratch, writer, table)
}

#[test]
fn a_save_that_fails_in_or_after_a_fold_changes_nothing() {
    let stream = &cpu();
    let (scratch, mut writer, mut table) = about_to_fold(stream);
    let name = manifest(scratch.path(""))["checkpoint"]["layers"][1]["parts"][0]["name"].take();
    let part = scratch.path(name.as_str().unwrap());
    let whole = fs::read(&part).unwrap();
    // The last byte is of a value, which only a fold reads.
    fs::write(&part, [&whole[..whole.len() - 1], &[0xff]].concat()).unwrap();
    let before = snapshot(scratch.path(""));
    match writer.save_as(stream, &mut table, Save::Increment) {
        Err(Error::Checkpoint { path, .. }) => assert_eq!(path, part),
        other => panic!("{other:?}"),
    }
    assert_eq!(snapshot(scratch.path("")), before);

    fs::write(&part, whole).unwrap();
    let before = snapshot(scratch.path(""));
    writer.set_metadata(too_deep());
    assert_error(writer.save_as(stream, &mut table, Save::Increment), "recursion limit");
    assert_eq!(snapshot(scratch.path("")), before);
}

#[test]
fn hundreds_of_unfolded_layers_are_folded_at_once() {
    let stream = &cpu();
    let (scratch, writer, mut table) = about_to_fold(stream);
    drop(writer);
    // Applying the same increments again changes nothing.
    let mut long = manifest(scratch.path(""));
    let layers = long["checkpoint"]["layers"].as_array_mut().unwrap();
    (0..10).for_each(|_| layers.extend_from_within(1..MAX_LAYERS));
    write_manifest(scratch.path(""), long);
    Writer::open(scratch.path("")).unwrap().save_as(stream, &mut table, Save::Increment).unwrap();
    let saved = Checkpoint::open(scratch.path("")).unwrap();
    assert_eq!(Vec::from_iter(saved.layers().iter().map(|layer| layer.rows)), [3, 31, 0]);
    assert_eq!(
        saved.load_table(stream).unwrap().digest(stream).unwrap(),
        table.digest(stream).unwrap()
    );
}

#[test]
fn many_large_increments_give_way_to_a_full_save() {
    let (scratch, stream, keys) = (Scratch::new(), &cpu(), Vec::from_iter(0..2400));
    let mut table = Table::new(stream, TableConfig::plain([256], Optimizer::Sgd, 1.0)).unwrap();
    let mut writer = Writer::open(scratch.path("")).unwrap();
    for save in 0..=MAX_LAYERS {
        table.assign(stream, Keys::even(&keys), &vec![save as f32; 256 * keys.len()]).unwrap();
        let kind = writer.save_as(stream, &mut table, Save::Increment).unwrap().kind;
        assert_eq!(kind == LayerKind::Full, save % MAX_LAYERS == 0, "save {save}");
    }
    assert_eq!(parts(scratch.path("")).len(), 1);
}
