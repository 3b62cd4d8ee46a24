//! Rows stored or pulled in 16 bits.

use warpstore::embedding::{Bags, Ctr, Element, Keys, Optimizer, Precision, Table, TableConfig};
use warpstore::{Stream, bf16, f16};

use super::{constant, lookup, step};
use crate::support::Rng;

fn round(precision: Precision, value: f32) -> f32 {
    match precision {
        Precision::F32 => value,
        Precision::Bf16 => bf16::from_f32(value).to_f32(),
        Precision::F16 => f16::from_f32(value).to_f32(),
    }
}

fn assert_pulls_as<T: Element + Into<f32>>(
    table: &Table,
    stream: &Stream,
    keys: &[u64],
    stored: &[f32],
) {
    let expected: Vec<f32> = stored.iter().map(|&value| round(T::PRECISION, value)).collect();
    let (mut rows, mut sums) = (vec![T::zeroed(); stored.len()], vec![T::zeroed(); stored.len()]);
    table.lookup(stream, Keys::even(keys), &mut rows).unwrap();
    let singles: Vec<u32> = (0..=keys.len() as u32).collect();
    table.lookup_pooled(stream, Keys::even(keys), Bags::sum(&singles), &mut sums).unwrap();
    for found in [rows, sums] {
        assert!(
            found.into_iter().map(Into::into).eq(expected.iter().copied()),
            "{:?} from {table:?}",
            T::PRECISION
        );
    }
}

fn any_storage_is_pulled_as_any_type(stream: &Stream) {
    let keys: Vec<u64> = (1..=41).collect();
    for precision in [Precision::F32, Precision::Bf16, Precision::F16] {
        for (dim, head) in [(1, 0), (4, 0), (6, 0), (16, 0), (33, 0), (5, 3), (8, 3)] {
            let mut config = if head == 0 {
                TableConfig::plain([dim], Optimizer::Sgd, 1.0)
            } else {
                TableConfig::ctr([dim], Ctr::default())
            };
            config.precision = precision;
            let mut table = Table::new(stream, config).unwrap();
            let values = Rng::new(2).floats(keys.len() * (head + dim));
            table.assign(stream, Keys::even(&keys), &values).unwrap();
            let store = |(at, &value): (usize, &f32)| {
                if at % (head + dim) < head { value } else { round(precision, value) }
            };
            let stored: Vec<f32> = values.iter().enumerate().map(store).collect();
            assert_pulls_as::<f32>(&table, stream, &keys, &stored);
            assert_pulls_as::<bf16>(&table, stream, &keys, &stored);
            assert_pulls_as::<f16>(&table, stream, &keys, &stored);
            assert_eq!(table.export(stream).unwrap()[0].values, stored);
        }
    }
}

/// Rounding to nearest would leave every weight at 1.
fn steps_below_the_resolution_add_up_reproducibly(stream: &Stream) {
    let keys: Vec<u64> = (0..100).collect();
    for precision in [Precision::Bf16, Precision::F16] {
        let run = |keys: &[u64]| {
            let mut config = constant(&[10], Optimizer::Sgd, 1.0, 1.0);
            config.precision = precision;
            let mut table = Table::new(stream, config).unwrap();
            (0..100).for_each(|_| step(&mut table, stream, keys, &[1e-4; 1000]));
            table
        };
        let table = run(&keys);
        let weights = lookup(&table, stream, &keys);
        let mean = weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() / 1000.0;
        assert!((mean - 0.99).abs() < 1e-3, "the mean in {precision:?} is {mean}");
        // Steps are rounded independently, so no weight takes the whole way in every one.
        assert!(weights.iter().all(|&weight| weight > 0.95 && weight <= 1.0));
        let reversed: Vec<u64> = keys.iter().rev().copied().collect();
        assert_eq!(run(&reversed).digest(stream).unwrap(), table.digest(stream).unwrap());
    }
}

fn f16_saturates(stream: &Stream) {
    let mut config = constant(&[2], Optimizer::Sgd, 1.0, 0.0);
    config.precision = Precision::F16;
    let mut table = Table::new(stream, config).unwrap();
    step(&mut table, stream, &[1], &[1e9, -1e9]);
    assert_eq!(lookup(&table, stream, &[1]), [-65504.0, 65504.0]);
}

on_each_device!(
    any_storage_is_pulled_as_any_type,
    steps_below_the_resolution_add_up_reproducibly,
    f16_saturates
);
