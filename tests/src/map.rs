//! The hash map and its pooled form.

use std::collections::HashMap as Model;
use std::fmt::Debug;
use std::hash::Hash;

use bytemuck::Pod;
use warpstore::map::{HashMap, Key, PooledMap};
use warpstore::{Buffer, Device, Error, FaultKind, Stream};
use warpstore_kernels::hash::splitmix64;

use crate::support::{Rng, assert_fault, delay};
use crate::warnings::warnings_during;

const JUNK: u64 = 0xdead_beef;
const EDGE_KEYS: [u64; 7] = [0, 1, 1 << 63, u64::MAX - 3, u64::MAX - 2, u64::MAX - 1, u64::MAX];

fn keys(range: std::ops::Range<u64>) -> Vec<u64> {
    range.map(splitmix64).collect()
}

fn lookup(map: &HashMap<u64, u64>, stream: &Stream, keys: &[u64]) -> Vec<Option<u64>> {
    let (mut values, mut found) = (vec![JUNK; keys.len()], vec![7; keys.len()]);
    map.get(stream, keys, &mut values, &mut found).unwrap();
    let check = |(value, found)| {
        assert!(found == 1 || (found == 0 && value == JUNK), "flag {found} with value {value}");
        (found == 1).then_some(value)
    };
    values.into_iter().zip(found).map(check).collect()
}

fn entries<K: Key + Hash + Eq, V: Pod>(map: &HashMap<K, V>, stream: &Stream) -> Model<K, V> {
    let (keys, values) = map.export(stream).unwrap();
    let (keys, values) = (keys.to_vec(stream).unwrap(), values.to_vec(stream).unwrap());
    let entries: Model<K, V> = keys.iter().copied().zip(values).collect();
    assert_eq!(entries.len(), keys.len(), "a key is stored twice");
    entries
}

/// A map that has grown as far as `bytes` allow.
fn limited(stream: &Stream, bytes: usize) -> HashMap<u64, u64> {
    let mut map = HashMap::new(stream).unwrap();
    map.set_memory_limit(bytes).unwrap();
    map.reserve(stream, bytes / 28).unwrap();
    map
}

/// Random calls on a map and on a model, with keys from a small set so that they repeat.
fn follows_the_model<K, V>(stream: &Stream, seed: u64, limit: usize)
where
    K: Key + Hash + Eq + Debug,
    V: Pod + PartialEq + Debug,
{
    fn random<T: Pod>(rng: &mut Rng) -> T {
        let mut value = T::zeroed();
        bytemuck::bytes_of_mut(&mut value).fill_with(|| rng.next() as u8);
        value
    }
    let rng = &mut Rng::new(seed);
    let edge = |key: &u64| bytemuck::pod_read_unaligned(&key.to_le_bytes()[..size_of::<K>()]);
    let universe: Vec<K> =
        EDGE_KEYS.iter().map(edge).chain((0..600).map(|_| random(rng))).collect();
    let (mut map, mut model) = (HashMap::<K, V>::new(stream).unwrap(), Model::new());
    map.set_memory_limit(limit).unwrap();
    for round in 0..60 {
        let (len, span) = (rng.below(200), 1 + rng.below(universe.len()));
        let keys: Vec<K> = (0..len).map(|_| universe[rng.below(span)]).collect();
        let values: Vec<V> = (0..len).map(|_| random(rng)).collect();
        match rng.below(20) {
            0..=9 => {
                map.insert(stream, &keys, &values).unwrap();
                let result = map.check(stream);
                let mut refused = Vec::new();
                for (position, (key, value)) in keys.iter().zip(&values).enumerate() {
                    if model.len() < map.capacity() || model.contains_key(key) {
                        model.insert(*key, *value);
                    } else {
                        refused.push(position as u64);
                    }
                }
                match refused.first() {
                    Some(&at) => assert_fault(result, FaultKind::NoRoom, refused.len() as u64, at),
                    None => result.unwrap(),
                }
                assert!(refused.is_empty() || limit < usize::MAX);
            }
            10..=12 => {
                map.assign(stream, &keys, &values).unwrap();
                for (key, value) in keys.iter().zip(&values) {
                    model.entry(*key).and_modify(|old| *old = *value);
                }
            }
            13..=18 => {
                map.erase(stream, &keys).unwrap();
                model.retain(|key, _| !keys.contains(key));
            }
            _ => {
                map.clear(stream).unwrap();
                model.clear();
            }
        }
        let junk: V = random(rng);
        let (mut values, mut found) = (vec![junk; universe.len()], vec![7; universe.len()]);
        map.get(stream, &universe, &mut values, &mut found).unwrap();
        for ((key, value), found) in universe.iter().zip(values).zip(found) {
            let expected = model.get(key).map_or((junk, 0), |&value| (value, 1));
            assert_eq!((value, found), expected, "seed {seed}, round {round}, key {key:?}");
        }
        assert_eq!(map.len(stream).unwrap(), model.len(), "seed {seed}, round {round}");
    }
    assert_eq!(entries(&map, stream), model);
    assert!(map.statistics(stream).unwrap().bytes <= limit);
}

