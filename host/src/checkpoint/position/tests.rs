//! Positions in real folders.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tempfile::TempDir;
use warpstore_kernels::hash::splitmix64;

use super::CatchUp::{FromLayer, StartAgain};
use super::*;
use crate::checkpoint::block::Block;
use crate::checkpoint::part::{Extent, read_parts};
use crate::checkpoint::{Save, Writer};
use crate::embedding::{Keys, Optimizer, Table, TableConfig};
use crate::{Device, Stream};

/// A table whose rows are one number, and the folder that it saves to.
struct Trainer {
    folder: TempDir,
    writer: Option<Writer>,
    stream: Stream,
    table: Table,
}

impl Trainer {
    fn new() -> Self {
        let (folder, stream) = (tempfile::tempdir().unwrap(), Device::cpu().stream().unwrap());
        let table = Table::new(&stream, TableConfig::plain([1], Optimizer::Sgd, 1.0)).unwrap();
        Self { folder, writer: None, stream, table }
    }

    /// An empty table, and a copy of `folder`.
    fn with_copy_of(folder: impl AsRef<Path>) -> Self {
        let trainer = Self::new();
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), trainer.folder.path().join(entry.file_name())).unwrap();
        }
        trainer
    }

    fn set(&mut self, key: u64, value: f32) -> &mut Self {
        self.table.assign(&self.stream, Keys::even(&[key]), &[value]).unwrap();
        self
    }

    fn save(&mut self, save: Save) -> Manifest {
        let writer = self.writer.get_or_insert_with(|| Writer::open(&self.folder).unwrap());
        writer.save_as(&self.stream, &mut self.table, save).unwrap();
        Manifest::read(self.folder.path()).unwrap()
    }

    /// An increment of one row for each key.
    fn add(&mut self, keys: std::ops::Range<u64>) -> Vec<Manifest> {
        keys.map(|key| self.set(key, 1.0).save(Save::Increment)).collect()
    }

    fn apply(&self, layers: &[Layer], rows: &mut BTreeMap<u64, f32>) {
        let (parts, layouts) =
            (layers.iter().flat_map(Layer::files), self.table.config().list_layouts());
        let applied = read_parts(self.folder.path(), parts, Extent::All, |_, tensors| {
            let block = Block::of(tensors, &layouts, Extent::All).unwrap().remove(&0).unwrap();
            block.erased.iter().for_each(|key| _ = rows.remove(key));
            rows.extend(block.rows.keys.into_iter().zip(block.rows.values));
            Ok(())
        });
        applied.unwrap();
    }
}

#[test]
fn only_new_layers_with_files_are_applied() {
    let mut trainer = Trainer::new();
    let empty = trainer.save(Save::Full);
    assert_eq!(empty.catch_up(empty.position()), FromLayer(1));
    let one = trainer.set(1, 1.0).save(Save::Increment);
    let unchanged = trainer.save(Save::Increment);
    assert_eq!(unchanged.position(), one.position());
    assert_eq!(unchanged.catch_up(one.position()), FromLayer(3));
    let two = trainer.set(2, 1.0).save(Save::Increment);
    let starts = [&empty, &one, &two].map(|earlier| two.catch_up(earlier.position()));
    assert_eq!(starts, [1, 3, 4].map(FromLayer));

    assert_eq!(one.catch_up(two.position()), StartAgain, "the folder has gone back");
    let full = trainer.save(Save::Full);
    assert_eq!([&empty, &two].map(|earlier| full.catch_up(earlier.position())), [StartAgain; 2]);
    assert_eq!(empty.catch_up(full.position()), StartAgain);
}

#[test]
fn one_writer_s_saves_are_known_through_any_number_of_folds() {
    let manifests = Trainer::new().add(0..300);
    for (earlier, later) in manifests.iter().zip(&manifests[1..]) {
        assert_eq!(later.catch_up(earlier.position()), FromLayer(later.layers.len() - 1));
        assert_ne!(manifests[299].catch_up(earlier.position()), StartAgain);
    }
    assert!(manifests[299].layers.iter().all(|layer| layer.replaces.len() <= 1));
}

