//! Puts a model's table where the flags say: on shards, or in host memory.

use anyhow::{Context, Result, ensure};
use warpstore::Device;
use warpstore::checkpoint::Checkpoint;
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Table, TableConfig};
use warpstore::models::FactorizationMachine;

use crate::flags::Placement;

impl Placement {
    /// Runs a command on the shards that the flags and the launcher ask for.
    pub fn run<R>(&self, command: impl FnOnce(&Cluster) -> Result<R>) -> Result<R> {
        self.sharding.run(self.device, command)
    }

    /// A model whose table has these settings, and the rows of `saved` if that is given.
    pub fn model(
        &self,
        cluster: &Cluster,
        config: TableConfig,
        saved: Option<&Checkpoint>,
    ) -> Result<FactorizationMachine> {
        let stream = &cluster.callers()[0];
        let Some(bytes) = self.device_memory else {
            let table = match saved {
                Some(saved) => ShardedTable::load_as(cluster, saved, config)?,
                None => ShardedTable::new(cluster, config)?,
            };
            return Ok(FactorizationMachine::with_shards(stream, table)?);
        };
        ensure!(
            cluster.shard_count() == 1,
            "--device-memory works with one shard and one rank only"
        );
        let cpu = &Device::cpu().stream()?;
        let whole = match saved {
            Some(saved) => saved.load_table_as(cpu, config)?,
            None => Table::new(cpu, config)?,
        };
        FactorizationMachine::in_passes(stream, whole, bytes).context("cannot use --device-memory")
    }
}
