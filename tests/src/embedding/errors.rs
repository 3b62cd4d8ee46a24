//! Bad input names its cause and changes nothing.

use warpstore::embedding::{
    Bags, Ctr, Initializer, Keys, MAX_DIM, Optimizer, Push, Table, TableConfig,
};
use warpstore::{Buffer, Error, FaultKind, Result, Stream};

use super::{constant, counter, lookup, pull};
use crate::support::Rng;

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(cause), "`{message}` does not name `{cause}`");
}

fn bad_settings_are_refused(stream: &Stream) {
    let refused = |change: fn(&mut TableConfig), cause| {
        let mut config = TableConfig::plain([4], Optimizer::Sgd, 0.1);
        change(&mut config);
        assert_refused(Table::new(stream, config), cause);
    };
    refused(|config| config.slots.clear(), "at least one");
    refused(|config| config.slots.push(1), "key space");
    refused(|config| config.spaces[0].dim = MAX_DIM + 1, "a dim is 8193");
    refused(|config| config.spaces[0].weight_decay = -1.0, "weight decay");
    refused(|config| config.spaces[0].learning_rate = Some(f32::NAN), "learning rate");
    refused(
        |config| config.spaces[0].initializer = Some(Initializer::Uniform { low: 1.0, high: 0.0 }),
        "initializer",
    );
    refused(
        |config| {
            *config =
                TableConfig::plain([4], Optimizer::Adam { betas: [1.0, 0.5], epsilon: 1.0 }, 0.1)
        },
        "beta",
    );
}

fn bad_arguments_change_nothing(stream: &Stream) {
    let mut table = counter(stream, &[2, 1]);
    let (keys, mut rows) = (Keys::even(&[1, 2]), [0.0_f32; 3]);
    assert_refused(table.pull(stream, keys, &mut rows[..2]), "the output has length 2, but 3");
    assert_refused(table.pull(stream, Keys::even(&[1]), &mut rows), "evenly");
    assert_refused(table.pull(stream, Keys::new(&[1, 2], &[2]), &mut rows), "slot lengths");
    assert_refused(
        table.pull(stream, Keys::new(&[1, 2], &[usize::MAX, 3]), &mut rows),
        "the list of keys",
    );
    assert_refused(table.pull_pooled(stream, keys, Bags::sum(&[0, 2]), &mut rows), "offsets");
    assert_refused(table.pull_pooled(stream, keys, Bags::sum(&[0, 2, 2]), &mut rows), "end at 2");
    assert_refused(
        table.pull_pooled(stream, keys, Bags::sum(&[0, 1, 2]).weighted(&[1.0]), &mut rows),
        "weights",
    );
    assert_refused(table.assign(stream, keys, &[1.0]), "values");
    assert_refused(
        table.apply(stream, Push::new().keys(keys, &[1.0; 3]).keys(keys, &[1.0])),
        "the gradient",
    );
    assert_refused(table.set_learning_rate(stream, -1.0), "learning rate");
    let (foreign, _) = pull(&mut counter(stream, &[2, 1]), stream, &[1, 2]);
    assert_refused(table.push(stream, foreign, &[1.0; 3]), "another table");
    let stats = table.stats(stream).unwrap();
    assert_eq!((stats.len, stats.steps), (0, 0));

    let mut ctr = Table::new(stream, TableConfig::ctr([0], Ctr::default())).unwrap();
    assert_refused(ctr.apply(stream, Push::new().keys(Keys::even(&[1]), &[1.0; 3])), "batch_size");
}

fn a_bag_with_bad_offsets_on_the_device_is_skipped(stream: &Stream) {
    let mut table = Table::new(stream, constant(&[1], Optimizer::Sgd, 1.0, 1.0)).unwrap();
    let offsets = Buffer::from_slice(stream, &[0, 2, u32::MAX, 3, 4]).unwrap();
    let mut sums = [f32::NAN; 4];
    let pulled = table
        .pull_pooled(stream, Keys::even(&[1, 2, 3, 4]), Bags::sum(&offsets), &mut sums)
        .unwrap();
    assert_eq!(sums, [2.0, 0.0, 0.0, 1.0]);
    table.push(stream, pulled, &[0.5, 9.0, 9.0, 0.0]).unwrap();
    crate::support::assert_fault(table.check(stream), FaultKind::BadOffset, 2, 1);
    // Key 3 is in no valid bag, and so gets no row.
    assert_eq!(lookup(&table, stream, &[1, 2, 3, 4]), [0.5, 0.5, 0.0, 1.0]);
}

fn random_offsets_on_the_device_are_reported(stream: &Stream) {
    let mut table = counter(stream, &[4, 3]);
    let mut rng = Rng::new(4);
    for _ in 0..20 {
        let offsets: Vec<u32> =
            (0..41).map(|_| (rng.next() >> [32, 57, 58][rng.below(3)]) as u32).collect();
        let (offsets, mut sums) =
            (Buffer::from_slice(stream, &offsets).unwrap(), [0.0_f32; 20 * 7]);
        let pulled = table
            .pull_pooled(stream, Keys::even(&[5; 64]), Bags::mean(&offsets), &mut sums)
            .unwrap();
        table.push(stream, pulled, &[1.0; 20 * 7]).unwrap();
        assert!(
            matches!(table.check(stream), Err(Error::Faults(faults)) if faults.iter().all(|fault| fault.kind == FaultKind::BadOffset))
        );
    }
}

on_each_device!(
    bad_settings_are_refused,
    bad_arguments_change_nothing,
    a_bag_with_bad_offsets_on_the_device_is_skipped,
    random_offsets_on_the_device_are_reported,
);
