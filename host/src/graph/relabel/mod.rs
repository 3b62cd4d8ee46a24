//! Renumbers ids in the order of their first appearance.

mod block;
mod compact;
mod number;
mod reindex;

pub use block::{BlockNodes, BlockRelation, ToBlock, to_block};
pub use compact::{Compacted, Relation, Renumbered, compact_graphs};
pub(super) use number::check_range;
pub use number::{Relabelled, relabel};
pub use reindex::{NeighborLists, Reindexed, reindex, reindex_heterogeneous, reindex_with_buffer};
