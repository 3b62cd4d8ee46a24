//! The `ctr` accessor, with numbers small enough to check by hand.

use warpstore::Stream;
use warpstore::embedding::{Ctr, Keys, Push, Table, TableConfig};

use super::{assert_close, lookup, pull};

fn push(table: &mut Table, stream: &Stream, keys: &[u64], rows: &[f32], batch_size: usize) {
    table.apply(stream, Push::new().keys(Keys::even(keys), rows).batch_size(batch_size)).unwrap();
}

/// g = -2 * (0.5 + 0.25) / 2 shows = -0.75; w = 0.05 * g; G = g^2; score = 0.1 + 1.
fn a_first_push_gives_the_reference_values(stream: &Stream) {
    let mut table = Table::new(stream, TableConfig::ctr([1], Ctr::default())).unwrap();
    push(&mut table, stream, &[8, 8], &[1.0, 0.0, 0.5, 9.0, 1.0, 1.0, 0.25, 9.0], 2);
    let rows = table.export(stream).unwrap().remove(0);
    assert_close(&rows.values, &[2.0, 1.0, -0.0375, 0.0], 1e-7, "values");
    assert_close(&rows.state, &[1.1, 0.5625, 0.0], 1e-7, "state");
    assert_eq!(rows.tags, [0, 0, 0]);
}

fn the_vector_is_created_at_the_threshold(stream: &Stream) {
    let mut table = Table::new(stream, TableConfig::ctr([2], Ctr::default())).unwrap();
    push(&mut table, stream, &[8], &[9.0, 9.0, 0.0, 1.0, 1.0], 1);
    assert_eq!(lookup(&table, stream, &[8]), [9.0, 9.0, 0.0, 0.0, 0.0]);
    // The creating push's gradient is dropped.
    push(&mut table, stream, &[8], &[1.0, 1.0, 0.0, 1.0, 1.0], 1);
    let created = lookup(&table, stream, &[8]);
    assert!(
        created[3..].iter().all(|&weight| weight > 0.0 && weight <= 1e-4)
            && created[3] != created[4]
    );
    push(&mut table, stream, &[8], &[1.0, 0.0, 0.0, 1.0, 1000.0], 1);
    assert_close(
        &lookup(&table, stream, &[8])[3..],
        &[created[3] - 0.05, -10.0],
        1e-7,
        "the stepped vector",
    );
}

fn key_zero_is_padding(stream: &Stream) {
    let mut ctr = Ctr::default();
    ctr.initial_range = 0.5;
    let mut table = Table::new(stream, TableConfig::ctr([0], ctr)).unwrap();
    let (pulled, rows) = pull(&mut table, stream, &[0, 1]);
    assert!(rows[..5] == [0.0; 5] && rows[5] != 0.0 && rows[5].abs() <= 0.5);
    table
        .apply(
            stream,
            Push::new().pulled(pulled, &[f32::NAN, 1.0, 1.0, 1.0, 1.0, 1.0]).batch_size(1),
        )
        .unwrap();
    assert_eq!(table.export(stream).unwrap()[0].keys, [1]);
}

fn a_push_without_shows_divides_by_one(stream: &Stream) {
    let mut table = Table::new(stream, TableConfig::ctr([0], Ctr::default())).unwrap();
    push(&mut table, stream, &[8], &[0.0, 0.0, 2.0], 1);
    assert_close(&lookup(&table, stream, &[8]), &[0.0, 0.0, -0.1], 1e-7, "the row");
}

on_each_device!(
    a_first_push_gives_the_reference_values,
    the_vector_is_created_at_the_threshold,
    key_zero_is_padding,
    a_push_without_shows_divides_by_one,
);
