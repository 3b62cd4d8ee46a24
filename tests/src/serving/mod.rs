//! Serving tables, and the saves that feed them.

mod encodings;
mod kills;
mod lookups;
mod plain_saves;
mod readers;
mod updates;

use std::path::Path;

use warpstore::Stream;
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::embedding::{
    Encoding, Keys, Optimizer, Rows, Serving, ServingTable, Store, Table, TableConfig, TableOf,
};

use crate::files::Scratch;

const ENCODINGS: [Encoding; 5] =
    [Encoding::F32, Encoding::F16, Encoding::Bf16, Encoding::Int8, Encoding::Int4];

/// Thresholds that every `ctr` row meets.
const ALL: Serving = Serving { min_score: 0.0, min_delta_score: 0.0, max_unseen_days: u32::MAX };
const BASE: Save = Save::Base(ALL);
const DELTA: Save = Save::Delta(ALL);

fn serve(stream: &Stream, folder: impl AsRef<Path>, encoding: Encoding) -> ServingTable {
    Checkpoint::open(folder).unwrap().load_serving(stream, encoding).unwrap()
}

/// The table as a server gets it from a full save.
fn served(stream: &Stream, table: &Table, encoding: Encoding) -> ServingTable {
    let scratch = Scratch::new();
    Writer::open(scratch.path("")).unwrap().save(stream, table).unwrap();
    serve(stream, scratch.path(""), encoding)
}

/// The keys of each key space, and the bits of their values.
pub fn contents(
    stream: &Stream,
    table: &TableOf<impl Store + ?Sized>,
) -> Vec<(Vec<u64>, Vec<u32>)> {
    let bits = |rows: Rows| (rows.keys, rows.values.into_iter().map(f32::to_bits).collect());
    table.export(stream).unwrap().into_iter().map(bits).collect()
}

/// An empty table of one key space, which Adam trains.
fn vectors(stream: &Stream, dim: usize) -> Table {
    Table::new(stream, TableConfig::plain([dim], Optimizer::adam(), 0.1)).unwrap()
}

/// Gives every coordinate of some keys of slot 0 one value.
fn fill(stream: &Stream, table: &mut Table, keys: impl IntoIterator<Item = u64>, value: f32) {
    let keys = Vec::from_iter(keys);
    let values = vec![value; keys.len() * table.config().width(0)];
    table.assign(stream, Keys::even(&keys).only(&[0]), &values).unwrap();
}

fn erase(stream: &Stream, table: &mut Table, keys: impl IntoIterator<Item = u64>) {
    table.erase(stream, Keys::even(&Vec::from_iter(keys)).only(&[0])).unwrap();
}
