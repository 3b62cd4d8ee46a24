//! Adding to a map's values and to a pool's rows when keys repeat.

use std::collections::BTreeMap;

use warpstore::map::{Addend, HashMap, PooledMap};
use warpstore::{Buffer, FaultKind, Stream};

use crate::support::{Rng, assert_fault};

on_each_device!(
    every_repeat_is_added,
    up_to_256_values_are_added_one_after_another,
    floats_have_the_bits_of_the_documented_order,
    integers_wrap_in_long_sums,
    a_sum_that_is_not_a_number_has_fixed_bits,
    every_position_that_shares_a_row_is_added,
);
on_cpu_and_gpu!(a_million_repeats_are_all_added);

/// The values of `keys`, which start at `old`, after one `add`.
fn added<V: Addend>(stream: &Stream, keys: &[u64], old: V, batch: &[u64], values: &[V]) -> Vec<V> {
    let (mut map, mut sums) = (HashMap::new(stream).unwrap(), vec![old; keys.len()]);
    map.insert(stream, keys, &sums).unwrap();
    map.add(stream, batch, values).unwrap();
    map.get(stream, keys, &mut sums, &mut vec![0; keys.len()]).unwrap();
    assert_eq!(map.len(stream).unwrap(), keys.len());
    sums
}

/// Key `k` as often as `counts[k]` says, in a random order.
fn shuffled(rng: &mut Rng, counts: &[usize]) -> Vec<u64> {
    let mut keys: Vec<u64> = (0..).zip(counts).flat_map(|(key, &n)| vec![key; n]).collect();
    (1..keys.len()).for_each(|at| keys.swap(at, rng.below(at + 1)));
    keys
}

/// Floats of many magnitudes, so that almost any other order gives another sum.
fn uneven_floats(rng: &mut Rng, len: usize) -> Vec<f32> {
    rng.floats(len).iter().map(|value| value * 1.1_f32.powi(rng.below(60) as i32)).collect()
}

/// The order that docs/map.md describes: the first value, each full run of 256, and the rest.
fn documented_sum(old: f32, values: &[f32]) -> f32 {
    let Some((first, repeats)) = values.split_first() else { return old };
    let (runs, rest) = repeats.as_chunks::<256>();
    let runs = runs.iter().map(|run| run[1..].iter().fold(run[0], |sum, value| sum + value));
    runs.chain(rest.iter().copied()).fold(old + first, |sum, value| sum + value)
}

/// One column of the rows at the positions that have this key.
fn column_of(key: u64, batch: &[u64], rows: &[f32], width: usize, column: usize) -> Vec<f32> {
    let own = batch.iter().zip(rows.chunks(width)).filter(|&(&other, _)| other == key);
    own.map(|(_, row)| row[column]).collect()
}

fn every_repeat_is_added(stream: &Stream) {
    let (keys, batch) = ([1, u64::MAX, 3], [9, 1, u64::MAX, 1, 9, u64::MAX, 1]);
    let sums = added(stream, &keys, 1000_u32, &batch, &[1, 2, 4, 8, 16, 32, 64]);
    assert_eq!(sums, [1074, 1036, 1000]);
}

fn up_to_256_values_are_added_one_after_another(stream: &Stream) {
    let rng = &mut Rng::new(1);
    let batch = shuffled(rng, &[256, 2, 255, 31, 1]);
    let values: Vec<f64> =
        uneven_floats(rng, batch.len()).iter().map(|&x| 0.1 / x as f64).collect();
    let mut model = BTreeMap::new();
    batch.iter().zip(&values).for_each(|(key, value)| *model.entry(key).or_insert(0.3) += value);
    assert_eq!(
        added(stream, &[0, 1, 2, 3, 4], 0.3, &batch, &values),
        Vec::from_iter(model.into_values())
    );
}

