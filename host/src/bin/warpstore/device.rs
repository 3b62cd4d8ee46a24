//! The `--device` and `--device-memory` flags.

use anyhow::{Context, Result, ensure};
use warpstore::Device;
use warpstore::checkpoint::Checkpoint;
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::embedding::{Table, TableConfig};
use warpstore::models::FactorizationMachine;

use crate::shards::Sharding;

/// Where a model's table goes.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Device")]
pub struct Placement {
    /// Where to run.
    #[arg(long, value_enum, default_value_t)]
    pub device: DeviceChoice,
    /// Keep the table in host memory, and work in passes that each put at most this much of it on
    /// the device, such as 500MB or 16GiB. The results are the same.
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub device_memory: Option<usize>,
    #[command(flatten)]
    pub sharding: Sharding,
}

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

fn size(text: &str) -> Result<usize> {
    let bytes = parse_size::parse_size(text).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.context("expected a size such as 500MB or 16GiB")
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum DeviceChoice {
    /// The GPU if this build and this machine have one, and otherwise the CPU.
    #[default]
    Auto,
    /// The CPU, on RAYON_NUM_THREADS threads if that is set.
    Cpu,
    /// The first NVIDIA GPU. Fails without one.
    Cuda,
}

impl DeviceChoice {
    pub fn open(self) -> Result<Device> {
        match self {
            Self::Auto => Device::auto().context("cannot use the GPU; try --device cpu"),
            Self::Cpu => Ok(Device::cpu()),
            Self::Cuda => Device::cuda(0).context("cannot use --device cuda"),
        }
    }
}

/// The kind of device, as `--device` and `--json` spell it.
pub fn kind(device: &Device) -> &'static str {
    if device.is_cuda() { "cuda" } else { "cpu" }
}

/// The device, as a sentence would name it.
pub fn describe(device: &Device) -> String {
    match (device.is_cuda(), cfg!(feature = "cuda")) {
        (true, _) => format!("the GPU ({})", device.name()),
        (false, true) => "the CPU".to_owned(),
        (false, false) => "the CPU (for a GPU, build with `--features cuda`)".to_owned(),
    }
}
