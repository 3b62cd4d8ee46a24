//! Loading with other settings, and saving the new ones.

use warpstore::checkpoint::{Checkpoint, LayerKind, Save, Writer};
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{
    Clip, Ctr, CtrOptimizer, Eviction, Initializer, Keys, Optimizer, Rows, Serving, SpaceConfig,
    Table, TableConfig,
};
use warpstore::{Device, Stream};

use super::{mixed, named, other_adam, rows, saved};
use crate::checkpoint::{manifest, summary};
use crate::cluster::placed;
use crate::tables::{assert_error, train, trained};

on_cpu_and_gpu!(
    another_optimizer_starts_fresh,
    a_ctr_row_keeps_what_its_new_rules_share,
    spaces_are_found_by_name,
    usage_and_admission_come_and_go,
    each_space_resumes_its_own_count,
    an_increment_after_a_change_loads_as_the_table,
    a_number_that_is_also_a_name_finds_its_own_space,
    adam_corrects_the_bias_of_the_state_that_it_has,
);

fn another_optimizer_starts_fresh(stream: &Stream) {
    let adagrad = Optimizer::Adagrad { initial_accumulator: 0.5, epsilon: 1e-8 };
    // At dim 1, the last two have states of one size.
    for (old, new) in [
        (Optimizer::Sgd, Optimizer::adam()),
        (Optimizer::adam(), adagrad),
        (Optimizer::rowwise_adagrad(), adagrad),
    ] {
        let [old, new] = [old, new].map(|own| TableConfig::plain([1, 1], own, 0.1));
        let table = trained(stream, &old, 3);
        let mut expected = Table::new(stream, new.clone()).unwrap();
        for (space, rows) in rows(stream, &table).iter().enumerate() {
            expected.assign(stream, Keys::slot(space, &rows.keys), &rows.values).unwrap();
        }
        let (checkpoint, _folder) = saved(stream, &table);
        let mut loaded = checkpoint.load_table_as(stream, new).unwrap();
        assert_eq!(loaded.stats(stream).unwrap().steps, 3);
        train(stream, &mut loaded, 3..5);
        train(stream, &mut expected, 3..5);
        assert_eq!(rows(stream, &loaded), rows(stream, &expected));
        assert_error(checkpoint.merge_into(stream, &mut loaded), "the optimizer of key space `0`");
    }
}

fn a_ctr_row_keeps_what_its_new_rules_share(stream: &Stream) {
    let mut ctr = Ctr::default();
    ctr.vector_threshold = 0.0;
    let table = trained(stream, &TableConfig::ctr([2], ctr), 3);
    ctr.vector.optimizer = CtrOptimizer::SharedAdam;
    let (checkpoint, _folder) = saved(stream, &table);
    let loaded = checkpoint.load_table_as(stream, TableConfig::ctr([2], ctr)).unwrap();
    let old = rows(stream, &table).remove(0);
    let state =
        old.state.chunks(3).flat_map(|old| [old[0], old[1], 0.0, 0.0, 0.9, 0.999]).collect();
    assert_eq!(rows(stream, &loaded)[0], Rows { state, ..old });
    let plain = TableConfig::plain([2], Optimizer::Sgd, 0.1);
    assert_error(checkpoint.load_table_as(stream, plain), "the accessor was ctr");
}

fn spaces_are_found_by_name(stream: &Stream) {
    let unnamed = TableConfig::plain([4, 4, 3], Optimizer::adam(), 0.1);
    for mut config in [named(Optimizer::adam()), unnamed] {
        config.min_count = 2;
        let table = trained(stream, &config, 4);
        let (all, (checkpoint, _folder)) = (rows(stream, &table), saved(stream, &table));
        for chosen in [&[1][..], &[2, 0], &[1, 0, 2]] {
            let (only, cluster) = (config.only_spaces(chosen).unwrap(), placed(stream, &[0, 1, 5]));
            let single = checkpoint.load_table_as(stream, only.clone()).unwrap();
            assert_eq!(
                rows(stream, &single),
                Vec::from_iter(chosen.iter().map(|&at| all[at].clone()))
            );
            let sharded = ShardedTable::load_as(&cluster, &checkpoint, only.clone()).unwrap();
            assert_eq!(summary(stream, &sharded), summary(stream, &single));
            let mut found = vec![0; all[chosen[0]].keys.len()];
            let slot = only.slots.iter().position(|&space| space == 0).unwrap();
            let mut values = vec![0.0; all[chosen[0]].values.len()];
            sharded
                .lookup_found(
                    stream,
                    Keys::slot(slot, &all[chosen[0]].keys),
                    &mut values,
                    &mut found,
                )
                .unwrap();
            assert_eq!(values, all[chosen[0]].values);
            let pieces = checkpoint.load_shards_as(std::slice::from_ref(stream), &only, |_, _| 0);
            assert_eq!(summary(stream, &pieces.unwrap()[0]), summary(stream, &single));
        }
        let shorter = TableConfig::plain([4], Optimizer::adam(), 0.1);
        assert_error(checkpoint.load_table_as(stream, shorter), "would be left out");
    }
    let table = trained(stream, &named(Optimizer::Sgd), 1);
    let ((checkpoint, _folder), mut config) = (saved(stream, &table), table.config().clone());
    config.spaces.insert(0, SpaceConfig::named("new", 4));
    let mut loaded = checkpoint.load_table_as(stream, config.clone()).unwrap();
    assert_eq!(rows(stream, &loaded), [vec![Rows::default()], rows(stream, &table)].concat());
    assert_error(checkpoint.merge_into(stream, &mut loaded), "name of key space 0 was user");
    config.spaces[2].name = Some("itme".into());
    assert_error(checkpoint.load_table_as(stream, config), "`item` would be left out");
}

