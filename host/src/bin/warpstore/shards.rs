//! The `--shards` flag, and running as one of the ranks of an `mpirun`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use warpstore::Device;
use warpstore::cluster::{Cluster, Launch, MAX_SHARDS};

use crate::device::DeviceChoice;

#[derive(clap::Args)]
pub struct Sharding {
    /// Spread the keys or nodes over this many shards, which take the GPUs in turn. The results
    /// are the same. Under mpirun each rank has one.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_SHARDS as i64))]
    shards: u32,
    /// Under mpirun, how long a rank waits for the others before it gives up.
    #[arg(long, value_name = "SECONDS", default_value_t = Cluster::DEFAULT_TIMEOUT.as_secs(), value_parser = value_parser!(u64).range(1..))]
    rank_timeout: u64,
}

impl Default for Sharding {
    fn default() -> Self {
        Self { shards: 1, rank_timeout: Cluster::DEFAULT_TIMEOUT.as_secs() }
    }
}

impl Sharding {
    /// Runs a command on its shards. If it fails, the other ranks learn why.
    pub fn run<R>(
        &self,
        device: DeviceChoice,
        command: impl FnOnce(&Cluster) -> Result<R>,
    ) -> Result<R> {
        let cluster = self.open(device)?;
        command(&cluster).inspect_err(|error| cluster.abandon(&format!("{error:#}")))
    }

    fn open(&self, choice: DeviceChoice) -> Result<Cluster> {
        let Some(launch) = Launch::detect() else {
            let devices = (0..self.shards).map(|shard| nth(choice, shard));
            return Ok(Cluster::new(&devices.collect::<Result<Vec<_>>>()?)?);
        };
        let (shards, ranks) = (self.shards as usize, launch.ranks);
        ensure!(
            shards == 1 || shards == ranks,
            "--shards is {shards}, but under mpirun each of the {ranks} ranks has one"
        );
        let device = nth(choice, launch.local_rank as u32)?;
        Cluster::mpi(&device, Duration::from_secs(self.rank_timeout))
            .with_context(|| format!("cannot run as one of {ranks} ranks"))
    }
}

/// The device of this machine's shard number `index`.
fn nth(choice: DeviceChoice, index: u32) -> Result<Device> {
    let gpus = match choice {
        DeviceChoice::Auto | DeviceChoice::Cuda if index > 0 => Device::cuda_count()?,
        _ => 0,
    };
    match index.checked_rem(gpus) {
        Some(ordinal) => Device::cuda(ordinal).with_context(|| format!("cannot use GPU {ordinal}")),
        None => choice.open(),
    }
}

/// How the shards are spread, as the end of a sentence about the device.
pub fn describe(cluster: &Cluster) -> String {
    match (cluster.ranks(), cluster.shard_count()) {
        (1, 1) => String::new(),
        (1, shards) => format!(" in {shards} shards"),
        (ranks, _) => format!(" in {ranks} ranks"),
    }
}
