//! Loading a checkpoint onto shards.

use super::sharded::ShardedTable;
use crate::Result;
use crate::checkpoint::Checkpoint;
use crate::cluster::shards::Cluster;
use crate::embedding::TableConfig;

/// # Checkpoints
///
/// They are those of a single table, and load at any number of shards. Any table can
/// [save](crate::embedding::TableOf::save) one.
impl ShardedTable {
    /// As [`Checkpoint::load_table`]. Each rank keeps the keys of its shard.
    pub fn load(cluster: &Cluster, checkpoint: &Checkpoint) -> Result<Self> {
        Self::load_as(cluster, checkpoint, checkpoint.table()?.config.clone())
    }

    /// As [`Checkpoint::load_table_as`].
    pub fn load_as(
        cluster: &Cluster,
        checkpoint: &Checkpoint,
        config: TableConfig,
    ) -> Result<Self> {
        checkpoint.load_into(&cluster.callers()[0], Self::new(cluster, config)?)
    }
}