fn random_calls_match_a_model(stream: &Stream) {
    for seed in 0..3 {
        follows_the_model::<u64, u64>(stream, seed, usize::MAX);
        follows_the_model::<i64, u64>(stream, 10 + seed, 3000);
    }
}

fn every_size_of_key_and_value_matches_a_model(stream: &Stream) {
    follows_the_model::<u32, u32>(stream, 20, usize::MAX);
    follows_the_model::<i32, [u8; 3]>(stream, 21, 2000);
    follows_the_model::<u64, [u16; 7]>(stream, 22, usize::MAX);
    follows_the_model::<u64, u128>(stream, 23, 5000);
    follows_the_model::<u32, [u32; 45]>(stream, 24, usize::MAX);
    follows_the_model::<u64, ()>(stream, 25, usize::MAX);
}

fn an_erase_leaves_no_second_copy_of_a_colliding_key(stream: &Stream) {
    // The smallest table has 4 buckets, so some of these pairs collide.
    let mut map = HashMap::<u64, u64>::new(stream).unwrap();
    let mut collisions = 0;
    for b in 1..40 {
        map.insert(stream, &[0], &[1]).unwrap();
        map.insert(stream, &[b], &[2]).unwrap();
        collisions += map.statistics(stream).unwrap().longest_displacement;
        map.erase(stream, &[0]).unwrap();
        map.insert(stream, &[b], &[3]).unwrap();
        assert_eq!(entries(&map, stream), Model::from([(b, 3)]));
        map.erase(stream, &[b]).unwrap();
        assert!(map.is_empty(stream).unwrap());
        assert_eq!(lookup(&map, stream, &[0, b]), [None, None]);
    }
    assert!(collisions > 0);
}

fn churn_at_the_limit_does_not_lengthen_probes(stream: &Stream) {
    let mut map = limited(stream, 1 << 15);
    let (full, step) = (map.capacity() as u64, map.capacity() as u64 / 4);
    map.insert(stream, &keys(0..full), &keys(0..full)).unwrap();
    for round in 0..40 {
        let new = keys(full + round * step..full + (round + 1) * step);
        assert_eq!(lookup(&map, stream, &new[..1]), [None]);
        map.erase(stream, &keys(round * step..(round + 1) * step)).unwrap();
        map.insert(stream, &new, &new).unwrap();
    }
    let left = keys(40 * step..full + 40 * step);
    assert_eq!(entries(&map, stream), left.iter().map(|&key| (key, key)).collect());
    let statistics = map.statistics(stream).unwrap();
    assert!(statistics.load > 0.59 && statistics.mean_displacement < 2.0, "{statistics:?}");
}

fn no_key_is_reserved(stream: &Stream) {
    let (mut map, values) = (HashMap::new(stream).unwrap(), [u64::MAX, 1, 2, 3, 4, 5, 0]);
    assert_eq!(lookup(&map, stream, &EDGE_KEYS), [None; 7]);
    map.insert(stream, &EDGE_KEYS, &values).unwrap();
    map.reserve(stream, 1000).unwrap();
    assert_eq!(lookup(&map, stream, &EDGE_KEYS), values.map(Some));
    assert_eq!(entries(&map, stream), EDGE_KEYS.into_iter().zip(values).collect());
    map.erase(stream, &[u64::MAX, u64::MAX, 0]).unwrap();
    assert_eq!(map.len(stream).unwrap(), 5);
    assert_eq!(lookup(&map, stream, &[u64::MAX, u64::MAX - 1]), [None, Some(5)]);
}

