//! Replaces the crate with which cust's build scripts search for a CUDA toolkit.

/// Links nothing, since the extension's `driver` module defines the driver's functions.
pub fn include_cuda() {}
