//! Puts a model's table where the flags say: on shards, or in host memory.

use anyhow::{Context, Result};
use warpstore::checkpoint::Checkpoint;
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Table, TableConfig};
use warpstore::models::FactorizationMachine;
use warpstore::{Device, Error};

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
        let on_shards = |config| {
            let table = match saved {
                Some(saved) => ShardedTable::load_as(cluster, saved, config)?,
                None => ShardedTable::new(cluster, config)?,
            };
            FactorizationMachine::with_shards(stream, table)
        };
        let Some(bytes) = self.device_memory else { return Ok(on_shards(config)?) };
        let mut cached = config.clone();
        cached.device_memory = Some(bytes);
        // On a GPU a cache is faster than passes. But it needs a newer driver and page-locked memory,
        // and takes all of its size at once.
        let has_passes = cluster.shard_count() == 1;
        if stream.device().is_cuda() || !has_passes {
            match on_shards(cached) {
                Err(
                    error @ (Error::Unsupported { .. }
                    | Error::OutOfMemory { .. }
                    | Error::MemoryLimit { .. }),
                ) if has_passes => {
                    tracing::info!(%error, "there can be no cache, so the model works in passes");
                }
                model => return model.context("cannot use --device-memory"),
            }
        }
        let cpu = &Device::cpu().stream()?;
        let whole = match saved {
            Some(saved) => saved.load_table_as(cpu, config)?,
            None => Table::new(cpu, config)?,
        };
        FactorizationMachine::in_passes(stream, whole, bytes).context("cannot use --device-memory")
    }
}