fn keys_past_the_limit_are_refused_in_order(stream: &Stream) {
    let (mut map, fit) = (HashMap::new(stream).unwrap(), limited(stream, 1 << 14).capacity());
    map.set_memory_limit(1 << 14).unwrap();
    let keys = keys(0..2 * fit as u64);
    map.insert(stream, &keys, &keys).unwrap();
    assert_fault(map.check(stream), FaultKind::NoRoom, fit as u64, fit as u64);
    let expected: Vec<_> =
        keys.iter().enumerate().map(|(at, &key)| (at < fit).then_some(key)).collect();
    assert_eq!(lookup(&map, stream, &keys), expected);
    map.insert(stream, &[keys[fit], keys[0]], &[1, 2]).unwrap();
    assert_fault(map.check(stream), FaultKind::NoRoom, 1, 0);
    assert_eq!(lookup(&map, stream, &[keys[fit], keys[0]]), [None, Some(2)]);

    assert!(matches!(map.set_memory_limit(1 << 13), Err(Error::MemoryLimit { .. })));
    let Err(Error::MemoryLimit { needed, .. }) = map.reserve(stream, keys.len()) else {
        panic!("room was reserved past the limit");
    };
    map.set_memory_limit(needed).unwrap();
    map.insert(stream, &keys, &keys).unwrap();
    assert_eq!(map.len(stream).unwrap(), keys.len());
}

/// A full map, and the fault of one refused key that nobody has collected.
fn with_a_fault(stream: &Stream) -> HashMap<u64, u64> {
    let mut map = limited(stream, 1 << 10);
    let keys = keys(0..map.capacity() as u64 + 1);
    map.insert(stream, &keys, &keys).unwrap();
    map
}

fn calls_that_change_the_map_leave_faults_for_check(stream: &Stream) {
    let mut map = with_a_fault(stream);
    let (refused_at, key) = (map.capacity() as u64, keys(0..1));
    map.insert(stream, &key, &[1]).unwrap();
    map.assign(stream, &key, &[2]).unwrap();
    map.add(stream, &key, &[3]).unwrap();
    map.erase(stream, &key).unwrap();
    map.set_memory_limit(usize::MAX).unwrap();
    map.insert(stream, &keys(0..100), &keys(0..100)).unwrap();
    map.reserve(stream, 1000).unwrap();
    map.clear(stream).unwrap();
    assert_fault(map.check(stream), FaultKind::NoRoom, 1, refused_at);
    map.check(stream).unwrap();

    let mut pooled =
        PooledMap::new(stream, Buffer::<f32>::zeroed(stream, 100).unwrap(), 1).unwrap();
    pooled.set_memory_limit(1 << 10).unwrap();
    pooled.insert(stream, &keys(0..100), 0).unwrap();
    let fit = pooled.index().capacity() as u64;
    assert_fault(pooled.check(stream), FaultKind::NoRoom, 100 - fit, fit);
}

fn dropping_uncollected_faults_logs_a_warning(stream: &Stream) {
    let warnings = warnings_during(|| drop(with_a_fault(stream)));
    assert!(matches!(&warnings[..], [only] if only.contains("memory limit")), "{warnings:?}");

    let warnings = warnings_during(|| {
        let other = stream.device().stream().unwrap();
        let mut map = PooledMap::new(stream, Buffer::zeroed(stream, 1).unwrap(), 1).unwrap();
        delay(&other);
        map.assign(&other, &[7_u64], &[1.0_f32]).unwrap();
    });
    assert!(matches!(&warnings[..], [only] if only.contains("not in the map")), "{warnings:?}");

    let warnings = warnings_during(|| assert!(with_a_fault(stream).check(stream).is_err()));
    assert_eq!(warnings, [""; 0]);
}

fn reserving_before_each_batch_moves_few_entries(stream: &Stream) {
    let (mut map, mut moved) = (HashMap::new(stream).unwrap(), 0);
    for len in (0..5000).step_by(10) {
        let (capacity, batch) = (map.capacity(), keys(len as u64..len as u64 + 10));
        map.reserve(stream, len + 10).unwrap();
        moved += if map.capacity() > capacity { len } else { 0 };
        map.insert(stream, &batch, &batch).unwrap();
    }
    assert_eq!(map.len(stream).unwrap(), 5000);
    assert!(moved <= 7 * 5000, "{moved} entries were moved");
}

fn strided_keys_spread_evenly(stream: &Stream) {
    for stride in [1, 3, 1 << 20, 1 << 44] {
        let keys: Vec<u64> = (0..5000).map(|i| i * stride).collect();
        let mut map = HashMap::with_capacity(stream, keys.len()).unwrap();
        map.insert(stream, &keys, &keys).unwrap();
        let statistics = map.statistics(stream).unwrap();
        assert!(statistics.len == 5000 && statistics.bytes <= 32 * 5000);
        assert!(statistics.mean_displacement < 1.5, "stride {stride}: {statistics:?}");
    }
}