fn floats_have_the_bits_of_the_documented_order(stream: &Stream) {
    // Around the length of a run, and in batches on both sides of a sort's tile. Key 0 is absent.
    let cases: [&[usize]; 4] =
        [&[0, 257], &[0, 256], &[300, 257, 258, 0, 513, 1, 512, 700], &[2, 3000, 1, 1500, 7]];
    for (seed, counts) in (0..).zip(cases) {
        let rng = &mut Rng::new(seed);
        let (keys, batch) = (Vec::from_iter(1..counts.len() as u64), shuffled(rng, counts));
        let values = uneven_floats(rng, 3 * batch.len());
        let sums = added(stream, &keys, [0.7_f32; 3], &batch, values.as_chunks().0);
        for (&key, sum) in keys.iter().zip(sums) {
            let expected =
                [0, 1, 2].map(|at| documented_sum(0.7, &column_of(key, &batch, &values, 3, at)));
            assert_eq!(sum.map(f32::to_bits), expected.map(f32::to_bits), "{key} of {counts:?}");
        }
    }
}

fn integers_wrap_in_long_sums(stream: &Stream) {
    let batch = [5; 600];
    assert_eq!(added(stream, &[5], [1, 0], &batch, &[[-1_i32, 1 << 30]; 600]), [[-599, 0]]);
    assert_eq!(added(stream, &[5], 7, &batch, &[u64::MAX; 600]), [7_u64.wrapping_sub(600)]);
}

fn a_sum_that_is_not_a_number_has_fixed_bits(stream: &Stream) {
    let values = [f32::INFINITY, f32::from_bits(0xffc0_1234), f32::NEG_INFINITY];
    let sums = added(stream, &[1, 2], 0.0, &[1, 2, 1], &values);
    assert_eq!(bytemuck::cast_slice::<f32, u32>(&sums), [f32::NAN.to_bits(); 2]);
    let sums = added(stream, &[1], f64::INFINITY, &[1], &[f64::NEG_INFINITY]);
    assert_eq!(sums[0].to_bits(), f64::NAN.to_bits());
}

fn every_position_that_shares_a_row_is_added(stream: &Stream) {
    for width in [1, 5, 40] {
        let rng = &mut Rng::new(width as u64);
        let pool = Buffer::from_slice(stream, &vec![0.7; 3 * width]).unwrap();
        let mut map = PooledMap::new(stream, pool, width).unwrap();
        // Keys 0 and 3 share a row, and key 4 has none.
        map.insert(stream, &[0, 1, 2], 0).unwrap();
        map.insert(stream, &[3], 0).unwrap();
        let batch = shuffled(rng, &[290, 3, 0, 280, 260]);
        let rows = uneven_floats(rng, batch.len() * width);
        map.add(stream, &batch, &rows).unwrap();

        let first_miss = batch.iter().position(|&key| key == 4).unwrap();
        assert_fault(map.check(stream), FaultKind::MissingKey, 260, first_miss as u64);
        let numbers: Vec<u64> = batch.iter().map(|&key| if key == 3 { 0 } else { key }).collect();
        for (at, sum) in map.pool().to_vec(stream).unwrap().into_iter().enumerate() {
            let own = column_of((at / width) as u64, &numbers, &rows, width, at % width);
            assert_eq!(sum.to_bits(), documented_sum(0.7, &own).to_bits(), "{at} at width {width}");
        }
    }
}

fn a_million_repeats_are_all_added(stream: &Stream) {
    let rng = &mut Rng::new(2);
    let batch = shuffled(rng, &[1_000_000, 40_000]);
    assert_eq!(added(stream, &[0, 1], 0_u64, &batch, &vec![1; batch.len()]), [1_000_000, 40_000]);
    let values = uneven_floats(rng, batch.len());
    let expected = [0, 1].map(|key| documented_sum(0.0, &column_of(key, &batch, &values, 1, 0)));
    assert_eq!(added(stream, &[0, 1], 0.0, &batch, &values), expected);
}
