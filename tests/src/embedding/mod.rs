//! The embedding table.

mod capture;
mod counts;
mod ctr;
mod errors;
mod finite;
mod golden;
mod half_gradients;
mod handles;
mod limits;
mod memory;
pub mod model;
pub mod pooled;
mod precision;
mod properties;
mod pull;
mod push;
mod sort_ahead;
mod streams;
mod waiting;

use warpstore::Stream;
use warpstore::embedding::{
    Initializer, Keys, Optimizer, Pulled, Store, Table, TableConfig, TableOf, Trainable,
};

/// Settings with one slot for each dim, whose vectors all start at `initial`.
fn constant(dims: &[usize], optimizer: Optimizer, rate: f32, initial: f32) -> TableConfig {
    let mut config = TableConfig::plain(dims.iter().copied(), optimizer, rate);
    for space in &mut config.spaces {
        space.initializer = Some(Initializer::Constant(initial));
    }
    config
}

/// A table under SGD at rate 1 whose vectors start at zero, so a row is minus its gradients' sum.
fn counter(stream: &Stream, dims: &[usize]) -> Table {
    Table::new(stream, constant(dims, Optimizer::Sgd, 1.0, 0.0)).unwrap()
}

/// Junk for the output of a pull of evenly divided keys.
fn junk(table: &TableOf<impl Store + ?Sized>, keys: &[u64]) -> Vec<f32> {
    let slots = table.config().slots.len();
    let columns: usize = (0..slots).map(|slot| table.config().width(slot)).sum();
    vec![f32::NAN; keys.len() / slots * columns]
}

fn pull(
    table: &mut TableOf<impl Trainable + ?Sized>,
    stream: &Stream,
    keys: &[u64],
) -> (Pulled, Vec<f32>) {
    let mut rows = junk(table, keys);
    (table.pull(stream, Keys::even(keys), &mut rows).unwrap(), rows)
}

fn lookup(table: &TableOf<impl Store + ?Sized>, stream: &Stream, keys: &[u64]) -> Vec<f32> {
    let mut rows = junk(table, keys);
    table.lookup(stream, Keys::even(keys), &mut rows).unwrap();
    rows
}

fn step(
    table: &mut TableOf<impl Trainable + ?Sized>,
    stream: &Stream,
    keys: &[u64],
    gradients: &[f32],
) {
    let (pulled, _) = pull(table, stream, keys);
    table.push(stream, pulled, gradients).unwrap();
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_within(found, expected, tolerance, tolerance, what);
}

#[track_caller]
pub fn assert_within(found: &[f32], expected: &[f32], atol: f32, rtol: f32, what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_close = (found - expected).abs() <= atol + rtol * expected.abs();
        assert!(is_close, "{what}: element {at} is {found}, not {expected}");
    }
}