fn a_million_copies_of_a_key_make_one_entry(stream: &Stream) {
    let (mut map, values) = (HashMap::new(stream).unwrap(), Vec::from_iter(0..1_000_000));
    let capacity = map.capacity();
    map.insert(stream, &vec![9; values.len()], &values).unwrap();
    assert_eq!(entries(&map, stream), Model::from([(9, 999_999)]));
    assert_eq!(map.capacity(), capacity);
}

fn a_large_batch_keeps_the_last_of_each_key(stream: &Stream) {
    // Enough to be inserted region by region.
    let len = if stream.device().is_cuda() { 1 << 22 } else { 10_000 };
    let values = Vec::from_iter(0..len);
    // All distinct, each key twice, and one key over and over.
    for distinct in [len, len / 2, 1] {
        let batch: Vec<u64> = values.iter().map(|at| !(at % distinct)).collect();
        let mut map = HashMap::with_capacity(stream, batch.len()).unwrap();
        map.insert(stream, &batch, &values).unwrap();
        assert_eq!(map.len(stream).unwrap() as u64, distinct);
        let found = lookup(&map, stream, &batch[..distinct as usize]);
        assert!(found.into_iter().eq((len - distinct..len).map(Some)), "{distinct} keys");
    }
}

fn an_export_inserted_in_its_order_does_not_cluster(stream: &Stream) {
    let keys = keys(0..200_000);
    let (mut large, mut growing) = (HashMap::new(stream).unwrap(), HashMap::new(stream).unwrap());
    large.insert(stream, &keys, &keys).unwrap();
    let (keys, values) = large.export(stream).unwrap();
    for start in (0..keys.len()).step_by(5000) {
        let (keys, values) = (keys.slice(start..start + 5000), values.slice(start..start + 5000));
        growing.insert(stream, keys.unwrap(), values.unwrap()).unwrap();
        assert!(growing.statistics(stream).unwrap().mean_displacement < 2.0);
    }
    assert!(entries(&growing, stream) == entries(&large, stream));
}

fn add_skips_misses(stream: &Stream) {
    let mut map = HashMap::<u32, [f32; 3]>::new(stream).unwrap();
    map.insert(stream, &[1, 2], &[[1.0, 2.0, 3.0], [0.0; 3]]).unwrap();
    map.add(stream, &[5, 1, 2, 1, 1], &[[9.0; 3], [0.5; 3], [2.0; 3], [9.0; 3], [9.0; 3]]).unwrap();
    assert_eq!(entries(&map, stream), Model::from([(1, [19.5, 20.5, 21.5]), (2, [2.0; 3])]));

    fn sum<V: warpstore::map::Addend>(stream: &Stream, a: V, b: V) -> V {
        let mut map = HashMap::new(stream).unwrap();
        map.insert(stream, &[u64::MAX], &[a]).unwrap();
        map.add(stream, &[u64::MAX], &[b]).unwrap();
        entries(&map, stream)[&u64::MAX]
    }
    assert_eq!(sum(stream, [-1_i32, 5], [1, -7]), [0, -2]);
    assert_eq!(sum(stream, u64::from(u32::MAX), 1), 1 << 32);
    assert_eq!(sum(stream, 0.1_f64, 0.2), 0.1 + 0.2);
}

fn values_need_no_more_than_their_own_alignment(stream: &Stream) {
    let bytes = Vec::from_iter(0..17_u8);
    let mut map = HashMap::<u32, [u8; 8]>::new(stream).unwrap();
    map.insert(stream, &[1, 2], bytemuck::cast_slice(&bytes[1..])).unwrap();
    let mut out = [0; 17];
    map.get(stream, &[1, 2], bytemuck::cast_slice_mut(&mut out[1..]), &mut [0; 2]).unwrap();
    assert_eq!(out[..], bytes);
}

fn empty_batches_do_nothing(stream: &Stream) {
    let mut map = HashMap::<u64, u64>::new(stream).unwrap();
    map.insert(stream, &[], &[]).unwrap();
    map.assign(stream, &[], &[]).unwrap();
    map.add(stream, &[], &[]).unwrap();
    map.erase(stream, &[]).unwrap();
    assert_eq!(lookup(&map, stream, &[]), []);
    assert_eq!(entries(&map, stream), Model::new());
    assert_eq!(map.statistics(stream).unwrap().mean_displacement, 0.0);
}

