//! Tables and graphs that are spread over several devices, in one process or in several.
//!
//! A [`Cluster`] is the devices and the paths between them. A [`ShardedTable`] or a
//! [`ShardedGraph`] on it is used as a single one is, and gives the same results.
//! `docs/scaling.md` is the manual.

mod exchange;
mod graph;
mod links;
mod message;
mod shards;
mod table;

pub use exchange::Traffic;
pub use exchange::transport::Launch;
pub use exchange::transport::messenger::Messenger;
#[cfg(feature = "nccl")]
pub use exchange::transport::nccl::NcclId;
pub use graph::ShardedGraph;
pub use links::{Links, Path};
pub use shards::{Cluster, MAX_SHARDS, owner};
pub use table::{Sharded, ShardedTable};
