//! No number that is not finite gets into a row.

use warpstore::embedding::{Keys, Merge, Optimizer, Push, Rows, Table, TableConfig};
use warpstore::{Buffer, Error, FaultKind, Stream};

use super::{constant, lookup, step};
use crate::support::assert_fault;
use crate::tables::{Step, configs, on_each_store, show, trained};
use crate::warnings::warnings_during;

/// The count of the only kind of fault, which must be `NonFinite`.
#[track_caller]
fn non_finite(result: warpstore::Result<()>) -> u64 {
    match result {
        Err(Error::Faults(faults))
            if faults.len() == 1 && faults[0].kind == FaultKind::NonFinite =>
        {
            faults[0].count
        }
        other => panic!("{other:?}"),
    }
}

/// A row's values and optimizer state, as bits.
fn row(rows: &Rows, key: u64) -> Vec<u32> {
    let (at, len) = (rows.keys.binary_search(&key).unwrap(), rows.keys.len());
    let lists =
        [&rows.values, &rows.state].map(|all| &all[at * all.len() / len..][..all.len() / len]);
    lists.concat().into_iter().map(f32::to_bits).collect()
}

fn an_update_that_overflows_is_skipped_whole(stream: &Stream) {
    // A wide row takes a lane several rounds, of which only the first or the last overflows.
    let cases = [(1, 0), (6, 5), (16, 3), (300, 0), (300, 299)];
    for (config, (dim, column)) in
        configs().into_iter().flat_map(|config| cases.map(|case| (config.clone(), case)))
    {
        let mut config = TableConfig::clone(&config);
        (config.slots, config.spaces[0].dim) = (vec![0], dim);
        config.accessor.set_learning_rate(4.0);
        let (mut table, width) = (Table::new(stream, config.clone()).unwrap(), config.width(0));
        let mut batch = Step::random(&config, 1, 2, 9);
        batch.keys = vec![1, 2];
        batch.gradients.chunks_mut(width).filter(|_| width > dim).for_each(|own| own[1] = 1.0);
        (0..2).for_each(|_| _ = batch.run(stream, &mut table));
        let before = table.export(stream).unwrap().remove(0);

        // Its square overflows, or under SGD its product with the rate.
        let is_sgd = before.state.is_empty();
        batch.gradients[width - dim + column] = if is_sgd { 1e38 } else { 1e21 };
        batch.run(stream, &mut table);
        assert_fault(table.check(stream), FaultKind::NonFinite, 1, 0);
        let after = table.export(stream).unwrap().remove(0);
        assert_eq!(row(&after, 1), row(&before, 1), "{config:?}");
        assert_ne!(row(&after, 2), row(&before, 2), "{config:?}");
    }
}

fn a_row_learns_on_after_a_skipped_update(stream: &Stream) {
    for optimizer in [Optimizer::adam(), Optimizer::adagrad(), Optimizer::rowwise_adagrad()] {
        on_each_store(stream, &constant(&[2], optimizer, 0.1, 1.0), |table| {
            for merge in [Merge::Deterministic, Merge::Atomic, Merge::AlreadyMerged] {
                table
                    .apply(stream, Push::new().keys(Keys::even(&[7]), &[1e21, 1.0]).merge(merge))
                    .unwrap();
                assert_eq!(non_finite(table.check(stream)), 1);
            }
            assert_eq!(lookup(table, stream, &[7]), [1.0; 2]);
            step(table, stream, &[7], &[1.0; 2]);
            assert!(
                lookup(table, stream, &[7]).iter().all(|&weight| (0.8..0.99).contains(&weight))
            );
        });
    }
}

fn counters_that_overflow_are_skipped(stream: &Stream) {
    let mut table = Table::new(stream, TableConfig::ctr([2], Default::default())).unwrap();
    show(stream, &mut table, &[(1, 3e38, 0.0)]);
    let before = table.digest(stream).unwrap();
    show(stream, &mut table, &[(1, 3e38, 0.0)]);
    assert_fault(table.check(stream), FaultKind::NonFinite, 1, 0);
    assert_eq!(table.digest(stream).unwrap(), before);
}

fn an_assignment_skips_rows_that_are_not_finite(stream: &Stream) {
    for (dim, column) in [(1, 0), (7, 6), (16, 5), (130, 129), (300, 2)] {
        let mut config = constant(&[dim], Optimizer::adagrad(), 0.1, 0.5);
        config.slots = vec![0, 0];
        on_each_store(stream, &config, |table| {
            let given = |rows: &[f32]| -> Vec<f32> {
                let row =
                    |&number: &f32| (0..dim).map(move |at| if at == column { number } else { 2.0 });
                rows.iter().flat_map(row).collect()
            };
            table.assign(stream, Keys::even(&[1, 2]), &given(&[3.0, f32::NAN])).unwrap();
            assert_eq!(non_finite(table.check(stream)), 1);
            // Key 1 is stored, and keys 4 and 5 are new and come twice, in different slots.
            let keys = Vec::from_iter([1, 4, 5].into_iter().chain(10..90).chain([4, 5, 6]));
            let mut numbers = vec![4.0; keys.len()];
            (numbers[0], numbers[2], numbers[83], numbers[40]) =
                (f32::INFINITY, f32::NAN, f32::NAN, f32::NEG_INFINITY);
            let values = Buffer::from_slice(stream, &given(&numbers)).unwrap();
            table.assign(stream, Keys::even(&keys), &values).unwrap();
            assert_eq!(non_finite(table.check(stream)), 3);
            let fresh = vec![0.5; dim];
            let expected = [given(&[3.0]), fresh.clone(), fresh.clone(), fresh, given(&[4.0; 4])];
            assert_eq!(
                lookup(table, stream, &[1, 2, 4, keys[40], 5, 6, keys[39], keys[41]]),
                expected.concat()
            );
        });
    }
}

fn an_import_skips_rows_that_are_not_finite(stream: &Stream) {
    for config in [&configs()[0], &configs()[5]] {
        let rows = trained(stream, config, 2).export(stream).unwrap().remove(0);
        on_each_store(stream, config, |table| {
            table.import(stream, 0, &rows).unwrap();
            let (digest, mut damaged) = (table.digest(stream).unwrap(), rows.clone());
            (damaged.values[0], *damaged.state.last_mut().unwrap()) = (f32::NAN, f32::INFINITY);
            table.import(stream, 0, &damaged).unwrap();
            assert_eq!(non_finite(table.check(stream)), 2);
            assert_eq!(table.digest(stream).unwrap(), digest);
            assert_eq!(table.export(stream).unwrap()[0], rows);
        });
    }
}

fn dropping_uncollected_faults_logs_a_warning(stream: &Stream) {
    for is_checked in [false, true] {
        let config = constant(&[1], Optimizer::Sgd, 0.1, 1.0);
        let warnings = warnings_during(|| {
            on_each_store(stream, &config, |table| {
                table.apply(stream, Push::new().keys(Keys::even(&[7]), &[f32::NAN])).unwrap();
                assert!(!is_checked || table.check(stream).is_err());
            })
        });
        assert_eq!(warnings.is_empty(), is_checked, "{warnings:?}");
        assert!(warnings.iter().all(|warning| warning.contains("finite")), "{warnings:?}");
    }
}

on_each_device!(
    dropping_uncollected_faults_logs_a_warning,
    an_update_that_overflows_is_skipped_whole,
    a_row_learns_on_after_a_skipped_update,
    counters_that_overflow_are_skipped,
    an_assignment_skips_rows_that_are_not_finite,
    an_import_skips_rows_that_are_not_finite,
);
