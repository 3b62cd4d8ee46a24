//! Sums, means and sequences in one call, and calls that leave slots out.

use warpstore::Stream;
use warpstore::embedding::Pooling::{Mean, Sequence, Sum};
use warpstore::embedding::{
    Bags, Distinct, Keys, Optimizer, Push, Table, TableConfig, TableOf, Trainable,
};

use super::jagged::{Form, Jagged, bits};
use crate::embedding::{constant, counter};
use crate::support::Rng;
use crate::tables::{configs, on_each_store, train, trained};

/// Two samples in slots of dims 1, 2, 1 and 1, with numbers small enough to check by hand.
fn each_slot_is_pooled_in_its_own_way(stream: &Stream) {
    let keys = Keys::new(&[1, 2, 3, 4, 5, 6, 7, 8, 9], &[2, 3, 1, 3]);
    let bags = Bags::from_lengths(&[2, 0, 1, 2, 0, 1, 2, 1]).each(&[Sequence, Sum, Sequence, Mean]);
    let values = [1.0, 2.0, 3.0, 30.0, 4.0, 40.0, 5.0, 50.0, 6.0, 7.0, 8.0, 9.0];
    let weights = [2.0, 3.0, 1.0, 2.0, -1.0, 0.5, 2.0, 1.0, 4.0];
    // The output, and the step of each row if the gradient is 1, 2, 3 and so on.
    let cases = [
        (
            bags,
            [3.0, 30.0, 9.0, 90.0, 7.5, 9.0, 1.0, 2.0, 6.0],
            [7.0, 8.0, 1.0, 2.0, 3.0, 4.0, 3.0, 4.0, 9.0, 2.5, 2.5, 6.0],
        ),
        (
            bags.as_matrix(),
            [3.0, 30.0, 7.5, 9.0, 90.0, 9.0, 1.0, 2.0, 6.0],
            [7.0, 8.0, 1.0, 2.0, 4.0, 5.0, 4.0, 5.0, 9.0, 1.5, 1.5, 6.0],
        ),
        (
            bags.weighted(&weights),
            [3.0, 30.0, 3.0, 30.0, 11.0, 36.0, 2.0, 6.0, 3.0],
            [14.0, 24.0, 1.0, 2.0, 6.0, 8.0, -3.0, -4.0, 4.5, 5.0, 2.5, 24.0],
        ),
    ];
    on_each_store(stream, &constant(&[1, 2, 1, 1], Optimizer::Sgd, 1.0, 0.0), |table| {
        for (bags, expected, steps) in cases {
            table.assign(stream, keys, &values).unwrap();
            let (mut output, mut after) = ([f32::NAN; 9], [f32::NAN; 12]);
            let pulled = table.pull_pooled(stream, keys, bags, &mut output).unwrap();
            assert_eq!(output, expected);
            table.push(stream, pulled, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]).unwrap();
            table.lookup(stream, keys, &mut after).unwrap();
            assert_eq!(std::array::from_fn(|at| values[at] - after[at]), steps);
        }
    });
}

/// The tasks of slots with very unlike bags are taken in another order, unless only the device knows.
fn short_bags_beside_long_ones_give_the_same_bits(stream: &Stream) {
    let (config, rng) = (TableConfig::plain([8; 3], Optimizer::Sgd, 0.1), &mut Rng::new(1));
    for samples in [5, 41] {
        let lengths = [1, 40, 3].into_iter().flat_map(|len| vec![len; samples]).collect();
        let batch = Jagged::new(rng, &[Sum, Mean, Sum], lengths, 500);
        let gradients = batch.gradients(rng, &config);
        let [stated, open] = [Form::STATED, Form::OPEN].map(|form| {
            let mut table = Table::new(stream, config.clone()).unwrap();
            let [output, _] = batch.step(stream, &mut table, form, &gradients);
            (bits(&output), table.digest(stream).unwrap())
        });
        assert!(stated == open, "{samples} samples");
    }
}

