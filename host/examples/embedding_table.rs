//! Trains an embedding table: first a row for each key, then a pooled row for each bag of keys.
//!
//! The rows come to the host here, to be read. Give the same calls a `Buffer` to keep them on the
//! device, and they only queue work.

use warpstore::embedding::{Bags, Keys, Optimizer, Table, TableConfig};
use warpstore::{Device, Result};

/// The gradient of half the squared distance from `rows` to `wanted`.
fn gradient<const N: usize>(rows: [f32; N], wanted: [f32; N]) -> [f32; N] {
    std::array::from_fn(|at| rows[at] - wanted[at])
}

fn is_near<const N: usize>(rows: [f32; N], wanted: [f32; N]) -> bool {
    gradient(rows, wanted).iter().all(|difference| difference.abs() < 1e-3)
}

fn main() -> Result<()> {
    let stream = Device::auto()?.stream()?;
    // One slot with vectors of 2. Any `u64` is a key, and gets its row in its first pull.
    let mut table = Table::new(&stream, TableConfig::plain([2], Optimizer::Sgd, 0.5))?;

    let (keys, wanted) = (Keys::even(&[7, u64::MAX]), [1.0, 2.0, -3.0, 0.5]);
    let mut rows = [0.0_f32; 2 * 2];
    for _ in 0..30 {
        let pulled = table.pull(&stream, keys, &mut rows)?;
        table.push(&stream, pulled, &gradient(rows, wanted))?;
    }
    table.lookup(&stream, keys, &mut rows)?;
    println!("On {}, two keys have learned the rows {rows:.2?}.", stream.device().name());
    assert!(is_near(rows, wanted));

    // The offsets cut these keys into the bags {10, 11, 12} and {12, 13}. Each gives its mean row,
    // and a push shares the bag's gradient among its keys. Key 12 is still updated only once.
    let (keys, bags) = (Keys::even(&[10, 11, 12, 12, 13]), Bags::mean(&[0, 3, 5]));
    for _ in 0..100 {
        let pulled = table.pull_pooled(&stream, keys, bags, &mut rows)?;
        table.push(&stream, pulled, &gradient(rows, wanted))?;
    }
    table.lookup_pooled(&stream, keys, bags, &mut rows)?;
    println!("Two bags have learned the means {rows:.2?}.");
    assert!(is_near(rows, wanted));

    // A lookup creates nothing: an unknown key gives zeros.
    let mut unknown = [1.0_f32; 2];
    table.lookup(&stream, Keys::even(&[99]), &mut unknown)?;
    assert_eq!((unknown, table.len(&stream)?), ([0.0; 2], 6));

    // A push skips a gradient that is not finite, and leaves the report to a check.
    table.check(&stream)
}
