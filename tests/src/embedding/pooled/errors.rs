//! Bad slots, poolings and bags that the host can see are errors, and change nothing.

use warpstore::embedding::Pooling::{Mean, Sequence, Sum};
use warpstore::embedding::{Bags, Distinct, Keys, Optimizer, Push, TableOf, Trainable};
use warpstore::{Buffer, Error, Result, Stream};

use crate::embedding::constant;
use crate::tables::on_each_store;

/// The kind of an error, and the argument that it names.
#[track_caller]
fn refusal<T>(result: Result<T>) -> (&'static str, &'static str) {
    match result.map(drop) {
        Err(Error::Invalid { what, .. }) => ("invalid", what),
        Err(Error::Length { what, .. }) => ("length", what),
        Err(Error::TooLarge { what, .. }) => ("too large", what),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// Runs `test` on tables of three slots of dim 1, which it must leave as they are.
fn without_a_change(stream: &Stream, test: impl Fn(&mut TableOf<dyn Trainable>)) {
    on_each_store(stream, &constant(&[1; 3], Optimizer::Sgd, 1.0, 1.0), |table| {
        test(table);
        let stats = table.stats(stream).unwrap();
        assert_eq!((stats.len, stats.steps), (0, 0));
    });
}

/// The refusal of both a pooled pull and a pooled lookup, which must not write their output.
#[track_caller]
fn pool(
    (stream, table): (&Stream, &mut TableOf<dyn Trainable>),
    keys: Keys,
    bags: Bags,
    elements: usize,
) -> (&'static str, &'static str) {
    let mut output = vec![5.0_f32; elements];
    let refused = refusal(table.pull_pooled(stream, keys, bags, &mut output));
    assert_eq!(refusal(table.lookup_pooled(stream, keys, bags, &mut output)), refused);
    assert_eq!(output, vec![5.0; elements]);
    refused
}

fn bad_lists_of_slots_are_refused(stream: &Stream) {
    without_a_change(stream, |table| {
        let (bags, mut rows) = (Bags::from_lengths(&[1, 1]), [0.0_f32; 2]);
        for slots in [[1, 0], [1, 1], [0, 3], [0, usize::MAX]] {
            let (keys, expected) = (Keys::even(&[1, 2]).only(&slots), ("invalid", "slots"));
            assert_eq!(pool((stream, table), keys, bags, 2), expected);
            assert_eq!(
                pool((stream, table), Keys::in_bags(&[1, 2]).only(&slots), bags, 2),
                expected
            );
            assert_eq!(refusal(table.pull(stream, keys, &mut rows)), expected);
            assert_eq!(refusal(table.assign(stream, keys, &rows)), expected);
            assert_eq!(refusal(table.erase(stream, keys)), expected);
            assert_eq!(refusal(table.apply(stream, Push::new().keys(keys, &rows))), expected);
        }
        let keys = Keys::new(&[1, 2], &[1, 0, 1]).only(&[0, 2]);
        assert_eq!(pool((stream, table), keys, bags, 2), ("length", "the list of slot lengths"));
        let keys = Keys::even(&[1, 2]).only(&[]);
        assert_eq!(refusal(table.pull(stream, keys, &mut rows)), ("invalid", "keys"));
        let keys = Keys::in_bags(&[1, 2]).only(&[]);
        assert_eq!(pool((stream, table), keys, Bags::from_lengths(&[]), 0), ("invalid", "lengths"));
    });
}

fn each_of_the_calls_slots_needs_one_pooling(stream: &Stream) {
    without_a_change(stream, |table| {
        let (keys, bags) = (Keys::even(&[1, 2]).only(&[0, 2]), Bags::from_lengths(&[1, 1]));
        for poolings in [&[][..], &[Mean], &[Sum, Mean, Sequence]] {
            let refused = pool((stream, table), keys, bags.each(poolings), 2);
            assert_eq!(refused, ("length", "the list of poolings"));
        }
    });
}

fn keys_in_bags_need_bags(stream: &Stream) {
    without_a_change(stream, |table| {
        let (keys, mut rows) = (Keys::in_bags(&[1, 2, 3]), [0.0_f32; 3]);
        let (mut restore, mut counts) = ([0; 3], [0; 3]);
        let refusals = [
            refusal(table.pull(stream, keys, &mut rows)),
            refusal(table.lookup(stream, keys, &mut rows)),
            refusal(table.pull_distinct(
                stream,
                keys,
                Distinct::new(&mut rows, &mut restore, &mut counts),
            )),
            refusal(table.assign(stream, keys, &rows)),
            refusal(table.erase(stream, keys)),
            refusal(table.apply(stream, Push::new().keys(keys, &rows))),
        ];
        assert_eq!(refusals, [("invalid", "keys"); 6]);
    });
}

fn bad_bags_on_the_host_are_refused(stream: &Stream) {
    let (stated, open) = (Keys::even(&[1, 2, 3]), Keys::in_bags(&[1, 2, 3]));
    let too_many = ("too large", "the number of given keys that the bags need");
    without_a_change(stream, |table| {
        for (keys, bags, expected) in [
            (stated, Bags::from_lengths(&[1, 2]), ("invalid", "lengths")),
            (stated, Bags::from_lengths(&[]), ("invalid", "lengths")),
            (open, Bags::from_offsets(&[]), ("invalid", "offsets")),
            (stated, Bags::from_lengths(&[1, 2, 0]), ("invalid", "lengths")),
            (open, Bags::from_lengths(&[1, 2, 1]), too_many),
            (open, Bags::from_offsets(&[0, 1, 2, 4]), too_many),
            (open, Bags::from_offsets(&[0, 2, 1, 3]), ("invalid", "offsets")),
            (open, Bags::from_offsets(&[1, 1, 2, 3]), ("invalid", "offsets")),
            // In 32 bits, these add up to the number of keys.
            (open, Bags::from_lengths(&[u32::MAX, 2, 2]), too_many),
            (stated, Bags::from_lengths(&[u32::MAX, 2, 1, 0, 1, 0]), ("invalid", "lengths")),
            (
                open,
                Bags::from_lengths(&[1, 1, 0]).weighted(&[1.0; 2]),
                ("length", "the list of weights"),
            ),
        ] {
            assert_eq!(pool((stream, table), keys, bags, bags.count()), expected);
        }
    });
}

fn only_sequences_allow_a_longer_output(stream: &Stream) {
    let (keys, lengths) = (Keys::in_bags(&[1, 2, 3, 4]), [1, 1, 2]);
    let on_device = Buffer::from_slice(stream, &lengths).unwrap();
    let (known, unknown) = (Bags::from_lengths(&lengths), Bags::from_lengths(&on_device));
    let mixed = [Sum, Mean, Sequence];
    without_a_change(stream, |table| {
        for (keys, bags, elements) in [
            (keys, known, 4),
            (keys, unknown, 4),
            (keys, unknown, 2),
            (keys, known.each(&mixed), 3),
            (keys, unknown.each(&mixed), 1),
            (Keys::new(&[1, 2, 3, 4], &[1, 1, 2]), known.each(&mixed), 5),
        ] {
            assert_eq!(pool((stream, table), keys, bags, elements), ("length", "the output"));
        }
    });
}

on_each_device!(
    bad_lists_of_slots_are_refused,
    each_of_the_calls_slots_needs_one_pooling,
    keys_in_bags_need_bags,
    bad_bags_on_the_host_are_refused,
    only_sequences_allow_a_longer_output,
);
