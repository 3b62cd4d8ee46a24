//! Runs a command on several shards, or as one of several ranks.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use warpstore::Device;
use warpstore::cluster::{Cluster, Launch};
use warpstore::data::Dataset;

use crate::flags::{DeviceChoice, Launching, Sharding};

const ALONE: &str = "with --alone, each process runs by itself";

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
        let Some(launch) = self.launching.detect() else {
            let devices = (0..self.shards).map(|shard| nth(choice, shard));
            return Ok(Cluster::new(&devices.collect::<Result<Vec<_>>>()?)?);
        };
        let (shards, Launch { launcher, ranks, .. }) = (self.shards as usize, launch);
        let join = || {
            launch.ensure_mpi()?;
            ensure!(shards == 1 || shards == ranks, "--shards is {shards}, but each rank has one");
            let device = nth(choice, launch.local_rank as u32)?;
            Ok(Cluster::mpi(&device, Duration::from_secs(self.rank_timeout))?)
        };
        join().with_context(|| {
            format!("cannot join the {ranks} ranks that {launcher} started ({ALONE})")
        })
    }
}

impl Launching {
    fn detect(self) -> Option<Launch> {
        Launch::detect().filter(|_| !self.alone)
    }

    /// For a command whose work ranks cannot share.
    pub fn ensure_one_process(self, command: &str) -> Result<()> {
        let Some(Launch { launcher, ranks, .. }) = self.detect() else { return Ok(()) };
        bail!("{command} runs in one process, but {launcher} started {ranks} ({ALONE})")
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

/// Every rank reads all the data, and parses its share of each batch. This checks what is known
/// before a pass; the contents are compared as they are read.
pub fn ensure_same_data(cluster: &Cluster, dataset: &Dataset) -> Result<()> {
    let sizes = dataset.files().map(|file| file.bytes);
    cluster.ensure_same("the sizes of its data files", &Vec::from_iter(sizes))?;
    let mut schema = dataset.schema().clone();
    // The buckets are too many to show, and differ only if the rows do.
    schema.slots.iter_mut().for_each(|column| column.bounds.clear());
    Ok(cluster.ensure_same("its columns", &schema)?)
}