fn usage_and_admission_come_and_go(stream: &Stream) {
    let plain = named(Optimizer::adagrad());
    let mut counting = plain.clone();
    (counting.track_usage, counting.min_count) = (true, 3);
    let table = trained(stream, &plain, 2);
    let (checkpoint, _folder) = saved(stream, &table);
    let mut loaded = checkpoint.load_table_as(stream, counting.clone()).unwrap();
    let old = rows(stream, &table).remove(0);
    assert_eq!(
        rows(stream, &loaded)[0],
        Rows { tags: [0, 0, 2, 1 << 31].repeat(old.keys.len()), ..old }
    );
    assert_error(checkpoint.merge_into(stream, &mut loaded), "`track_usage` was false");

    train(stream, &mut loaded, 2..4);
    let (checkpoint, _folder) = saved(stream, &loaded);
    counting.spaces[0].min_count = Some(1);
    let waiting =
        |config| checkpoint.load_table_as(stream, config).unwrap().waiting_keys(stream).unwrap();
    assert!((1..loaded.waiting_keys(stream).unwrap()).contains(&waiting(counting)));
    assert_eq!(waiting(plain.clone()), 0);
    let back = checkpoint.load_table_as(stream, plain).unwrap();
    assert_eq!(
        rows(stream, &back)[0],
        Rows { tags: Vec::new(), ..rows(stream, &loaded).remove(0) }
    );
}

fn each_space_resumes_its_own_count(stream: &Stream) {
    for config in [mixed([4, 3]), named(Optimizer::adam())] {
        let mut table = trained(stream, &config, 1);
        table.set_frozen(stream, 0, true).unwrap();
        train(stream, &mut table, 1..3);
        table.set_frozen(stream, 0, false).unwrap();
        let (checkpoint, folder) = saved(stream, &table);
        assert_eq!(manifest(&folder)["version"], 2);
        let mut loaded = ShardedTable::load(&placed(stream, &[0, 1]), &checkpoint).unwrap();
        assert_eq!(loaded.adam_steps(stream, 0).unwrap(), 1);
        train(stream, &mut table, 3..5);
        train(stream, &mut loaded, 3..5);
        assert_eq!(rows(stream, &loaded), rows(stream, &table));
    }
}

fn an_increment_after_a_change_loads_as_the_table(stream: &Stream) {
    let config = named(Optimizer::adam());
    let (mut frozen, mut longer) = (config.clone(), config.clone());
    frozen.spaces[0].frozen = true;
    longer.add_space(SpaceConfig::new(2));
    let swapped = config.only_spaces(&[1, 0, 2]).unwrap();
    for (new, kind) in
        [(frozen, LayerKind::Increment), (longer, LayerKind::Full), (swapped, LayerKind::Full)]
    {
        let (checkpoint, folder) = saved(stream, &trained(stream, &config, 2));
        let mut table = checkpoint.load_table_as(stream, new).unwrap();
        train(stream, &mut table, 2..3);
        let layer = Writer::open(&folder).unwrap().save_as(stream, &mut table, Save::Increment);
        assert_eq!(layer.unwrap().kind, kind);
        let loaded = Checkpoint::open(&folder).unwrap().load_table(stream).unwrap();
        assert_eq!(
            (loaded.config(), rows(stream, &loaded)),
            (table.config(), rows(stream, &table))
        );
    }
}

