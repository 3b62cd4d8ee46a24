//! Key spaces with names, optimizers and minimum counts of their own.

use warpstore::cluster::ShardedTable;
use warpstore::embedding::{
    Bags, Clip, Ctr, Initializer, Keys, Optimizer, Pooling, Table, TableConfig,
};
use warpstore::{Buffer, Device, FaultKind, Stream};

use super::{mixed, named, rows, step_both};
use crate::cluster::placed;
use crate::embedding::model::Model;
use crate::support::assert_fault;
use crate::tables::{Step, assert_error, on_each_store, train, trained};

on_each_device!(
    each_space_follows_its_own_rules,
    shards_give_the_same_bits,
    open_batches_have_room_in_each_pool,
    each_space_has_its_own_minimum_count,
    an_import_checks_the_state_of_its_own_space,
    one_slot_is_pulled_alone,
);

fn each_space_follows_its_own_rules(stream: &Stream) {
    for dims in [[8, 132], [3, 260]] {
        let mut model = Model::new(mixed(dims));
        let mut table = Table::new(stream, mixed(dims)).unwrap();
        (0..3).for_each(|seed| step_both(stream, &mut table, &mut model, seed));
        model.assert_matches(&table, stream, &format!("{dims:?}"));
    }
}

fn shards_give_the_same_bits(stream: &Stream) {
    let mut config = mixed([4, 8]);
    (config.track_usage, config.gradient_scale, config.rate_factor) = (true, 0.7, 0.9);
    (config.spaces[2].min_count, config.spaces[3].frozen) = (Some(2), true);
    let mut sharded = ShardedTable::new(&placed(stream, &[0, 1, 5]), config.clone()).unwrap();
    train(stream, &mut sharded, 0..3);
    assert_eq!(rows(stream, &sharded), rows(stream, &trained(stream, &config, 3)));
}

/// Two key spaces of one dim are in two pools, and only the device knows which has the keys.
fn open_batches_have_room_in_each_pool(stream: &Stream) {
    let mut config = TableConfig::plain([4, 4], Optimizer::Sgd, 0.1);
    config.spaces[1].optimizer = Some(Optimizer::adam());
    let mut table = Table::new(stream, config).unwrap();
    let lengths = Buffer::from_slice(stream, &[0, 300]).unwrap();
    for first in [0, 300, 600] {
        let keys = Vec::from_iter(first..first + 300);
        let pulled = table.pull_pooled(
            stream,
            Keys::in_bags(&keys),
            Bags::from_lengths(&lengths),
            &mut [0.0_f32; 8],
        );
        table.push(stream, pulled.unwrap(), &[1.0; 8]).unwrap();
    }
    assert_eq!(rows(stream, &table)[1].keys, Vec::from_iter(0..900));
}

fn each_space_has_its_own_minimum_count(stream: &Stream) {
    for (of_table, own) in [(1, [None, Some(2), Some(3)]), (3, [Some(1), Some(2), None])] {
        let mut config = TableConfig::plain([1; 3], Optimizer::Sgd, 0.1);
        config.min_count = of_table;
        config.spaces.iter_mut().zip(own).for_each(|(space, own)| space.min_count = own);
        on_each_store(stream, &config, |table| {
            for batch in [[1, 2, 3], [2, 3, 3]] {
                drop(table.pull(stream, Keys::even(&batch.repeat(3)), &mut [0.0_f32; 9]).unwrap());
            }
            let keys = Vec::from_iter(rows(stream, table).into_iter().map(|rows| rows.keys));
            assert_eq!(keys, [&[1, 2, 3][..], &[2, 3], &[3]]);
            assert_eq!(table.waiting_keys(stream).unwrap(), 3);
        });
    }
}

fn an_import_checks_the_state_of_its_own_space(stream: &Stream) {
    let mut config = TableConfig::plain([2], Optimizer::Sgd, 0.1);
    config.spaces[0].optimizer = Some(Optimizer::adam());
    let mut given = rows(stream, &trained(stream, &config, 1)).remove(0);
    given.state[7] = f32::NAN;
    let mut table = Table::new(stream, config).unwrap();
    table.import(stream, 0, &given).unwrap();
    assert_fault(table.check(stream), FaultKind::NonFinite, 1, 1);
}

