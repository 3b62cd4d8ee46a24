//! Merging gradients.

use warpstore::embedding::{Keys, Merge, Optimizer, Push, Table};
use warpstore::{Buffer, FaultKind, Stream};

use super::{assert_close, constant, counter, lookup, pull, step};
use crate::support::{Rng, assert_fault};

fn duplicates_are_merged_before_the_optimizer(stream: &Stream) {
    for merge in [Merge::Deterministic, Merge::Atomic] {
        let mut table = Table::new(stream, constant(&[1], Optimizer::adagrad(), 0.5, 0.0)).unwrap();
        table
            .apply(stream, Push::new().keys(Keys::even(&[7, 7, 7]), &[1.0, 2.0, 3.0]).merge(merge))
            .unwrap();
        let rows = table.export(stream).unwrap().remove(0);
        assert_eq!((rows.values, rows.state), (vec![-0.5], vec![36.0]));
    }
}

fn mixed_dims_keep_to_their_own_state(stream: &Stream) {
    let dims = [1, 3, 8, 33, 129];
    let mut table = Table::new(stream, constant(&dims, Optimizer::adam(), 0.1, 1.0)).unwrap();
    drop(pull(&mut table, stream, &[1, 2, 3].repeat(5)));
    step(&mut table, stream, &[2; 5], &vec![1.0; dims.iter().sum()]);
    for (rows, dim) in table.export(stream).unwrap().iter().zip(dims) {
        let spread =
            |parts: &[f32]| parts.iter().flat_map(|&value| vec![value; dim]).collect::<Vec<_>>();
        assert_close(&rows.values, &spread(&[1.0, 0.9, 1.0]), 1e-6, "weights");
        assert_close(&rows.state, &spread(&[0.0, 0.0, 0.1, 0.001, 0.0, 0.0]), 1e-7, "m and v");
    }
}

