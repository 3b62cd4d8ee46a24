//! The settings of the accessors and their optimizers, and their translation for the kernels.

mod choice;
mod ctr;
mod plain;

pub use choice::Accessor;
pub use ctr::{Ctr, CtrOptimizer, CtrRule};
pub use plain::Optimizer;
