//! The times of other implementations, from `peers.json`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

/// What was measured on one model of GPU.
#[derive(Clone, Deserialize)]
pub(super) struct Peers {
    device: String,
    peers: BTreeMap<String, Peer>,
}

#[derive(Clone, Deserialize)]
struct Peer {
    /// By the name of our row.
    microseconds: BTreeMap<String, f64>,
}

impl Peers {
    /// The file is embedded, so that the benchmarks run away from the source tree.
    pub fn load() -> Result<Self> {
        serde_json::from_str(include_str!("../../peers.json")).context("reading peers.json")
    }

    /// The fastest peer of a row and its time, if they were measured on this device.
    pub fn fastest(&self, device: &str, row: &str) -> Option<(&str, f64)> {
        let peers = self.peers.iter().filter(|_| device == self.device);
        let times =
            peers.filter_map(|(name, peer)| Some((&name[..], *peer.microseconds.get(row)?)));
        times.min_by(|a, b| a.1.total_cmp(&b.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_gets_its_fastest_peer_on_their_device_only() {
        let peers = Peers::load().unwrap();
        assert_eq!(peers.fastest(&peers.device, "step/16").unwrap().0, "FBGEMM");
        assert_eq!(peers.fastest(&peers.device, "floor/copy"), None);
        assert_eq!(peers.fastest("cpu", "step/16"), None);
    }
}
