//! PyTorch's results.

use serde::Deserialize;
use warpstore::Stream;
use warpstore::embedding::{Bags, Ctr, CtrOptimizer, Keys, Optimizer, Push, Table, TableConfig};

use super::{assert_within, constant, lookup, step};
use crate::support::golden;

type Matrix = Vec<Vec<f32>>;

#[derive(Deserialize)]
struct Case<Input, Expected> {
    name: String,
    atol: f32,
    rtol: f32,
    input: Input,
    expected: Expected,
}

impl<Input, Expected> Case<Input, Expected> {
    #[track_caller]
    fn check(&self, found: &[f32], expected: &[f32]) {
        assert_within(found, expected, self.atol, self.rtol, &self.name);
    }
}

#[derive(Deserialize)]
struct OptimInput {
    optimizer: String,
    params: Params,
    dim: usize,
    keys: Vec<u64>,
    initial_weights: Matrix,
    every_row_every_step: bool,
    steps: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params {
    lr: f32,
    eps: f32,
    initial_accumulator_value: f32,
    betas: [f64; 2],
}

#[derive(Deserialize)]
struct Step {
    keys: Vec<u64>,
    grads: Matrix,
}

#[derive(Deserialize)]
struct OptimExpected {
    weights_after_step: Vec<Matrix>,
    final_state: std::collections::BTreeMap<String, Matrix>,
}

fn golden_sparse_optim(stream: &Stream) {
    for case in golden::<Case<OptimInput, OptimExpected>>("sparse_optim") {
        let (input, params) = (&case.input, &case.input.params);
        let optimizer = match input.optimizer.as_str() {
            "sgd" => Optimizer::Sgd,
            "adagrad" => Optimizer::Adagrad {
                initial_accumulator: params.initial_accumulator_value,
                epsilon: params.eps,
            },
            "sparse_adam" => Optimizer::Adam { betas: params.betas, epsilon: params.eps },
            other => panic!("unknown optimizer {other}"),
        };
        let mut table =
            Table::new(stream, TableConfig::plain([input.dim], optimizer, params.lr)).unwrap();
        table.assign(stream, Keys::even(&input.keys), &input.initial_weights.concat()).unwrap();
        for (given, expected) in input.steps.iter().zip(&case.expected.weights_after_step) {
            step(&mut table, stream, &given.keys, &given.grads.concat());
            case.check(&lookup(&table, stream, &input.keys), &expected.concat());
        }

        // `exp_avg` sorts before `exp_avg_sq`, as `m` lies before `v`.
        let rows = table.export(stream).unwrap().remove(0);
        let state_of = |key| {
            let row = input.keys.iter().position(|other| other == key).unwrap();
            case.expected.final_state.values().flat_map(move |matrix| matrix[row].clone())
        };
        case.check(&rows.state, &rows.keys.iter().flat_map(state_of).collect::<Vec<_>>());
    }
}

/// With one show for each key and a batch of one, two `ctr` optimizers are PyTorch's.
fn golden_sparse_optim_through_ctr(stream: &Stream) {
    let mut checked = 0;
    for case in golden::<Case<OptimInput, OptimExpected>>("sparse_optim") {
        let (input, params) = (&case.input, &case.input.params);
        let mut ctr = match input.optimizer.as_str() {
            "sparse_adam" if input.every_row_every_step => Ctr::new(CtrOptimizer::Adam),
            "adagrad" if input.dim == 1 && params.initial_accumulator_value == 0.0 => {
                Ctr::new(CtrOptimizer::AdagradV2)
            }
            _ => continue,
        };
        (ctr.vector.learning_rate, ctr.vector.epsilon) = (params.lr, params.eps);
        (ctr.vector.betas, ctr.vector.bounds) = (params.betas.map(|beta| beta as f32), [-1e9, 1e9]);
        // Key 0 is padding here, so keys are replaced by their index plus one.
        let rename = |keys: &[u64]| -> Vec<u64> {
            keys.iter()
                .map(|key| input.keys.iter().position(|k| k == key).unwrap() as u64 + 1)
                .collect()
        };
        let with_head = |rows: &Matrix| -> Vec<f32> {
            rows.iter().flat_map(|row| [&[0.0; 3], &row[..]].concat()).collect()
        };
        let mut table = Table::new(stream, TableConfig::ctr([input.dim], ctr)).unwrap();
        table
            .assign(stream, Keys::even(&rename(&input.keys)), &with_head(&input.initial_weights))
            .unwrap();
        for (given, expected) in input.steps.iter().zip(&case.expected.weights_after_step) {
            let (keys, gradients) = (rename(&given.keys), with_head(&given.grads));
            table
                .apply(stream, Push::new().keys(Keys::even(&keys), &gradients).batch_size(1))
                .unwrap();
            case.check(&lookup(&table, stream, &rename(&input.keys)), &with_head(expected));
        }
        checked += 1;
    }
    assert!(checked > 0);
}

#[derive(Deserialize)]
struct BagInput {
    mode: String,
    weight: Matrix,
    indices: Vec<u64>,
    offsets: Vec<u32>,
    padding_idx: Option<u64>,
    per_sample_weights: Option<Vec<f32>>,
    grad_output: Matrix,
}

#[derive(Deserialize)]
struct BagExpected {
    output: Matrix,
    grad_weight: Matrix,
    grad_per_sample_weights: Option<Vec<f32>>,
}

fn golden_embedding_bag(stream: &Stream) {
    for case in golden::<Case<BagInput, BagExpected>>("embedding_bag") {
        let input = &case.input;
        let mut config = constant(&[input.weight[0].len()], Optimizer::Sgd, 1.0, 0.0);
        config.spaces[0].padding_key = input.padding_idx;
        let mut table = Table::new(stream, config).unwrap();
        let all: Vec<u64> = (0..input.weight.len() as u64).collect();
        let (weights, gradients) = (input.weight.concat(), input.grad_output.concat());
        table.assign(stream, Keys::even(&all), &weights).unwrap();

        let bags = if input.mode == "mean" {
            Bags::mean(&input.offsets)
        } else {
            Bags::sum(&input.offsets)
        };
        let bags = input.per_sample_weights.as_ref().map_or(bags, |weights| bags.weighted(weights));
        let mut output = vec![f32::NAN; gradients.len()];
        let pull = |table: &mut Table, output: &mut Vec<f32>| {
            table.pull_pooled(stream, Keys::even(&input.indices), bags, output).unwrap()
        };
        let pulled = pull(&mut table, &mut output);
        case.check(&output, &case.expected.output.concat());
        if let Some(expected) = &case.expected.grad_per_sample_weights {
            let mut found = vec![f32::NAN; expected.len()];
            table.apply(stream, Push::new().weighted(pulled, &gradients, &mut found)).unwrap();
            case.check(&found, expected);
        }

        // From zero, one step at rate 1 leaves minus the gradient.
        table.assign(stream, Keys::even(&all), &vec![0.0; weights.len()]).unwrap();
        let pulled = pull(&mut table, &mut output);
        table.push(stream, pulled, &gradients).unwrap();
        let found: Vec<f32> = lookup(&table, stream, &all).iter().map(|weight| -weight).collect();
        case.check(&found, &case.expected.grad_weight.concat());
    }
}

on_each_device!(golden_sparse_optim, golden_sparse_optim_through_ctr, golden_embedding_bag);
