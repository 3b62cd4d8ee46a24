//! The embedding table.

pub mod cached;
pub mod cpu;
pub mod growing;
pub mod lookup;
pub mod pooled;
pub mod serving;
pub mod sharded;
pub mod step;
pub mod upkeep;

mod batch;
mod check;
mod resident;
mod runner;
mod training;
mod workload;
