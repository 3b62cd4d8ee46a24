//! Keys, new rows, lookups and erasing.

use warpstore::Stream;
use warpstore::embedding::{Bags, Distinct, Keys, MAX_DIM, Optimizer, Push, Table, TableConfig};

use super::{counter, lookup, pull, step};

fn random_table(stream: &Stream, dims: &[usize], seed: u64) -> Table {
    let mut config = TableConfig::plain(dims.iter().copied(), Optimizer::adam(), 0.1);
    config.seed = seed;
    Table::new(stream, config).unwrap()
}

fn no_key_is_reserved(stream: &Stream) {
    let keys = [0, 1, 1 << 63, u64::MAX - 3, u64::MAX - 2, u64::MAX - 1, u64::MAX];
    let mut table = counter(stream, &[1]);
    step(&mut table, stream, &keys, &[-1.0, -2.0, -3.0, -4.0, -5.0, -6.0, -7.0]);
    let rows = table.export(stream).unwrap().remove(0);
    assert_eq!((rows.keys, rows.values), (keys.to_vec(), vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]));
    table.erase(stream, Keys::even(&keys)).unwrap();
    assert!(table.is_empty(stream).unwrap());
}

fn slots_share_rows_only_when_told_to(stream: &Stream) {
    let mut config = TableConfig::plain([4, 4], Optimizer::Sgd, 1.0);
    config.slots = vec![0, 1, 0];
    let mut table = Table::new(stream, config).unwrap();
    let (_, rows) = pull(&mut table, stream, &[5, 5, 5]);
    assert_eq!(rows[..4], rows[8..]);
    assert_ne!(rows[..4], rows[4..8]);
    assert_eq!(table.len(stream).unwrap(), 2);
}

fn new_rows_depend_only_on_seed_and_key(stream: &Stream) {
    let keys: Vec<u64> = (0..500).collect();
    let (_, forward) = pull(&mut random_table(stream, &[25], 1), stream, &keys);
    let mut table = random_table(stream, &[25], 1);
    keys.rchunks(77).for_each(|chunk| drop(pull(&mut table, stream, chunk)));
    assert_eq!(lookup(&table, stream, &keys), forward);
    assert_ne!(pull(&mut random_table(stream, &[25], 2), stream, &keys).1, forward);

    // Uniform within 1 / sqrt(25): each tenth of the range gets about a tenth of the values.
    assert!(forward.iter().all(|value| value.abs() <= 0.2));
    for tenth in 0..10 {
        let count = forward.iter().filter(|&value| ((value + 0.2) * 25.0) as i32 == tenth).count();
        assert!((1100..1400).contains(&count), "{count} in tenth {tenth}");
    }
}

fn a_million_copies_of_a_new_key_get_one_row(stream: &Stream) {
    let mut table = random_table(stream, &[4], 0);
    let (_, rows) = pull(&mut table, stream, &vec![42; 1_000_000]);
    let stored = lookup(&table, stream, &[42]);
    assert!(stored.iter().all(|&value| value != 0.0) && rows.chunks(4).all(|row| row == stored));
    assert_eq!(table.len(stream).unwrap(), 1);
}

fn inference_changes_nothing(stream: &Stream) {
    let mut table = random_table(stream, &[2], 0);
    let (_, known) = pull(&mut table, stream, &[1]);
    let before = table.digest(stream).unwrap();
    let (mut rows, mut found) = ([f32::NAN; 4], [9; 2]);
    table.lookup_found(stream, Keys::even(&[2, 1]), &mut rows, &mut found).unwrap();
    assert_eq!((rows, found), ([0.0, 0.0, known[0], known[1]], [0, 1]));
    assert_eq!((table.len(stream).unwrap(), table.digest(stream).unwrap()), (1, before));
}

fn the_mean_of_an_empty_bag_is_zero(stream: &Stream) {
    let mut table = counter(stream, &[1]);
    let mut means = [f32::NAN; 3];
    let pulled = table
        .pull_pooled(stream, Keys::even(&[7, 8]), Bags::mean(&[0, 0, 2, 2]), &mut means)
        .unwrap();
    assert_eq!(means, [0.0; 3]);
    table.push(stream, pulled, &[5.0, 3.0, 5.0]).unwrap();
    assert_eq!(lookup(&table, stream, &[7, 8]), [-1.5, -1.5]);
}

