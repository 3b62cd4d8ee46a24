//! Bad bags that only the device can see are skipped and reported.

use warpstore::embedding::Pooling::{Mean, Sequence, Sum};
use warpstore::embedding::{Bags, Keys, Optimizer, Table, TableConfig, TableOf, Trainable};
use warpstore::{Buffer, Error, FaultKind, Stream};

use super::jagged::{Form, JUNK, Jagged, POOLINGS, bits};
use crate::embedding::{constant, lookup};
use crate::support::{Rng, assert_fault};
use crate::tables::{keys_of, on_each_store};

/// Rows of dim 1 that start at 1, so a sum counts its keys.
fn ones(slots: usize) -> TableConfig {
    constant(&vec![1; slots], Optimizer::Sgd, 1.0, 1.0)
}

/// Pulls, and pushes gradients of 0.25.
fn step(
    (stream, table): (&Stream, &mut TableOf<dyn Trainable>),
    keys: Keys,
    bags: Bags,
    elements: usize,
) -> Vec<f32> {
    let mut output = vec![JUNK; elements];
    let pulled = table.pull_pooled(stream, keys, bags, &mut output).unwrap();
    table.push(stream, pulled, &vec![0.25; elements]).unwrap();
    output
}

fn a_key_that_is_only_in_bad_bags_gets_no_row_on_any_store(stream: &Stream) {
    let offsets = Buffer::from_slice(stream, &[0, 2, u32::MAX, 3, 4]).unwrap();
    for keys in [Keys::even(&[1, 2, 3, 4]), Keys::in_bags(&[1, 2, 3, 4, 5])] {
        on_each_store(stream, &ones(1), |table| {
            assert_eq!(step((stream, table), keys, Bags::sum(&offsets), 4), [2.0, 0.0, 0.0, 1.0]);
            assert_fault(table.check(stream), FaultKind::BadOffset, 2, 1);
            assert_eq!(keys_of(stream, table), [1, 2, 4]);
            assert_eq!(lookup(table, stream, &[1, 2, 4]), [0.75; 3]);
        });
    }
}

fn a_key_that_is_only_in_bad_bags_does_not_wait_on_any_store(stream: &Stream) {
    let (offsets, mut config) = (Buffer::from_slice(stream, &[0, 2, 9, 3, 4]).unwrap(), ones(1));
    config.min_count = 2;
    on_each_store(stream, &config, |table| {
        let output = step((stream, table), Keys::even(&[1, 1, 3, 4]), Bags::sum(&offsets), 4);
        assert_eq!(output, [2.0, 0.0, 0.0, 0.0]);
        assert_fault(table.check(stream), FaultKind::BadOffset, 2, 1);
        assert_eq!(keys_of(stream, table), [1]);
        assert_eq!(table.waiting_keys(stream).unwrap(), 1, "{table:?}");
    });
}

fn a_bag_beyond_the_keys_is_skipped(stream: &Stream) {
    let lengths = Buffer::from_slice(stream, &[1, 2, 1, 5]).unwrap();
    on_each_store(stream, &ones(2), |table| {
        let keys = Keys::in_bags(&[1, 2, 3, 4, 5, 6]);
        let output = step((stream, table), keys, Bags::from_lengths(&lengths), 4);
        assert_eq!(output, [1.0, 2.0, 1.0, 0.0]);
        assert_fault(table.check(stream), FaultKind::BadOffset, 1, 3);
        assert_eq!(table.len(stream).unwrap(), 4);
    });
}

fn keys_that_must_all_be_in_bags_are_not_left_over(stream: &Stream) {
    let (lengths, keys) = ([1, 2, 1, 1], [1, 2, 3, 4, 5, 6]);
    let [on_device, none] =
        [lengths, [0; 4]].map(|each| Buffer::from_slice(stream, &each).unwrap());
    for slots in [&[1][..], &[0, 1], &[1, 2]] {
        let [too_few, all, too_many] =
            [4, 5, 6].map(|len| Keys::all_in_bags(&keys[..len]).only(slots));
        on_each_store(stream, &ones(3), |table| {
            let on_host = Bags::from_lengths(&lengths);
            let error = table.pull_pooled(stream, too_many, on_host, &mut [JUNK; 4]).unwrap_err();
            assert!(error.to_string().contains("the bags hold 5 keys, but there are 6"), "{error}");

            let bags = Bags::from_lengths(&on_device);
            assert_eq!(step((stream, table), too_many, Bags::from_lengths(&none), 4), [0.0; 4]);
            assert_fault(table.check(stream), FaultKind::BadOffset, 1, 3);
            if slots.len() == 1 {
                assert_eq!(step((stream, table), too_many, bags, 4), [1.0, 2.0, 1.0, 0.0]);
                assert_fault(table.check(stream), FaultKind::BadOffset, 1, 3);
                return assert_eq!(table.len(stream).unwrap(), 4);
            }
            for keys in [too_few, too_many] {
                assert_eq!(step((stream, table), keys, bags, 4), [0.0; 4]);
                assert_fault(table.check(stream), FaultKind::BadOffset, 4, 0);
            }
            assert_eq!(table.len(stream).unwrap(), 0);

            assert_eq!(step((stream, table), all, bags, 4), [1.0, 2.0, 1.0, 1.0]);
            assert_eq!(step((stream, table), all, on_host, 4), [0.75, 1.5, 0.75, 0.75]);
            assert_eq!(table.len(stream).unwrap(), 5);
        });
    }
}

