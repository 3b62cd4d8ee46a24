//! What a caller does with a batch whose keys or nodes are spread over shards.
//!
//! | step | kernels |
//! |---|---|
//! | list the distinct keys by shard | [`partition`] |
//! | put the shards' rows back in the caller's order | [`restore`] |
//! | add up each key's gradients | [`collect`] |
//! | list the nodes to sample by shard | [`nodes`] |

pub mod collect;
pub mod nodes;
pub mod partition;
pub mod restore;

use crate::hash::{reduce, splitmix64};

/// The shard of a key. Keys are hashed twice, so that a shard's keys fill its whole index.
#[inline(always)]
pub fn owner(space: u32, key: u64, shards: u32) -> u32 {
    reduce(splitmix64(splitmix64(key).wrapping_add(space.into())), shards.into()) as u32
}
