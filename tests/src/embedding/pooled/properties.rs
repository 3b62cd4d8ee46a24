//! Seeded pooled steps of random slots, poolings, dims and forms, against the plain model.

use warpstore::Stream;
use warpstore::embedding::{Keys, Table};

use super::jagged::{Form, Jagged, POOLINGS};
use crate::embedding::assert_close;
use crate::embedding::model::Model;
use crate::embedding::properties::random_config;
use crate::support::Rng;

fn random_batch(rng: &mut Rng, slot_count: usize) -> Jagged {
    let kept = rng.below(slot_count);
    let slots = Vec::from_iter((0..slot_count).filter(|&slot| slot == kept || rng.below(4) > 0));
    let poolings = Vec::from_iter(slots.iter().map(|_| POOLINGS[rng.below(3)]));
    let (samples, mut lengths) = ([1, 2, 7, 40][rng.below(4)], Vec::new());
    for _ in &slots {
        // Bags of one size, or of any size up to it, and perhaps a long one.
        let (size, is_even) = ([0, 1, 3, 8][rng.below(4)], rng.below(3) == 0);
        let mut own = vec![size as u32; samples];
        if !is_even {
            own.fill_with(|| rng.below(size + 1) as u32);
            own[rng.below(samples)] = [0, 5, 32, 33, 128, 129, 530][rng.below(7)];
        }
        lengths.extend(own);
    }
    let span = [2, 12, 200][rng.below(3)];
    let mut batch = Jagged::new(rng, &poolings, lengths, span);
    batch.weights.take_if(|_| rng.below(2) == 0);
    Jagged { slots, is_matrix: rng.below(2) == 0, ..batch }
}

fn follow_the_model(stream: &Stream, seed: u64) {
    let rng = &mut Rng::new(seed);
    let config = random_config(seed, rng);
    let mut table = Table::new(stream, config.clone()).unwrap();
    let mut model = Model::new(config.clone());
    // New rows are all alike, so some get values of their own.
    for slot in 0..config.slots.len() {
        for key in [1, 2, 5] {
            let mut row = rng.floats(config.width(slot));
            row[..model.counters()].fill(1.0);
            table.assign(stream, Keys::even(&[key]).only(&[slot]), &row).unwrap();
            model.assign(slot, key, &row);
        }
    }
    for round in 0..4 {
        let (batch, form) = (random_batch(rng, config.slots.len()), Form::all()[rng.below(8)]);
        let (gradients, what) =
            (batch.gradients(rng, &config), format!("seed {seed}, round {round}, {form:?}"));
        let found = batch.step(stream, &mut table, form, &gradients);
        let expected = batch.step_model(&mut model, &gradients);
        assert_close(&found[0], &expected[0], 1e-3, &format!("{what}, the output"));
        assert_close(&found[1], &expected[1], 1e-3, &format!("{what}, the weights' gradients"));
        table.check(stream).expect(&what);
        model.assert_matches(&table, stream, &what);
    }
}

fn random_pooled_steps_follow_the_model(stream: &Stream) {
    (0..180).for_each(|seed| follow_the_model(stream, seed));
}

on_each_device!(random_pooled_steps_follow_the_model);
