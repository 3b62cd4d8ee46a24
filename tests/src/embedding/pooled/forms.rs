//! Offsets or lengths, on the host or the device, on one table or on shards: all give the same bits.

use warpstore::embedding::Pooling::{Mean, Sequence, Sum};
use warpstore::embedding::{
    Bags, Keys, Merge, Optimizer, Push, Table, TableConfig, TableOf, Trainable,
};
use warpstore::{Buffer, Stream};

use super::jagged::{Form, JUNK, Jagged, POOLINGS, bits};
use crate::embedding::{constant, counter, lookup};
use crate::support::Rng;
use crate::tables::{configs, on_each_store};

/// A step on all of five slots and one on three of them. Returns all outputs and the digest.
fn train(stream: &Stream, table: &mut TableOf<dyn Trainable>, form: Form) -> (Vec<u32>, u64) {
    let (rng, mut seen) = (&mut Rng::new(2), Vec::new());
    let all = Jagged::ragged(rng, &[Sequence, Sum, Mean, Sequence, Sum], 5);
    let mut some = Jagged::ragged(rng, &[Mean, Sequence, Sum], 4);
    (some.slots, some.weights, some.is_matrix) = (vec![0, 2, 3], None, false);
    for batch in [&all, &some] {
        let gradients = batch.gradients(rng, table.config());
        seen.extend(batch.step(stream, table, form, &gradients).concat());
    }
    seen.extend(all.lookup(stream, table, form));
    (bits(&seen), table.digest(stream).unwrap())
}

fn alone(stream: &Stream, config: &TableConfig, form: Form) -> (Vec<u32>, u64) {
    train(stream, &mut Table::new(stream, config.clone()).unwrap(), form)
}

fn every_form_gives_the_same_bits(stream: &Stream) {
    for config in [&configs()[0], &configs()[4]] {
        let expected = alone(stream, config, Form::STATED);
        for form in &Form::all()[1..] {
            assert!(alone(stream, config, *form) == expected, "{form:?}");
        }
    }
}

fn shards_give_the_bits_of_one_table(stream: &Stream) {
    let on_host = Form { is_on_device: false, ..Form::OPEN };
    for (index, form) in [(0, Form::OPEN), (2, on_host), (5, Form::OPEN)] {
        let config = &configs()[index];
        let expected = alone(stream, config, Form::STATED);
        on_each_store(stream, config, |table| {
            assert!(train(stream, table, form) == expected, "{table:?}");
        });
    }
}

fn a_batch_of_no_samples_may_have_spare_keys(stream: &Stream) {
    let (keys, start) =
        (Keys::in_bags(&[1, 2, 3]).only(&[0, 1]), Buffer::zeroed(stream, 1).unwrap());
    on_each_store(stream, &configs()[0], |table| {
        for bags in [Bags::from_lengths(&[]), Bags::from_offsets(&[0]), Bags::from_offsets(&start)]
        {
            let pulled =
                table.pull_pooled(stream, keys, bags.each(&[Sum, Sequence]), &mut [0.0_f32; 0]);
            table.push(stream, pulled.unwrap(), &[0.0_f32; 0]).unwrap();
        }
        assert_eq!(table.len(stream).unwrap(), 0);
    });
}

fn spare_keys_neither_wait_nor_count_as_used(stream: &Stream) {
    let mut config = configs().swap_remove(2);
    config.min_count = 2;
    let mut stated = Table::new(stream, config.clone()).unwrap();
    let expected = (train(stream, &mut stated, Form::STATED), stated.waiting_keys(stream).unwrap());
    assert!(expected.1 > 0);
    on_each_store(stream, &config, |table| {
        let found = (train(stream, table, Form::OPEN), table.waiting_keys(stream).unwrap());
        assert!(found == expected, "{table:?}");
    });
}

