//! Which devices are linked, and the paths that follow from it.

use std::cmp::Reverse;

use crate::{Device, Result};

/// The direct links between a machine's devices, which are known by number.
///
/// ```
/// use warpstore::cluster::{Links, Path};
///
/// // Two fully linked groups of four, in which each device is linked to its twin.
/// let links = Links::new(8, |a, b| a / 4 == b / 4 || a % 4 == b % 4);
/// assert_eq!(links.path(&[0, 1, 2, 3, 4, 5, 6, 7], 0, 5), Path::Relay(4));
/// assert_eq!(links.path(&[0, 5], 0, 1), Path::Staged);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Links {
    len: usize,
    matrix: Vec<bool>,
}

/// How data gets from one shard's device to another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// Over their link, or within one device.
    Direct,
    /// Through a buffer on the device of this shard, which is linked to both.
    Relay(usize),
    /// Through page-locked host memory.
    Staged,
}

impl Links {
    /// Links among `devices` devices. `is_linked(a, b)` is asked once for each `a < b`.
    pub fn new(devices: usize, mut is_linked: impl FnMut(usize, usize) -> bool) -> Self {
        let mut matrix = vec![false; devices * devices];
        for (a, b) in (0..devices).flat_map(|b| (0..b).map(move |a| (a, b))) {
            matrix[a * devices + b] = is_linked(a, b);
        }
        Self { len: devices, matrix }
    }

    /// The first `count` GPUs, by ordinal. Two are linked if the driver offers peer access.
    pub(super) fn of_gpus(count: u32) -> Result<Self> {
        let mut failure = None;
        let links = Self::new(count as usize, |a, b| {
            Device::are_peers(a as u32, b as u32).map_err(|error| failure = Some(error)) == Ok(true)
        });
        failure.map_or(Ok(links), Err)
    }

    /// Whether `a` and `b` are one device or have a link. A number past the end has no links.
    pub fn are_linked(&self, a: usize, b: usize) -> bool {
        a == b || a.max(b) < self.len && self.matrix[a.min(b) * self.len + a.max(b)]
    }

    /// The path from shard `from` to shard `to`, where shard `i` is on device `places[i]`.
    ///
    /// Of several possible relays it takes the one with the most neighbours in common with the
    /// destination, so data first crosses to the destination's group, on the sender's own link.
    ///
    /// # Panics
    /// If there are no such shards.
    pub fn path(&self, places: &[usize], from: usize, to: usize) -> Path {
        let (a, b) = (places[from], places[to]);
        if self.are_linked(a, b) {
            return Path::Direct;
        }
        let joins = |via: usize, a: usize| self.are_linked(a, via) && self.are_linked(via, b);
        let shared = |relay: usize| (0..self.len).filter(|&other| joins(other, relay)).count();
        let relays = (0..places.len()).filter(|&shard| joins(places[shard], a));
        relays.min_by_key(|&shard| Reverse(shared(places[shard]))).map_or(Path::Staged, Path::Relay)
    }
}
