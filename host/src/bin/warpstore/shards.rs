//! Runs a command on several shards, or as one of several ranks.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use warpstore::Device;
use warpstore::cluster::{Cluster, Launch};
use warpstore::data::Dataset;

use crate::flags::{DeviceChoice, Sharding};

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

/// Every rank reads all the data, and takes its share of each batch.
pub fn ensure_same_data(cluster: &Cluster, files: &[PathBuf], dataset: &Dataset) -> Result<()> {
    let sizes = files.iter().map(|file| file.metadata().map(|it| it.len()).ok());
    cluster.ensure_same("the sizes of its data files", &Vec::from_iter(sizes))?;
    Ok(cluster.ensure_same("its columns", dataset.schema())?)
}
