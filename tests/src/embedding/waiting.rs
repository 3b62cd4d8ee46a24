//! Keys that wait for a minimum count, against a plain model.

use std::collections::{BTreeMap, BTreeSet};

use warpstore::Stream;
use warpstore::embedding::{Distinct, Keys, Optimizer, Table, TableConfig, TableOf, Trainable};

use super::{constant, pull};
use crate::support::Rng;
use crate::tables::{keys_of, on_each_store};

/// The key space of each slot.
const SLOTS: [usize; 3] = [0, 1, 0];
/// The padding key of the second key space.
const PADDING: (usize, u64) = (1, 2);

/// Rows of ones, so that a pull shows which keys have a row.
fn config(min_count: u32) -> TableConfig {
    let mut config = constant(&[1, 1], Optimizer::Sgd, 1.0, 1.0);
    (config.min_count, config.slots) = (min_count, SLOTS.to_vec());
    config.spaces[PADDING.0].padding_key = Some(PADDING.1);
    config
}

/// Keys are (key space, key).
#[derive(Default)]
struct Model {
    stored: BTreeSet<(usize, u64)>,
    waiting: BTreeMap<(usize, u64), u32>,
}

impl Model {
    fn pull(&mut self, keys: &[(usize, u64)], min_count: u32) {
        for &key in keys.iter().filter(|&&key| key != PADDING) {
            if self.stored.contains(&key) {
                continue;
            }
            let count = self.waiting.remove(&key).unwrap_or(0) + 1;
            if count < min_count {
                self.waiting.insert(key, count);
            } else {
                self.stored.insert(key);
            }
        }
    }

    fn erase(&mut self, keys: &[(usize, u64)]) {
        for key in keys {
            self.stored.remove(key);
            self.waiting.remove(key);
        }
    }
}

/// Batches of any size, whose keys drift, so that in some more keys start to wait than stop and in
/// others fewer.
fn follow_the_model(stream: &Stream, table: &mut TableOf<dyn Trainable>, seed: u64, most: usize) {
    let (mut rng, mut model, min_count) =
        (Rng::new(seed), Model::default(), table.config().min_count);
    let mut lowest = 0;
    for step in 0..24 {
        let lengths = SLOTS.map(|_| [0, 1, rng.below(most), most][rng.below(4)]);
        let lengths = if step % 11 == 5 { [0; 3] } else { lengths };
        let span = [3, most / 4, most, 2 * most][rng.below(4)];
        lowest += [0, 0, 0, most][rng.below(4)] * usize::from(step > 3);
        let spaces = SLOTS.iter().zip(lengths).flat_map(|(&space, len)| vec![space; len]);
        let named = Vec::from_iter(spaces.map(|space| (space, (lowest + rng.below(span)) as u64)));
        let keys = Vec::from_iter(named.iter().map(|key| key.1));
        let (given, mut rows) = (Keys::new(&keys, &lengths), vec![f32::NAN; keys.len()]);
        match rng.below(6) {
            0 => {
                table.erase(stream, given).unwrap();
                model.erase(&named);
            }
            1 | 2 => {
                let (mut restore, mut counts) = (vec![0; keys.len()], [0; 3]);
                let outputs = Distinct::new(&mut rows, &mut restore, &mut counts);
                drop(table.pull_distinct(stream, given, outputs).unwrap());
                model.pull(&named, min_count);
            }
            _ => {
                drop(table.pull(stream, given, &mut rows).unwrap());
                model.pull(&named, min_count);
                let expected = named.iter().map(|key| f32::from(model.stored.contains(key)));
                assert_eq!(rows, Vec::from_iter(expected), "seed {seed}, step {step}");
            }
        }
        let lengths = (table.len(stream).unwrap(), table.waiting_keys(stream).unwrap());
        assert_eq!(lengths, (model.stored.len(), model.waiting.len()), "seed {seed}, step {step}");
    }
    // Each count is exact if its key needs just the occurrences that it lacks.
    for is_last in [false, true] {
        let more = |count: u32| if is_last { 1 } else { (min_count - 1 - count) as usize };
        let named = model.waiting.iter().flat_map(|(&key, &count)| vec![key; more(count)]);
        let (spaces, keys): (Vec<usize>, Vec<u64>) = named.unzip();
        let first = spaces.partition_point(|&space| space == 0);
        let (lengths, mut rows) = ([first, keys.len() - first, 0], vec![f32::NAN; keys.len()]);
        drop(table.pull(stream, Keys::new(&keys, &lengths), &mut rows).unwrap());
        assert!(rows.iter().all(|&row| row == f32::from(is_last)), "seed {seed}");
    }
    assert_eq!(table.waiting_keys(stream).unwrap(), 0);
    table.check(stream).unwrap();
}

fn waiting_keys_follow_a_plain_model(stream: &Stream) {
    for (seed, min_count) in (0..).zip([2, 3, 3, 7]) {
        on_each_store(stream, &config(min_count), |table| {
            follow_the_model(stream, table, seed, 70)
        });
    }
}

fn many_waiting_keys_follow_a_plain_model(stream: &Stream) {
    follow_the_model(stream, &mut Table::new(stream, config(3)).unwrap(), 9, 3000);
}

fn a_hot_key_is_counted_exactly(stream: &Stream) {
    let mut config = constant(&[1], Optimizer::Sgd, 1.0, 1.0);
    config.min_count = 6001;
    let keys = Vec::from_iter((0..4000).map(|at| if at % 4 == 1 { 10 + at } else { 7 }));
    on_each_store(stream, &config, |table| {
        (0..2).for_each(|_| drop(pull(table, stream, &keys)));
        assert!(table.is_empty(stream).unwrap());
        drop(pull(table, stream, &[7]));
        assert_eq!((keys_of(stream, table), table.waiting_keys(stream).unwrap()), (vec![7], 1000));
    });
}

fn keys_that_come_and_go_take_no_more_memory(stream: &Stream) {
    let mut config = constant(&[1], Optimizer::Sgd, 1.0, 1.0);
    config.min_count = 2;
    let mut table = Table::new(stream, config).unwrap();
    table.reserve(stream, &[10_000]).unwrap();
    let mut held = Vec::new();
    for round in 0..40 {
        // Half of the keys occur for the second time, and half for the first.
        drop(pull(&mut table, stream, &Vec::from_iter(100 * round..100 * round + 200)));
        assert_eq!(table.waiting_keys(stream).unwrap(), 200);
        held.push(stream.device().allocated_bytes());
    }
    assert!(held[8..].iter().all(|&bytes| bytes == held[8]), "{held:?}");
}

on_each_device!(
    waiting_keys_follow_a_plain_model,
    many_waiting_keys_follow_a_plain_model,
    a_hot_key_is_counted_exactly,
    keys_that_come_and_go_take_no_more_memory,
);
