//! Opens the device that `--device` asks for, and names it.

use anyhow::{Context, Result};
use warpstore::Device;

use crate::flags::DeviceChoice;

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
