//! The result of sampling one hop.

use crate::Buffer;

/// The nodes that were sampled for each of a call's nodes, on the device.
#[derive(Debug)]
pub struct Neighbors<T = u64> {
    /// The samples, node after node. A call that pads gives each node the same room.
    pub neighbors: Buffer<T>,
    /// How many samples each node has.
    pub counts: Buffer<i32>,
    /// The id of each sample's edge, if asked for.
    pub edge_ids: Option<Buffer<T>>,
}
