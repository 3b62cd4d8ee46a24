//! The flags that several commands share.

use anyhow::{Context, Result};
use clap::value_parser;
use warpstore::cluster::{Cluster, MAX_SHARDS};
use warpstore::data::Columns;

pub const DEFAULT_BATCH_SIZE: usize = 4096;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Columns")]
pub struct ColumnArguments {
    /// The column that holds 0 or 1, in any case [default: label]
    #[arg(long, value_name = "NAME")]
    pub label: Option<String>,
    /// Columns to leave out.
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// Columns to bucket as numbers. All others are categorical.
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub numeric: Vec<String>,
    /// The slots of a MultiSlot file, in order [default: label,1,2,...]
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub slots: Vec<String>,
}

impl ColumnArguments {
    pub fn to_columns(&self) -> Columns {
        Columns {
            label: self.label.clone(),
            ignore: self.ignore.clone(),
            numeric: self.numeric.clone(),
            slots: self.slots.clone(),
        }
    }
}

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

#[derive(clap::Args)]
pub struct Sharding {
    /// Spread the keys or nodes over this many shards, which take the GPUs in turn. The results
    /// are the same. Under mpirun or srun each rank has one.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_SHARDS as i64))]
    pub shards: u32,
    /// Under mpirun or srun, how long a rank waits for the others before it gives up.
    #[arg(long, value_name = "SECONDS", default_value_t = Cluster::DEFAULT_TIMEOUT.as_secs(), value_parser = value_parser!(u64).range(1..))]
    pub rank_timeout: u64,
    #[command(flatten)]
    pub launching: Launching,
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Launching {
    /// Run by itself, even if mpirun, srun or torchrun has started several processes.
    #[arg(long)]
    pub alone: bool,
}

impl Default for Sharding {
    fn default() -> Self {
        let rank_timeout = Cluster::DEFAULT_TIMEOUT.as_secs();
        Self { shards: 1, rank_timeout, launching: Launching::default() }
    }
}

fn size(text: &str) -> Result<usize> {
    let bytes = parse_size::parse_size(text).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.context("expected a size such as 500MB or 16GiB")
}
