//! Keeping the rows of pending pulls from eviction, on shards.
//!
//! A handle is at its caller, where the shards do not see it. So each shard keeps its own part of
//! the pull as a pending batch, until no rank has a handle of that pull left.

use std::collections::BTreeSet;

use crate::embedding::{Lease, Pulled};
use crate::ops::rows::Stamp;

/// The pulls that may be pending, which are the same on every rank.
#[derive(Default)]
pub struct Pins {
    pulls: u64,
    pinned: Vec<Pin>,
}

struct Pin {
    /// Ranks pull together, so they all give it this number.
    number: u64,
    /// The layout of the batch at this process's caller.
    layout: Stamp,
    _at_shards: Vec<Pulled>,
}

impl Pins {
    /// Keeps the shards' batches of the pull whose caller has a batch of this layout.
    pub fn pin(&mut self, layout: Stamp, at_shards: Vec<Lease>) {
        let _at_shards = at_shards.into_iter().map(Lease::into_handle).collect();
        self.pinned.push(Pin { number: self.pulls, layout, _at_shards });
        self.pulls += 1;
    }

    /// The numbers of those whose callers' batches are `pending`.
    pub fn numbers(&self, pending: &BTreeSet<Stamp>) -> Vec<u64> {
        let live = self.pinned.iter().filter(|pin| pending.contains(&pin.layout));
        live.map(|pin| pin.number).collect()
    }

    /// Lets go of all but these.
    pub fn retain(&mut self, numbers: &BTreeSet<u64>) {
        self.pinned.retain(|pin| numbers.contains(&pin.number));
    }
}