/// A key costs 48 bytes, so the limit holds the keys in the bags but not the spare ones too.
fn spare_keys_take_no_room_under_a_memory_limit(stream: &Stream) {
    let mut config = constant(&[1], Optimizer::Sgd, 1.0, 1.0);
    config.memory_limit = Some(10 * 48);
    let mut batch = Jagged::new(&mut Rng::new(0), &[Sum], vec![4, 6], 1);
    (batch.keys, batch.weights) = (Vec::from_iter(0..10), None);
    let mut table = Table::new(stream, config).unwrap();
    assert_eq!(batch.step(stream, &mut table, Form::OPEN, &[0.0; 2])[0], [4.0, 6.0]);
    assert_eq!(table.len(stream).unwrap(), 10);
}

/// The device finds the edges of 32 slots at a time.
fn many_slots_find_their_edges(stream: &Stream) {
    let (rng, dims) = (&mut Rng::new(3), (0..100).map(|slot| [4, 3, 16][slot % 3]));
    let config = TableConfig::plain(dims, Optimizer::adagrad(), 0.1);
    let poolings = Vec::from_iter((0..75).map(|_| POOLINGS[rng.below(3)]));
    let lengths = Vec::from_iter((0..2 * 75).map(|_| rng.below(4) as u32));
    let mut batch = Jagged::new(rng, &poolings, lengths, 9);
    batch.slots = (0..100).filter(|slot| slot % 4 != 3).collect();
    let gradients = batch.gradients(rng, &config);
    let [stated, open] = [Form::STATED, Form::OPEN].map(|form| {
        let mut table = Table::new(stream, config.clone()).unwrap();
        let seen = batch.step(stream, &mut table, form, &gradients).concat();
        (bits(&seen), table.digest(stream).unwrap())
    });
    assert!(stated == open);
}

fn a_push_needs_none_of_its_pulls_buffers(stream: &Stream) {
    for merge in [Merge::Deterministic, Merge::Atomic, Merge::AlreadyMerged] {
        let mut table = counter(stream, &[1, 1]);
        let mut keys = Buffer::from_slice(stream, &[1, 2, 3, 4, 9]).unwrap();
        let mut lengths = Buffer::from_slice(stream, &[2, 0, 1, 1]).unwrap();
        let mut weights = Buffer::from_slice(stream, &[1.0, 2.0, 3.0, 4.0, 5.0]).unwrap();
        let bags = Bags::from_lengths(&lengths).each(&[Mean, Sequence]).weighted(&weights);
        let mut output = [JUNK; 5];
        let pulled = table.pull_pooled(stream, Keys::in_bags(&keys), bags, &mut output).unwrap();
        assert_eq!((output, pulled.gradient_len()), ([0.0, 0.0, 0.0, 0.0, JUNK], 5));
        keys.copy_from(stream, &[8; 5]).unwrap();
        lengths.copy_from(stream, &[0, 0, 0, 5]).unwrap();
        weights.copy_from(stream, &[0.0; 5]).unwrap();
        // The table grows, and finds the handle's rows again.
        table.reserve(stream, &[3000, 3000]).unwrap();
        table.erase(stream, Keys::even(&[7, 7])).unwrap();
        let push = Push::new().pulled(pulled, &[2.0, 9.0, 1.0, 10.0, f32::NAN]).merge(merge);
        table.apply(stream, push).unwrap();
        assert_eq!(lookup(&table, stream, &[1, 2, 3, 4]), [-1.0, -2.0, -3.0, -40.0]);
        assert_eq!(table.len(stream).unwrap(), 4);
    }
}

on_each_device!(
    every_form_gives_the_same_bits,
    shards_give_the_bits_of_one_table,
    a_batch_of_no_samples_may_have_spare_keys,
    spare_keys_neither_wait_nor_count_as_used,
    spare_keys_take_no_room_under_a_memory_limit,
    many_slots_find_their_edges,
    a_push_needs_none_of_its_pulls_buffers,
);