fn bad_arguments_change_nothing(stream: &Stream) {
    let mut map = HashMap::<u64, u64>::new(stream).unwrap();
    map.insert(stream, &[1], &[10]).unwrap();
    for result in [
        map.insert(stream, &[1, 2], &[5]),
        map.assign(stream, &[1], &[5, 6]),
        map.add(stream, &[1], &[]),
        map.get(stream, &[1], &mut [0; 2], &mut [0]),
        map.get(stream, &[1], &mut [0], &mut [0; 2]),
    ] {
        assert!(matches!(result, Err(Error::Length { .. })), "{result:?}");
    }
    for capacity in [1 << 50, usize::MAX] {
        assert!(matches!(map.reserve(stream, capacity), Err(Error::OutOfMemory { .. })));
    }
    assert_eq!(entries(&map, stream), Model::from([(1, 10)]));
}

fn streams_see_the_order_of_the_calls(stream: &Stream) {
    let (other, keys) = (stream.device().stream().unwrap(), keys(0..1000));
    let source = Buffer::from_slice(stream, &keys).unwrap();
    let mut late = Buffer::zeroed(stream, keys.len()).unwrap();
    let mut map = HashMap::with_capacity(stream, keys.len()).unwrap();
    delay(stream);
    late.copy_from(stream, &source).unwrap();
    map.insert(stream, &late, &late).unwrap();
    drop((late, source));
    map.reserve(&other, 10_000).unwrap();
    map.erase(&other, &keys[..1]).unwrap();
    assert_eq!(entries(&map, stream), keys[1..].iter().map(|&key| (key, key)).collect());
}

fn a_steady_state_allocates_nothing(stream: &Stream) {
    let keys = Buffer::from_slice(stream, &keys(0..500)).unwrap();
    let (mut values, mut found) =
        (Buffer::zeroed(stream, 500).unwrap(), Buffer::zeroed(stream, 500).unwrap());
    let mut map = HashMap::<u64, u64>::with_capacity(stream, 1000).unwrap();
    let allocations = [(); 5].map(|()| {
        map.insert(stream, &keys, &keys).unwrap();
        map.add(stream, &keys, &keys).unwrap();
        map.get(stream, &keys, &mut values, &mut found).unwrap();
        map.erase(stream, &keys).unwrap();
        stream.device().allocations()
    });
    assert_eq!(allocations, [allocations[0]; 5]);
}

fn calls_far_from_capacity_do_not_wait(stream: &Stream) {
    let keys = Buffer::from_slice(stream, &keys(0..100)).unwrap();
    let mut map = HashMap::with_capacity(stream, 1000).unwrap();
    // These offer more keys in all than the capacity, so the host must hear of the true length.
    let calls = |map: &mut HashMap<u64, u64>| {
        (0..9).for_each(|_| map.insert(stream, &keys, &keys).unwrap())
    };
    calls(&mut map);
    stream.synchronize().unwrap();
    delay(stream);
    calls(&mut map);
    assert!(!stream.is_idle().unwrap());
}

fn another_device_is_refused(stream: &Stream) {
    let mut map = HashMap::<u64, u64>::new(stream).unwrap();
    let result = map.insert(&Device::cpu().stream().unwrap(), &[1], &[1]);
    assert!(matches!(result, Err(Error::WrongDevice { .. })));
    assert!(map.is_empty(stream).unwrap());
    map.insert(stream, &[1], &[1]).unwrap();
}

fn pooled_keys_get_their_rows(stream: &Stream) {
    for width in [1, 2, 3, 16, 129] {
        let pool = Rng::new(1).floats(100 * width);
        let buffer = Buffer::from_slice(stream, &pool).unwrap();
        let mut map = PooledMap::new(stream, buffer, width).unwrap();
        map.insert(stream, &keys(0..60), 40).unwrap();
        map.insert(stream, &[splitmix64(0), u64::MAX, splitmix64(0)], 5).unwrap();
        map.erase(stream, &keys(1..2)).unwrap();
        let wanted = [keys(0..61), vec![u64::MAX]].concat();
        let numbers = [Some(7), None].into_iter().chain((42..100).map(Some)).chain([None, Some(6)]);
        let (mut rows, mut found) = (vec![9.0; wanted.len() * width], vec![7; wanted.len()]);
        map.get(stream, &wanted, &mut rows, &mut found).unwrap();
        for ((row, found), number) in rows.chunks(width).zip(found).zip(numbers) {
            let expected = number.map_or(vec![9.0; width], |n| pool[n * width..][..width].to_vec());
            assert_eq!((row, found), (&expected[..], u8::from(number.is_some())));
        }
        assert_eq!(map.index().len(stream).unwrap(), 60);
    }
}