#[test]
fn larger_rows_must_fit_the_limit_that_is_given() {
    let (stream, mut config) =
        (&Device::cpu().stream().unwrap(), TableConfig::plain([1], Optimizer::Sgd, 0.1));
    config.memory_limit = Some(2 * 48);
    let mut table = Table::new(stream, config.clone()).unwrap();
    table.assign(stream, Keys::even(&[1, 2]), &[0.5; 2]).unwrap();
    config.spaces[0].optimizer = Some(Optimizer::adam());
    assert_error(saved(stream, &table).0.load_table_as(stream, config), "memory limit is 96");
}

#[test]
fn only_what_the_first_release_would_misread_is_version_2() {
    let stream = &Device::cpu().stream().unwrap();
    let plain = TableConfig::plain([2], Optimizer::adam(), 0.1);
    let (_, folder) = saved(stream, &trained(stream, &plain, 1));
    let table = manifest(&folder)["checkpoint"]["contents"]["table"].take();
    let fields = |of: &serde_json::Value| of.as_object().unwrap().len();
    assert_eq!([&table, &table["config"], &table["config"]["spaces"][0]].map(fields), [5, 8, 5]);
    type Change = fn(&mut TableConfig);
    let cases: [(Change, u64); 12] = [
        (|_| {}, 1),
        (|it| it.spaces[0].name = Some("user".into()), 1),
        (
            |it| {
                (it.spaces[0].optimizer, it.spaces[0].min_count) =
                    (Some(Optimizer::adam()), Some(1))
            },
            1,
        ),
        (|it| it.spaces[0].optimizer = Some(other_adam()), 2),
        (|it| it.spaces[0].min_count = Some(2), 2),
        (|it| it.spaces[0].frozen = true, 2),
        (|it| it.spaces[0].clip = Some(Clip::Norm(1.0)), 2),
        (|it| it.spaces[0].decoupled_weight_decay = 0.1, 2),
        (|it| it.spaces[0].initializer = Some(Initializer::Normal { mean: 0.0, std: 1.0 }), 2),
        (|it| it.rate_factor = 0.5, 2),
        (|it| it.gradient_scale = 0.5, 2),
        (|it| (it.eviction, it.memory_limit) = (Some(Eviction::LeastRecent), Some(1 << 20)), 2),
    ];
    for (change, version) in cases {
        let mut config = plain.clone();
        change(&mut config);
        let table = trained(stream, &config, 1);
        let (checkpoint, folder) = saved(stream, &table);
        assert_eq!(manifest(&folder)["version"], version, "{config:?}");
        assert_eq!(checkpoint.load_table(stream).unwrap().config(), table.config());
    }
}

fn a_number_that_is_also_a_name_finds_its_own_space(stream: &Stream) {
    let mut config = TableConfig::plain([1, 1], Optimizer::Sgd, 0.1);
    config.spaces[0].name = Some("1".into());
    let mut table = Table::new(stream, config.clone()).unwrap();
    table.assign(stream, Keys::even(&[7, 9]), &[0.5; 2]).unwrap();
    let (checkpoint, _folder) = saved(stream, &table);
    for (spaces, keys) in [(&[0][..], &[7][..]), (&[1], &[9]), (&[1, 0], &[9, 7])] {
        let loaded = checkpoint.load_table_as(stream, config.only_spaces(spaces).unwrap()).unwrap();
        assert_eq!(Vec::from_iter(rows(stream, &loaded).iter().map(|own| own.keys[0])), keys);
    }
}

fn adam_corrects_the_bias_of_the_state_that_it_has(stream: &Stream) {
    let config = TableConfig::plain([1], Optimizer::adam(), 0.1);
    let (mut table, folder) = (trained(stream, &config, 20), tempfile::tempdir().unwrap());
    let base = Save::Base(Serving::default());
    Writer::open(&folder).unwrap().save_as(stream, &mut table, base).unwrap();
    let loaded = Checkpoint::open(&folder).unwrap().load_table(stream).unwrap();
    assert_eq!(loaded.adam_steps(stream, 0).unwrap(), 0);

    // Under other betas, the count alone still says what the correction is.
    let other = TableConfig::plain([1], other_adam(), 0.1);
    table.reconfigure(stream, other.clone()).unwrap();
    let mut copy = Table::new(stream, other).unwrap();
    copy.import(stream, 0, &rows(stream, &table)[0]).unwrap();
    copy.set_steps(stream, table.stats(stream).unwrap().steps).unwrap();
    [&mut table, &mut copy].into_iter().for_each(|own| train(stream, own, 20..22));
    assert_eq!(rows(stream, &table), rows(stream, &copy));
}
