//! The embedding table.

pub mod cpu;
pub mod growing;
pub mod lookup;
pub mod pooled;
pub mod sharded;
pub mod step;

mod batch;
mod check;
mod resident;
mod runner;
mod training;
mod workload;
