//! Checkpoints.

/// Copies a folder of `tests/checkpoints`. Its files are built in, so that the bundle has them.
macro_rules! kept {
    ($folder:literal: $($name:literal),+ $(,)?) => {{
        let scratch = crate::files::Scratch::new();
        $(scratch.write($name, include_bytes!(concat!("../../checkpoints/", $folder, "/", $name)));)+
        scratch
    }};
}

mod damage;
mod deltas;
mod failures;
mod folds;
mod followers;
mod format;
mod graphs;
mod histories;
pub mod kills;
mod merge_failures;
mod metadata;
mod ranks;
mod readers;
mod released;
mod spans;
mod tables;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use warpstore::checkpoint::{Checkpoint, Save};
use warpstore::embedding::{
    Keys, Optimizer, Serving, Store, Table, TableConfig, TableOf, Trainable,
};
use warpstore::{Device, Stream};

fn cpu() -> Stream {
    Device::cpu().stream().unwrap()
}

/// A table whose rows are one number, with the keys below `len`.
fn numbers(stream: &Stream, len: u64) -> Table {
    let mut table = Table::new(stream, TableConfig::plain([1], Optimizer::Sgd, 1.0)).unwrap();
    let keys = Vec::from_iter(0..len);
    table.assign(stream, Keys::even(&keys), &vec![0.0; keys.len()]).unwrap();
    table
}

fn set(stream: &Stream, table: &mut Table, key: u64, value: f32) {
    table.assign(stream, Keys::even(&[key]), &[value]).unwrap();
}

fn load(stream: &Stream, folder: impl AsRef<Path>) -> Table {
    Checkpoint::open(folder).unwrap().load_table(stream).unwrap()
}

/// The folder's files whose names end in `ending`, sorted.
fn files(folder: impl AsRef<Path>, ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.to_str().unwrap().ends_with(ending)).collect();
    paths.sort();
    paths
}

pub fn parts(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    files(folder, ".safetensors")
}

fn merge(stream: &Stream, folder: impl AsRef<Path>, table: &mut TableOf<impl Trainable + ?Sized>) {
    Checkpoint::open(folder).unwrap().merge_into(stream, table).unwrap();
}

/// The digest, the number of keys and that of waiting keys.
pub fn summary(stream: &Stream, table: &TableOf<impl Store + ?Sized>) -> (u64, usize, usize) {
    (table.digest(stream).unwrap(), table.len(stream).unwrap(), table.waiting_keys(stream).unwrap())
}

/// Makes files unreadable, without the change of size that opening a checkpoint would notice.
pub fn blank(paths: &[PathBuf]) {
    for path in paths {
        fs::write(path, vec![0; path.metadata().unwrap().len() as usize]).unwrap();
    }
}

/// Every file of the folder, with its bytes.
fn snapshot(folder: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
    files(folder, "").into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn every_kind_of_save() -> [Save; 5] {
    let rules = Serving::default();
    [Save::Full, Save::Increment, Save::EndOfDay, Save::Base(rules), Save::Delta(rules)]
}

/// Metadata that a save refuses, with "recursion limit", after it has written every part.
fn too_deep() -> Value {
    (0..200).fold(Value::Null, |inner, _| vec![inner].into())
}

pub fn manifest(folder: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(folder.as_ref().join("manifest.json")).unwrap()).unwrap()
}

/// Writes an edited manifest with the right checksum.
pub fn write_manifest(folder: impl AsRef<Path>, mut manifest: Value) {
    let hash = xxhash_rust::xxh3::xxh3_64(manifest["checkpoint"].to_string().as_bytes());
    manifest["xxh3"] = format!("{hash:016x}").into();
    fs::write(folder.as_ref().join("manifest.json"), manifest.to_string()).unwrap();
}
