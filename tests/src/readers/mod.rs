//! The click-log readers.

mod columns;
mod errors;
mod inputs;
mod keys;
mod labels;
mod large;
mod libsvm;
mod multislot;
mod numbers;
mod order;
mod parquet;
mod real_data;
mod tables;

use std::path::Path;

use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;
use warpstore::data::{
    Batch, Batches, Columns, DataError, Dataset, Holdout, Schema, TextFormat, category_key,
    synthetic,
};

use crate::files::Scratch;

/// A row's label, and its bag in each slot.
type Row = (f32, Vec<Vec<u64>>);

fn collect(mut pass: Batches) -> Result<Vec<Batch>, DataError> {
    std::iter::from_fn(|| pass.next_batch().map(|batch| batch.cloned()).transpose()).collect()
}

fn batches(dataset: &Dataset, size: usize, holdout: f64) -> Result<Vec<Batch>, DataError> {
    collect(dataset.batches(size, Holdout::new(holdout)?)?)
}

/// The schema of a file, and all of its rows as one batch.
fn load(text: impl AsRef<[u8]>, columns: &Columns) -> Result<(Schema, Batch), DataError> {
    let scratch = Scratch::new();
    let dataset = Dataset::open(&[scratch.write("log", text)], columns)?;
    Ok((dataset.schema().clone(), only_batch(&dataset)?))
}

/// The rows of a file that is opened for predicting, as one batch.
fn load_unlabelled(text: impl AsRef<[u8]>, schema: &Schema) -> Result<Batch, DataError> {
    only_batch(&Dataset::unlabelled(&[Scratch::new().write("log", text)], schema)?)
}

fn only_batch(dataset: &Dataset) -> Result<Batch, DataError> {
    let [batch] = batches(dataset, 1 << 16, 0.0)?.try_into().expect("one batch");
    Ok(batch)
}

fn ids(batch: &Batch) -> impl Iterator<Item = &str> {
    (0..batch.rows()).map(|row| str::from_utf8(batch.id(row).unwrap()).unwrap())
}

fn written_as(text: TextFormat) -> Columns {
    Columns { text, ..Columns::default() }
}

fn rows_of(batches: &[Batch]) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in batches {
        assert_eq!(batch.first_row(), rows.len() as u64);
        assert_eq!(batch.slot_lengths().iter().sum::<usize>(), batch.keys().len());
        for (row, &label) in batch.labels().iter().enumerate() {
            let bags = (0..batch.slot_lengths().len()).map(|slot| batch.bag(slot, row).to_vec());
            rows.push((label, bags.collect()));
        }
    }
    rows
}

fn read_files(paths: &[impl AsRef<Path>], columns: &Columns) -> Result<Vec<Row>, DataError> {
    Ok(rows_of(&batches(&Dataset::open(paths, columns)?, 100, 0.0)?))
}

fn read_with(text: impl AsRef<[u8]>, columns: &Columns) -> Result<Vec<Row>, DataError> {
    read_files(&[Scratch::new().write("log", text)], columns)
}

fn read(text: impl AsRef<[u8]>) -> Result<Vec<Row>, DataError> {
    read_with(text, &Columns::default())
}

fn row(label: f32, cells: &[&str]) -> Row {
    (label, cells.iter().map(|cell| vec![category_key(cell.as_bytes())]).collect())
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

fn criteo_log(rows: u64) -> String {
    let mut text = Vec::new();
    synthetic::write_click_log(&mut text, rows, 3).unwrap();
    String::from_utf8(text).unwrap()
}

fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 100, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn assert_split(batches: &[Batch], size: usize, training: usize, rows: usize) {
    let pieces = |count: usize, held_out| {
        (0..count).step_by(size).map(move |first| (size.min(count - first), held_out))
    };
    let expected: Vec<_> = pieces(training, false).chain(pieces(rows - training, true)).collect();
    let found: Vec<_> = batches.iter().map(|batch| (batch.rows(), batch.is_held_out())).collect();
    assert_eq!(found, expected);
}