fn every_call_takes_no_keys(stream: &Stream) {
    let mut table = random_table(stream, &[4, 0], 0);
    let (none, mut rows, mut counts) = (Keys::even(&[]), [0.0_f32; 0], [9; 2]);
    let by_position = table.pull(stream, none, &mut rows).unwrap();
    let distinct =
        table.pull_distinct(stream, none, Distinct::new(&mut rows, &mut [], &mut counts)).unwrap();
    let no_samples = table.pull_pooled(stream, none, Bags::sum(&[0]), &mut rows).unwrap();
    let nothing: &[f32] = &[];
    let push = Push::new()
        .pulled(by_position, nothing)
        .pulled(distinct, nothing)
        .pulled(no_samples, nothing);
    table.apply(stream, push.keys(none, nothing)).unwrap();
    let mut sums = [f32::NAN; 4];
    table.lookup_pooled(stream, none, Bags::sum(&[0, 0, 0]), &mut sums).unwrap();
    table.assign(stream, none, &[]).unwrap();
    table.erase(stream, none).unwrap();
    assert_eq!((counts, sums), ([0; 2], [0.0; 4]));
    assert_eq!(table.export(stream).unwrap(), vec![Default::default(); 2]);
    assert_eq!(table.stats(stream).unwrap().steps, 1);
}

/// The index of a small table has few slots, so these keys collide in every pattern.
fn erasing_a_key_does_not_hide_those_behind_it(stream: &Stream) {
    let keys: Vec<u64> = (0..38).collect();
    let mut table = counter(stream, &[1]);
    table.assign(stream, Keys::even(&keys), &vec![1.0; 38]).unwrap();
    for erased in 0..38 {
        table.erase(stream, Keys::even(&keys[erased..=erased])).unwrap();
        drop(pull(&mut table, stream, &keys[erased + 1..]));
        assert_eq!(table.len(stream).unwrap(), 37 - erased);
        assert_eq!(
            lookup(&table, stream, &keys),
            [vec![0.0; erased + 1], vec![1.0; 37 - erased]].concat()
        );
    }
}

fn export_and_import_keep_every_bit(stream: &Stream) {
    let mut table = random_table(stream, &[3, 8], 0);
    step(&mut table, stream, &[1, 2, 2, 9], &[0.25; 22]);
    let mut copy = random_table(stream, &[3, 8], 0);
    for (space, rows) in table.export(stream).unwrap().iter().enumerate() {
        assert_ne!(copy.digest(stream).unwrap(), table.digest(stream).unwrap());
        copy.import(stream, space, rows).unwrap();
    }
    assert_eq!(copy.digest(stream).unwrap(), table.digest(stream).unwrap());
}

fn the_widest_rows_train(stream: &Stream) {
    for dim in [1024, 1027, MAX_DIM] {
        let mut table = counter(stream, &[dim]);
        let gradients: Vec<f32> = (0..40 * dim).map(|at| (at % dim) as f32).collect();
        step(&mut table, stream, &[3; 40], &gradients);
        let expected: Vec<f32> = gradients.iter().map(|column| -40.0 * column).collect();
        assert!(lookup(&table, stream, &[3; 40]) == expected, "dim {dim}");
    }
}

fn strided_keys_are_all_stored(stream: &Stream) {
    let keys: Vec<u64> = (0..200_000).map(|i| i << 20).collect();
    let mut table = counter(stream, &[1]);
    let values: Vec<f32> = (0..200_000).map(|i| i as f32).collect();
    for (keys, values) in keys.chunks(9000).zip(values.chunks(9000)) {
        table.assign(stream, Keys::even(keys), values).unwrap();
    }
    assert!(lookup(&table, stream, &keys) == values);
}

/// The last row starts at element 2^31, and past byte 2^32.
fn rows_past_32_bit_offsets_are_their_own(stream: &Stream) {
    let last = 1 << 24;
    let mut table = counter(stream, &[128]);
    let mut rows = warpstore::Buffer::<f32>::zeroed(stream, 128 << 20).unwrap();
    for start in (0..last).step_by(1 << 20) {
        drop(
            table
                .pull(
                    stream,
                    Keys::even(&(start..start + (1 << 20)).collect::<Vec<u64>>()),
                    &mut rows,
                )
                .unwrap(),
        );
    }
    let before = table.digest(stream).unwrap();
    step(&mut table, stream, &[last], &[-1.0; 128]);
    assert_eq!(lookup(&table, stream, &[last]), [1.0; 128]);
    table.erase(stream, Keys::even(&[last])).unwrap();
    assert_eq!(table.digest(stream).unwrap(), before);
}

on_each_device!(
    no_key_is_reserved,
    slots_share_rows_only_when_told_to,
    new_rows_depend_only_on_seed_and_key,
    inference_changes_nothing,
    the_mean_of_an_empty_bag_is_zero,
    every_call_takes_no_keys,
    erasing_a_key_does_not_hide_those_behind_it,
    export_and_import_keep_every_bit,
    the_widest_rows_train,
);
on_cpu_and_gpu!(a_million_copies_of_a_new_key_get_one_row, strided_keys_are_all_stored);
on_gpu!(rows_past_32_bit_offsets_are_their_own);
