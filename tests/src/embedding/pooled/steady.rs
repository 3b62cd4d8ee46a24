//! Steps that reuse one set of buffers for batches of any size.

use warpstore::embedding::Pooling::{self, Mean, Sequence, Sum};
use warpstore::embedding::{Bags, Keys, Optimizer, Push, Table, TableConfig};
use warpstore::{Buffer, Result, Stream, bf16};

use super::jagged::{Form, Jagged, SPARE_KEYS, bits};
use crate::support::Rng;

const SLOTS: [usize; 3] = [0, 1, 3];
const POOLINGS: [Pooling; 3] = [Mean, Sequence, Sum];
const SAMPLES: usize = 4;
const MOST_KEYS: usize = 1000;
const ELEMENTS: usize = SAMPLES * (16 + 40) + MOST_KEYS * 3;

fn table(stream: &Stream) -> Table {
    Table::new(stream, TableConfig::plain([16, 3, 8, 40], Optimizer::adam(), 0.01)).unwrap()
}

/// The batch of a round. Some are empty, and some have a bag that is cut into pieces.
fn batch(rng: &mut Rng, round: usize) -> Jagged {
    let most = [30, 1, 4][round % 3];
    let mut lengths = Vec::from_iter((0..3 * SAMPLES).map(|_| rng.below(most) as u32));
    if round % 3 == 2 {
        lengths[round / 3 * SAMPLES % (3 * SAMPLES)] = 600;
    }
    Jagged { slots: SLOTS.to_vec(), ..Jagged::new(rng, &POOLINGS, lengths, 40 << round) }
}

struct Buffers {
    keys: Buffer<u64>,
    lengths: Buffer<u32>,
    weights: Buffer<f32>,
    output: Buffer<f32>,
    gradients: Buffer<bf16>,
    of_weights: Buffer<f32>,
}

impl Buffers {
    fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            keys: Buffer::zeroed(stream, MOST_KEYS)?,
            lengths: Buffer::zeroed(stream, 3 * SAMPLES)?,
            weights: Buffer::zeroed(stream, MOST_KEYS)?,
            output: Buffer::zeroed(stream, ELEMENTS)?,
            gradients: Buffer::zeroed(stream, ELEMENTS)?,
            of_weights: Buffer::zeroed(stream, MOST_KEYS)?,
        })
    }

    /// Returns the gradients that the batch will use.
    fn fill(&mut self, stream: &Stream, rng: &mut Rng, batch: &Jagged) -> Vec<bf16> {
        let (mut keys, mut weights) = (batch.keys.clone(), batch.weights.clone().unwrap());
        keys.resize(MOST_KEYS, SPARE_KEYS[0] << 32);
        weights.resize(MOST_KEYS, f32::NAN);
        let gradients = Vec::from_iter(rng.floats(ELEMENTS).into_iter().map(bf16::from_f32));
        self.keys.copy_from(stream, &keys).unwrap();
        self.lengths.copy_from(stream, &batch.lengths).unwrap();
        self.weights.copy_from(stream, &weights).unwrap();
        self.gradients.copy_from(stream, &gradients).unwrap();
        gradients
    }

    fn step(&mut self, stream: &Stream, table: &mut Table) -> Result<()> {
        let keys = Keys::in_bags(&self.keys).only(&SLOTS);
        let bags = Bags::from_lengths(&self.lengths).each(&POOLINGS).weighted(&self.weights);
        let pulled = table.pull_pooled(stream, keys, bags.as_matrix(), &mut self.output)?;
        table.apply(stream, Push::new().weighted(pulled, &self.gradients, &mut self.of_weights))
    }
}

fn a_replay_takes_batches_of_any_size(stream: &Stream) {
    let (mut replayed, mut direct, rng) = (table(stream), table(stream), &mut Rng::new(4));
    let mut buffers = Buffers::new(stream).unwrap();
    let step = replayed.capture(stream, |table, stream| buffers.step(stream, table)).unwrap();
    for round in 0..9 {
        let batch = batch(rng, round);
        let mut gradients = buffers.fill(stream, rng, &batch);
        replayed.replay(stream, &step).unwrap();
        gradients.truncate(batch.elements(direct.config()));
        let expected = batch.step(stream, &mut direct, Form::STATED, &gradients);
        for (found, expected) in [&buffers.output, &buffers.of_weights].into_iter().zip(expected) {
            let found = found.to_vec(stream).unwrap();
            assert!(bits(&found[..expected.len()]) == bits(&expected), "round {round}");
        }
    }
    assert_eq!(replayed.digest(stream).unwrap(), direct.digest(stream).unwrap());
}

fn a_steady_step_allocates_nothing(stream: &Stream) {
    let (mut table, rng) = (table(stream), &mut Rng::new(5));
    let mut buffers = Buffers::new(stream).unwrap();
    table.reserve(stream, &[10 * MOST_KEYS; 4]).unwrap();
    for round in 0..9 {
        let batch = batch(rng, round);
        buffers.fill(stream, rng, &batch);
        let before = stream.device().allocations();
        buffers.step(stream, &mut table).unwrap();
        let allocations = stream.device().allocations() - before;
        assert_eq!(allocations > 0, round == 0, "{allocations} in round {round}");
    }
    table.check(stream).unwrap();
}

on_each_device!(a_replay_takes_batches_of_any_size, a_steady_step_allocates_nothing);
