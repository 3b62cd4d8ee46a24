//! Long bags, and keys that very many bags have.

use warpstore::Stream;
use warpstore::embedding::Pooling::{self, Mean, Sum};
use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};

use super::jagged::{Form, Jagged, bits};
use crate::embedding::model::Model;
use crate::embedding::{assert_close, constant, counter, lookup};
use crate::support::Rng;

/// The distinct keys in the bags.
const SPAN: usize = 50;

/// A slot of bags with the lengths `before`, then the one bag of `bag`, then those of `after`.
fn among(rng: &mut Rng, bag: &Jagged, before: &[u32], after: &[u32]) -> Jagged {
    let mut all = Jagged::new(rng, &bag.poolings, [before, &bag.lengths, after].concat(), SPAN);
    let start = before.iter().sum::<u32>() as usize;
    let own = start..start + bag.keys.len();
    all.keys[own.clone()].copy_from_slice(&bag.keys);
    match (&mut all.weights, &bag.weights) {
        (Some(all), Some(weights)) => all[own].copy_from_slice(weights),
        (all, _) => *all = None,
    }
    all
}

/// Pools a bag alone, against the model, and then at several places of several batches.
fn keeps_its_bits(stream: &Stream, dim: usize, len: u32, pooling: Pooling, crowd: usize) {
    let (rng, what) = (&mut Rng::new(len.into()), format!("{len} keys of dim {dim}, {pooling:?}"));
    let config = constant(&[dim], Optimizer::Sgd, 0.0, 0.0);
    let (mut table, mut model) = (Table::new(stream, config.clone()).unwrap(), Model::new(config));
    let (keys, values) = (Vec::from_iter(0..SPAN as u64), rng.floats(SPAN * dim));
    table.assign(stream, Keys::even(&keys), &values).unwrap();
    keys.iter().zip(values.chunks(dim)).for_each(|(&key, row)| model.assign(0, key, row));

    let mut bag = Jagged::new(rng, &[pooling], vec![len], SPAN);
    bag.weights.take_if(|_| pooling == Sum);
    let alone = bag.lookup(stream, &table, Form::STATED);
    assert_close(&alone, &bag.step_model(&mut model, &vec![0.0; dim])[0], 1e-4, &what);
    let crowd = Vec::from_iter((0..crowd).map(|_| rng.below(4) as u32));
    let places: [(&[u32], &[u32], _); 3] = [
        (&[len], &[], Form::STATED),
        (&[1, 0, 126], &[40, 3], Form::OPEN),
        (&crowd, &[520], Form::STATED),
    ];
    for (before, after, form) in places {
        let (_, output) = among(rng, &bag, before, after).pull(stream, &mut table, form);
        let found = &output[before.len() * dim..][..dim];
        assert!(bits(found) == bits(&alone), "{what}, after {} bags", before.len());
    }
}

fn a_bags_bits_depend_only_on_its_keys(stream: &Stream) {
    for (index, dim) in [3, 12, 16, 48, 128, 256, 600].into_iter().enumerate() {
        for (turn, len) in [7, 32, 33, 129, 513].into_iter().enumerate() {
            keeps_its_bits(stream, dim, len, [Sum, Mean][(index + turn) % 2], 30);
        }
    }
    keeps_its_bits(stream, 12, 5000, Mean, 30);
}

/// The size of a batch decides how much each warp takes.
fn a_bags_bits_do_not_depend_on_the_batch_size(stream: &Stream) {
    for (index, dim) in [3, 12, 16, 48, 128, 256, 600].into_iter().enumerate() {
        for (turn, len) in [33, 129, 513, 5000].into_iter().enumerate() {
            let crowd = if dim <= 48 { 100_000 } else { 2000 };
            keeps_its_bits(stream, dim, len, [Mean, Sum][(index + turn) % 2], crowd);
        }
    }
}

