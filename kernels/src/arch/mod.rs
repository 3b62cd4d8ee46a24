//! Everything that is particular to a machine: all intrinsics and all inline PTX.
//!
//! Both machines offer the modules `atomic`, `math`, `memory` and `shared` with the same functions.

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
#[cfg(target_arch = "nvptx64")]
mod gpu;

#[cfg(not(target_arch = "nvptx64"))]
pub use cpu::*;
#[cfg(target_arch = "nvptx64")]
pub use gpu::*;
