//! Schedules, mixed precision, clipping, decay, the normal initializer and step counts.

use serde::Deserialize;
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{
    Clip, Ctr, Initializer, Keys, Optimizer, Precision, Push, SpaceConfig, Table, TableConfig,
};
use warpstore::{Buffer, Device, FaultKind, Stream};

use super::{mixed, named, rows, step_both};
use crate::cluster::placed;
use crate::embedding::assert_within;
use crate::embedding::model::Model;
use crate::support::{assert_fault, golden};
use crate::tables::{Step, assert_error, on_each_store, train, trained};

on_each_device!(
    golden_training_loop,
    factors_reach_every_space,
    replays_see_the_factors_and_a_frozen_space,
    a_clip_does_not_hide_an_overflow,
    callers_are_clipped_together,
    an_import_with_its_step_count_goes_on_alike,
);
on_cpu_and_gpu!(normal_vectors_have_their_distribution);

#[derive(Deserialize)]
struct Case {
    name: String,
    space: SpaceConfig,
    loss_scale: f32,
    keys: Vec<u64>,
    start: Vec<f32>,
    steps: Vec<CaseStep>,
}

#[derive(Deserialize)]
struct CaseStep {
    factor: f32,
    gradients: Vec<f32>,
    weights: Vec<f32>,
}

fn golden_training_loop(stream: &Stream) {
    for case in golden::<Case>("training_loop") {
        let mut config = TableConfig::plain([], Optimizer::Sgd, 0.0);
        config.add_space(case.space);
        let mut table = Table::new(stream, config).unwrap();
        table.assign(stream, Keys::even(&[0, 1, 2]), &case.start).unwrap();
        table.set_gradient_scale(stream, 1.0 / case.loss_scale).unwrap();
        for step in case.steps {
            table.set_rate_factor(stream, step.factor).unwrap();
            table.apply(stream, Push::new().keys(Keys::even(&case.keys), &step.gradients)).unwrap();
            assert_within(&rows(stream, &table)[0].values, &step.weights, 1e-6, 1e-5, &case.name);
        }
    }
}

fn factors_reach_every_space(stream: &Stream) {
    let mut ctr = Ctr::default();
    ctr.vector_threshold = 0.0;
    let usual = [Optimizer::rowwise_adagrad(), Optimizer::adam()]
        .map(|own| TableConfig::plain([4, 8], own, 0.1));
    for mut config in usual.into_iter().chain([TableConfig::ctr([2, 3], ctr), mixed([4, 3])]) {
        config.spaces.iter_mut().for_each(|own| own.initializer = Some(Initializer::Constant(0.5)));
        (config.spaces[1].learning_rate, config.spaces[1].weight_decay) = (Some(0.2), 0.3);
        let (mut table, mut model) =
            (Table::new(stream, config.clone()).unwrap(), Model::new(config));
        for (seed, (factor, scale)) in (0..).zip([(0.5, 1.0), (0.0, 3.0), (2.0, 0.25)]) {
            (model.config.rate_factor, model.config.gradient_scale) = (factor, scale);
            table.set_rate_factor(stream, factor).unwrap();
            table.set_gradient_scale(stream, scale).unwrap();
            step_both(stream, &mut table, &mut model, seed);
        }
        assert_error(table.set_rate_factor(stream, -1.0), "rate factor");
        assert_error(table.set_gradient_scale(stream, f32::INFINITY), "gradient scale");
        assert_eq!(*table.config(), model.config);
        model.assert_matches(&table, stream, "factors");
    }
}

fn replays_see_the_factors_and_a_frozen_space(stream: &Stream) {
    for config in [named(Optimizer::adam()), mixed([4, 8])] {
        let [mut direct, mut captured] =
            [0; 2].map(|_| Table::new(stream, config.clone()).unwrap());
        let first = Step::random(&config, 0, 8, 30);
        let mut keys = Buffer::from_slice(stream, &first.keys).unwrap();
        let gradients = Buffer::from_slice(stream, &first.gradients).unwrap();
        let push = |table: &mut Table, stream: &Stream, keys: &Buffer<u64>| {
            table.apply(stream, Push::new().keys(Keys::even(keys), &gradients))
        };
        let recorded =
            captured.capture(stream, |table, stream| push(table, stream, &keys)).unwrap();
        for seed in 0..4 {
            keys.copy_from(stream, &Step::random(&config, seed, 8, 30).keys).unwrap();
            for table in [&mut direct, &mut captured] {
                table.set_rate_factor(stream, 1.0 / (1 + seed) as f32).unwrap();
                table.set_gradient_scale(stream, 0.5 + seed as f32).unwrap();
                table.set_frozen(stream, 0, seed == 2).unwrap();
            }
            push(&mut direct, stream, &keys).unwrap();
            captured.replay(stream, &recorded).unwrap();
        }
        assert_eq!(rows(stream, &captured), rows(stream, &direct));
    }
}

