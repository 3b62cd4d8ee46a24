//! The times of other implementations: FBGEMM's from this run, and the others' from `peers.json`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

/// What `fbgemm_step.py` found on one of our rows.
#[derive(Clone, Deserialize)]
pub struct FbgemmRow {
    /// The name of that row.
    pub row: String,
    version: String,
    /// The microseconds of each setting that gave the right result.
    settings: BTreeMap<String, f64>,
    /// What went wrong with the others.
    pub(super) failures: BTreeMap<String, String>,
}

impl FbgemmRow {
    /// The fastest setting, and its time.
    pub(super) fn best(&self) -> Option<(&str, f64)> {
        let times = self.settings.iter().map(|(name, &time)| (&name[..], time));
        times.min_by(|a, b| a.1.total_cmp(&b.1))
    }

    pub(super) fn by_default(&self) -> Option<f64> {
        self.settings.get("default").or(self.settings.get("default-eager")).copied()
    }

    pub(super) fn to_json(&self) -> Value {
        let (best_setting, best) = self.best().unzip();
        json!({
            "best": best,
            "best_setting": best_setting,
            "default": self.by_default(),
            "settings": self.settings,
            "version": self.version,
        })
    }
}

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
        assert_eq!(peers.fastest(&peers.device, "sample/1024").unwrap().0, "DGL");
        assert_eq!(peers.fastest(&peers.device, "floor/copy"), None);
        assert_eq!(peers.fastest("cpu", "sample/1024"), None);
    }
}