/// The separate pulls are a sum, a mean and a pull by position, which make one push.
fn one_call_gives_the_bits_of_a_call_for_each_pooling(stream: &Stream) {
    for dims in [[16, 48, 8], [3, 129, 5]] {
        let (config, rng) = (TableConfig::plain(dims, Optimizer::adam(), 0.1), &mut Rng::new(1));
        let [mut one, mut three] = [(); 2].map(|()| Table::new(stream, config.clone()).unwrap());
        let mut batch = Jagged::ragged(rng, &[Sum, Mean, Sequence], 9);
        (batch.weights, batch.is_matrix) = (None, false);
        let (gradients, offsets) = (batch.gradients(rng, &config), batch.offsets());
        let [output, _] = batch.step(stream, &mut one, Form::OPEN, &gradients);

        let (mut push, mut rest, mut outputs) = (Push::new(), &gradients[..], Vec::new());
        for (slot, dim) in dims.into_iter().enumerate() {
            let (start, end) = (offsets[9 * slot], offsets[9 * slot + 9]);
            let own = Vec::from_iter(offsets.iter().map(|&at| at.clamp(start, end) - start));
            let lengths = [0, 1, 2].map(|of| if of == slot { (end - start) as usize } else { 0 });
            let keys = Keys::new(&batch.keys[start as usize..end as usize], &lengths);
            let mut rows = vec![f32::NAN; if slot == 2 { lengths[2] } else { 9 } * dim];
            let (only, own) = ([slot], &own[9 * slot..=9 * slot + 9]);
            let alone = Keys::even(&batch.keys[start as usize..end as usize]).only(&only);
            let pulled = match slot {
                0 => three.pull_pooled(stream, alone, Bags::sum(own), &mut rows),
                1 => three.pull_pooled(stream, alone, Bags::mean(own), &mut rows),
                _ => three.pull(stream, keys, &mut rows),
            };
            push = push.pulled(pulled.unwrap(), rest.split_off(..rows.len()).unwrap());
            outputs.extend(rows);
        }
        three.apply(stream, push).unwrap();
        assert!(bits(&output) == bits(&outputs), "{dims:?}");
        assert_eq!(one.digest(stream).unwrap(), three.digest(stream).unwrap(), "{dims:?}");
    }
}

/// The mean is `(2 * w0 + 4 * w1) / 2`, and its gradient is 3.
fn a_weights_gradient_is_divided_as_its_mean_is(stream: &Stream) {
    let (mut table, keys) = (counter(stream, &[1]), Keys::even(&[1, 2]));
    table.assign(stream, keys, &[2.0, 4.0]).unwrap();
    let (bags, mut of_weights) = (Bags::mean(&[0, 2]).weighted(&[1.0, 5.0]), [f32::NAN; 2]);
    let mut mean = [f32::NAN];
    let pulled = table.pull_pooled(stream, keys, bags, &mut mean).unwrap();
    table.apply(stream, Push::new().weighted(pulled, &[3.0], &mut of_weights)).unwrap();
    assert_eq!((mean, of_weights), ([11.0], [3.0, 6.0]));
}

fn the_last_of_all_and_each_holds(stream: &Stream) {
    let (mut table, keys) = (counter(stream, &[1]), Keys::even(&[1, 2]));
    table.assign(stream, keys, &[2.0, 4.0]).unwrap();
    let bags = Bags::from_lengths(&[2, 0]);
    for (bags, expected) in [
        (bags, [6.0, 0.0]),
        (bags.each(&[Sequence]).all(Mean), [3.0, 0.0]),
        (bags.all(Mean).each(&[Sum]), [6.0, 0.0]),
        (bags.all(Sequence).as_matrix(), [2.0, 4.0]),
    ] {
        let mut output = [f32::NAN; 2];
        table.lookup_pooled(stream, keys, bags, &mut output).unwrap();
        assert_eq!(output, expected);
    }
}