fn a_gradient_that_is_not_finite_skips_its_key(stream: &Stream) {
    for merge in [Merge::Deterministic, Merge::Atomic] {
        let mut table = Table::new(stream, constant(&[2], Optimizer::adagrad(), 1.0, 5.0)).unwrap();
        // Key 3 has a long run, with one bad gradient in its middle.
        let keys = [&[2, 1][..], &[3; 100]].concat();
        let mut gradients = vec![1.0; 2 * keys.len()];
        (gradients[3], gradients[120]) = (f32::NAN, f32::INFINITY);
        table.apply(stream, Push::new().keys(Keys::even(&keys), &gradients).merge(merge)).unwrap();
        assert_fault(table.check(stream), FaultKind::NonFinite, 2, 1);
        let rows = table.export(stream).unwrap().remove(0);
        assert_eq!(rows.values, [5.0, 5.0, 4.0, 4.0, 5.0, 5.0]);
        assert_eq!(rows.state, [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
    }
}

fn a_duplicate_among_merged_rows_is_detected(stream: &Stream) {
    let mut table = counter(stream, &[1, 1]);
    let push = Push::new().keys(Keys::even(&[4, 5, 4, 4, 5, 6]), &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    table.apply(stream, push.merge(Merge::AlreadyMerged)).unwrap();
    assert_fault(table.len(stream), FaultKind::DuplicateKey, 1, 2);
    assert_eq!(lookup(&table, stream, &[4, 5, 6, 4, 5, 6]), [-1.0, -2.0, 0.0, -4.0, -5.0, -6.0]);
}

fn a_reused_row_never_gets_its_old_keys_gradient(stream: &Stream) {
    let mut table = counter(stream, &[1]);
    let (pulled, _) = pull(&mut table, stream, &[1, 2]);
    table.erase(stream, Keys::even(&[1])).unwrap();
    let others: Vec<u64> = (10..3000).collect();
    drop(pull(&mut table, stream, &others));
    table.push(stream, pulled, &[1.0, 2.0]).unwrap();
    assert_eq!(lookup(&table, stream, &[1, 2]), [0.0, -2.0]);
    assert!(lookup(&table, stream, &others).iter().all(|&value| value == 0.0));
}

fn two_pulls_around_a_growth_make_one_step(stream: &Stream) {
    let mut table = Table::new(stream, constant(&[1], Optimizer::adagrad(), 1.0, 0.0)).unwrap();
    let (first, _) = pull(&mut table, stream, &[0, 9999]);
    let (second, _) = pull(&mut table, stream, &(0..5000).collect::<Vec<u64>>());
    table
        .apply(stream, Push::new().pulled(first, &[2.0, 2.0]).pulled(second, &vec![1.0; 5000]))
        .unwrap();
    let rows = table.export(stream).unwrap().remove(0);
    assert!(rows.values == [-1.0; 5001]);
    assert!(rows.state == [&[9.0][..], &[1.0; 4999], &[4.0]].concat());
}

/// Lengths on both sides of a piece and of each level of the merge tree.
fn runs_of_every_length_are_summed_whole(stream: &Stream) {
    let lengths =
        [1, 31, 32, 33, 64, 65, 127, 128, 129, 1024, 1025, 1057, 4096, 32_768, 32_769, 34_000];
    let mut keys: Vec<u64> = lengths.iter().flat_map(|&len| vec![len; len as usize]).collect();
    let mut rng = Rng::new(3);
    (1..keys.len()).for_each(|at| keys.swap(at, rng.below(at + 1)));
    for dim in [3, 8] {
        let mut table = counter(stream, &[dim]);
        step(
            &mut table,
            stream,
            &keys,
            &(0..keys.len() * dim).map(|at| -1.0 - (at % dim) as f32).collect::<Vec<_>>(),
        );
        let expected: Vec<f32> = lengths
            .iter()
            .flat_map(|&len| (1..=dim as u64).map(move |by| (len * by) as f32))
            .collect();
        assert_eq!(lookup(&table, stream, &lengths), expected);
    }
}

fn a_sum_depends_only_on_its_own_gradients(stream: &Stream) {
    let gradients = Rng::new(5).floats(3000);
    let (mut alone, mut mixed) = (counter(stream, &[1]), counter(stream, &[1]));
    step(&mut alone, stream, &[1; 3000], &gradients);
    let keys: Vec<u64> = (0..3000).flat_map(|at| [2 + at % 37, 1]).collect();
    step(
        &mut mixed,
        stream,
        &keys,
        &gradients.iter().flat_map(|&gradient| [0.5, gradient]).collect::<Vec<_>>(),
    );
    assert_eq!(lookup(&alone, stream, &[1]), lookup(&mixed, stream, &[1]));
}

/// A running `f32` sum of these is off by one percent.
fn a_long_sum_is_as_accurate_as_pairwise(stream: &Stream) {
    let mut table = counter(stream, &[1]);
    step(&mut table, stream, &vec![1; 1_000_000], &vec![-0.1; 1_000_000]);
    assert_close(&lookup(&table, stream, &[1]), &[100_000.0], 1e-6, "the sum");
}

fn the_rate_changes_between_steps(stream: &Stream) {
    let mut table = counter(stream, &[1, 1]);
    step(&mut table, stream, &[1, 1], &[1.0, 1.0]);
    table.set_space_learning_rate(stream, 1, 100.0).unwrap();
    table.set_learning_rate(stream, 10.0).unwrap();
    step(&mut table, stream, &[1, 1], &[1.0, 1.0]);
    assert_eq!(lookup(&table, stream, &[1, 1]), [-11.0, -101.0]);
}

fn buffers_may_start_anywhere(stream: &Stream) {
    let mut table = counter(stream, &[4]);
    let gradients = Buffer::from_slice(stream, &[9.0, 1.0, 2.0, 3.0, 4.0]).unwrap();
    let mut rows = Buffer::from_slice(stream, &[7.0_f32; 6]).unwrap();
    table
        .apply(stream, Push::new().keys(Keys::even(&[1]), gradients.slice(1..5).unwrap()))
        .unwrap();
    table.lookup(stream, Keys::even(&[1]), rows.slice_mut(1..5).unwrap()).unwrap();
    assert_eq!(rows.to_vec(stream).unwrap(), [7.0, -1.0, -2.0, -3.0, -4.0, 7.0]);
}

on_each_device!(
    duplicates_are_merged_before_the_optimizer,
    mixed_dims_keep_to_their_own_state,
    a_gradient_that_is_not_finite_skips_its_key,
    a_duplicate_among_merged_rows_is_detected,
    a_reused_row_never_gets_its_old_keys_gradient,
    two_pulls_around_a_growth_make_one_step,
    runs_of_every_length_are_summed_whole,
    a_sum_depends_only_on_its_own_gradients,
    the_rate_changes_between_steps,
    buffers_may_start_anywhere,
);
on_cpu_and_gpu!(a_long_sum_is_as_accurate_as_pairwise);
