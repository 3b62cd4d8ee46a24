//! Sorting a pull ahead of its push changes no result, whatever comes between them.

use warpstore::embedding::{Bags, Keys, Merge, Optimizer, Push, TableOf, Trainable};
use warpstore::{Buffer, Stream};

use super::{constant, counter, lookup, pull, step};
use crate::support::Rng;
use crate::tables::on_each_store;

const KEYS: [u64; 5] = [3, 1, 3, 2, 1];
const GRADIENTS: [f32; 5] = [-1.0, -2.0, -4.0, -8.0, -16.0];

fn other_calls_may_come_before_the_push(stream: &Stream) {
    type Call<'a> = &'a dyn Fn(&mut TableOf<dyn Trainable>);
    let others = Vec::from_iter(100..10_000);
    let cases: [(Call, _); 6] = [
        (&|_| {}, 18.0),
        (&|table| drop(pull(table, stream, &others)), 18.0),
        (&|table| step(table, stream, &[7, 7, 8, 9, 1], &[-1.0; 5]), 19.0),
        (&|table| step(table, stream, &others, &vec![1.0; others.len()]), 18.0),
        (
            &|table| {
                let (other, _) = pull(table, stream, &[9, 8, 7, 6, 5]);
                table.sort_ahead(stream, &other).unwrap();
            },
            18.0,
        ),
        (
            &|table| {
                table.erase(stream, Keys::even(&[1])).unwrap();
                drop(pull(table, stream, &[1]));
            },
            0.0,
        ),
    ];
    for (between, first) in cases {
        on_each_store(stream, &constant(&[1], Optimizer::Sgd, 1.0, 0.0), |table| {
            let (pulled, _) = pull(table, stream, &KEYS);
            table.sort_ahead(stream, &pulled).unwrap();
            between(table);
            table.push(stream, pulled, &GRADIENTS).unwrap();
            assert_eq!(lookup(table, stream, &[1, 2, 3]), [first, 8.0, 5.0]);
        });
    }
}

fn the_push_may_be_of_any_kind(stream: &Stream) {
    let mut table = counter(stream, &[1]);
    let [alone, first, second] = [(); 3].map(|()| pull(&mut table, stream, &KEYS).0);
    table.sort_ahead(stream, &alone).unwrap();
    table.apply(stream, Push::new().pulled(alone, &GRADIENTS).merge(Merge::Atomic)).unwrap();
    table.sort_ahead(stream, &first).unwrap();
    table.apply(stream, Push::new().pulled(first, &GRADIENTS).pulled(second, &GRADIENTS)).unwrap();
    assert_eq!(lookup(&table, stream, &[1, 2, 3]), [54.0, 24.0, 15.0]);

    let (foreign, _) = pull(&mut counter(stream, &[1]), stream, &KEYS);
    let error = table.sort_ahead(stream, &foreign).unwrap_err();
    assert!(error.to_string().contains("another table"), "{error}");
}

fn a_replay_may_come_before_the_push(stream: &Stream) {
    let mut table = counter(stream, &[1]);
    let keys = Buffer::from_slice(stream, &[9, 8, 7, 6, 5]).unwrap();
    let mut rows = Buffer::<f32>::zeroed(stream, 5).unwrap();
    let recorded = table.capture(stream, |table, stream| {
        let pulled = table.pull(stream, Keys::even(&keys), &mut rows)?;
        table.sort_ahead(stream, &pulled)?;
        table.push(stream, pulled, &rows)
    });
    let (pulled, _) = pull(&mut table, stream, &KEYS);
    table.sort_ahead(stream, &pulled).unwrap();
    table.replay(stream, &recorded.unwrap()).unwrap();
    table.push(stream, pulled, &GRADIENTS).unwrap();
    assert_eq!(lookup(&table, stream, &[1, 2, 3, 9]), [18.0, 8.0, 5.0, 0.0]);
}

/// The sizes reach each sorting kernel. Keeping the rows tells the host where the slots start.
fn pooled_steps_have_the_same_bits(stream: &Stream) {
    for (samples, keeps_rows) in [(40, false), (40, true), (1500, false), (9000, true)] {
        let mut rng = Rng::new(samples as u64);
        let lengths = Vec::from_iter((0..2 * samples).map(|_| rng.below(4) as u32));
        let len = lengths.iter().sum::<u32>() as usize + 3;
        let keys = Vec::from_iter((0..len).map(|_| rng.below(700) as u64));
        let (weights, gradients) = (rng.floats(len), rng.floats(8 * samples));
        let lengths = Buffer::from_slice(stream, &lengths).unwrap();
        let [plain, ahead] = [false, true].map(|sorts_ahead| {
            let (mut table, mut rows) = (counter(stream, &[4, 4]), gradients.clone());
            let bags = Bags::from_lengths(&lengths).weighted(&weights);
            let pulled = table.pull_pooled(stream, Keys::in_bags(&keys), bags, &mut rows).unwrap();
            if sorts_ahead {
                table.sort_ahead(stream, &pulled).unwrap();
            }
            if keeps_rows {
                table.keep_rows(stream, &pulled).unwrap();
            }
            table.push(stream, pulled, &gradients).unwrap();
            table.digest(stream).unwrap()
        });
        assert_eq!(plain, ahead, "{samples} samples");
    }
}

on_each_device!(
    other_calls_may_come_before_the_push,
    the_push_may_be_of_any_kind,
    a_replay_may_come_before_the_push,
    pooled_steps_have_the_same_bits,
);