#[test]
fn only_the_saves_of_the_oldest_writers_are_forgotten() {
    let mut trainer = Trainer::new();
    let reopen_and_add = |key: u64| {
        trainer.writer = None;
        trainer.set(key % 3, key as f32).save(Save::Increment)
    };
    let manifests = Vec::from_iter((0..200).map(reopen_and_add));
    let is_known =
        |index: usize| manifests[199].catch_up(manifests[index].position()) != StartAgain;
    assert!(is_known(0) && !is_known(1) && (200 - 128..200).all(is_known));
}

#[test]
fn a_copy_continues_only_the_saves_from_before_it_was_made() {
    let mut original = Trainer::new();
    let shared = original.add(0..5);
    let mut copy = Trainer::with_copy_of(&original.folder);
    let (own, copied) = (original.add(5..40), copy.add(100..170).pop().unwrap());
    let start = |earlier: &Manifest| copied.catch_up(earlier.position());
    assert!(shared.iter().all(|earlier| start(earlier) == FromLayer(1)));
    assert!(own.iter().all(|earlier| start(earlier) == StartAgain));
}

#[test]
fn a_manifest_of_version_0_1_has_positions() {
    let text = include_bytes!("../../../../tests/checkpoints/v1-plain/manifest.json");
    let whole = Manifest::from_text(Path::new("v1-plain"), text).unwrap();
    let base = Manifest { layers: whole.layers[..1].to_vec(), ..whole.clone() };
    assert_eq!(whole.catch_up(base.position()), FromLayer(1));
    assert_eq!(whole.catch_up(whole.position()), FromLayer(2));
    assert_eq!(base.catch_up(whole.position()), StartAgain);
}

#[test]
fn a_save_by_version_0_1_forgets_only_the_folded_saves() {
    let manifests = Trainer::new().add(0..34);
    let mut rewritten = manifests[33].clone();
    rewritten.layers.iter_mut().for_each(|layer| layer.replaces.clear());
    let starts = [0, 5, 32].map(|earlier| rewritten.catch_up(manifests[earlier].position()));
    assert_eq!(starts, [FromLayer(1), StartAgain, FromLayer(3)]);
}

#[test]
fn followers_of_any_lag_end_up_with_the_table_s_rows() {
    for seed in 0..3 {
        let (mut trainer, mut state) = (Trainer::new(), splitmix64(seed));
        let mut below = |limit: u64| {
            state = splitmix64(state);
            state % limit
        };
        let start = trainer.save(Save::Full).position();
        let mut followers = [1, 2, 7, 20, 50].map(|lag| (lag, start, BTreeMap::new()));
        for step in 0..150 {
            for _ in 0..below(4) {
                match (below(3), below(60)) {
                    (0, key) => trainer.table.erase(&trainer.stream, Keys::even(&[key])).unwrap(),
                    (_, key) => _ = trainer.set(key, step as f32),
                }
            }
            if below(10) == 0 {
                trainer.writer = None;
            }
            let manifest = trainer.save(if step == 100 { Save::Full } else { Save::Increment });
            let table = trainer.table.export(&trainer.stream).unwrap().remove(0);
            let expected = BTreeMap::from_iter(table.keys.into_iter().zip(table.values));
            for (_, position, rows) in followers.iter_mut().filter(|(lag, ..)| below(*lag) == 0) {
                let first = match manifest.catch_up(*position) {
                    FromLayer(first) => first,
                    StartAgain => {
                        assert!(step >= 100);
                        rows.clear();
                        0
                    }
                };
                trainer.apply(&manifest.layers[first..], rows);
                *position = manifest.position();
                assert_eq!(*rows, expected, "seed {seed}, step {step}");
            }
        }
    }
}
