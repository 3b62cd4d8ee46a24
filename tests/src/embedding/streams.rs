//! Calls on several streams and threads give the results of their order.

use warpstore::embedding::{Bags, Keys, Push};
use warpstore::{Buffer, Device, Error, Stream};

use super::{counter, lookup, pull, step};
use crate::support::delay;

fn a_slow_push_comes_before_a_pull_and_growth_elsewhere(stream: &Stream) {
    let other = stream.device().stream().unwrap();
    let mut table = counter(stream, &[1]);
    let gradients = Buffer::from_slice(stream, &[-3.0]).unwrap();
    let (pulled, _) = pull(&mut table, stream, &[0]);
    delay(stream);
    table.push(stream, pulled, &gradients).unwrap();
    let (_, rows) = pull(&mut table, &other, &(0..5000).collect::<Vec<u64>>());
    assert!(rows == [&[3.0][..], &[0.0; 4999]].concat());
}

fn a_slow_lookup_comes_before_a_write_and_a_drop_elsewhere(stream: &Stream) {
    let other = stream.device().stream().unwrap();
    let mut table = counter(stream, &[1]);
    step(&mut table, stream, &[1], &[-3.0]);
    let keys = Buffer::from_slice(stream, &[1_u64]).unwrap();
    let mut seen = [(); 2].map(|()| Buffer::<f32>::zeroed(stream, 1).unwrap());
    delay(&other);
    table.lookup(&other, Keys::even(&keys), &mut seen[0]).unwrap();
    step(&mut table, stream, &[1], &[-4.0]);
    delay(&other);
    table.lookup(&other, Keys::even(&keys), &mut seen[1]).unwrap();
    drop(table);
    assert_eq!(seen.map(|buffer| buffer.to_vec(stream).unwrap()[0]), [3.0, 7.0]);
}

fn keys_may_be_written_late_and_dropped_early(stream: &Stream) {
    let mut table = counter(stream, &[1]);
    table.reserve(stream, &[100]).unwrap();
    let source = Buffer::from_slice(stream, &[5_u64, 6]).unwrap();
    let (mut keys, mut rows) =
        (Buffer::zeroed(stream, 2).unwrap(), Buffer::<f32>::zeroed(stream, 2).unwrap());
    delay(stream);
    keys.copy_from(stream, &source).unwrap();
    let pulled = table.pull(stream, Keys::even(&keys), &mut rows).unwrap();
    drop(keys);
    let _reuse = Buffer::from_slice(stream, &[8_u64, 9]).unwrap();
    let mut gradients = vec![-1.0, -2.0];
    table.push(stream, pulled, &gradients).unwrap();
    gradients.fill(f32::NAN);
    let rows = table.export(stream).unwrap().remove(0);
    assert_eq!((rows.keys, rows.values), (vec![5, 6], vec![1.0, 2.0]));
}

fn threads_share_a_table_for_reading(stream: &Stream) {
    let mut table = counter(stream, &[1]);
    let keys: Vec<u64> = (0..400).collect();
    delay(stream);
    step(&mut table, stream, &keys, &keys.iter().map(|&key| -(key as f32)).collect::<Vec<_>>());
    std::thread::scope(|scope| {
        for keys in keys.chunks(100) {
            let table = &table;
            scope.spawn(move || {
                let own = table.device().stream().unwrap();
                for len in (0..100).step_by(9) {
                    assert!(
                        lookup(table, &own, &keys[..len])
                            .into_iter()
                            .eq(keys[..len].iter().map(|&key| key as f32))
                    );
                }
            });
        }
    });
}

on_each_device!(
    faults_of_other_threads_are_each_reported_once,
    a_slow_push_comes_before_a_pull_and_growth_elsewhere,
    a_slow_lookup_comes_before_a_write_and_a_drop_elsewhere,
    keys_may_be_written_late_and_dropped_early,
    threads_share_a_table_for_reading,
);

fn faults_of_other_threads_are_each_reported_once(stream: &Stream) {
    const LOOKUPS: u64 = 300;
    let table = &counter(stream, &[1]);
    let skipped = |stream: &Stream| match table.check(stream) {
        Err(Error::Faults(faults)) => faults
            .iter()
            .inspect(|fault| assert_eq!(fault.position, 1))
            .map(|fault| fault.count)
            .sum(),
        other => other.map(|()| 0).unwrap(),
    };
    let look_up = || {
        let own = &table.device().stream().unwrap();
        let (keys, offsets) =
            (Buffer::from_slice(own, &[5]).unwrap(), Buffer::from_slice(own, &[0, 1, 7]).unwrap());
        let mut rows = Buffer::<f32>::zeroed(own, 2).unwrap();
        for _ in 0..LOOKUPS {
            table.lookup_pooled(own, Keys::even(&keys), Bags::sum(&offsets), &mut rows).unwrap();
        }
    };
    let mut reported = 0_u64;
    std::thread::scope(|scope| {
        let threads = [scope.spawn(look_up), scope.spawn(look_up)];
        while !threads.iter().all(|thread| thread.is_finished()) {
            reported += skipped(stream);
        }
    });
    assert_eq!(reported + skipped(stream), 2 * LOOKUPS);
}

/// The tests above can fail without a GPU: the lock-step device runs no work that nothing waits for.
#[test]
fn leaving_out_a_wait_gives_a_stale_row() {
    let device = Device::lockstep();
    let (stream, other) = (&device.stream().unwrap(), &device.stream().unwrap());
    let mut table = counter(stream, &[1]);
    let (keys, gradients) =
        (Buffer::from_slice(stream, &[1]).unwrap(), Buffer::from_slice(stream, &[-1.0]).unwrap());
    let mut rows = Buffer::<f32>::zeroed(other, 1).unwrap();
    table.reserve(stream, &[100]).unwrap();
    let seen = [false, false, true].map(|skips| {
        table.apply(stream, Push::new().keys(Keys::even(&keys), &gradients)).unwrap();
        // SAFETY: from the second round on, nothing is allocated or freed, and all that the lookup
        // reads has been written by an earlier round.
        unsafe { device.skip_stream_waits(skips) };
        table.lookup(other, Keys::even(&keys), &mut rows).unwrap();
        let row = rows.to_vec(other).unwrap()[0];
        // SAFETY: this puts the waits back.
        unsafe { device.skip_stream_waits(false) };
        row
    });
    assert_eq!(seen, [1.0, 2.0, 2.0]);
}