/// Makes each call without bags on slots 0 and 4 of `configs`, and returns all that they gave.
fn use_two_slots(stream: &Stream, table: &mut TableOf<dyn Trainable>, keys: Keys) -> Vec<u64> {
    let len = 3 * (table.config().width(0) + table.config().width(4));
    let (mut rows, mut found) = (vec![vec![f32::NAN; len]; 3], [9; 6]);
    let (values, mut restore, mut counts) = (vec![1.0; len], [9; 6], [9; 5]);
    table.lookup_found(stream, keys, &mut rows[0], &mut found).unwrap();
    let first = table.pull(stream, keys, &mut rows[1]).unwrap();
    let distinct = Distinct::new(&mut rows[2], &mut restore, &mut counts);
    let second = table.pull_distinct(stream, keys, distinct).unwrap();
    let push = Push::new().pulled(first, &values).pulled(second, &values).keys(keys, &values);
    table.apply(stream, push.batch_size(1)).unwrap();
    assert_eq!(counts, [2, 0, 0, 0, 3]);
    let mut seen = vec![table.digest(stream).unwrap()];
    table.assign(stream, keys, &values).unwrap();
    seen.push(table.digest(stream).unwrap());
    table.erase(stream, keys).unwrap();
    seen.push(table.digest(stream).unwrap());
    let words = bits(&rows.concat()).into_iter().chain(restore).chain(found.map(u32::from));
    seen.into_iter().chain(words.map(u64::from)).collect()
}

fn a_slot_that_is_left_out_is_as_one_without_keys(stream: &Stream) {
    let keys = [1, 99, 1, 2, 98, 3];
    for config in [&configs()[0], &configs()[4]] {
        let stated = Keys::new(&keys, &[3, 0, 0, 0, 3]);
        let expected = use_two_slots(stream, &mut trained(stream, config, 1), stated);
        on_each_store(stream, config, |table| {
            train(stream, table, 0..1);
            assert_eq!(use_two_slots(stream, table, Keys::even(&keys).only(&[0, 4])), expected);
        });
    }
}

fn a_call_may_leave_out_every_slot(stream: &Stream) {
    on_each_store(stream, &configs()[0], |table| {
        let mut output = [0.0_f32; 0];
        for keys in [Keys::even(&[]), Keys::new(&[], &[]), Keys::in_bags(&[])] {
            for bags in [Bags::from_lengths(&[]), Bags::from_offsets(&[0])] {
                let pulled = table.pull_pooled(stream, keys.only(&[]), bags, &mut output).unwrap();
                table.push(stream, pulled, &output).unwrap();
            }
        }
        let stats = table.stats(stream).unwrap();
        assert_eq!((stats.len, stats.steps), (0, 6));
    });
}

fn slots_of_dim_zero_have_rows_but_no_output(stream: &Stream) {
    let config = constant(&[0, 2, 0, 0], Optimizer::Sgd, 1.0, 1.0);
    let mut batch =
        Jagged::new(&mut Rng::new(0), &[Sum, Sum, Mean, Sequence], vec![40, 2, 3, 20], 1);
    (batch.keys, batch.weights) = (Vec::from_iter(0..65), None);
    for form in Form::all() {
        let mut table = Table::new(stream, config.clone()).unwrap();
        assert_eq!(batch.step(stream, &mut table, form, &[0.5; 2])[0], [2.0; 2], "{form:?}");
        assert_eq!(table.len(stream).map_err(|error| error.to_string()), Ok(65), "{form:?}");
        assert_eq!(batch.lookup(stream, &table, form), [1.0; 2], "{form:?}");
    }
}

on_each_device!(
    each_slot_is_pooled_in_its_own_way,
    one_call_gives_the_bits_of_a_call_for_each_pooling,
    short_bags_beside_long_ones_give_the_same_bits,
    a_weights_gradient_is_divided_as_its_mean_is,
    the_last_of_all_and_each_holds,
    a_slot_that_is_left_out_is_as_one_without_keys,
    a_call_may_leave_out_every_slot,
    slots_of_dim_zero_have_rows_but_no_output,
);
