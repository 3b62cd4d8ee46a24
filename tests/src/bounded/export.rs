//! Exports that stream, and that leave things out.

use std::collections::BTreeMap;

use warpstore::embedding::{Export, Keys, MAX_DIM, Optimizer, Rows, Table, TableConfig};
use warpstore::{Error, Stream};

use crate::support::Rng;
use crate::tables::{assert_error, configs, on_each_store, train};

on_each_device!(each_choice_is_a_part_of_the_whole, an_export_stops_at_an_error);
on_cpu_and_gpu!(a_large_table_comes_in_order_and_in_chunks);

fn append(all: &mut Rows, more: &Rows) {
    all.keys.extend(&more.keys);
    all.values.extend(&more.values);
    all.state.extend(&more.state);
    all.tags.extend(&more.tags);
}

fn each_choice_is_a_part_of_the_whole(stream: &Stream) {
    for config in [0, 2, 5].map(|index| configs().swap_remove(index)) {
        on_each_store(stream, &config, |table| {
            train(stream, table, 0..1);
            let whole = table.export(stream).unwrap();
            assert!(whole.iter().all(|rows| !rows.keys.is_empty() && rows.keys.is_sorted()));
            // Spaces 0 and 3 share a pool, and space 1 has no columns.
            for (only, has_state) in [(None, false), (Some(1), true), (Some(3), false)] {
                let export = only.map_or(Export::all(), |space| Export::all().space(space));
                let export = if has_state { export } else { export.without_state() };
                let wanted = |(space, rows): (usize, &Rows)| match rows.clone() {
                    _ if only.is_some_and(|only| only != space) => Rows::default(),
                    rows if has_state => rows,
                    Rows { keys, values, .. } => Rows { keys, values, ..Rows::default() },
                };
                let expected = Vec::from_iter(whole.iter().enumerate().map(wanted));
                assert_eq!(table.export_with(stream, export).unwrap(), expected);

                let mut streamed = vec![Rows::default(); whole.len()];
                let each = |space: usize, rows: &Rows| {
                    append(&mut streamed[space], rows);
                    Ok(())
                };
                table.export_each(stream, export, each).unwrap();
                assert_eq!(streamed, expected);
            }
        });
    }
}

fn an_export_stops_at_an_error(stream: &Stream) {
    let mut table = Table::new(stream, TableConfig::plain([1, 1], Optimizer::Sgd, 1.0)).unwrap();
    table.export_each(stream, Export::all(), |_, _| panic!("there are no rows")).unwrap();
    table.assign(stream, Keys::even(&[1, 2]), &[1.0, 2.0]).unwrap();
    assert_error(table.export_with(stream, Export::all().space(2)), "2 is not among");
    let mut calls = 0;
    let result = table.export_each(stream, Export::all(), |_, _| {
        calls += 1;
        Err(Error::OutOfMemory { bytes: 7 })
    });
    assert!(matches!(result, Err(Error::OutOfMemory { bytes: 7 })) && calls == 1);
}

fn a_large_table_comes_in_order_and_in_chunks(stream: &Stream) {
    const LEN: usize = 2200;
    let mut rng = Rng::new(1);
    let keys = Vec::from_iter((0..LEN).map(|_| rng.next()));
    let pattern = rng.floats(LEN + MAX_DIM);
    let row = |at: usize| &pattern[at..][..MAX_DIM];
    let values = Vec::from_iter((0..LEN).map(row)).concat();
    let sorted = BTreeMap::from_iter(keys.iter().copied().zip(0..));
    let expected = Rows {
        keys: sorted.keys().copied().collect(),
        values: Vec::from_iter(sorted.values().map(|&at| row(at))).concat(),
        ..Rows::default()
    };
    on_each_store(stream, &TableConfig::plain([MAX_DIM], Optimizer::Sgd, 1.0), |table| {
        table.assign(stream, Keys::even(&keys), &values).unwrap();
        let mut streamed = Rows::default();
        let each = |_, rows: &Rows| {
            assert!(4 * rows.values.len() <= 32 << 20);
            append(&mut streamed, rows);
            Ok(())
        };
        table.export_each(stream, Export::all(), each).unwrap();
        assert!(streamed == expected && table.export(stream).unwrap()[0] == expected);
    });
}
