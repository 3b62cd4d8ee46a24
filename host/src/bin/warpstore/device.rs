//! The `--device` flag.

use anyhow::{Context, Result};
use warpstore::Device;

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
