//! A back end for tests, which behaves like a GPU on a machine without one: warps have 32 lanes,
//! work waits in queues, and memory that nothing has written holds junk.

mod lanes;
mod queue;

pub use lanes::{run, run_blocks};
pub use queue::{Position, Queue};

/// The byte in memory that no kernel has written yet, or that has been freed.
pub const JUNK: u8 = 0xa5;
