//! What a cached table keeps on the device, and what it refuses.

use warpstore::embedding::{HostTier, Keys, Optimizer, Table, TableConfig};
use warpstore::{Device, Error, Stream};

use super::cached;
use crate::tables::assert_error;

on_each_device!(hot_rows_stay_and_prefetched_ones_are_there, what_cannot_work_is_refused);
on_cpu_and_gpu!(the_device_holds_no_more_than_the_size);

fn config(bytes: usize) -> TableConfig {
    cached(&TableConfig::plain([8], Optimizer::rowwise_adagrad(), 0.1), bytes)
}

fn step(stream: &Stream, table: &mut Table, keys: &[u64]) {
    let mut rows = vec![0.0_f32; 8 * keys.len()];
    let pulled = table.pull(stream, Keys::even(keys), &mut rows).unwrap();
    table.push(stream, pulled, &rows).unwrap();
}

fn the_device_holds_no_more_than_the_size(stream: &Stream) {
    let (size, mut sizes) = (1 << 20, Vec::new());
    let mut table = Table::new(stream, config(size)).unwrap();
    for first in (0..400_000).step_by(10_000) {
        step(stream, &mut table, &Vec::from_iter(first..first + 20_000));
        let stats = table.stats(stream).unwrap();
        sizes.push((stats.row_bytes + stats.index_bytes, stats.scratch_bytes));
    }
    assert!(sizes.iter().all(|&own| own.0 == sizes[0].0 && own.1 < 2 * sizes[0].1), "{sizes:?}");
    assert!((size * 99 / 100..=size).contains(&sizes[0].0));
    let stats = table.stats(stream).unwrap();
    assert!(stats.len == 410_000 && stats.host_bytes >= 410_000 * (36 + 16));
}

fn hot_rows_stay_and_prefetched_ones_are_there(stream: &Stream) {
    // About 1,100 ways.
    let mut table = Table::new(stream, config(64_000)).unwrap();
    table.assign(stream, Keys::even(&Vec::from_iter(0..4000)), &vec![0.5; 8 * 4000]).unwrap();
    let fetched = |table: &Table| table.stats(stream).unwrap().rows_fetched;
    let batch = |round: u64| Vec::from_iter((0..40).chain(100 * round..100 * round + 60));
    for round in 1..39 {
        step(stream, &mut table, &batch(round));
        assert_eq!(fetched(&table), 40 + 60 * round);
    }
    let before = fetched(&table);
    table.prefetch(stream, Keys::even(&batch(39))).unwrap();
    assert_eq!(fetched(&table), before + 60);
    step(stream, &mut table, &batch(39));
    assert_eq!(fetched(&table), before + 60);

    table.prefetch(stream, Keys::even(&[77_777])).unwrap();
    assert_eq!(table.len(stream).unwrap(), 4000);
}

fn what_cannot_work_is_refused(stream: &Stream) {
    assert!(matches!(Table::new(stream, config(100)), Err(Error::MemoryLimit { limit: 100, .. })));
    assert_error(Table::new(stream, config(0)), "device_memory");
    let mut table = Table::new(stream, config(10_000)).unwrap();
    assert_error(table.capture(stream, |_, _| Ok(())), "`device_memory`");
    assert_error(table.prefetch(stream, Keys::new(&[1, 2], &[3])), "keys");
    let whole = Table::new(&Device::cpu().stream().unwrap(), config(10_000)).unwrap();
    assert_error(HostTier::new(stream, whole, 1 << 20), "`device_memory`");
}
