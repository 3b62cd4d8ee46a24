//! Sharded tables and graphs. The oracle is the unsharded one, which has tests of its own.

mod ageing;
mod checkpoints;
mod commands;
mod graph;
mod launchers;
mod paths;
pub mod ranks;
mod table;
mod typed_graph;

use warpstore::Stream;
use warpstore::cluster::{Cluster, Links};

/// Two fully linked groups of four, in which each device is linked to its twin.
fn two_groups() -> Links {
    Links::new(8, |a, b| a / 4 == b / 4 || a % 4 == b % 4)
}

fn direct(stream: &Stream, shards: usize) -> Cluster {
    Cluster::new(&vec![stream.device().clone(); shards]).unwrap()
}

/// Shards on the stream's device that stand for these devices of [`two_groups`].
pub fn placed(stream: &Stream, places: &[usize]) -> Cluster {
    let devices = vec![stream.device().clone(); places.len()];
    Cluster::with_links(&devices, &two_groups(), places).unwrap()
}

/// 1, 2, 3 and 8 shards with direct paths, then relayed ones and staged ones. The lock-step device
/// is slow, and gets one cluster.
fn clusters(stream: &Stream) -> Vec<Cluster> {
    if stream.device().to_string() == "lockstep" {
        return vec![placed(stream, &[0, 1, 5])];
    }
    let mut all = Vec::from([1, 2, 3, 8].map(|shards| direct(stream, shards)));
    all.extend([placed(stream, &[0, 1, 2, 3, 4, 5, 6, 7]), placed(stream, &[0, 5])]);
    all
}
