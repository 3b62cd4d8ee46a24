//! The settings of key spaces, what training loops expect, and changing a table.

mod frozen;
mod live;
mod loads;
mod loops;
mod passes;
mod spaces;

use warpstore::Stream;
use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::embedding::{
    Clip, Initializer, Optimizer, Rows, SpaceConfig, Store, Table, TableConfig, TableOf, Trainable,
};

use crate::embedding::model::Model;
use crate::tables::Step;

fn other_adam() -> Optimizer {
    Optimizer::Adam { betas: [0.5, 0.9], epsilon: 1e-6 }
}

/// Key spaces with every optimizer and rule, of which several have the first dim.
fn mixed([first, second]: [usize; 2]) -> TableConfig {
    let mut config =
        TableConfig::plain([first, first, first, second, second], Optimizer::adam(), 0.1);
    let adagrad = Optimizer::Adagrad { initial_accumulator: 0.5, epsilon: 1e-8 };
    let optimizers = [Optimizer::Sgd, adagrad, Optimizer::rowwise_adagrad(), other_adam()];
    for (space, optimizer) in config.spaces[1..].iter_mut().zip(optimizers) {
        space.optimizer = Some(optimizer);
    }
    for (index, space) in config.spaces.iter_mut().enumerate() {
        space.initializer = Some(Initializer::Constant(0.25));
        space.clip = [None, Some(Clip::Norm(0.8)), Some(Clip::Value(0.3))][index % 3];
        space.decoupled_weight_decay = [0.5, 0.0][index % 2];
    }
    (config.spaces[1].weight_decay, config.spaces[2].learning_rate) = (0.1, Some(0.3));
    config.slots.push(1);
    config
}

/// Three named key spaces, two of one dim.
fn named(optimizer: Optimizer) -> TableConfig {
    let mut config = TableConfig::plain([], optimizer, 0.1);
    for (name, dim) in [("user", 4), ("item", 4), ("tag", 3)] {
        config.add_space(SpaceConfig::named(name, dim));
    }
    config
}

/// One random step of both.
fn step_both(
    stream: &Stream,
    table: &mut TableOf<impl Trainable + ?Sized>,
    model: &mut Model,
    seed: u64,
) {
    let step = Step::random(&model.config, seed, 12, 20);
    step.run(stream, table);
    let (mut rest, mut gradients) = (&step.gradients[..], Vec::new());
    for (position, &key) in step.keys.iter().enumerate() {
        let row = rest.split_off(..model.config.width(position / 12)).unwrap();
        model.create(position / 12, key);
        gradients.push((position / 12, key, row.iter().map(|&g| g.into()).collect()));
    }
    model.push(&gradients, 2);
}

fn rows(stream: &Stream, table: &TableOf<impl Store + ?Sized>) -> Vec<Rows> {
    table.export(stream).unwrap()
}

/// A full save, and the folder that must outlive it.
fn saved(stream: &Stream, table: &Table) -> (Checkpoint, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    Writer::open(&folder).unwrap().save(stream, table).unwrap();
    (Checkpoint::open(&folder).unwrap(), folder)
}
