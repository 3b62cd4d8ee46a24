//! Safe wrappers of the kernels.
//!
//! A wrapper takes [spans](crate::device::Span) and checks their lengths on the host. What a kernel
//! must be able to trust beyond lengths, such as row numbers, lives in a type here that only
//! wrappers can fill.

#![allow(unsafe_code)]

pub mod aggregate;
pub mod concat;
pub mod dictionary;
pub mod gather;
pub mod index;
pub mod label;
pub mod limits;
pub mod map;
pub mod merge;
pub mod numbering;
mod pieces;
pub mod ragged;
pub mod route;
pub mod rows;
pub mod sample;
pub mod scan;
pub mod sequence;
pub mod sort;
mod sum;
pub mod unique;

/// Every back end that this build can run, for the tests of the primitives.
#[cfg(test)]
fn streams() -> Vec<crate::Stream> {
    let devices = [
        crate::Device::cpu(),
        #[cfg(feature = "lockstep")]
        crate::Device::lockstep(),
    ];
    devices.iter().map(|device| device.stream().unwrap()).collect()
}