fn pooled_updates_treat_keys_that_share_a_row_as_one(stream: &Stream) {
    let mut map =
        PooledMap::<u32, i32>::new(stream, Buffer::zeroed(stream, 6).unwrap(), 2).unwrap();
    map.insert(stream, &[10, 11], 0).unwrap();
    map.insert(stream, &[21], 1).unwrap();
    map.assign(stream, &[11, 99, 10, 21], &[1, 1, 2, 2, 3, 4, 5, 6]).unwrap();
    assert_fault(map.check(stream), FaultKind::MissingKey, 1, 1);
    map.add(stream, &[21, 10, 11], &[10, 20, 30, 40, 50, 60]).unwrap();
    map.check(stream).unwrap();
    assert_eq!(map.pool().to_vec(stream).unwrap(), [33, 44, 65, 86, 0, 0]);
}

fn pooled_rows_stay_within_the_pool(stream: &Stream) {
    let pool = |len| Buffer::<f32>::zeroed(stream, len).unwrap();
    for width in [0, 4] {
        let result = PooledMap::<u64, f32>::new(stream, pool(6), width);
        assert!(matches!(result, Err(Error::Invalid { .. })));
    }
    let mut map = PooledMap::<u64, f32>::new(stream, pool(6), 2).unwrap();
    assert!(matches!(
        map.insert(stream, &[1, 2], 2),
        Err(Error::TooLarge { limit: 3, found: 4, .. })
    ));
    assert!(matches!(map.insert(stream, &[1], usize::MAX), Err(Error::TooLarge { .. })));
    assert!(matches!(map.replace_pool(pool(4)), Err(Error::Invalid { .. })));
    assert_eq!(map.replace_pool(pool(8)).unwrap().len(), 6);
    map.insert(stream, &[1, 2], 2).unwrap();
    assert_eq!(entries(map.index(), stream), Model::from([(1, 2), (2, 3)]));
}

fn pooled_rows_past_two_to_the_31_elements_are_reached(stream: &Stream) {
    let (last, pool) = (1 << 24, Buffer::<f32>::zeroed(stream, ((1 << 24) + 1) * 128).unwrap());
    let mut map = PooledMap::new(stream, pool, 128).unwrap();
    map.insert(stream, &[1_u64], 0).unwrap();
    map.insert(stream, &[2, 3], last - 1).unwrap();
    map.add(stream, &[3], &[1.0; 128]).unwrap();
    let mut rows = vec![9.0; 3 * 128];
    map.get(stream, &[1, 2, 3], &mut rows, &mut [0; 3]).unwrap();
    assert_eq!(rows, [[0.0; 128], [0.0; 128], [1.0; 128]].concat());
}

on_each_device!(
    random_calls_match_a_model,
    every_size_of_key_and_value_matches_a_model,
    an_erase_leaves_no_second_copy_of_a_colliding_key,
    churn_at_the_limit_does_not_lengthen_probes,
    no_key_is_reserved,
    keys_past_the_limit_are_refused_in_order,
    calls_that_change_the_map_leave_faults_for_check,
    dropping_uncollected_faults_logs_a_warning,
    reserving_before_each_batch_moves_few_entries,
    strided_keys_spread_evenly,
    a_large_batch_keeps_the_last_of_each_key,
    add_skips_misses,
    values_need_no_more_than_their_own_alignment,
    empty_batches_do_nothing,
    bad_arguments_change_nothing,
    streams_see_the_order_of_the_calls,
    a_steady_state_allocates_nothing,
    pooled_keys_get_their_rows,
    pooled_updates_treat_keys_that_share_a_row_as_one,
    pooled_rows_stay_within_the_pool,
);
on_cpu_and_gpu!(
    a_million_copies_of_a_key_make_one_entry,
    an_export_inserted_in_its_order_does_not_cluster,
);
on_gpu!(
    calls_far_from_capacity_do_not_wait,
    another_device_is_refused,
    pooled_rows_past_two_to_the_31_elements_are_reached,
);
