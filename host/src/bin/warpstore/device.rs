//! The `--device` and `--device-memory` flags.

use anyhow::{Context, Result};
use warpstore::embedding::Table;
use warpstore::models::FactorizationMachine;
use warpstore::{Device, Stream};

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
}

impl Placement {
    /// A model on `device`, whose table `make` puts where the stream that it is given is.
    pub fn model(
        &self,
        device: &Device,
        make: impl FnOnce(&Stream) -> warpstore::Result<Table>,
    ) -> Result<FactorizationMachine> {
        let stream = &device.stream()?;
        let Some(bytes) = self.device_memory else {
            return Ok(FactorizationMachine::with_table(stream, make(stream)?)?);
        };
        FactorizationMachine::in_passes(stream, make(&Device::cpu().stream()?)?, bytes)
            .context("cannot use --device-memory")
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