/// In 32 bits, each list adds up to the number of keys.
fn lengths_whose_sum_overflows_are_reported(stream: &Stream) {
    for lengths in [[1, u32::MAX, 2, 2], [1, 1 << 31, 1 << 31, 3]] {
        let lengths = Buffer::from_slice(stream, &lengths).unwrap();
        for keys in [Keys::even(&[1, 2, 3, 4]), Keys::in_bags(&[1, 2, 3, 4])] {
            on_each_store(stream, &ones(1), |table| {
                let output = step((stream, table), keys, Bags::from_lengths(&lengths), 4);
                assert_eq!(output[..2], [1.0, 0.0]);
                let Err(Error::Faults(faults)) = table.check(stream) else { panic!("no fault") };
                let found = Vec::from_iter(faults.iter().map(|fault| (fault.kind, fault.position)));
                assert_eq!(found, [(FaultKind::BadOffset, 1)]);
            });
        }
    }
}

fn a_sequence_that_does_not_fit_is_cut_short(stream: &Stream) {
    let lengths = Buffer::from_slice(stream, &[1, 1, 2, 2, 1, 0]).unwrap();
    on_each_store(stream, &ones(3), |table| {
        let bags = Bags::from_lengths(&lengths).each(&[Sequence, Sequence, Sum]);
        let mut output = Buffer::from_slice(stream, &[JUNK; 8]).unwrap();
        let keys = Keys::in_bags(&[1, 2, 3, 4, 5, 6, 7]);
        let pulled =
            table.pull_pooled(stream, keys, bags, output.slice_mut(0..7).unwrap()).unwrap();
        table.push(stream, pulled, &[0.25; 7]).unwrap();
        assert_eq!(output.to_vec(stream).unwrap(), [1.0, 0.0, 1.0, 1.0, 1.0, 1.0, 1.0, JUNK]);
        assert_fault(table.check(stream), FaultKind::BadOffset, 1, 2);
        let rows = table.export(stream).unwrap().swap_remove(1);
        assert_eq!((rows.keys, rows.values), (vec![3, 4, 5], vec![0.75; 3]));
    });
}

fn a_sequence_with_a_bad_edge_gets_no_rows(stream: &Stream) {
    let [lengths, beyond, before] = [&[1, 1, 3, 50][..], &[0, 1, 2, 4, 99], &[0, 1, 2, 9, 1]]
        .map(|words| Buffer::<u32>::from_slice(stream, words).unwrap());
    for (bags, count, first) in [
        (Bags::from_lengths(&lengths), 1, 3),
        (Bags::from_offsets(&beyond), 1, 3),
        (Bags::from_offsets(&before), 2, 2),
    ] {
        on_each_store(stream, &ones(2), |table| {
            let keys = Keys::in_bags(&[1, 2, 3, 4, 5, 6]);
            let output = step((stream, table), keys, bags.each(&[Sum, Sequence]), 6);
            assert_eq!(output, [1.0, 1.0, JUNK, JUNK, JUNK, JUNK]);
            assert_fault(table.check(stream), FaultKind::BadOffset, count, first);
            assert_eq!(table.len(stream).unwrap(), 2);
        });
    }
}

fn bad_bags_of_a_sequence_with_known_edges_are_only_reported(stream: &Stream) {
    let keys = [1, 2, 3, 4, 5, 6];
    for (keys, offsets, count, first) in [
        (Keys::in_bags(&keys), [0, 1, 2, 9, 6], 2, 2),
        (Keys::new(&keys, &[2, 4]), [0, 1, 2, 9, 6], 2, 2),
        (Keys::new(&keys, &[2, 4]), [0, 1, 2, 4, 5], 1, 3),
    ] {
        let offsets = Buffer::from_slice(stream, &offsets).unwrap();
        on_each_store(stream, &ones(2), |table| {
            let bags = Bags::from_offsets(&offsets).each(&[Sum, Sequence]);
            assert_eq!(step((stream, table), keys, bags, 6), [1.0; 6]);
            assert_fault(table.check(stream), FaultKind::BadOffset, count, first);
            assert_eq!(table.export(stream).unwrap()[1].values, [0.75; 4]);
        });
    }
}

