//! Vectors in and out of the command, and its daily loop.

mod daily;
mod export;
mod guide;
mod import;
mod library;
mod lookup;
mod serving;

use std::collections::BTreeMap;
use std::fs::File;

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};
use warpstore::Device;
use warpstore::checkpoint::Checkpoint;
use warpstore::embedding::Rows;

use crate::command::Shell;
use crate::files::Scratch;
use crate::support::Rng;

/// A log with a category, a number and a bag. Each seed has users of its own.
fn clicks(seed: u64, rows: usize) -> String {
    let rng = &mut Rng::new(seed);
    let row = |_| {
        let (user, item) = (100 * seed as usize + rng.below(150), rng.below(6));
        let (label, price, tag) = (u8::from(rng.below(6) < item), rng.below(90), rng.below(3));
        format!("{label},u{user},i{item},{price}.5,t{tag}|all\n")
    };
    "label,user,item,price,tags\n".to_owned() + &String::from_iter((0..rows).map(row))
}

/// With the logs `day1.csv` to `day4.csv`.
fn with_days(device: &'static str) -> Shell {
    let shell = Shell::empty(device);
    (1..=4).for_each(|day| _ = shell.scratch.write(&format!("day{day}.csv"), clicks(day, 600)));
    shell
}

/// Also with a model in `m`, which has learned the first day.
fn trained() -> Shell {
    let shell = with_days("cpu");
    shell.text("train --data day1.csv --save m");
    shell
}

/// The rows of each key space of a checkpoint, as a load gives them.
fn loaded(shell: &Shell, folder: &str) -> Vec<Rows> {
    let stream = &Device::cpu().stream().unwrap();
    let checkpoint = Checkpoint::open(shell.scratch.path(folder)).unwrap();
    checkpoint.load_table(stream).unwrap().export(stream).unwrap()
}

/// The values of each key space and key.
fn by_key(spaces: &[Rows]) -> BTreeMap<(usize, u64), Vec<f32>> {
    let mut all = BTreeMap::new();
    for (space, Rows { keys, values, .. }) in spaces.iter().enumerate() {
        let width = values.len() / keys.len().max(1);
        let row = |(at, &key): (usize, _)| ((space, key), values[at * width..][..width].to_vec());
        all.extend(keys.iter().enumerate().map(row));
    }
    all
}

/// The rows of a Parquet file, by a reader that shares no code with the library's.
fn records(shell: &Shell, name: &str) -> Vec<BTreeMap<String, Field>> {
    let file = SerializedFileReader::new(File::open(shell.scratch.path(name)).unwrap()).unwrap();
    let rows = file.get_row_iter(None).unwrap().map(Result::unwrap);
    rows.map(Row::into_columns).map(BTreeMap::from_iter).collect()
}

/// A shell in the folder of a model that version 0.1.0 saved, with the rows that it predicted.
fn released_model() -> Shell {
    within(
        kept!("v1-model-table": "manifest.json", "part-95d17b6556235d0f-000-00000.safetensors", "rows.csv"),
    )
}

fn within(folder: Scratch) -> Shell {
    let mut shell = Shell::empty("cpu");
    shell.scratch = folder;
    shell
}
