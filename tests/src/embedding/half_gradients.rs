//! Gradients in `bf16` and `f16`, against the same numbers in `f32`.

use warpstore::embedding::Pooling::{Mean, Sequence, Sum};
use warpstore::embedding::{
    Ctr, Distinct, Element, Keys, Merge, Optimizer, Push, Table, TableConfig, TableOf, Trainable,
};
use warpstore::{Buffer, Error, FaultKind, Stream, bf16, f16};

use super::pooled::jagged::{Form, Jagged, bits};
use super::{constant, counter, lookup, pull};
use crate::support::{Rng, assert_fault};
use crate::tables::{Step, configs, on_each_store};

/// Pushes gradients of every kind to five slots, each made by `convert`. Returns the outputs and the digest.
fn train<T: Element>(
    stream: &Stream,
    table: &mut TableOf<dyn Trainable>,
    convert: fn(f32) -> T,
) -> (Vec<u32>, u64) {
    let (config, rng) = (table.config().clone(), &mut Rng::new(1));
    let convert = |gradients: &[f32]| Vec::from_iter(gradients.iter().copied().map(convert));
    let step = Step::random(&config, 0, 12, 9);
    let (keys, gradients) = (Keys::even(&step.keys), convert(&step.gradients));
    let (mut rows, mut restore, mut counts) = (step.gradients.clone(), [0; 60], [0; 5]);
    let by_position = table.pull(stream, keys, &mut rows).unwrap();
    let distinct = Distinct::new(&mut rows, &mut restore, &mut counts);
    let distinct = table.pull_distinct(stream, keys, distinct).unwrap();
    let push = Push::new().pulled(by_position, &gradients).pulled(distinct, &gradients);
    table.apply(stream, push.keys(keys, &gradients).batch_size(2)).unwrap();

    // With so few keys, the runs of the fifth slot are cut into pieces.
    let lengths = vec![3, 0, 1, 2, 9, 40, 5, 6, 300, 1];
    let batch = Jagged::new(rng, &[Mean, Sum, Sequence, Sequence, Sum], lengths, 2);
    let gradients = convert(&batch.gradients(rng, &config));
    let seen = batch.step(stream, table, Form::OPEN, &gradients).concat();
    (bits(&seen), table.digest(stream).unwrap())
}

fn alone<T: Element>(
    stream: &Stream,
    config: &TableConfig,
    convert: fn(f32) -> T,
) -> (Vec<u32>, u64) {
    train(stream, &mut Table::new(stream, config.clone()).unwrap(), convert)
}

fn half_gradients_give_the_bits_of_widened_ones(stream: &Stream) {
    let mut ctr = Ctr::default();
    ctr.vector_threshold = 1.0;
    for config in [
        TableConfig::plain([4, 16, 48, 128, 12], Optimizer::rowwise_adagrad(), 0.1),
        TableConfig::plain([300, 8, 32, 4, 40], Optimizer::adam(), 0.1),
        TableConfig::plain([3, 1, 33, 16, 7], Optimizer::Sgd, 0.1),
        TableConfig::ctr([8, 0, 1, 40, 5], ctr),
    ] {
        let widened = alone(stream, &config, |x| bf16::from_f32(x).to_f32());
        assert!(alone(stream, &config, bf16::from_f32) == widened, "bf16, {config:?}");
        let widened = alone(stream, &config, |x| f16::from_f32(x).to_f32());
        assert!(alone(stream, &config, f16::from_f32) == widened, "f16, {config:?}");
    }
}

fn shards_take_half_gradients(stream: &Stream) {
    let (plain, ctr) = (&configs()[1], &configs()[4]);
    let widened = alone(stream, plain, |x| bf16::from_f32(x).to_f32());
    on_each_store(stream, plain, |table| assert!(train(stream, table, bf16::from_f32) == widened));
    let widened = alone(stream, ctr, |x| f16::from_f32(x).to_f32());
    on_each_store(stream, ctr, |table| assert!(train(stream, table, f16::from_f32) == widened));
}

/// A sum in `f16` would overflow, and lose the ones.
fn every_merge_adds_in_f32(stream: &Stream) {
    let gradients = [60_000.0, 1.0, 60_000.0, 1.0].map(f16::from_f32);
    for (merge, keys, expected) in [
        (Merge::Deterministic, [1; 4], [-120_002.0, 0.0]),
        (Merge::Atomic, [1; 4], [-120_002.0, 0.0]),
        (Merge::AlreadyMerged, [1, 2, 3, 4], [-60_000.0, -1.0]),
    ] {
        let mut table = counter(stream, &[1]);
        table.apply(stream, Push::new().keys(Keys::even(&keys), &gradients).merge(merge)).unwrap();
        assert_eq!(lookup(&table, stream, &[1, 2]), expected);
    }
}

fn half_gradients_may_start_anywhere(stream: &Stream) {
    let numbers = Vec::from_iter((0..56).map(|at| bf16::from_f32(-(at as f32))));
    let numbers = Buffer::from_slice(stream, &numbers).unwrap();
    for start in [0, 1, 2, 4] {
        let (mut table, gradients) = (counter(stream, &[48]), numbers.slice(start..start + 48));
        table.apply(stream, Push::new().keys(Keys::even(&[1]), gradients.unwrap())).unwrap();
        let expected = Vec::from_iter((start..start + 48).map(|at| at as f32));
        assert_eq!(lookup(&table, stream, &[1]), expected);
    }
}

fn a_half_gradient_that_is_not_finite_skips_its_key(stream: &Stream) {
    let mut table = counter(stream, &[1]);
    let (pulled, _) = pull(&mut table, stream, &[1, 2, 3]);
    table.push(stream, pulled, &[f16::ONE, f16::INFINITY, f16::NAN]).unwrap();
    assert_fault(table.check(stream), FaultKind::NonFinite, 2, 1);
    assert_eq!(lookup(&table, stream, &[1, 2, 3]), [-1.0, 0.0, 0.0]);
}

fn a_push_of_several_types_is_refused(stream: &Stream) {
    let mut config = constant(&[1], Optimizer::Sgd, 1.0, 1.0);
    for min_count in [1, 2] {
        config.min_count = min_count;
        on_each_store(stream, &config, |table| {
            let [first, second, third] = [(); 3].map(|()| pull(table, stream, &[1]).0);
            let before = table.digest(stream).unwrap();
            let new = Keys::even(&[2]);
            for push in [
                Push::new().pulled(first, &[1.0]).pulled(second, &[bf16::ONE]),
                Push::new().pulled(third, &[bf16::ONE]).keys(new, &[f16::ONE]),
                Push::new().keys(new, &[f16::ONE]).keys(new, &[1.0]).merge(Merge::Atomic),
            ] {
                let result = table.apply(stream, push);
                assert!(matches!(result, Err(Error::Invalid { what: "push", .. })), "{result:?}");
                let steps = table.stats(stream).unwrap().steps;
                let waiting = table.waiting_keys(stream).unwrap();
                assert_eq!((table.digest(stream).unwrap(), steps, waiting), (before, 0, 0));
            }
            table.apply(stream, Push::new().keys(Keys::even(&[1]), &[bf16::ONE])).unwrap();
            assert_eq!(lookup(table, stream, &[1]), [0.0]);
        });
    }
}

on_each_device!(
    half_gradients_give_the_bits_of_widened_ones,
    shards_take_half_gradients,
    every_merge_adds_in_f32,
    half_gradients_may_start_anywhere,
    a_half_gradient_that_is_not_finite_skips_its_key,
    a_push_of_several_types_is_refused,
);