fn a_bad_bag_leaves_the_bits_of_the_others(stream: &Stream) {
    let config = TableConfig::plain([12, 48], Optimizer::Sgd, 0.1);
    let mut batch =
        Jagged::new(&mut Rng::new(9), &[Sum, Mean], vec![600, 40, 2, 2, 3, 130, 700, 0], 200);
    (batch.weights, batch.is_matrix) = (None, false);
    let (_, mut expected) =
        batch.pull(stream, &mut Table::new(stream, config.clone()).unwrap(), Form::STATED);
    expected[2 * 12..4 * 12].fill(0.0);
    let mut offsets = batch.offsets();
    offsets[3] = u32::MAX;
    let offsets = Buffer::from_slice(stream, &offsets).unwrap();
    on_each_store(stream, &config, |table| {
        let bags = Bags::from_offsets(&offsets).each(&batch.poolings);
        let output = step((stream, table), Keys::in_bags(&batch.keys), bags, expected.len());
        assert!(bits(&output) == bits(&expected), "{table:?}");
        assert_fault(table.check(stream), FaultKind::BadOffset, 2, 2);
    });
}

/// Returns the bits of every output, each report, and the digest.
fn train_on_damaged_bags(
    stream: &Stream,
    table: &mut TableOf<dyn Trainable>,
) -> (Vec<u32>, Vec<String>, u64) {
    let (rng, mut seen, mut reports) = (&mut Rng::new(10), Vec::new(), Vec::new());
    for round in 0..12 {
        let poolings = [Sum, POOLINGS[round % 3], Mean];
        let batch = Jagged::ragged(rng, &poolings, 6);
        let mut words = if round % 2 == 0 { batch.offsets() } else { batch.lengths.clone() };
        for _ in 0..3 {
            let at = rng.below(words.len());
            words[at] = (rng.next() >> [32, 57, 58][rng.below(3)]) as u32;
        }
        // A bag of the first slot certainly ends beyond the keys.
        words[1 + rng.below(4)] = 1 << 30;
        let words = Buffer::from_slice(stream, &words).unwrap();
        let bags =
            if round % 2 == 0 { Bags::from_offsets(&words) } else { Bags::from_lengths(&words) };
        let (keys, elements) = (Keys::in_bags(&batch.keys), batch.elements(table.config()));
        seen.extend(step((stream, table), keys, bags.each(&poolings), elements));
        let Err(Error::Faults(faults)) = table.check(stream) else { panic!("round {round}") };
        assert!(faults.iter().all(|fault| fault.kind == FaultKind::BadOffset), "{faults:?}");
        reports.push(format!("{faults:?}"));
    }
    // The second bag is valid, but a later one lies before it.
    let offsets = Buffer::from_slice(stream, &[0, 2, 8, 0, 2, 1, 1]).unwrap();
    let (keys, elements) = (Vec::from_iter(1 << 40..(1 << 40) + 8), 6 * table.config().width(0));
    let output = step((stream, table), Keys::even(&keys).only(&[0]), Bags::sum(&offsets), elements);
    assert!(table.config().min_count == 1 || output.iter().all(|&sum| sum == 0.0), "{output:?}");
    assert_fault(table.check(stream), FaultKind::BadOffset, 3, 2);
    seen.extend(output);
    assert!(seen.iter().all(|value| value.is_finite()));
    (bits(&seen), reports, table.digest(stream).unwrap())
}

fn damaged_bags_give_the_same_results_on_every_store(stream: &Stream) {
    for min_count in [1, 2] {
        let mut config = TableConfig::plain([4, 3, 40], Optimizer::Sgd, 0.1);
        config.min_count = min_count;
        let expected =
            train_on_damaged_bags(stream, &mut Table::new(stream, config.clone()).unwrap());
        on_each_store(stream, &config, |table| {
            let found = train_on_damaged_bags(stream, table);
            assert_eq!(found.1, expected.1);
            assert!(found == expected, "{table:?}");
        });
    }
}

on_each_device!(
    a_key_that_is_only_in_bad_bags_gets_no_row_on_any_store,
    a_key_that_is_only_in_bad_bags_does_not_wait_on_any_store,
    a_bag_beyond_the_keys_is_skipped,
    keys_that_must_all_be_in_bags_are_not_left_over,
    lengths_whose_sum_overflows_are_reported,
    a_sequence_that_does_not_fit_is_cut_short,
    a_sequence_with_a_bad_edge_gets_no_rows,
    bad_bags_of_a_sequence_with_known_edges_are_only_reported,
    a_bad_bag_leaves_the_bits_of_the_others,
    damaged_bags_give_the_same_results_on_every_store,
);
