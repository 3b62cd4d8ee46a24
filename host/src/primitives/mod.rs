//! Block-wide building blocks. Each has a kernel for the GPU and a form of its own for the CPU.

mod scan;
mod sort;

pub(crate) use scan::Scanner;
pub(crate) use sort::Sorter;

/// Every back end that this build can run, for the primitives' tests.
#[cfg(test)]
fn streams() -> Vec<crate::Stream> {
    let devices = [
        crate::Device::cpu(),
        #[cfg(feature = "lockstep")]
        crate::Device::lockstep(),
    ];
    devices.iter().map(|device| device.stream().unwrap()).collect()
}