fn a_clip_does_not_hide_an_overflow(stream: &Stream) {
    for (clip, dim) in
        [(Clip::Value(1.0), 4), (Clip::Norm(1.0), 4), (Clip::Value(1.0), 3), (Clip::Norm(1.0), 3)]
    {
        let mut config = TableConfig::plain([dim], Optimizer::Sgd, 1.0);
        (config.spaces[0].clip, config.spaces[0].initializer) =
            (Some(clip), Some(Initializer::Constant(0.0)));
        let mut table = Table::new(stream, config).unwrap();
        let mut gradients = vec![0.0; 3 * dim];
        (gradients[0], gradients[dim], gradients[2 * dim]) = (1e6, f32::INFINITY, f32::NAN);
        table.apply(stream, Push::new().keys(Keys::even(&[1, 2, 3]), &gradients)).unwrap();
        assert_fault(table.check(stream), FaultKind::NonFinite, 2, 1);
        let mut expected = vec![0.0; 3 * dim];
        expected[0] = -1.0;
        assert_within(&rows(stream, &table)[0].values, &expected, 0.0, 1e-6, "clipped");
    }
}

fn callers_are_clipped_together(stream: &Stream) {
    let mut config = TableConfig::plain([1], Optimizer::Sgd, 1.0);
    (config.spaces[0].clip, config.gradient_scale) = (Some(Clip::Value(2.0)), 0.5);
    config.spaces[0].initializer = Some(Initializer::Constant(0.0));
    let cluster = placed(stream, &[0, 1]);
    let mut table = ShardedTable::new(&cluster, config).unwrap();
    let gradients = [[10.0, 3.0], [-9.0, 3.0]];
    let pushes = gradients.iter().map(|own| Push::new().keys(Keys::even(&[1, 2]), own));
    table.apply_all(cluster.callers().iter().zip(pushes)).unwrap();
    assert_eq!(rows(stream, &table)[0].values, [-0.5, -2.0]);
}

fn an_import_with_its_step_count_goes_on_alike(stream: &Stream) {
    let mut config = mixed([4, 3]);
    (config.precision, config.track_usage) = (Precision::Bf16, true);
    let (before, after) =
        (rows(stream, &trained(stream, &config, 3)), rows(stream, &trained(stream, &config, 4)));
    on_each_store(stream, &config, |table| {
        before
            .iter()
            .enumerate()
            .for_each(|(space, rows)| table.import(stream, space, rows).unwrap());
        table.set_steps(stream, 3).unwrap();
        train(stream, table, 3..4);
        assert_eq!(rows(stream, table), after);
        table.set_adam_steps(stream, 4, 1 << 40).unwrap();
        assert_eq!([0, 4].map(|space| table.adam_steps(stream, space).unwrap()), [4, 1 << 40]);
        assert_error(table.set_adam_steps(stream, 1, 5), "`1` does not have");
        assert_error(table.set_steps(stream, 2), "tracks usage");
        assert_error(table.set_steps(stream, u64::MAX), "number of steps");
    });
}

fn normal_vectors_have_their_distribution(stream: &Stream) {
    let mut config = TableConfig::plain([50], Optimizer::Sgd, 0.1);
    config.spaces[0].initializer = Some(Initializer::Normal { mean: 1.0, std: 0.5 });
    let pull = |stream: &Stream| {
        let (keys, mut values) = (Vec::from_iter(0..20_000), vec![0.0_f32; 1_000_000]);
        drop(
            Table::new(stream, config.clone())
                .unwrap()
                .pull(stream, Keys::even(&keys), &mut values)
                .unwrap(),
        );
        values
    };
    let values = pull(stream);
    assert!(values == pull(&Device::cpu().stream().unwrap()), "the devices differ");
    let (scores, len) = (Vec::from_iter(values.iter().map(|&x| 2.0 * f64::from(x - 1.0))), 1e6);
    let above = [
        (0.0, 0.5),
        (0.5, 0.308_538),
        (1.0, 0.158_655),
        (2.0, 0.022_75),
        (3.0, 1.35e-3),
        (3.5, 2.326e-4),
        (4.0, 3.17e-5),
    ];
    for ((bound, share), sign) in above.into_iter().flat_map(|own| [(own, 1.0), (own, -1.0)]) {
        let found = scores.iter().filter(|&&score| sign * score > bound).count() as f64;
        let deviation = f64::sqrt(len * share * (1.0 - share));
        assert!((found - len * share).abs() < 4.0 * deviation, "{found} beyond {}", sign * bound);
    }
    let correlation = scores.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>() / len;
    assert!(correlation.abs() < 4e-3, "{correlation}");
}
