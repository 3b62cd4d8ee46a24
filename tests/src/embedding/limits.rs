//! The memory limit, and the memory that a table takes.

use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
use warpstore::{Buffer, Error, FaultKind, Stream};

use super::{constant, lookup, pull};
use crate::support::{Rng, assert_fault, delay};

/// A key of dim `d` under SGD costs `4 * d + 44` bytes.
fn limited(stream: &Stream, dims: &[usize], bytes: usize) -> Table {
    let mut config = constant(dims, Optimizer::Sgd, 1.0, 1.0);
    config.memory_limit = Some(bytes);
    Table::new(stream, config).unwrap()
}

fn each_key_is_stored_or_reported(stream: &Stream) {
    let mut table = limited(stream, &[1], 1000 * 48);
    let keys: Vec<u64> = (0..2000).rev().flat_map(|key| [key, key]).collect();
    for _ in 0..2 {
        let (pulled, rows) = pull(&mut table, stream, &keys);
        assert!(rows == [[1.0; 2000], [0.0; 2000]].concat());
        table.push(stream, pulled, &vec![0.0; 4000]).unwrap();
        assert_fault(table.check(stream), FaultKind::NoRoom, 2000, 2000);
        assert!(table.export(stream).unwrap()[0].keys.iter().copied().eq(1000..2000));
    }
    let stats = table.stats(stream).unwrap();
    assert!(stats.capacity * 4 + stats.index_bytes <= 1000 * 48);
}

fn dims_share_the_limit_in_first_appearance_order(stream: &Stream) {
    let mut table = limited(stream, &[1, 9], 3 * 48 + 2 * 80 + 60);
    drop(pull(&mut table, stream, &[1, 2, 3, 1, 2, 3]));
    assert_fault(table.check(stream), FaultKind::NoRoom, 1, 5);
    drop(pull(&mut table, stream, &[4, 5, 1, 2]));
    assert_fault(table.check(stream), FaultKind::NoRoom, 1, 1);
    let keys: Vec<_> = table.export(stream).unwrap().into_iter().map(|rows| rows.keys).collect();
    assert_eq!(keys, [vec![1, 2, 3, 4], vec![1, 2]]);
}

fn a_full_table_takes_endless_churn(stream: &Stream) {
    let mut table = limited(stream, &[1], 500 * 48);
    let keys: Vec<u64> = (0..5500).collect();
    drop(pull(&mut table, stream, &keys[..500]));
    let before = table.stats(stream).unwrap();
    for start in (0..5000).step_by(250) {
        table.erase(stream, Keys::even(&keys[start..start + 250])).unwrap();
        drop(pull(&mut table, stream, &keys[start + 500..start + 750]));
    }
    assert!(lookup(&table, stream, &keys) == [&[0.0; 5000][..], &[1.0; 500]].concat());
    let after = table.stats(stream).unwrap();
    assert_eq!((after.len, after.capacity, after.index_slots), (500, 500, before.index_slots));
}

fn reserving_too_much_is_an_error(stream: &Stream) {
    let mut table = limited(stream, &[1], 4800);
    assert!(matches!(
        table.reserve(stream, &[101]),
        Err(Error::MemoryLimit { needed: 4848, limit: 4800 })
    ));
    let mut table = Table::new(stream, constant(&[8192], Optimizer::Sgd, 1.0, 1.0)).unwrap();
    drop(pull(&mut table, stream, &[1]));
    assert!(matches!(table.reserve(stream, &[4_000_000_000]), Err(Error::OutOfMemory { .. })));
    assert!(matches!(table.reserve(stream, &[usize::MAX]), Err(Error::TooLarge { .. })));
    assert!(pull(&mut table, stream, &[1, 2]).1 == [1.0; 2 * 8192]);
}

fn a_key_takes_at_most_48_bytes_beside_its_row(stream: &Stream) {
    let (len, row_bytes) = (2_000_000, 4 * (16 + 1));
    let mut table =
        Table::new(stream, TableConfig::plain([16], Optimizer::rowwise_adagrad(), 0.1)).unwrap();
    table.reserve(stream, &[len]).unwrap();
    let keys: Vec<u64> = (0..len as u64).collect();
    keys.chunks(100_000).for_each(|chunk| drop(pull(&mut table, stream, chunk)));
    table.erase(stream, Keys::even(&[0])).unwrap();
    let stats = table.stats(stream).unwrap();
    assert_eq!(stats.len, len - 1);
    assert!(stats.row_bytes + stats.index_bytes <= len * (row_bytes + 48), "{stats:?}");
}

fn a_steady_step_neither_allocates_nor_waits(stream: &Stream) {
    let mut table = Table::new(stream, TableConfig::plain([8, 4], Optimizer::adam(), 0.1)).unwrap();
    table.reserve(stream, &[100_000; 2]).unwrap();
    let mut rng = Rng::new(0);
    let mut batch = || {
        Buffer::from_slice(stream, &(0..10_000).map(|_| rng.next() % 9000).collect::<Vec<_>>())
            .unwrap()
    };
    let batches = [(); 6].map(|()| batch());
    let mut rows = Buffer::<f32>::zeroed(stream, 5000 * 12).unwrap();
    let mut step = |keys: &Buffer<u64>| {
        let pulled = table.pull(stream, Keys::even(keys), &mut rows).unwrap();
        table.push(stream, pulled, &rows).unwrap();
    };
    step(&batches[0]);
    delay(stream);
    let allocations = stream.device().allocations();
    batches[1..].iter().for_each(step);
    assert_eq!(stream.device().allocations(), allocations);
    // Had a step waited, the delay before it would be over. A sanitizer makes every launch wait.
    if stream.device().is_cuda() && std::env::var_os("NV_SANITIZER_INJECTION_PORT_BASE").is_none() {
        assert!(!stream.is_idle().unwrap());
    }
}

on_each_device!(
    each_key_is_stored_or_reported,
    dims_share_the_limit_in_first_appearance_order,
    a_full_table_takes_endless_churn,
    reserving_too_much_is_an_error,
);
on_cpu_and_gpu!(
    a_key_takes_at_most_48_bytes_beside_its_row,
    a_steady_step_neither_allocates_nor_waits
);