fn the_pull_that_creates_a_long_bags_rows_gives_the_bits_of_a_lookup(stream: &Stream) {
    let rng = &mut Rng::new(6);
    for dim in [3, 16, 48] {
        let mut table = Table::new(stream, TableConfig::plain([dim], Optimizer::Sgd, 0.1)).unwrap();
        // The second batch has old keys among the new.
        for span in [100, 300] {
            let batch = Jagged::new(rng, &[Mean], vec![33, 2, 513, 0, 129, 1100], span);
            let (_, pulled) = batch.pull(stream, &mut table, Form::OPEN);
            assert!(pulled[..dim].iter().all(|&value| value != 0.0));
            assert!(
                bits(&pulled) == bits(&batch.lookup(stream, &table, Form::STATED)),
                "dim {dim}"
            );
        }
    }
}

/// Key 0 has three positions in five and key 1 one. The numbers are whole, so every order is exact.
fn sum_huge_runs(stream: &Stream, dim: usize, len: usize) {
    let (rng, mut table) = (&mut Rng::new(7), counter(stream, &[dim]));
    let mut batch = Jagged::new(rng, &[Sum], [3, 0, 37].repeat(len / 40), 1);
    batch.keys.fill_with(|| [0, 0, 0, 1, 2 + rng.below(98) as u64][rng.below(5)]);
    let weights = Vec::from_iter((0..len).map(|_| 1.0 + rng.below(2) as f32));
    let gradients = Vec::from_iter((0..batch.samples() * dim).map(|_| rng.below(8) as f32));
    let mut expected = vec![0.0; 100 * dim];
    for (bag, row) in batch.offsets().windows(2).zip(gradients.chunks(dim)) {
        for at in bag[0] as usize..bag[1] as usize {
            let own = &mut expected[batch.keys[at] as usize * dim..][..dim];
            own.iter_mut().zip(row).for_each(|(sum, gradient)| *sum -= weights[at] * gradient);
        }
    }
    batch.weights = Some(weights);
    batch.step(stream, &mut table, Form::OPEN, &gradients);
    assert!(lookup(&table, stream, &Vec::from_iter(0..100)) == expected, "dim {dim}");
}

fn a_key_in_thousands_of_bags_gets_every_gradient(stream: &Stream) {
    sum_huge_runs(stream, 12, 8000);
}

fn huge_runs_of_any_width_get_every_gradient(stream: &Stream) {
    for (dim, len) in [(3, 300_000), (16, 80_000), (48, 80_000), (256, 60_000), (600, 60_000)] {
        sum_huge_runs(stream, dim, len);
    }
}

fn a_huge_runs_bits_depend_only_on_its_gradients(stream: &Stream) {
    for dim in [3, 16, 48] {
        let rng = &mut Rng::new(8);
        let mut batch = Jagged::new(rng, &[Sum], vec![1; 50_000], 1);
        batch.weights = None;
        let gradients = rng.floats(50_000 * dim);
        let [mut alone, mut mixed] = [(); 2].map(|()| counter(stream, &[dim]));
        batch.step(stream, &mut alone, Form::STATED, &gradients);
        // Key 0 is still once in each bag, but after other keys.
        batch.lengths.fill_with(|| 1 + rng.below(3) as u32);
        let bag = |len: &u32| (0..u64::from(*len)).rev();
        batch.keys = batch.lengths.iter().flat_map(bag).collect();
        batch.step(stream, &mut mixed, Form::OPEN, &gradients);
        assert_eq!(bits(&lookup(&alone, stream, &[0])), bits(&lookup(&mixed, stream, &[0])));
    }
}

on_each_device!(
    a_bags_bits_depend_only_on_its_keys,
    the_pull_that_creates_a_long_bags_rows_gives_the_bits_of_a_lookup,
    a_key_in_thousands_of_bags_gets_every_gradient,
    a_bags_bits_do_not_depend_on_the_batch_size,
    huge_runs_of_any_width_get_every_gradient,
    a_huge_runs_bits_depend_only_on_its_gradients,
);
