//! An embedding table whose keys are spread over shards.

mod checkpoints;
mod client;
mod operation;
mod pins;
mod serve;
mod sharded;
mod store;

pub use sharded::ShardedTable;
pub use store::Sharded;
