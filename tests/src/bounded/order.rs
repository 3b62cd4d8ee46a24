//! Evictions and shrinks on request, of tables that take several rounds.

use warpstore::Stream;
use warpstore::embedding::{
    Ctr, Eviction, Keys, Optimizer, Rows, Shrink, Table, TableConfig, TableOf, Trainable,
};

use super::model::{config, key};
use crate::support::Rng;
use crate::tables::{keys_of, on_each_store, show};

on_each_device!(the_lowest_ranks_go, a_shrink_erases_any_number, frozen_rows_do_not_age);

/// Enough rows that the lists of the device are cut down, and the largest eviction takes rounds.
fn many(stream: &Stream) -> usize {
    match stream.device().to_string().as_str() {
        "lockstep" => 600,
        "cpu" => 20_000,
        _ => 3_600_000,
    }
}

fn the_lowest_ranks_go(stream: &Stream) {
    let (len, mut rng) = (many(stream) / 2, Rng::new(3));
    // Quantities tie in crowds, and also reach every bit. The keys of one space are dense.
    let mut quantity =
        |_| if rng.below(2) == 0 { rng.below(3) as u64 } else { rng.next() >> rng.below(64) };
    let spaces = [0, 1].map(|space| {
        let keys = (0..len).map(|at| if space == 0 { key(at) } else { at as u64 }).collect();
        let numbers = Vec::from_iter((0..2 * len).map(&mut quantity));
        let tags = numbers.iter().flat_map(|&it| [it as u32, (it >> 32) as u32]).collect();
        (Rows { keys, values: vec![0.5; len * space], state: Vec::new(), tags }, numbers)
    });
    let mut order = Vec::new();
    for (space, (rows, numbers)) in spaces.iter().enumerate() {
        let usages = rows.keys.iter().zip(numbers.chunks(2));
        order.extend(usages.map(|(&key, it)| ([it[0], it[1].rotate_left(1)], space, key)));
    }
    let (mut expected, mut keep) = (Vec::new(), 2 * len);
    for (by, count) in [(0, 1), (1, len / 20), (0, len / 2), (1, len * 5 / 4)] {
        order.sort_unstable_by_key(|&(quantities, space, key)| (quantities[by], space, key));
        order.drain(..count);
        keep -= count;
        let mut left = Vec::from_iter(order.iter().map(|&(_, space, key)| (space, key)));
        left.sort_unstable();
        expected.push(([Eviction::LeastFrequent, Eviction::LeastRecent][by], keep, count, left));
    }
    on_each_store(stream, &config(&[0, 1]), |table| {
        (0..2).for_each(|space| table.import(stream, space, &spaces[space].0).unwrap());
        for (eviction, keep, count, left) in &expected {
            assert_eq!(table.evict(stream, *eviction, *keep).unwrap(), *count);
            assert!(stored(stream, table) == *left, "{eviction:?} to {keep}");
        }
        assert_eq!(table.evict(stream, Eviction::LeastRecent, 0).unwrap(), keep);
        assert!(table.is_empty(stream).unwrap());
    });
}

fn stored(stream: &Stream, table: &TableOf<dyn Trainable>) -> Vec<(usize, u64)> {
    let spaces = table.export(stream).unwrap().into_iter().enumerate();
    spaces.flat_map(|(space, rows)| rows.keys.into_iter().map(move |key| (space, key))).collect()
}

fn a_shrink_erases_any_number(stream: &Stream) {
    let keys = 1..=many(stream) as u64;
    let events = Vec::from_iter(keys.clone().map(|key| (key, 1.0, f32::from(key % 7 == 0))));
    let strong = Vec::from_iter(keys.filter(|key| key % 7 == 0));
    on_each_store(stream, &TableConfig::ctr([1], Ctr::default()), |table| {
        show(stream, table, &events);
        assert_eq!(table.shrink(stream, Shrink::default()).unwrap(), events.len() - strong.len());
        assert!(keys_of(stream, table) == strong);
    });
}

fn frozen_rows_do_not_age(stream: &Stream) {
    let mut ctr = Table::new(stream, TableConfig::ctr([1], Ctr::default())).unwrap();
    show(stream, &mut ctr, &[(1, 1.0, 0.0)]);
    ctr.set_frozen(stream, 0, true).unwrap();
    let before = ctr.digest(stream).unwrap();
    ctr.end_day(stream).unwrap();
    assert_eq!(ctr.shrink(stream, Shrink::default()).unwrap(), 0);
    assert_eq!(ctr.digest(stream).unwrap(), before);

    let mut config = TableConfig::plain([1, 1], Optimizer::Sgd, 1.0);
    (config.track_usage, config.spaces[0].frozen) = (true, true);
    let mut plain = Table::new(stream, config).unwrap();
    plain.assign(stream, Keys::even(&[1, 2]), &[1.0, 2.0]).unwrap();
    assert_eq!(plain.evict(stream, Eviction::LeastRecent, 0).unwrap(), 1);
    assert_eq!(keys_of(stream, &plain), [1]);
}
