//! Owners, paths and traffic.

use warpstore::cluster::{Cluster, Links, Path, ShardedTable, owner};
use warpstore::embedding::{Keys, Optimizer, TableConfig};
use warpstore::{Device, Error, Stream};
use warpstore_kernels::hash::splitmix64;

use super::{direct, placed, two_groups};

on_each_device!(only_distinct_keys_travel_and_by_their_path);

#[test]
fn every_subset_of_eight_devices_follows_the_heterps_rule() {
    let mut relayed_among_all = 0;
    for subset in 1..256 {
        let places: Vec<usize> = (0..8).filter(|place| subset >> place & 1 != 0).collect();
        let shard = |place: usize| places.iter().position(|&other| other == place % 8);
        for (from, &a) in places.iter().enumerate() {
            for (to, &b) in places.iter().enumerate() {
                let expected = match a / 4 != b / 4 && (a + 4) % 8 != b {
                    true => shard(a + 4).or(shard(b + 4)).map_or(Path::Staged, Path::Relay),
                    false => Path::Direct,
                };
                assert_eq!(
                    two_groups().path(&places, from, to),
                    expected,
                    "{a} to {b} in {places:?}"
                );
                relayed_among_all += usize::from(subset == 255 && expected != Path::Direct);
            }
        }
    }
    assert_eq!(relayed_among_all, 24);
}

#[test]
fn the_owner_is_the_documented_hash_and_spreads_strided_keys() {
    for (shards, stride) in [(8, 8), (8, 1 << 20), (3, 3), (64, 1)] {
        let mut counts = vec![0; shards];
        for key in (0..4000 * shards as u64).map(|number| number * stride) {
            let hash = u128::from(splitmix64(splitmix64(key).wrapping_add(2)));
            assert_eq!(owner(2, key, shards), ((hash * shards as u128) >> 64) as usize);
            counts[owner(2, key, shards)] += 1;
        }
        assert!(counts.iter().all(|count| (3700..4300).contains(count)), "{counts:?}");
    }
}

fn only_distinct_keys_travel_and_by_their_path(stream: &Stream) {
    let keys: Vec<u64> = (0..300).map(|at| at % 50).collect();
    for (cluster, path) in [
        (direct(stream, 3), Path::Direct),
        (placed(stream, &[0, 1, 5]), Path::Relay(1)),
        (placed(stream, &[0, 0, 5]), Path::Staged),
    ] {
        assert_eq!(cluster.path(0, 2), Some(path));
        let config = TableConfig::plain([4], Optimizer::Sgd, 1.0);
        let (mut table, mut rows) = (ShardedTable::new(&cluster, config).unwrap(), [0.0; 1200]);
        let pulled = table.pull(stream, Keys::even(&keys), &mut rows).unwrap();
        table.push(stream, pulled, &rows).unwrap();

        let owned = [0, 1, 2].map(|shard| (0..50).filter(|&key| owner(0, key, 3) == shard).count());
        for ((stream, shard), owned) in table.shards().zip(owned) {
            assert_eq!(shard.len(stream).unwrap(), owned);
        }
        // A key goes out twice, its row comes back, and its gradient goes out.
        let (traffic, [own, near, far]) = (cluster.traffic(), owned.map(|keys| keys as u64));
        assert_eq!(traffic.kept, own * 48);
        assert_eq!((traffic.sent, traffic.received), ((near + far) * 32, (near + far) * 16));
        assert_eq!(traffic.relayed, if path == Path::Relay(1) { far * 48 } else { 0 });
        assert_eq!(traffic.staged, if path == Path::Staged { far * 48 } else { 0 });
    }
}

#[test]
fn a_cluster_needs_a_shard_and_a_place_for_each() {
    assert!(matches!(Cluster::new(&[]), Err(Error::Invalid { what: "shards", .. })));
    let result = Cluster::with_links(&[Device::cpu()], &Links::new(2, |_, _| true), &[0, 1]);
    assert!(matches!(result, Err(Error::Length { expected: 1, found: 2, .. })));
}

on_each_device!(a_link_that_corrupts_data_is_not_used);

fn a_link_that_corrupts_data_is_not_used(stream: &warpstore::Stream) {
    use warpstore::Device;

    let another = || match stream.device().to_string().as_str() {
        "cpu" => Device::cpu(),
        "lockstep" => Device::lockstep(),
        _ => Device::cuda(0).unwrap(),
    };
    let devices = [stream.device().clone(), another(), another()];
    devices[1].corrupt_peer_copies();
    let cluster = warpstore::cluster::Cluster::new(&devices).unwrap();
    let paths = [(0, 1), (1, 0), (2, 1), (0, 2)].map(|(from, to)| cluster.path(from, to).unwrap());
    assert_eq!(paths, [Path::Staged, Path::Staged, Path::Staged, Path::Direct]);

    let config = &crate::tables::configs()[0];
    let mut table = warpstore::cluster::ShardedTable::new(&cluster, config.clone()).unwrap();
    crate::tables::train(stream, &mut table, 0..3);
    let single = crate::tables::trained(stream, config, 3);
    assert_eq!(table.digest(stream).unwrap(), single.digest(stream).unwrap());
    assert!(cluster.traffic().staged > 0);
}