fn one_slot_is_pulled_alone(stream: &Stream) {
    let config = named(Optimizer::Sgd);
    on_each_store(stream, &config, |table| {
        let step = Step::random(&config, 0, 2, 9);
        step.run(stream, table);
        let (all, one) = (Keys::even(&step.keys), Keys::slot(2, &step.keys[4..]));
        let [mut whole, mut part] =
            [all, one].map(|keys| vec![0.0_f32; config.output_len(keys).unwrap()]);
        table.lookup(stream, all, &mut whole).unwrap();
        let pulled = table.pull(stream, one, &mut part).unwrap();
        assert_eq!((pulled.gradient_len(), &part[..]), (6, &whole[16..]));
        assert_error(table.lookup(stream, Keys::slot(3, &[1]), &mut part), "3 is not among");
    });
}

#[test]
fn the_config_tells_the_length_of_a_pooled_output() {
    let (stream, config) =
        (&Device::cpu().stream().unwrap(), TableConfig::ctr([1, 2, 5], Ctr::default()));
    let (keys, lengths) = (Keys::in_bags(&[5, 6, 7, 8, 9, 0, 0]).only(&[0, 2]), [1, 1, 3, 0]);
    let (on_device, poolings) =
        (Buffer::from_slice(stream, &lengths).unwrap(), [Pooling::Mean, Pooling::Sequence]);
    let table = Table::new(stream, config.clone()).unwrap();
    for (bags, expected) in [
        (Bags::from_lengths(&lengths), 2 * (4 + 8)),
        (Bags::from_lengths(&lengths).each(&poolings), 2 * 4 + 3 * 8),
        (Bags::from_lengths(&on_device).each(&poolings), 2 * 4 + 7 * 8),
    ] {
        assert_eq!(config.pooled_output_len(keys, bags).unwrap(), expected);
        table.lookup_pooled(stream, keys, bags, &mut vec![0.0_f32; expected]).unwrap();
    }
    assert_error(config.output_len(Keys::even(&[1, 2])), "divide evenly");
}

#[test]
fn bad_settings_are_named() {
    let stream = &Device::cpu().stream().unwrap();
    let (plain, ctr) = (named(Optimizer::Sgd), TableConfig::ctr([1, 1], Ctr::default()));
    type Change = fn(&mut TableConfig);
    let cases: [(_, Change, _); 10] = [
        (&plain, |it| it.spaces[1].name = Some("user".into()), "two key spaces are named `user`"),
        (&plain, |it| it.spaces[1].name = Some(String::new()), "invalid name"),
        (&plain, |it| it.spaces[1].clip = Some(Clip::Norm(0.0)), "in key space `item`"),
        (&plain, |it| it.spaces[1].decoupled_weight_decay = -1.0, "decoupled weight decay"),
        (
            &plain,
            |it| it.spaces[0].initializer = Some(Initializer::Normal { mean: 0.0, std: -1.0 }),
            "initializer",
        ),
        (&plain, |it| it.rate_factor = f32::NAN, "rate factor"),
        (&plain, |it| it.gradient_scale = 0.0, "gradient scale"),
        (&ctr, |it| it.spaces[1].optimizer = Some(Optimizer::Sgd), "invalid optimizer"),
        (&ctr, |it| it.spaces[1].clip = Some(Clip::Value(1.0)), "invalid clip"),
        (&ctr, |it| it.spaces[1].decoupled_weight_decay = 0.1, "decoupled weight decay"),
    ];
    for (config, change, cause) in cases {
        let mut config = config.clone();
        change(&mut config);
        assert_error(Table::new(stream, config), cause);
    }
    assert_eq!(plain.space_named("tag").unwrap(), 2);
    assert_error(plain.space_named("tags"), "none is named `tags`");
    assert_error(plain.only_spaces(&[1, 1]), "two key spaces");
}
