//! Graph tables, neighbour sampling and relabelling.
//!
//! A [`HostGraph`] is built on the CPU from edge lists, CSR arrays or shards. A [`GraphTable`]
//! holds all or part of it on a device and samples from it. [`Csc`] samples from the caller's own
//! arrays, and [`relabel`], [`reindex`], [`compact_graphs`] and [`to_block`] renumber ids.
//! `docs/graphs.md` is the manual.
//!
//! ```
//! use warpstore::Device;
//! use warpstore::graph::{EdgeList, GraphTable, Hop, HostGraph, Sampling};
//!
//! let edges = EdgeList::from_pairs([(10, 20), (10, 30), (20, 40)]);
//! let stream = Device::auto()?.stream()?;
//! let table = GraphTable::new(&stream, &HostGraph::new(&edges)?)?;
//! let batch = table.mini_batch(&stream, &[10], &[Hop::new(15), Hop::new(10)], Sampling::new(1))?;
//! assert_eq!(batch.nodes.to_vec(&stream)?, [10, 20, 30, 40]);
//! let second = &batch.blocks[1].edges[0];
//! assert_eq!(second.src.to_vec(&stream)?, [1, 2, 3]);
//! assert_eq!(second.dst.to_vec(&stream)?, [0, 0, 1]);
//! # Ok::<(), warpstore::Error>(())
//! ```

mod csc;
pub(crate) mod edges;
mod features;
mod host;
mod id;
mod loader;
mod neighbors;
pub(crate) mod nodes;
mod options;
mod relabel;
pub(crate) mod sample;
mod schema;
mod seeds;
mod table;
mod text_ids;

pub use csc::Csc;
pub use features::{DenseFeatures, FeatureRows, FeatureTable, NodeFeature};
pub use host::{Csr, EdgeList, EdgeSet, GraphBuilder, HostGraph, Shard, ShardNode, Source};
pub(crate) use host::{HostNodes, NodeArrays, of_type};
pub use id::{Id, Value};
pub(crate) use loader::Sampler;
pub use loader::{Epoch, LinkLoader, Loaded, Loader, LoaderGraph, NodeLoader};
pub use neighbors::Neighbors;
pub use options::{Fanout, Hop, Method, Negatives, Sampling};
pub use relabel::{
    BlockNodes, BlockRelation, Compacted, NeighborLists, Reindexed, Relabelled, Relation,
    Renumbered, ToBlock, compact_graphs, reindex, reindex_heterogeneous, reindex_with_buffer,
    relabel, to_block,
};
pub use sample::{
    Block, Edges, KHop, LinkBatch, LinkIndex, MiniBatch, TypedBatch, TypedBlock, TypedEdges, Walks,
};
pub use schema::{EdgeType, NodeType, Schema};
pub use seeds::{Exclude, Excluded, Exclusion, LinkSeeds, Seeds};
pub use table::GraphTable;
pub use text_ids::TextIds;

/// The most distinct ids in one graph. Its edges are limited by memory only.
pub const MAX_NODES: usize = crate::MAX_BATCH;
/// The most edges of one type that one node has.
pub const MAX_DEGREE: usize = warpstore_kernels::graph::adjacency::MAX_DEGREE as usize;
