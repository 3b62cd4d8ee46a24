//! The gradients of weights ahead of the push, and the shape of a pooled matrix.

use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::Pooling::{Mean, Sequence, Sum};
use warpstore::embedding::{
    Bags, Ctr, Keys, Optimizer, Push, Table, TableConfig, TableOf, Trainable,
};
use warpstore::{Buffer, Error, Stream, bf16};

use crate::support::Rng;

on_each_device!(they_give_the_bits_of_a_push, they_last_as_long_as_the_pull);

fn they_give_the_bits_of_a_push(stream: &Stream) {
    let mut plain = TableConfig::plain([3, 8, 40], Optimizer::Sgd, 0.1);
    plain.spaces[1].padding_key = Some(0);
    let mut cached = plain.clone();
    cached.device_memory = Some(1 << 16);
    let cluster = Cluster::new(&vec![stream.device().clone(); 3]).unwrap();
    for mut config in [plain, cached, TableConfig::ctr([3, 8, 40], Ctr::default())] {
        config.slots = vec![0, 1, 2, 1, 2];
        compare(stream, &mut ShardedTable::new(&cluster, config.clone()).unwrap());
        compare(stream, &mut Table::new(stream, config).unwrap());
    }
}

/// Takes a step with bags on the host, and one whose slots' lengths only the device knows.
fn compare(stream: &Stream, table: &mut TableOf<impl Trainable>) {
    let (mut rng, mut is_any_seen) = (Rng::new(1), false);
    let lengths = Vec::from_iter((0..4 * 9).map(|_| rng.below(9) as u32));
    let on_device = Buffer::from_slice(stream, &lengths).unwrap();
    let len = lengths.iter().sum::<u32>() as usize + 5;
    for bags in [Bags::from_lengths(&lengths), Bags::from_lengths(&on_device)] {
        let ids = Vec::from_iter((0..len).map(|_| rng.below(12) as u64));
        let (keys, weights) = (Keys::in_bags(&ids).only(&[0, 1, 3, 4]), rng.floats(len));
        let bags = bags.each(&[Sum, Mean, Sequence, Mean]).weighted(&weights).as_matrix();
        let mut output = vec![0.0_f32; table.config().pooled_output_len(keys, bags).unwrap()];
        let pulled = table.pull_pooled(stream, keys, bags, &mut output).unwrap();
        let kept = table.keep_rows(stream, &pulled).unwrap();

        let gradients = Vec::from_iter(rng.floats(output.len()).into_iter().map(bf16::from_f32));
        let (mut found, mut expected) = (vec![f32::NAN; len], vec![0.0; len]);
        kept.weight_gradients(stream, &gradients, &mut found).unwrap();
        let push = Push::new().weighted(pulled, &gradients, &mut expected).batch_size(9);
        table.apply(stream, push).unwrap();
        assert_eq!(found, expected);
        is_any_seen |= found.iter().any(|&own| own != 0.0);
    }
    assert!(is_any_seen);
}

fn they_last_as_long_as_the_pull(stream: &Stream) {
    let new = || Table::new(stream, TableConfig::plain([1], Optimizer::Sgd, 0.1)).unwrap();
    let (mut table, keys, bags) = (new(), Keys::even(&[7, 8]), Bags::mean(&[0, 2]));
    table.assign(stream, keys, &[2.0, 3.0]).unwrap();
    let unweighted = table.pull_pooled(stream, keys, bags, &mut [0.0_f32]).unwrap();
    assert!(matches!(table.keep_rows(stream, &unweighted), Err(Error::Invalid { .. })));
    let pulled = table.pull_pooled(stream, keys, bags.weighted(&[1.0; 2]), &mut [0.0_f32]).unwrap();
    assert!(matches!(new().keep_rows(stream, &pulled), Err(Error::Invalid { what: "pull", .. })));

    let (kept, mut found) = (table.keep_rows(stream, &pulled).unwrap(), [0.0; 2]);
    table.push(stream, unweighted, &[1.0_f32]).unwrap();
    drop(table);
    kept.weight_gradients(stream, &[4.0_f32], &mut found).unwrap();
    assert_eq!(found, [4.0, 6.0]);
    let long = kept.weight_gradients(stream, &[4.0_f32; 2], &mut found);
    let short = kept.weight_gradients(stream, &[4.0_f32], &mut [0.0]);
    assert!(matches!([long, short], [Err(Error::Length { .. }), Err(Error::Length { .. })]));
    drop(pulled);
    let late = kept.weight_gradients(stream, &[4.0_f32], &mut found);
    assert!(matches!(late, Err(Error::Invalid { what: "pull", .. })));
}

#[test]
fn a_matrix_has_the_columns_of_the_slots_in_its_call() {
    let config = TableConfig::plain([4, 2, 8], Optimizer::Sgd, 0.1);
    let (keys, bags) = (Keys::in_bags(&[1; 6]), Bags::from_lengths(&[1; 6]));
    assert_eq!(config.pooled_output_shape(keys, bags).unwrap(), [2, 14]);
    assert_eq!(config.pooled_output_shape(keys.only(&[0, 2]), bags).unwrap(), [3, 12]);
    let sequence = config.pooled_output_shape(keys, bags.each(&[Sum, Sequence, Sum]));
    assert!(matches!(sequence, Err(Error::Invalid { what: "poolings", .. })));
}
