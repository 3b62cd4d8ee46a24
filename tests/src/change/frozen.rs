//! Frozen key spaces.

use warpstore::Stream;
use warpstore::embedding::{Bags, Ctr, Initializer, Keys, Optimizer, Push, Table, TableConfig};

use super::{mixed, rows, step_both};
use crate::embedding::model::Model;
use crate::tables::{assert_error, on_each_store, train};

on_each_device!(
    training_leaves_a_frozen_space_alone,
    adam_does_not_count_while_frozen,
    frozen_keys_take_no_room_at_the_limit,
    a_handle_meets_the_space_as_it_is_at_the_push,
);

fn training_leaves_a_frozen_space_alone(stream: &Stream) {
    let mut plain = TableConfig::plain([4, 4], Optimizer::adagrad(), 0.1);
    (plain.track_usage, plain.spaces[0].min_count, plain.spaces[0].weight_decay) =
        (true, Some(2), 0.1);
    for mut config in [plain, TableConfig::ctr([1, 1], Ctr::default())] {
        config.spaces[0].frozen = true;
        on_each_store(stream, &config, |table| {
            table.assign(stream, Keys::slot(0, &[3]), &[1.0, 1.0, 3.0, 4.0]).unwrap();
            let before = rows(stream, table).remove(0);
            train(stream, table, 0..2);
            let (keys, mut sum) = (Keys::slot(0, &[3, 77, 3]), [0.0_f32; 4]);
            let pulled = table.pull_pooled(stream, keys, Bags::sum(&[0, 3]), &mut sum).unwrap();
            assert_eq!(sum, [2.0, 2.0, 6.0, 8.0]);
            let push = Push::new().pulled(pulled, &[f32::NAN; 4]).keys(Keys::slot(0, &[78]), &sum);
            table.apply(stream, push.batch_size(1)).unwrap();
            let after = rows(stream, table);
            assert_eq!((&after[0], table.waiting_keys(stream).unwrap()), (&before, 0));
            assert!(!after[1].keys.is_empty());
            assert_error(table.set_frozen(stream, 2, true), "2 is not among");
        });
    }
}

fn adam_does_not_count_while_frozen(stream: &Stream) {
    on_each_store(stream, &mixed([4, 3]), |table| {
        let mut model = Model::new(mixed([4, 3]));
        for (seed, frozen) in (0..).zip([true, false, true, false]) {
            model.config.spaces[0].frozen = frozen;
            table.set_frozen(stream, 0, frozen).unwrap();
            step_both(stream, table, &mut model, seed);
        }
        model.assert_matches(table, stream, "thawed");
        assert_eq!([0, 4].map(|space| table.adam_steps(stream, space).unwrap()), [2, 4]);
    });
}

fn frozen_keys_take_no_room_at_the_limit(stream: &Stream) {
    let mut config = TableConfig::plain([1, 1], Optimizer::Sgd, 0.1);
    (config.memory_limit, config.spaces[0].frozen) = (Some(3 * 48), true);
    let mut table = Table::new(stream, config).unwrap();
    drop(table.pull(stream, Keys::even(&[1, 2, 3, 4, 5, 6]), &mut [0.0_f32; 6]).unwrap());
    assert_eq!(rows(stream, &table)[1].keys, [4, 5, 6]);
}

fn a_handle_meets_the_space_as_it_is_at_the_push(stream: &Stream) {
    let mut config = TableConfig::plain([1], Optimizer::Sgd, 1.0);
    config.spaces[0].initializer = Some(Initializer::Constant(0.0));
    on_each_store(stream, &config, |table| {
        let (keys, output) = (Keys::even(&[1, 2]), &mut [0.0_f32; 2]);
        let early = table.pull(stream, Keys::even(&[1]), &mut [0.0_f32]).unwrap();
        table.set_frozen(stream, 0, true).unwrap();
        table.push(stream, early, &[5.0]).unwrap();
        let while_frozen = table.pull(stream, keys, &mut *output).unwrap();
        table.set_frozen(stream, 0, false).unwrap();
        drop(table.pull(stream, keys, output).unwrap());
        // Key 2 had no row in that pull.
        table.push(stream, while_frozen, &[1.0, 1.0]).unwrap();
        assert_eq!(rows(stream, table)[0].values, [-1.0, 0.0]);
    });
}
