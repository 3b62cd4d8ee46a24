//! The embedding table.

pub mod cpu;
pub mod lookup;
pub mod sharded;
pub mod step;

mod resident;
mod training;
